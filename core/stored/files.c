#include "core/stored/files.h"

#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

static int compare_files(const void *a, const void *b) {
    return strcmp(((const ct_file *)a)->name, ((const ct_file *)b)->name);
}

static ct_status add_file(void *context, const char *name, int64_t bytes) {
    ct_source_files *files = context;
    CT_APPEND(files->files, files->count, (ct_file){ct_format("%s", name), bytes});
    return CT_OK;
}

static ct_file *find_file(const ct_source_files *files, const char *name) {
    return files->count ? bsearch(&(ct_file){(char *)name}, files->files, files->count,
                                  sizeof(ct_file), compare_files)
                        : NULL;
}

ct_status ct_files_list(const char *url, ct_source_files *listing) {
    *listing = (ct_source_files){.url = text_without_slashes(url)};
    CT_TRY(ct_storage_list(listing->url, add_file, listing));
    if (listing->count)
        qsort(listing->files, listing->count, sizeof(ct_file), compare_files);
    return CT_OK;
}

ct_status ct_files_list_any(const char *url, ct_source_files *files, bool *is_file) {
    ct_status status = ct_files_list(url, files);
    *is_file = status == CT_NOT_FOUND;
    if (!*is_file)
        return status;
    CT_SCOPED char *reason = ct_format("%s", ct_error());
    ct_reader *reader;
    status = ct_reader_open(url, &reader);
    if (status != CT_OK)
        return status == CT_NOT_FOUND ? ct_fail(CT_INVALID, "%s", reason) : status;
    char *slash = strrchr(files->url, '/');
    add_file(files, slash ? slash + 1 : files->url, ct_reader_size(reader));
    ct_reader_close(reader);
    if (slash)
        *slash = 0;
    else
        memcpy(files->url, ".", 2);
    return CT_OK;
}

/* Keeps the files that the manifest lists, and requires those that hold tensors. */
static ct_status follow_manifest(ct_source_files *files) {
    CT_TRY(ct_manifest_read(files->url, &files->manifest));
    const char *name;
    json_t *entry;
    json_object_foreach (files->manifest.files, name, entry) {
        const ct_file *file = find_file(files, name);
        int64_t bytes = json_integer_value(json_object_get(entry, "bytes"));
        if (json_is_true(json_object_get(entry, "companion")))
            continue;
        if (!file)
            return ct_fail(CT_INVALID, "%s/%s is missing", files->url, name);
        /* A hub's listing may not know the sizes. */
        if (file->bytes != bytes && (file->bytes || !ct_is_url(files->url)))
            return ct_fail(CT_INVALID, "%s/%s is %s: it has %lld bytes, and should have %lld",
                           files->url, name, file->bytes < bytes ? "truncated" : "damaged",
                           (long long)file->bytes, (long long)bytes);
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < files->count; i++)
        if (json_object_get(files->manifest.files, files->files[i].name))
            files->files[kept++] = files->files[i];
        else
            free(files->files[i].name);
    files->count = kept;
    return CT_OK;
}

ct_status ct_files_find(const char *url, const char *model_config, ct_source_files *files) {
    bool is_file;
    CT_TRY(ct_files_list_any(url, files, &is_file));
    files->readers = ct_reader_pool_create();
    if (!is_file && ct_files_have(files, CT_MANIFEST_NAME))
        CT_TRY(follow_manifest(files));
    else if (ct_files_have(files, CT_UNFINISHED_NAME))
        return ct_fail(CT_INVALID, "%s is from a save that never finished: it has no %s", url,
                       CT_MANIFEST_NAME);
    model_config = model_config ? model_config : files->manifest.model_config;
    if (model_config) {
        files->model_config = ct_format("%s", model_config);
        return CT_OK;
    }
    CT_SCOPED char *beside = ct_format("%s/config.json", files->url);
    ct_status status = ct_storage_read(beside, &files->model_config, NULL);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

void ct_files_free(ct_source_files *files) {
    ct_reader_pool_destroy(files->readers);
    for (int32_t i = 0; i < files->count; i++)
        free(files->files[i].name);
    ct_manifest_free(&files->manifest);
    free(files->files);
    free(files->model_config);
    free(files->url);
    *files = (ct_source_files){0};
}

const char *ct_files_url(const ct_source_files *files) { return files->url; }
int32_t ct_files_count(const ct_source_files *files) { return files->count; }
const char *ct_files_model_config(const ct_source_files *files) { return files->model_config; }
bool ct_files_have(const ct_source_files *files, const char *name) {
    return find_file(files, name);
}

const char *ct_files_name(const ct_source_files *files, int32_t index) {
    return files->files[index].name;
}

ct_status ct_files_open(ct_source_files *files, const char *name, ct_reader **reader) {
    CT_SCOPED char *url = ct_format("%s/%s", files->url, name);
    ct_file *file = find_file(files, name);
    if (!file)
        return ct_fail(CT_NOT_FOUND, "%s is missing", url);
    if (!file->reader)
        CT_TRY(ct_checksum_reader_open(
            files->readers, url, json_object_get(files->manifest.files, name), &file->reader));
    *reader = file->reader;
    return CT_OK;
}

const char *ct_files_highest_step(const ct_source_files *files) {
    const char *highest = NULL;
    for (int32_t i = 0; i < files->count; i++) {
        const char *name = files->files[i].name;
        if (files->files[i].bytes < 0 && !name[strspn(name, "0123456789")] &&
            (!highest || strtod(name, NULL) > strtod(highest, NULL)))
            highest = name;
    }
    return highest;
}
