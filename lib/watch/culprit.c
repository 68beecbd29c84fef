/* Why a job failed, in words. A rank that times out usually waits for another that waits too, so
 * the culprit of a stall is at the end of the line. */
#include "lib/watch/hub.h"

#include <string.h>

/* From the least to the most likely cause of a stall. */
typedef enum suspicion { INNOCENT, WAITING, FINISHED, BUSY, AWAITED, FROZEN } suspicion;

static suspicion suspect(const hub_rank *rank, bool awaited) {
    if (rank->presence != HUB_PRESENT)
        return awaited ? AWAITED : FINISHED;
    if (!rank->heard)
        return FROZEN;
    if (rank->ping.value > 0)
        return WAITING;
    return awaited ? AWAITED : BUSY;
}

static char *describe(const hub_rank *rank, int32_t number) {
    const char *activity = rank->ping.text[0] ? rank->ping.text : "unknown";
    if (rank->presence != HUB_PRESENT)
        return ct_format("rank %d on %s never arrived (it had already finished)", number,
                         rank->host);
    if (!rank->heard)
        return ct_format("rank %d on %s never arrived (it does not respond; its last known "
                         "action: %s)",
                         number, rank->host, activity);
    if (rank->ping.value == 0)
        return ct_format("rank %d on %s never arrived (its last action: %s)", number, rank->host,
                         activity);
    return ct_format("every rank is in a transfer, and rank %d on %s has been still the longest "
                     "(its last action: %s): it is stuck, the ranks are deadlocked, or the "
                     "network has failed",
                     number, rank->host, activity);
}

char *hub_explain_death(int32_t rank, const char *host) {
    wire_message own = {0};
    wire_name_host(&own);
    return ct_format("rank %d on %s died%s", rank, host,
                     strcmp(host, own.host) == 0 ? "" : ", or the network to it failed");
}

char *hub_explain_silence(const hub_rank *rank, int32_t number, double seconds) {
    CT_SCOPED char *cause = describe(rank, number);
    return ct_format("rank 0 waited %.0f s for a sign of life; %s", seconds, cause);
}

char *hub_explain_stall(const hub_rank *ranks, int32_t count, int32_t waiter,
                        const wire_message *stall) {
    int32_t culprit = waiter;
    suspicion worst = INNOCENT;
    for (int32_t rank = 0; rank < count; rank++) {
        suspicion level = rank == waiter ? INNOCENT : suspect(&ranks[rank], rank == stall->rank);
        bool quieter = ranks[rank].ping.seconds > ranks[culprit].ping.seconds;
        if (level > worst || (level == worst && quieter)) {
            culprit = rank;
            worst = level;
        }
    }
    /* A rank can hang while one of its side streams waits, and so complain about its own stall. */
    if (worst == WAITING && ranks[waiter].ping.seconds > ranks[culprit].ping.seconds + 1)
        culprit = waiter;
    CT_SCOPED char *cause = describe(&ranks[culprit], culprit);
    return ct_format("%s; %s", stall->text, cause);
}
