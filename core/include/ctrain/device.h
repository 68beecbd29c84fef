/* The device vtable: memory, streams, events and kernels. */
#ifndef CTRAIN_DEVICE_H
#define CTRAIN_DEVICE_H

#include <ctrain/kernels.h>
#include <ctrain/plugin.h>

CT_BEGIN_DECLARATIONS

typedef struct ct_device_setup {
    size_t size;
    int32_t local_rank, local_ranks; /* among the ranks on this host */
    bool share;                      /* several ranks may use one accelerator */
    bool deterministic;              /* every kernel gives the same bits on every run */
} ct_device_setup;

/* Filled by `open`; the texts last until `close`. */
typedef struct ct_device_info {
    size_t size;
    const char *description; /* "NVIDIA H100 80GB HBM3" */
    const char *comm;        /* the comm plugin that `run.comm = auto` means */
    int64_t memory_bytes;    /* what this rank can still allocate */
    double peak_flops;       /* at the fastest of fp32 and bf16, for MFU */
    bool host_memory;        /* the host can read and write device pointers */
    bool fp8;                /* FP8 GEMMs work */
} ct_device_info;

/* The shape of the gated delta rule. Frozen. */
typedef struct ct_delta_shape {
    int32_t key_heads, value_heads, key_size, value_size;
    int64_t taps;
} ct_delta_shape;

/* Upper bounds on what the kernels of a run will be asked. */
typedef struct ct_workload {
    size_t size;
    ct_dtype dtype;
    int64_t rows;     /* of any activation */
    int64_t sequence; /* the longest segment */
    int64_t hidden;
    int32_t heads, kv_heads, head_size;
    bool accumulates_attention;
    bool deterministic;

    ct_dtype state_dtype; /* of gradients and the optimizer's state */
    bool fp8;             /* some GEMMs have FP8 operands */
    bool forward_only;

    /* All 0 without experts. */
    int32_t experts, experts_per_token;
    int64_t routed_rows;  /* of the `experts` slots */
    int64_t wave_rows;    /* of their `kept` */
    int64_t expert_width; /* local */

    /* Whether it uses these slots. */
    bool gate, centered_norm, partial_rope;
    /* All 0 without the `delta` slots. */
    int64_t delta_rows;
    ct_delta_shape delta;
} ct_workload;

/* Work for a stream: it runs once, even after a failure, so that it can free its argument. */
typedef ct_status (*ct_task)(void *argument);

/* All slots are called from the thread that called `open`. Work on one stream runs in order, and
 * may still be pending when its call returns. A failure of pending work is sticky: it comes back,
 * with its message, from `stream_poll`, `stream_finish` or any later call. */
