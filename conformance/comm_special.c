/* Exercises that run only when named: a rank that misbehaves, and those that are costly. */
#include "conformance/comm_exercises.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static const double STALL_TIMEOUT = 0.5;
enum { STALL_TICKS = 200, TICK_MILLISECONDS = 50 };

/* Passes a byte from the victim through all the others, so that only one waits for it directly.
 * That one has the longest limit: another must time out first, and still name the victim. */
static ct_status relay(comm_rank *rank, int32_t victim, char *byte, bool stalls) {
    comm_team world = rank->world;
    int32_t next = (world.rank + 1) % world.size, last = (world.rank + world.size - 1) % world.size;
    if (stalls && rank->ops->set_timeout)
        rank->ops->set_timeout(rank->self, STALL_TIMEOUT * (last == victim ? 2 : 1));
    ct_transfer receive = {CT_RECEIVE, CT_U8, NULL, byte, 1, .peer = last};
    ct_transfer send = {CT_SEND, CT_U8, byte, NULL, 1, .peer = next};
    if (world.rank != victim)
        CT_TRY(comm_run(rank, world, &receive, 1));
    return next == victim ? CT_OK : comm_run(rank, world, &send, 1);
}

static ct_status meet(comm_rank *rank, char *number) {
    return comm_run(rank, rank->world, &(ct_transfer){CT_ALL_REDUCE, CT_F32, number, number, 1}, 1);
}

typedef enum fault { DIE, STALL, FREEZE, ABORT } fault;

static ct_status misbehave(comm_rank *rank, fault kind) {
    if (kind == ABORT)
        return ct_fail(CT_FAILED, COMM_FAULT_STORY);
    if (rank->ops->set_activity)
        rank->ops->set_activity(rank->self, COMM_FAULT_ACTIVITY);
    if (kind != STALL)
        raise(kind == DIE ? SIGKILL : SIGSTOP);
    for (int tick = 0; tick < STALL_TICKS; tick++) {
        poll(NULL, 0, TICK_MILLISECONDS);
        if (rank->ops->poll)
            CT_TRY(rank->ops->poll(rank->self));
    }
    return ct_fail(CT_ABORTED, "the stall is over");
}

static ct_status rehearse(comm_rank *rank, fault kind, int32_t victim) {
    char *number;
    CT_TRY(comm_allocate(rank, sizeof(float), &number));
    /* Once without a fault, for a plugin that connects two ranks when they first talk. */
    CT_TRY(relay(rank, victim, number, false));
    CT_TRY(meet(rank, number));
    if (rank->world.rank == victim)
        return misbehave(rank, kind);
    CT_TRY(relay(rank, victim, number, kind == STALL || kind == FREEZE));
    return ct_fail(CT_FAILED, "rank %d received what was never sent", rank->world.rank);
}

static ct_status die(comm_rank *rank) { return rehearse(rank, DIE, rank->world.size - 1); }
static ct_status die_first(comm_rank *rank) { return rehearse(rank, DIE, 0); }
static ct_status stall(comm_rank *rank) { return rehearse(rank, STALL, rank->world.size - 1); }
static ct_status stall_first(comm_rank *rank) { return rehearse(rank, STALL, 0); }
static ct_status freeze(comm_rank *rank) { return rehearse(rank, FREEZE, rank->world.size - 1); }
static ct_status freeze_first(comm_rank *rank) { return rehearse(rank, FREEZE, 0); }
static ct_status give_up(comm_rank *rank) { return rehearse(rank, ABORT, rank->world.size - 1); }
static ct_status give_up_first(comm_rank *rank) { return rehearse(rank, ABORT, 0); }

/* Ranks 1 and 2 go on for a while after the others have closed. */
static ct_status close_early(comm_rank *rank) {
    int32_t own = rank->world.rank;
    comm_team pair = {.rank = own - 1, .size = 2};
    REQUIRE(rank->world.size > 2, "close-early needs at least 3 ranks");
    CT_TRY(rank->ops->split(rank->self, own == 1 || own == 2 ? 0 : -1, "a pair", &pair.group));
    if (!pair.group)
        return CT_OK;
    char *data;
    CT_TRY(comm_allocate(rank, comm_trial_bytes(3), &data));
    poll(NULL, 0, 800);
    CT_TRY(comm_trial(rank, pair, (ct_transfer){CT_ALL_REDUCE, CT_F32, data, data, 3}, true));
    return rank->ops->poll ? rank->ops->poll(rank->self) : CT_OK;
}

/* Host memory whose middle is the same few pages over and over, so that it costs next to nothing.
 */
static ct_status map_hollow(int64_t bytes, char **data) {
    const int64_t part = 8 << 20;
    int protection = PROT_READ | PROT_WRITE, file = memfd_create("hollow", MFD_CLOEXEC);
    *data =
        mmap(NULL, (size_t)bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    bool mapped = *data != MAP_FAILED && file >= 0 && ftruncate(file, part) == 0;
    for (int64_t first = part; mapped && first + 2 * part <= bytes; first += part)
        mapped = mmap(*data + first, (size_t)part, protection,
                      MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED;
    ct_status status = mapped ? CT_OK : ct_fail_errno(CT_FAILED, "cannot map a huge buffer");
    if (file >= 0)
        close(file);
    return status;
}

/* More elements than an int counts, in a collective and from one rank to another. */
static ct_status huge(comm_rank *rank) {
    const int64_t count = (INT64_C(1) << 31) + 5, marks[] = {0, count - 6, count - 5, count - 1};
    int32_t own = rank->world.rank;
    char *data;
    if (ct_device_describe(rank->device)->host_memory)
        CT_TRY(map_hollow(count, &data));
    else
        CT_TRY(comm_allocate(rank, count, &data));
    const ct_transfer transfers[] = {
        {CT_BROADCAST, CT_U8, data, data, count, .peer = 0},
        {own == 0 ? CT_SEND : CT_RECEIVE, CT_U8, data, data, count, .peer = own == 0},
    };
    for (int t = 0; t < (own < 2 ? 2 : 1); t++) {
        for (int i = 0; i < CT_COUNT(marks) && own == 0; i++)
            CT_TRY(comm_copy(rank, data + marks[i], &(char){(char)(1 + i + 10 * t)}, 1));
        CT_TRY(comm_run(rank, rank->world, &transfers[t], 1));
        for (int i = 0; i < CT_COUNT(marks); i++) {
            char found;
            CT_TRY(comm_copy(rank, &found, data + marks[i], 1));
            REQUIRE(found == 1 + i + 10 * t, "element %lld is wrong on rank %d",
                    (long long)marks[i], own);
        }
    }
    return CT_OK;
}

const comm_exercise comm_special_exercises[] = {
    {"huge", huge},
    {"close-early", close_early},
    {"die", die},
    {"die-first", die_first},
    {"stall", stall},
    {"stall-first", stall_first},
    {"freeze", freeze},
    {"freeze-first", freeze_first},
    {"abort", give_up},
    {"abort-first", give_up_first},
    {0},
};
