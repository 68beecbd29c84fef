/* What the names of a data set's files say: which hold data, and which split each belongs to. */
#include "lib/common/text.h"
#include "lib/dataset/hub.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* ---- Kinds of file ---- */

/* The earlier wins a tie. ctrain cannot read them all, but must not take a split of Arrow files or
 * archives for the JSON file that lies beside them. */
static const char *const kinds[][3] = {
    {"parquet"}, {"arrow"}, {"jsonl", "json", "ndjson"}, {"csv", "tsv"}, {"zip"}, {"txt"}, {"tar"},
};
enum { KINDS = CT_COUNT(kinds) };

/* By any of its extensions, as in train.json.gz; KINDS if none is known. */
static int kind_of(const char *path) {
    CT_SCOPED char *dotted = ct_format("%s.", text_base_name(path));
    for (int kind = 0; kind < KINDS; kind++) {
        for (int i = 0; i < CT_COUNT(kinds[kind]) && kinds[kind][i]; i++) {
            CT_SCOPED char *extension = ct_format(".%s.", kinds[kind][i]);
            if (strstr(dotted, extension))
                return kind;
        }
    }
    return KINDS;
}

char *hub_keep_one_kind(file_list *files) {
    int64_t counts[KINDS + 1] = {0};
    for (int64_t i = 0; i < files->count; i++)
        counts[kind_of(files->files[i].url)]++;
    int commonest = 0;
    for (int kind = 1; kind < KINDS; kind++)
        if (counts[kind] > counts[commonest])
            commonest = kind;
    char *other = NULL;
    for (int64_t i = files->count - 1; i >= 0; i--) {
        if (kind_of(files->files[i].url) == commonest)
            continue;
        free(other);
        other = text_copy(files->files[i].url);
        file_list_remove(files, i);
    }
    return other;
}

/* ---- Patterns ---- */

/* Takes one part of a pattern. `reached` marks the offsets in the path at which the earlier parts
 * may have ended, and then those at which this one may. Returns whether there is any. */
static bool advance(const char *part, const char *path, bool *reached) {
    bool spans = strcmp(part, "**") == 0, arrives = false, any = false;
    for (size_t at = 0, length;; at += length + 1) {
        length = strcspn(path + at, "/");
        bool starts = reached[at] || (spans && arrives);
        reached[at] = spans ? starts : arrives;
        any |= reached[at];
        if (!path[at + length])
            return any;
        arrives = starts && (strncmp(path + at, "__", 2) != 0 || strncmp(part, "__", 2) == 0);
        if (arrives && !spans) {
            CT_SCOPED char *folder = ct_format("%.*s", (int)length, path + at);
            arrives = fnmatch(part, folder, 0) == 0;
        }
    }
}

/* A glob in which a whole part of ** spans folders. Only a part that starts so matches a folder
 * such as __pycache__. It never backtracks, which would take exponential time over many **. */
static bool matches(const char *pattern, const char *path) {
    CT_SCOPED char *parts = text_copy(pattern);
    CT_SCOPED bool *reached = ct_allocate((int64_t)strlen(path) + 1, sizeof *reached);
    reached[0] = true;
    char *last = parts;
    while (strchr(last, '/'))
        if (!advance(strsep(&last, "/"), path, reached))
            return false;
    if (strcmp(last, "**") == 0)
        advance(last, path, reached);
    return reached[text_base_name(path) - path] && fnmatch(last, text_base_name(path), 0) == 0;
}

static bool describes_repository(const char *path) {
    static const char *const names[] = {"config.json", "dataset_info.json", "dataset_infos.json",
                                        "dataset_dict.json", "dummy_data.zip"};
    for (int i = 0; i < CT_COUNT(names); i++)
        if (strcmp(text_base_name(path), names[i]) == 0)
            return true;
    return false;
}

static bool takes(const char *folder, const char *pattern, const char *path) {
    return text_starts_with(path, folder) && matches(pattern, path + strlen(folder)) &&
           kind_of(path) < KINDS &&
           (!describes_repository(path) ||
            strcmp(text_base_name(path), text_base_name(pattern)) == 0);
}

