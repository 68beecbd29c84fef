/* Streams and events. The compute stream runs inside its caller; a side stream is a thread with a
 * queue. A failure stops no queue, so whoever waits for an event is always released. */
#include "cpu.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct cpu_streams {
    pthread_mutex_t lock;     /* guards every queue and record */
    pthread_cond_t progress;  /* a record was reached, or a queue ran empty */
    _Atomic ct_status status; /* the first failure; set once, after `message` */
    char *message;
};

/* One recording of an event. Queued work shares it, so the event is free to move on. */
typedef struct record {
    int references;
    bool reached;
    double time;
} record;

typedef struct event_state {
    record *latest;
} event_state;

typedef struct work {
    struct work *next;
    enum { COPY, ZERO, COMBINE, CALL, RECORD, WAIT } kind;
    void *to; /* or the task's argument */
    const void *from;
    int64_t bytes;
    ct_task task;
    record *record;
    ct_combine_args combine;
} work;

typedef struct work_queue {
    bool side, closing;
    cpu_device alone; /* the device as this stream's thread may use it: one thread, no memory */
    pthread_t thread;
    pthread_cond_t arrival;
    work *first, *last; /* work stays queued until it is done */
} work_queue;

cpu_streams *cpu_streams_create(void) {
    cpu_streams *streams = ct_allocate(1, sizeof *streams);
    pthread_mutex_init(&streams->lock, NULL);
    pthread_cond_init(&streams->progress, NULL);
    return streams;
}

void cpu_streams_destroy(cpu_streams *streams) {
    pthread_mutex_destroy(&streams->lock);
    pthread_cond_destroy(&streams->progress);
    free(streams->message);
    free(streams);
}

ct_status cpu_status(const cpu_device *device) {
    ct_status status = device->streams->status;
    return status == CT_OK ? CT_OK : ct_fail(status, "%s", device->streams->message);
}

static void keep_failure(cpu_streams *streams, ct_status status) {
    if (status == CT_OK)
        return;
    pthread_mutex_lock(&streams->lock);
    if (streams->status == CT_OK) {
        streams->message = ct_format("%s", ct_error());
        streams->status = status;
    }
    pthread_mutex_unlock(&streams->lock);
}

/* With the lock held. */
static void drop_record(record *one) {
    if (one && --one->references == 0)
        free(one);
}

static void pass_record(cpu_streams *streams, record *one, bool reach) {
    pthread_mutex_lock(&streams->lock);
    if (reach) {
        one->time = ct_now();
        one->reached = true;
        pthread_cond_broadcast(&streams->progress);
    }
    while (!one->reached)
        pthread_cond_wait(&streams->progress, &streams->lock);
    drop_record(one);
    pthread_mutex_unlock(&streams->lock);
}

static void perform(cpu_device *device, const work *item) {
    if (item->kind == CALL)
        keep_failure(device->streams, item->task(item->to));
    else if (item->kind == RECORD || item->kind == WAIT)
        pass_record(device->streams, item->record, item->kind == RECORD);
    else if (device->streams->status != CT_OK)
        return;
    else if (item->kind == COPY)
        cpu_copy_now(device, item->to, item->from, item->bytes);
    else if (item->kind == ZERO)
        cpu_zero_now(device, item->to, item->bytes);
    else
        cpu_combine_now(device, &item->combine);
}

static void *serve(void *argument) {
    work_queue *queue = argument;
    cpu_streams *streams = queue->alone.streams;
    pthread_mutex_lock(&streams->lock);
    while (queue->first || !queue->closing) {
        work *item = queue->first;
        if (!item) {
            pthread_cond_wait(&queue->arrival, &streams->lock);
            continue;
        }
        pthread_mutex_unlock(&streams->lock);
        perform(&queue->alone, item);
        pthread_mutex_lock(&streams->lock);
        queue->first = item->next;
        free(item);
        if (!queue->first)
            pthread_cond_broadcast(&streams->progress);
    }
    pthread_mutex_unlock(&streams->lock);
    return NULL;
}

static ct_status submit(cpu_device *device, work_queue *queue, const work *item) {
    if (!queue->side) {
        perform(device, item);
        return cpu_status(device);
    }
    work *queued = ct_allocate(1, sizeof *queued);
    *queued = *item;
    pthread_mutex_lock(&device->streams->lock);
    *(queue->first ? &queue->last->next : &queue->first) = queued;
    queue->last = queued;
    pthread_mutex_unlock(&device->streams->lock);
    pthread_cond_signal(&queue->arrival);
    return cpu_status(device);
}

