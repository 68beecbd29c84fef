/* Collectives in rounds: each rank fills its slot, all meet at a barrier, and each reads what it
 * needs. Rounds alternate between two slots, so one barrier a round is enough: a rank that has
 * passed the next barrier knows that all have read the slot that it is about to fill again. */
#include "plugins/comm/shm/shm.h"

#include <string.h>

/* Up to this many bytes over all ranks, a second barrier costs more than reducing everything. */
enum { SMALL_REDUCTION_BYTES = 64 << 10 };

typedef struct collective {
    const host_group *group;
    shm_group *shared;
    watch_wait *wait;
    shm_label label;
    ct_dtype dtype;
    ct_reduction reduction;
    int64_t width, capacity; /* an element's bytes; a slot's elements */
} collective;

static char *slot(const collective *self, int32_t rank, uint64_t round) {
    return self->shared->slots +
           (2 * (int64_t)rank + (int64_t)(round % 2)) * self->shared->slot_bytes;
}

/* Copies `range` of `from` to element `place` of this rank's slot for the coming round. */
static void post(const collective *self, int64_t place, const char *from, ct_range range) {
    if (range.count > 0)
        memcpy(slot(self, self->group->rank, self->shared->round) + place * self->width,
               from + range.first * self->width, (size_t)(range.count * self->width));
}

/* Element `place` of what `rank` posted in the round that has just ended. */
static const char *posted(const collective *self, int32_t rank, int64_t place) {
    return slot(self, rank, self->shared->round - 1) + place * self->width;
}

static void fetch(const collective *self, char *to, ct_range range, const char *from) {
    if (range.count > 0 && to + range.first * self->width != from)
        memcpy(to + range.first * self->width, from, (size_t)(range.count * self->width));
}

static int32_t find_late_rank(const collective *self) {
    for (int32_t rank = 0; rank < self->group->size; rank++)
        if (self->shared->header->members[rank].rounds < self->shared->round)
            return self->group->members[rank];
    return -1;
}

static ct_status compare_labels(const collective *self, uint64_t round) {
    const shm_label *own = &self->label;
    for (int32_t rank = 0; rank < self->group->size; rank++) {
        const shm_label *other = &self->shared->header->members[rank].labels[round % 2];
        if (memcmp(own, other, sizeof *own) != 0)
            return ct_fail(CT_FAILED,
                           "%s of %lld %s on %s does not match rank %d's %s of %lld %s%s",
                           transfer_name((ct_transfer_kind)own->kind), (long long)own->count,
                           ct_dtype_name((ct_dtype)own->dtype), self->group->name,
                           self->group->members[rank], transfer_name((ct_transfer_kind)other->kind),
                           (long long)other->count, ct_dtype_name((ct_dtype)other->dtype),
                           own->detail != other->detail ? ", whose root or reduction differs" : "");
    }
    return CT_OK;
}

static ct_status end_round(const collective *self) {
    shm_group *shared = self->shared;
    shm_header *header = shared->header;
    uint64_t round = shared->round++;
    header->members[self->group->rank].labels[round % 2] = self->label;
    header->members[self->group->rank].rounds = shared->round;
    if (++header->arrivals == shared->round * (uint64_t)self->group->size)
        shm_ring_bell(&header->barrier);
    while (header->barrier.rings == (uint32_t)round)
        if (!shm_await_bell(&header->barrier, (uint32_t)round, shared->spins))
            CT_TRY(watch_idle(self->wait, find_late_rank(self)));
    watch_progress(self->wait);
    CT_TRY(watch_status(self->wait->watch));
    return compare_labels(self, round);
}

/* The part of a rank's share of `count` that moves in the round that starts at `done`. */
static ct_range piece(const collective *self, int64_t count, int32_t rank, int64_t done,
                      int64_t step) {
    ct_range share = ct_share(count, self->group->size, rank);
    return ct_range_overlap(share, (ct_range){share.first + done, step});
}

/* Reduces what the others posted at `place`, and this rank's `own`, in the order of the ranks. */
static void reduce(const collective *self, char *to, const char *own, int64_t place,
                   int64_t count) {
    for (int32_t rank = 0; rank < self->group->size; rank++)
        self->shared->sources[rank] = rank == self->group->rank ? own : posted(self, rank, place);
    transfer_reduce(to, self->shared->sources, self->group->size, count, self->dtype,
                    self->reduction);
}

