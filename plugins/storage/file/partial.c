/* Files that are still being written, and what killed writers leave of them.
 *
 * A partial file is named PARTIAL_PREFIX BOOT-PID-SERIAL, and its writer holds a lock on it. One
 * kernel always sees its own locks, so a file with this boot's name and no lock is abandoned. Locks
 * may not reach other hosts, so their files are left until they have lain untouched for a day. */
#include "file.h"

#include "lib/common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS_IN_A_DAY = 24 * 60 * 60, REMEMBERED_FOLDERS = 4096, MOST_ATTEMPTS = 4 };

static char boot[sizeof "01234567-0123"]; /* stays empty if the kernel does not tell */

static void read_boot(void) {
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file)
        return;
    if (!fgets(boot, sizeof boot, file))
        *boot = '\0';
    fclose(file);
}

static const char *this_boot(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_boot);
    return boot;
}

static char *next_name(const char *folder) {
    static atomic_uint serial;
    return ct_format("%s/" PARTIAL_PREFIX "%s-%d-%u", folder, this_boot(), (int)getpid(), serial++);
}

/* ---- Sweeping ---- */

static void remove_if_abandoned(int folder, const char *name) {
    int descriptor = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    bool local = *this_boot() && text_starts_with(name + strlen(PARTIAL_PREFIX), boot);
    struct stat found;
    bool old = fstat(descriptor, &found) == 0 && time(NULL) - found.st_mtime > SECONDS_IN_A_DAY;
    if (local || old) {
        bool unlocked = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
        if (unlocked || (old && errno != EWOULDBLOCK))
            unlinkat(folder, name, 0);
    }
    close(descriptor);
}

/* Listing a folder for each of its files would be quadratic. */
static bool was_swept(const char *folder) {
    static _Atomic uint64_t swept[REMEMBERED_FOLDERS];
    uint64_t hash = 1;
    for (const char *c = folder; *c; c++)
        hash = hash * 1000003 + (unsigned char)*c;
    return atomic_exchange(&swept[hash % REMEMBERED_FOLDERS], hash) == hash;
}

static void sweep(const char *path) {
    DIR *folder = was_swept(path) ? NULL : opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (text_starts_with(entry->d_name, PARTIAL_PREFIX))
            remove_if_abandoned(dirfd(folder), entry->d_name);
    closedir(folder);
}

/* ---- Files with no name, which go when their process does ---- */

static int open_nameless(const char *folder) {
    return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
}

static bool give_name(partial_file *file, const char *folder) {
    CT_SCOPED char *self = ct_format("/proc/self/fd/%d", file->descriptor);
    flock(file->descriptor, LOCK_EX | LOCK_NB);
    for (;;) {
        CT_SCOPED char *name = next_name(folder);
        if (linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0) {
            file->name = ct_format("%s", name);
            return true;
        }
        if (errno != EEXIST)
            return false;
    }
}

/* Tried on an empty file first, so that hours of writing cannot turn out to be lost. */
static bool nameless_files_work(const char *folder) {
    partial_file trial = {.descriptor = open_nameless(folder)};
    bool works = trial.descriptor >= 0 && give_name(&trial, folder);
    partial_discard(&trial);
    return works;
}

/* ---- Writing ---- */

/* A sweep may take the file between its creation and its lock. */
static bool lock_in_time(int descriptor) {
    struct stat found;
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0)
        return errno != EWOULDBLOCK;
    return fstat(descriptor, &found) != 0 || found.st_nlink > 0;
}

/* Not mkstemp, whose files ignore the umask. */
static bool open_named(partial_file *file, const char *folder) {
    for (int attempt = 1;; attempt++) {
        CT_SCOPED char *name = next_name(folder);
        file->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->descriptor < 0 && errno == EEXIST)
            continue;
        if (file->descriptor < 0)
            return false;
        file->name = ct_format("%s", name);
        /* Some file systems count no links at all. */
        if (lock_in_time(file->descriptor) || attempt >= MOST_ATTEMPTS)
            return true;
        partial_discard(file);
    }
}

bool partial_open(partial_file *file, const char *folder, bool long_lived) {
    sweep(folder);
    *file = (partial_file){.descriptor = -1};
    if (long_lived && nameless_files_work(folder))
        file->descriptor = open_nameless(folder);
    return file->descriptor >= 0 || open_named(file, folder);
}

bool partial_publish(partial_file *file, const char *folder, const char *path) {
    if (fsync(file->descriptor) != 0 || (!file->name && !give_name(file, folder)))
        return false;
    /* NFS may report a failed write only at a close. Closing a copy keeps the lock. */
    int copy = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || close(copy) != 0)
        return false;
    if (rename(file->name, path) != 0) {
        /* Some network and user-space file systems rename only closed files. */
        close(file->descriptor);
        file->descriptor = -1;
        if (rename(file->name, path) != 0)
            return false;
    }
    free(file->name);
    file->name = NULL;
    partial_discard(file);
    return true;
}

void partial_discard(partial_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->name)
        unlink(file->name);
    free(file->name);
    *file = (partial_file){.descriptor = -1};
}
