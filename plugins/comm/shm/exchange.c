/* Sends and receives. A message is its length and then its bytes, streamed through the ring from
 * its sender to its receiver. A batch advances all its messages in turn. */
#include "plugins/comm/shm/shm.h"

#include <string.h>

typedef struct message {
    const ct_transfer *transfer;
    const struct message *after; /* the batch's previous message on the same ring */
    shm_ring *ring;
    char *ring_data;
    int64_t bytes, announced; /* what this rank expects; what the sender says */
    int64_t moved;            /* counting the length in front */
    bool done;
} message;

enum { LENGTH_BYTES = sizeof(int64_t) };

/* Moves one run of bytes, as far as the ring's end. False if the ring has no room or no data. */
static bool move(const shm_group *shared, message *self) {
    bool sends = self->transfer->kind == CT_SEND, in_length = self->moved < LENGTH_BYTES;
    uint64_t written = self->ring->written, read = self->ring->read;
    int64_t held = (int64_t)(written - read);
    int64_t place = (int64_t)((sends ? written : read) % (uint64_t)shared->ring_bytes);
    int64_t left = LENGTH_BYTES + (in_length ? 0 : self->bytes) - self->moved;
    int64_t length = ct_min(left, sends ? shared->ring_bytes - held : held);
    /* In parts, so that the peer copies one while this rank copies the next. */
    length = ct_min(length, ct_min(shared->ring_bytes - place, shared->ring_bytes / 4));
    if (length == 0)
        return false;
    char *buffer = sends ? (char *)self->transfer->from : self->transfer->to;
    char *own =
        in_length ? (char *)&self->announced + self->moved : buffer + (self->moved - LENGTH_BYTES);
    if (sends) {
        memcpy(self->ring_data + place, own, (size_t)length);
        self->ring->written = written + (uint64_t)length;
    } else {
        memcpy(own, self->ring_data + place, (size_t)length);
        self->ring->read = read + (uint64_t)length;
    }
    self->moved += length;
    return true;
}

static ct_status advance(const host_group *group, message *self, bool *advanced) {
    const shm_group *shared = group->state;
    int32_t peer = self->transfer->peer;
    if (self->done || (self->after && !self->after->done))
        return CT_OK;
    if (move(shared, self)) {
        *advanced = true;
        if (self->moved == LENGTH_BYTES && self->announced != self->bytes)
            return ct_fail(CT_FAILED,
                           "receive of %lld bytes on %s does not match rank %d's send of %lld",
                           (long long)self->bytes, group->name, group->members[peer],
                           (long long)self->announced);
        shm_ring_bell(&shared->header->members[peer].bell);
    }
    bool unread = shared->rendezvous && self->transfer->kind == CT_SEND &&
                  self->ring->read != self->ring->written;
    self->done = self->moved == LENGTH_BYTES + self->bytes && !unread;
    return CT_OK;
}

static void prepare(const host_group *group, const ct_transfer *transfers, int32_t count,
                    message *messages) {
    const shm_group *shared = group->state;
    for (int32_t i = 0; i < count; i++) {
        int64_t own = group->rank, peer = transfers[i].peer;
        int64_t ring =
            transfers[i].kind == CT_SEND ? own * group->size + peer : peer * group->size + own;
        int64_t bytes = transfers[i].count * ct_dtype_size(transfers[i].dtype);
        messages[i] = (message){.transfer = &transfers[i],
                                .ring = &shared->rings[ring],
                                .ring_data = shared->ring_data + ring * shared->ring_bytes,
                                .bytes = bytes,
                                .announced = bytes};
        for (int32_t before = i - 1; before >= 0 && !messages[i].after; before--)
            if (messages[before].ring == messages[i].ring)
                messages[i].after = &messages[before];
    }
}

ct_status shm_exchange(host_group *group, const ct_transfer *transfers, int32_t count,
                       watch_wait *wait) {
    const shm_group *shared = group->state;
    shm_bell *bell = &shared->header->members[group->rank].bell;
    CT_SCOPED message *messages = ct_allocate(count, sizeof *messages);
    prepare(group, transfers, count, messages);
    for (;;) {
        uint32_t seen = bell->rings;
        bool advanced = false;
        const ct_transfer *pending = NULL;
        for (int32_t i = 0; i < count; i++) {
            CT_TRY(advance(group, &messages[i], &advanced));
            if (!messages[i].done && !pending)
                pending = &transfers[i];
        }
        if (!pending)
            return CT_OK;
        wait->what = transfer_name(pending->kind);
        if (advanced)
            watch_progress(wait);
        else if (!shm_await_bell(bell, seen, shared->spins))
            CT_TRY(watch_idle(wait, group->members[pending->peer]));
    }
}
