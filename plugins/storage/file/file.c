/* Local storage: reading, listing and removing. writer.c has the writing. */
#include "file.h"

#include "lib/common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct file_reader {
    int descriptor;
    char *url;
} file_reader;

const char *file_path(const char *url) {
    static const char scheme[] = "file://";
    return text_starts_with(url, scheme) ? url + strlen(scheme) : url;
}

char *file_parent(const char *path) {
    CT_SCOPED char *copy = ct_format("%s", path);
    return ct_format("%s", dirname(copy));
}

static bool is_missing(void) { return errno == ENOENT || errno == ENOTDIR; }

static ct_status fail_to_open(const char *url) {
    bool wrong_input = errno == EACCES || errno == ELOOP || errno == ENAMETOOLONG;
    ct_status status = is_missing() ? CT_NOT_FOUND : wrong_input ? CT_INVALID : CT_FAILED;
    return ct_fail_errno(status, "cannot open %s", url);
}

static ct_status require_file(const char *url, const struct stat *found) {
    if (S_ISDIR(found->st_mode))
        return ct_fail(CT_NOT_FOUND, "%s is a folder, not a file", url);
    if (!S_ISREG(found->st_mode))
        return ct_fail(CT_INVALID, "%s is a pipe or a device; copy its bytes to a file", url);
    return CT_OK;
}

static ct_status open_file(const char *url, int *descriptor, int64_t *bytes) {
    /* O_NONBLOCK keeps a named pipe from hanging the open, and means nothing to a file. */
    *descriptor = open(file_path(url), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0)
        return fail_to_open(url);
    struct stat found = {0};
    ct_status status = fstat(*descriptor, &found) ? fail_to_open(url) : require_file(url, &found);
    if (status != CT_OK)
        close(*descriptor);
    *bytes = found.st_size;
    return status;
}

static ct_status file_open(const ct_options *options, void **self) {
    (void)options;
    *self = NULL;
    return CT_OK;
}

static void file_close(void *self) { (void)self; }

static ct_status file_open_reader(void *self, const char *url, void **opened, int64_t *bytes) {
    (void)self;
    int descriptor;
    CT_TRY(open_file(url, &descriptor, bytes));
    file_reader *reader = ct_allocate(1, sizeof *reader);
    *reader = (file_reader){descriptor, ct_format("%s", url)};
    *opened = reader;
    return CT_OK;
}

static ct_status file_read(void *opened, int64_t offset, void *to, int64_t bytes) {
    const file_reader *reader = opened;
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(reader->descriptor, (char *)to + done, bytes - done, offset + done);
        if (got < 0 && errno != EINTR)
            return ct_fail_errno(CT_FAILED, "cannot read %s", reader->url);
        if (got == 0)
            return ct_fail(CT_INVALID, "%s is truncated: it has no byte %lld", reader->url,
                           (long long)(offset + done));
        done += ct_max(got, 0);
    }
    return CT_OK;
}

static void file_close_reader(void *opened) {
    file_reader *reader = opened;
    close(reader->descriptor);
    free(reader->url);
    free(reader);
}

static bool is_hidden(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
           text_starts_with(name, PARTIAL_PREFIX);
}

/* Links count as what they point to. Dangling ones, and what vanishes meanwhile, are left out. */
static ct_status visit_children(DIR *folder, const char *url, ct_entry_visitor visit,
                                void *context) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return errno ? ct_fail_errno(CT_FAILED, "cannot list %s", url) : CT_OK;
        if (is_hidden(entry->d_name))
            continue;
        struct stat found;
        if (fstatat(dirfd(folder), entry->d_name, &found, 0) != 0) {
            if (is_missing() || errno == ELOOP)
                continue;
            return ct_fail_errno(CT_FAILED, "cannot list %s/%s", url, entry->d_name);
        }
        if (S_ISREG(found.st_mode) || S_ISDIR(found.st_mode))
            CT_TRY(visit(context, entry->d_name, S_ISDIR(found.st_mode) ? -1 : found.st_size));
    }
}

static ct_status file_list(void *self, const char *url, ct_entry_visitor visit, void *context) {
    (void)self;
    DIR *folder = opendir(file_path(url));
    if (!folder)
        return fail_to_open(url);
    ct_status status = visit_children(folder, url, visit, context);
    closedir(folder);
    return status;
}

static ct_status file_local_path(void *self, const char *url, char **path) {
    (void)self;
    struct stat found;
    if (stat(file_path(url), &found) != 0)
        return fail_to_open(url);
    CT_TRY(require_file(url, &found));
    *path = ct_format("%s", file_path(url));
    return CT_OK;
}

static int remove_entry(const char *path, const struct stat *found, int type, struct FTW *place) {
    (void)found, (void)type, (void)place;
    if (remove(path) == 0 || errno == ENOENT)
        return CT_OK;
    return ct_fail_errno(CT_FAILED, "cannot remove %s", path);
}

static ct_status file_remove(void *self, const char *url) {
    (void)self;
    /* With a slash at its end, a link's name would mean the folder that it points to. */
    CT_SCOPED char *path = text_without_slashes(file_path(url));
    if (!*path || strcmp(path, "/") == 0)
        return ct_fail(CT_INVALID, "refusing to remove \"%s\"", url);
    int result = nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    if (result < 0)
        return is_missing() ? CT_OK : ct_fail_errno(CT_FAILED, "cannot remove %s", url);
    return (ct_status)result;
}

static ct_status file_free_bytes(void *self, const char *url, int64_t *bytes) {
    (void)self;
    CT_SCOPED char *path = ct_format("%s", file_path(url));
    struct statvfs disk;
    while (statvfs(path, &disk) != 0) {
        if (!is_missing() || strcmp(path, ".") == 0)
            return ct_fail_errno(CT_FAILED, "cannot find the free space at %s", url);
        char *parent = file_parent(path);
        free(path);
        path = parent;
    }
    /* Some network and user-space file systems report no size at all. */
    if (disk.f_blocks == 0 || __builtin_mul_overflow(disk.f_bavail, disk.f_frsize, bytes))
        *bytes = INT64_MAX;
    return CT_OK;
}

static ct_status file_evict(void *self, const char *url) {
    (void)self;
    int descriptor;
    int64_t bytes;
    CT_TRY(open_file(url, &descriptor, &bytes));
    fdatasync(descriptor); /* the kernel keeps dirty pages */
    int error = posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    close(descriptor);
    errno = error;
    return error ? ct_fail_errno(CT_FAILED, "cannot drop %s from the page cache", url) : CT_OK;
}

static const ct_storage_ops ops = {
    .size = sizeof ops,
    .open = file_open,
    .close = file_close,
    .open_reader = file_open_reader,
    .read = file_read,
    .close_reader = file_close_reader,
    .list = file_list,
    .local_path = file_local_path,
    .create = file_create,
    .append = file_append,
    .commit = file_commit,
    .discard = file_discard,
    .remove = file_remove,
    .free_bytes = file_free_bytes,
    .evict = file_evict,
};

CT_PLUGIN(.kind = CT_KIND_STORAGE, .name = "file", .version = PACKAGE_VERSION,
          .summary = "Local and mounted file systems: plain paths and file://", .ops = &ops)
