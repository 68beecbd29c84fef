/* Memory, streams and events. Tasks wait at gates that the check opens, so that work is known to be
 * pending; a device that would hang runs into a gate's time limit instead. */
#include "conformance/device_rig.h"
#include "core/ports/device.h"

#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum { PATIENCE = 30 /* seconds */, NAP_MILLISECONDS = 20, FLOATS = 1000 };

typedef _Atomic int counter;

static void sleep_for(long milliseconds) {
    struct timespec left = {.tv_nsec = milliseconds * 1000000};
    while (nanosleep(&left, &left) != 0)
        continue;
}

static ct_status nap(void *unused) {
    (void)unused;
    sleep_for(NAP_MILLISECONDS);
    return CT_OK;
}

static ct_status count(void *gate) {
    ++*(counter *)gate;
    return CT_OK;
}

static ct_status wait_at(void *gate) {
    for (double start = ct_now(); !*(counter *)gate; sleep_for(1))
        REQUIRE(ct_now() - start < PATIENCE, "work that should have run by itself did not");
    return CT_OK;
}

static ct_status must_be_open(void *gate) {
    REQUIRE(*(counter *)gate, "work ran before the event that it waits for");
    return CT_OK;
}

static ct_status give_up(void *unused) {
    (void)unused;
    return ct_fail(CT_ABORTED, "the task gave up");
}

static ct_stream *side_stream(rig *r) {
    ct_stream *stream = r->stream;
    RIG_DO(r, ct_stream_create(r->device, "side", &stream));
    return stream;
}

static ct_event *new_event(rig *r) {
    ct_event *event = NULL;
    RIG_DO(r, ct_event_create(r->device, &event));
    return event;
}

static ct_status poll_stream(ct_stream *stream, bool *idle) {
    return stream->device->ops->stream_poll(stream->device->self, stream->native, idle);
}

/* Skips a check that holds work back with tasks, on a device that has none. */
static bool has_tasks(rig *r) {
    if (!r->device->ops->call)
        rig_keep(r, ct_fail(CONFORMANCE_NOT_APPLICABLE, "the device lacks the optional slot call"));
    return r->status == CT_OK;
}

/* Even after a failure: tasks must not outlive the gates on their caller's stack. */
static void drain(rig *r) { rig_keep(r, ct_device_finish(r->device)); }

/* Fills a block, zeroes its middle, and reads it back through a second block. */
static void try_block(rig *r, int64_t bytes, bool host) {
    CT_SCOPED char *pattern = ct_allocate(bytes, 1);
    CT_SCOPED char *found = ct_allocate(bytes, 1);
    void *block = NULL, *second = NULL;
    RIG_DO(r, ct_device_allocate(r->device, bytes, host, &block));
    RIG_DO(r, ct_device_allocate(r->device, bytes, false, &second));
    RIG_REQUIRE(r, (uintptr_t)block % 256 == 0, "%p is not aligned to 256 bytes", block);
    for (int pass = 0; pass < 2; pass++) {
        int64_t first = bytes / 7, zeros = bytes - first - bytes / 9;
        for (int64_t i = 0; i < bytes; i++)
            pattern[i] = (char)(i % 127 + 1);
        RIG_DO(r, ct_copy(r->stream, block, pattern, bytes));
        RIG_DO(r, ct_zero(r->stream, (char *)block + first, zeros));
        RIG_DO(r, ct_copy(r->stream, second, block, bytes));
        RIG_DO(r, ct_copy(r->stream, found, second, bytes));
        drain(r);
        memset(pattern + first, 0, (size_t)zeros);
        RIG_REQUIRE(r, memcmp(pattern, found, (size_t)bytes) == 0,
                    "%lld bytes came back wrong from copy and zero", (long long)bytes);
    }
    if (block && (host || r->info->host_memory))
        RIG_REQUIRE(r, memcmp(pattern, block, (size_t)bytes) == 0, "the host reads other bytes");
    ct_device_release(r->device, block, host);
    ct_device_release(r->device, second, false);
}

void check_memory(rig *r) {
    static const int64_t sizes[] = {1, 257, 100003, 9000001};
    RIG_REQUIRE(r, r->info->description && r->info->comm, "open names no device or comm plugin");
    RIG_REQUIRE(r, r->info->memory_bytes > 0 && r->info->peak_flops > 0,
                "open reports no memory or no peak rate");
    void *memory = NULL;
    RIG_REQUIRE(r, ct_device_allocate(r->device, (int64_t)1 << 60, false, &memory) != CT_OK,
                "an exbibyte was allocated");
    for (int i = 0; i < 2 * CT_COUNT(sizes); i++) /* and that failure is not sticky */
        try_block(r, sizes[i / 2], i % 2);
}

