/* Writing a large file past the page cache, whose upkeep costs more CPU time than making the bytes.
 * One window fills while a thread gives the other to the disk. */
#include "file.h"

#include "lib/common/task.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { WINDOW_BYTES = 8 << 20, MAPPED_BYTES = 2 * WINDOW_BYTES, LEAST_BYTES = 4 * WINDOW_BYTES };

struct direct_writer {
    int descriptor;
    char *windows; /* two */
    char *filling;
    int64_t filled;

    /* The thread's, until it is joined. */
    const char *sending;
    int64_t unsent;
    int error;
    background_task task;
};

/* False also if the flag already is as wanted. */
static bool switch_direct(int descriptor, bool wanted) {
    int flags = fcntl(descriptor, F_GETFL);
    return flags >= 0 && !!(flags & O_DIRECT) != wanted &&
           fcntl(descriptor, F_SETFL, flags ^ O_DIRECT) == 0;
}

/* A network file system needs the page cache to keep enough requests in flight. */
static bool is_local(int descriptor) {
    struct statfs about;
    return fstatfs(descriptor, &about) == 0 &&
           (about.f_type == EXT4_SUPER_MAGIC || about.f_type == XFS_SUPER_MAGIC);
}

direct_writer *direct_open(int descriptor, int64_t bytes) {
    if (bytes < LEAST_BYTES || !is_local(descriptor))
        return NULL;
    /* Mapped, so that they are aligned, and go back to the system with the file's end. */
    char *windows =
        mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (windows == MAP_FAILED)
        return NULL;
    if (!switch_direct(descriptor, true)) {
        munmap(windows, MAPPED_BYTES);
        return NULL;
    }
    madvise(windows, MAPPED_BYTES, MADV_HUGEPAGE); /* fewer pieces in each request */
    direct_writer *writer = ct_allocate(1, sizeof *writer);
    *writer = (direct_writer){descriptor, windows, windows};
    return writer;
}

/* What is not aligned as the disk needs, such as the file's end, goes through the page cache. */
static ct_status send_window(void *argument) {
    direct_writer *writer = argument;
    while (writer->unsent > 0 && !writer->error) {
        ssize_t put = write(writer->descriptor, writer->sending, writer->unsent);
        int error = errno;
        if (put >= 0) {
            writer->sending += put;
            writer->unsent -= put;
        } else if (error != EINTR &&
                   !(error == EINVAL && switch_direct(writer->descriptor, false))) {
            writer->error = error;
        }
    }
    return CT_OK; /* a failure is in `error`, for the caller to explain */
}

static bool await_window(direct_writer *writer) {
    task_discard(&writer->task);
    errno = writer->error;
    return !writer->error;
}

static bool swap_windows(direct_writer *writer) {
    if (!await_window(writer))
        return false;
    writer->sending = writer->filling;
    writer->unsent = writer->filled;
    writer->filling = writer->windows + (writer->filling == writer->windows ? WINDOW_BYTES : 0);
    writer->filled = 0;
    task_start(&writer->task, send_window, writer, true);
    return true;
}

bool direct_append(direct_writer *writer, const char *from, int64_t bytes) {
    for (int64_t done = 0, now; done < bytes; done += now) {
        now = ct_min(bytes - done, WINDOW_BYTES - writer->filled);
        memcpy(writer->filling + writer->filled, from + done, now);
        writer->filled += now;
        if (writer->filled == WINDOW_BYTES && !swap_windows(writer))
            return false;
    }
    return true;
}

bool direct_flush(direct_writer *writer) { return swap_windows(writer) && await_window(writer); }

void direct_close(direct_writer *writer) {
    if (!writer)
        return;
    await_window(writer);
    munmap(writer->windows, MAPPED_BYTES);
    free(writer);
}
