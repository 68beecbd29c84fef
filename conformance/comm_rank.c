/* One rank of the comm suite: its plugin, its memory, and a collective checked element by element.
 */
#include "conformance/comm_exercises.h"

#include "core/ports/comm.h"
#include "lib/comm/transfer.h"
#include "lib/common/error.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 64, GUARD = 0x5a };

ct_status comm_allocate(comm_rank *rank, int64_t bytes, char **memory) {
    void *allocated;
    CT_TRY(ct_device_allocate(rank->device, bytes, false, &allocated));
    CT_APPEND(rank->buffers, rank->buffer_count, allocated);
    *memory = allocated;
    CT_TRY(ct_zero(rank->stream, allocated, bytes));
    return ct_stream_finish(rank->stream);
}

ct_status comm_run(comm_rank *rank, comm_team team, const ct_transfer *transfers, int32_t count) {
    CT_TRY(rank->ops->transfer(rank->self, team.group, rank->stream, transfers, count));
    return ct_stream_finish(rank->stream);
}

ct_status comm_copy(comm_rank *rank, void *to, const void *from, int64_t bytes) {
    CT_TRY(ct_copy(rank->stream, to, from, bytes));
    return ct_stream_finish(rank->stream);
}

/* Small whole numbers, so that a sum is exact in any order and type. In a large team only every few
 * ranks add to an element. */
static int64_t value_of(comm_team team, int32_t rank, int64_t index) {
    uint64_t mixed = ((uint64_t)index * 64 + (uint64_t)rank + 1) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9;
    return (rank + index) % ct_divide_up(team.size, 16) ? 0 : (int64_t)(mixed >> 60) - 8;
}

static void store(char *array, ct_dtype dtype, int64_t index, int64_t value) {
    if (dtype == CT_F32)
        ((float *)array)[index] = (float)value;
    else if (dtype == CT_I64) /* with bits that a double would lose */
        ((int64_t *)array)[index] = value * ((INT64_C(1) << 55) + 1);
    else if (dtype == CT_U8)
        array[index] = (char)value;
    else
        ct_convert(ct_element(array, dtype, index), dtype, &(double){(double)value}, CT_F64, 1);
}

/* Element `index` of the whole result. */
static int64_t expected(comm_team team, const ct_transfer *shape, int64_t index) {
    int64_t each = ct_divide_up(shape->count, team.size);
    if (shape->kind == CT_BROADCAST)
        return value_of(team, shape->peer, index);
    if (shape->kind == CT_ALL_GATHER)
        return value_of(team, (int32_t)(index / each), index);
    if (shape->kind == CT_ALL_TO_ALL)
        return value_of(team, (int32_t)(index / each), team.rank * each + index % each);
    int64_t total = value_of(team, 0, index);
    for (int32_t rank = 1; rank < team.size; rank++) {
        int64_t term = value_of(team, rank, index);
        total = shape->reduction == CT_SUM   ? total + term
                : shape->reduction == CT_MAX ? ct_max(total, term)
                                             : ct_min(total, term);
    }
    return total;
}

int64_t comm_trial_bytes(int64_t count) { return count * (int64_t)sizeof(double) + GUARD_BYTES; }

static ct_status compare(const char *found, const char *wanted, int64_t bytes, int64_t width,
                         const char *what) {
    if (memcmp(found, wanted, (size_t)bytes) == 0)
        return CT_OK;
    int64_t place = 0;
    while (found[place] == wanted[place])
        place++;
    return ct_fail(CT_FAILED, "element %lld of its %s is wrong", (long long)(place / width), what);
}

static ct_status run_trial(comm_rank *rank, comm_team team, ct_transfer shape, bool in_place) {
    int64_t width = ct_dtype_size(shape.dtype), bytes = shape.count * width + GUARD_BYTES;
    ct_range whole = {0, shape.count}, share = ct_share(shape.count, team.size, team.rank);
    ct_range in = shape.kind == CT_ALL_GATHER ? share : whole;
    ct_range out = shape.kind == CT_REDUCE_SCATTER ? share : whole;
    CT_SCOPED char *input = ct_allocate(bytes, 1);
    CT_SCOPED char *wanted = ct_allocate(bytes, 1);
    CT_SCOPED char *found = ct_allocate(bytes, 1);
    memset(input, GUARD, (size_t)bytes);
    memset(wanted, GUARD, (size_t)bytes);
    for (int64_t i = in.first; i < in.first + in.count; i++)
        store(input, shape.dtype, i, value_of(team, team.rank, i));
    char *from = (char *)shape.from, *to = in_place ? from : shape.to;
    CT_TRY(comm_copy(rank, to, wanted, bytes));
    CT_TRY(comm_copy(rank, from, input, bytes));
    shape.from = from + in.first * width;
    shape.to = to + out.first * width;
    CT_TRY(comm_run(rank, team, &shape, 1));

    if (in_place)
        memcpy(wanted, input, (size_t)bytes);
    for (int64_t i = out.first; i < out.first + out.count; i++)
        store(wanted, shape.dtype, i, expected(team, &shape, i));
    CT_TRY(comm_copy(rank, found, to, bytes));
    CT_TRY(compare(found, wanted, bytes, width, "output"));
    CT_TRY(comm_copy(rank, found, from, bytes));
    return in_place ? CT_OK : compare(found, input, bytes, width, "input, afterwards,");
}

ct_status comm_trial(comm_rank *rank, comm_team team, ct_transfer shape, bool in_place) {
    ct_status status = run_trial(rank, team, shape, in_place);
    if (status == CT_OK)
        return CT_OK;
    return ct_fail_in(status, "rank %d of %d, %s of %lld %s%s, reduction %d", team.rank, team.size,
                      transfer_name(shape.kind), (long long)shape.count, ct_dtype_name(shape.dtype),
                      in_place ? " in place" : "", shape.reduction);
}

ct_status comm_exercise_run(const ct_plugin *plugin, const ct_options *options,
                            const ct_comm_setup *setup, const comm_exercise *exercises) {
    ct_comm *comm;
    CT_TRY(ct_comm_open(plugin, options, setup, &comm));
    comm_rank rank = {.ops = comm->ops,
                      .self = comm->self,
                      .device = setup->device,
                      .stream = ct_device_stream(setup->device),
                      .world = {comm->world.native, setup->rank, setup->ranks}};
    ct_status status = CT_OK;
    for (; exercises->name && status == CT_OK; exercises++)
        if ((status = exercises->run(&rank)) == CT_OK)
            ct_note("ok  %s", exercises->name);
    KEEP_ERROR_MESSAGE;
    if (status != CT_OK)
        ct_comm_abort(comm);
    ct_comm_close(comm);
    for (int i = 0; i < rank.buffer_count; i++)
        ct_device_release(rank.device, rank.buffers[i], false);
    free(rank.buffers);
    /* The exercises ask for nothing invalid, so that is the plugin's fault and not the user's. */
    return status == CT_INVALID || status == CT_NOT_FOUND ? CT_FAILED : status;
}
