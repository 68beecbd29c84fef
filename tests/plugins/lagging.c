/* The cpu device, made to behave like an accelerator: the compute stream is a queue that the host
 * runs ahead of, and streams stall before their work. Whatever does not wait for another stream
 * when it should then reads stale memory. */
#include <ctrain/device.h>

#include <stdlib.h>
#include <string.h>
#include <time.h>

static const ct_option options[] = {
    {"lags", CT_OPTION_CHOICE, "compute", "Which streams stall.", .choices = "compute|side"},
    {0},
};

static const ct_device_ops *cpu;

typedef struct lagging {
    void *inner;
    ct_options *options;
    void *at_once, *compute; /* the cpu's own compute stream, and the queue in front of it */
    bool compute_lags;
} lagging;

static void *inner(void *self) { return ((lagging *)self)->inner; }

static ct_status open_device(const ct_options *settings, const ct_device_setup *setup,
                             ct_device_info *info, void **self) {
    const ct_plugin *plugin;
    CT_TRY(ct_plugin_load(CT_KIND_DEVICE, "cpu", &plugin));
    cpu = plugin->ops;
    lagging *device = *self = ct_allocate(1, sizeof *device);
    device->compute_lags = ct_option_is(settings, "lags", "compute");
    CT_TRY(ct_options_create(plugin->options, NULL, &device->options));
    CT_TRY(cpu->open(device->options, setup, info, &device->inner));
    return cpu->stream_create(device->inner, false, &device->at_once);
}

static void close_device(void *self) {
    lagging *device = self;
    cpu->stream_destroy(device->inner, device->at_once);
    cpu->close(device->inner);
    ct_options_destroy(device->options);
    free(device);
}

static ct_status stream_create(void *self, bool side, void **stream) {
    lagging *device = self;
    CT_TRY(cpu->stream_create(device->inner, true, stream));
    device->compute = side ? device->compute : *stream;
    return CT_OK;
}

/* A side stream stalls for longer than a layer takes. */
static ct_status stall(void *self) {
    const lagging *device = self;
    nanosleep(&(struct timespec){.tv_nsec = device->compute_lags ? 50000 : 3000000}, NULL);
    return CT_OK;
}

static ct_status call(void *self, void *stream, ct_task task, void *argument) {
    const lagging *device = self;
    if ((stream == device->compute) == device->compute_lags)
        cpu->call(device->inner, stream, stall, self); /* a failure comes back from the next too */
    return cpu->call(device->inner, stream, task, argument);
}

