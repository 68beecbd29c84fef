/* A blob grows as BLOB.incomplete. Where locks do not reach across hosts, several processes may
 * write that file at once. Each puts the same bytes at the same places, onward from a length that
 * the file already had, so it is whole as soon as any one of them has finished. */
#include "hf.h"

#include "lib/common/lock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* huggingface_hub fetches no larger file over HTTP in one request. */
static const int64_t LARGEST_PLAIN_FILE = 50000000000;
static const int64_t LONGEST_RANGE = 10000000000;

typedef struct download {
    const char *label, *partial;
    int descriptor;
    int64_t start; /* of the current request's range */
    int64_t done, total;
} download;

static ct_status store_bytes(void *context, int64_t offset, const void *data, int64_t bytes) {
    download *file = context;
    offset += file->start;
    for (int64_t done = 0; done < bytes;) {
        ssize_t put =
            pwrite(file->descriptor, (const char *)data + done, bytes - done, offset + done);
        if (put < 0 && errno != EINTR)
            return hub_fail_to_write(file->partial);
        done += ct_max(put, 0);
    }
    file->done = offset + bytes;
    ct_progress(file->label, file->done, file->total);
    return CT_OK;
}

/* Any progress counts as success: the next range starts at the Hub again, which replaces a signed
 * address that has expired on the way. */
static ct_status download_range(const hub_client *hub, const char *url, download *file) {
    file->start = file->done;
    HTTP_SCOPED http_response response = {0};
    http_request request = {
        "GET",
        url,
        .receive = store_bytes,
        .context = file,
        .range = {file->start, ct_min(file->total - file->start, LONGEST_RANGE)},
        .retries = hub->retries};
    ct_status status = hub_send(hub, request, &response);
    if (file->done > file->start)
        return CT_OK;
    if (status == CT_OK || response.status == 416)
        return ct_fail(CT_FAILED, "%s sent %lld of its %lld bytes", hub->endpoint,
                       (long long)file->done, (long long)file->total);
    if (file->total > LARGEST_PLAIN_FILE && response.status >= 400)
        return ct_fail(CT_FAILED,
                       "%s (the Hub may serve a file over 50 GB only through Xet, which ctrain "
                       "lacks; fetch it with `hf download`)",
                       ct_error());
    return CT_FAILED; /* never CT_NOT_FOUND: the file exists */
}

static ct_status download_rest(const hub_client *hub, const char *url, download *file) {
    file->done = lseek(file->descriptor, 0, SEEK_END);
    if (file->done > file->total) {
        if (ftruncate(file->descriptor, 0) != 0)
            return hub_fail_to_write(file->partial);
        file->done = 0;
    }
    int64_t missing = file->total - file->done, room;
    CT_TRY(ct_storage_free_bytes(file->partial, &room));
    if (room < missing)
        return ct_fail(CT_FAILED, "it needs %s, but %s has %s free (HF_HOME moves the cache)",
                       ct_figure_bytes((double)missing).text, hub->cache,
                       ct_figure_bytes((double)room).text);
    while (file->done < file->total)
        CT_TRY(download_range(hub, url, file));
    return fsync(file->descriptor) == 0 ? CT_OK : hub_fail_to_write(file->partial);
}

static int open_partial(const char *partial) {
    int descriptor = open(partial, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor >= 0 || errno != EACCES)
        return descriptor;
    unlink(partial); /* another user's */
    return open(partial, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
}

/* Another process may have finished first, and a third begun a new partial file since. So a whole
 * blob is never replaced: rename is only for a damaged one, or a file system without hard links. */
static ct_status publish(const char *partial, const char *blob, int64_t bytes) {
    if (hub_file_size(partial) != bytes && hub_file_size(blob) != bytes)
        return ct_fail(CT_FAILED, "another process has replaced %s; try again", partial);
    if (link(partial, blob) != 0 && hub_file_size(blob) != bytes && rename(partial, blob) != 0) {
        ct_status status = hub_fail_to_write(blob);
        if (hub_file_size(blob) != bytes)
            return status;
    }
    unlink(partial);
    return CT_OK;
}

ct_status hub_download(const hub_client *hub, const hub_repository *repository, const char *path,
                       const char *blob, int64_t bytes) {
    CT_SCOPED char *partial = ct_format("%s.incomplete", blob);
    CT_SCOPED char *label = ct_format("downloading %s", path);
    CT_SCOPED char *url = hub_file_url(hub, repository, path);
    CT_TRY(hub_make_parents(partial));
    download file = {
        .label = label, .partial = partial, .descriptor = open_partial(partial), .total = bytes};
    if (file.descriptor < 0)
        return hub_fail_to_write(partial);
    ct_status status = download_rest(hub, url, &file);
    if (close(file.descriptor) != 0 && status == CT_OK)
        status = hub_fail_to_write(partial);
    if (status == CT_OK || hub_file_size(blob) == bytes)
        return publish(partial, blob, bytes);
    if (hub_file_size(partial) == 0)
        unlink(partial);
    return status;
}

/* ---- What killed processes leave ---- */

/* `name` is ETAG.incomplete, or ETAG.RANDOM.incomplete from huggingface_hub. That one would fail if
 * it lost the file while still at work, so its files go only by their age. */
static void remove_if_stale(const hub_client *hub, const hub_repository *repository,
                            const char *name, double idle_seconds) {
    CT_SCOPED char *etag = ct_format("%.*s", (int)strcspn(name, "."), name);
    CT_SCOPED char *partial = ct_format("%s/blobs/%s", repository->folder, name);
    CT_SCOPED char *blob = ct_format("%s/blobs/%s", repository->folder, etag);
    struct stat facts;
    if (stat(partial, &facts) != 0)
        return;
    bool superseded =
        strcmp(name + strlen(etag), ".incomplete") == 0 && hub_file_size(blob) >= facts.st_size;
    if (!superseded && difftime(time(NULL), facts.st_mtime) < idle_seconds)
        return;
    CT_SCOPED char *lock_path = hub_lock_path(hub, repository, etag);
    int lock = lock_open(lock_path);
    if (lock < 0 || !lock_is_busy(lock))
        unlink(partial);
    if (lock >= 0)
        close(lock);
}

void hub_remove_partials(const hub_client *hub, const hub_repository *repository,
                         double idle_seconds) {
    CT_SCOPED char *blobs = ct_format("%s/blobs", repository->folder);
    DIR *folder = opendir(blobs);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fnmatch("*.incomplete", entry->d_name, 0) == 0)
            remove_if_stale(hub, repository, entry->d_name, idle_seconds);
    closedir(folder);
}
