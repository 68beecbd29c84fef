#include "lib/dataset/paths.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char SPACES[] = " \t\n";

void path_list_free(path_list *list) {
    for (int i = 0; i < list->count; i++)
        free(list->entries[i].pattern);
    free(list->entries);
    *list = (path_list){0};
}

/* If a number and then a path start at `text`, returns the path's start; otherwise NULL. */
static const char *after_weight(const char *text, double *weight) {
    if (!*text || !strchr("0123456789.-", *text))
        return NULL;
    char *end;
    double value = strtod(text, &end);
    if (end == text)
        return NULL;
    end += *end == '%';
    const char *path = end + strspn(end, SPACES);
    if (path == end || !*path || *path == ',')
        return NULL;
    *weight = value;
    return path;
}

/* A path ends at a comma. In a weighted list the next weight ends it too, as in Megatron. */
static const char *path_end(const char *path, bool weighted) {
    const char *end = path;
    double unused;
    while (*end && *end != ',' &&
           !(weighted && isspace((unsigned char)*end) && after_weight(end + 1, &unused)))
        end++;
    while (end > path && isspace((unsigned char)end[-1]))
        end--;
    return end;
}

static ct_status read_entry(const ct_options *options, const char *name, const char **cursor,
                            path_list *list) {
    double weight = 0;
    const char *weighted = after_weight(*cursor, &weight), *path = weighted ? weighted : *cursor;
    if (weighted && !(weight > 0 && isfinite(weight)))
        return ct_option_fail(options, name, "has the weight %g; weights must be above 0", weight);
    if (list->count > 0 && (list->entries[0].weight > 0) != (weight > 0))
        return ct_option_fail(options, name, "needs a weight before every path, or before none");
    const char *quote = *path == '"' || *path == '\'' ? strchr(path + 1, *path) : NULL;
    const char *end = quote ? quote : path_end(path, weighted);
    path += quote != NULL;
    *cursor = end + (quote != NULL);
    if (end == path)
        return ct_option_fail(options, name, "has an empty path");
    CT_SCOPED char *typed = ct_format("%.*s", (int)(end - path), path);
    CT_APPEND(list->entries, list->count,
              (path_entry){ct_option_resolve(options, name, typed), weight});
    return CT_OK;
}

/* "a,b.txt" and "2024 notes.txt" mean what they say, if such a file exists. */
static bool take_whole(const ct_options *options, const char *name, path_list *list) {
    const char *text = ct_option_text(options, name);
    if (!strpbrk(text, ", ") || strstr(text, "://"))
        return false;
    char *whole = ct_option_resolve(options, name, text);
    file_list files = {0};
    bool found = file_list_add(&files, whole) == CT_OK;
    file_list_free(&files);
    if (found)
        CT_APPEND(list->entries, list->count, (path_entry){whole, 0});
    else
        free(whole);
    return found;
}

static void record(const ct_options *options, const char *name, const path_list *list) {
    CT_SCOPED char *text = ct_format("%s", "");
    for (int i = 0; i < list->count; i++) {
        const path_entry *entry = &list->entries[i];
        CT_SCOPED char *before = text;
        CT_SCOPED char *weight = ct_format("%.15g ", entry->weight);
        const char *quote = !strpbrk(entry->pattern, ", ") ? ""
                            : strchr(entry->pattern, '"')  ? "'"
                                                           : "\"";
        text = ct_format("%s%s%s%s%s%s", before, i ? ", " : "", entry->weight > 0 ? weight : "",
                         quote, entry->pattern, quote);
    }
    ct_option_record(options, name, text);
}

ct_status path_list_read(const ct_options *options, const char *name, path_list *list) {
    const char *cursor = ct_option_text(options, name);
    *list = (path_list){0};
    if (cursor && take_whole(options, name, list))
        cursor = NULL;
    while (cursor && *(cursor += strspn(cursor, ", \t\n"))) {
        ct_status status = read_entry(options, name, &cursor, list);
        if (status != CT_OK) {
            path_list_free(list);
            return status;
        }
    }
    if (list->count == 0)
        return ct_fail(CT_INVALID, "[data] needs %s: a file, a folder or a glob", name);
    record(options, name, list);
    return CT_OK;
}