ct_status cpu_stream_create(void *self, bool side, void **stream) {
    const cpu_device *device = self;
    work_queue *queue = ct_allocate(1, sizeof *queue);
    queue->side = side;
    queue->alone = (cpu_device){.simd = device->simd, .threads = 1, .streams = device->streams};
    pthread_cond_init(&queue->arrival, NULL);
    int error = side ? pthread_create(&queue->thread, NULL, serve, queue) : 0;
    if (error) {
        queue->side = false;
        cpu_stream_destroy(self, queue);
        errno = error;
        return ct_fail_errno(CT_FAILED, "cannot start a thread for a stream");
    }
    *stream = queue;
    return CT_OK;
}

void cpu_stream_destroy(void *self, void *stream) {
    const cpu_device *device = self;
    work_queue *queue = stream;
    if (queue->side) {
        pthread_mutex_lock(&device->streams->lock);
        queue->closing = true;
        pthread_mutex_unlock(&device->streams->lock);
        pthread_cond_signal(&queue->arrival);
        pthread_join(queue->thread, NULL);
    }
    pthread_cond_destroy(&queue->arrival);
    free(queue);
}

ct_status cpu_stream_poll(void *self, void *stream, bool *idle) {
    const cpu_device *device = self;
    const work_queue *queue = stream;
    pthread_mutex_lock(&device->streams->lock);
    *idle = !queue->first;
    pthread_mutex_unlock(&device->streams->lock);
    return cpu_status(device);
}

ct_status cpu_stream_finish(void *self, void *stream) {
    const cpu_device *device = self;
    const work_queue *queue = stream;
    pthread_mutex_lock(&device->streams->lock);
    while (queue->first)
        pthread_cond_wait(&device->streams->progress, &device->streams->lock);
    pthread_mutex_unlock(&device->streams->lock);
    return cpu_status(device);
}

ct_status cpu_event_create(void *self, void **event) {
    (void)self;
    *event = ct_allocate(1, sizeof(event_state));
    return CT_OK;
}

static void replace_record(const cpu_device *device, event_state *one, record *latest) {
    pthread_mutex_lock(&device->streams->lock);
    drop_record(one->latest);
    one->latest = latest;
    pthread_mutex_unlock(&device->streams->lock);
}

void cpu_event_destroy(void *self, void *event) {
    replace_record(self, event, NULL);
    free(event);
}

ct_status cpu_event_record(void *self, void *stream, void *event) {
    record *latest = ct_allocate(1, sizeof *latest);
    latest->references = 2; /* the event's and the work's */
    replace_record(self, event, latest);
    return submit(self, stream, &(work){.kind = RECORD, .record = latest});
}

ct_status cpu_event_wait(void *self, void *stream, void *event) {
    const cpu_device *device = self;
    record *latest = ((event_state *)event)->latest;
    pthread_mutex_lock(&device->streams->lock);
    bool pending = latest && !latest->reached;
    if (pending)
        latest->references++;
    pthread_mutex_unlock(&device->streams->lock);
    if (!pending)
        return cpu_status(device);
    return submit(self, stream, &(work){.kind = WAIT, .record = latest});
}

ct_status cpu_event_seconds(void *self, void *from, void *to, double *seconds) {
    const cpu_device *device = self;
    const record *start = ((event_state *)from)->latest, *end = ((event_state *)to)->latest;
    pthread_mutex_lock(&device->streams->lock);
    bool known = start && end && start->reached && end->reached;
    *seconds = known ? end->time - start->time : 0;
    pthread_mutex_unlock(&device->streams->lock);
    CT_TRY(cpu_status(device));
    return known ? CT_OK : ct_fail(CT_FAILED, "an event was timed before its stream reached it");
}

ct_status cpu_copy(void *self, void *stream, void *to, const void *from, int64_t bytes) {
    return submit(self, stream, &(work){.kind = COPY, .to = to, .from = from, .bytes = bytes});
}

ct_status cpu_zero(void *self, void *stream, void *memory, int64_t bytes) {
    return submit(self, stream, &(work){.kind = ZERO, .to = memory, .bytes = bytes});
}

ct_status cpu_call(void *self, void *stream, ct_task task, void *argument) {
    return submit(self, stream, &(work){.kind = CALL, .task = task, .to = argument});
}

ct_status cpu_combine(void *self, void *stream, const ct_combine_args *args) {
    return submit(self, stream, &(work){.kind = COMBINE, .combine = *args});
}
