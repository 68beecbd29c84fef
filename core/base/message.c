/* Error messages, and the notes that the program shows. */
#include "core/base/message.h"

#include "lib/common/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 2048 };

static _Thread_local char last_error[MESSAGE_BYTES];
static ct_message_sink sink;
static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;

/* Messages quote files and names, whose control characters must not reach a terminal. */
static void compose(char *line, const char *format, va_list values, const char *ending) {
    int length = vsnprintf(line, MESSAGE_BYTES, format, values);
    if (ending && length >= 0 && length < MESSAGE_BYTES)
        snprintf(line + length, MESSAGE_BYTES - length, ": %.*s", MESSAGE_BYTES - 3, ending);
    for (char *c = line; *c; c++)
        if (text_is_control(*c))
            *c = *c == '\n' || *c == '\t' ? ' ' : '?';
}

#define COMPOSE(line, format, ending)      \
    char line[MESSAGE_BYTES];              \
    va_list values;                        \
    va_start(values, format);              \
    compose(line, format, values, ending); \
    va_end(values)

void ct_error_set(const char *format, ...) {
    COMPOSE(line, format, NULL);
    memcpy(last_error, line, sizeof line);
}

void ct_error_set_errno(const char *format, ...) {
    char reason[128];
    int code = errno;
    COMPOSE(line, format, strerror_r(code, reason, sizeof reason));
    memcpy(last_error, line, sizeof line);
    errno = code;
}

void ct_error_prefix(const char *format, ...) {
    COMPOSE(line, format, last_error);
    memcpy(last_error, line, sizeof line);
}

const char *ct_error(void) { return last_error; }

void ct_messages_to(ct_message_sink new_sink) {
    pthread_mutex_lock(&sink_lock);
    sink = new_sink;
    pthread_mutex_unlock(&sink_lock);
}

static void show(bool warning, const char *line) {
    pthread_mutex_lock(&sink_lock);
    if (sink.show)
        sink.show(warning, line);
    pthread_mutex_unlock(&sink_lock);
}

void ct_error_announce(void) {
    pthread_mutex_lock(&sink_lock);
    if (sink.fail)
        sink.fail(last_error);
    pthread_mutex_unlock(&sink_lock);
}

void ct_note(const char *format, ...) {
    COMPOSE(line, format, NULL);
    show(false, line);
}

void ct_warn(const char *format, ...) {
    COMPOSE(line, format, NULL);
    show(true, line);
}

void ct_progress(const char *label, int64_t done, int64_t total) {
    pthread_mutex_lock(&sink_lock);
    if (sink.progress)
        sink.progress(label, done, total);
    pthread_mutex_unlock(&sink_lock);
}
