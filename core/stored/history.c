#include "core/stored/history.h"

#include "core/stored/files.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of "step-N", or of "step-N.SERIAL"; -1 for any other name. */
static int64_t step_of(const char *name) {
    static const char digits[] = "0123456789";
    if (!text_starts_with(name, "step-"))
        return -1;
    const char *step = name + strlen("step-");
    size_t length = strspn(step, digits);
    const char *rest = step + length;
    bool has_serial = *rest == '.' && rest[1] && !rest[1 + strspn(rest + 1, digits)];
    if (length == 0 || length > 18 || (*rest && !has_serial))
        return -1;
    return strtoll(step, NULL, 10);
}

static ct_status is_unfinished(const char *folder, bool *unfinished) {
    ct_source_files files;
    ct_status status = ct_files_list(folder, &files);
    *unfinished = !files.count || (ct_files_have(&files, CT_UNFINISHED_NAME) &&
                                   !ct_files_have(&files, CT_MANIFEST_NAME));
    ct_files_free(&files);
    return status;
}

static ct_status add_save(ct_history *history, const char *directory, const char *name) {
    CT_APPEND(history->saves, history->count,
              (ct_past_save){ct_format("%s/%s", directory, name), step_of(name)});
    ct_past_save *save = &history->saves[history->count - 1];
    ct_status status = ct_manifest_read(save->url, &save->manifest);
    if (status == CT_OK || status == CT_FAILED)
        return status;
    save->problem = ct_format("%s", ct_error());
    status = status == CT_NOT_FOUND ? is_unfinished(save->url, &save->unfinished) : CT_OK;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static int newest_first(const void *first, const void *second) {
    const ct_past_save *a = first, *b = second;
    int64_t x = a->manifest.json ? a->manifest.serial : -1;
    int64_t y = b->manifest.json ? b->manifest.serial : -1;
    return x != y ? (x < y) - (x > y) : (a->step < b->step) - (a->step > b->step);
}

ct_status ct_history_read(const char *directory, ct_history *history) {
    ct_source_files folders;
    ct_status status = ct_files_list(directory, &folders);
    status = status == CT_NOT_FOUND ? CT_OK : status;
    *history = (ct_history){0};
    for (int32_t i = 0; i < folders.count && status == CT_OK; i++)
        if (folders.files[i].bytes < 0 && step_of(folders.files[i].name) >= 0)
            status = add_save(history, folders.url, folders.files[i].name);
    if (history->count)
        qsort(history->saves, history->count, sizeof *history->saves, newest_first);
    ct_files_free(&folders);
    return status;
}

const ct_past_save *ct_history_find(const ct_history *history, const char *run, int64_t step) {
    for (int i = 0; i < history->count; i++) {
        const ct_manifest *manifest = &history->saves[i].manifest;
        if (manifest->json && !strcmp(manifest->run, run) && manifest->position.step == step)
            return &history->saves[i];
    }
    return NULL;
}

const ct_past_save *ct_history_newest(const ct_history *history) {
    return history->count && history->saves[0].manifest.json ? &history->saves[0] : NULL;
}

void ct_history_free(ct_history *history) {
    for (int i = 0; i < history->count; i++) {
        ct_manifest_free(&history->saves[i].manifest);
        free(history->saves[i].url);
        free(history->saves[i].problem);
    }
    free(history->saves);
    *history = (ct_history){0};
}

static ct_status mark_unfinished(const char *folder) {
    CT_SCOPED char *marker = ct_format("%s/" CT_UNFINISHED_NAME, folder);
    return ct_storage_write(marker, "", 0);
}

/* In an order such that, wherever it is cut short, the rest is known to be rubbish. A full disk may
 * refuse the marker, and is no reason to keep the folder. */
static ct_status remove_checkpoint(const char *folder) {
    CT_SCOPED char *manifest = ct_format("%s/" CT_MANIFEST_NAME, folder);
    ct_source_files files;
    char target;
    if (readlink(folder, &target, 1) > 0)
        return ct_storage_remove(folder);
    mark_unfinished(folder);
    CT_TRY(ct_storage_remove(manifest));
    ct_status status = ct_files_list(folder, &files);
    for (int32_t i = 0; i < files.count && status == CT_OK; i++) {
        CT_SCOPED char *url = ct_format("%s/%s", folder, files.files[i].name);
        if (strcmp(files.files[i].name, CT_UNFINISHED_NAME) != 0)
            status = ct_storage_remove(url);
    }
    ct_files_free(&files);
    return status == CT_OK || status == CT_NOT_FOUND ? ct_storage_remove(folder) : status;
}

/* Whether a checkpoint's folder holds something that its manifest does not list. */
static bool has_strays(const char *folder, const ct_manifest *manifest) {
    ct_source_files files;
    bool found = ct_files_list(folder, &files) != CT_OK;
    for (int32_t i = 0; i < files.count; i++) {
        const char *name = files.files[i].name;
        found |= !json_object_get(manifest->files, name) && strcmp(name, CT_MANIFEST_NAME) != 0 &&
                 strcmp(name, CT_UNFINISHED_NAME) != 0;
    }
    ct_files_free(&files);
    return found;
}

/* What someone else put in the folder stays. */
static ct_status remove_own_files(const char *folder, const ct_manifest *manifest) {
    if (!has_strays(folder, manifest))
        return remove_checkpoint(folder);
    CT_SCOPED char *own = ct_format("%s/" CT_MANIFEST_NAME, folder);
    CT_TRY(ct_storage_remove(own));
    const char *name;
    json_t *entry;
    json_object_foreach (manifest->files, name, entry) {
        CT_SCOPED char *url = ct_format("%s/%s", folder, name);
        CT_TRY(ct_storage_remove(url));
    }
    return CT_OK;
}

static ct_status set_aside(const char *folder) {
    for (int number = 1;; number++) {
        CT_SCOPED char *aside = ct_format("%s.replaced-%d", folder, number);
        if (access(aside, F_OK) == 0)
            continue;
        if (rename(folder, aside) != 0)
            return ct_fail_errno(CT_FAILED, "cannot rename %s", folder);
        ct_warn("%s was already there, and is now %s", folder, aside);
        return CT_OK;
    }
}

static bool holds_only_save_of(const char *folder, const char *run) {
    ct_manifest manifest;
    bool only = ct_manifest_read(folder, &manifest) == CT_OK && !strcmp(manifest.run, run) &&
                !has_strays(folder, &manifest);
    ct_manifest_free(&manifest);
    return only;
}

static bool is_empty(const char *folder) {
    ct_source_files files;
    bool empty = ct_files_list(folder, &files) == CT_OK && !files.count;
    ct_files_free(&files);
    return empty;
}

/* CT_NOT_FOUND if there is no such folder. */
static ct_status clear_folder(const char *folder, const char *replaced_run) {
    if (is_empty(folder))
        return CT_OK;
    bool unfinished;
    CT_TRY(is_unfinished(folder, &unfinished));
    if (unfinished || (replaced_run && holds_only_save_of(folder, replaced_run)))
        return remove_checkpoint(folder);
    if (ct_is_url(folder))
        return ct_fail(CT_FAILED, "%s already holds files that are not a checkpoint", folder);
    return set_aside(folder);
}

ct_status ct_folder_claim(const char *folder, const char *replaced_run) {
    ct_status status = clear_folder(folder, replaced_run);
    return status == CT_OK || status == CT_NOT_FOUND ? mark_unfinished(folder) : status;
}

static ct_status remove_unfinished(const ct_history *history) {
    for (int i = 0; i < history->count; i++)
        if (history->saves[i].unfinished)
            CT_TRY(remove_checkpoint(history->saves[i].url));
    return CT_OK;
}

ct_status ct_history_sweep(const char *directory) {
    ct_history history;
    ct_status status = ct_history_read(directory, &history);
    if (status == CT_OK)
        status = remove_unfinished(&history);
    ct_history_free(&history);
    return status;
}

ct_status ct_folder_sweep(const char *folder) {
    bool unfinished;
    CT_TRY(is_unfinished(folder, &unfinished));
    return unfinished ? remove_checkpoint(folder) : CT_OK;
}

static void remember(ct_pruner *pruner, const char *url, int64_t serial) {
    if (pruner->keep)
        CT_APPEND(pruner->kept, pruner->count, (struct ct_kept){ct_format("%s", url), serial});
}

static ct_status remember_directory(ct_pruner *pruner) {
    ct_history history;
    ct_status status = ct_history_read(pruner->directory, &history);
    for (int i = history.count - 1; i >= 0; i--) {
        const ct_past_save *save = &history.saves[i];
        if (save->manifest.json && !strcmp(save->manifest.run, pruner->run))
            remember(pruner, save->url, save->manifest.serial);
    }
    if (status == CT_OK)
        status = remove_unfinished(&history);
    ct_history_free(&history);
    return status;
}

static bool stays_for_good(const ct_pruner *pruner, const ct_manifest *manifest) {
    int64_t step = manifest->position.step;
    json_t *decay_start = json_object_get(manifest->progress, "decay_start");
    for (size_t i = 0; i < json_array_size(pruner->spared); i++)
        if (json_integer_value(json_array_get(pruner->spared, i)) == step)
            return true;
    return (pruner->keep_every && step % pruner->keep_every == 0) ||
           (step > 0 && (step == pruner->decay_start || step == json_integer_value(decay_start)));
}

/* The folder may have been removed or replaced since. */
static ct_status prune(const ct_pruner *pruner, const struct ct_kept *old) {
    ct_manifest manifest;
    ct_status status = ct_manifest_read(old->url, &manifest);
    if (status != CT_OK)
        return status == CT_FAILED ? status : CT_OK;
    if (!strcmp(manifest.run, pruner->run) && manifest.serial == old->serial &&
        !stays_for_good(pruner, &manifest))
        status = remove_own_files(old->url, &manifest);
    ct_manifest_free(&manifest);
    return status;
}

void ct_pruner_spare(ct_pruner *pruner, json_t *steps) {
    /* One that was spared has been forgotten, so the directory is read again. */
    if (pruner->spared && !json_equal(pruner->spared, steps))
        ct_pruner_free(pruner);
    json_decref(pruner->spared);
    pruner->spared = json_incref(steps);
}

ct_status ct_pruner_add(ct_pruner *pruner, const char *url, int64_t serial) {
    ct_status status = CT_OK;
    if (pruner->has_read)
        remember(pruner, url, serial);
    else
        status = remember_directory(pruner);
    pruner->has_read = true;
    while (status == CT_OK && pruner->count - pruner->first > pruner->keep) {
        struct ct_kept *oldest = &pruner->kept[pruner->first++];
        status = prune(pruner, oldest);
        free(oldest->url);
    }
    /* The next save then reads the directory again, and finds what is left. */
    if (status != CT_OK)
        ct_pruner_free(pruner);
    return status;
}

void ct_pruner_free(ct_pruner *pruner) {
    for (int64_t i = pruner->first; i < pruner->count; i++)
        free(pruner->kept[i].url);
    free(pruner->kept);
    pruner->kept = NULL;
    pruner->first = pruner->count = 0;
    pruner->has_read = false;
}
