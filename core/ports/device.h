/* What the rest of the core knows of a device. */
#ifndef CORE_PORTS_DEVICE_H
#define CORE_PORTS_DEVICE_H

#include <ctrain/device.h>

typedef struct ct_trace ct_trace;

struct ct_stream {
    ct_device *device;
    void *native;
    char *name;
    ct_event *follow; /* for ct_stream_follow */
};

struct ct_event {
    ct_device *device;
    void *native;
};

struct ct_device {
    const ct_plugin *plugin;
    const ct_device_ops *ops;
    void *self;
    ct_device_info info;
    ct_stream **streams; /* the compute stream first */
    ct_event **events;
    int stream_count, event_count;
    /* Asked while the host waits: a stream that waits for a dead peer may never end. */
    ct_status (*watch)(void *context);
    void *watch_context;
    ct_trace *trace; /* while steps are being traced */
};

/* Waits for every stream. */
ct_status ct_device_finish(ct_device *device);

/* Runs `call` as a named span of the stream, for a profiler and for the trace. */
#define CT_TRACED(stream, name, call) (ct_span_begin(stream, name), ct_span_end(stream, call))
void ct_span_begin(ct_stream *stream, const char *name);
ct_status ct_span_end(ct_stream *stream, ct_status status);

/* Times from now on, which should be just after the ranks have met. */
ct_status ct_trace_start(ct_device *device);
/* Ends it, and gives this rank's events in Perfetto's JSON, each followed by a comma. */
ct_status ct_trace_stop(ct_device *device, int32_t rank, char **events);
void ct_trace_discard(ct_device *device);

#endif