/* Hands each rank its share of `from`, to reduce into `to` or else to lay side by side there. */
static ct_status scatter(const collective *self, const char *from, char *to, int64_t count,
                         bool reduces) {
    int32_t own = self->group->rank, size = self->group->size;
    int64_t each = ct_divide_up(count, size), step = ct_min(each, self->capacity / size);
    for (int64_t done = 0; done < each; done += step) {
        for (int32_t rank = 0; rank < size; rank++)
            if (rank != own)
                post(self, rank * step, from, piece(self, count, rank, done, step));
        CT_TRY(end_round(self));
        ct_range mine = piece(self, count, own, done, step);
        const char *kept = from + mine.first * self->width;
        if (reduces && mine.count > 0)
            reduce(self, to + done * self->width, kept, own * step, mine.count);
        for (int32_t rank = 0; rank < size && !reduces; rank++)
            fetch(self, to, piece(self, count, rank, done, step),
                  rank == own ? kept : posted(self, rank, own * step));
    }
    return CT_OK;
}

static ct_status all_gather(const collective *self, const char *from, char *to, int64_t count) {
    int32_t own = self->group->rank, size = self->group->size;
    int64_t each = ct_divide_up(count, size), step = self->capacity;
    for (int64_t done = 0; done < each; done += step) {
        ct_range mine = piece(self, count, own, done, step);
        post(self, 0, from, (ct_range){done, mine.count});
        if (mine.count > 0)
            fetch(self, to, mine, from + done * self->width);
        CT_TRY(end_round(self));
        for (int32_t rank = 0; rank < size; rank++)
            if (rank != own)
                fetch(self, to, piece(self, count, rank, done, step), posted(self, rank, 0));
    }
    return CT_OK;
}

static ct_status all_reduce(const collective *self, const char *from, char *to, int64_t count) {
    int32_t size = self->group->size;
    if (count <= self->capacity && count * self->width * size <= SMALL_REDUCTION_BYTES) {
        post(self, 0, from, (ct_range){0, count});
        CT_TRY(end_round(self));
        reduce(self, to, from, 0, count);
        return CT_OK;
    }
    /* A slot's worth at a time, so that a share is still in the cache when it is gathered. */
    int64_t step = self->capacity / size * size;
    for (int64_t done = 0; done < count; done += step) {
        int64_t length = ct_min(step, count - done), offset = done * self->width;
        char *share = to + offset + ct_share(length, size, self->group->rank).first * self->width;
        CT_TRY(scatter(self, from + offset, share, length, true));
        CT_TRY(all_gather(self, share, to + offset, length));
    }
    return CT_OK;
}

static ct_status broadcast(const collective *self, const char *from, char *to, int64_t count,
                           int32_t root) {
    bool sends = self->group->rank == root;
    for (int64_t done = 0; done < count; done += self->capacity) {
        ct_range range = {done, ct_min(self->capacity, count - done)};
        if (sends)
            post(self, 0, from, range);
        CT_TRY(end_round(self));
        fetch(self, to, range, sends ? from + done * self->width : posted(self, root, 0));
    }
    return CT_OK;
}

ct_status shm_collective(host_group *group, const ct_transfer *transfer, watch_wait *wait) {
    shm_group *shared = group->state;
    int64_t width = ct_dtype_size(transfer->dtype), count = transfer->count;
    collective self = {.group = group,
                       .shared = shared,
                       .wait = wait,
                       .label = {transfer->kind, transfer->dtype, count},
                       .dtype = transfer->dtype,
                       .reduction = transfer->reduction,
                       .width = width,
                       .capacity = shared->slot_bytes / width};
    if (count == 0)
        return CT_OK;
    switch (transfer->kind) {
    case CT_ALL_REDUCE:
        self.label.detail = transfer->reduction;
        return all_reduce(&self, transfer->from, transfer->to, count);
    case CT_REDUCE_SCATTER:
        self.label.detail = transfer->reduction;
        return scatter(&self, transfer->from, transfer->to, count, true);
    case CT_BROADCAST:
        self.label.detail = transfer->peer;
        return broadcast(&self, transfer->from, transfer->to, count, transfer->peer);
    case CT_ALL_GATHER:
        return all_gather(&self, transfer->from, transfer->to, count);
    default:
        return scatter(&self, transfer->from, transfer->to, count, false);
    }
}
