/* One piece of work at a time on another thread, which never communicates. Starts zeroed. */
#ifndef CORE_ERRAND_H
#define CORE_ERRAND_H

#include <ctrain/base.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct ct_errand {
    ct_status (*work)(void *argument);
    void *argument;
    pthread_t thread;
    bool threaded;
    atomic_bool running;
    ct_status status;
    char *message;
} ct_errand;

/* Does the work at once unless `in_background`, or if there is no thread to be had. */
void ct_errand_start(ct_errand *errand, ct_status (*work)(void *), void *argument,
                     bool in_background);
/* Waits, and gives the work's status and message, once. */
ct_status ct_errand_join(ct_errand *errand);

#endif
