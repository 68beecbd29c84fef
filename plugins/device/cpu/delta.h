/* The gated delta rule: delta.c has what goes row by row, and delta_chunk.h the recurrence. */
#ifndef CPU_DELTA_H
#define CPU_DELTA_H

#include "cpu.h"

enum { CHUNK = 64, LARGEST_HEAD = 256 };

/* How many rows of its run lie before a row, and after it; both -1 if it is in none. */
typedef struct reach {
    int32_t behind, ahead;
} reach;

/* One call, with its parts of the workspace. "Channels" are the columns of q, k and v in turn. */
typedef struct delta_job {
    const ct_delta_args *args;
    ct_delta_shape shape;
    int64_t rows, channels, parts;
    int64_t first_channel[CT_DELTA_CONVOLVED];
    reach *reaches;  /* [rows] */
    float *taps;     /* [taps, channels] */
    float *prepared; /* [rows, channels]: what the recurrence takes as q, k and v */

    /* Backward only. */
    float *d_prepared; /* [rows, channels]; later, the gradient of the convolution's result */
    float *states;     /* [rows / CHUNK + 1, value heads, key_size, value_size] */
    float *d_decays;   /* [rows, 2, value heads]: each row's share of a_log's and dt_bias's */
    float *d_taps;     /* [parts, channels, taps] */
    int64_t bytes;
} delta_job;

/* Bodies for cpu_for, over each key head of each run. */
void delta_scan(cpu_worker *worker, const void *argument, int64_t index);
void delta_scan_backward(cpu_worker *worker, const void *argument, int64_t index);

#endif
