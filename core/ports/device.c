/* One thin wrapper for each slot of the device vtable. */
#include "core/ports/device.h"

#include <stdlib.h>
#include <time.h>

static ct_status add_stream(ct_device *device, const char *name, bool side, ct_stream **result) {
    void *native;
    CT_TRY(device->ops->stream_create(device->self, side, &native));
    ct_stream *stream = *result = ct_allocate(1, sizeof *stream);
    *stream = (ct_stream){device, native, ct_format("%s", name)};
    CT_APPEND(device->streams, device->stream_count, stream);
    return ct_event_create(device, &stream->follow);
}

ct_status ct_device_open(const ct_plugin *plugin, const ct_options *options,
                         const ct_device_setup *setup, ct_device **result) {
    ct_device opened = {plugin, plugin->ops, .info = {sizeof opened.info, plugin->name}};
    *result = NULL;
    CT_TRY(opened.ops->open(options, setup, &opened.info, &opened.self));
    ct_device *device = ct_allocate(1, sizeof *device);
    *device = opened;
    ct_stream *compute;
    ct_status status = add_stream(device, "compute", false, &compute);
    if (status == CT_OK && device->info.host_memory && !device->ops->call)
        status =
            ct_fail(CT_INVALID, "the %s device has host memory, and so needs the slot \"call\"",
                    plugin->name);
    if (status == CT_OK)
        *result = device;
    else
        ct_device_close(device);
    return status;
}

void ct_device_close(ct_device *device) {
    if (!device)
        return;
    ct_trace_discard(device);
    for (int i = device->stream_count - 1; i >= 0; i--) {
        device->ops->stream_destroy(device->self, device->streams[i]->native);
        free(device->streams[i]->name);
        free(device->streams[i]);
    }
    for (int i = 0; i < device->event_count; i++) {
        device->ops->event_destroy(device->self, device->events[i]->native);
        free(device->events[i]);
    }
    device->ops->close(device->self);
    free(device->streams);
    free(device->events);
    free(device);
}

const ct_device_info *ct_device_describe(const ct_device *device) { return &device->info; }
ct_stream *ct_device_stream(ct_device *device) { return device->streams[0]; }

ct_status ct_device_prepare(ct_device *device, const ct_workload *workload) {
    return device->ops->prepare ? device->ops->prepare(device->self, workload) : CT_OK;
}

ct_status ct_device_allocate(ct_device *device, int64_t bytes, bool host, void **memory) {
    return device->ops->allocate(device->self, ct_max(bytes, 1), host, memory);
}

void ct_device_release(ct_device *device, void *memory, bool host) {
    if (memory)
        device->ops->release(device->self, memory, host);
}

ct_status ct_device_finish(ct_device *device) {
    ct_status first = CT_OK;
    for (int i = 0; i < device->stream_count; i++) {
        ct_status status = ct_stream_finish(device->streams[i]);
        first = first == CT_OK ? status : first;
    }
    return first;
}

ct_status ct_stream_create(ct_device *device, const char *name, ct_stream **stream) {
    return add_stream(device, name, true, stream);
}

void *ct_stream_native(const ct_stream *stream) { return stream->native; }

#define ON_STREAM(slot, ...) \
    stream->device->ops->slot(stream->device->self, stream->native, __VA_ARGS__)

ct_status ct_stream_finish(ct_stream *stream) {
    ct_device *device = stream->device;
    /* A GPU's stream may wait for a dead peer for ever, so the host polls it and the peers in turn.
     * Work on the host notices a dead peer by itself, and polling would take a CPU from it. */
    bool polling = !device->info.host_memory && device->watch;
    while (polling) {
        bool idle = false;
        CT_TRY(ON_STREAM(stream_poll, &idle));
        CT_TRY(device->watch(device->watch_context));
        if (idle)
            break;
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    }
    return device->ops->stream_finish(device->self, stream->native);
}

ct_status ct_stream_call(ct_stream *stream, ct_task task, void *argument) {
    if (stream->device->ops->call)
        return ON_STREAM(call, task, argument);
    ct_status pending = ct_stream_finish(stream);
    ct_status status = task(argument);
    return pending == CT_OK ? status : pending;
}

ct_status ct_stream_follow(ct_stream *stream, ct_stream *other) {
    CT_TRY(ct_event_record(other, other->follow));
    return ct_event_wait(stream, other->follow);
}

ct_status ct_event_create(ct_device *device, ct_event **event) {
    void *native;
    CT_TRY(device->ops->event_create(device->self, &native));
    *event = ct_allocate(1, sizeof **event);
    **event = (ct_event){device, native};
    CT_APPEND(device->events, device->event_count, *event);
    return CT_OK;
}

ct_status ct_event_record(ct_stream *stream, ct_event *event) {
    return ON_STREAM(event_record, event->native);
}

ct_status ct_event_wait(ct_stream *stream, ct_event *event) {
    return ON_STREAM(event_wait, event->native);
}

ct_status ct_event_seconds(ct_event *from, ct_event *to, double *seconds) {
    return from->device->ops->event_seconds(from->device->self, from->native, to->native, seconds);
}

ct_status ct_copy(ct_stream *stream, void *to, const void *from, int64_t bytes) {
    return bytes && to != from ? ON_STREAM(copy, to, from, bytes) : CT_OK;
}

ct_status ct_zero(ct_stream *stream, void *memory, int64_t bytes) {
    return bytes ? ON_STREAM(zero, memory, bytes) : CT_OK;
}

#define KERNEL(slot, type) \
    ct_status ct_##slot(ct_stream *stream, const type *args) { return ON_STREAM(slot, args); }

