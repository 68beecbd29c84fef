/* The kernels' launchers, as the C side of the plugin sees them. Each queues its work and returns;
 * none allocates or waits. `scratch` holds what the matching *_scratch_bytes asks for. */
#ifndef CUDA_KERNELS_LAUNCH_H
#define CUDA_KERNELS_LAUNCH_H

#include <ctrain/kernels.h>
#include <cuda_runtime_api.h>

CT_BEGIN_DECLARATIONS

/* Kernels move this many elements at a time where `is_wide` allows it, and else one. */
enum { WIDE = 8 };

static inline bool is_aligned(const void *pointer) { return (uintptr_t)pointer % 16 == 0; }

/* Whether every row is whole packs of WIDE elements on 16-byte boundaries. True if absent. */
static inline bool is_wide(ct_matrix matrix) {
    return !matrix.data || (is_aligned(matrix.data) && matrix.columns % WIDE == 0 &&
                            (matrix.rows <= 1 || matrix.stride % WIDE == 0));
}

typedef struct gpu_limits {
    int multiprocessors;
    int shared_bytes; /* the most that one block can ask for */
} gpu_limits;

/* ---- elementwise.cu ---- */

cudaError_t launch_combine(cudaStream_t stream, const ct_combine_args *args);
cudaError_t launch_fill(cudaStream_t stream, ct_matrix matrix, float value);
/* `largest`, here and for the norm's gradient, is optional, and is raised rather than set. */
cudaError_t launch_rope(cudaStream_t stream, const ct_rope_args *args, int64_t head_size,
                        float *largest);
cudaError_t launch_swiglu(cudaStream_t stream, const ct_swiglu_args *args);
cudaError_t launch_swiglu_backward(cudaStream_t stream, const ct_swiglu_args *args);

/* ---- gate.cu ---- */

cudaError_t launch_gate(cudaStream_t stream, const ct_gate_args *args);
cudaError_t launch_gate_backward(cudaStream_t stream, const ct_gate_args *args);

/* ---- epilogues.cu, for sm_90 alone ---- */

bool fused_gemms_are_built(void); /* for the thread's card */
bool has_fused_gemm(const ct_gemm_args *gemm, const ct_epilogue *then);
/* The share of the card that its tiles keep busy. */
double fused_gemm_occupancy(gpu_limits limits, const ct_gemm_args *gemm);
/* FP8 products have fast sums. */
cudaError_t launch_fused_gemm(cudaStream_t stream, gpu_limits limits, const ct_gemm_args *gemm,
                              const ct_epilogue *then);

/* ---- norm.cu, norm_backward.cu ---- */

cudaError_t launch_norm(cudaStream_t stream, const ct_norm_args *args, bool centered);
int64_t norm_backward_scratch_bytes(gpu_limits limits, const ct_norm_backward_args *args);
cudaError_t launch_norm_backward(cudaStream_t stream, gpu_limits limits,
                                 const ct_norm_backward_args *args, bool centered, float *largest,
                                 void *scratch);

/* ---- sums.cu ---- */

int64_t column_sum_scratch_bytes(const ct_column_sum_args *args);
cudaError_t launch_column_sum(cudaStream_t stream, const ct_column_sum_args *args, void *scratch);
int64_t sum_squares_scratch_bytes(int32_t count);
cudaError_t launch_sum_squares(cudaStream_t stream, const ct_sum_squares_args *each, int32_t count,
                               void *scratch);
/* gradient[0, c] += scale * the sum over p of partials[p, c] */
cudaError_t launch_add_partials(cudaStream_t stream, const float *partials, int count,
                                ct_matrix gradient, float scale);
/* *total += the sum of the terms */
cudaError_t launch_add_terms(cudaStream_t stream, const double *terms, int64_t count,
                             double *total);

/* ---- embed.cu, loss.cu, adamw.cu, blend.cu ---- */

cudaError_t launch_embed(cudaStream_t stream, const ct_embed_args *args);
int64_t embed_backward_scratch_bytes(int64_t rows);
cudaError_t launch_embed_backward(cudaStream_t stream, const ct_embed_args *args, void *scratch);
int64_t loss_scratch_bytes(int64_t rows);
cudaError_t launch_loss(cudaStream_t stream, const ct_loss_args *args, void *scratch);
int64_t row_loss_scratch_bytes(int64_t rows);
cudaError_t launch_row_loss(cudaStream_t stream, const ct_row_loss_args *args, void *scratch);
cudaError_t launch_adamw(cudaStream_t stream, const ct_adamw_args *each, int32_t count);
cudaError_t launch_blend(cudaStream_t stream, const ct_blend_args *args);

/* ---- quantize.cu, nf4.cu, plain_gemm.cu ---- */

cudaError_t launch_raise_largest(cudaStream_t stream, ct_matrix x, float *largest);
cudaError_t launch_quantize(cudaStream_t stream, const ct_quantize_args *args, float *scratch);
cudaError_t launch_unpack_nf4(cudaStream_t stream, const ct_unpack_args *args);
/* Any GEMM at any alignment, slowly: for what cuBLASLt has no algorithm. */
cudaError_t launch_plain_gemm(cudaStream_t stream, const ct_gemm_args *args);

CT_END_DECLARATIONS
#endif