static ct_status fill_slowly(void *values) {
    sleep_for(NAP_MILLISECONDS);
    for (int i = 0; i < FLOATS; i++)
        ((float *)values)[i] = (float)i;
    return CT_OK;
}

static ct_status inspect(void *values) {
    for (int i = 0; i < FLOATS; i++)
        REQUIRE(((float *)values)[i] == (i < 10 ? 0 : 6.0F * (float)i),
                "element %d shows that work ran out of order", i);
    return CT_OK;
}

/* Values go from a slow task on one stream to a task on another, through each kind of work. */
static void relay(rig *r, ct_stream *from, ct_stream *to, float *host) {
    ct_matrix x = rig_vector(r, FLOATS, CT_F32, 1)->matrix;
    RIG_DO(r, ct_stream_call(from, fill_slowly, host));
    RIG_DO(r, ct_copy(from, x.data, host, FLOATS * sizeof(float)));
    RIG_DO(r, ct_combine(from, CT_ARGS(ct_combine_args, .x = x, .out = x, .scale = 2)));
    RIG_DO(r, ct_zero(from, x.data, 10 * sizeof(float)));
    RIG_DO(r, ct_stream_follow(to, from));
    RIG_DO(r, ct_combine(to, CT_ARGS(ct_combine_args, .x = x, .out = x, .scale = 3)));
    RIG_DO(r, ct_copy(to, host, x.data, FLOATS * sizeof(float)));
    RIG_DO(r, ct_stream_call(to, inspect, host));
    drain(r);
}

void check_stream_order(rig *r) {
    ct_stream *streams[] = {r->stream, side_stream(r), side_stream(r)};
    void *host = NULL;
    RIG_DO(r, ct_device_allocate(r->device, FLOATS * sizeof(float), true, &host));
    for (int pair = 0; pair < 9; pair++)
        relay(r, streams[pair / 3], streams[pair % 3], host);
    ct_device_release(r->device, host, true);
}

void check_side_streams(rig *r) {
    if (!has_tasks(r))
        return;
    ct_stream *blocked = side_stream(r), *other = side_stream(r);
    counter gate = 0, passed = 0;
    bool idle = true;
    RIG_DO(r, ct_stream_call(blocked, wait_at, &gate));
    RIG_DO(r, ct_stream_call(blocked, count, &passed));
    RIG_DO(r, poll_stream(blocked, &idle));
    RIG_REQUIRE(r, !idle && !passed, "a stream got past a task that has not returned");
    RIG_DO(r, ct_stream_call(other, count, &gate));
    RIG_DO(r, wait_at(&passed)); /* with no call into the device */
    drain(r);
    RIG_DO(r, poll_stream(blocked, &idle));
    RIG_REQUIRE(r, idle, "a finished stream is not idle");
    RIG_REQUIRE(r, gate == 1 && passed == 1, "a task ran more than once");
}

void check_events(rig *r) {
    if (!has_tasks(r))
        return;
    ct_stream *first = side_stream(r), *second = side_stream(r);
    ct_event *event = new_event(r), *end = new_event(r);
    counter gates[4] = {0};

    /* A wait for no record, and one for a record that has passed, ignore a later record. */
    for (int i = 0; i < 2; i++) {
        RIG_DO(r, ct_stream_call(second, nap, NULL));
        RIG_DO(r, ct_event_wait(second, event));
        RIG_DO(r, ct_stream_call(first, wait_at, &gates[i]));
        RIG_DO(r, ct_event_record(first, event));
        RIG_DO(r, ct_stream_call(second, count, &gates[i]));
        drain(r);
    }

    /* Nor does a later record that passes release a wait for an earlier one. */
    RIG_DO(r, ct_stream_call(first, wait_at, &gates[2]));
    RIG_DO(r, ct_stream_call(first, count, &gates[3]));
    RIG_DO(r, ct_event_record(first, event));
    RIG_DO(r, ct_event_wait(second, event));
    RIG_DO(r, ct_stream_call(second, must_be_open, &gates[3]));
    RIG_DO(r, ct_event_record(r->stream, event));
    sleep_for(NAP_MILLISECONDS);
    gates[2] = 1;
    drain(r);

    double seconds = 0, start = ct_now();
    RIG_DO(r, ct_event_record(first, event));
    RIG_DO(r, ct_stream_call(first, nap, NULL));
    RIG_DO(r, ct_event_record(first, end));
    drain(r);
    RIG_DO(r, ct_event_seconds(event, end, &seconds));
    RIG_REQUIRE(r, seconds > 0.0005 * NAP_MILLISECONDS && seconds < 2 * (ct_now() - start),
                "a nap of %d ms was timed at %g s", NAP_MILLISECONDS, seconds);
}

