/* From a data set's URL to its subset, its split and the split's files. */
#include "lib/dataset/hub.h"

#include "lib/common/buffer.h"
#include "lib/common/json.h"
#include "lib/common/text.h"
#include "lib/dataset/changes.h"

#define PREFIX "hf://datasets/"
/* The branch on which the Hub keeps a copy in Parquet, as SUBSET/SPLIT/0000.parquet. */
#define CONVERTED "@refs%2Fconvert%2Fparquet"

enum { LONGEST_NAME_LIST = 600 };

typedef struct hub_dataset {
    char *root;           /* the repository's URL */
    char *subset, *split; /* as asked for, or NULL */
    file_list files;      /* from the root */
    json_t *configs;      /* the subsets, as a card lists them */
    bool warns;
} hub_dataset;

/* ---- The URL ---- */

/* What follows OWNER/NAME@REVISION. */
static const char *after_repository(const char *url) {
    const char *rest = url + strlen(PREFIX);
    rest += strcspn(rest, "/?");
    return *rest == '/' ? rest + 1 + strcspn(rest + 1, "/?") : rest;
}

bool hub_is_dataset(const char *url) {
    if (!text_starts_with(url, PREFIX))
        return false;
    const char *rest = after_repository(url), *path = rest + strspn(rest, "/");
    /* After a slash, a question mark may start a glob. */
    return !*path || (*path == '?' && (path == rest || strchr(path, '=')));
}

static ct_status parse_url(const char *url, hub_dataset *self) {
    const char *rest = after_repository(url);
    self->root = ct_format("%.*s", (int)(rest - url), url);
    CT_SCOPED char *query = text_copy(rest + strspn(rest, "/?"));
    for (char *left = *query ? query : NULL, *value; (value = strsep(&left, "&"));) {
        const char *key = strsep(&value, "=");
        char **choice = strcmp(key, "split") == 0    ? &self->split
                        : strcmp(key, "subset") == 0 ? &self->subset
                                                     : NULL;
        if (!choice || *choice || !value || !*value || strchr(value, '='))
            return ct_fail(CT_NOT_FOUND,
                           "write %s?split=NAME, ?subset=NAME or ?subset=NAME&split=NAME",
                           self->root);
        *choice = text_copy(value);
    }
    return CT_OK;
}

/* ---- The repository ---- */

static ct_status list_files(hub_dataset *self) {
    CT_SCOPED char *everything = ct_format("%s/**", self->root);
    CT_TRY(file_list_add(&self->files, everything));
    size_t skipped = strlen(self->root) + 1;
    for (int64_t i = 0; i < self->files.count; i++) {
        char *url = self->files.files[i].url;
        memmove(url, url + skipped, strlen(url + skipped) + 1);
    }
    return CT_OK;
}

/* The last of `array` if its `key` is `name`, and otherwise a new last one of that name. */
static json_t *last_named(json_t *array, const char *key, const char *name) {
    json_t *last = json_array_get(array, json_array_size(array) - 1);
    if (last && strcmp(member_text(last, key), name) == 0)
        return last;
    last = json_pack("{ss}", key, name);
    json_array_append_new(array, last);
    return last;
}

/* The card that the converted branch would have. */
static json_t *converted_configs(const file_list *files) {
    json_t *configs = json_array();
    for (int64_t i = 0; i < files->count; i++) {
        CT_SCOPED char *path = text_copy(files->files[i].url);
        char *rest = path;
        const char *subset = strsep(&rest, "/"), *split = strsep(&rest, "/");
        if (!rest)
            continue;
        json_t *config = last_named(configs, "config_name", subset);
        if (!json_object_get(config, "data_files"))
            json_object_set_new(config, "data_files", json_array());
        json_object_set_new(last_named(json_object_get(config, "data_files"), "split", split),
                            "path", json_sprintf("%s/%s/*.parquet", subset, split));
    }
    return configs;
}

/* Old data sets are built by a script, NAME.py, from files that may be anywhere. */
static ct_status refuse_script(const hub_dataset *self) {
    int length = (int)strcspn(self->root, "@");
    const char *name = strrchr(self->root, '/') + 1;
    CT_SCOPED char *script = ct_format("%.*s.py", (int)strcspn(name, "@"), name);
    for (int64_t i = 0; i < self->files.count; i++)
        if (strcmp(self->files.files[i].url, script) == 0)
            return ct_fail(CT_NOT_FOUND,
                           "%s is built by the script %s, which ctrain does not run; name its "
                           "files, or try the Hub's copy, %.*s%s",
                           self->root, script, length, self->root, CONVERTED);
    return CT_OK;
}

