#include "conformance/comm_exercises.h"

#include <poll.h>
#include <string.h>

/* Elements: more than any sensible buffer holds, and divisible by no small number of ranks. */
enum { LONG_COUNT = 600011 };

static ct_status allocate_pair(comm_rank *rank, int64_t count, ct_transfer *shape) {
    char *from, *to;
    CT_TRY(comm_allocate(rank, comm_trial_bytes(count), &from));
    CT_TRY(comm_allocate(rank, comm_trial_bytes(count), &to));
    *shape = (ct_transfer){.kind = CT_ALL_REDUCE, .from = from, .to = to, .count = count};
    return CT_OK;
}

static ct_status try_every_kind(comm_rank *rank, comm_team team, ct_transfer shape) {
    shape.peer = (int32_t)(shape.count % team.size);
    for (shape.kind = CT_ALL_REDUCE; shape.kind <= CT_BROADCAST; shape.kind++)
        for (int in_place = 0; in_place < 2; in_place++)
            CT_TRY(comm_trial(rank, team, shape, in_place));
    shape.kind = CT_ALL_TO_ALL;
    shape.count -= shape.count % team.size;
    return comm_trial(rank, team, shape, false);
}

/* Shares that are even, short and empty. */
static ct_status collectives(comm_rank *rank) {
    int64_t size = rank->world.size, counts[] = {0, 1, size + 1, 8 * size, 20011};
    ct_transfer shape;
    CT_TRY(allocate_pair(rank, ct_max(20011, 8 * size), &shape));
    for (int i = 0; i < CT_COUNT(counts); i++) {
        shape.count = counts[i];
        CT_TRY(try_every_kind(rank, rank->world, shape));
    }
    return CT_OK;
}

static ct_status long_collectives(comm_rank *rank) {
    ct_transfer shape;
    CT_TRY(allocate_pair(rank, LONG_COUNT, &shape));
    return try_every_kind(rank, rank->world, shape);
}

static ct_status types(comm_rank *rank) {
    static const ct_dtype dtypes[] = {CT_F32, CT_BF16, CT_F64, CT_I64};
    ct_transfer shape;
    CT_TRY(allocate_pair(rank, 5003, &shape));
    for (int i = 0; i < CT_COUNT(dtypes); i++)
        for (shape.reduction = CT_SUM; shape.reduction <= CT_MIN; shape.reduction++) {
            shape.dtype = dtypes[i];
            shape.kind = CT_ALL_REDUCE;
            CT_TRY(comm_trial(rank, rank->world, shape, true));
            shape.kind = CT_REDUCE_SCATTER;
            CT_TRY(comm_trial(rank, rank->world, shape, false));
        }
    shape = (ct_transfer){CT_ALL_GATHER, CT_U8, shape.from, shape.to, shape.count};
    return comm_trial(rank, rank->world, shape, false);
}

/* A sum that depends on its order. The batch also shows that its collectives run in turn. */
static ct_status same_bits(comm_rank *rank) {
    enum { COUNT = 70001, BYTES = COUNT * sizeof(float) };
    CT_SCOPED float *own = ct_allocate(COUNT, sizeof *own);
    CT_SCOPED float *first = ct_allocate(COUNT, sizeof *first);
    for (int i = 0; i < COUNT; i++)
        own[i] = 1.0f / (float)(3 + (i * 7 + rank->world.rank * 13) % 101);
    char *sums, *shared;
    CT_TRY(comm_allocate(rank, BYTES, &sums));
    CT_TRY(comm_allocate(rank, BYTES, &shared));
    CT_TRY(comm_copy(rank, sums, own, BYTES));
    ct_transfer batch[] = {{CT_ALL_REDUCE, CT_F32, sums, sums, COUNT},
                           {CT_BROADCAST, CT_F32, sums, shared, COUNT, .peer = 0}};
    CT_TRY(comm_run(rank, rank->world, batch, CT_COUNT(batch)));
    CT_TRY(comm_copy(rank, own, sums, BYTES));
    CT_TRY(comm_copy(rank, first, shared, BYTES));
    for (int i = 0; i < COUNT; i++)
        REQUIRE(own[i] == first[i], "element %d of a sum is %a on rank %d, but %a on rank 0", i,
                own[i], rank->world.rank, first[i]);
    return CT_OK;
}

/* Every rank sends before it receives, and several messages to one peer. */
static ct_status ring(comm_rank *rank) {
    static const int64_t ends[] = {0, 3, 3, LONG_COUNT - 1000, LONG_COUNT};
    enum { MESSAGES = CT_COUNT(ends) - 1, BYTES = LONG_COUNT * sizeof(int64_t) };
    comm_team world = rank->world;
    int32_t next = (world.rank + 1) % world.size, last = (world.rank + world.size - 1) % world.size;
    CT_SCOPED int64_t *values = ct_allocate(LONG_COUNT, sizeof *values);
    for (int64_t i = 0; i < LONG_COUNT; i++)
        values[i] = i * world.size + world.rank;
    char *from, *to;
    CT_TRY(comm_allocate(rank, BYTES, &from));
    CT_TRY(comm_allocate(rank, BYTES, &to));
    CT_TRY(comm_copy(rank, from, values, BYTES));
    ct_transfer batch[2 * MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        int64_t offset = ends[i] * (int64_t)sizeof *values, count = ends[i + 1] - ends[i];
        batch[i] = (ct_transfer){CT_SEND, CT_I64, from + offset, NULL, count, .peer = next};
        batch[MESSAGES + i] =
            (ct_transfer){CT_RECEIVE, CT_I64, NULL, to + offset, count, .peer = last};
    }
    CT_TRY(comm_run(rank, world, batch, CT_COUNT(batch)));
    CT_TRY(comm_copy(rank, values, to, BYTES));
    for (int64_t i = 0; i < LONG_COUNT; i++)
        REQUIRE(values[i] == i * world.size + last, "rank %d received a wrong element %lld",
                world.rank, (long long)i);
    return CT_OK;
}

