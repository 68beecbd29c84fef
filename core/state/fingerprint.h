/* A name for a model's weights that depends on their values alone: not on their path, format,
 * type or layout. Checkpoints record it, so it never changes. */
#ifndef CORE_STATE_FINGERPRINT_H
#define CORE_STATE_FINGERPRINT_H

#include "core/state/table.h"

/* "seed 42", or "weights " and a hash; empty if unknown. */
typedef struct ct_weights_name {
    char text[32];
} ct_weights_name;

/* Shares add up, half by half, to the hash of all the weights. */
typedef struct ct_weights_hash {
    int64_t halves[2];
} ct_weights_hash;

/* Reads share `index` of `shares`. Any rank's table will do. */
ct_status ct_weights_hash_share(const ct_state_table *state, ct_piece_reader reader, int32_t index,
                                int32_t shares, ct_weights_hash *hash);

ct_weights_name ct_weights_name_of_hash(ct_weights_hash hash);
ct_weights_name ct_weights_name_of_seed(int64_t seed);

#endif
