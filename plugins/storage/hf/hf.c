/* hf://[datasets/]OWNER/NAME[@REVISION][/PATH]: the settings, the URLs and the vtable. */
#include "hf.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const ct_option options_table[] = {
    {"retries", CT_OPTION_INT, "5", "How often in a row a failed request is tried again.", 0, 100},
    {"timeout", CT_OPTION_SECONDS, "30", "How long a connection may stay silent.", 1, 86400},
    {0},
};

/* ---- Hugging Face's variables ---- */

static char *path_from(const char *text) {
    const char *home = text_from_environment("HOME");
    return home && strncmp(text, "~/", 2) == 0 ? ct_format("%s%s", home, text + 1)
                                               : ct_format("%s", text);
}

/* The path that `variable` gives, or else `name` in Hugging Face's home folder. */
static char *home_path(const char *variable, const char *name) {
    if (text_from_environment(variable))
        return path_from(text_from_environment(variable));
    const char *home = text_from_environment("HF_HOME"),
               *caches = text_from_environment("XDG_CACHE_HOME");
    CT_SCOPED char *path = home
                               ? ct_format("%s/%s", home, name)
                               : ct_format("%s/huggingface/%s", caches ? caches : "~/.cache", name);
    return path_from(path);
}

static bool is_set(const char *variable) {
    const char *value = text_from_environment(variable);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

static ct_status find_token(hub_client *hub) {
    CT_SCOPED char *path = home_path("HF_TOKEN_PATH", "token");
    CT_SCOPED char *token = NULL;
    size_t room = 0;
    const char *source = text_from_environment("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    if (text_from_environment(source)) {
        token = ct_format("%s", text_from_environment(source));
    } else {
        source = path;
        hub->token_is_stored = true;
        FILE *file = fopen(path, "re");
        bool found = file && getline(&token, &room, file) > 0;
        if (file)
            fclose(file);
        if (!found)
            return CT_OK;
    }
    char *start = token + strspn(token, " \t\r\n"), *end = start + strlen(start);
    while (end > start && strchr(" \t\r\n", end[-1]))
        *--end = '\0';
    if (!http_is_word(start))
        return ct_fail(CT_INVALID, "%s holds something other than one token", source);
    hub->authorization = *start ? ct_format("Authorization: Bearer %s", start) : NULL;
    return CT_OK;
}

static void free_repository(hub_repository *repository) {
    hub_forget(repository);
    free(repository->name);
    free(repository->revision);
    free(repository->cache_name);
    free(repository->folder);
    free(repository);
}

static void hf_close(void *self) {
    hub_client *hub = self;
    for (int i = 0; i < hub->repository_count; i++)
        free_repository(hub->repositories[i]);
    http_client_destroy(hub->http);
    pthread_mutex_destroy(&hub->lock);
    free(hub->repositories);
    free(hub->endpoint);
    free(hub->cache);
    free(hub->authorization);
    free(hub);
}

static ct_status configure(hub_client *hub, const ct_options *options) {
    const char *endpoint = text_from_environment("HF_ENDPOINT");
    CT_TRY(http_endpoint(endpoint ? endpoint : "https://huggingface.co", "HF_ENDPOINT",
                         &hub->endpoint));
    hub->cache = home_path(
        text_from_environment("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE", "hub");
    if (hub->cache[0] == '~')
        return ct_fail(CT_INVALID, "set HF_HOME or HOME, to say where downloads are kept");
    hub->offline = is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE");
    hub->retries = (int)ct_option_int(options, "retries");
    CT_TRY(find_token(hub));
    return http_client_create(ct_option_real(options, "timeout"), NULL, &hub->http);
}

static ct_status hf_open(const ct_options *options, void **self) {
    hub_client *hub = ct_allocate(1, sizeof *hub);
    pthread_mutex_init(&hub->lock, NULL);
    ct_status status = configure(hub, options);
    if (status == CT_OK)
        *self = hub;
    else
        hf_close(hub);
    return status;
}

/* ---- URLs ---- */

/* A revision with slashes is written refs%2Fpr%2F1. */
static char *decode_revision(char *text) {
    for (char *slash; (slash = strcasestr(text, "%2F"));) {
        *slash = '/';
        memmove(slash + 1, slash + 3, strlen(slash + 3) + 1);
    }
    return http_clean_path(text);
}

static ct_status parse_url(const hub_client *hub, const char *url, hub_repository *repository,
                           char **path) {
    const char *rest = ct_is_url(url) ? strstr(url, "://") + 3 : "";
    repository->is_dataset = strncmp(rest, "datasets/", 9) == 0;
    rest += repository->is_dataset ? 9 : 0;
    char owner[97], name[97];
    int length = 0;
    if (sscanf(rest, "%96[A-Za-z0-9_.-]/%96[A-Za-z0-9_.-]%n", owner, name, &length) != 2 ||
        owner[0] == '.' || name[0] == '.' || !strchr("@/", rest[length]))
        return ct_fail(CT_INVALID, "write hf://OWNER/NAME, or hf://OWNER/NAME@REVISION");
    rest += length;
    length = (int)strcspn(rest, "/");
    CT_SCOPED char *revision = length ? ct_format("%.*s", length - 1, rest + 1) : ct_format("main");
    repository->revision = decode_revision(revision);
    *path = http_clean_path(rest + length);
    if (!*path || !repository->revision || !*repository->revision)
        return ct_fail(CT_INVALID, "neither the revision nor the path may be empty or hold \"..\"");
    repository->name = ct_format("%s/%s", owner, name);
    repository->cache_name =
        ct_format("%s--%s--%s", repository->is_dataset ? "datasets" : "models", owner, name);
    repository->folder = ct_format("%s/%s", hub->cache, repository->cache_name);
    return CT_OK;
}

/* Takes `parsed`, and returns the one that the process keeps. */
static hub_repository *remember(hub_client *hub, hub_repository *parsed) {
    for (int i = 0; i < hub->repository_count; i++) {
        hub_repository *known = hub->repositories[i];
        if (strcmp(known->folder, parsed->folder) == 0 &&
            strcmp(known->revision, parsed->revision) == 0) {
            free_repository(parsed);
            return known;
        }
    }
    CT_APPEND(hub->repositories, hub->repository_count, parsed);
    return parsed;
}

/* The resolved repository of a URL, and the path within it, which the caller frees. */
static ct_status locate(hub_client *hub, const char *url, hub_repository **found, char **path) {
    hub_repository *parsed = ct_allocate(1, sizeof *parsed);
    ct_status status = parse_url(hub, url, parsed, path);
    if (status != CT_OK) {
        free_repository(parsed);
        return status;
    }
    pthread_mutex_lock(&hub->lock);
    *found = remember(hub, parsed);
    if ((*found)->knowledge == HUB_UNRESOLVED)
        status = hub_resolve(hub, *found);
    pthread_mutex_unlock(&hub->lock);
    return status;
}

/* ---- The vtable ---- */

static ct_status hf_local_path(void *self, const char *url, char **local) {
    hub_repository *repository = NULL;
    CT_SCOPED char *path = NULL;
    ct_status status = locate(self, url, &repository, &path);
    if (status == CT_OK && !*path)
        return ct_fail(CT_NOT_FOUND, "%s is a repository, not a file", url);
    if (status == CT_OK)
        status = hub_fetch(self, repository, path, local);
    return status == CT_OK ? CT_OK : ct_fail_in(status, "%s", url);
}

static ct_status hf_open_reader(void *self, const char *url, void **opened, int64_t *bytes) {
    CT_SCOPED char *local = NULL;
    ct_reader *reader;
    CT_TRY(hf_local_path(self, url, &local));
    CT_TRY(ct_reader_open(local, &reader));
    *bytes = ct_reader_size(reader);
    *opened = reader;
    return CT_OK;
}

static ct_status hf_read(void *reader, int64_t offset, void *to, int64_t bytes) {
    return ct_reader_read(reader, offset, to, bytes);
}

static void hf_close_reader(void *reader) { ct_reader_close(reader); }

/* Whether file `index` is the first under the folder that its first `length` characters name. */
static bool is_first_in_folder(const hub_repository *repository, int index, size_t length) {
    for (int i = index - 1; i >= 0; i--)
        if (strncmp(repository->files[i].path, repository->files[index].path, length) == 0)
            return false;
    return true;
}

static ct_status list_known(const hub_repository *repository, const char *url, const char *folder,
                            ct_entry_visitor visit, void *context) {
    CT_SCOPED char *prefix = ct_format("%s%s", folder, *folder ? "/" : "");
    bool exists = !*folder;
    for (int i = 0; i < repository->file_count; i++) {
        const hub_file *file = &repository->files[i];
        if (!text_starts_with(file->path, prefix))
            continue;
        exists = true;
        const char *child = file->path + strlen(prefix), *slash = strchr(child, '/');
        CT_SCOPED char *name = ct_format("%.*s", (int)strcspn(child, "/"), child);
        if (!slash || is_first_in_folder(repository, i, slash + 1 - file->path))
            CT_TRY(visit(context, name, slash ? -1 : file->bytes));
    }
    return exists ? CT_OK : ct_fail(CT_NOT_FOUND, "%s: the repository has no such folder", url);
}

static ct_status hf_list(void *self, const char *url, ct_entry_visitor visit, void *context) {
    hub_repository *repository = NULL;
    CT_SCOPED char *path = NULL;
    ct_status status = locate(self, url, &repository, &path);
    if (status != CT_OK)
        return ct_fail_in(status, "%s", url);
    if (repository->is_dataset && repository->knowledge == HUB_PROBED)
        return ct_fail(CT_INVALID, "%s is not a file, and %s lists no folders; name each file", url,
                       ((hub_client *)self)->endpoint);
    if (repository->knowledge != HUB_OFFLINE || repository->file_count > 0)
        return list_known(repository, url, path, visit, context);
    CT_SCOPED char *snapshot = hub_snapshot_path(repository, path);
    status = ct_storage_list(snapshot, visit, context);
    return status == CT_NOT_FOUND ? ct_fail_in(status, "%s", url) : status;
}

static char *hf_versions(void *self) {
    hub_client *hub = self;
    text_buffer lines = {0};
    pthread_mutex_lock(&hub->lock);
    for (int i = 0; i < hub->repository_count; i++) {
        const hub_repository *r = hub->repositories[i];
        if (!r->commit)
            continue;
        CT_SCOPED char *line = ct_format("hf://%s%s@%s %s\n", r->is_dataset ? "datasets/" : "",
                                         r->name, r->revision, r->commit);
        text_add(&lines, line);
    }
    pthread_mutex_unlock(&hub->lock);
    return lines.bytes;
}

static const ct_storage_ops ops = {
    .size = sizeof ops,
    .open = hf_open,
    .close = hf_close,
    .open_reader = hf_open_reader,
    .read = hf_read,
    .close_reader = hf_close_reader,
    .list = hf_list,
    .local_path = hf_local_path,
    .versions = hf_versions,
};

CT_PLUGIN(.kind = CT_KIND_STORAGE, .name = "hf", .version = PACKAGE_VERSION,
          .summary = "The Hugging Face Hub, read only: hf://owner/name[@revision]",
          .options = options_table, .ops = &ops)
