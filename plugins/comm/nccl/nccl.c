/* The plugin: start-up, groups and shutdown. */
#include "lib/common/error.h"
#include "plugins/comm/nccl/job.h"

#include <math.h>
#include <stdlib.h>

static const ct_option options[] = {
    {"group_memory", CT_OPTION_BYTES, NULL,
     "GPU memory to leave to NCCL for each group of ranks; by default an estimate for this card.",
     .low = 0, .high = 1e12},
    {0},
};

/* A rank's own error fails the whole job, unless a peer's death turns out to be its cause. */
static ct_status shared_fate(nccl_job *job, ct_status status) {
    return status == CT_OK ? CT_OK : watch_blame(job->watch);
}

static nccl_group *add_group(nccl_job *job, const char *name) {
    nccl_group *group = ct_allocate(1, sizeof *group);
    group->name = ct_format("%s", name);
    group->next = job->groups;
    job->groups = group;
    return group;
}

static ct_status finish_group(nccl_job *job, nccl_group *group, const char *what) {
    CT_TRY(nccl_settle(job, group, what, watch_timeout(job->watch)));
    CT_TRY(nccl_lock(job));
    ncclResult_t result = ncclCommCount(group->communicator, &group->size);
    if (result == ncclSuccess)
        result = ncclCommUserRank(group->communicator, &group->rank);
    nccl_unlock(job);
    return nccl_check(result, what);
}

/* Non-blocking mode costs a thread for each call, but NCCL fixes the mode when it makes a
 * communicator, and any transfer may be the one that has to connect to a lost peer. */
static ncclConfig_t non_blocking(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return config;
}

static ct_status connect_world(nccl_job *job, const ct_comm_setup *setup) {
    ncclUniqueId id = {0};
    _Static_assert(sizeof id == WATCH_SHARE_BYTES, "the watch carries NCCL's id");
    if (setup->rank == 0)
        CT_TRY(nccl_check(ncclGetUniqueId(&id), "start-up"));
    CT_TRY(watch_share(job->watch, &id));
    ncclConfig_t config = non_blocking();
    config.maxCTAs = WORLD_CHANNELS;
    job->world = add_group(job, "all ranks");
    CT_TRY(nccl_lock(job));
    ncclResult_t result =
        ncclCommInitRankConfig(&job->world->communicator, setup->ranks, id, setup->rank, &config);
    nccl_unlock(job);
    CT_TRY(nccl_check(result, "start-up"));
    return finish_group(job, job->world, "start-up");
}

static ct_status start_nccl(nccl_job *job, const ct_options *settings, const ct_comm_setup *setup) {
    CT_TRY(nccl_check(ncclGetVersion(&job->version), "start-up"));
    CT_TRY(nccl_memory_before(&job->memory, settings, setup, job->device));
    CT_TRY(connect_world(job, setup));
    return nccl_memory_after(&job->memory);
}

static ct_status split_world(nccl_job *job, int32_t color, nccl_group *group) {
    static const char what[] = "forming a group";
    /* Without a config of its own, a group would inherit the world's few channels. */
    ncclConfig_t config = non_blocking();
    CT_TRY(nccl_lock(job));
    ncclResult_t result =
        ncclCommSplit(job->world->communicator, color < 0 ? NCCL_SPLIT_NOCOLOR : color,
                      job->world->rank, &group->communicator, &config);
    nccl_unlock(job);
    CT_TRY(nccl_check(result, what));
    CT_TRY(nccl_settle(job, job->world, what, watch_timeout(job->watch)));
    return color < 0 ? CT_OK : finish_group(job, group, what);
}

static ct_status split(void *self, int32_t color, const char *name, void **result) {
    nccl_job *job = self;
    nccl_group *group = add_group(job, color < 0 ? "" : name);
    *result = color < 0 ? NULL : group;
    if (color >= 0 && ++job->joined_groups == 2)
        nccl_warn_if_unordered(job->version);
    return shared_fate(job, split_world(job, color, group));
}

static int64_t group_bytes(void *self, int32_t ranks, bool world) {
    const nccl_memory *memory = &((nccl_job *)self)->memory;
    return world ? nccl_world_bytes(memory) : nccl_group_bytes(memory, ranks);
}

static ct_status poll_job(void *self) {
    nccl_job *job = self;
    watch_touch(job->watch);
    return watch_status(job->watch);
}

