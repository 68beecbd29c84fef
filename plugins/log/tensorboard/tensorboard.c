/* TensorBoard event files, one for each start of a run, in OUTPUT/tensorboard.
 *
 * A file is a run of records: a 64-bit length, its checksum, an Event in protocol buffer encoding,
 * and its checksum. The field numbers below are those of TensorBoard's event.proto and
 * summary.proto. */
#include "lib/common/folders.h"

#include <ctrain/log.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SCALAR = 2, SESSION_STATUS = 1, STATUS_START = 1 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

typedef struct event_log {
    char *path;
    FILE *file; /* NULL after a failure */
} event_log;

typedef struct message {
    uint8_t *bytes;
    int64_t count;
} message;

static void put_fixed(message *to, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++)
        CT_APPEND(to->bytes, to->count, (uint8_t)(value >> (8 * i)));
}

static void put_varint(message *to, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        put_fixed(to, value | 0x80, 1);
    put_fixed(to, value, 1);
}

static void put_key(message *to, int field, int wire_type) {
    put_varint(to, field << 3 | wire_type);
}

static void put_bytes(message *to, int field, const void *data, size_t count) {
    put_key(to, field, WIRE_BYTES);
    put_varint(to, count);
    for (size_t i = 0; i < count; i++)
        put_fixed(to, ((const uint8_t *)data)[i], 1);
}

/* Frees `inner`. */
static void put_message(message *to, int field, message inner) {
    put_bytes(to, field, inner.bytes, inner.count);
    free(inner.bytes);
}

/* CRC-32C, rotated and offset as the record format asks. */
static uint32_t checksum(const message *of) {
    uint32_t crc = UINT32_MAX;
    for (int64_t i = 0; i < of->count; i++) {
        crc ^= of->bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

static message start_event(int64_t step) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    union {
        double seconds;
        uint64_t bits;
    } time = {(double)now.tv_sec + 1e-9 * (double)now.tv_nsec};
    message event = {0};
    put_key(&event, EVENT_TIME, WIRE_64_BITS);
    put_fixed(&event, time.bits, 8);
    put_key(&event, EVENT_STEP, WIRE_VARINT);
    put_varint(&event, step);
    return event;
}

/* The numbers are in metrics.jsonl too, so losing this file is not worth the run. */
static void give_up(event_log *log) {
    ct_warn("going on without TensorBoard: cannot write %s: %s", log->path, strerror(errno));
    if (log->file)
        fclose(log->file);
    log->file = NULL;
}

/* Frees `event`. */
static void write_event(event_log *log, message event) {
    message length = {0};
    put_fixed(&length, event.count, 8);
    put_fixed(&length, checksum(&length), 4);
    put_fixed(&event, checksum(&event), 4);
    if (log->file &&
        (fwrite(length.bytes, length.count, 1, log->file) != 1 ||
         fwrite(event.bytes, event.count, 1, log->file) != 1 || fflush(log->file) != 0))
        give_up(log);
    free(length.bytes);
    free(event.bytes);
}

/* TensorBoard forgets what it has read from `step` on. */
static void write_restart(event_log *log, int64_t step) {
    message event = start_event(step), session = {0};
    put_key(&session, SESSION_STATUS, WIRE_VARINT);
    put_varint(&session, STATUS_START);
    put_message(&event, EVENT_SESSION, session);
    write_event(log, event);
}

static ct_status tensorboard_open(const ct_options *options, const ct_log_setup *setup,
                                  void **self) {
    *self = NULL;
    if (!ct_option_bool(options, "tensorboard"))
        return CT_OK;
    CT_SCOPED char *folder = ct_format("%s/tensorboard", setup->output);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    event_log *log = *self = ct_allocate(1, sizeof *log);
    /* Files are read in the order of their names. */
    log->path = ct_format("%s/events.out.tfevents.%010lld.%09ld", folder, (long long)now.tv_sec,
                          now.tv_nsec);
    if (folders_make(folder, NULL) != CT_OK || !(log->file = fopen(log->path, "wxe")))
        give_up(log);
    static const char version[] = "brain.Event:2";
    message event = start_event(0);
    put_bytes(&event, EVENT_VERSION, version, strlen(version));
    write_event(log, event);
    if (setup->step >= 0)
        write_restart(log, setup->step > 0 ? setup->step + 1 : 0);
    return CT_OK;
}

static ct_status tensorboard_write(void *self, int64_t step, const ct_metric *metrics,
                                   int32_t count) {
    message event = start_event(step), summary = {0};
    for (int32_t i = 0; i < count; i++) {
        union {
            float number;
            uint32_t bits;
        } scalar = {(float)metrics[i].value};
        message value = {0};
        put_bytes(&value, VALUE_TAG, metrics[i].name, strlen(metrics[i].name));
        put_key(&value, VALUE_SCALAR, WIRE_32_BITS);
        put_fixed(&value, scalar.bits, 4);
        put_message(&summary, SUMMARY_VALUE, value);
    }
    put_message(&event, EVENT_SUMMARY, summary);
    write_event(self, event);
    return CT_OK;
}

static void tensorboard_close(void *self) {
    event_log *log = self;
    if (log->file)
        fclose(log->file);
    free(log->path);
    free(log);
}

static const ct_option options_table[] = {
    {"tensorboard", CT_OPTION_BOOL, "true", "Write event files to OUTPUT/tensorboard."},
    {0},
};

static const ct_log_ops ops = {.size = sizeof ops,
                               .open = tensorboard_open,
                               .write = tensorboard_write,
                               .close = tensorboard_close};

CT_PLUGIN(.kind = CT_KIND_LOG, .name = "tensorboard", .version = PACKAGE_VERSION,
          .summary = "TensorBoard event files", .options = options_table, .ops = &ops)
