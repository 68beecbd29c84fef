/* Which samples go where: an epoch's order, and packing into micro-batches. Resumed runs depend on
 * the order, so it never changes. */
#ifndef CORE_DATA_ORDER_H
#define CORE_DATA_ORDER_H

#include <ctrain/base.h>

/* Sample `position` of an epoch: a permutation of [0, count) that needs no memory. */
int64_t ct_shuffled(int64_t position, int64_t count, uint64_t seed, uint64_t epoch);

/* Deals samples into `parts` ranks' micro-batches of `capacity` tokens, as few and as even as it
 * can. Sets bins[i] to micro-batch * parts + part, and returns the number of micro-batches. */
int32_t ct_pack(const int64_t *lengths, int64_t count, int32_t parts, int64_t capacity,
                int64_t *bins);

#endif
