#include "core/run/resume.h"

#include "core/run/experiment.h"
#include "core/run/resumable.h"
#include "core/stored/history.h"
#include "core/stored/locate.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

/* Going back through a directory's saves. Only the first rank has the history. */
typedef struct search {
    ct_history history;
    int64_t not_before; /* seconds since 1970 */
    int next;           /* in the history */
    bool met_damage;
} search;

/* Speaks of the folders with no readable manifest that may be newer than the best that has one. */
static ct_status review_unreadable(search *s) {
    const ct_past_save *newest = ct_history_newest(&s->history);
    for (int i = 0; i < s->history.count; i++) {
        const ct_past_save *save = &s->history.saves[i];
        if (save->manifest.json || (newest && save->step < newest->step))
            continue;
        if (save->manifest.newer)
            return ct_fail(CT_INVALID, "%s", save->problem);
        if (save->unfinished) {
            ct_warn("passing over %s, which is incomplete: its save never finished", save->url);
        } else {
            ct_warn("passing over %s, which is DAMAGED: %s", save->url, save->problem);
            s->met_damage = true;
        }
    }
    return CT_OK;
}

/* Leaves `*url` NULL when there is nothing more to try. */
static ct_status next_candidate(const ct_layout *layout, search *s, char **url) {
    while (s->next < s->history.count) {
        const ct_past_save *save = &s->history.saves[s->next++];
        if (!save->manifest.json || save->manifest.time < s->not_before)
            continue;
        CT_TRY(ct_check_resumable(layout, save->url, &save->manifest));
        *url = ct_format("%s", save->url);
        break;
    }
    return CT_OK;
}

static ct_status try_candidates(const ct_state_table *state, ct_comm *comm, search *s,
                                ct_origin *origin) {
    for (;;) {
        CT_SCOPED char *url = NULL;
        CT_TRY(ct_comm_agree(comm, next_candidate(state->layout, s, &url)));
        CT_TRY(ct_host_broadcast_text(comm, 0, &url));
        if (!url)
            return CT_OK;
        ct_status status = ct_load_to_resume(state, comm, url, origin);
        if (status == CT_OK)
            origin->resumed = ct_format("%s", url);
        /* CT_FAILED is the storage's trouble, and says nothing against the checkpoint. */
        if (status == CT_OK || status == CT_FAILED || !ct_comm_recover(comm))
            return status;
        ct_warn("passing over %s, which is DAMAGED: %s", url, ct_error());
        s->met_damage = true;
    }
}

static ct_status resume_newest(const ct_state_table *state, ct_comm *comm, int64_t not_before,
                               ct_origin *origin) {
    CT_SCOPED char *directory = ct_spec_checkpoint_directory(state->layout->spec);
    search s = {.not_before = not_before};
    ct_status status = state->plan->rank == 0 ? ct_history_read(directory, &s.history) : CT_OK;
    status = ct_comm_agree(comm, status == CT_OK ? review_unreadable(&s) : status);
    if (status == CT_OK)
        status = try_candidates(state, comm, &s, origin);
    ct_history_free(&s.history);
    CT_TRY(status);
    if (s.met_damage && !origin->resumed)
        status = ct_fail(CT_INVALID,
                         "every checkpoint in %s is damaged; to start again, set "
                         "checkpoint.resume = never",
                         directory);
    return ct_comm_agree(comm, status);
}

static int64_t first_save_time(const ct_history *history, const char *run) {
    int64_t time = INT64_MAX;
    for (int i = 0; i < history->count; i++) {
        const ct_manifest *manifest = &history->saves[i].manifest;
        if (manifest->json && !strcmp(manifest->run, run))
            time = ct_min(time, manifest->time);
    }
    return time;
}

/* False for keys that say only where and how fast a run goes, and what it keeps on the way. */
static bool changes_result(const ct_change *change) {
    static const char *const harmless[] = {"parallel.",
                                           "device.",
                                           "comm.",
                                           "storage.",
                                           "log.",
                                           "hardware.",
                                           "checkpoint.",
                                           "run.device",
                                           "run.comm",
                                           "run.mesh",
                                           "run.share_gpu",
                                           "run.timeout",
                                           "run.max_restarts",
                                           "run.deterministic",
                                           "train.micro_batch",
                                           "train.recompute",
                                           "train.time_limit",
                                           "train.stop_at_step",
                                           "train.validate_every",
                                           "data.reader"};
    CT_SCOPED char *name = ct_format("%s.%s", change->section, change->key);
    for (int i = 0; i < CT_COUNT(harmless); i++)
        if (text_starts_with(name, harmless[i]))
            return false;
    return true;
}

