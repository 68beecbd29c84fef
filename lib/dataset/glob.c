#include "lib/dataset/paths.h"

#include "lib/common/text.h"

#include <ctrain/storage.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 32 };

ct_status file_exists(const char *url, int64_t *bytes) {
    ct_reader *reader;
    CT_TRY(ct_reader_open(url, &reader));
    if (bytes)
        *bytes = ct_reader_size(reader);
    ct_reader_close(reader);
    return CT_OK;
}

char *path_canonical(const char *path) {
    char *real = ct_is_url(path) ? NULL : realpath(path, NULL);
    return real ? real : ct_format("%s", path);
}

void file_list_remove(file_list *list, int64_t index) {
    free(list->files[index].url);
    memmove(list->files + index, list->files + index + 1,
            (--list->count - index) * sizeof *list->files);
}

void file_list_free(file_list *list) {
    for (int64_t i = 0; i < list->count; i++)
        free(list->files[i].url);
    free(list->files);
    *list = (file_list){0};
}

static int by_url(const void *a, const void *b) {
    return strcmp(((const found_file *)a)->url, ((const found_file *)b)->url);
}

void file_list_sort(file_list *list, int64_t first) {
    if (list->count == first)
        return;
    qsort(list->files + first, list->count - first, sizeof *list->files, by_url);
    int64_t kept = first + 1;
    for (int64_t i = kept; i < list->count; i++) {
        if (by_url(&list->files[kept - 1], &list->files[i]) == 0)
            free(list->files[i].url);
        else
            list->files[kept++] = list->files[i];
    }
    list->count = kept;
}

static ct_status collect_child(void *context, const char *name, int64_t bytes) {
    file_list *children = context;
    CT_APPEND(children->files, children->count, (found_file){ct_format("%s", name), bytes, false});
    return CT_OK;
}

/* `folder` is empty or ends with a slash. A folder that does not exist has no children. */
static ct_status list_children(const char *folder, file_list *children) {
    int length = (int)strlen(folder);
    CT_SCOPED char *url = length ? ct_format("%.*s", length - (length > 1), folder) : NULL;
    ct_status status = ct_storage_list(url ? url : ".", collect_child, children);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status walk(file_list *list, const char *folder, const char *pattern, int depth);

/* `rest` is what the child's own children must match: "" for all of them. */
static ct_status take_child(file_list *list, const char *folder, const found_file *child,
                            const char *rest, int depth) {
    if (child->bytes < 0) {
        CT_SCOPED char *inner = ct_format("%s%s/", folder, child->url);
        return walk(list, inner, rest, depth + 1);
    }
    if (!*rest)
        CT_APPEND(list->files, list->count,
                  (found_file){ct_format("%s%s", folder, child->url), child->bytes, false});
    return CT_OK;
}

static ct_status walk(file_list *list, const char *folder, const char *pattern, int depth) {
    if (depth > DEEPEST)
        return ct_fail(CT_INVALID, "%s is over %d folders deep; does a link point to its parent?",
                       folder, DEEPEST);
    int length = (int)strcspn(pattern, "/");
    CT_SCOPED char *part = length ? ct_format("%.*s", length, pattern) : ct_format("*");
    const char *rest = pattern + length + strspn(pattern + length, "/");
    if (strcmp(part, "**") == 0 && *rest) {
        CT_TRY(walk(list, folder, rest, depth));
        rest = pattern;
    }
    file_list children = {0};
    ct_status status = list_children(folder, &children);
    for (int64_t i = 0; status == CT_OK && i < children.count; i++) {
        const char *name = children.files[i].url;
        if (strcmp(part, name) == 0 || fnmatch(part, name, FNM_PERIOD) == 0)
            status = take_child(list, folder, &children.files[i], rest, depth);
    }
    file_list_free(&children);
    return status;
}

static ct_status add_matches(file_list *list, const char *pattern) {
    const char *start = strpbrk(pattern, "*?[");
    if (!start) {
        CT_SCOPED char *folder =
            ct_format("%s%s", pattern, text_ends_with(pattern, "/") ? "" : "/");
        return walk(list, folder, "", 0);
    }
    while (start > pattern && start[-1] != '/')
        start--;
    CT_SCOPED char *folder = ct_format("%.*s", (int)(start - pattern), pattern);
    return walk(list, folder, start, 0);
}

ct_status file_list_add(file_list *list, const char *pattern) {
    int64_t first = list->count, bytes = 0;
    ct_status status = strchr(pattern, '*') ? CT_NOT_FOUND : file_exists(pattern, &bytes);
    if (status == CT_OK)
        CT_APPEND(list->files, list->count, (found_file){ct_format("%s", pattern), bytes, true});
    if (status != CT_NOT_FOUND)
        return status;
    CT_TRY(add_matches(list, pattern));
    if (list->count == first)
        return ct_fail(CT_NOT_FOUND, "found no file at %s", pattern);
    file_list_sort(list, first);
    return CT_OK;
}
