/* Collectives in which each rank talks to every other directly. */
#include "plugins/comm/mpi/link.h"

#include <string.h>

/* What a reduction receives at a time, from all ranks together, and at least from each. */
enum { SCRATCH_BYTES = 8 << 20, LEAST_STEP_BYTES = 32 << 10 };

/* Bytes of a buffer. */
typedef struct span {
    const char *data;
    int64_t bytes;
} span;

static span share_of(const host_group *group, const ct_transfer *whole, const void *buffer,
                     int32_t rank) {
    ct_range share = ct_share(whole->count, group->size, rank);
    return (span){ct_element(buffer, whole->dtype, share.first),
                  share.count * ct_dtype_size(whole->dtype)};
}

static span part_of(span whole, int64_t first, int64_t bytes) {
    ct_range part = ct_range_overlap((ct_range){0, whole.bytes}, (ct_range){first, bytes});
    return (span){whole.data + ct_min(first, whole.bytes), part.count};
}

static void keep(span to, const void *from) {
    if (to.bytes > 0 && to.data != from)
        memcpy((char *)to.data, from, (size_t)to.bytes);
}

static ct_status trade(host_group *group, int32_t peer, span sent, span received) {
    const link_group *link = group->state;
    CT_TRY(link_post(group, link->tag, false, peer, received.data, received.bytes));
    return link_post(group, link->tag, true, peer, sent.data, sent.bytes);
}

/* The others, starting with the next, so that not all ranks turn to the same one first. */
static int32_t other(const host_group *group, int32_t turn) {
    return (group->rank + turn) % group->size;
}

static ct_status reduce_scatter(host_group *group, const ct_transfer *transfer, char *to,
                                watch_wait *wait) {
    link_group *link = group->state;
    int64_t step = ct_round_up(ct_max(SCRATCH_BYTES / group->size, LEAST_STEP_BYTES), 64);
    if (!link->scratch)
        link->scratch = ct_allocate(group->size, (size_t)step);
    CT_SCOPED const void **sources = ct_allocate(group->size, sizeof *sources);
    span own = share_of(group, transfer, transfer->from, group->rank);
    for (int64_t done = 0; done < share_of(group, transfer, transfer->from, 0).bytes;
         done += step) {
        span kept = part_of(own, done, step);
        sources[group->rank] = kept.data;
        for (int32_t turn = 1; turn < group->size; turn++) {
            int32_t peer = other(group, turn);
            span sent = part_of(share_of(group, transfer, transfer->from, peer), done, step);
            sources[peer] = link->scratch + peer * step;
            CT_TRY(trade(group, peer, sent, (span){sources[peer], kept.bytes}));
        }
        CT_TRY(link_complete(group, wait));
        if (kept.bytes > 0)
            transfer_reduce(to + done, sources, group->size,
                            kept.bytes / ct_dtype_size(transfer->dtype), transfer->dtype,
                            transfer->reduction);
    }
    return CT_OK;
}

static ct_status all_gather(host_group *group, const ct_transfer *transfer, const char *from,
                            watch_wait *wait) {
    span own = share_of(group, transfer, transfer->to, group->rank);
    keep(own, from);
    for (int32_t turn = 1; turn < group->size; turn++) {
        int32_t peer = other(group, turn);
        CT_TRY(trade(group, peer, own, share_of(group, transfer, transfer->to, peer)));
    }
    return link_complete(group, wait);
}

static ct_status all_to_all(host_group *group, const ct_transfer *transfer, watch_wait *wait) {
    for (int32_t turn = 0; turn < group->size; turn++) {
        int32_t peer = other(group, turn);
        span sent = share_of(group, transfer, transfer->from, peer);
        span received = share_of(group, transfer, transfer->to, peer);
        if (turn == 0)
            keep(received, sent.data);
        else
            CT_TRY(trade(group, peer, sent, received));
    }
    return link_complete(group, wait);
}

/* Down a binomial tree: those that have the data double with each distance. */
static ct_status broadcast(host_group *group, const ct_transfer *transfer, watch_wait *wait) {
    span data = {transfer->to, transfer->count * ct_dtype_size(transfer->dtype)}, none = {0};
    int32_t size = group->size, place = (group->rank + size - transfer->peer) % size;
    if (place == 0)
        keep(data, transfer->from);
    for (int32_t distance = 1; distance < size; distance *= 2) {
        if (place < distance && place + distance < size)
            CT_TRY(trade(group, other(group, distance), data, none));
        else if (place >= distance && place < 2 * distance)
            CT_TRY(trade(group, other(group, size - distance), none, data));
        CT_TRY(link_complete(group, wait));
    }
    return CT_OK;
}

ct_status link_collective(host_group *group, const ct_transfer *transfer, watch_wait *wait) {
    if (transfer->count == 0)
        return CT_OK;
    switch (transfer->kind) {
    case CT_ALL_REDUCE: {
        char *own = (char *)share_of(group, transfer, transfer->to, group->rank).data;
        CT_TRY(reduce_scatter(group, transfer, own, wait));
        return all_gather(group, transfer, own, wait);
    }
    case CT_REDUCE_SCATTER:
        return reduce_scatter(group, transfer, transfer->to, wait);
    case CT_ALL_GATHER:
        return all_gather(group, transfer, transfer->from, wait);
    case CT_BROADCAST:
        return broadcast(group, transfer, wait);
    default:
        return all_to_all(group, transfer, wait);
    }
}
