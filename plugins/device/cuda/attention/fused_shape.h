/* Which cuDNN graph serves a job, and where its scratch lies. Host arithmetic only. */
#ifndef CUDA_FUSED_SHAPE_H
#define CUDA_FUSED_SHAPE_H

#include "fused_graphs.h"
#include "plugins/device/cuda/gpu.h"

typedef struct shape_request {
    const attention_job *job;
    bool causal, backward;
    size_t version; /* cuDNN's */
    bool eager;     /* take all that cuDNN accepts, not only what is known to be right */
} shape_request;

/* False if the built-in kernel should run. The shape may have fewer segments or heads than the job,
 * which then takes several runs; if ragged, it may also have more. */
bool choose_shape(const gpu *device, shape_request request, attention_shape *shape);

typedef struct scratch_layout {
    ct_segment *segments;
    ragged_tables tables;
    void *slots[SLOTS]; /* those that are scratch */
    void *workspace;    /* cuDNN's own, which starts at `bytes` */
    int64_t bytes;
} scratch_layout;

/* With no memory, only `bytes` means anything. */
scratch_layout lay_out_scratch(const attention_shape *shape, int64_t query_rows, int64_t key_rows,
                               void *memory);

#endif
