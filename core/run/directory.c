#include "core/run/directory.h"

#include "core/stored/files.h"
#include "core/stored/history.h"

ct_status ct_directory_survey(const char *directory, const char *run, int64_t needed,
                              int64_t *serial) {
    ct_history history;
    ct_status status = ct_history_read(directory, &history);
    *serial = history.count ? history.saves[0].manifest.serial : 0;
    ct_history_free(&history);
    CT_TRY(status);

    int64_t room;
    CT_TRY(ct_storage_free_bytes(directory, &room));
    if (room < needed)
        return ct_fail(CT_INVALID,
                       "%s has %s free, and a checkpoint takes %s; make room, or set "
                       "checkpoint.directory, or checkpoint.format = none",
                       directory, ct_figure_bytes((double)room).text,
                       ct_figure_bytes((double)needed).text);
    CT_SCOPED char *probe = ct_format("%s/probe-%s", directory, run);
    if (ct_storage_write(probe, "", 0) != CT_OK)
        return ct_fail_in(CT_INVALID, "checkpoints cannot be written");
    ct_storage_remove(probe);
    return CT_OK;
}

ct_status ct_directory_claim(char **url, int64_t serial, const char *replaced_run) {
    ct_manifest earlier = {0};
    ct_status status = ct_is_url(*url) ? ct_manifest_read(*url, &earlier) : CT_NOT_FOUND;
    ct_manifest_free(&earlier);
    if (status == CT_FAILED)
        return status;
    if (status != CT_NOT_FOUND) {
        CT_SCOPED char *wanted = *url;
        *url = ct_format("%s.%lld", wanted, (long long)serial);
        ct_warn("%s is already there, so this save is %s", wanted, *url);
    }
    return ct_folder_claim(*url, replaced_run);
}

/* A network file system's listing may lag where opening does not. */
static ct_status check_opens(const char *folder, const char *name) {
    CT_SCOPED char *url = ct_format("%s/%s", folder, name);
    ct_reader *reader;
    if (ct_reader_open(url, &reader) != CT_OK)
        return ct_fail(CT_FAILED,
                       "%s; hosts that share no file system need checkpoint.writers = rank0",
                       ct_error());
    ct_reader_close(reader);
    return CT_OK;
}

ct_status ct_directory_check_files(const char *url, json_t *files) {
    ct_source_files listing;
    ct_status status = ct_files_list(url, &listing);
    const char *name;
    json_t *entry;
    json_object_foreach (files, name, entry) {
        if (status == CT_OK && !ct_files_have(&listing, name))
            status = check_opens(url, name);
    }
    ct_files_free(&listing);
    return status;
}
