/* The launchers for a router and its experts; lib/experts/waves.h has the experts' contracts. */
#ifndef CUDA_KERNELS_LAUNCH_EXPERTS_H
#define CUDA_KERNELS_LAUNCH_EXPERTS_H

#include "launch.h"

#include "lib/experts/waves.h"

CT_BEGIN_DECLARATIONS

/* ---- route.cu: all but the GEMMs ---- */

/* `scratch` has a float for each row. */
cudaError_t launch_choose(cudaStream_t stream, const ct_route_args *args, float *scratch);
cudaError_t launch_choose_backward(cudaStream_t stream, const ct_route_args *args,
                                   ct_matrix d_logits);

/* ---- experts.cu, grouped_gemm.cu ---- */

/* `scratch` has an int32_t for each expert. */
cudaError_t launch_sort_pairs(cudaStream_t stream, const experts_wave *wave, int32_t *scratch);
cudaError_t launch_gather_pairs(cudaStream_t stream, const experts_wave *wave, ct_matrix from,
                                ct_matrix to);
cudaError_t launch_activate_pairs(cudaStream_t stream, const experts_wave *wave,
                                  ct_matrix activated);
cudaError_t launch_scatter_pairs(cudaStream_t stream, const experts_wave *wave, ct_matrix from,
                                 ct_matrix to);
cudaError_t launch_grouped_gemm(cudaStream_t stream, const experts_wave *wave, grouped_gemm gemm);

CT_END_DECLARATIONS
#endif
