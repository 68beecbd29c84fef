/* Why a job failed, in words. A rank that times out usually waits for another that waits too, so
 * the culprit of a stall is at the end of the line. */
#include "lib/watch/hub.h"

#include "lib/common/buffer.h"

#include <string.h>

enum { MOST_NAMED_RUNS = 8 };
/* A rank that has missed this many pings does not respond. */
static const double MISSED_PINGS = 20;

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

/* Appends the absent ranks, as in "3, 8-15". */
static void list_absent(const hub_rank *ranks, int32_t count, text_buffer *list) {
    int runs = 0;
    for (int32_t rank = 0; rank < count; rank++) {
        if (ranks[rank].presence != HUB_ABSENT)
            continue;
        if (++runs > MOST_NAMED_RUNS) {
            text_add(list, " and more");
            return;
        }
        int32_t first = rank;
        while (rank + 1 < count && ranks[rank + 1].presence == HUB_ABSENT)
            rank++;
        CT_SCOPED char *run =
            first == rank ? ct_format("%d", rank) : ct_format("%d-%d", first, rank);
        text_add(list, runs > 1 ? ", " : "");
        text_add(list, run);
    }
}

char *hub_explain_absence(const hub_rank *ranks, int32_t count) {
    int32_t absent = 0;
    for (int32_t rank = 0; rank < count; rank++)
        absent += ranks[rank].presence == HUB_ABSENT;
    text_buffer list = {0};
    list_absent(ranks, count, &list);
    CT_SCOPED char *numbers = list.bytes;
    return ct_format("rank%s %s to reach rank 0 on %s (%d of %d ranks have arrived)",
                     absent == 1 ? "" : "s", numbers, ranks[0].host, count - absent, count);
}

char *hub_explain_delay(const hub_rank *ranks, int32_t count, double clock, const char *transfer) {
    int32_t late = 0, first = -1;
    for (int32_t rank = 0; rank < count; rank++) {
        if (clock - ranks[rank].pinged_at > MISSED_PINGS * wire_ping_period(count))
            return ct_format("rank %d on %s, which does not respond", rank, ranks[rank].host);
        if (ranks[rank].ping.value == 0 && late++ == 0)
            first = rank;
    }
    if (late == 0)
        return ct_format("%s, which every rank has entered; if this lasts, check that the hosts "
                         "can reach each other on any port",
                         transfer);
    const char *activity = ranks[first].ping.text;
    return ct_format("rank %d on %s, which is still starting%s%s (%d of %d ranks are ready)", first,
                     ranks[first].host, *activity ? ": " : "", activity, count - late, count);
}
