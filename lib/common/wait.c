#include "lib/common/wait.h"

#include "lib/common/text.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char OPENING[] = "waiting for ";
static const double USUAL_SECONDS = 10, LEAST_SECONDS = 0.01, MOST_SECONDS = 1e6;

double wait_quiet_seconds(void) {
    const char *given = text_from_environment("CTRAIN_QUIET_WAIT");
    if (!given)
        return USUAL_SECONDS;
    char *end;
    double seconds = strtod(given, &end);
    if (*end || !(seconds >= 0))
        return USUAL_SECONDS;
    if (seconds < LEAST_SECONDS)
        return LEAST_SECONDS;
    return seconds < MOST_SECONDS ? seconds : MOST_SECONDS;
}

void wait_announce(const char *format, ...) {
    char subject[1536];
    va_list values;
    va_start(values, format);
    vsnprintf(subject, sizeof subject, format, values);
    va_end(values);
    ct_note("%s%s", OPENING, subject);
}

bool wait_is_announcement(const char *note) { return text_starts_with(note, OPENING); }

static void *announce_when_due(void *argument) {
    wait_timer *timer = argument;
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    int64_t nanoseconds = due.tv_nsec + (int64_t)(wait_quiet_seconds() * 1e9);
    due.tv_sec += nanoseconds / 1000000000;
    due.tv_nsec = nanoseconds % 1000000000;
    pthread_mutex_lock(&timer->lock);
    while (!timer->ended && pthread_cond_timedwait(&timer->changed, &timer->lock, &due) == 0)
        continue;
    if (!timer->ended)
        wait_announce("%s", timer->subject);
    pthread_mutex_unlock(&timer->lock);
    return NULL;
}

void wait_begin(wait_timer *timer, const char *subject) {
    *timer = (wait_timer){.subject = text_copy(subject)};
    pthread_mutex_init(&timer->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&timer->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    /* The thread must take none of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    timer->has_thread = pthread_create(&timer->thread, NULL, announce_when_due, timer) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void wait_describe(wait_timer *timer, const char *subject) {
    pthread_mutex_lock(&timer->lock);
    free(timer->subject);
    timer->subject = text_copy(subject);
    pthread_mutex_unlock(&timer->lock);
}

void wait_end(wait_timer *timer) {
    pthread_mutex_lock(&timer->lock);
    timer->ended = true;
    pthread_cond_signal(&timer->changed);
    pthread_mutex_unlock(&timer->lock);
    if (timer->has_thread)
        pthread_join(timer->thread, NULL);
    pthread_cond_destroy(&timer->changed);
    pthread_mutex_destroy(&timer->lock);
    free(timer->subject);
}
