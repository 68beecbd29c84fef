/* Sorts segments by the shape of what their queries see. Host arithmetic only. */
#ifndef CUDA_MASKS_H
#define CUDA_MASKS_H

#include "plugins/device/cuda/kernels/launch_attention.h"

typedef enum attention_mask {
    NOTHING_SEEN,
    CAUSAL,   /* a square of queries and keys at the same positions, with a window or without */
    UNMASKED, /* every query sees every key */
    /* CAUSAL without its first queries or its last keys, as when it is aligned at the bottom right.
     */
    SHIFTED,
    /* Keys that are all earlier, of which the window hides some. With the queries and the keys both
     * in reverse order, this is SHIFTED without a window. */
    WINDOW_CUT,
    MASKS
} attention_mask;

/* Without the queries that see no key, and the keys that no query sees. The functions below take
 * only segments that have been through this. */
ct_segment visible_part(ct_segment segment, int32_t window);

attention_mask mask_of(const ct_segment *segment, int32_t window);

/* How many queries must go before the segment's own to make its mask the causal one, in which query
 * i sees the keys up to i. It is 0 unless the segment is SHIFTED or WINDOW_CUT. */
int32_t lead_of(const ct_segment *segment, int32_t window);

/* The segments that have this mask. `chosen` has room for all. */
attention_job job_of(const ct_attention_args *args, attention_mask wanted, ct_segment *chosen);

#endif
