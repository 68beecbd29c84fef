/* Named spans on streams: profiler ranges always, and a Perfetto trace on request. Spans are timed
 * by events, so they show when the work ran and not when it was queued. */
#include "core/ports/device.h"

#include "lib/common/text.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct mark {
    ct_stream *stream;
    ct_event *event;
    char *name; /* NULL ends the stream's innermost span */
} mark;

struct ct_trace {
    mark *marks; /* the first is the origin */
    int count;
    ct_status status;
};

static void add_mark(ct_stream *stream, const char *name) {
    ct_trace *trace = stream->device->trace;
    if (!trace || trace->status != CT_OK)
        return;
    ct_event *event;
    trace->status = ct_event_create(stream->device, &event);
    if (trace->status == CT_OK)
        trace->status = ct_event_record(stream, event);
    if (trace->status == CT_OK)
        CT_APPEND(trace->marks, trace->count, (mark){stream, event, text_copy(name)});
}

void ct_span_begin(ct_stream *stream, const char *name) {
    if (stream->device->ops->mark)
        stream->device->ops->mark(stream->device->self, name);
    add_mark(stream, name);
}

ct_status ct_span_end(ct_stream *stream, ct_status status) {
    if (stream->device->ops->mark)
        stream->device->ops->mark(stream->device->self, NULL);
    if (status == CT_OK)
        add_mark(stream, NULL);
    return status;
}

ct_status ct_trace_start(ct_device *device) {
    device->trace = ct_allocate(1, sizeof *device->trace);
    add_mark(ct_device_stream(device), NULL);
    return device->trace->status;
}

static void write_event(FILE *out, json_t *event) {
    json_dumpf(event, out, JSON_COMPACT | JSON_REAL_PRECISION(12));
    fputs(",\n", out);
    json_decref(event);
}

static ct_status write_track(FILE *out, const ct_device *device, int32_t rank, int track) {
    const ct_trace *trace = device->trace;
    write_event(out, json_pack("{ss ss si si s{ss}}", "ph", "M", "name", "thread_name", "pid", rank,
                               "tid", track, "args", "name", device->streams[track]->name));
    for (const mark *m = trace->marks + 1; m < trace->marks + trace->count; m++) {
        if (m->stream != device->streams[track])
            continue;
        double seconds;
        CT_TRY(ct_event_seconds(trace->marks[0].event, m->event, &seconds));
        write_event(out, json_pack("{ss ss* si si sf}", "ph", m->name ? "B" : "E", "name", m->name,
                                   "pid", rank, "tid", track, "ts", seconds * 1e6));
    }
    return CT_OK;
}

ct_status ct_trace_stop(ct_device *device, int32_t rank, char **events) {
    size_t length;
    FILE *out = open_memstream(events, &length);
    ct_status status = device->trace->status;
    if (status == CT_OK)
        status = ct_device_finish(device);
    write_event(out, json_pack("{ss ss si s{so}}", "ph", "M", "name", "process_name", "pid", rank,
                               "args", "name", json_sprintf("rank %d", rank)));
    for (int track = 0; track < device->stream_count && status == CT_OK; track++)
        status = write_track(out, device, rank, track);
    fclose(out);
    ct_trace_discard(device);
    return status;
}

void ct_trace_discard(ct_device *device) {
    if (!device->trace)
        return;
    for (int i = 0; i < device->trace->count; i++)
        free(device->trace->marks[i].name);
    free(device->trace->marks);
    free(device->trace);
    device->trace = NULL;
}
