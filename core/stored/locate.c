#include "core/stored/locate.h"

#include "core/stored/files.h"
#include "core/stored/history.h"
#include "lib/common/text.h"

#include <string.h>

/* For a folder with no step-N saves: the subfolder that holds the checkpoint, or NULL if the
 * folder's own files may be one. */
static const char *subfolder_meant(const ct_source_files *files) {
    if (ct_files_have(files, "export"))
        return "export";
    for (int32_t i = 0; i < files->count; i++)
        if (files->files[i].bytes >= 0 && files->files[i].name[0] != '.')
            return NULL;
    return ct_files_highest_step(files);
}

/* A later save that cannot be read might be the one meant, so that is an error. */
static ct_status choose_newest(const ct_history *history, char **found) {
    const ct_past_save *newest = &history->saves[0];
    for (int i = 0; i < history->count; i++) {
        const ct_past_save *save = &history->saves[i];
        if (!save->manifest.json && !save->unfinished && save->step > newest->step)
            return ct_fail(CT_INVALID, "%s; name the checkpoint that you mean, such as %s",
                           save->problem, newest->url);
    }
    *found = text_without_slashes(newest->url);
    return CT_OK;
}

/* Leaves `*found` as it is if the folder leads nowhere else. */
static ct_status look_inside(const ct_source_files *files, char **found) {
    CT_SCOPED char *directory =
        ct_format("%s%s", files->url, ct_files_have(files, "checkpoints") ? "/checkpoints" : "");
    ct_history history;
    ct_status status = ct_history_read(directory, &history);
    if (status == CT_OK && ct_history_newest(&history))
        status = choose_newest(&history, found);
    else if (status == CT_OK && !history.count && subfolder_meant(files))
        *found = ct_format("%s/%s", files->url, subfolder_meant(files));
    ct_history_free(&history);
    return status;
}

ct_status ct_checkpoint_locate(const char *url, char **found) {
    ct_source_files files;
    bool is_file;
    *found = NULL;
    ct_status status = ct_files_list_any(url, &files, &is_file);
    bool is_model =
        is_file || ct_files_have(&files, CT_MANIFEST_NAME) || ct_files_have(&files, "config.json");
    if (status == CT_OK && !is_model)
        status = look_inside(&files, found);
    if (status == CT_OK && !*found)
        *found = text_without_slashes(url);
    ct_files_free(&files);
    return status;
}

ct_status ct_model_config_read(const char *url, char **text, char **origin, char **folder) {
    ct_source_files files;
    bool is_file;
    ct_status status = ct_files_list_any(url, &files, &is_file);
    if (status == CT_OK) {
        const char *dot = strrchr(url, '.');
        bool is_config = is_file && dot && !strcasecmp(dot, ".json");
        *folder = ct_format("%s", files.url);
        *origin = is_config ? ct_format("%s", url) : ct_format("%s/config.json", files.url);
        status = ct_storage_read(*origin, text, NULL);
    }
    ct_files_free(&files);
    return status;
}