void hub_match(const file_list *files, const char *folder, const char *pattern, file_list *found) {
    while (strncmp(pattern, "./", 2) == 0)
        pattern += 2;
    int64_t earlier = found->count;
    for (int64_t i = 0; i < files->count; i++) {
        const found_file *file = &files->files[i];
        bool wanted = takes(folder, pattern, file->url);
        for (int64_t j = 0; wanted && j < earlier; j++)
            wanted = strcmp(found->files[j].url, file->url) != 0;
        if (wanted)
            CT_APPEND(found->files, found->count,
                      (found_file){.url = text_copy(file->url), .bytes = file->bytes});
    }
}

void hub_keep_unmatched(file_list *files, const char *folder, const char *pattern) {
    while (strncmp(pattern, "./", 2) == 0)
        pattern += 2;
    int64_t kept = 0;
    for (int64_t i = 0; i < files->count; i++) {
        if (takes(folder, pattern, files->files[i].url))
            free(files->files[i].url);
        else
            files->files[kept++] = files->files[i];
    }
    files->count = kept;
}

/* ---- Splits ---- */

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD "-" FIVE_DIGITS "-of-" FIVE_DIGITS "*.*"
#define APART "[-._ 0-9]" /* what may stand beside a word */

/* data/SPLIT-00000-of-00002.parquet, for a split of any name. */
static void add_sharded(const file_list *files, const char *folder, json_t *splits) {
    for (int64_t i = 0; i < files->count; i++) {
        if (!takes(folder, "data/?*" SHARD, files->files[i].url))
            continue;
        const char *name = text_base_name(files->files[i].url), *end = name + 1;
        while (fnmatch(SHARD, end, 0) != 0)
            end++;
        CT_SCOPED char *split = ct_format("%.*s", (int)(end - name), name);
        json_object_set_new(splits, split, json_pack("[s++]", "data/", split, SHARD));
    }
}

static const struct {
    const char *split, *words[4];
} keywords[] = {
    {"train", {"train", "training"}},
    {"validation", {"validation", "valid", "dev", "val"}},
    {"test", {"test", "testing", "eval", "evaluation"}},
};

typedef struct surroundings {
    const char *before, *after;
} surroundings;

static const surroundings in_folder_name[] = {{"**/", "/**"},
                                              {"**/", APART "*/**"},
                                              {"**/*" APART, "/**"},
                                              {"**/*" APART, APART "*/**"},
                                              {0}};
static const surroundings in_file_name[] = {{"**/", APART "*"}, {"**/*" APART, APART "*"}, {0}};

static void add_if_used(const file_list *files, const char *folder, const char *split,
                        const char *pattern, json_t *splits) {
    int64_t i = 0;
    while (i < files->count && !takes(folder, pattern, files->files[i].url))
        i++;
    if (i == files->count)
        return;
    if (!json_object_get(splits, split))
        json_object_set_new(splits, split, json_array());
    json_array_append_new(json_object_get(splits, split), json_string(pattern));
}

static void add_by_keyword(const file_list *files, const char *folder, const surroundings *places,
                           json_t *splits) {
    for (int i = 0; i < CT_COUNT(keywords); i++) {
        const char *const *words = keywords[i].words;
        for (int j = 0; j < CT_COUNT(keywords[i].words) && words[j]; j++) {
            for (const surroundings *place = places; place->before; place++) {
                CT_SCOPED char *pattern =
                    ct_format("%s%s%s", place->before, words[j], place->after);
                add_if_used(files, folder, keywords[i].split, pattern, splits);
            }
        }
    }
}

json_t *hub_splits_by_name(const file_list *files, const char *folder) {
    json_t *splits = json_object();
    add_sharded(files, folder, splits);
    if (json_object_size(splits) == 0)
        add_by_keyword(files, folder, in_folder_name, splits);
    if (json_object_size(splits) == 0)
        add_by_keyword(files, folder, in_file_name, splits);
    if (json_object_size(splits) == 0)
        add_if_used(files, folder, "train", "**", splits);
    return splits;
}
