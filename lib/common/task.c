#include "lib/common/task.h"

#include <stdlib.h>

static void *run(void *argument) {
    background_task *task = argument;
    task->status = task->work(task->argument);
    if (task->status != CT_OK)
        task->message = ct_format("%s", ct_error());
    task->running = false;
    return NULL;
}

void task_start(background_task *task, ct_status (*work)(void *argument), void *argument,
                bool in_background) {
    task->work = work;
    task->argument = argument;
    task->running = true;
    task->has_thread = in_background && pthread_create(&task->thread, NULL, run, task) == 0;
    if (!task->has_thread)
        run(task);
}

ct_status task_join_after(background_task *task, ct_status earlier) {
    if (task->has_thread)
        pthread_join(task->thread, NULL);
    CT_SCOPED char *message = task->message;
    ct_status status = task->status;
    task->message = NULL;
    task->has_thread = false;
    task->status = CT_OK;
    if (earlier != CT_OK || status == CT_OK)
        return earlier;
    return ct_fail(status, "%s", message);
}

ct_status task_join(background_task *task) { return task_join_after(task, CT_OK); }

void task_discard(background_task *task) { task_join_after(task, CT_FAILED); }
