/* The API's answers, kept in the cache. The Hub allows an address or an account some hundreds of
 * calls in five minutes, which the ranks of one job could use up by themselves. */
#include "hf.h"

#include "lib/common/folders.h"
#include "lib/common/lock.h"
#include "lib/common/text.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A launch's name could come round again, as when a cluster's job ids start over. */
enum { AGREEMENT_SECONDS = 3600 };

/* ---- A commit's files, which never change: {"files": {PATH: {"size": BYTES}}} ---- */

static char *listing_path(const hub_repository *repository, const char *commit) {
    return ct_format("%s/listings/%s.json", repository->folder, commit);
}

bool hub_has_listing(const hub_repository *repository, const char *commit) {
    CT_SCOPED char *path = listing_path(repository, commit);
    return access(path, R_OK) == 0;
}

bool hub_load_listing(hub_repository *repository) {
    CT_SCOPED char *path = listing_path(repository, repository->commit);
    json_auto_t *listing = json_load_file(path, 0, NULL);
    json_t *files = json_object_get(listing, "files"), *file;
    const char *name;
    json_object_foreach (files, name, file)
        if (!json_is_integer(json_object_get(file, "size")))
            return false;
    json_object_foreach (files, name, file)
        hub_add_file(repository, name, json_integer_value(json_object_get(file, "size")));
    return json_is_object(files);
}

void hub_save_listing(const hub_repository *repository) {
    /* A faulty mirror's answer, with no files or no sizes, must not outlast the fault. */
    bool has_bytes = false;
    for (int i = 0; i < repository->file_count; i++)
        has_bytes |= repository->files[i].bytes > 0;
    if (!has_bytes)
        return;
    /* huggingface_hub takes a repository's folder for damaged unless it has this one. */
    CT_SCOPED char *snapshots = ct_format("%s/snapshots", repository->folder);
    if (folders_make(snapshots, NULL) != CT_OK)
        return;
    json_t *files = json_object();
    for (int i = 0; i < repository->file_count; i++)
        json_object_set_new(files, repository->files[i].path,
                            json_pack("{sI}", "size", (json_int_t)repository->files[i].bytes));
    json_auto_t *listing = json_pack("{so}", "files", files);
    CT_SCOPED char *text = json_dumps(listing, JSON_COMPACT);
    CT_SCOPED char *path = listing_path(repository, repository->commit);
    if (text)
        (void)ct_storage_write(path, text, (int64_t)strlen(text));
}

/* ---- What a revision means to the latest launch that asked: "COMMIT LAUNCH" ---- */

static const char *launch_id(void) { return text_from_environment("CTRAIN_LAUNCH_ID"); }

static char *agreement_path(const hub_client *hub, const hub_repository *repository) {
    CT_SCOPED char *revision = http_encode(repository->revision, "");
    return ct_format("%s/.locks/%s/revision-%s", hub->cache, repository->cache_name, revision);
}

int hub_take_turn(const hub_client *hub, const hub_repository *repository) {
    CT_SCOPED char *path = hub_lock_path(hub, repository, "revisions");
    int lock = launch_id() && hub_make_parents(path) == CT_OK ? lock_open(path) : -1;
    if (lock < 0 || !lock_is_busy(lock))
        return lock;
    CT_SCOPED char *doing = ct_format("asking the Hub about %s", repository->name);
    (void)lock_take(lock, path, doing);
    /* If that process failed, the rest must not take as long one after another. */
    close(lock);
    return -1;
}

char *hub_agreed_commit(const hub_client *hub, const hub_repository *repository) {
    CT_SCOPED char *path = agreement_path(hub, repository);
    CT_SCOPED char *text = NULL;
    struct stat facts;
    if (!launch_id() || stat(path, &facts) != 0 ||
        time(NULL) - facts.st_mtime > AGREEMENT_SECONDS ||
        ct_storage_read(path, &text, NULL) != CT_OK)
        return NULL;
    char *launch = text;
    const char *commit = strsep(&launch, " ");
    return launch && strcmp(launch, launch_id()) == 0 && hub_is_commit(commit) ? text_copy(commit)
                                                                               : NULL;
}

void hub_agree_on_commit(const hub_client *hub, const hub_repository *repository) {
    if (!launch_id())
        return;
    CT_SCOPED char *path = agreement_path(hub, repository);
    CT_SCOPED char *text = ct_format("%s %s", repository->commit, launch_id());
    (void)ct_storage_write(path, text, (int64_t)strlen(text));
}
