#include "core/checkpoint/saver.h"

#include "core/checkpoint/history.h"
#include "core/checkpoint/snapshot.h"
#include "lib/common/task.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double SLOW_DISK_BYTES_PER_SECOND = 100e6;

struct ct_saver {
    ct_rank *rank;
    ct_comm *comm;
    char *directory, *run;
    int64_t serial;
    ct_companions companions;
    ct_snapshot snapshot;
    bool through_first, may_background;
    background_task task;

    /* The save under way. */
    ct_target target;
    json_t *receipts;
    bool writing, in_background, exporting;
    int32_t waiting_parts; /* that each writer has yet to start */
    double began;
    double copied, written, awaited; /* seconds: on snapshots, writing, and waiting for writers */

    double seconds; /* the work of the last whole save */
};

static bool is_first(const ct_saver *saver) { return saver->rank->plan.rank == 0; }

char *ct_checkpoint_directory(const ct_spec *spec) {
    const char *given = ct_option_text(spec->checkpoint, "directory");
    size_t length = given ? strlen(given) : 0;
    while (length > 1 && given[length - 1] == '/')
        length--;
    return given ? ct_format("%.*s", (int)length, given)
                 : ct_format("%s/checkpoints", ct_option_text(spec->run, "output"));
}

static ct_target full_target(const ct_saver *saver) {
    ct_target target = ct_target_of_run(saver->rank, saver->run);
    target.companions = &saver->companions;
    return target;
}

static ct_status survey(ct_saver *saver) {
    ct_history history;
    ct_status status = ct_history_read(saver->directory, &history);
    saver->serial = history.count ? history.saves[0].manifest.serial : 0;
    ct_history_free(&history);
    CT_TRY(status);

    CT_SCOPED char *probe = ct_format("%s/probe-%s", saver->directory, saver->run);
    ct_target target = full_target(saver);
    int64_t needed = ct_target_bytes(&target, &saver->rank->plan), room;
    CT_TRY(ct_storage_free_bytes(saver->directory, &room));
    if (room < needed)
        return ct_fail(CT_INVALID,
                       "%s has %s free, and a checkpoint takes %s; make room, or set "
                       "checkpoint.directory, or checkpoint.format = none",
                       saver->directory, ct_figure_bytes((double)room).text,
                       ct_figure_bytes((double)needed).text);
    if (ct_storage_write(probe, "", 0) != CT_OK)
        return ct_fail_in(CT_INVALID, "checkpoints cannot be written");
    ct_storage_remove(probe);
    return CT_OK;
}

static void forget_save(ct_saver *saver) {
    json_decref(saver->receipts);
    free((char *)saver->target.url);
    saver->receipts = NULL;
    saver->target.url = NULL;
}

void ct_saver_close(ct_saver *saver) {
    if (!saver)
        return;
    task_discard(&saver->task);
    forget_save(saver);
    ct_snapshot_free(&saver->snapshot);
    ct_companions_free(&saver->companions);
    free(saver->directory);
    free(saver->run);
    free(saver);
}

static ct_status choose_background(ct_saver *saver) {
    const ct_spec *spec = saver->rank->spec;
    if (!spec->format || !ct_option_int(spec->checkpoint, "every") ||
        !ct_option_bool(spec->checkpoint, "async"))
        return CT_OK;
    saver->target = full_target(saver);
    int64_t has_room = ct_snapshot_reserve(&saver->snapshot, &saver->target);
    CT_TRY(ct_host_reduce(saver->comm, &has_room, 1, CT_MIN));
    saver->may_background = has_room;
    if (!has_room)
        ct_warn("host memory has no room for a copy of the state, so training waits for each save");
    return CT_OK;
}

ct_status ct_saver_open(ct_rank *rank, ct_comm *comm, const char *run, const char *tokenizer,
                        ct_saver **opened) {
    ct_saver *saver = *opened = ct_allocate(1, sizeof *saver);
    saver->rank = rank;
    saver->comm = comm;
    saver->snapshot = (ct_snapshot){rank, comm};
    saver->through_first = ct_option_is(rank->spec->checkpoint, "writers", "rank0");
    saver->directory = ct_checkpoint_directory(rank->spec);
    saver->run = ct_format("%s", run);
    ct_status status = is_first(saver) && rank->spec->format ? survey(saver) : CT_OK;
    if (is_first(saver) && status == CT_OK)
        status = ct_companions_read(tokenizer, rank->spec->model_folder, &saver->companions);
    CT_TRY(ct_comm_agree(comm, status));
    return choose_background(saver);
}

static ct_status write_part(void *argument) {
    ct_saver *saver = argument;
    double began = ct_now();
    ct_status status = ct_part_write(&saver->snapshot.part);
    saver->written += ct_now() - began;
    return status;
}

/* Gives each writer its next part. Where the first rank writes for all, it holds one part at a
 * time: from the copy that its owner took or, while training waits, from the live state. */