/* The ranks that are equal modulo `stride`, without rank `absent`. */
static ct_status split(comm_rank *rank, int32_t stride, int32_t absent, comm_team *team) {
    int32_t own = rank->world.rank;
    *team = (comm_team){0};
    for (int32_t other = own % stride; other < rank->world.size; other += stride) {
        team->size += other != absent;
        team->rank += other != absent && other < own;
    }
    int32_t color = own == absent ? -1 : 1000 - own % stride;
    CT_TRY(rank->ops->split(rank->self, color, "a test group", &team->group));
    REQUIRE(!team->group == (own == absent), "color %d gave rank %d %s group", color, own,
            team->group ? "a" : "no");
    return CT_OK;
}

static ct_status groups(comm_rank *rank) {
    /* A group costs a GPU hundreds of megabytes. */
    int count = ct_device_describe(rank->device)->host_memory ? 300 : 4;
    CT_SCOPED comm_team *teams = ct_allocate(count, sizeof *teams);
    ct_transfer shape;
    CT_TRY(allocate_pair(rank, 101, &shape));
    for (int i = 0; i < count; i++)
        CT_TRY(split(rank, 1 + i % 2, i % (rank->world.size + 1), &teams[i]));
    for (int i = 0; i < count; i++) {
        shape.kind = i % 3 ? CT_ALL_GATHER : CT_ALL_REDUCE;
        if (teams[i].group)
            CT_TRY(comm_trial(rank, teams[i], shape, false));
    }
    return CT_OK;
}

static ct_status dawdle(void *argument) {
    (void)argument;
    poll(NULL, 0, 20);
    return CT_OK;
}

/* Two groups at once. Each sum must wait for the copy before it, and hold back the one after. */
static ct_status side_streams(comm_rank *rank) {
    enum { STREAMS = 2, COUNT = 200003, BYTES = COUNT * sizeof(int64_t) };
    CT_SCOPED int64_t *values = ct_allocate(COUNT, sizeof *values);
    ct_stream *streams[STREAMS];
    comm_team teams[STREAMS];
    char *buffers[STREAMS];
    for (int s = 0; s < STREAMS; s++) {
        for (int64_t i = 0; i < COUNT; i++)
            values[i] = i + s;
        CT_TRY(ct_stream_create(rank->device, "test", &streams[s]));
        CT_TRY(split(rank, 1, -1, &teams[s]));
        CT_TRY(comm_allocate(rank, 3 * (int64_t)BYTES, &buffers[s]));
        CT_TRY(comm_copy(rank, buffers[s], values, BYTES));
    }
    for (int s = 0; s < STREAMS; s++) {
        char *sums = buffers[s] + BYTES;
        ct_transfer sum = {CT_ALL_REDUCE, CT_I64, sums, sums, COUNT};
        if (rank->world.rank % STREAMS == s)
            CT_TRY(ct_stream_call(streams[s], dawdle, NULL));
        CT_TRY(ct_copy(streams[s], sums, buffers[s], BYTES));
        CT_TRY(rank->ops->transfer(rank->self, teams[s].group, streams[s], &sum, 1));
        CT_TRY(ct_copy(streams[s], sums + BYTES, sums, BYTES));
    }
    for (int s = 0; s < STREAMS; s++) {
        CT_TRY(ct_stream_finish(streams[s]));
        CT_TRY(comm_copy(rank, values, buffers[s] + 2 * (int64_t)BYTES, BYTES));
        for (int64_t i = 0; i < COUNT; i++)
            REQUIRE(values[i] == (i + s) * rank->world.size,
                    "element %lld of a sum on a side stream is wrong on rank %d", (long long)i,
                    rank->world.rank);
    }
    return CT_OK;
}

/* On a group of its own, as in training: a plugin may give the world less. */
static ct_status bandwidth(comm_rank *rank) {
    enum { BYTES = 32 << 20, SHORT_ROUNDS = 50, LONG_ROUNDS = 4 };
    char *data;
    CT_TRY(comm_allocate(rank, BYTES, &data));
    ct_transfer sum = {CT_ALL_REDUCE, CT_F32, data, data, BYTES / sizeof(float)};
    comm_team all;
    CT_TRY(split(rank, 1, -1, &all));
    CT_TRY(comm_run(rank, all, &sum, 1));
    double start = ct_now();
    for (int i = 0; i < LONG_ROUNDS; i++)
        CT_TRY(comm_run(rank, all, &sum, 1));
    double middle = ct_now();
    sum.count = 1;
    for (int i = 0; i < SHORT_ROUNDS; i++)
        CT_TRY(comm_run(rank, all, &sum, 1));
    ct_note("    all-reduce on %d ranks: %s in %.2f ms, one number in %.1f us", rank->world.size,
            ct_figure_bytes(BYTES).text, (middle - start) / LONG_ROUNDS * 1e3,
            (ct_now() - middle) / SHORT_ROUNDS * 1e6);
    return CT_OK;
}

const comm_exercise comm_exercises[] = {
    {"collectives", collectives},
    {"long-collectives", long_collectives},
    {"types", types},
    {"same-bits", same_bits},
    {"ring", ring},
    {"groups", groups},
    {"side-streams", side_streams},
    {"bandwidth", bandwidth},
    {0},
};
