/* Packing a step's samples into micro-batches. */
#ifndef CORE_DATA_PACK_H
#define CORE_DATA_PACK_H

#include <ctrain/base.h>

/* Deals samples into `parts` ranks' micro-batches of `capacity` tokens, as few and as even as it
 * can. Sets bins[i] to micro-batch * parts + part, and returns the number of micro-batches. */
int32_t ct_pack(const int64_t *lengths, int64_t count, int32_t parts, int64_t capacity,
                int64_t *bins);

#endif
