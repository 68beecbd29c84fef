#include "core/checkpoint/resume.h"

#include "core/checkpoint/history.h"
#include "core/checkpoint/saver.h"
#include "core/train/optimizer.h"

#include <ctrain/data.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

char *ct_first_other_line(const char *text, const char *other) {
    CT_SCOPED char *lines = ct_format("\n%s\n", other);
    for (size_t length; *text; text += length + (text[length] != 0)) {
        length = strcspn(text, "\n");
        CT_SCOPED char *line = ct_format("\n%.*s\n", (int)length, text);
        if (length && !strstr(lines, line))
            return ct_format("%.*s", (int)length, text);
    }
    return NULL;
}

/* What stops a resume outright, as no older checkpoint would be what the user means. */
static ct_status check_resumable(const ct_rank *rank, const char *url,
                                 const ct_manifest *manifest) {
    const ct_plugin *format;
    const char *identity = rank->model->identity(rank->model_self);
    CT_TRY(ct_manifest_format(manifest, url, rank->spec->format, &format));
    CT_SCOPED char *theirs = ct_first_other_line(manifest->identity, identity);
    CT_SCOPED char *ours = ct_first_other_line(identity, manifest->identity);
    if (theirs || ours)
        return ct_fail(CT_INVALID,
                       "%s is another model's: it has %s, and this run %s; choose another "
                       "run.output, or set checkpoint.resume = never",
                       url, theirs ? theirs : "less", ours ? ours : "does not");
    return CT_OK;
}

static void note_change(const ct_change *change) {
    if (!strcmp(change->key, "resume") || !strcmp(change->key, "output"))
        return;
    /* Of a section that only one side has, the size says enough. */
    if (change->whole_section && strcmp(change->key, "size") != 0)
        return;
    ct_note("changed since the checkpoint: %s.%s was %s, and is %s", change->section, change->key,
            change->was ? change->was : "not set", change->now ? change->now : "not set");
}

/* The cursor counts samples, and in a stream of tokens their length is seq_len. */
static void follow_sequence(const ct_spec *spec, const char *stored_text, ct_position *position) {
    const char *line = strstr(stored_text, "\nseq_len = ");
    int64_t was = line ? strtoll(line + strlen("\nseq_len = "), NULL, 10) : 0;
    if (was < 1 || was == spec->sequence || ((const ct_data_ops *)spec->data_plugin->ops)->measure)
        return;
    position->samples = (int64_t)ceill((long double)position->samples * was / spec->sequence);
    if (ct_option_bool(spec->data, "shuffle"))
        ct_warn(
            "seq_len has changed, so the rest of this epoch is shuffled anew, and may repeat data");
}

static void note_other_model(const ct_rank *rank, const char *url, const ct_manifest *manifest) {
    const char *identity = rank->model->identity(rank->model_self);
    CT_SCOPED char *theirs = ct_first_other_line(manifest->identity, identity);
    if (theirs)
        ct_warn("%s was trained with %s, which this model's configuration changes", url, theirs);
}

static ct_status open_matching(const ct_rank *rank, const char *url, bool resuming,
                               ct_checkpoint **checkpoint, int *states) {
    CT_TRY(ct_checkpoint_open(url, rank->model->config(rank->model_self), rank->spec->format,
                              checkpoint));
    if (resuming && (*checkpoint)->files.manifest.json)
        CT_TRY(check_resumable(rank, url, &(*checkpoint)->files.manifest));
    CT_TRY(ct_checkpoint_match(*checkpoint, &rank->plan, states));
    if (!resuming && (*checkpoint)->files.manifest.json)
        note_other_model(rank, url, &(*checkpoint)->files.manifest);
    *states = resuming ? *states : 1;
    return CT_OK;
}

