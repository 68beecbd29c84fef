/* The launchers of attention's kernels, on the terms of launch.h. */
#ifndef CUDA_KERNELS_LAUNCH_ATTENTION_H
#define CUDA_KERNELS_LAUNCH_ATTENTION_H

#include "launch.h"

CT_BEGIN_DECLARATIONS

/* ---- attention.cu ---- */

/* Some of an attention call's segments and heads. Rows outside these segments are left alone. */
typedef struct attention_job {
    ct_attention_args args;     /* its segments are on the host, and none is empty */
    const ct_segment *segments; /* their copy on the device */
    int32_t heads, kv_heads;
    int32_t statistics_stride; /* of args.log_sum_exp, from one row to the next */
    int32_t longest_query, longest_key;
} attention_job;

cudaError_t launch_attention(cudaStream_t stream, gpu_limits limits, const attention_job *job);
/* `row_terms` is scratch, [query rows, heads]. */
cudaError_t launch_attention_backward(cudaStream_t stream, gpu_limits limits,
                                      const attention_job *job, float *row_terms);

/* ---- staging.cu: between the caller's layout and cuDNN's ---- */

/* The segments travel as kernel arguments, so the host's copy is free on return. */
cudaError_t launch_upload_segments(cudaStream_t stream, ct_segment *to, const ct_segment *from,
                                   int32_t count);

/* Log-sum-exps as cuDNN has them: [row, head] if ragged, else [segment, head, row in it]. */
typedef struct staged_statistics {
    float *data;
    bool ragged;
} staged_statistics;

cudaError_t launch_stage_statistics(cudaStream_t stream, const attention_job *job,
                                    staged_statistics staged);
/* Stores or merges them, as job->args.accumulate says, and `out` too if it is present. */
cudaError_t launch_collect_output(cudaStream_t stream, const attention_job *job, ct_matrix out,
                                  staged_statistics staged);
/* The segments' query or key rows of `from`, BF16: copied if `to` is BF16, added if it is F32. */
cudaError_t launch_collect_rows(cudaStream_t stream, const attention_job *job, bool keys,
                                ct_matrix from, ct_matrix to);

/* The tensors of a ragged batch that have their own row stride, and so their own offsets. */
typedef enum ragged_kind {
    RAGGED_Q,
    RAGGED_OUT,
    RAGGED_D_OUT,
    RAGGED_D_Q,
    RAGGED_STATISTICS,
    RAGGED_K, /* from here on, key rows */
    RAGGED_V,
    RAGGED_D_KV,
    RAGGED_KINDS
} ragged_kind;

typedef struct ragged_tables {
    int32_t count; /* as planned; the places past the job's segments get empty ones */
    int64_t strides[RAGGED_KINDS];
    int64_t *offsets[RAGGED_KINDS];       /* [count + 1], in elements */
    int32_t *query_lengths, *key_lengths; /* [count] */
} ragged_tables;

cudaError_t launch_ragged_tables(cudaStream_t stream, const attention_job *job,
                                 const ragged_tables *tables);

CT_END_DECLARATIONS
#endif
