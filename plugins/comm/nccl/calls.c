/* Calling a non-blocking NCCL. */
#include "plugins/comm/nccl/job.h"

#include <sched.h>
#include <time.h>

/* A launch takes microseconds. What takes longer is connecting to peers. */
static const double YIELD_SECONDS = 2e-3;

ct_status nccl_check(ncclResult_t result, const char *what) {
    if (result == ncclSuccess || result == ncclInProgress)
        return CT_OK;
    const char *detail = ncclGetLastError(NULL);
    return ct_fail(CT_FAILED, "%s: NCCL: %s%s%s", what, ncclGetErrorString(result),
                   detail && *detail ? ": " : "", detail ? detail : "");
}

ct_status nccl_check_cuda(cudaError_t result, const char *what) {
    if (result == cudaSuccess || result == cudaErrorNotReady)
        return CT_OK;
    return ct_fail(CT_FAILED, "%s: CUDA: %s", what, cudaGetErrorString(result));
}

ct_status nccl_lock(nccl_job *job) {
    pthread_mutex_lock(&job->calls);
    ct_status status = watch_status(job->watch);
    if (status != CT_OK)
        nccl_unlock(job);
    return status;
}

void nccl_unlock(nccl_job *job) { pthread_mutex_unlock(&job->calls); }

static ct_status read_state(nccl_job *job, nccl_group *group, const char *what, bool *busy) {
    CT_TRY(nccl_lock(job));
    /* After a split, a thread of NCCL's stores the communicator. */
    ncclComm_t communicator = __atomic_load_n(&group->communicator, __ATOMIC_ACQUIRE);
    ncclResult_t state = ncclInProgress;
    ncclResult_t result = communicator ? ncclCommGetAsyncError(communicator, &state) : ncclSuccess;
    nccl_unlock(job);
    *busy = state == ncclInProgress;
    return nccl_check(result == ncclSuccess ? state : result, what);
}

ct_status nccl_settle(nccl_job *job, nccl_group *group, const char *what, double limit) {
    watch_wait wait = {job->watch, what, group->name, limit};
    bool busy = false;
    ct_status status;
    watch_enter(&wait);
    while ((status = read_state(job, group, what, &busy)) == CT_OK && busy &&
           (status = watch_idle(&wait, -1)) == CT_OK) {
        watch_touch(job->watch);
        if (wait.waited < YIELD_SECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    }
    watch_leave(&wait);
    return status;
}