typedef struct ct_device_ops {
    size_t size;

    /* What a plan needs to know, with no hardware present. */
    const char *precision; /* what `run.precision = auto` means: "fp32" or "bf16" */
    int64_t row_multiple;  /* micro-batches are padded to this; 0 means 1 */
    int64_t logits_bytes;  /* a good size for one block of logits */
    /* Optional: the memory that `prepare` takes for itself. */
    int64_t (*workspace_bytes)(const ct_workload *workload);

    /* Fails with CT_NOT_FOUND where there is no such hardware. */
    ct_status (*open)(const ct_options *options, const ct_device_setup *setup, ct_device_info *info,
                      void **self);
    void (*close)(void *self);
    /* Optional. Called before step 1, so that no step allocates. Kernels work without it, and past
     * its bounds, by allocating as they go. It may also test the kernels that the run needs. */
    ct_status (*prepare)(void *self, const ct_workload *workload);

    /* Aligned to 256 bytes, with any contents. `host` asks for host memory that `copy` can use
     * without blocking. A failure here is not sticky. */
    ct_status (*allocate)(void *self, int64_t bytes, bool host, void **memory);
    void (*release)(void *self, void *memory, bool host);

    /* Kernels run on the one compute stream, which a device may run inside the calling thread. Side
     * streams must advance by themselves; they take `copy`, `zero`, `combine`, `call`, events and
     * communication. */
    ct_status (*stream_create)(void *self, bool side, void **stream);
    void (*stream_destroy)(void *self, void *stream);
    ct_status (*stream_poll)(void *self, void *stream, bool *idle); /* never blocks */
    ct_status (*stream_finish)(void *self, void *stream);           /* blocks until idle */

    ct_status (*event_create)(void *self, void **event);
    void (*event_destroy)(void *self, void *event);
    ct_status (*event_record)(void *self, void *stream, void *event);
    /* Later work on `stream` waits for the event's latest record at the time of this call, if any.
     */
    ct_status (*event_wait)(void *self, void *stream, void *event);
    /* Seconds between two records that have both completed. */
    ct_status (*event_seconds)(void *self, void *from, void *to, double *seconds);

    /* Between any two of host and device memory, which must stay valid until the copy has run. */
    ct_status (*copy)(void *self, void *stream, void *to, const void *from, int64_t bytes);
    ct_status (*zero)(void *self, void *stream, void *memory, int64_t bytes);
    /* Runs a host function in the stream's order. It may block, and must not use the device.
     * Optional for a device without `host_memory`. */
    ct_status (*call)(void *self, void *stream, ct_task task, void *argument);
    /* Optional: opens a named range for a profiler; NULL closes the innermost. */
    void (*mark)(void *self, const char *name);

    ct_status (*gemm)(void *self, void *stream, const ct_gemm_args *args);
    ct_status (*combine)(void *self, void *stream, const ct_combine_args *args);
    ct_status (*column_sum)(void *self, void *stream, const ct_column_sum_args *args);
    ct_status (*embed)(void *self, void *stream, const ct_embed_args *args);
    ct_status (*embed_backward)(void *self, void *stream, const ct_embed_args *args);
    ct_status (*norm)(void *self, void *stream, const ct_norm_args *args);
    ct_status (*norm_backward)(void *self, void *stream, const ct_norm_backward_args *args);
    ct_status (*rope)(void *self, void *stream, const ct_rope_args *args);
    ct_status (*swiglu)(void *self, void *stream, const ct_swiglu_args *args);
    ct_status (*swiglu_backward)(void *self, void *stream, const ct_swiglu_args *args);
    ct_status (*attention)(void *self, void *stream, const ct_attention_args *args);
    ct_status (*attention_backward)(void *self, void *stream, const ct_attention_args *args);
    ct_status (*loss)(void *self, void *stream, const ct_loss_args *args);
    ct_status (*sum_squares)(void *self, void *stream, const ct_sum_squares_args *args);
    ct_status (*adamw)(void *self, void *stream, const ct_adamw_args *args);
    ct_status (*quantize)(void *self, void *stream,
                          const ct_quantize_args *args); /* with info.fp8 */

    /* The rest are optional, and only for speed: each wrapper falls back on the slots above. */

    /* `gemm` for a forward pass, whose FP8 products may be summed with fewer bits. */
    ct_status (*forward_gemm)(void *self, void *stream, const ct_gemm_args *args);
    /* One call for each of `count` tensors, in fewer launches. The array is on the host, and is
     * read before this returns. The sums share `dtype` and `total`. The updates share `dtype`,
     * `rate`, the betas, `epsilon`, `gradient_scale` and `step`, and give `adamw`'s bits. */
    ct_status (*sum_squares_many)(void *self, void *stream, const ct_sum_squares_args *each,
                                  int32_t count);
    ct_status (*adamw_many)(void *self, void *stream, const ct_adamw_args *each, int32_t count);
    /* For FP8: *largest = max(*largest, max|x|), over activations. */
    ct_status (*raise_largest)(void *self, void *stream, const ct_matrix *x, float *largest);
    /* The kernel and then `raise_largest` on what it stored (d_x; x), with no second reading. */
    ct_status (*norm_backward_largest)(void *self, void *stream, const ct_norm_backward_args *args,
                                       float *largest);
    ct_status (*rope_largest)(void *self, void *stream, const ct_rope_args *args, float *largest);

    /* More for a plan, where memory is to spare; 0 if more would be no faster. */
    int64_t ample_rows;         /* a micro-batch of the default size may grow to this */
    int64_t ample_logits_bytes; /* in place of `logits_bytes` */

    /* Optional; a run with weights in NF4 needs it. */
    ct_status (*unpack_nf4)(void *self, void *stream, const ct_unpack_args *args);
    /* Optional; an objective that judges samples needs it, and so does a z-loss. */
    ct_status (*row_loss)(void *self, void *stream, const ct_row_loss_args *args);
    /* Optional; optimizers other than AdamW need it. */
    ct_status (*blend)(void *self, void *stream, const ct_blend_args *args);
    /* Optional, and only for speed: a GEMM and its epilogue in one kernel. The GEMM is a
     * `forward_gemm` unless the epilogue is a backward one. It sets `done`; where that is false, as
     * for a kind that it does not know, it has queued nothing. */
    ct_status (*fused_gemm)(void *self, void *stream, const ct_gemm_args *gemm,
                            const ct_epilogue *then, bool *done);
    /* Optional; a model with experts needs all four. */
    ct_status (*route)(void *self, void *stream, const ct_route_args *args);
    ct_status (*route_backward)(void *self, void *stream, const ct_route_args *args);
    ct_status (*experts)(void *self, void *stream, const ct_experts_args *args);
    ct_status (*experts_backward)(void *self, void *stream, const ct_experts_args *args);
    /* Optional, each with its backward; some model families need them. A centred norm multiplies
     * by 1 + weight, summed in fp32, and is otherwise `norm`. */
    ct_status (*centered_norm)(void *self, void *stream, const ct_norm_args *args);
    ct_status (*centered_norm_backward)(void *self, void *stream,
                                        const ct_norm_backward_args *args);
    ct_status (*partial_rope)(void *self, void *stream, const ct_partial_rope_args *args);
    ct_status (*gate)(void *self, void *stream, const ct_gate_args *args);
    ct_status (*gate_backward)(void *self, void *stream, const ct_gate_args *args);
    ct_status (*delta)(void *self, void *stream, const ct_delta_args *args);
    ct_status (*delta_backward)(void *self, void *stream, const ct_delta_args *args);
} ct_device_ops;

