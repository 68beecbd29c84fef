/* What the parts of the cuda device share. A stream's handle is its cudaStream_t. */
#ifndef CUDA_GPU_H
#define CUDA_GPU_H

#include "kernels/launch.h"

#include <ctrain/device.h>

typedef struct gemm_planner gemm_planner;
typedef struct fused_attention fused_attention;
typedef struct profiler profiler;
typedef struct self_checker self_checker;

/* The optional slots that a workload does not announce, so that each is tested at its first use. */
typedef enum late_kernel { LATE_NF4, LATE_ROW_LOSS, LATE_BLEND, LATE_KERNELS } late_kernel;

/* The values of `device.fusion`. */
typedef enum fusion { FUSE_NEVER, FUSE_IF_FASTER, FUSE_ALWAYS } fusion;

typedef struct gpu {
    int index;
    char *name;
    int capability; /* 90 for sm_90 */
    gpu_limits limits;
    double peak_flops;
    bool deterministic, fast_fp8, warned_of_gemm;
    fusion fusion;
    bool untuned;     /* for now, a GEMM takes the library's first choice */
    int64_t sequence; /* the longest segment, from `prepare`; or 0 */

    cudaStream_t compute;
    void *scratch; /* for one call at a time on the compute stream */
    int64_t scratch_bytes;

    gemm_planner *gemms;           /* NULL leaves all to the plain GEMM */
    fused_attention *fused;        /* NULL where cuDNN is not used */
    profiler *profile;             /* NULL unless asked for */
    self_checker *checker;         /* NULL where nothing is tested */
    bool checked[LATE_KERNELS][2]; /* in F32, and in BF16 */
} gpu;

static inline bool gpu_has_fp8(const gpu *device) { return device->capability >= 89; }

/* A workload of ABI version 1 does not say, and so may. */
static inline bool may_train(const ct_workload *workload) {
    return !CT_HAS(workload, forward_only) || !workload->forward_only;
}

static inline bool uses_delta(const ct_workload *workload) {
    return CT_HAS(workload, delta) && workload->delta_rows > 0;
}

/* ---- card.c ---- */

/* Chooses this rank's card, makes it the thread's, and describes it. */
ct_status gpu_open_card(gpu *device, const ct_device_setup *setup);

/* ---- streams.c ---- */

/* `error` as a status, with a message that names the action. */
ct_status gpu_check(const gpu *device, cudaError_t error, const char *action);
/* Whether the event has been reached. Never blocks. */
bool gpu_reached(cudaEvent_t event);
/* In the compute stream's order; free it with cudaFreeAsync. */
ct_status gpu_allocate_in_order(gpu *device, int64_t bytes, void **memory);
/* Grows device->scratch to at least this size, which drops its contents. */
ct_status gpu_reserve(gpu *device, int64_t bytes);

ct_status gpu_allocate(void *self, int64_t bytes, bool host, void **memory);
void gpu_release(void *self, void *memory, bool host);
ct_status gpu_stream_create(void *self, bool side, void **stream);
void gpu_stream_destroy(void *self, void *stream);
ct_status gpu_stream_poll(void *self, void *stream, bool *idle);
ct_status gpu_stream_finish(void *self, void *stream);
ct_status gpu_event_create(void *self, void **event);
void gpu_event_destroy(void *self, void *event);
ct_status gpu_event_record(void *self, void *stream, void *event);
ct_status gpu_event_wait(void *self, void *stream, void *event);
ct_status gpu_event_seconds(void *self, void *from, void *to, double *seconds);
ct_status gpu_copy(void *self, void *stream, void *to, const void *from, int64_t bytes);
ct_status gpu_zero(void *self, void *stream, void *memory, int64_t bytes);

/* ---- operations.c ---- */

ct_status gpu_combine(void *self, void *stream, const ct_combine_args *args);
ct_status gpu_column_sum(void *self, void *stream, const ct_column_sum_args *args);
ct_status gpu_embed(void *self, void *stream, const ct_embed_args *args);
ct_status gpu_embed_backward(void *self, void *stream, const ct_embed_args *args);
ct_status gpu_norm(void *self, void *stream, const ct_norm_args *args);
ct_status gpu_norm_backward(void *self, void *stream, const ct_norm_backward_args *args);
ct_status gpu_rope(void *self, void *stream, const ct_rope_args *args);
ct_status gpu_centered_norm(void *self, void *stream, const ct_norm_args *args);
ct_status gpu_centered_norm_backward(void *self, void *stream, const ct_norm_backward_args *args);
ct_status gpu_partial_rope(void *self, void *stream, const ct_partial_rope_args *args);
ct_status gpu_gate(void *self, void *stream, const ct_gate_args *args);
ct_status gpu_gate_backward(void *self, void *stream, const ct_gate_args *args);
ct_status gpu_swiglu(void *self, void *stream, const ct_swiglu_args *args);
ct_status gpu_swiglu_backward(void *self, void *stream, const ct_swiglu_args *args);
ct_status gpu_loss(void *self, void *stream, const ct_loss_args *args);
ct_status gpu_sum_squares(void *self, void *stream, const ct_sum_squares_args *args);
ct_status gpu_adamw(void *self, void *stream, const ct_adamw_args *args);
ct_status gpu_sum_squares_many(void *self, void *stream, const ct_sum_squares_args *each,
                               int32_t count);
