/* One call at a time on another thread, whose status and message come back to the thread that
 * joins it. A task starts zeroed. */
#ifndef LIB_COMMON_TASK_H
#define LIB_COMMON_TASK_H

#include <ctrain/base.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct background_task {
    ct_status (*work)(void *argument);
    void *argument;
    pthread_t thread;
    bool has_thread;
    atomic_bool running;
    ct_status status;
    char *message;
} background_task;

/* Does the work at once unless `in_background`, or if no thread can be started. */
void task_start(background_task *task, ct_status (*work)(void *argument), void *argument,
                bool in_background);
/* Waits, and gives the work's status and message, once. An idle task has succeeded. */
ct_status task_join(background_task *task);
/* The same, but `earlier` and its message win if that is a failure. */
ct_status task_join_after(background_task *task, ct_status earlier);
/* Waits, and drops the outcome. */
void task_discard(background_task *task);

#endif