static ct_status find_configs(hub_dataset *self) {
    if (text_ends_with_any_case(self->root, CONVERTED)) {
        self->configs = converted_configs(&self->files);
    } else {
        ct_status status = hub_read_configs(self->root, &self->configs);
        if (status == CT_INVALID)
            return ct_fail(CT_NOT_FOUND, "%s; name the files, as in %s/data/train-*", ct_error(),
                           self->root);
        CT_TRY(status);
    }
    /* Old cards list bare names, which say nothing of the files. */
    if (json_is_object(json_array_get(self->configs, 0)))
        return CT_OK;
    json_decref(self->configs);
    self->configs = json_pack("[{ss}]", "config_name", "default");
    return refuse_script(self);
}

/* ---- Choosing ---- */

/* The keys, for a message. The caller frees it. */
static char *list_names(json_t *named) {
    text_buffer names = {0};
    size_t left = json_object_size(named);
    for (void *at = json_object_iter(named); at && names.length < LONGEST_NAME_LIST;
         at = json_object_iter_next(named, at), left--) {
        text_add(&names, names.length ? ", " : "");
        text_add(&names, json_object_iter_key(at));
    }
    CT_SCOPED char *more = left > 0 ? ct_format(" and %zu more", left) : text_copy("");
    text_add(&names, more);
    return names.bytes;
}

static bool is_default(const char *name, const json_t *config) {
    const char *mark = member_text(config, "default");
    return strcmp(name, "default") == 0 ||
           (mark && (strcasecmp(mark, "true") == 0 || strcasecmp(mark, "yes") == 0));
}

static ct_status choose_subset(const hub_dataset *self, json_t **chosen) {
    json_auto_t *subsets = json_object();
    int fitting = 0;
    for (size_t i = 0; i < json_array_size(self->configs); i++) {
        json_t *config = json_array_get(self->configs, i);
        const char *name =
            member_text(config, "config_name") ? member_text(config, "config_name") : "default";
        json_object_set(subsets, name, config);
        if (self->subset ? strcmp(name, self->subset) == 0
                         : json_array_size(self->configs) == 1 || is_default(name, config)) {
            *chosen = config;
            fitting++;
        }
    }
    if (fitting == 1 || (fitting > 1 && self->subset))
        return CT_OK;
    CT_SCOPED char *names = list_names(subsets);
    if (self->subset)
        return ct_fail(CT_NOT_FOUND, "%s has no subset \"%s\"; it has %s", self->root, self->subset,
                       names);
    return ct_fail(CT_NOT_FOUND, "%s has several subsets; add ?subset=NAME, with one of %s",
                   self->root, names);
}

/* The others are options for the datasets library's readers, which may drop or rename things. */
static void warn_of_other_keys(const hub_dataset *self, json_t *config) {
    static const char *const harmless[] = {"config_name", "data_files", "data_dir",
                                           "default",     "features",   "description",
                                           "version",     "sep",        "delimiter"};
    json_auto_t *others = json_copy(config);
    for (int i = 0; i < CT_COUNT(harmless); i++)
        json_object_del(others, harmless[i]);
    CT_SCOPED char *names = list_names(others);
    if (*names && self->warns)
        ct_warn("the card of %s sets %s, which ctrain ignores; check the samples with "
                "`ctrain preview`",
                self->root, names);
}

static json_t *as_list(json_t *value) {
    return json_is_array(value) ? json_incref(value) : json_pack("[O?]", value);
}

/* {SPLIT: [PATTERN, ...]}. data_files is a pattern, a list of them, or a list of splits. */
static json_t *splits_of(const hub_dataset *self, const json_t *config, const char *folder) {
    json_t *given = json_object_get(config, "data_files");
    if (!given)
        return hub_splits_by_name(&self->files, folder);
    if (!json_is_object(json_array_get(given, 0)))
        return json_pack("{so}", "train", as_list(given));
    json_t *splits = json_object();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *split = json_array_get(given, i);
        json_object_set_new(splits, member_text(split, "split"),
                            as_list(json_object_get(split, "path")));
    }
    return splits;
}

/* As in the datasets library, one glob of several may match nothing, but a file must be there. */
static ct_status match_split(const hub_dataset *self, const char *folder, const json_t *patterns,
                             file_list *found) {
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        if (!pattern)
            return ct_fail(CT_NOT_FOUND, "the card of %s has data_files that are not paths",
                           self->root);
        int64_t before = found->count;
        hub_match(&self->files, folder, pattern, found);
        bool last = i + 1 == json_array_size(patterns);
        if (found->count == before && (!strpbrk(pattern, "*?[") || (last && before == 0)))
            return ct_fail(CT_NOT_FOUND, "%s has no data file at %s%s, which its card names",
                           self->root, folder, pattern);
    }
    return found->count > 0 ? CT_OK
                            : ct_fail(CT_NOT_FOUND, "the card of %s names no files", self->root);
}

