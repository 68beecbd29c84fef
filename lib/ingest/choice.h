/* Which tokenizer a data plugin uses, and what it hands on with the trained model. */
#ifndef LIB_INGEST_CHOICE_H
#define LIB_INGEST_CHOICE_H

#include "lib/tokenizer/tokenizer.h"

#include <ctrain/data.h>

/* The one that the option `tokenizer` names, else the model's; NULL if neither has one. */
ct_status tokenizer_choose(const ct_options *options, const ct_data_setup *setup,
                           text_tokenizer **tokenizer);

/* How the model is taught to chat. */
typedef struct chat_habits {
    const char *source; /* of the template */
    bool own;           /* the tokenizer came with it */
    int32_t stop;       /* what ends a reply or a document, or NO_TOKEN */
} chat_habits;

/* A folder with the tokenizer under the usual file names, and with `chat` unless that is NULL: its
 * own folder where that will do, else a new one in the output. The caller frees it. */
ct_status tokenizer_publish(const text_tokenizer *tokenizer, const chat_habits *chat,
                            const ct_data_setup *setup, char **folder);
/* Makes `folder` such a folder. Files that are already right are not written again. */
ct_status tokenizer_save(const text_tokenizer *tokenizer, const chat_habits *chat,
                         const char *folder);

#endif
