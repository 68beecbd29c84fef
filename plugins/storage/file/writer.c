/* Writing a local file so that a crash at any moment leaves either the old file or the whole new
 * one: write under a hidden name, sync, rename, sync the folder. */
#include "file.h"

#include "lib/common/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 64 << 10, /* gathers small appends */
    WINDOW_BYTES = 8 << 20,  /* the disk gets each of these as soon as it is full */
    WINDOWS_IN_FLIGHT = 16,  /* bounds the dirty pages */
};

typedef struct file_writer {
    char *url, *folder;
    partial_file partial;
    direct_writer *direct; /* or NULL, for the page cache and the fields below */
    int64_t written, buffered;
    char buffer[BUFFER_BYTES];
} file_writer;

static ct_status fail_to_write(const file_writer *writer) {
    if (errno == ENOSPC || errno == EDQUOT)
        return ct_fail(CT_FAILED, "cannot write %s: %s (free some space, or use another disk)",
                       writer->url, errno == ENOSPC ? "the disk is full" : "the quota is used up");
    return ct_fail_errno(CT_FAILED, "cannot write %s", writer->url);
}

/* Some file systems cannot sync a folder, and one that we may only write to cannot be opened. */
static bool sync_folder(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == EACCES;
    int error = fsync(descriptor) == 0 ? 0 : errno;
    close(descriptor);
    errno = error;
    return error == 0 || error == EINVAL || error == ENOTSUP;
}

/* Makes a new folder durable. */
static bool sync_parent(const char *folder) {
    CT_SCOPED char *parent = file_parent(folder);
    return sync_folder(parent);
}

/* Finds a full disk before any work is done, where the file system can tell. */
static bool reserve(const file_writer *writer, int64_t bytes) {
    return bytes <= 0 ||
           fallocate(writer->partial.descriptor, FALLOC_FL_KEEP_SIZE, 0, bytes) == 0 ||
           (errno != ENOSPC && errno != EDQUOT && errno != EFBIG);
}

void file_discard(void *opened) {
    file_writer *writer = opened;
    direct_close(writer->direct);
    partial_discard(&writer->partial);
    free(writer->url);
    free(writer->folder);
    free(writer);
}

ct_status file_create(void *self, const char *url, int64_t bytes, void **opened) {
    (void)self;
    struct stat found;
    if (stat(file_path(url), &found) == 0 && !S_ISREG(found.st_mode))
        return ct_fail(CT_INVALID, "cannot write %s: it is a %s", url,
                       S_ISDIR(found.st_mode) ? "folder" : "pipe or a device");
    file_writer *writer = ct_allocate(1, sizeof *writer);
    writer->url = ct_format("%s", url);
    writer->folder = file_parent(file_path(url));
    writer->partial.descriptor = -1;
    if (folders_make(writer->folder, sync_parent) == CT_OK &&
        partial_open(&writer->partial, writer->folder, bytes < 0) && reserve(writer, bytes)) {
        writer->direct = direct_open(writer->partial.descriptor, bytes);
        *opened = writer;
        return CT_OK;
    }
    ct_status status = fail_to_write(writer);
    file_discard(writer);
    return status;
}

/* Starts the window that just filled on its way to the disk, and waits for an older one. The kernel
 * reports a write error only once, so one seen here must not be ignored. */
static bool write_behind(const file_writer *writer) {
    int64_t newest = writer->written - WINDOW_BYTES;
    int64_t oldest = newest - (int64_t)WINDOWS_IN_FLIGHT * WINDOW_BYTES;
    int result =
        sync_file_range(writer->partial.descriptor, newest, WINDOW_BYTES, SYNC_FILE_RANGE_WRITE);
    if (result == 0 && oldest >= 0) {
        result = sync_file_range(writer->partial.descriptor, oldest, WINDOW_BYTES,
                                 SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                                     SYNC_FILE_RANGE_WAIT_AFTER);
        /* A checkpoint should not push the training data out of the page cache. */
        if (result == 0)
            posix_fadvise(writer->partial.descriptor, oldest, WINDOW_BYTES, POSIX_FADV_DONTNEED);
    }
    return result == 0 || (errno != EIO && errno != ENOSPC && errno != EDQUOT);
}

static ct_status write_through(file_writer *writer, const char *from, int64_t bytes) {
    while (bytes > 0) {
        int64_t room = WINDOW_BYTES - writer->written % WINDOW_BYTES;
        ssize_t put = write(writer->partial.descriptor, from, ct_min(bytes, room));
        if (put < 0 && errno == EINTR)
            continue;
        if (put < 0)
            return fail_to_write(writer);
        from += put;
        bytes -= put;
        writer->written += put;
        if (put == room && !write_behind(writer))
            return fail_to_write(writer);
    }
    return CT_OK;
}

static ct_status flush(file_writer *writer) {
    if (writer->direct)
        return direct_flush(writer->direct) ? CT_OK : fail_to_write(writer);
    int64_t bytes = writer->buffered;
    writer->buffered = 0;
    return write_through(writer, writer->buffer, bytes);
}

ct_status file_append(void *opened, const void *from, int64_t bytes) {
    file_writer *writer = opened;
    if (writer->direct)
        return direct_append(writer->direct, from, bytes) ? CT_OK : fail_to_write(writer);
    if (writer->buffered + bytes > BUFFER_BYTES)
        CT_TRY(flush(writer));
    if (bytes == 0 || bytes >= BUFFER_BYTES)
        return write_through(writer, from, bytes);
    memcpy(writer->buffer + writer->buffered, from, bytes);
    writer->buffered += bytes;
    return CT_OK;
}

static ct_status publish(file_writer *writer) {
    CT_TRY(flush(writer));
    direct_close(writer->direct);
    writer->direct = NULL;
    if (!partial_publish(&writer->partial, writer->folder, file_path(writer->url)) ||
        !sync_folder(writer->folder))
        return fail_to_write(writer);
    return CT_OK;
}

ct_status file_commit(void *opened) {
    ct_status status = publish(opened);
    file_discard(opened);
    return status;
}
