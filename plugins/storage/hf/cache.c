/* Downloading into the cache, which other ranks and Hugging Face's tools may be using too. */
#include "hf.h"

#include "lib/common/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct download {
    const char *label, *partial;
    int descriptor;
    int64_t start, done, total; /* `start` is what an earlier attempt left */
} download;

static int64_t file_size(const char *path) {
    struct stat found;
    return stat(path, &found) == 0 && S_ISREG(found.st_mode) ? found.st_size : -1;
}

static ct_status fail_to_write(const char *path) {
    return ct_fail_errno(CT_FAILED, "cannot write %s (HF_HOME moves the cache)", path);
}

static ct_status make_parents(const char *path) {
    return folders_make_parents(path, NULL) == CT_OK ? CT_OK : fail_to_write(path);
}

static char *read_reference(const hub_repository *repository) {
    if (hub_is_commit(repository->revision))
        return ct_format("%s", repository->revision);
    CT_SCOPED char *path = ct_format("%s/refs/%s", repository->folder, repository->revision);
    char *commit = NULL;
    if (file_size(path) < 0 || ct_storage_read(path, &commit, NULL) != CT_OK)
        return ct_format("%s", "");
    commit[strcspn(commit, "\r\n")] = '\0';
    return commit;
}

/* Done only once the commit has a file, so that a reference never leads offline users to nothing. A
 * cache that we may not write to still serves. */
static void record_reference(const hub_repository *repository) {
    CT_SCOPED char *recorded = read_reference(repository);
    CT_SCOPED char *path = ct_format("%s/refs/%s", repository->folder, repository->revision);
    if (strcmp(recorded, repository->commit) != 0)
        (void)ct_storage_write(path, repository->commit, (int64_t)strlen(repository->commit));
}

char *hub_cached_commit(const hub_repository *repository) {
    CT_SCOPED char *commit = read_reference(repository);
    CT_SCOPED char *snapshot = ct_format("%s/snapshots/%s", repository->folder, commit);
    return hub_is_commit(commit) && access(snapshot, F_OK) == 0 ? ct_format("%s", commit) : NULL;
}

char *hub_snapshot_path(const hub_repository *repository, const char *path) {
    return ct_format("%s/snapshots/%s/%s", repository->folder, repository->commit, path);
}

static ct_status store_bytes(void *context, int64_t offset, const void *data, int64_t bytes) {
    download *file = context;
    offset += file->start;
    for (int64_t done = 0; done < bytes;) {
        ssize_t put =
            pwrite(file->descriptor, (const char *)data + done, bytes - done, offset + done);
        if (put < 0 && errno != EINTR)
            return fail_to_write(file->partial);
        done += ct_max(put, 0);
    }
    file->done = offset + bytes;
    ct_progress(file->label, file->done, file->total);
    return CT_OK;
}

static ct_status download_rest(const hub_client *hub, const char *url, download *file) {
    file->done = lseek(file->descriptor, 0, SEEK_END);
    if (file->done > file->total) {
        if (ftruncate(file->descriptor, 0) != 0)
            return fail_to_write(file->partial);
        file->done = 0;
    }
    file->start = file->done;
    int64_t missing = file->total - file->done, room;
    CT_TRY(ct_storage_free_bytes(file->partial, &room));
    if (room < missing)
        return ct_fail(CT_FAILED, "it needs %s, but %s has %s free (HF_HOME moves the cache)",
                       ct_figure_bytes((double)missing).text, hub->cache,
                       ct_figure_bytes((double)room).text);
    HTTP_SCOPED http_response response = {0};
    http_request request = {"GET",
                            url,
                            .receive = store_bytes,
                            .context = file,
                            .range = {file->done, missing},
                            .retries = hub->retries};
    if (missing > 0 && hub_send(hub, request, &response) != CT_OK)
        return CT_FAILED; /* never CT_NOT_FOUND: the file exists */
    if (file->done != file->total)
        return ct_fail(CT_FAILED, "%s sent %lld of its %lld bytes", hub->endpoint,
                       (long long)file->done, (long long)file->total);
    return fsync(file->descriptor) == 0 ? CT_OK : fail_to_write(file->partial);
}