static ct_status write_next(ct_saver *saver) {
    ct_snapshot *snapshot = &saver->snapshot;
    int32_t own = saver->rank->plan.rank, turn = saver->rank->plan.ranks - saver->waiting_parts--;
    bool writes = is_first(saver) || !saver->through_first;
    double began = ct_now();
    if (saver->through_first && !saver->in_background)
        CT_TRY(ct_snapshot_take(snapshot, &saver->target, writes ? turn : -1, false));
    else if (saver->through_first && turn > 0)
        CT_TRY(ct_snapshot_pass(snapshot, &saver->target, turn));
    else
        CT_TRY(ct_snapshot_take(snapshot, &saver->target, own, saver->in_background));
    saver->copied += ct_now() - began;
    saver->writing = true;
    if (writes)
        task_start(&saver->task, write_part, saver, saver->in_background);
    return CT_OK;
}

/* Every rank has its files, on a disk that may not be the first rank's. */
static ct_status check_visible(const ct_saver *saver) {
    ct_source_files files;
    ct_status status = ct_files_list(saver->target.url, &files);
    const char *name;
    json_t *entry;
    json_object_foreach (json_object_get(saver->receipts, "files"), name, entry) {
        if (status != CT_OK || ct_files_have(&files, name))
            continue;
        /* A network file system's listing may lag where opening does not. */
        CT_SCOPED char *url = ct_format("%s/%s", saver->target.url, name);
        ct_reader *reader;
        if (ct_reader_open(url, &reader) != CT_OK)
            status = ct_fail(CT_FAILED,
                             "%s; hosts that share no file system need "
                             "checkpoint.writers = rank0",
                             ct_error());
        ct_reader_close(reader);
    }
    ct_files_free(&files);
    return status;
}

static ct_status commit(ct_saver *saver) {
    const ct_options *options = saver->rank->spec->checkpoint;
    CT_TRY(check_visible(saver));
    CT_TRY(ct_target_commit(&saver->target, saver->rank, saver->receipts));
    ct_note("%s %s (%s in %.2f s, of which training waited %.2f s)",
            saver->exporting ? "exported" : "saved", saver->target.url,
            ct_figure_bytes((double)ct_target_bytes(&saver->target, &saver->rank->plan)).text,
            ct_now() - saver->began,
            saver->in_background ? saver->copied + saver->awaited : ct_now() - saver->began);
    if (!saver->exporting &&
        ct_history_prune(saver->directory, saver->run, ct_option_int(options, "keep"),
                         ct_option_int(options, "keep_every")) != CT_OK)
        ct_warn("old checkpoints were not pruned: %s", ct_error());
    return CT_OK;
}

/* Frees the room that a failed save took. If its manifest did get there, it is whole, and stays. A
 * failed export's files stay until the next export. */
static ct_status clear_away(ct_saver *saver, ct_status status) {
    CT_SCOPED char *message = ct_format("%s", ct_error());
    if (is_first(saver))
        ct_history_prune(saver->directory, saver->run, 0, 0);
    return ct_fail(status == CT_ABORTED ? CT_ABORTED : CT_FAILED, "%s was not saved: %s",
                   saver->target.url, message);
}

static ct_status commit_or_warn(void *saver) {
    if (commit(saver) != CT_OK && clear_away(saver, CT_FAILED))
        ct_warn("%s", ct_error());
    return CT_OK;
}

/* A failure that all ranks know of leaves them in step, and costs only the save. */
static ct_status forgive(ct_saver *saver, ct_status status) {
    if (status == CT_OK || !ct_comm_recover(saver->comm))
        return status;
    clear_away(saver, status);
    ct_warn("%s", ct_error());
    return CT_OK;
}

/* A run replaces its own export. Anything else that is in the way is kept: a local folder is
 * renamed, and where there is no renaming, this save takes another name. */
static ct_status claim_folder(ct_saver *saver) {
    ct_target *target = &saver->target;
    ct_manifest earlier = {0};
    ct_status status =
        ct_is_url(target->url) ? ct_manifest_read(target->url, &earlier) : CT_NOT_FOUND;
    ct_manifest_free(&earlier);
    if (status == CT_FAILED)
        return status;
    if (status != CT_NOT_FOUND) {
        CT_SCOPED char *wanted = (char *)target->url;
        target->url = ct_format("%s.%lld", wanted, (long long)target->serial);
        ct_warn("%s is already there, so this save is %s", wanted, target->url);
    }
    return ct_folder_claim(target->url, saver->exporting ? saver->run : NULL);
}

static ct_status begin(ct_saver *saver, ct_target target, bool in_background) {
    task_join(&saver->task);
    forget_save(saver);
    saver->target = target;
    saver->receipts = json_object();
    saver->began = ct_now();
    saver->written = saver->awaited = 0;
    saver->in_background = in_background;
    saver->waiting_parts = saver->through_first ? saver->rank->plan.ranks : 1;
    ct_comm_set_activity(saver->comm, "saving a checkpoint");
    ct_status status = is_first(saver) ? claim_folder(saver) : CT_OK;
    CT_SCOPED char *reason = ct_format("%s", ct_error());
    if (ct_is_url(saver->target.url))
        CT_TRY(ct_host_broadcast_text(saver->comm, 0, (char **)&saver->target.url));
    ct_error_set("%s", reason);
    CT_TRY(ct_comm_agree(saver->comm, status));
    saver->copied = ct_now() - saver->began;
    return write_next(saver);
}