ct_status gpu_adamw_many(void *self, void *stream, const ct_adamw_args *each, int32_t count);
ct_status gpu_raise_largest(void *self, void *stream, const ct_matrix *x, float *largest);
ct_status gpu_norm_backward_largest(void *self, void *stream, const ct_norm_backward_args *args,
                                    float *largest);
ct_status gpu_rope_largest(void *self, void *stream, const ct_rope_args *args, float *largest);
ct_status gpu_quantize(void *self, void *stream, const ct_quantize_args *args);
ct_status gpu_unpack_nf4(void *self, void *stream, const ct_unpack_args *args);
ct_status gpu_row_loss(void *self, void *stream, const ct_row_loss_args *args);
ct_status gpu_blend(void *self, void *stream, const ct_blend_args *args);

/* ---- gemm.c ---- */

/* A GEMM's scratch: what NVIDIA advises for Hopper, a block of F32 results, and two FP8 scales. */
enum {
    GEMM_WORKSPACE_BYTES = 32 << 20,
    GEMM_BLOCK_BYTES = 16 << 20,
    GEMM_SCRATCH_BYTES = GEMM_WORKSPACE_BYTES + GEMM_BLOCK_BYTES + 512,
};

ct_status gpu_gemm(void *self, void *stream, const ct_gemm_args *args);
ct_status gpu_forward_gemm(void *self, void *stream, const ct_gemm_args *args);

/* Whether a forward GEMM of FP8 operands may use the tensor cores' fast sums. */
bool gpu_allows_fast_sums(const gpu *device, const ct_gemm_args *args);

/* ---- fusion.c ---- */

void fusion_open(gpu *device, const ct_options *options);
ct_status gpu_fused_gemm(void *self, void *stream, const ct_gemm_args *gemm,
                         const ct_epilogue *then, bool *done);

/* ---- experts.c ---- */

int64_t mixture_scratch_bytes(const ct_workload *workload);
ct_status gpu_route(void *self, void *stream, const ct_route_args *args);
ct_status gpu_route_backward(void *self, void *stream, const ct_route_args *args);
ct_status gpu_experts(void *self, void *stream, const ct_experts_args *args);
ct_status gpu_experts_backward(void *self, void *stream, const ct_experts_args *args);

/* ---- delta.c ---- */

int64_t delta_scratch_bytes(const ct_workload *workload);
ct_status gpu_delta(void *self, void *stream, const ct_delta_args *args);
ct_status gpu_delta_backward(void *self, void *stream, const ct_delta_args *args);

/* ---- attention.c ---- */

int64_t attention_scratch_bytes(const ct_workload *workload);
ct_status gpu_attention(void *self, void *stream, const ct_attention_args *args);
ct_status gpu_attention_backward(void *self, void *stream, const ct_attention_args *args);

/* ---- profile.c. All but the first take a NULL profiler. ---- */

/* The least work that a call must do, which sets its bound. */
typedef struct work {
    const char *name; /* a constant */
    double bytes;
    double flops; /* in bf16 FLOPs that take as long */
} work;

profiler *profile_create(void);
void profile_begin(profiler *profile, cudaStream_t stream);
void profile_end(profiler *profile, cudaStream_t stream, work done);
/* Says that an update has run. What came before the first update's end is warm-up. */
void profile_saw_update(profiler *profile);
/* Reports, and frees the profiler. */
void profile_close(profiler *profile, double peak_flops);

/* Only the compute stream is timed. */
static inline profiler *profiler_of(const gpu *device, cudaStream_t stream) {
    return stream == device->compute ? device->profile : NULL;
}

static inline ct_status end_profiled(gpu *device, cudaStream_t stream, cudaError_t error,
                                     work done) {
    profile_end(profiler_of(device, stream), stream, done);
    return gpu_check(device, error, done.name);
}

/* Launches between the profile's events, and yields a status. The rest are the fields of a `work`.
 */
#define PROFILED(device, stream, launched, ...)          \
    (profile_begin(profiler_of(device, stream), stream), \
     end_profiled(device, stream, launched, (work){__VA_ARGS__}))

static inline double bytes_of(ct_matrix matrix) {
    return matrix.data ? (double)(matrix.rows * matrix.columns * ct_dtype_size(matrix.dtype)) : 0;
}

#endif
