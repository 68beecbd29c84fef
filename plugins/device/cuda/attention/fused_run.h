/* Runs one compiled graph, and moves what cuDNN cannot read or write in place. */
#ifndef CUDA_FUSED_RUN_H
#define CUDA_FUSED_RUN_H

#include "fused_form.h"
#include "fused_graphs.h"
#include "plugins/device/cuda/gpu.h"

#include <cudnn.h>

typedef struct fused_plan {
    attention_shape shape;
    graph *graph;
    int64_t workspace_bytes;
    char *refusal; /* why there is no graph */
} fused_plan;

/* The job has one run's segments, as its schedule gives them. */
ct_status run_plan(gpu *device, cudaStream_t stream, cudnnHandle_t library, const fused_form *form,
                   const fused_plan *plan, const attention_job *job);

#endif
