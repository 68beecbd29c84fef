#include "lib/common/lock.h"

#include "lib/common/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static int create_or_open(const char *path) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    struct stat facts;
    if (descriptor >= 0 && fstat(descriptor, &facts) == 0)
        fchmod(descriptor, (facts.st_mode & 0666) | 0664);
    if (descriptor >= 0 || errno != EEXIST)
        return descriptor;
    descriptor = open(path, O_RDWR | O_CLOEXEC);
    /* Except on NFS, reading another user's file is enough to lock it. */
    return descriptor < 0 && errno == EACCES ? open(path, O_RDONLY | O_CLOEXEC) : descriptor;
}

int lock_open(const char *path) {
    int descriptor = create_or_open(path);
    /* Its holder may have removed it between the two attempts. */
    return descriptor < 0 && errno == ENOENT ? create_or_open(path) : descriptor;
}

bool lock_try(int descriptor) { return flock(descriptor, LOCK_EX | LOCK_NB) == 0; }

bool lock_is_busy(int descriptor) { return !lock_try(descriptor) && errno == EWOULDBLOCK; }

void lock_share(int descriptor) { (void)TEMP_FAILURE_RETRY(flock(descriptor, LOCK_SH)); }

bool lock_is_current(int descriptor, const char *path) {
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static bool block_until_taken(int descriptor) {
    return TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX)) == 0;
}

bool lock_take(int descriptor, const char *path, const char *doing) {
    if (!lock_is_busy(descriptor))
        return block_until_taken(descriptor);
    CT_SCOPED char *subject = ct_format("another process that is %s (it holds %s)", doing, path);
    wait_timer timer;
    wait_begin(&timer, subject);
    bool taken = block_until_taken(descriptor);
    wait_end(&timer);
    return taken;
}
