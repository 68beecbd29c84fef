/* The tokenizers that made a run's token files, and which one goes with the trained model. */
#ifndef PLUGINS_DATA_TOKENS_MAKERS_H
#define PLUGINS_DATA_TOKENS_MAKERS_H

#include "lib/provenance/provenance.h"

/* Start it as {0}. */
typedef struct makers {
    char *prefix;     /* of the first files that have a record, or NULL */
    char *unrecorded; /* the prefix of the first that have none, or NULL */
    provenance record;
    bool mixed;
} makers;

void makers_free(makers *seen);
/* Reads the record of one pair of files, if they have one. Warns once if two records disagree. */
ct_status makers_add(makers *seen, const char *prefix);
/* `given` is the user's choice and `model` the model's folder; either may be NULL. `*tokenizer` is
 * NULL if there is no record and no choice. The caller frees it. */
ct_status makers_choose(const makers *seen, const char *given, const char *model, char **tokenizer);

#endif