/* With no tasks: a long run of additions on one stream, and a copy on another that must see them
 * all. The first stream then goes on, but only after that copy. */
void check_kernel_order(rig *r) {
    enum { COUNT = 1 << 14, ADDITIONS = 100 };
    ct_stream *streams[] = {r->stream, side_stream(r), side_stream(r)};
    ct_event *begun = new_event(r), *added = new_event(r);
    for (int pair = 0; pair < 9 && rig_next(r, "from stream %d to %d", pair / 3, pair % 3);
         pair++) {
        ct_stream *from = streams[pair / 3], *to = streams[pair % 3];
        tensor *x = rig_vector(r, COUNT, CT_F32, 1), *sum = rig_vector(r, COUNT, CT_F32, 0);
        tensor *seen = rig_vector(r, COUNT, CT_F32, 0);
        double seconds = 0, start = ct_now();
        RIG_DO(r, ct_event_record(from, begun));
        for (int i = 0; i < ADDITIONS; i++)
            RIG_DO(r, ct_combine(from, CT_ARGS(ct_combine_args, .x = x->matrix, .scale = 1,
                                               .addend = sum->matrix, .out = sum->matrix)));
        RIG_DO(r, ct_event_record(from, added));
        RIG_DO(r, ct_event_wait(to, added));
        RIG_DO(r, ct_copy(to, seen->matrix.data, sum->matrix.data, COUNT * sizeof(float)));
        RIG_DO(r, ct_stream_follow(from, to));
        RIG_DO(r, ct_zero(from, sum->matrix.data, COUNT * sizeof(float)));
        drain(r);
        for (int i = 0; i < COUNT; i++)
            seen->values[i] = ADDITIONS * x->values[i];
        rig_expect(r, "the copy", seen, seen->values, SUMMED);
        RIG_DO(r, ct_event_seconds(begun, added, &seconds));
        RIG_REQUIRE(r, seconds > 0 && seconds < 2 * (ct_now() - start),
                    "the additions were timed at %g s", seconds);
    }
}

static void expect_failure(rig *r, const char *call, ct_status status) {
    RIG_REQUIRE(r, status == CT_ABORTED && strstr(ct_error(), "the task gave up"),
                "after a task failed, %s gave status %d and \"%s\"", call, status, ct_error());
    ct_error_set("no new message");
}

/* The failure keeps coming back, and a task that is given later still runs, once. */
static void expect_sticky(rig *r, ct_stream *stream) {
    counter later = 0;
    bool idle;
    ct_error_set("no new message");
    expect_failure(r, "stream_finish", ct_stream_finish(stream));
    expect_failure(r, "stream_poll", poll_stream(stream, &idle));
    (void)ct_stream_call(stream, count, &later);
    RIG_DO(r, wait_at(&later));
    expect_failure(r, "a second stream_finish", ct_stream_finish(stream));
    RIG_REQUIRE(r, later == 1, "a task ran %d times after a failure", later);
}

void check_side_failure(rig *r) {
    if (!has_tasks(r))
        return;
    static counter gate, behind, released; /* a failed device may finish its tasks late */
    gate = behind = released = 0;
    ct_stream *failing = side_stream(r), *waiting = side_stream(r);
    RIG_DO(r, ct_stream_call(failing, wait_at, &gate));
    RIG_DO(r, ct_stream_call(failing, give_up, NULL));
    RIG_DO(r, ct_stream_call(failing, count, &behind));
    RIG_DO(r, ct_stream_follow(waiting, failing));
    RIG_DO(r, ct_stream_call(waiting, count, &released));
    gate = 1;
    RIG_DO(r, wait_at(&behind));
    RIG_DO(r, wait_at(&released));
    expect_sticky(r, failing);
    expect_failure(r, "the stream that waited for it", ct_stream_finish(waiting));
}

void check_compute_failure(rig *r) {
    if (!has_tasks(r))
        return;
    (void)ct_stream_call(r->stream, give_up, NULL);
    expect_sticky(r, r->stream);
}
