/* A whole model's weights, whatever holds them: the seed, a checkpoint, or a checkpoint of what was
 * trained over a base. An adapter is merged in, and a smaller vocabulary is grown. */
#ifndef CORE_STATE_WEIGHTS_H
#define CORE_STATE_WEIGHTS_H

#include "core/plan/layout.h"
#include "core/state/fingerprint.h"
#include "core/state/growth.h"

typedef struct ct_weights {
    const ct_layout *layout;   /* of the model that they are for */
    ct_checkpoint *checkpoint; /* or NULL for the seed */
    char *url;                 /* the checkpoint's, from any folder */
    int64_t seed;
    ct_growth growth;
    struct ct_weights *base;  /* of what the checkpoint leaves out, or NULL */
    struct ct_merger *merger; /* of its adapter, or NULL */
} ct_weights;

/* `url` is NULL for the seed. `moved_base` stands in for the base that a checkpoint names, or is
 * NULL. The layout of rank 0 checks that base against its checksum. Close them even after a
 * failure. */
ct_status ct_weights_open(const ct_layout *layout, const char *url, int64_t seed,
                          const char *moved_base, ct_weights **weights);
/* The same for the base in a manifest's record, unchecked. `url` names the checkpoint. */
ct_status ct_weights_open_base(const ct_layout *layout, const json_t *base, const char *moved_base,
                               const char *url, ct_weights **weights);
void ct_weights_close(ct_weights *weights); /* takes NULL */

/* How many rows of the model's parameter are stored; 0 if it is absent. */
int64_t ct_weights_rows(const ct_weights *weights, const ct_parameter *p);
/* Fails if a parameter of the model is neither there nor in `other`, which may be NULL. */
ct_status ct_weights_check_whole(const ct_weights *weights, const ct_checkpoint *other);
ct_piece_reader ct_weights_reader(ct_weights *weights);

/* Hashes share `index` of `shares`. Weights from the seed are not read. */
ct_status ct_weights_hash_share(ct_weights *weights, int32_t index, int32_t shares,
                                ct_weights_hash *hash);
/* `hash` is the sum of all the shares. */
ct_weights_name ct_weights_name_of(const ct_weights *weights, ct_weights_hash hash);

/* Where they are and their name, for a manifest's base. A new reference. */
json_t *ct_weights_record(const ct_weights *weights, ct_weights_name name);
/* Fails if the record has another name than theirs. `url` names the checkpoint that it is from. */
ct_status ct_weights_check_record(const ct_weights *weights, ct_weights_name name,
                                  const json_t *base, const char *url);

#endif
