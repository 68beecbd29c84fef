/* What every comm plugin asks of a transfer. */
#ifndef LIB_COMM_TRANSFER_H
#define LIB_COMM_TRANSFER_H

#include <ctrain/comm.h>

const char *transfer_name(ct_transfer_kind kind); /* "all-reduce" */

static inline bool transfer_is_pairwise(const ct_transfer *transfer) {
    return transfer->kind == CT_SEND || transfer->kind == CT_RECEIVE;
}

/* Checks a batch against the contract, for rank `rank` of a group of `size` called `name`. */
ct_status transfer_check(const ct_transfer *transfers, int32_t count, int32_t rank, int32_t size,
                         const char *name);

/* Reduces `count` host elements of each of the sources, in their order, into `to`, which may be one
 * of them. bf16 is summed in fp32 and rounded once. */
void transfer_reduce(void *to, const void *const *sources, int32_t source_count, int64_t count,
                     ct_dtype dtype, ct_reduction reduction);

#endif
