/* The launchers of the gated delta rule's kernels, on the terms of launch.h. delta_chunk.cuh has
 * the maths, and the names of its matrices. */
#ifndef CUDA_KERNELS_LAUNCH_DELTA_H
#define CUDA_KERNELS_LAUNCH_DELTA_H

#include "launch.h"

#include <ctrain/device.h>

CT_BEGIN_DECLARATIONS

/* The rows of a chunk, and the side of every tile. */
enum { DELTA_TILE = 64 };

typedef struct delta_run {
    int32_t first, count;
} delta_run;

/* How many rows that the convolution may see lie before a row, and how many of its run after it;
 * both -1 if it is in no run. */
typedef struct delta_reach {
    int32_t behind, ahead;
} delta_reach;

/* One call, with its parts of the scratch. There, rows and heads are padded with zeros to whole
 * tiles, so only the kernels that touch the caller's matrices know their types and true sizes.
 * "Channels" are the padded columns of q, k and v in turn, and "heads" are value heads. */
typedef struct delta_job {
    ct_delta_args args;
    ct_delta_shape shape;
    int32_t rows, chunks;
    int32_t key_width, value_width, channels; /* padded */
    int32_t run_count;                        /* of those that are not empty */
    bool backward;

    delta_run *runs;
    delta_reach *reaches;   /* [rows] */
    float *prepared;        /* [rows, channels]: Q, K and V; U takes V's place */
    float *inverse_lengths; /* [rows, 2 * key heads] */
    float *since, *until;   /* [chunks, heads, TILE] */
    float *scores;          /* [chunks, heads, TILE, TILE] */
    float *recalls;         /* [chunks, heads, TILE, key_width]: W */
    float *states;          /* [chunks, heads, key_width, value_width], each before its chunk */

    /* Backward only. The first two are shaped like the scores, and each d_x like x. */
    float *overlaps, *inverses;
    float *d_prepared, *d_states;
    float *d_out;                  /* [chunks, heads, TILE, value_width] */
    float *d_log_steps;            /* like `since` */
    float *d_a_logs, *d_dt_biases; /* [chunks, heads]: each chunk's share */
    float *d_taps;                 /* [chunks, the columns of q, k and v, taps]: likewise */
} delta_job;

/* ---- delta_rows.cu ---- */

/* Fills `runs` and `reaches`. The runs travel as kernel arguments, so `host` is free on return. */
cudaError_t launch_delta_runs(cudaStream_t stream, const delta_job *job, const delta_run *host);
cudaError_t launch_delta_prepare(cudaStream_t stream, const delta_job *job);
/* Also adds up the chunks' shares of all the weights' gradients. */
cudaError_t launch_delta_prepare_backward(cudaStream_t stream, const delta_job *job);

/* ---- delta_forward.cu, delta_scan.cu, delta_backward.cu, each pass in its order ---- */

cudaError_t launch_delta_solve(cudaStream_t stream, const delta_job *job);
cudaError_t launch_delta_scan(cudaStream_t stream, const delta_job *job);
cudaError_t launch_delta_output(cudaStream_t stream, const delta_job *job);

cudaError_t launch_delta_output_backward(cudaStream_t stream, const delta_job *job);
cudaError_t launch_delta_scan_backward(cudaStream_t stream, const delta_job *job);
cudaError_t launch_delta_solve_backward(cudaStream_t stream, const delta_job *job);

CT_END_DECLARATIONS
#endif
