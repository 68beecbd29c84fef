/* Exchanges of host memory among all ranks, through the device's staging buffer. */
#include "core/ports/comm.h"

#include <stdlib.h>
#include <string.h>

/* Runs `shape` on the staging buffer, for as many turns as `bytes` needs. */
static ct_status staged(ct_comm *comm, ct_transfer shape, const void *from, void *to,
                        int64_t bytes) {
    ct_stream *stream = ct_device_stream(comm->device);
    shape.from = shape.to = comm->staging;
    for (int64_t done = 0; done < bytes && comm->world.size > 1; done += CT_STAGING_BYTES) {
        int64_t now = ct_min(CT_STAGING_BYTES, bytes - done);
        shape.count = now / ct_dtype_size(shape.dtype);
        if (from)
            CT_TRY(ct_copy(stream, comm->staging, (const char *)from + done, now));
        CT_TRY(ct_group_transfer(&comm->world, stream, &shape, 1));
        /* A copy to plain host memory may block, so learn of a dead peer first. */
        CT_TRY(ct_stream_finish(stream));
        if (to) {
            CT_TRY(ct_copy(stream, (char *)to + done, comm->staging, now));
            CT_TRY(ct_stream_finish(stream));
        }
    }
    return CT_OK;
}

ct_status ct_host_reduce(ct_comm *comm, int64_t *values, int count, ct_reduction reduction) {
    ct_transfer shape = {CT_ALL_REDUCE, CT_I64, .reduction = reduction};
    return staged(comm, shape, values, values, count * (int64_t)sizeof *values);
}

ct_status ct_host_broadcast(ct_comm *comm, int32_t root, void *data, int64_t bytes) {
    bool sending = comm->world.rank == root;
    return staged(comm, (ct_transfer){CT_BROADCAST, CT_U8, .peer = root}, sending ? data : NULL,
                  sending ? NULL : data, bytes);
}

ct_status ct_host_broadcast_text(ct_comm *comm, int32_t root, char **text) {
    int64_t length = *text ? (int64_t)strlen(*text) : -1;
    CT_TRY(ct_host_broadcast(comm, root, &length, sizeof length));
    if (comm->world.rank != root) {
        free(*text);
        *text = length < 0 ? NULL : ct_allocate(length + 1, 1);
    }
    return ct_host_broadcast(comm, root, *text, length);
}

ct_status ct_host_move(ct_comm *comm, int32_t from, int32_t to, void *data, int64_t bytes) {
    if (from != to && comm->world.rank == from)
        return staged(comm, (ct_transfer){CT_SEND, CT_U8, .peer = to}, data, NULL, bytes);
    if (from != to && comm->world.rank == to)
        return staged(comm, (ct_transfer){CT_RECEIVE, CT_U8, .peer = from}, NULL, data, bytes);
    return CT_OK;
}

/* Each rank puts its bytes in their place among zeros, and a sum joins them. Sends would be less
 * traffic, but NCCL keeps large buffers for every pair of ranks that has ever had one. */
static ct_status join_window(ct_comm *comm, ct_range window, ct_range mine, const char *data,
                             char *all) {
    int count = (int)ct_divide_up(window.count, sizeof(int64_t));
    CT_SCOPED int64_t *words = ct_allocate(count, sizeof *words);
    ct_range both = ct_range_overlap(window, mine);
    if (both.count)
        memcpy((char *)words + (both.first - window.first), data + (both.first - mine.first),
               both.count);
    CT_TRY(ct_host_reduce(comm, words, count, CT_SUM));
    if (all)
        memcpy(all + window.first, words, window.count);
    return CT_OK;
}

ct_status ct_host_gather(ct_comm *comm, int32_t root, const void *data, int64_t bytes, char **all,
                         int64_t *ends) {
    int32_t ranks = comm->world.size, rank = comm->world.rank;
    CT_SCOPED int64_t *starts = ct_allocate(ranks + 1, sizeof *starts);
    *all = NULL;
    starts[rank + 1] = bytes;
    CT_TRY(ct_host_reduce(comm, starts, ranks + 1, CT_SUM));
    for (int r = 0; r < ranks; r++)
        starts[r + 1] += starts[r];
    if (ends)
        memcpy(ends, starts + 1, ranks * sizeof *ends);
    if (root < 0 || rank == root)
        *all = ct_allocate(starts[ranks] + 1, 1);
    for (int64_t first = 0; first < starts[ranks]; first += CT_STAGING_BYTES) {
        ct_range window = {first, ct_min(CT_STAGING_BYTES, starts[ranks] - first)};
        CT_TRY(join_window(comm, window, (ct_range){starts[rank], bytes}, data, *all));
    }
    return CT_OK;
}

ct_status ct_comm_agree(ct_comm *comm, ct_status status) {
    if (status == CT_ABORTED || comm->agreed)
        return status;
    CT_SCOPED char *message = ct_format("%s", status == CT_OK ? "" : ct_error());
    /* The least of these is the lowest rank that failed, with its status in the low byte. */
    int64_t verdict = status == CT_OK ? INT64_MAX : (int64_t)comm->world.rank << 8 | status;
    ct_status exchange = ct_host_reduce(comm, &verdict, 1, CT_MIN);
    if (exchange == CT_OK && verdict == INT64_MAX)
        return CT_OK;
    int32_t culprit = (int32_t)(verdict >> 8);
    if (exchange == CT_OK)
        exchange = ct_host_broadcast_text(comm, culprit, &message);
    if (exchange != CT_OK)
        return status == CT_OK ? exchange : ct_fail(status, "%s", message);
    comm->agreed = true;
    return culprit ? ct_fail(verdict & 0xff, "rank %d: %s", culprit, message)
                   : ct_fail(verdict & 0xff, "%s", message);
}

bool ct_comm_recover(ct_comm *comm) {
    bool agreed = comm->agreed;
    comm->agreed = false;
    return agreed;
}
