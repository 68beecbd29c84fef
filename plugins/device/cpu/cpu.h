/* The cpu device's state, and what its files offer each other. */
#ifndef CPU_CPU_H
#define CPU_CPU_H

#include "simd.h"

#include <ctrain/device.h>

enum {
    PANEL = 512,                        /* the edge of a GEMM panel that is converted to fp32 */
    SCRATCH_FLOATS = 3 * PANEL * PANEL, /* for each thread */
    /* A sum is cut into at most this many parts, by its shape alone, so that its bits do not depend
     * on the threads. */
    MOST_PARTS = 64,
};

typedef struct cpu_streams cpu_streams;
typedef struct cpu_mapping cpu_mapping;

typedef struct cpu_device {
    const simd_ops *simd;
    int threads;
    char *description;
    cpu_streams *streams;
    cpu_mapping *mappings;
    float *scratch;  /* [threads, SCRATCH_FLOATS] */
    void *workspace; /* for one kernel at a time */
    int64_t workspace_bytes;
} cpu_device;

/* ---- cpu.c: loops over threads ---- */

typedef struct cpu_worker {
    const simd_ops *simd;
    float *scratch;
    float largest; /* for bodies to raise with cpu_raise */
} cpu_worker;

typedef void (*cpu_body)(cpu_worker *worker, const void *job, int64_t index);

static inline void cpu_raise(cpu_worker *worker, float value) {
    worker->largest = value > worker->largest ? value : worker->largest;
}

/* How many threads pay off for `work`, which counts elements of an element-wise kernel. */
int cpu_threads_for(const cpu_device *device, int64_t work);
/* Runs `body` for each index below `count`, in any order. Returns the workers' `largest`. */
float cpu_for(const cpu_device *device, int64_t count, int64_t work, cpu_body body,
              const void *job);

/* Into how many parts to cut a sum over `count` items that are `work` in all. */
static inline int64_t cpu_parts(int64_t count, int64_t work) {
    return ct_min(ct_min(count, MOST_PARTS), 1 + work / 16384);
}

/* ---- machine.c ---- */

int cpu_default_threads(int local_ranks);
int64_t cpu_available_bytes(int local_ranks, int threads); /* to this rank */
double cpu_clock_hertz(void);
char *cpu_model_name(void);

/* ---- memory.c ---- */

ct_status cpu_allocate(void *self, int64_t bytes, bool host, void **memory);
void cpu_release(void *self, void *memory, bool host);
/* Makes device->workspace at least this large, dropping its contents. */
ct_status cpu_reserve(cpu_device *device, int64_t bytes);
void cpu_copy_now(const cpu_device *device, void *to, const void *from, int64_t bytes);
void cpu_zero_now(cpu_device *device, void *memory, int64_t bytes);

/* ---- stream.c ---- */

cpu_streams *cpu_streams_create(void);
void cpu_streams_destroy(cpu_streams *streams);
/* The first failure of any stream's work, with its message; or CT_OK. */
ct_status cpu_status(const cpu_device *device);

ct_status cpu_stream_create(void *self, bool side, void **stream);
void cpu_stream_destroy(void *self, void *stream);
ct_status cpu_stream_poll(void *self, void *stream, bool *idle);
ct_status cpu_stream_finish(void *self, void *stream);
ct_status cpu_event_create(void *self, void **event);
void cpu_event_destroy(void *self, void *event);
ct_status cpu_event_record(void *self, void *stream, void *event);
ct_status cpu_event_wait(void *self, void *stream, void *event);
ct_status cpu_event_seconds(void *self, void *from, void *to, double *seconds);
ct_status cpu_copy(void *self, void *stream, void *to, const void *from, int64_t bytes);
ct_status cpu_zero(void *self, void *stream, void *memory, int64_t bytes);
ct_status cpu_call(void *self, void *stream, ct_task task, void *argument);
ct_status cpu_combine(void *self, void *stream, const ct_combine_args *args);

/* ---- The kernels, which run inside their caller ---- */

/* Makes OpenBLAS ready for cpu_gemm, and returns the name of the kernels that it will use. */
const char *cpu_gemm_setup(void);
ct_status cpu_gemm(void *self, void *stream, const ct_gemm_args *args);
/* GEMMs with different outputs. Small ones run side by side, a thread each. */
void cpu_gemm_many(const cpu_device *device, const ct_gemm_args *each, int64_t count);

void cpu_combine_now(const cpu_device *device, const ct_combine_args *args);
ct_status cpu_column_sum(void *self, void *stream, const ct_column_sum_args *args);
ct_status cpu_rope(void *self, void *stream, const ct_rope_args *args);
ct_status cpu_partial_rope(void *self, void *stream, const ct_partial_rope_args *args);
ct_status cpu_swiglu(void *self, void *stream, const ct_swiglu_args *args);
ct_status cpu_swiglu_backward(void *self, void *stream, const ct_swiglu_args *args);
ct_status cpu_gate(void *self, void *stream, const ct_gate_args *args);
ct_status cpu_gate_backward(void *self, void *stream, const ct_gate_args *args);

int64_t cpu_embed_workspace(int64_t rows);
ct_status cpu_embed(void *self, void *stream, const ct_embed_args *args);
ct_status cpu_embed_backward(void *self, void *stream, const ct_embed_args *args);

int64_t cpu_norm_workspace(int64_t width);
ct_status cpu_norm(void *self, void *stream, const ct_norm_args *args);
ct_status cpu_norm_backward(void *self, void *stream, const ct_norm_backward_args *args);
ct_status cpu_centered_norm(void *self, void *stream, const ct_norm_args *args);
ct_status cpu_centered_norm_backward(void *self, void *stream, const ct_norm_backward_args *args);

int64_t cpu_attention_workspace(int64_t key_rows, int64_t heads, int64_t head_size);
ct_status cpu_attention(void *self, void *stream, const ct_attention_args *args);
ct_status cpu_attention_backward(void *self, void *stream, const ct_attention_args *args);

int64_t cpu_delta_workspace(int64_t rows, ct_delta_shape shape, bool backward);
ct_status cpu_delta(void *self, void *stream, const ct_delta_args *args);
ct_status cpu_delta_backward(void *self, void *stream, const ct_delta_args *args);

ct_status cpu_loss(void *self, void *stream, const ct_loss_args *args);
ct_status cpu_row_loss(void *self, void *stream, const ct_row_loss_args *extras);
ct_status cpu_sum_squares(void *self, void *stream, const ct_sum_squares_args *args);
ct_status cpu_adamw(void *self, void *stream, const ct_adamw_args *args);
ct_status cpu_blend(void *self, void *stream, const ct_blend_args *args);

void cpu_decode_fp8(float *to, const uint8_t *from, ct_dtype dtype, int64_t count);
ct_status cpu_quantize(void *self, void *stream, const ct_quantize_args *args);
ct_status cpu_raise_largest(void *self, void *stream, const ct_matrix *x, float *largest);

ct_status cpu_unpack_nf4(void *self, void *stream, const ct_unpack_args *args);

int64_t cpu_route_workspace(int64_t rows, int64_t experts);
ct_status cpu_route(void *self, void *stream, const ct_route_args *args);
ct_status cpu_route_backward(void *self, void *stream, const ct_route_args *args);
ct_status cpu_experts(void *self, void *stream, const ct_experts_args *args);
ct_status cpu_experts_backward(void *self, void *stream, const ct_experts_args *args);

#endif
