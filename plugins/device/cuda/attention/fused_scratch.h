/* Where a run of a cuDNN graph has its scratch. Host arithmetic only. */
#ifndef CUDA_FUSED_SCRATCH_H
#define CUDA_FUSED_SCRATCH_H

#include "fused_graphs.h"

typedef struct scratch_layout {
    ct_segment *segments;
    segment_tables tables;
    void *slots[SLOTS]; /* those that are scratch */
    void *workspace;    /* cuDNN's own, which starts at `bytes` */
    int64_t bytes;
} scratch_layout;

/* The rows are the call's. With no memory, only `bytes` means anything. */
scratch_layout lay_out_scratch(const attention_shape *shape, int64_t query_rows, int64_t key_rows,
                               void *memory);

#endif
