/* Host tasks in a stream's order. CUDA runs all streams' callbacks on one thread, so a task that
 * blocked there would hold up the rest. The callback therefore only starts a thread, and the stream
 * waits for a counter in host memory that this thread raises. The thread makes no CUDA call: the
 * main one may be holding the driver's lock while it waits for the stream. */
#include "gpu.h"

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef CUresult (*wait_for_value)(CUstream, CUdeviceptr, cuuint32_t, unsigned);

enum { MOST_COUNTERS = 1024 };

typedef struct lane {
    cudaStream_t stream;
    uint32_t given;
    _Atomic uint32_t *finished; /* pinned; NULL where streams cannot wait for memory */
} lane;

struct task_runner {
    wait_for_value wait;
    void *counters; /* pinned, one for each lane */
    lane *lanes;
    int lane_count;

    pthread_mutex_t lock;
    pthread_cond_t idle;
    int pending;
    _Atomic ct_status status; /* set once, after `message` */
    char *message;
};

typedef struct queued_task {
    task_runner *runner;
    ct_task task;
    void *argument;
    _Atomic uint32_t *finished;
} queued_task;

task_runner *tasks_create(void) {
    task_runner *runner = ct_allocate(1, sizeof *runner);
    pthread_mutex_init(&runner->lock, NULL);
    pthread_cond_init(&runner->idle, NULL);
    return runner;
}

void tasks_destroy(task_runner *runner) {
    pthread_mutex_lock(&runner->lock);
    while (runner->pending)
        pthread_cond_wait(&runner->idle, &runner->lock);
    pthread_mutex_unlock(&runner->lock);
    if (runner->counters)
        cudaFreeHost(runner->counters);
    pthread_mutex_destroy(&runner->lock);
    pthread_cond_destroy(&runner->idle);
    free(runner->lanes);
    free(runner->message);
    free(runner);
}

ct_status tasks_status(task_runner *runner) {
    ct_status status = runner->status;
    return status == CT_OK ? CT_OK : ct_fail(status, "%s", runner->message);
}

bool tasks_pending(task_runner *runner) {
    pthread_mutex_lock(&runner->lock);
    bool pending = runner->pending > 0;
    pthread_mutex_unlock(&runner->lock);
    return pending;
}

static void *run_task(void *argument) {
    queued_task queued = *(queued_task *)argument;
    task_runner *runner = queued.runner;
    free(argument);
    ct_status status = queued.task(queued.argument);
    pthread_mutex_lock(&runner->lock);
    if (status != CT_OK && runner->status == CT_OK) {
        runner->message = ct_format("%s", ct_error());
        runner->status = status;
    }
    if (queued.finished)
        ++*queued.finished;
    runner->pending--;
    pthread_cond_broadcast(&runner->idle);
    pthread_mutex_unlock(&runner->lock);
    return NULL;
}

/* Unlike cudaLaunchHostFunc's, this kind of callback also runs after the device has failed. */
static void CUDART_CB start_task(cudaStream_t stream, cudaError_t error, void *argument) {
    (void)stream, (void)error;
    pthread_t thread;
    if (((queued_task *)argument)->finished &&
        pthread_create(&thread, NULL, run_task, argument) == 0)
        pthread_detach(thread);
    else
        run_task(argument);
}

static bool await(const task_runner *runner, const lane *one) {
    return runner->wait && runner->wait(one->stream, (CUdeviceptr)(uintptr_t)one->finished,
                                        one->given, CU_STREAM_WAIT_VALUE_GEQ) == CUDA_SUCCESS;
}

/* Before the first task, and for all streams at once: pinning memory may wait for the whole device,
 * and so for a task that is itself waiting for a later one. */
static void prepare_lanes(task_runner *runner) {
    /* By name, so that the plugin loads on a host without the driver. */
    void *function = NULL;
    cudaGetDriverEntryPointByVersion("cuStreamWaitValue32", &function, 12000, cudaEnableDefault,
                                     NULL);
    runner->wait = (wait_for_value)function;
    if (cudaHostAlloc(&runner->counters, MOST_COUNTERS * sizeof(uint32_t), cudaHostAllocMapped) !=
        cudaSuccess)
        runner->counters = NULL;
}

static lane *lane_of(task_runner *runner, cudaStream_t stream) {
    for (int i = 0; i < runner->lane_count; i++)
        if (runner->lanes[i].stream == stream)
            return &runner->lanes[i];
    if (!runner->lane_count)
        prepare_lanes(runner);
    lane fresh = {stream};
    if (runner->counters && runner->lane_count < MOST_COUNTERS) {
        fresh.finished = (_Atomic uint32_t *)runner->counters + runner->lane_count;
        *fresh.finished = 0;
        if (!await(runner, &fresh))
            fresh.finished = NULL;
    }
    CT_APPEND(runner->lanes, runner->lane_count, fresh);
    return &runner->lanes[runner->lane_count - 1];
}

ct_status gpu_call(void *self, void *stream, ct_task task, void *argument) {
    gpu *device = self;
    task_runner *runner = device->tasks;
    lane *own = lane_of(runner, stream);
    queued_task *queued = ct_allocate(1, sizeof *queued);
    *queued = (queued_task){runner, task, argument, own->finished};
    pthread_mutex_lock(&runner->lock);
    runner->pending++;
    pthread_mutex_unlock(&runner->lock);
    own->given++;
    cudaError_t error = cudaStreamAddCallback(stream, start_task, queued, 0);
    if (error != cudaSuccess)
        run_task(queued);
    else if (own->finished && !await(runner, own))
        error = cudaErrorUnknown;
    return gpu_check(device, error, "queueing a host task");
}
