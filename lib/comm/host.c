#include "lib/comm/host.h"

#include "lib/common/error.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct host_comm {
    const host_transport *transport;
    void *transport_self;
    watch *watch;
    int32_t rank, ranks;
    host_group *groups;
    host_group *control; /* for `split`, which may run while a stream uses the world */
    atomic_int queued;
} host_comm;

typedef struct batch {
    host_comm *comm;
    host_group *group;
    double timeout;
    int32_t count;
    ct_transfer transfers[];
} batch;

ct_status host_check_device(const ct_comm_setup *setup, const char *plugin) {
    const ct_device_info *info = ct_device_describe(setup->device);
    if (info->host_memory)
        return CT_OK;
    return ct_fail(CT_INVALID, "[run] comm = %s cannot reach the memory of %s (try comm = %s)",
                   plugin, info->description, info->comm ? info->comm : "auto");
}

static ct_status run(host_comm *comm, host_group *group, const ct_transfer *transfers,
                     int32_t count, double timeout) {
    CT_TRY(watch_status(comm->watch));
    watch_wait wait = {comm->watch, transfer_name(transfers[0].kind), group->name, timeout};
    ct_status status = CT_OK;
    watch_enter(&wait);
    if (transfer_is_pairwise(&transfers[0]))
        status = comm->transport->exchange(group, transfers, count, &wait);
    else
        for (int32_t i = 0; i < count && status == CT_OK; i++) {
            wait.what = transfer_name(transfers[i].kind);
            status = comm->transport->collective(group, &transfers[i], &wait);
        }
    /* A transport's own error fails the whole job, so that no peer is left waiting. */
    if (status != CT_OK)
        status = watch_blame(comm->watch);
    watch_leave(&wait);
    return status;
}

static ct_status run_batch(void *argument) {
    batch *work = argument;
    ct_status status = run(work->comm, work->group, work->transfers, work->count, work->timeout);
    work->comm->queued--;
    free(work);
    return status;
}

ct_status host_transfer(void *self, void *handle, ct_stream *stream, const ct_transfer *transfers,
                        int32_t count) {
    host_comm *comm = self;
    host_group *group = handle;
    CT_TRY(host_poll(comm));
    CT_TRY(transfer_check(transfers, count, group->rank, group->size, group->name));
    if (count <= 0)
        return CT_OK;
    size_t bytes = (size_t)count * sizeof *transfers;
    batch *work = ct_allocate(1, sizeof *work + bytes);
    *work = (batch){comm, group, watch_timeout(comm->watch), count};
    memcpy(work->transfers, transfers, bytes);
    comm->queued++;
    return ct_stream_call(stream, run_batch, work);
}

static host_group *add_group(host_comm *comm, const int64_t *colors, const char *name) {
    host_group *group = ct_allocate(1, sizeof *group);
    group->name = ct_format("%s", name);
    for (int32_t rank = 0; rank < comm->ranks; rank++) {
        if (rank == comm->rank)
            group->rank = group->size;
        if (colors[rank] == colors[comm->rank])
            CT_APPEND(group->members, group->size, rank);
    }
    group->next = comm->groups;
    return comm->groups = group;
}

static ct_status attach(host_comm *comm, const int64_t *colors, host_group *group) {
    ct_status status = comm->transport->attach(comm->transport_self, colors, group);
    return status == CT_OK ? CT_OK : watch_blame(comm->watch);
}

ct_status host_split(void *self, int32_t color, const char *name, void **group) {
    host_comm *comm = self;
    CT_SCOPED int64_t *colors = ct_allocate(comm->ranks, sizeof *colors);
    colors[comm->rank] = color;
    ct_transfer gather = {CT_ALL_GATHER, CT_I64, &colors[comm->rank], colors, comm->ranks};
    watch_touch(comm->watch);
    CT_TRY(run(comm, comm->control, &gather, 1, watch_timeout(comm->watch)));
    *group = color < 0 ? NULL : add_group(comm, colors, name);
    return attach(comm, colors, *group);
}

ct_status host_open(const ct_comm_setup *setup, const host_transport *transport,
                    void *transport_self, watch *watcher, void **self, void **world) {
    host_comm *comm = ct_allocate(1, sizeof *comm);
    *comm = (host_comm){transport, transport_self, watcher, setup->rank, setup->ranks};
    CT_SCOPED int64_t *colors = ct_allocate(comm->ranks, sizeof *colors);
    comm->control = add_group(comm, colors, "all ranks, forming groups");
    ct_status status = attach(comm, colors, comm->control);
    if (status == CT_OK)
        status = host_split(comm, 0, "all ranks", world);
    if (status == CT_OK)
        *self = comm;
    else
        host_close(comm);
    return status;
}

void host_close(void *self) {
    host_comm *comm = self;
    /* After a failure, what is still queued ends at once. */
    while (comm->queued > 0)
        poll(NULL, 0, 1);
    KEEP_ERROR_MESSAGE;
    bool failed = watch_status(comm->watch) != CT_OK;
    watch_close(comm->watch);
    while (comm->groups) {
        host_group *group = comm->groups;
        comm->groups = group->next;
        if (group->state)
            comm->transport->detach(group);
        free(group->members);
        free(group->name);
        free(group);
    }
    comm->transport->close(comm->transport_self, failed);
    free(comm);
}

void host_abort(void *self) { watch_abort(((host_comm *)self)->watch); }

ct_status host_poll(void *self) {
    host_comm *comm = self;
    watch_touch(comm->watch);
    return watch_status(comm->watch);
}

void host_set_timeout(void *self, double seconds) {
    watch_set_timeout(((host_comm *)self)->watch, seconds);
}

void host_set_activity(void *self, const char *activity) {
    watch_set_activity(((host_comm *)self)->watch, activity);
}
