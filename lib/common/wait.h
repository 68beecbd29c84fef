/* A wait that lasts says what it is for. */
#ifndef LIB_COMMON_WAIT_H
#define LIB_COMMON_WAIT_H

#include <ctrain/base.h>

#include <pthread.h>

/* The seconds that a wait may last in silence: ten, or CTRAIN_QUIET_WAIT. */
double wait_quiet_seconds(void);

/* Notes "waiting for TEXT". One rank may wait alone, so the program shows this note on any rank. */
void wait_announce(const char *format, ...) CT_PRINTF(1, 2);
bool wait_is_announcement(const char *note);

/* Announces a call that blocks, from a thread of its own, unless it ends within the quiet time. */
typedef struct wait_timer {
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool ended;
    char *subject;
} wait_timer;

void wait_begin(wait_timer *timer, const char *subject);
/* Replaces the subject, as more becomes known. */
void wait_describe(wait_timer *timer, const char *subject);
void wait_end(wait_timer *timer);

#endif