static void take_origin(const ct_rank *rank, const ct_checkpoint *checkpoint, int states,
                        ct_origin *origin) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    origin->position = checkpoint->position;
    /* Another trainer's checkpoint has no cursor. */
    if (origin->position.samples <= 0)
        origin->position.samples = origin->position.step * rank->spec->global_batch;
    if (manifest->json && *manifest->run && !origin->branched)
        snprintf(origin->run, sizeof origin->run, "%s", manifest->run);
    if (manifest->json && rank->plan.training) {
        ct_config_changes(rank->spec->config, manifest->config, note_change);
        follow_sequence(rank->spec, manifest->config, &origin->position);
    }
    if (states == 1 && origin->position.updates && rank->plan.training)
        ct_warn("%s has no optimizer state, so the moments start from zero", checkpoint->files.url);
    if (states == 1)
        origin->position.updates = 0;
}

/* Loads a checkpoint: to resume, if there is an `origin` to fill, and otherwise its weights. */
static ct_status load(ct_rank *rank, ct_comm *comm, const char *url, ct_origin *origin) {
    bool through_first = origin && ct_option_is(rank->spec->checkpoint, "writers", "rank0");
    ct_checkpoint *checkpoint = NULL;
    int states = 0;
    ct_status status = !through_first || rank->plan.rank == 0
                           ? open_matching(rank, url, origin, &checkpoint, &states)
                           : CT_OK;
    status = ct_comm_agree(comm, status);
    status = status == CT_OK ? ct_host_broadcast(comm, 0, &states, sizeof states) : status;
    if (status == CT_OK) {
        ct_supply supply = {ct_checkpoint_fetch, checkpoint};
        status = ct_comm_agree(comm, through_first ? ct_state_scatter(rank, comm, states, supply)
                                                   : ct_state_fill(rank, states, supply));
    }
    if (status == CT_OK && origin && checkpoint)
        take_origin(rank, checkpoint, states, origin);
    ct_checkpoint_close(checkpoint);
    return status;
}

/* The first rank's choice of what to try next; NULL when there is nothing more. */
static ct_status next_candidate(const ct_rank *rank, const ct_history *history, int *next,
                                int64_t not_before, char **url) {
    for (; *next < history->count && !*url; ++*next) {
        const ct_past_save *save = &history->saves[*next];
        if (!save->manifest.json || save->manifest.time < not_before)
            continue;
        CT_TRY(check_resumable(rank, save->url, &save->manifest));
        *url = ct_format("%s", save->url);
    }
    return CT_OK;
}

/* Speaks of the folders with no readable manifest that may be newer than the best that has one. */
static ct_status review_unreadable(const ct_history *history, int *damaged) {
    int64_t newest =
        history->count && history->saves[0].manifest.json ? history->saves[0].step : -1;
    for (int i = 0; i < history->count; i++) {
        const ct_past_save *save = &history->saves[i];
        if (save->manifest.json || save->step < newest)
            continue;
        if (save->manifest.newer)
            return ct_fail(CT_INVALID, "%s", save->problem);
        ct_warn("passing over %s, which is %s%s", save->url,
                save->unfinished ? "incomplete: its save never finished" : "DAMAGED: ",
                save->unfinished ? "" : save->problem);
        *damaged += !save->unfinished;
    }
    return CT_OK;
}

static ct_status try_candidates(ct_rank *rank, ct_comm *comm, const ct_history *history,
                                int64_t not_before, int *damaged, ct_origin *origin) {
    for (int next = 0;; ++*damaged) {
        CT_SCOPED char *url = NULL;
        CT_TRY(ct_comm_agree(comm, next_candidate(rank, history, &next, not_before, &url)));
        CT_TRY(ct_host_broadcast_text(comm, 0, &url));
        ct_status status = url ? load(rank, comm, url, origin) : CT_OK;
        if (status == CT_OK && url)
            origin->resumed = ct_format("%s", url);
        /* CT_FAILED is the storage's trouble, and says nothing against the checkpoint. */
        if (status == CT_OK || status == CT_FAILED || !ct_comm_recover(comm))
            return status;
        ct_warn("passing over %s, which is DAMAGED: %s", url, ct_error());
    }
}

