/* Several requests at once: one connection gives only a part of what S3 can. */
#include "s3.h"

#include <stdatomic.h>
#include <stdlib.h>

static void *run_task(void *context) {
    s3_task *task = context;
    task->status = task->run(task->context);
    if (task->status != CT_OK)
        task->message = ct_format("%s", ct_error());
    return NULL;
}

void s3_task_start(s3_task *task, ct_status (*run)(void *context), void *context) {
    *task = (s3_task){run, context};
    task->running = pthread_create(&task->thread, NULL, run_task, task) == 0;
    if (!task->running)
        run_task(task);
}

ct_status s3_task_wait(s3_task *task, ct_status status) {
    if (task->running)
        pthread_join(task->thread, NULL);
    if (status == CT_OK && task->status != CT_OK)
        status = ct_fail(task->status, "%s", task->message);
    free(task->message);
    *task = (s3_task){0};
    return status;
}

typedef struct shared_work {
    ct_status (*run)(void *context, int64_t index);
    void *context;
    int64_t count;
    _Atomic int64_t next;
} shared_work;

static ct_status take_turns(void *context) {
    shared_work *work = context;
    for (int64_t index; (index = work->next++) < work->count;) {
        ct_status status = work->run(work->context, index);
        if (status != CT_OK) {
            work->next = work->count;
            return status;
        }
    }
    return CT_OK;
}

ct_status s3_parallel(int threads, int64_t count, ct_status (*run)(void *context, int64_t index),
                      void *context) {
    shared_work work = {run, context, count, 0};
    s3_task helpers[S3_MOST_CONNECTIONS];
    int helper_count = (int)ct_min(threads, count) - 1;
    for (int i = 0; i < helper_count; i++)
        s3_task_start(&helpers[i], take_turns, &work);
    ct_status status = take_turns(&work);
    for (int i = 0; i < helper_count; i++)
        status = s3_task_wait(&helpers[i], status);
    return status;
}
