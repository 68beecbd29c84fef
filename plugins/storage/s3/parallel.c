/* Several requests at once: one connection gives only a part of what S3 can. */
#include "s3.h"

#include "lib/common/task.h"

#include <stdatomic.h>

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
    background_task helpers[S3_MOST_CONNECTIONS] = {0};
    int helper_count = (int)ct_min(threads, count) - 1;
    for (int i = 0; i < helper_count; i++)
        task_start(&helpers[i], take_turns, &work, true);
    ct_status status = take_turns(&work);
    for (int i = 0; i < helper_count; i++)
        status = task_join_after(&helpers[i], status);
    return status;
}