KERNEL(gemm, ct_gemm_args)
KERNEL(combine, ct_combine_args)
KERNEL(column_sum, ct_column_sum_args)
KERNEL(embed, ct_embed_args)
KERNEL(embed_backward, ct_embed_args)
KERNEL(norm, ct_norm_args)
KERNEL(norm_backward, ct_norm_backward_args)
KERNEL(rope, ct_rope_args)
KERNEL(swiglu, ct_swiglu_args)
KERNEL(swiglu_backward, ct_swiglu_args)
KERNEL(attention, ct_attention_args)
KERNEL(attention_backward, ct_attention_args)
KERNEL(loss, ct_loss_args)
KERNEL(sum_squares, ct_sum_squares_args)
KERNEL(adamw, ct_adamw_args)

ct_status ct_quantize(ct_stream *stream, const ct_quantize_args *args) {
    if (!stream->device->ops->quantize)
        return ct_fail(CT_INVALID, "the %s device has no FP8", stream->device->plugin->name);
    return ON_STREAM(quantize, args);
}

static ct_status refuse_slot(const ct_stream *stream, const char *slot) {
    return ct_fail(CT_INVALID, "the %s device lacks the slot \"%s\"", stream->device->plugin->name,
                   slot);
}

#define OPTIONAL_KERNEL(slot, type)                                                            \
    ct_status ct_##slot(ct_stream *stream, const type *args) {                                 \
        return stream->device->ops->slot ? ON_STREAM(slot, args) : refuse_slot(stream, #slot); \
    }

OPTIONAL_KERNEL(unpack_nf4, ct_unpack_args)
OPTIONAL_KERNEL(row_loss, ct_row_loss_args)
OPTIONAL_KERNEL(blend, ct_blend_args)
OPTIONAL_KERNEL(route, ct_route_args)
OPTIONAL_KERNEL(route_backward, ct_route_args)
OPTIONAL_KERNEL(experts, ct_experts_args)
OPTIONAL_KERNEL(experts_backward, ct_experts_args)
OPTIONAL_KERNEL(centered_norm, ct_norm_args)
OPTIONAL_KERNEL(centered_norm_backward, ct_norm_backward_args)
OPTIONAL_KERNEL(partial_rope, ct_partial_rope_args)
OPTIONAL_KERNEL(gate, ct_gate_args)
OPTIONAL_KERNEL(gate_backward, ct_gate_args)
OPTIONAL_KERNEL(delta, ct_delta_args)
OPTIONAL_KERNEL(delta_backward, ct_delta_args)

ct_status ct_forward_gemm(ct_stream *stream, const ct_gemm_args *args) {
    return stream->device->ops->forward_gemm ? ON_STREAM(forward_gemm, args)
                                             : ct_gemm(stream, args);
}

ct_status ct_run_epilogue(ct_stream *stream, const ct_epilogue *epilogue) {
    if (epilogue->kind == CT_THEN_ROPE)
        return ct_rope(stream, epilogue->rope);
    if (epilogue->kind == CT_THEN_SWIGLU)
        return ct_swiglu(stream, epilogue->swiglu);
    if (epilogue->activated.data)
        CT_TRY(ct_swiglu(stream, CT_ARGS(ct_swiglu_args, .gate_up = epilogue->swiglu->gate_up,
                                         .out = epilogue->activated)));
    return ct_swiglu_backward(stream, epilogue->swiglu);
}

ct_status ct_gemm_then(ct_stream *stream, const ct_gemm_args *gemm, const ct_epilogue *then) {
    bool done = false;
    if (stream->device->ops->fused_gemm)
        CT_TRY(ON_STREAM(fused_gemm, gemm, then, &done));
    if (done)
        return CT_OK;
    CT_TRY((then->kind == CT_THEN_SWIGLU_BACKWARD ? ct_gemm : ct_forward_gemm)(stream, gemm));
    return ct_run_epilogue(stream, then);
}

ct_status ct_sum_squares_many(ct_stream *stream, const ct_sum_squares_args *each, int32_t count) {
    if (stream->device->ops->sum_squares_many)
        return ON_STREAM(sum_squares_many, each, count);
    for (int32_t i = 0; i < count; i++)
        CT_TRY(ct_sum_squares(stream, &each[i]));
    return CT_OK;
}

ct_status ct_adamw_many(ct_stream *stream, const ct_adamw_args *each, int32_t count) {
    if (stream->device->ops->adamw_many)
        return ON_STREAM(adamw_many, each, count);
    for (int32_t i = 0; i < count; i++)
        CT_TRY(ct_adamw(stream, &each[i]));
    return CT_OK;
}

bool ct_device_finds_largest(const ct_device *device) { return device->ops->raise_largest; }

ct_status ct_raise_largest(ct_stream *stream, const ct_matrix *x, float *largest) {
    if (!largest)
        return CT_OK;
    if (!ct_device_finds_largest(stream->device))
        return ct_fail(CT_INVALID, "the %s device lacks the slot \"raise_largest\"",
                       stream->device->plugin->name);
    return ON_STREAM(raise_largest, x, largest);
}

ct_status ct_norm_backward_largest(ct_stream *stream, const ct_norm_backward_args *args,
                                   float *largest) {
    if (largest && stream->device->ops->norm_backward_largest)
        return ON_STREAM(norm_backward_largest, args, largest);
    CT_TRY(ct_norm_backward(stream, args));
    return ct_raise_largest(stream, &args->d_x, largest);
}

ct_status ct_rope_largest(ct_stream *stream, const ct_rope_args *args, float *largest) {
    if (largest && stream->device->ops->rope_largest)
        return ON_STREAM(rope_largest, args, largest);
    CT_TRY(ct_rope(stream, args));
    return ct_raise_largest(stream, &args->x, largest);
}
