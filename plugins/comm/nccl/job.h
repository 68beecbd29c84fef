/* GPU ranks on one host or many, through NCCL.
 *
 * The communicators are non-blocking, so that no call can hang on a lost peer. A transfer that is
 * already on the GPU can: a monitor thread times those, and when the job fails it aborts every
 * communicator, which also frees a host thread that is stuck in CUDA behind them. */
#ifndef PLUGINS_COMM_NCCL_JOB_H
#define PLUGINS_COMM_NCCL_JOB_H

#include "lib/comm/transfer.h"
#include "lib/watch/watch.h"
#include "plugins/comm/nccl/memory.h"

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>

/* A batch on its way through a stream. */
typedef struct nccl_flight {
    cudaEvent_t begun, ended;
    watch_wait wait;
    bool waiting; /* the inspector has seen it between its events */
    struct nccl_flight *next;
} nccl_flight;

typedef struct nccl_group {
    ncclComm_t communicator; /* NULL until NCCL has made it, or on a rank that joins none */
    int rank, size;
    char *name;
    nccl_flight *first, *last; /* oldest first */
    struct nccl_group *next;
} nccl_group;

typedef struct nccl_job {
    watch *watch;
    int device;
    int version;       /* of the library in use, as NCCL_VERSION gives it */
    int joined_groups; /* besides the world */
    nccl_memory memory;
    nccl_group *world;
    pthread_mutex_t calls;      /* around calls to NCCL */
    pthread_mutex_t lists;      /* for the flights; never held in a call that can block */
    nccl_group *_Atomic groups; /* newest first */
    nccl_flight *spare;
    pthread_t monitor, inspector;
    atomic_uint inspections;
    atomic_bool closing, inspected; /* the inspector is to end; it has */
    bool aborted, stuck; /* the monitor's results: it aborted NCCL; not all of it came back */
} nccl_job;

/* Before the first call to NCCL. */
void nccl_set_environment(const ct_comm_setup *setup);
/* For a rank that is in several groups. */
void nccl_warn_if_unordered(int version);

/* CT_OK for success, and for work still in progress. */
ct_status nccl_check(ncclResult_t result, const char *what);
ct_status nccl_check_cuda(cudaError_t result, const char *what);

/* Takes `calls`, unless the job has failed and the communicators may be gone. */
ct_status nccl_lock(nccl_job *job);
void nccl_unlock(nccl_job *job);
/* Waits until NCCL has made the group's communicator, and finished the last call on it. */
ct_status nccl_settle(nccl_job *job, nccl_group *group, const char *what, double limit);

ct_status nccl_transfer(nccl_job *job, nccl_group *group, cudaStream_t stream,
                        const ct_transfer *transfers, int32_t count);

ct_status nccl_monitor_start(nccl_job *job);
/* If the job has failed, the communicators have been aborted when this returns. False if a thread
 * is still held up in CUDA, and will use the job and its watch should it come back. */
bool nccl_monitor_stop(nccl_job *job);
/* A flight with its events, to record and then hand to the monitor. */
ct_status nccl_flight_take(nccl_job *job, nccl_flight **taken);
void nccl_flight_launch(nccl_job *job, nccl_group *group, nccl_flight *flight);
void nccl_flights_destroy(nccl_flight *first);

#endif
