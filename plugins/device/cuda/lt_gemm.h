/* One GEMM as one call to cuBLASLt: planned once for each shape, tuned, and self-checked. */
#ifndef CUDA_LT_GEMM_H
#define CUDA_LT_GEMM_H

#include "gpu.h"

#include "lib/common/dtypes.h"

/* Below this a GEMM is too brief for two events to rank its algorithms. */
#define FLOPS_WORTH_TUNING 2e9

static inline int64_t inner_extent(const ct_gemm_args *args) {
    return args->transpose_a ? args->a.rows : args->a.columns;
}

static inline double flops_of(const ct_gemm_args *args) {
    return 2.0 * (double)(args->out.rows * args->out.columns) * (double)inner_extent(args);
}

ct_status lt_open(gpu *device, const ct_options *options);
void lt_close(gemm_planner *planner); /* takes NULL */

typedef enum lt_outcome {
    LT_DONE,
    LT_REFUSED, /* the library has no algorithm */
    LT_WRONG,   /* this form has failed its self-check */
} lt_outcome;

/* No extent is 0. `forward` allows FP8's fast sums. Unless it is done, nothing has been queued. */
ct_status lt_gemm(gpu *device, cudaStream_t stream, const ct_gemm_args *args, bool forward,
                  lt_outcome *outcome);

#endif
