#include "core/state/snapshot.h"

#include "core/state/collect.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_ALIGNMENT = 64 }; /* bytes */

static ct_status assign_share(ct_snapshot *snapshot, const ct_save_setup *setup, int32_t rank) {
    ct_rank_save *share = &snapshot->share;
    ct_rank_save_free(share);
    if (rank == CT_NO_RANK)
        return CT_OK;
    CT_TRY(ct_rank_save_assign(setup, snapshot->state, rank, share));
    for (int64_t i = 0; i < share->save.piece_count; i++) {
        const ct_piece *p = &share->pieces[i];
        if (!ct_state_find_saved(snapshot->state, p) && !ct_rank_save_is_zero(share, p))
            return ct_fail(CT_FAILED, "the %s format asks for \"%s\" (%s), which the model lacks",
                           setup->format->name, p->name, ct_state_name(p->state));
    }
    share->reader = ct_state_reader(snapshot->state);
    return CT_OK;
}

static ct_status make_room(ct_snapshot *snapshot) {
    ct_device *device = snapshot->state->plan->device;
    if (snapshot->bytes <= snapshot->capacity)
        return CT_OK;
    ct_device_release(device, snapshot->memory, true);
    snapshot->memory = NULL;
    snapshot->capacity = 0;
    CT_TRY(ct_device_allocate(device, snapshot->bytes, true, &snapshot->memory));
    snapshot->capacity = snapshot->bytes;
    return CT_OK;
}

/* A whole copy is laid out alike on any rank, so it can travel as one run of bytes. */
static ct_status place_pieces(ct_snapshot *snapshot, bool whole) {
    ct_rank_save *share = &snapshot->share;
    int64_t count = share->save.piece_count;
    CT_SCOPED int64_t *starts = ct_allocate(count + 1, sizeof *starts);
    for (int64_t i = 0; i < count; i++) {
        const ct_piece *piece = &share->pieces[i];
        const ct_state_entry *entry = ct_state_find_saved(snapshot->state, piece);
        bool copied = entry && (whole || !ct_entry_owns(entry, piece));
        starts[i + 1] = starts[i];
        if (copied)
            starts[i + 1] += ct_round_up(ct_piece_bytes(piece), PIECE_ALIGNMENT);
    }
    snapshot->bytes = starts[count];
    CT_TRY(make_room(snapshot));
    for (int64_t i = 0; i < count; i++)
        share->memory[i] = starts[i + 1] > starts[i] ? (char *)snapshot->memory + starts[i] : NULL;
    return CT_OK;
}

static ct_status prepare(ct_snapshot *snapshot, const ct_save_setup *setup, int32_t rank,
                         bool whole) {
    CT_TRY(assign_share(snapshot, setup, rank));
    return place_pieces(snapshot, whole);
}

bool ct_snapshot_reserve(ct_snapshot *snapshot, const ct_save_setup *setup) {
    const ct_layout *layout = snapshot->state->layout;
    const ct_device_info *info = ct_device_describe(layout->plan.device);
    if (assign_share(snapshot, setup, layout->plan.rank) != CT_OK)
        return false;
    int64_t spare = info->memory_bytes - ct_arena_bytes(&layout->arena);
    if (info->host_memory && ct_rank_save_bytes(&snapshot->share) > spare)
        return false;
    if (place_pieces(snapshot, true) != CT_OK)
        return false;
    if (info->host_memory && snapshot->memory)
        memset(snapshot->memory, 0, snapshot->capacity);
    return true;
}

ct_status ct_snapshot_take(ct_snapshot *snapshot, const ct_save_setup *setup, int32_t rank,
                           bool whole) {
    const ct_rank_save *share = &snapshot->share;
    CT_TRY(ct_comm_agree(snapshot->comm, prepare(snapshot, setup, rank, whole)));
    CT_SCOPED ct_state_request *requests = ct_allocate(share->save.piece_count, sizeof *requests);
    int64_t count = 0;
    for (int64_t i = 0; i < share->save.piece_count; i++)
        if (share->memory[i])
            requests[count++] =
                (ct_state_request){.entry = ct_state_find_saved(snapshot->state, &share->pieces[i]),
                                   .piece = share->pieces[i],
                                   .to = share->memory[i]};
    return ct_state_collect(snapshot->state, snapshot->comm, requests, count);
}

ct_status ct_snapshot_pass(ct_snapshot *snapshot, const ct_save_setup *setup, int32_t rank) {
    bool first = snapshot->state->plan->rank == 0;
    CT_TRY(ct_comm_agree(snapshot->comm, first ? prepare(snapshot, setup, rank, true) : CT_OK));
    CT_TRY(ct_host_move(snapshot->comm, rank, 0, snapshot->memory, snapshot->bytes));
    /* The other ranks wait here, under the long timeout, and not inside the next step. */
    return ct_comm_agree(snapshot->comm, CT_OK);
}

void ct_snapshot_free(ct_snapshot *snapshot) {
    ct_rank_save_free(&snapshot->share);
    ct_device_release(snapshot->state->plan->device, snapshot->memory, true);
}
