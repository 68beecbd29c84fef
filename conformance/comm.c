/* The comm suite. Each case starts ranks that run `ctrain check-comm`, with nothing above them to
 * hide how they end, and reads what each one said. */
#include "conformance/comm_exercises.h"
#include "conformance/comm_job.h"

#include <string.h>
#include <unistd.h>

static ct_status passes(const conformance_subject *subject, comm_job job) {
    CT_TRY(comm_job_run(subject, &job));
    for (int rank = 0; rank < job.ranks; rank++)
        REQUIRE(!job.ends[rank].error[0], "%s", job.ends[rank].error);
    for (int rank = 0; rank < job.ranks; rank++)
        REQUIRE(job.ends[rank].status == 0, "rank %d ended with status %d and no message", rank,
                job.ends[rank].status);
    return CT_OK;
}

/* All but a silenced victim end with status 1, and just one explains, with `expected`. */
static ct_status fails_once(const conformance_subject *subject, comm_job *job, const char *expected,
                            const char **message) {
    CT_TRY(comm_job_run(subject, job));
    *message = NULL;
    for (int rank = 0; rank < job->ranks; rank++) {
        const comm_end *end = &job->ends[rank];
        if (rank == job->victim && job->silenced)
            continue;
        REQUIRE(end->status == 1, "rank %d ended with status %d: %s", rank, end->status,
                end->error);
        REQUIRE(!*message || !end->error[0], "two ranks reported: \"%s\" and \"%s\"", *message,
                end->error);
        if (end->error[0])
            *message = end->error;
    }
    REQUIRE(*message, "no rank reported the failure");
    REQUIRE(strstr(*message, expected), "\"%s\" lacks \"%s\"", *message, expected);
    return CT_OK;
}

static ct_status names_culprit(const conformance_subject *subject, const char *exercise,
                               bool silenced) {
    const ct_comm_ops *ops = subject->plugin->ops;
    bool waits = strncmp(exercise, "die", 3) != 0;
    if (waits && !ops->set_timeout)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "the plugin has no set_timeout");
    comm_job job = {exercise, 4, .victim = strstr(exercise, "-first") ? 0 : 3,
                    .silenced = silenced};
    CT_SCOPED char *culprit = ct_format("rank %d", job.victim);
    const char *message;
    CT_TRY(fails_once(subject, &job, culprit, &message));
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    REQUIRE(strstr(message, host), "\"%s\" lacks the host, %s", message, host);
    REQUIRE(silenced || !ops->set_activity || strstr(message, COMM_FAULT_ACTIVITY),
            "\"%s\" lacks what the stalled rank was doing", message);
    return CT_OK;
}

static ct_status keeps_story(const conformance_subject *subject, const char *exercise) {
    const char *message;
    return fails_once(subject, &(comm_job){exercise, 3}, COMM_FAULT_STORY, &message);
}

#define CASE(name, ...) \
    static ct_status name(const conformance_subject *subject) { return __VA_ARGS__; }

CASE(two_ranks, passes(subject, (comm_job){"collectives long-collectives types same-bits ring", 2}))
CASE(three_ranks,
     passes(subject, (comm_job){"collectives long-collectives types same-bits ring", 3}))
CASE(groups, passes(subject, (comm_job){"groups side-streams", 5}))
CASE(huge, passes(subject, (comm_job){"huge", 2}))
CASE(close_early, passes(subject, (comm_job){"close-early", 4}))
CASE(death, names_culprit(subject, "die", true))
CASE(first_death, names_culprit(subject, "die-first", true))
CASE(stall, names_culprit(subject, "stall", false))
CASE(first_stall, names_culprit(subject, "stall-first", false))
CASE(freeze, names_culprit(subject, "freeze", true))
CASE(first_freeze, names_culprit(subject, "freeze-first", true))
CASE(give_up, keeps_story(subject, "abort"))
CASE(first_give_up, keeps_story(subject, "abort-first"))

const conformance_case conformance_comm[] = {
    {"every transfer on two ranks", two_ranks},
    {"every transfer on three ranks", three_ranks},
    {"many groups, and several streams", groups},
    {"counts past 2^31", huge},
    {"closing early is no death", close_early},
    {"a dead rank is named once", death},
    {"a dead rank 0 is named once", first_death},
    {"a stalled rank is named once", stall},
    {"a stalled rank 0 is named once", first_stall},
    {"a stopped rank is named once", freeze},
    {"a stopped rank 0 is named once", first_freeze},
    {"only the rank that aborts reports", give_up},
    {"only rank 0 reports when it aborts", first_give_up},
    {0},
};
