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

/* How cuDNN finds a run's segments. */
typedef enum fused_layout {
    DENSE,  /* where they are: of one length, and at equal steps */
    RAGGED, /* where they are, through tables of offsets and lengths */
    PADDED, /* copied to places of one length, with a table of their own lengths */
    LAYOUTS
} fused_layout;

/* Unless padded, a staged row has the same number as the caller's. A padded place starts with
 * query_position queries of zeros, and has more zeros after the segment's queries and keys. */
typedef struct staging {
    fused_layout layout;
    int32_t count, length; /* of the places, which may outnumber the job's segments */
    bool reversed;         /* a padded segment's rows come last to first */
    float *statistics;     /* log-sum-exps: [row, head] if ragged, else [place, head, row in it] */
} staging;

typedef struct staged_matrix {
    ct_matrix given, staged; /* the second is BF16 */
    bool keys;               /* its rows are keys, not queries */
} staged_matrix;

typedef struct staged_matrices {
    int32_t count;
    staged_matrix each[5];
} staged_matrices;

/* Fills every row of every padded place. */
cudaError_t launch_pad_rows(cudaStream_t stream, const attention_job *job, staging places,
                            const staged_matrices *inputs);
cudaError_t launch_stage_statistics(cudaStream_t stream, const attention_job *job, staging places);
/* Copies the segments' rows back; or, if job->args.accumulate, adds them to F32 matrices. */
cudaError_t launch_collect_rows(cudaStream_t stream, const attention_job *job, staging places,
                                const staged_matrices *results);
/* Stores or merges the statistics, as job->args.accumulate says, and the output if it is staged. */
cudaError_t launch_collect_output(cudaStream_t stream, const attention_job *job, staging places,
                                  const staged_matrices *out);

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

typedef struct segment_tables {
    int32_t *query_lengths, *key_lengths; /* [places] */
    /* If ragged: */
    int64_t strides[RAGGED_KINDS];
    int64_t *offsets[RAGGED_KINDS]; /* [places + 1], in elements */
} segment_tables;

cudaError_t launch_segment_tables(cudaStream_t stream, const attention_job *job, staging places,
                                  const segment_tables *tables);

CT_END_DECLARATIONS
#endif