static void *copy_of(const void *data, size_t bytes) {
    void *copy = ct_allocate(1, bytes + 1);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

typedef struct job {
    const lagging *device;
    void *args, *kept; /* `kept` is a host array that the arguments point at */
} job;

static ct_status retire(job *done, ct_status status) {
    free(done->args);
    free(done->kept);
    free(done);
    return status;
}

static void *keep_nothing(void *args) {
    (void)args;
    return NULL;
}

static void *keep_segments(ct_attention_args *args) {
    args->segments = copy_of(args->segments, args->segment_count * sizeof *args->segments);
    return (void *)args->segments;
}

static void *keep_loss(ct_row_loss_args *args) {
    args->loss = copy_of(args->loss, sizeof *args->loss);
    return (void *)args->loss;
}

#define KERNEL(slot, type, keep)                                                                \
    static ct_status run_##slot(void *argument) {                                               \
        job *queued = argument;                                                                 \
        return retire(queued,                                                                   \
                      cpu->slot(queued->device->inner, queued->device->at_once, queued->args)); \
    }                                                                                           \
    static ct_status slot(void *self, void *stream, const type *args) {                         \
        job queued = {self, copy_of(args, sizeof *args)};                                       \
        queued.kept = keep(queued.args);                                                        \
        return call(self, stream, run_##slot, copy_of(&queued, sizeof queued));                 \
    }

KERNEL(gemm, ct_gemm_args, keep_nothing)
KERNEL(column_sum, ct_column_sum_args, keep_nothing)
KERNEL(embed, ct_embed_args, keep_nothing)
KERNEL(embed_backward, ct_embed_args, keep_nothing)
KERNEL(norm, ct_norm_args, keep_nothing)
KERNEL(norm_backward, ct_norm_backward_args, keep_nothing)
KERNEL(rope, ct_rope_args, keep_nothing)
KERNEL(swiglu, ct_swiglu_args, keep_nothing)
KERNEL(swiglu_backward, ct_swiglu_args, keep_nothing)
KERNEL(attention, ct_attention_args, keep_segments)
KERNEL(attention_backward, ct_attention_args, keep_segments)
KERNEL(loss, ct_loss_args, keep_nothing)
KERNEL(sum_squares, ct_sum_squares_args, keep_nothing)
KERNEL(adamw, ct_adamw_args, keep_nothing)
KERNEL(quantize, ct_quantize_args, keep_nothing)
KERNEL(row_loss, ct_row_loss_args, keep_loss)
KERNEL(blend, ct_blend_args, keep_nothing)

/* The other slots are the cpu's. */
#define PASS(slot, parameters, self, ...) \
    static ct_status slot parameters { return cpu->slot(inner(self), __VA_ARGS__); }

PASS(allocate, (void *d, int64_t bytes, bool host, void **memory), d, bytes, host, memory)
PASS(stream_poll, (void *d, void *stream, bool *idle), d, stream, idle)
PASS(stream_finish, (void *d, void *stream), d, stream)
PASS(event_create, (void *d, void **event), d, event)
PASS(event_record, (void *d, void *stream, void *event), d, stream, event)
PASS(event_wait, (void *d, void *stream, void *event), d, stream, event)
PASS(event_seconds, (void *d, void *from, void *to, double *seconds), d, from, to, seconds)
PASS(copy, (void *d, void *s, void *to, const void *from, int64_t bytes), d, s, to, from, bytes)
PASS(zero, (void *d, void *stream, void *memory, int64_t bytes), d, stream, memory, bytes)
PASS(combine, (void *d, void *stream, const ct_combine_args *args), d, stream, args)

static void release(void *self, void *memory, bool host) {
    cpu->release(inner(self), memory, host);
}
static void stream_destroy(void *self, void *stream) { cpu->stream_destroy(inner(self), stream); }
static void event_destroy(void *self, void *event) { cpu->event_destroy(inner(self), event); }

#define SLOT(name) .name = name
static const ct_device_ops ops = {
    .size = sizeof ops,
    .precision = "fp32",
    .logits_bytes = 1 << 20,
    .open = open_device,
    .close = close_device,
    SLOT(allocate),
    SLOT(release),
    SLOT(stream_create),
    SLOT(stream_destroy),
    SLOT(stream_poll),
    SLOT(stream_finish),
    SLOT(event_create),
    SLOT(event_destroy),
    SLOT(event_record),
    SLOT(event_wait),
    SLOT(event_seconds),
    SLOT(copy),
    SLOT(zero),
    SLOT(call),
    SLOT(gemm),
    SLOT(combine),
    SLOT(column_sum),
    SLOT(embed),
    SLOT(embed_backward),
    SLOT(norm),
    SLOT(norm_backward),
    SLOT(rope),
    SLOT(swiglu),
    SLOT(swiglu_backward),
    SLOT(attention),
    SLOT(attention_backward),
    SLOT(loss),
    SLOT(sum_squares),
    SLOT(adamw),
    SLOT(quantize),
    SLOT(row_loss),
    SLOT(blend),
};

CT_PLUGIN(.kind = CT_KIND_DEVICE, .name = "lagging", .version = PACKAGE_VERSION,
          .summary = "The cpu with slow, asynchronous streams, for tests", .options = options,
          .ops = &ops)
