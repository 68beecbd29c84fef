/* A name for a model's weights that depends on their values alone: not on their path, format,
 * type or layout. Checkpoints record it, so it never changes. */
#ifndef CORE_STATE_FINGERPRINT_H
#define CORE_STATE_FINGERPRINT_H

#include "core/stored/pieces.h"

/* "seed 42", or "weights " and a hash; empty if unknown. */
typedef struct ct_weights_name {
    char text[32];
} ct_weights_name;

/* Shares add up, half by half, to the hash of all the weights. */
typedef struct ct_weights_hash {
    int64_t halves[2];
} ct_weights_hash;

/* Reads share `index` of `shares` of the parameters that it is given. The rest starts as zeros. */
typedef struct ct_hasher {
    ct_piece_reader reader;
    int32_t index, shares;
    int64_t blocks; /* so far, of all the shares */
    ct_weights_hash hash;
} ct_hasher;

/* Adds the first `rows` rows of a parameter. */
ct_status ct_hasher_add(ct_hasher *hasher, const ct_parameter *p, int64_t rows);

ct_weights_name ct_weights_name_of_hash(ct_weights_hash hash);
ct_weights_name ct_weights_name_of_seed(int64_t seed);
bool ct_weights_name_is_of_seed(const char *text);

#endif