/* Empty, or with a slash at its end. The caller frees it. */
static char *folder_of(const json_t *config) {
    const char *given = member_text(config, "data_dir") ? member_text(config, "data_dir") : "";
    given += strncmp(given, "./", 2) == 0 ? 2 : 0;
    CT_SCOPED char *folder = text_without_slashes(strcmp(given, ".") == 0 ? "" : given);
    return ct_format("%s%s", folder, *folder ? "/" : "");
}

static ct_status find_split(const hub_dataset *self, file_list *found) {
    json_t *config = NULL;
    CT_TRY(choose_subset(self, &config));
    CT_SCOPED char *folder = folder_of(config);
    json_auto_t *splits = splits_of(self, config, folder);
    if (json_object_size(splits) == 0)
        return ct_fail(CT_NOT_FOUND, "%s/%s has no Parquet, JSON, CSV or .txt files", self->root,
                       folder);
    const char *split = self->split ? self->split : "train";
    if (!json_object_get(splits, split)) {
        CT_SCOPED char *names = list_names(splits);
        return ct_fail(CT_NOT_FOUND, "%s has no split \"%s\"%s%s; choose with split=NAME among %s",
                       self->root, split, self->subset ? " in the subset " : "",
                       self->subset ? self->subset : "", names);
    }
    CT_TRY(match_split(self, folder, json_object_get(splits, split), found));
    warn_of_other_keys(self, config);
    CT_SCOPED char *other = hub_keep_one_kind(found);
    if (other && self->warns)
        ct_warn("the %s split of %s has files of several kinds; those like %s are read, and those "
                "like %s are not",
                split, self->root, found->files[0].url, other);
    return CT_OK;
}

/* ---- A bare path, which may be meant as all of the data set ---- */

static void drop_subset(const hub_dataset *self, const json_t *config, file_list *files) {
    CT_SCOPED char *folder = folder_of(config);
    json_auto_t *splits = splits_of(self, config, folder);
    for (void *at = json_object_iter(splits); at; at = json_object_iter_next(splits, at)) {
        const json_t *patterns = json_object_iter_value(at);
        for (size_t i = 0; i < json_array_size(patterns); i++)
            if (json_is_string(json_array_get(patterns, i)))
                hub_keep_unmatched(files, folder, json_string_value(json_array_get(patterns, i)));
    }
}

static void warn_of_strays(const hub_dataset *self) {
    file_list strays = {0};
    hub_match(&self->files, "", "**", &strays);
    for (size_t i = 0; i < json_array_size(self->configs); i++)
        drop_subset(self, json_array_get(self->configs, i), &strays);
    if (strays.count > 0)
        ct_warn("%s has %lld data file%s in no split, such as %s; only its train split is read, so "
                "name any others that you want, as in %s/%s",
                self->root, (long long)strays.count, strays.count == 1 ? "" : "s",
                strays.files[0].url, self->root, strays.files[0].url);
    file_list_free(&strays);
}

/* Whether `found` is all the data set's files in their order, or all its JSON files. */
static bool is_everything(const hub_dataset *self, const file_list *found, bool only_json) {
    int64_t next = 0;
    for (int64_t i = 0; i < self->files.count; i++) {
        const char *url = self->files.files[i].url;
        if (only_json && !name_is_json(url))
            continue;
        if (next == found->count || strcmp(url, found->files[next++].url) != 0)
            return false;
    }
    return next == found->count;
}

static ct_status resolve(hub_dataset *self, const char *url, file_list *found) {
    CT_TRY(parse_url(url, self));
    CT_TRY(list_files(self));
    CT_TRY(find_configs(self));
    CT_TRY(find_split(self, found));
    if (self->split || self->subset)
        return CT_OK;
    if (self->warns)
        warn_of_strays(self);
    found->changes = (is_everything(self, found, false) ? 0 : CHANGE_HUB_FILES) |
                     (is_everything(self, found, true) ? 0 : CHANGE_HUB_JSON);
    return CT_OK;
}

ct_status hub_add_split(file_list *list, const char *url, hub_warnings warnings) {
    hub_dataset self = {.warns = warnings == HUB_WARN};
    file_list found = {0};
    ct_status status = resolve(&self, url, &found);
    for (int64_t i = 0; status == CT_OK && i < found.count; i++)
        CT_APPEND(list->files, list->count,
                  (found_file){.url = ct_format("%s/%s", self.root, found.files[i].url),
                               .bytes = found.files[i].bytes,
                               .named = true});
    list->changes |= found.changes;
    file_list_free(&found);
    file_list_free(&self.files);
    json_decref(self.configs);
    free(self.root);
    free(self.subset);
    free(self.split);
    return status;
}