/* ---- What callers use: one thin wrapper for each slot. ---- */

typedef struct ct_device ct_device;
typedef struct ct_stream ct_stream;
typedef struct ct_event ct_event;

ct_status ct_device_open(const ct_plugin *plugin, const ct_options *options,
                         const ct_device_setup *setup, ct_device **result);
/* Also destroys the device's streams and events. Takes NULL. */
void ct_device_close(ct_device *device);
const ct_device_info *ct_device_describe(const ct_device *device);
ct_status ct_device_prepare(ct_device *device, const ct_workload *workload);
ct_status ct_device_allocate(ct_device *device, int64_t bytes, bool host, void **memory);
void ct_device_release(ct_device *device, void *memory, bool host); /* takes NULL memory */
ct_stream *ct_device_stream(ct_device *device);                     /* the compute stream */

/* A side stream; `name` labels its track in a trace. */
ct_status ct_stream_create(ct_device *device, const char *name, ct_stream **stream);
void *ct_stream_native(const ct_stream *stream); /* the plugin's handle, such as a cudaStream_t */
ct_status ct_stream_finish(ct_stream *stream);   /* also fails when a peer has */
/* On a device that lacks the slot, this waits for the stream and then runs the task itself. */
ct_status ct_stream_call(ct_stream *stream, ct_task task, void *argument);
/* Later work on `stream` waits for all that `other` has been given so far. */
ct_status ct_stream_follow(ct_stream *stream, ct_stream *other);

ct_status ct_event_create(ct_device *device, ct_event **event);
ct_status ct_event_record(ct_stream *stream, ct_event *event);
ct_status ct_event_wait(ct_stream *stream, ct_event *event);
ct_status ct_event_seconds(ct_event *from, ct_event *to, double *seconds);

