#include "core/checkpoint/saver.h"

#include "core/checkpoint/errand.h"
#include "core/checkpoint/history.h"
#include "core/checkpoint/state.h"

#include <stdlib.h>
#include <string.h>

static const double SLOW_DISK_BYTES_PER_SECOND = 100e6;

struct ct_saver {
    ct_rank *rank;
    ct_comm *comm;
    char *directory, *run;
    int64_t serial;
    ct_companions companions;
    void *snapshot;
    int64_t snapshot_bytes;
    bool in_background;
    ct_errand errand;

    /* The save under way. */
    ct_target target;
    ct_part part;
    json_t *receipts;
    bool writing, exporting;
    double began, stall, seconds;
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
    const ct_plan *plan = &saver->rank->plan;
    return (ct_target){.format = saver->rank->spec->format,
                       .weight_dtype = plan->state_dtype,
                       .moment_dtype = plan->state_dtype,
                       .states = 3,
                       .run = saver->run,
                       .companions = &saver->companions,
                       .finite = true};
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
    ct_part_free(&saver->part);
    json_decref(saver->receipts);
    free((char *)saver->target.url);
    saver->receipts = NULL;
    saver->target.url = NULL;
}

void ct_saver_close(ct_saver *saver) {
    if (!saver)
        return;
    CT_SCOPED char *message = ct_format("%s", ct_error());
    ct_errand_join(&saver->errand);
    ct_error_set("%s", message);
    forget_save(saver);
    ct_device_release(saver->rank->plan.device, saver->snapshot, true);
    ct_companions_free(&saver->companions);
    free(saver->directory);
    free(saver->run);
    free(saver);
}

/* Gives host memory to the pieces that need it: all, for a background writer, and otherwise only
 * those that other ranks must send. */
static ct_status place_pieces(ct_saver *saver, bool all) {
    ct_part *part = &saver->part;
    ct_device *device = saver->rank->plan.device;
    CT_SCOPED int64_t *ends = ct_allocate(part->save.piece_count + 1, sizeof *ends);
    for (int64_t i = 0; i < part->save.piece_count; i++) {
        const ct_piece *piece = &part->pieces[i];
        int64_t bytes = ct_round_up(piece->range.count * ct_dtype_size(piece->dtype), 64);
        ends[i + 1] = ends[i] + (all || !ct_state_owns(saver->rank, piece) ? bytes : 0);
    }
    if (ends[part->save.piece_count] > saver->snapshot_bytes) {
        ct_device_release(device, saver->snapshot, true);
        saver->snapshot = NULL;
        saver->snapshot_bytes = 0;
        CT_TRY(ct_device_allocate(device, ends[part->save.piece_count], true, &saver->snapshot));
        saver->snapshot_bytes = ends[part->save.piece_count];
    }
    for (int64_t i = 0; i < part->save.piece_count; i++)
        part->memory[i] = ends[i + 1] > ends[i] ? (char *)saver->snapshot + ends[i] : NULL;
    part->supply = (ct_supply){ct_state_fetch, saver->rank};
    return CT_OK;
}

/* Takes the snapshot's memory now, so that the first save neither waits for pages nor runs out. */
static bool reserve_snapshot(ct_saver *saver) {
    const ct_device_info *info = ct_device_describe(saver->rank->plan.device);
    saver->target = full_target(saver);
    if (ct_part_assign(&saver->target, saver->rank, &saver->part) != CT_OK)
        return false;
    int64_t bytes = ct_part_bytes(&saver->part);
    if ((info->host_memory && bytes > info->memory_bytes - ct_rank_bytes(saver->rank)) ||
        place_pieces(saver, true) != CT_OK)
        return false;
    if (info->host_memory && saver->snapshot)
        memset(saver->snapshot, 0, saver->snapshot_bytes);
    return true;
}

static ct_status choose_background(ct_saver *saver) {
    const ct_spec *spec = saver->rank->spec;
    if (!spec->format || !ct_option_int(spec->checkpoint, "every") ||
        !ct_option_bool(spec->checkpoint, "async") ||
        ct_option_is(spec->checkpoint, "writers", "rank0"))
        return CT_OK;
    int64_t has_room = reserve_snapshot(saver);
    CT_TRY(ct_host_reduce(saver->comm, &has_room, 1, CT_MIN));
    saver->in_background = has_room;
    if (!has_room)
        ct_warn("host memory has no room for a copy of the state, so training waits for each save");
    return CT_OK;
}

ct_status ct_saver_open(ct_rank *rank, ct_comm *comm, const char *run, const char *tokenizer,
                        ct_saver **opened) {
    ct_saver *saver = *opened = ct_allocate(1, sizeof *saver);
    saver->rank = rank;
    saver->comm = comm;
    saver->directory = ct_checkpoint_directory(rank->spec);
    saver->run = ct_format("%s", run);
    ct_status status = is_first(saver) && rank->spec->format ? survey(saver) : CT_OK;
    if (is_first(saver) && status == CT_OK)
        status = ct_companions_read(tokenizer, rank->spec->model_folder, &saver->companions);
    CT_TRY(ct_comm_agree(comm, status));
    return choose_background(saver);
}