/* If the directory's newest checkpoint comes from this very branch off `named`: when the oldest of
 * that run's was saved. Otherwise 0. */
static int64_t own_save_time(const ct_spec *spec, const char *named) {
    CT_SCOPED char *directory = ct_spec_checkpoint_directory(spec);
    ct_history history;
    const ct_past_save *newest =
        ct_history_read(directory, &history) == CT_OK ? ct_history_newest(&history) : NULL;
    CT_SCOPED char *root =
        newest ? ct_config_recorded(newest->manifest.config, "checkpoint", "resume") : NULL;
    int64_t time = 0;
    if (root && !strcmp(root, named)) {
        if (ct_config_changes(spec->config, newest->manifest.config, changes_result) == 0)
            time = first_save_time(&history, newest->manifest.run);
        else
            ct_warn("the settings have changed, so the run goes back to %s, although it had "
                    "reached %s; to go on from there, set checkpoint.resume = auto",
                    named, newest->url);
    }
    ct_history_free(&history);
    return time;
}

/* Starts a run of its own, which prunes nothing of the one that it came from. The same command
 * again, as from a requeued job or under another layout, goes on with that run. */
static ct_status resume_named(const ct_state_table *state, ct_comm *comm, ct_origin *origin) {
    const ct_spec *spec = state->layout->spec;
    const ct_options *options = spec->checkpoint;
    bool first = state->plan->rank == 0;
    CT_SCOPED char *named = ct_option_resolve(options, "resume", ct_option_text(options, "resume"));
    ct_option_record(options, "resume", named);
    int64_t saved = first && state->plan->training ? own_save_time(spec, named) : 0;
    CT_TRY(ct_host_broadcast(comm, 0, &saved, sizeof saved));
    if (saved)
        return resume_newest(state, comm, saved, origin);

    ct_status status = CT_OK;
    if (first && ct_checkpoint_locate(named, &origin->resumed) != CT_OK)
        status =
            ct_option_fail(options, "resume", "is not auto, never or a checkpoint: %s", ct_error());
    CT_TRY(ct_comm_agree(comm, status));
    CT_TRY(ct_host_broadcast_text(comm, 0, &origin->resumed));
    origin->branched = true;
    return ct_load_to_resume(state, comm, origin->resumed, origin);
}

static ct_status initialize(ct_rank *rank, ct_comm *comm, ct_origin *origin) {
    CT_TRY(ct_load_start(rank->state, comm, origin));
    return ct_rank_publish(rank);
}

ct_status ct_rank_initialize(ct_rank *rank, ct_comm *comm) {
    ct_origin origin = {0};
    ct_status status = initialize(rank, comm, &origin);
    ct_origin_free(&origin);
    return status;
}

static ct_status name_run(ct_origin *origin) {
    unsigned long long name;
    if (getrandom(&name, sizeof name, 0) != sizeof name)
        return ct_fail_errno(CT_FAILED, "cannot get random bytes to name the run");
    snprintf(origin->run, sizeof origin->run, "%016llx", name);
    return CT_OK;
}

ct_status ct_rank_restore(ct_rank *rank, ct_comm *comm, int64_t restarted_after,
                          ct_origin *origin) {
    const ct_options *options = rank->layout->spec->checkpoint;
    *origin = (ct_origin){0};
    CT_TRY(ct_comm_agree(comm, name_run(origin)));
    if (ct_option_is(options, "resume", "auto"))
        CT_TRY(resume_newest(rank->state, comm, 0, origin));
    else if (!ct_option_is(options, "resume", "never"))
        CT_TRY(resume_named(rank->state, comm, origin));
    else if (restarted_after)
        CT_TRY(resume_newest(rank->state, comm, restarted_after, origin));
    CT_TRY(ct_origin_broadcast(origin, comm));
    if (!origin->resumed)
        return initialize(rank, comm, origin);
    if (origin->base)
        CT_TRY(ct_load_base(rank->state, comm, origin->resumed, rank->layout->spec->weights,
                            &origin->base));
    CT_TRY(ct_experiment_check(rank->state, comm, origin));
    return ct_rank_publish(rank);
}
