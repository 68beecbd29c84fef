/* Two threads. The inspector asks CUDA how far the transfers have come, and even that can block: a
 * thread that loads a kernel or frees memory holds the driver's lock until the GPU is idle. So the
 * monitor, which aborts NCCL, makes no CUDA call. */
#include "plugins/comm/nccl/job.h"

#include <poll.h>
#include <stdlib.h>
#include <time.h>

enum { TICK_MILLISECONDS = 20, HELD_UP_TICKS = 25, LOCK_SECONDS = 1, ABORT_SECONDS = 3 };

ct_status nccl_flight_take(nccl_job *job, nccl_flight **taken) {
    pthread_mutex_lock(&job->lists);
    nccl_flight *flight = job->spare;
    if (flight)
        job->spare = flight->next;
    pthread_mutex_unlock(&job->lists);
    cudaError_t result = cudaSuccess;
    if (!flight) {
        flight = ct_allocate(1, sizeof *flight);
        result = cudaEventCreateWithFlags(&flight->begun, cudaEventDisableTiming);
        if (result == cudaSuccess)
            result = cudaEventCreateWithFlags(&flight->ended, cudaEventDisableTiming);
    }
    *flight = (nccl_flight){flight->begun, flight->ended};
    if (result != cudaSuccess) {
        nccl_flights_destroy(flight);
        return ct_fail(CT_FAILED, "cannot create an event: CUDA: %s", cudaGetErrorString(result));
    }
    *taken = flight;
    return CT_OK;
}

void nccl_flight_launch(nccl_job *job, nccl_group *group, nccl_flight *flight) {
    pthread_mutex_lock(&job->lists);
    *(group->first ? &group->last->next : &group->first) = flight;
    group->last = flight;
    pthread_mutex_unlock(&job->lists);
}

void nccl_flights_destroy(nccl_flight *first) {
    for (nccl_flight *next; first; first = next) {
        next = first->next;
        if (first->begun)
            cudaEventDestroy(first->begun);
        if (first->ended)
            cudaEventDestroy(first->ended);
        free(first);
    }
}

/* Retires the group's oldest flight if asked to, and gives the one that is then the oldest. */
static nccl_flight *oldest_flight(nccl_job *job, nccl_group *group, bool retire) {
    pthread_mutex_lock(&job->lists);
    nccl_flight *flight = group->first;
    if (retire) {
        if (flight->waiting)
            watch_leave(&flight->wait);
        group->first = flight->next;
        flight->next = job->spare;
        job->spare = flight;
        flight = group->first;
    }
    pthread_mutex_unlock(&job->lists);
    return flight;
}

static ct_status check_network(nccl_job *job, const nccl_group *group, const char *what) {
    if (pthread_mutex_trylock(&job->calls) != 0)
        return CT_OK;
    ncclResult_t state = ncclSuccess, result = ncclSuccess;
    if (watch_status(job->watch) == CT_OK) /* else the communicator may be gone */
        result = ncclCommGetAsyncError(group->communicator, &state);
    nccl_unlock(job);
    return nccl_check(result == ncclSuccess ? state : result, what);
}

/* A flight's time counts from when its stream reached it, however far ahead the host has run. */
static ct_status inspect(nccl_job *job, nccl_group *group) {
    nccl_flight *flight = oldest_flight(job, group, false);
    while (flight && cudaEventQuery(flight->ended) == cudaSuccess)
        flight = oldest_flight(job, group, true);
    if (!flight)
        return CT_OK;
    CT_TRY(nccl_check_cuda(cudaEventQuery(flight->ended), flight->wait.what));
    if (cudaEventQuery(flight->begun) != cudaSuccess)
        return CT_OK;
    if (!flight->waiting)
        watch_enter(&flight->wait);
    flight->waiting = true;
    CT_TRY(check_network(job, group, flight->wait.what));
    return watch_idle(&flight->wait, -1);
}

static struct timespec seconds_from_now(int seconds) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_sec += seconds;
    return time;
}

static void *abort_one(void *communicator) {
    ncclCommAbort(communicator);
    return NULL;
}

/* All at once: an abort waits for the GPU, where another communicator's kernel may be stuck. */
static void abort_all(nccl_job *job) {
    /* A host thread that keeps the lock is stuck behind a kernel, and only an abort can free it. */
    struct timespec deadline = seconds_from_now(LOCK_SECONDS);
    if (pthread_mutex_timedlock(&job->calls, &deadline) == 0)
        nccl_unlock(job);
    CT_SCOPED pthread_t *threads = NULL;
    int count = 0;
    for (nccl_group *group = job->groups; group; group = group->next) {
        ncclComm_t communicator = __atomic_load_n(&group->communicator, __ATOMIC_ACQUIRE);
        pthread_t thread;
        if (communicator && watch_start_thread(&thread, abort_one, communicator) == CT_OK)
            CT_APPEND(threads, count, thread);
    }
    deadline = seconds_from_now(ABORT_SECONDS);
    for (int i = 0; i < count; i++)
        if (pthread_timedjoin_np(threads[i], NULL, &deadline) != 0) {
            pthread_detach(threads[i]);
            job->stuck = true;
        }
    job->aborted = true;
}

static void *inspector(void *argument) {
    nccl_job *job = argument;
    ct_status status = nccl_check_cuda(cudaSetDevice(job->device), "watching transfers");
    for (; status == CT_OK && !job->closing; job->inspections++) {
        poll(NULL, 0, TICK_MILLISECONDS);
        status = watch_status(job->watch);
        for (nccl_group *group = job->groups; group && status == CT_OK; group = group->next)
            status = inspect(job, group);
    }
    if (status != CT_OK)
        watch_blame(job->watch);
    job->inspected = true;
    return NULL;
}

/* Returns when the job has failed or the inspector has ended. Only a transfer in flight takes the
 * inspector into CUDA, so the time that it is held up there is time spent waiting for peers. */
static void follow_inspector(nccl_job *job) {
    watch_wait wait = {job->watch, "a transfer", "its GPU"};
    unsigned seen = 0;
    int64_t silent_ticks = 0;
    while (!job->inspected && watch_status(job->watch) == CT_OK) {
        poll(NULL, 0, TICK_MILLISECONDS);
        if (seen != job->inspections) {
            if (silent_ticks >= HELD_UP_TICKS)
                watch_leave(&wait);
            seen = job->inspections;
            silent_ticks = 0;
        } else if (++silent_ticks == HELD_UP_TICKS) {
            wait.limit = watch_timeout(job->watch);
            watch_enter(&wait);
        } else if (silent_ticks > HELD_UP_TICKS) {
            watch_idle(&wait, -1);
        }
    }
}

static void *monitor(void *argument) {
    nccl_job *job = argument;
    follow_inspector(job);
    if (watch_status(job->watch) != CT_OK)
        abort_all(job);
    return NULL;
}

ct_status nccl_monitor_start(nccl_job *job) {
    CT_TRY(watch_start_thread(&job->inspector, inspector, job));
    ct_status status = watch_start_thread(&job->monitor, monitor, job);
    if (status != CT_OK) {
        job->closing = true;
        pthread_join(job->inspector, NULL);
    }
    return status;
}

bool nccl_monitor_stop(nccl_job *job) {
    job->closing = true;
    pthread_join(job->monitor, NULL);
    struct timespec deadline = seconds_from_now(LOCK_SECONDS);
    if (pthread_timedjoin_np(job->inspector, NULL, &deadline) == 0)
        return true;
    pthread_detach(job->inspector);
    return false;
}