/* Makes `saver->part` the part of `writer`, or empty if that is NULL, and fetches its pieces. */
static ct_status take_snapshot(ct_saver *saver, const ct_rank *writer, bool all, ct_status status) {
    ct_part *part = &saver->part;
    ct_part_free(part);
    if (writer && status == CT_OK)
        status = ct_part_assign(&saver->target, writer, part);
    if (writer && status == CT_OK)
        status = place_pieces(saver, all);
    CT_TRY(ct_comm_agree(saver->comm, status));
    return ct_state_collect(saver->rank, saver->comm, part->pieces, part->save.piece_count,
                            part->memory);
}

static ct_status write_part(void *saver) { return ct_part_write(&((ct_saver *)saver)->part); }

/* The first rank writes one rank's part after another, so it never holds more than one. */
static ct_status write_through_first(ct_saver *saver) {
    ct_status status = CT_OK;
    for (int32_t index = 0; index < saver->rank->plan.ranks; index++) {
        ct_rank *writer = NULL;
        if (is_first(saver) && status == CT_OK)
            status = ct_rank_plan(saver->rank->spec, index, &writer);
        ct_status shared = take_snapshot(saver, writer, false, status);
        if (writer && shared == CT_OK && (status = write_part(saver)) == CT_OK)
            status = ct_receipts_add(saver->receipts, saver->part.receipt);
        ct_part_free(&saver->part);
        ct_rank_close(writer);
        CT_TRY(shared);
    }
    return ct_comm_agree(saver->comm, status);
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
            ct_now() - saver->began, saver->stall > 0 ? saver->stall : ct_now() - saver->began);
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
    ct_errand_join(&saver->errand);
    forget_save(saver);
    saver->target = target;
    saver->receipts = json_object();
    saver->began = ct_now();
    saver->stall = 0;
    ct_comm_set_activity(saver->comm, "saving a checkpoint");
    ct_status status = is_first(saver) ? claim_folder(saver) : CT_OK;
    CT_SCOPED char *reason = ct_format("%s", ct_error());
    if (ct_is_url(saver->target.url))
        CT_TRY(ct_host_broadcast_text(saver->comm, 0, (char **)&saver->target.url));
    ct_error_set("%s", reason);
    if (ct_option_is(saver->rank->spec->checkpoint, "writers", "rank0")) {
        CT_TRY(ct_comm_agree(saver->comm, status));
        CT_TRY(write_through_first(saver));
    } else {
        CT_TRY(take_snapshot(saver, saver->rank, in_background, status));
        saver->stall = in_background ? ct_now() - saver->began : 0;
        ct_errand_start(&saver->errand, write_part, saver, in_background);
    }
    saver->writing = true;
    return CT_OK;
}

static ct_status end_writing(ct_saver *saver) {
    saver->writing = false;
    CT_TRY(ct_comm_agree(saver->comm, ct_errand_join(&saver->errand)));
    saver->seconds = ct_now() - saver->began;
    return ct_receipts_gather(saver->comm, saver->receipts, saver->part.receipt);
}

ct_status ct_saver_settle(ct_saver *saver) {
    if (!saver->writing)
        return CT_OK;
    ct_status status = end_writing(saver);
    if (status == CT_OK && is_first(saver))
        ct_errand_start(&saver->errand, commit_or_warn, saver, saver->stall > 0);
    return forgive(saver, status);
}

ct_status ct_saver_finish(ct_saver *saver) {
    CT_TRY(ct_saver_settle(saver));
    return ct_comm_agree(saver->comm, ct_errand_join(&saver->errand));
}

static ct_status save_whole(ct_saver *saver, ct_target target) {
    ct_status status = begin(saver, target, false);
    status = status == CT_OK ? end_writing(saver) : status;
    if (status == CT_OK)
        status = ct_comm_agree(saver->comm, is_first(saver) ? commit(saver) : CT_OK);
    return status == CT_OK ? CT_OK : clear_away(saver, status);
}

ct_status ct_saver_save(ct_saver *saver, ct_position position, bool last) {
    if (!saver->rank->spec->format)
        return CT_OK;
    CT_TRY(ct_saver_settle(saver));
    ct_target target = full_target(saver);
    target.url = ct_format("%s/step-%lld", saver->directory, (long long)position.step);
    target.position = position;
    target.serial = ++saver->serial;
    if (last)
        return save_whole(saver, target);
    CT_TRY(forgive(saver, begin(saver, target, saver->in_background)));
    return saver->stall > 0 ? CT_OK : ct_saver_settle(saver);
}

bool ct_saver_busy(const ct_saver *saver) { return saver->writing && saver->errand.running; }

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
    ct_errand_join(&saver->errand);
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

double ct_saver_seconds(const ct_saver *saver) {
    ct_target target = full_target(saver);
    const ct_plan *plan = &saver->rank->plan;
    if (!target.format || saver->seconds > 0)
        return saver->seconds;
    return (double)ct_target_bytes(&target, plan) / plan->ranks / SLOW_DISK_BYTES_PER_SECOND;
}