static ct_status transfer(void *self, void *handle, ct_stream *stream, const ct_transfer *transfers,
                          int32_t count) {
    nccl_group *group = handle;
    CT_TRY(poll_job(self));
    CT_TRY(transfer_check(transfers, count, group->rank, group->size, group->name));
    if (count <= 0)
        return CT_OK;
    return shared_fate(self,
                       nccl_transfer(self, group, ct_stream_native(stream), transfers, count));
}

/* Flushes every communicator, in the same order on all ranks. A peer may still be at work, so only
 * the job's failure ends the wait. */
static ct_status finalize(nccl_job *job) {
    for (nccl_group *group = job->groups; group; group = group->next) {
        if (!group->communicator)
            continue;
        CT_TRY(nccl_lock(job));
        ncclResult_t result = ncclCommFinalize(group->communicator);
        nccl_unlock(job);
        CT_TRY(nccl_check(result, "shutdown"));
        CT_TRY(nccl_settle(job, group, "shutdown", INFINITY));
    }
    return CT_OK;
}

static void destroy(nccl_job *job) {
    watch_close(job->watch);
    /* What a stuck abort may still write to is left to the end of the process. */
    if (job->stuck)
        return;
    for (nccl_group *group = job->groups, *next; group; group = next) {
        next = group->next;
        if (group->communicator && !job->aborted)
            ncclCommDestroy(group->communicator);
        nccl_flights_destroy(group->first);
        free(group->name);
        free(group);
    }
    nccl_flights_destroy(job->spare);
    pthread_mutex_destroy(&job->calls);
    pthread_mutex_destroy(&job->lists);
    free(job);
}

static void close_job(void *self) {
    KEEP_ERROR_MESSAGE;
    shared_fate(self, finalize(self));
    if (nccl_monitor_stop(self))
        destroy(self);
}

static ct_status check_setup(const ct_comm_setup *setup) {
    const ct_device_info *info = ct_device_describe(setup->device);
    if (info->host_memory)
        return ct_fail(CT_INVALID,
                       "[run] comm = nccl needs a GPU, but the device is %s (try comm = %s)",
                       info->description, info->comm ? info->comm : "auto");
    if (!setup->host)
        return ct_fail(CT_INVALID,
                       "NCCL needs the address of rank 0's host, and the launcher gives "
                       "none (try `mpirun -x CTRAIN_HOST=ADDRESS`)");
    return CT_OK;
}

static ct_status open_job(const ct_options *settings, const ct_comm_setup *setup, void **self,
                          void **world) {
    CT_TRY(check_setup(setup));
    int device;
    CT_TRY(nccl_check_cuda(cudaGetDevice(&device), "start-up"));
    nccl_set_environment(setup);
    /* The watch comes first: it names a missing rank, where NCCL would only wait. */
    watch_address address = {setup->host, setup->port};
    watch *watcher;
    if (setup->rank == 0)
        CT_TRY(watch_listen(setup, &address));
    CT_TRY(watch_open(setup, &address, NULL, &watcher));
    nccl_job *job = ct_allocate(1, sizeof *job);
    job->watch = watcher;
    job->device = device;
    pthread_mutex_init(&job->calls, NULL);
    pthread_mutex_init(&job->lists, NULL);
    ct_status status = nccl_monitor_start(job);
    if (status != CT_OK) {
        watch_abort(watcher);
        destroy(job);
    } else if ((status = shared_fate(job, start_nccl(job, settings, setup))) != CT_OK) {
        close_job(job);
    } else {
        *self = job;
        *world = job->world;
    }
    return status;
}

static void abort_job(void *self) { watch_abort(((nccl_job *)self)->watch); }

static void set_timeout(void *self, double seconds) {
    watch_set_timeout(((nccl_job *)self)->watch, seconds);
}

static void set_activity(void *self, const char *activity) {
    watch_set_activity(((nccl_job *)self)->watch, activity);
}

static const ct_comm_ops ops = {
    .size = sizeof ops,
    .open = open_job,
    .close = close_job,
    .split = split,
    .transfer = transfer,
    .abort = abort_job,
    .poll = poll_job,
    .set_timeout = set_timeout,
    .set_activity = set_activity,
    .group_bytes = group_bytes,
};

CT_PLUGIN(.kind = CT_KIND_COMM, .name = "nccl", .version = PACKAGE_VERSION,
          .summary = "NCCL, for GPU ranks on one host or many", .options = options, .ops = &ops)
