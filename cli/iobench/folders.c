/* Keeps iobench's checkpoints and a training run's apart. A folder is iobench's if its manifest
 * says so or, while it has none, if it holds the notice. */
#include "cli/iobench/iobench.h"

#include "core/stored/history.h"
#include "lib/dataset/paths.h"

#include <stdlib.h>
#include <string.h>

#define NOTICE_NAME "iobench.txt"

static bool is_own(const ct_past_save *save) {
    CT_SCOPED char *notice = ct_format("%s/" NOTICE_NAME, save->url);
    return save->manifest.json ? !strcmp(save->manifest.run, IOBENCH_RUN)
                               : file_exists(notice, NULL) == CT_OK;
}

/* Removes iobench's folders; `*others` is whether any remain. */
static ct_status clear(const char *directory, bool *others) {
    ct_history history;
    ct_status status = ct_history_read(directory, &history);
    *others = false;
    for (int i = 0; i < history.count && status == CT_OK; i++)
        if (is_own(&history.saves[i]))
            status = folder_remove(history.saves[i].url);
        else
            *others = true;
    ct_history_free(&history);
    return status;
}

ct_status folders_choose(const trial *t, char **directory) {
    bool others;
    *directory = ct_spec_checkpoint_directory(t->spec);
    CT_TRY(clear(*directory, &others));
    if (!others)
        return CT_OK;
    CT_SCOPED char *taken = *directory;
    *directory = ct_format("%s/iobench", taken);
    CT_TRY(clear(*directory, &others));
    if (others)
        return ct_fail(CT_INVALID,
                       "%s and %s both hold a training run's checkpoints; set checkpoint.directory",
                       taken, *directory);
    ct_note("%s holds a training run's checkpoints, so iobench's go to %s", taken, *directory);
    return CT_OK;
}

/* Remote storage has no lock, so a run may have begun to save there since iobench started. */
static ct_status check_not_a_runs(const char *folder) {
    ct_manifest manifest;
    bool theirs =
        ct_manifest_read(folder, &manifest) == CT_OK && strcmp(manifest.run, IOBENCH_RUN) != 0;
    ct_manifest_free(&manifest);
    return theirs ? ct_fail(CT_INVALID, "%s is a training run's; set checkpoint.directory", folder)
                  : CT_OK;
}

static ct_status write_marks(const char *folder) {
    static const char text[] = "`ctrain iobench` filled this folder with random bytes. It is not a "
                               "whole checkpoint, and may be deleted.\n";
    CT_SCOPED char *notice = ct_format("%s/" NOTICE_NAME, folder);
    CT_SCOPED char *unfinished = ct_format("%s/" CT_UNFINISHED_NAME, folder);
    CT_TRY(ct_storage_write(notice, text, sizeof text - 1));
    return ct_storage_write(unfinished, "", 0);
}

ct_status folder_mark(const char *folder) {
    CT_TRY(check_not_a_runs(folder));
    return write_marks(folder);
}

ct_status folder_remove(const char *folder) {
    CT_SCOPED char *manifest = ct_format("%s/" CT_MANIFEST_NAME, folder);
    ct_source_files files;
    CT_TRY(check_not_a_runs(folder));
    /* A full disk may refuse the marks, and is no reason to keep the folder. They go last. */
    write_marks(folder);
    CT_TRY(ct_storage_remove(manifest));
    ct_status status = ct_files_list(folder, &files);
    for (int32_t i = 0; i < files.count && status == CT_OK; i++) {
        const char *name = files.files[i].name;
        CT_SCOPED char *url = ct_format("%s/%s", folder, name);
        if (strcmp(name, NOTICE_NAME) != 0 && strcmp(name, CT_UNFINISHED_NAME) != 0)
            status = ct_storage_remove(url);
    }
    ct_files_free(&files);
    return status == CT_OK || status == CT_NOT_FOUND ? ct_storage_remove(folder) : status;
}

/* A run resumes only from a checkpoint with its model's identity, so one more line in that keeps
 * every run from resuming, and is what its refusal quotes. */
ct_status folder_commit(const trial *t, const ct_save_setup *setup, json_t *receipts) {
    CT_SCOPED char *identity =
        ct_format("weights = random bytes from `ctrain iobench` (delete its folders)\n%s",
                  ct_model_identity(t->rank->layout->model));
    ct_save_setup marked = *setup;
    marked.identity = identity;
    CT_TRY(ct_save_commit(&marked, t->rank->state, receipts));
    CT_SCOPED char *notice = ct_format("%s/" NOTICE_NAME, setup->url);
    return ct_storage_remove(notice);
}

ct_status folder_check_room(const char *folder, int64_t needed, const char *what,
                            const char *advice) {
    int64_t room;
    CT_TRY(ct_storage_free_bytes(folder, &room));
    if (room >= needed)
        return CT_OK;
    return ct_fail(CT_INVALID, "%s has %s free, and %s %s; make room, or %s", folder,
                   ct_figure_bytes((double)room).text, what, ct_figure_bytes((double)needed).text,
                   advice);
}
