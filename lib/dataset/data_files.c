/* Which files a path to text or chats stands for. */
#include "lib/dataset/hub.h"

#include "lib/common/text.h"

#include <string.h>

bool has_extension(const char *url, const char *extension) {
    static const char *const packings[] = {"", ".gz", ".zst", ".zstd"};
    for (int i = 0; i < CT_COUNT(packings); i++) {
        CT_SCOPED char *suffix = ct_format("%s%s", extension, packings[i]);
        if (text_ends_with_any_case(url, suffix))
            return true;
    }
    return false;
}

bool name_is_csv(const char *url) {
    return has_extension(url, ".csv") || has_extension(url, ".tsv");
}

bool name_is_json(const char *url) {
    return has_extension(url, ".jsonl") || has_extension(url, ".ndjson") ||
           has_extension(url, ".json");
}

bool name_is_parquet(const char *url) { return has_extension(url, ".parquet"); }

static bool lies_in(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static bool is_about_the_data(const char *url) {
    const char *name = text_base_name(url);
    return strncasecmp(name, "README", 6) == 0 || strncasecmp(name, "LICENSE", 7) == 0;
}

/* Among other text, a CSV file is more often an index or a part of some program than the data. */
static void vouch_for_csv(file_list *list, int64_t first) {
    for (int64_t i = first; i < list->count; i++) {
        const char *url = list->files[i].url;
        if (!name_is_csv(url) && !name_is_parquet(url) && !is_about_the_data(url))
            return;
    }
    for (int64_t i = first; i < list->count; i++)
        list->files[i].named |= name_is_csv(list->files[i].url);
}

/* Sorting puts train.parquet just after train.jsonl. */
void file_list_warn_of_twins(const file_list *list, int64_t first) {
    for (int64_t i = first + 1; i < list->count; i++) {
        const found_file *before = &list->files[i - 1];
        const char *url = list->files[i].url;
        if (!text_ends_with_any_case(url, ".parquet"))
            continue;
        size_t stem = strlen(url) - strlen("parquet");
        if (strncmp(before->url, url, stem) == 0 &&
            (before->named || strncmp(before->url + stem, "json", 4) == 0)) {
            ct_warn("both %s and %s are read; if one is a copy, name only the other", before->url,
                    url);
            return;
        }
    }
}

ct_status file_list_find_data(file_list *list, const char *pattern, const char *output) {
    if (hub_is_dataset(pattern))
        return hub_add_split(list, pattern, HUB_WARN);
    int64_t first = list->count;
    CT_TRY(file_list_add(list, pattern));
    for (int64_t i = list->count - 1; output && !lies_in(pattern, output) && i >= first; i--)
        if (lies_in(list->files[i].url, output))
            file_list_remove(list, i);
    if (list->count == first)
        return ct_fail(CT_NOT_FOUND, "found only the run's own output at %s", pattern);
    vouch_for_csv(list, first);
    return CT_OK;
}

ct_status file_list_add_data(file_list *list, const char *pattern, const char *output) {
    int64_t first = list->count;
    CT_TRY(file_list_find_data(list, pattern, output));
    file_list_warn_of_twins(list, first);
    return CT_OK;
}