/* Waits for the parts being written, and starts the next ones, if there are any. */
static ct_status end_parts(ct_saver *saver) {
    double began = ct_now();
    saver->writing = false;
    ct_comm_set_activity(saver->comm, "saving a checkpoint");
    CT_TRY(ct_comm_agree(saver->comm, task_join(&saver->task)));
    saver->awaited += ct_now() - began;
    CT_TRY(ct_receipts_gather(saver->comm, saver->receipts, saver->snapshot.part.receipt));
    if (saver->waiting_parts)
        return write_next(saver);
    saver->seconds = saver->copied + saver->written;
    return CT_OK;
}

ct_status ct_saver_advance(ct_saver *saver) {
    if (!saver->writing)
        return CT_OK;
    ct_status status = end_parts(saver);
    if (status == CT_OK && !saver->writing && is_first(saver))
        task_start(&saver->task, commit_or_warn, saver, saver->in_background);
    return forgive(saver, status);
}

static ct_status settle(ct_saver *saver) {
    while (saver->writing)
        CT_TRY(ct_saver_advance(saver));
    return CT_OK;
}

ct_status ct_saver_finish(ct_saver *saver) {
    CT_TRY(settle(saver));
    return ct_comm_agree(saver->comm, task_join(&saver->task));
}

static ct_status save_whole(ct_saver *saver, ct_target target) {
    ct_status status = begin(saver, target, false);
    while (status == CT_OK && saver->writing)
        status = end_parts(saver);
    if (status == CT_OK)
        status = ct_comm_agree(saver->comm, is_first(saver) ? commit(saver) : CT_OK);
    return status == CT_OK ? CT_OK : clear_away(saver, status);
}

ct_status ct_saver_save(ct_saver *saver, ct_position position, bool last) {
    if (!saver->rank->spec->format)
        return CT_OK;
    CT_TRY(settle(saver));
    ct_target target = full_target(saver);
    target.url = ct_format("%s/step-%lld", saver->directory, (long long)position.step);
    target.position = position;
    target.serial = ++saver->serial;
    if (last)
        return save_whole(saver, target);
    CT_TRY(forgive(saver, begin(saver, target, saver->may_background)));
    return saver->in_background ? CT_OK : settle(saver);
}

bool ct_saver_busy(const ct_saver *saver) { return saver->writing && saver->task.running; }

ct_status ct_saver_export(ct_saver *saver, ct_position position, bool again) {
    const ct_spec *spec = saver->rank->spec;
    ct_target target = full_target(saver);
    if (!ct_option_text(spec->checkpoint, "export") ||
        ct_option_is(spec->checkpoint, "export", "none"))
        return CT_OK;
    CT_TRY(ct_option_plugin(spec->checkpoint, "export", CT_KIND_CHECKPOINT, &target.format));
    CT_SCOPED char *url = ct_format("%s/export", ct_option_text(spec->run, "output"));
    ct_manifest earlier = {0};
    int64_t present = !again && is_first(saver) && ct_manifest_read(url, &earlier) == CT_OK &&
                      earlier.position.step == position.step;
    ct_manifest_free(&earlier);
    CT_TRY(ct_host_reduce(saver->comm, &present, 1, CT_MAX));
    if (present)
        return CT_OK;
    task_join(&saver->task);
    saver->exporting = true;
    target.url = ct_format("%s", url);
    target.states = 1;
    target.position = position;
    target.weight_dtype = ct_option_is(spec->checkpoint, "export_dtype", "auto")   ? spec->dtype
                          : ct_option_is(spec->checkpoint, "export_dtype", "fp32") ? CT_F32
                          : ct_option_is(spec->checkpoint, "export_dtype", "bf16") ? CT_BF16
                                                                                   : CT_F16;
    return save_whole(saver, target);
}

double ct_save_seconds_guess(const ct_rank *rank) {
    const ct_spec *spec = rank->spec;
    ct_target target = ct_target_of_run(rank, NULL);
    int32_t writers = ct_option_is(spec->checkpoint, "writers", "rank0") ? 1 : spec->ranks;
    double bytes = spec->format ? (double)ct_target_bytes(&target, &rank->plan) / writers : 0;
    /* A guess must not eat the time limit, or each launch would stop after one step. */
    return fmin(bytes / SLOW_DISK_BYTES_PER_SECOND, ct_option_real(spec->train, "time_limit") / 8);
}

double ct_saver_seconds(const ct_saver *saver) {
    return saver->seconds > 0 ? saver->seconds : ct_save_seconds_guess(saver->rank);
}
