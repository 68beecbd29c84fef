/* One thin wrapper for each slot of the communication vtable. */
#include "core/ports/comm.h"

#include "core/ports/device.h"

#include <stdlib.h>

static ct_status join(ct_comm *comm, const ct_plugin *plugin, const ct_options *options,
                      const ct_comm_setup *setup) {
    const ct_comm_ops *ops = plugin->ops;
    CT_TRY(ct_device_allocate(comm->device, CT_STAGING_BYTES, false, &comm->staging));
    CT_TRY(ops->open(options, setup, &comm->self, &comm->world.native));
    comm->plugin = plugin;
    comm->ops = ops;
    comm->device->watch = ops->poll;
    comm->device->watch_context = comm->self;
    return CT_OK;
}

ct_status ct_comm_open(const ct_plugin *plugin, const ct_options *options,
                       const ct_comm_setup *setup, ct_comm **opened) {
    ct_comm *comm = ct_allocate(1, sizeof *comm);
    comm->device = setup->device;
    comm->world = (ct_group){comm, .rank = setup->rank, .size = setup->ranks, .name = "all ranks"};
    ct_status status = setup->ranks > 1 ? join(comm, plugin, options, setup) : CT_OK;
    *opened = status == CT_OK ? comm : NULL;
    if (status != CT_OK)
        ct_comm_close(comm);
    return status;
}

void ct_comm_close(ct_comm *comm) {
    if (!comm)
        return;
    comm->device->watch = NULL;
    if (comm->ops)
        comm->ops->close(comm->self);
    ct_device_release(comm->device, comm->staging, false);
    free(comm);
}

void ct_comm_abort(ct_comm *comm) {
    if (comm->ops)
        comm->ops->abort(comm->self);
}

void ct_comm_set_timeout(ct_comm *comm, double seconds) {
    if (comm->ops && comm->ops->set_timeout)
        comm->ops->set_timeout(comm->self, seconds);
}

void ct_comm_set_activity(ct_comm *comm, const char *activity) {
    if (comm->ops && comm->ops->set_activity)
        comm->ops->set_activity(comm->self, activity);
}

int64_t ct_comm_device_bytes(const ct_comm *comm, ct_group *const *groups, int count) {
    if (!comm->ops || !comm->ops->group_bytes)
        return 0;
    int64_t bytes = comm->ops->group_bytes(comm->self, comm->world.size, true);
    for (int i = 0; i < count; i++)
        if (groups[i]->size > 1)
            bytes += comm->ops->group_bytes(comm->self, groups[i]->size, false);
    return bytes;
}

/* The group with the least pattern among those that are still to be connected, or NULL. */
static ct_group *next_to_connect(ct_group *const *groups, int count) {
    ct_group *next = NULL;
    for (int i = 0; i < count; i++)
        if (groups[i]->size > 1 && !groups[i]->comm &&
            (!next || groups[i]->pattern < next->pattern))
            next = groups[i];
    return next;
}

/* Each round, the ranks take the least pattern that any still needs, and split once for it. */
ct_status ct_comm_connect(ct_comm *comm, ct_group *const *groups, int count) {
    for (;;) {
        ct_group *next = next_to_connect(groups, count);
        int64_t pattern = next ? next->pattern : INT64_MAX;
        CT_TRY(ct_host_reduce(comm, &pattern, 1, CT_MIN));
        if (pattern == INT64_MAX)
            return CT_OK;
        bool member = next && next->pattern == pattern;
        void *native = NULL;
        CT_TRY(comm->ops->split(comm->self, member ? next->leader : -1, member ? next->name : "",
                                &native));
        if (member) {
            next->comm = comm;
            next->native = native;
        }
    }
}

int32_t ct_group_rank(const ct_group *group) { return group->rank; }
int32_t ct_group_size(const ct_group *group) { return group->size; }

ct_status ct_group_transfer(ct_group *group, ct_stream *stream, const ct_transfer *transfers,
                            int32_t count) {
    static const char *const names[] = {"",          "all-reduce", "all-gather", "reduce-scatter",
                                        "broadcast", "all-to-all", "send",       "receive"};
    if (group->size == 1 || count == 0) {
        for (const ct_transfer *t = transfers; t < transfers + count; t++)
            CT_TRY(ct_copy(stream, t->to, t->from, t->count * ct_dtype_size(t->dtype)));
        return CT_OK;
    }
    const ct_comm *comm = group->comm;
    if (!comm)
        return ct_fail(CT_FAILED, "the group \"%s\" was used before `start`", group->name);
    return CT_TRACED(stream, names[transfers->kind],
                     comm->ops->transfer(comm->self, group->native, stream, transfers, count));
}

ct_status ct_all_reduce(ct_group *group, ct_stream *stream, void *data, int64_t count,
                        ct_dtype dtype) {
    return ct_group_transfer(group, stream, &(ct_transfer){CT_ALL_REDUCE, dtype, data, data, count},
                             1);
}

#define SHORTHAND(name, kind)                                                                     \
    ct_status name(ct_group *group, ct_stream *stream, const void *from, void *to, int64_t count, \
                   ct_dtype dtype) {                                                              \
        return ct_group_transfer(group, stream, &(ct_transfer){kind, dtype, from, to, count}, 1); \
    }

SHORTHAND(ct_all_gather, CT_ALL_GATHER)
SHORTHAND(ct_reduce_scatter, CT_REDUCE_SCATTER)
SHORTHAND(ct_all_to_all, CT_ALL_TO_ALL)
