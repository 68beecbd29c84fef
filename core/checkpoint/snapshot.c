#include "core/checkpoint/snapshot.h"

#include "core/checkpoint/state.h"

#include <stdlib.h>
#include <string.h>

static ct_status assign_part(ct_snapshot *snapshot, const ct_target *target, int32_t index) {
    ct_part_free(&snapshot->part);
    return index < 0 ? CT_OK : ct_part_assign(target, snapshot->rank, index, &snapshot->part);
}

/* A whole copy is laid out alike on any rank, so it can travel as one run of bytes. */
static ct_status place_pieces(ct_snapshot *snapshot, bool whole) {
    ct_part *part = &snapshot->part;
    ct_device *device = snapshot->rank->plan.device;
    CT_SCOPED int64_t *ends = ct_allocate(part->save.piece_count + 1, sizeof *ends);
    for (int64_t i = 0; i < part->save.piece_count; i++) {
        const ct_piece *piece = &part->pieces[i];
        int64_t bytes = ct_round_up(piece->range.count * ct_dtype_size(piece->dtype), 64);
        ends[i + 1] = ends[i] + (whole || !ct_state_owns(snapshot->rank, piece) ? bytes : 0);
    }
    snapshot->bytes = ends[part->save.piece_count];
    if (snapshot->bytes > snapshot->capacity) {
        ct_device_release(device, snapshot->memory, true);
        snapshot->memory = NULL;
        snapshot->capacity = 0;
        CT_TRY(ct_device_allocate(device, snapshot->bytes, true, &snapshot->memory));
        snapshot->capacity = snapshot->bytes;
    }
    for (int64_t i = 0; i < part->save.piece_count; i++)
        part->memory[i] = ends[i + 1] > ends[i] ? (char *)snapshot->memory + ends[i] : NULL;
    part->supply = (ct_supply){ct_state_fetch, snapshot->rank};
    return CT_OK;
}

static ct_status prepare(ct_snapshot *snapshot, const ct_target *target, int32_t index,
                         bool whole) {
    CT_TRY(assign_part(snapshot, target, index));
    return place_pieces(snapshot, whole);
}

bool ct_snapshot_reserve(ct_snapshot *snapshot, const ct_target *target) {
    const ct_device_info *info = ct_device_describe(snapshot->rank->plan.device);
    if (assign_part(snapshot, target, snapshot->rank->plan.rank) != CT_OK)
        return false;
    int64_t bytes = ct_part_bytes(&snapshot->part);
    if ((info->host_memory && bytes > info->memory_bytes - ct_rank_bytes(snapshot->rank)) ||
        place_pieces(snapshot, true) != CT_OK)
        return false;
    if (info->host_memory && snapshot->memory)
        memset(snapshot->memory, 0, snapshot->capacity);
    return true;
}

ct_status ct_snapshot_take(ct_snapshot *snapshot, const ct_target *target, int32_t index,
                           bool whole) {
    const ct_part *part = &snapshot->part;
    CT_TRY(ct_comm_agree(snapshot->comm, prepare(snapshot, target, index, whole)));
    return ct_state_collect(snapshot->rank, snapshot->comm, part->pieces, part->save.piece_count,
                            part->memory);
}

ct_status ct_snapshot_pass(ct_snapshot *snapshot, const ct_target *target, int32_t index) {
    bool first = snapshot->rank->plan.rank == 0;
    CT_TRY(ct_comm_agree(snapshot->comm, first ? prepare(snapshot, target, index, true) : CT_OK));
    CT_TRY(ct_host_move(snapshot->comm, index, 0, snapshot->memory, snapshot->bytes));
    /* The other ranks wait here, where they are patient, and not inside the next step. */
    return ct_comm_agree(snapshot->comm, CT_OK);
}

void ct_snapshot_free(ct_snapshot *snapshot) {
    ct_part_free(&snapshot->part);
    ct_device_release(snapshot->rank->plan.device, snapshot->memory, true);
}