ct_status ct_copy(ct_stream *stream, void *to, const void *from, int64_t bytes);
ct_status ct_zero(ct_stream *stream, void *memory, int64_t bytes);

ct_status ct_gemm(ct_stream *stream, const ct_gemm_args *args);
ct_status ct_combine(ct_stream *stream, const ct_combine_args *args);
ct_status ct_column_sum(ct_stream *stream, const ct_column_sum_args *args);
ct_status ct_embed(ct_stream *stream, const ct_embed_args *args);
ct_status ct_embed_backward(ct_stream *stream, const ct_embed_args *args);
ct_status ct_norm(ct_stream *stream, const ct_norm_args *args);
ct_status ct_norm_backward(ct_stream *stream, const ct_norm_backward_args *args);
ct_status ct_rope(ct_stream *stream, const ct_rope_args *args);
ct_status ct_swiglu(ct_stream *stream, const ct_swiglu_args *args);
ct_status ct_swiglu_backward(ct_stream *stream, const ct_swiglu_args *args);
ct_status ct_attention(ct_stream *stream, const ct_attention_args *args);
ct_status ct_attention_backward(ct_stream *stream, const ct_attention_args *args);
ct_status ct_loss(ct_stream *stream, const ct_loss_args *args);
ct_status ct_sum_squares(ct_stream *stream, const ct_sum_squares_args *args);
ct_status ct_adamw(ct_stream *stream, const ct_adamw_args *args);
ct_status ct_quantize(ct_stream *stream, const ct_quantize_args *args);
ct_status ct_unpack_nf4(ct_stream *stream, const ct_unpack_args *args);
ct_status ct_row_loss(ct_stream *stream, const ct_row_loss_args *args);
ct_status ct_blend(ct_stream *stream, const ct_blend_args *args);
ct_status ct_route(ct_stream *stream, const ct_route_args *args);
ct_status ct_route_backward(ct_stream *stream, const ct_route_args *args);
ct_status ct_experts(ct_stream *stream, const ct_experts_args *args);
ct_status ct_experts_backward(ct_stream *stream, const ct_experts_args *args);
ct_status ct_centered_norm(ct_stream *stream, const ct_norm_args *args);
ct_status ct_centered_norm_backward(ct_stream *stream, const ct_norm_backward_args *args);
ct_status ct_partial_rope(ct_stream *stream, const ct_partial_rope_args *args);
ct_status ct_gate(ct_stream *stream, const ct_gate_args *args);
ct_status ct_gate_backward(ct_stream *stream, const ct_gate_args *args);
ct_status ct_delta(ct_stream *stream, const ct_delta_args *args);
ct_status ct_delta_backward(ct_stream *stream, const ct_delta_args *args);

ct_status ct_forward_gemm(ct_stream *stream, const ct_gemm_args *args);
/* The two as one kernel if the device can, and else in turn; and an epilogue alone. */
ct_status ct_gemm_then(ct_stream *stream, const ct_gemm_args *gemm, const ct_epilogue *then);
ct_status ct_run_epilogue(ct_stream *stream, const ct_epilogue *epilogue);
ct_status ct_sum_squares_many(ct_stream *stream, const ct_sum_squares_args *each, int32_t count);
ct_status ct_adamw_many(ct_stream *stream, const ct_adamw_args *each, int32_t count);
/* Whether the device has `raise_largest`. The next three need it, unless `largest` is NULL, which
 * leaves just the kernel. */
bool ct_device_finds_largest(const ct_device *device);
ct_status ct_raise_largest(ct_stream *stream, const ct_matrix *x, float *largest);
ct_status ct_norm_backward_largest(ct_stream *stream, const ct_norm_backward_args *args,
                                   float *largest);
ct_status ct_rope_largest(ct_stream *stream, const ct_rope_args *args, float *largest);

CT_END_DECLARATIONS
#endif