/* What an earlier attempt left in BLOB.incomplete is kept. */
static ct_status download_blob(const hub_client *hub, const hub_repository *repository,
                               const char *path, const char *blob, int64_t bytes) {
    CT_SCOPED char *partial = ct_format("%s.incomplete", blob);
    CT_SCOPED char *label = ct_format("downloading %s", path);
    CT_SCOPED char *url = hub_file_url(hub, repository, path);
    CT_TRY(make_parents(partial));
    download file = {label, partial, open(partial, O_WRONLY | O_CREAT | O_CLOEXEC, 0666),
                     .total = bytes};
    if (file.descriptor < 0)
        return fail_to_write(partial);
    ct_status status = download_rest(hub, url, &file);
    if (close(file.descriptor) != 0 && status == CT_OK)
        status = fail_to_write(partial);
    CT_TRY(status);
    return rename(partial, blob) == 0 ? CT_OK : fail_to_write(blob);
}

/* The link is relative, so that the cache can move. */
static ct_status link_snapshot(const char *path, const char *etag, const char *local) {
    CT_SCOPED char *target = ct_format("../../blobs/%s", etag);
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        CT_SCOPED char *shorter = target;
        target = ct_format("../%s", shorter);
    }
    CT_TRY(make_parents(local));
    unlink(local);
    return symlink(target, local) == 0 ? CT_OK : fail_to_write(local);
}

static ct_status fetch_locked(const hub_client *hub, const hub_repository *repository,
                              const char *path, const hub_metadata *metadata, const char *local) {
    if (file_size(local) == metadata->bytes)
        return CT_OK; /* by the process that had the lock */
    CT_SCOPED char *blob = ct_format("%s/blobs/%s", repository->folder, metadata->etag);
    if (file_size(blob) != metadata->bytes)
        CT_TRY(download_blob(hub, repository, path, blob, metadata->bytes));
    return link_snapshot(path, metadata->etag, local);
}

static ct_status take_lock(int descriptor, const char *path) {
    while (flock(descriptor, LOCK_EX) != 0)
        if (errno != EINTR)
            return ct_fail_errno(CT_FAILED, "cannot lock %s (HF_HOME moves the cache)", path);
    return CT_OK;
}

static ct_status fetch_missing(const hub_client *hub, const hub_repository *repository,
                               const char *path, const char *local) {
    hub_metadata metadata;
    CT_TRY(hub_describe(hub, repository, path, &metadata));
    CT_SCOPED char *lock_path =
        ct_format("%s/.locks/%s/%s.lock", hub->cache, repository->cache_name, metadata.etag);
    CT_TRY(make_parents(lock_path));
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return fail_to_write(lock_path);
    ct_status status = take_lock(lock, lock_path);
    if (status == CT_OK)
        status = fetch_locked(hub, repository, path, &metadata, local);
    close(lock);
    return status;
}

static int64_t listed_size(const hub_repository *repository, const char *path) {
    for (int i = 0; i < repository->file_count; i++)
        if (strcmp(repository->files[i].path, path) == 0)
            return repository->files[i].bytes;
    return -1;
}

ct_status hub_fetch(const hub_client *hub, const hub_repository *repository, const char *path,
                    char **local) {
    CT_SCOPED char *snapshot = hub_snapshot_path(repository, path);
    int64_t listed = listed_size(repository, path), cached = file_size(snapshot);
    if (cached < 0 && repository->knowledge == HUB_OFFLINE)
        return ct_fail(CT_NOT_FOUND, "it is not in the cache at %s, and the Hub is out of reach",
                       hub->cache);
    if (listed < 0 && repository->knowledge == HUB_LISTED)
        return ct_fail(CT_NOT_FOUND, "the repository has no such file");
    if (cached < 0 || (listed >= 0 && cached != listed))
        CT_TRY(fetch_missing(hub, repository, path, snapshot));
    record_reference(repository);
    *local = ct_format("%s", snapshot);
    return CT_OK;
}
