#include "lib/dataset/selection.h"

#include "lib/common/text.h"
#include "lib/dataset/hub.h"

#include <stdlib.h>
#include <string.h>

ct_status selection_read(const ct_options *options, const ct_data_setup *setup, selection *chosen) {
    const char *validation = ct_option_text(options, "validation");
    bool separate = validation && *validation;
    double split = ct_option_real(options, "validation_split");
    if (separate && split > 0)
        return ct_option_fail(options, "validation_split",
                              "cannot be combined with validation; remove one of them");
    if (setup->validation && !separate && split == 0)
        return ct_fail(CT_NOT_FOUND, "[data] has neither validation nor validation_split");
    *chosen = (selection){.key = setup->validation && separate ? "validation" : "path",
                          .split = split,
                          .separate = separate,
                          .validation = setup->validation};
    return CT_OK;
}

/* One name for a file, however it was reached. A token file's index stands for the tokens. */
static char *true_name(const char *url) {
    bool index = text_ends_with_any_case(url, ".idx");
    CT_SCOPED char *name =
        ct_format("%.*s%s", (int)strlen(url) - (index ? 4 : 0), url, index ? ".bin" : "");
    return path_canonical(name);
}

/* Sorted. A path may also be the prefix of a token file. Faults are left for opening to report. */
static file_list files_named_by(const ct_options *options, const char *key, bool has_splits) {
    file_list files = {0};
    path_list paths;
    path_list_read(options, key, &paths);
    for (int i = 0; i < paths.count; i++) {
        const char *pattern = paths.entries[i].pattern;
        CT_SCOPED char *as_prefix = ct_format("%s.bin", pattern);
        if (has_splits && hub_is_dataset(pattern))
            hub_add_split(&files, pattern, HUB_QUIET);
        else if (file_list_add(&files, pattern) == CT_NOT_FOUND)
            file_list_add(&files, as_prefix);
    }
    path_list_free(&paths);
    for (int64_t i = 0; i < files.count; i++) {
        CT_SCOPED char *found = files.files[i].url;
        files.files[i].url = true_name(found);
    }
    file_list_sort(&files, 0);
    return files;
}

void selection_warn_of_overlap(const ct_options *options, const selection *chosen) {
    if (chosen->validation || !chosen->separate)
        return;
    file_list training = files_named_by(options, "path", !chosen->token_files);
    file_list held_out = files_named_by(options, "validation", !chosen->token_files);
    for (int64_t t = 0, h = 0; t < training.count && h < held_out.count;) {
        int order = strcmp(training.files[t].url, held_out.files[h].url);
        if (order == 0) {
            ct_warn("[data] path and validation both have %s, so it is not held out",
                    held_out.files[h].url);
            break;
        }
        t += order < 0;
        h += order > 0;
    }
    file_list_free(&training);
    file_list_free(&held_out);
}

ct_status selection_blame(const ct_options *options, const char *key, ct_status status) {
    if (status != CT_NOT_FOUND)
        return status;
    CT_SCOPED char *cause = ct_format("%s", ct_error());
    return ct_option_fail(options, key, "cannot be read: %s", cause);
}

ct_status selection_held_out(const ct_options *options, const selection *chosen, int64_t samples,
                             int64_t *held_out) {
    *held_out = 0;
    if (chosen->split == 0)
        return CT_OK;
    if (samples < 2)
        return ct_option_fail(options, "validation_split", "cannot split a single sample");
    *held_out = ct_min(samples - 1, ct_max(1, (int64_t)((double)samples * chosen->split + 0.5)));
    return CT_OK;
}