static ct_status resume_newest(ct_rank *rank, ct_comm *comm, int64_t not_before,
                               ct_origin *origin) {
    CT_SCOPED char *directory = ct_checkpoint_directory(rank->spec);
    ct_history history = {0};
    int damaged = 0;
    ct_status status = rank->plan.rank == 0 ? ct_history_read(directory, &history) : CT_OK;
    status = ct_comm_agree(comm, status == CT_OK ? review_unreadable(&history, &damaged) : status);
    if (status == CT_OK)
        status = try_candidates(rank, comm, &history, not_before, &damaged, origin);
    ct_history_free(&history);
    CT_TRY(status);
    if (damaged && !origin->resumed)
        status = ct_fail(CT_INVALID,
                         "every checkpoint in %s is damaged; to start again, set "
                         "checkpoint.resume = never",
                         directory);
    return ct_comm_agree(comm, status);
}

/* If this very configuration saved the directory's newest checkpoint: when the oldest of that run's
 * was saved. Otherwise 0. */
static int64_t own_save_time(const ct_spec *spec) {
    CT_SCOPED char *directory = ct_checkpoint_directory(spec);
    ct_history history;
    bool own = ct_history_read(directory, &history) == CT_OK && history.count &&
               history.saves[0].manifest.json &&
               ct_config_changes(spec->config, history.saves[0].manifest.config, NULL) == 0;
    int64_t time = own ? history.saves[0].manifest.time : 0;
    for (int i = 1; own && i < history.count; i++) {
        const ct_manifest *manifest = &history.saves[i].manifest;
        if (manifest->json && !strcmp(manifest->run, history.saves[0].manifest.run))
            time = ct_min(time, manifest->time);
    }
    ct_history_free(&history);
    return time;
}

/* Starts a run of its own, which prunes nothing of the one that it came from. The same command
 * again, as from a requeued job, goes on with that run. */
static ct_status resume_named(ct_rank *rank, ct_comm *comm, ct_origin *origin) {
    const ct_options *options = rank->spec->checkpoint;
    CT_SCOPED char *named = ct_option_resolve(options, "resume", ct_option_text(options, "resume"));
    ct_option_record(options, "resume", named);
    int64_t saved = rank->plan.rank == 0 && rank->plan.training ? own_save_time(rank->spec) : 0;
    CT_TRY(ct_host_broadcast(comm, 0, &saved, sizeof saved));
    if (saved)
        return resume_newest(rank, comm, saved, origin);

    ct_status status = CT_OK;
    if (rank->plan.rank == 0 && ct_checkpoint_locate(named, &origin->resumed) != CT_OK)
        status =
            ct_option_fail(options, "resume", "is not auto, never or a checkpoint: %s", ct_error());
    CT_TRY(ct_comm_agree(comm, status));
    CT_TRY(ct_host_broadcast_text(comm, 0, &origin->resumed));
    origin->branched = true;
    return load(rank, comm, origin->resumed, origin);
}

ct_status ct_state_begin(ct_rank *rank, ct_comm *comm) {
    const char *weights = rank->spec->weights;
    CT_TRY(weights
               ? load(rank, comm, weights, NULL)
               : ct_comm_agree(comm, ct_state_fill(rank, 1, (ct_supply){ct_initial_fetch, rank})));
    return ct_weights_publish(rank);
}

ct_status ct_state_restore(ct_rank *rank, ct_comm *comm, int64_t restarted_after,
                           ct_origin *origin) {
    const ct_options *options = rank->spec->checkpoint;
    bool automatic = ct_option_is(options, "resume", "auto");
    unsigned long long name;
    if (getrandom(&name, sizeof name, 0) != sizeof name)
        name = (unsigned long long)time(NULL) << 24 ^ (unsigned long long)getpid();
    *origin = (ct_origin){0};
    snprintf(origin->run, sizeof origin->run, "%016llx", name);

    if (!automatic && !ct_option_is(options, "resume", "never"))
        CT_TRY(resume_named(rank, comm, origin));
    else if (automatic || restarted_after)
        CT_TRY(resume_newest(rank, comm, automatic ? 0 : restarted_after, origin));
    CT_TRY(ct_host_broadcast(comm, 0, &origin->position, sizeof origin->position));
    CT_TRY(ct_host_broadcast(comm, 0, origin->run, sizeof origin->run));
    return origin->resumed ? ct_weights_publish(rank) : ct_state_begin(rank, comm);
}
