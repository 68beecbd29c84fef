/* Whoever builds or removes a subject's entries has SUBJECT.lock. Whoever reads an entry shares a
 * lock on its index, and removal takes that lock alone. Without this, a run on NFS would lose the
 * files under it. */
#include "lib/ingest/entries.h"

#include "lib/common/lock.h"

#include <ctrain/storage.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *lock_path_of(const char *folder, const char *name) {
    return ct_format("%s/%.*s.lock", folder, SUBJECT_LENGTH, name);
}

static char *index_path_of(const char *folder, const char *name) {
    return ct_format("%s/%.*s.idx", folder, ENTRY_LENGTH, name);
}

/* ---- Holding ---- */

/* A mapping keeps a file's lock as a descriptor does, and a mix may have more sources than a
 * process has descriptors. */
static entry_hold hold_locked_file(int descriptor) {
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED)
        return (entry_hold){.descriptor = descriptor};
    close(descriptor);
    return (entry_hold){.mapping = mapping, .descriptor = -1};
}

static bool hold_if_complete(cache_entry entry, entry_hold *hold) {
    CT_SCOPED char *index = index_path_of(entry.folder, entry.name);
    int descriptor = open(index, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    lock_share(descriptor);
    bool current = lock_is_current(descriptor, index);
    if (current)
        *hold = hold_locked_file(descriptor);
    else
        close(descriptor);
    return current;
}

void entry_release(entry_hold hold) {
    if (hold.mapping)
        munmap(hold.mapping, 1);
    if (hold.descriptor >= 0)
        close(hold.descriptor);
}

/* ---- Removing ---- */

/* True if the entry has no index afterwards. */
static bool remove_index_if_free(const char *folder, const char *name) {
    CT_SCOPED char *index = index_path_of(folder, name);
    /* NFS locks a file alone only if it is open for writing. */
    int descriptor = open(index, O_RDWR | O_CLOEXEC);
    if (descriptor < 0 && errno == EACCES)
        descriptor = open(index, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT;
    bool removed = lock_try(descriptor) && unlink(index) == 0;
    close(descriptor);
    return removed;
}

typedef struct removal {
    cache_entry kept;
    const char *subject;
    bool complete;
} removal;

static ct_status remove_if_stale(void *context, const char *name, int64_t bytes) {
    removal *work = context;
    bool stale = bytes >= 0 && strncmp(name, work->subject, SUBJECT_LENGTH) == 0 &&
                 name[SUBJECT_LENGTH] == '-' && strncmp(name, work->kept.name, ENTRY_LENGTH) != 0;
    if (!stale)
        return CT_OK;
    CT_SCOPED char *path = ct_format("%s/%s", work->kept.folder, name);
    if (remove_index_if_free(work->kept.folder, name))
        unlink(path);
    else
        work->complete = false;
    return CT_OK;
}

/* The caller has the subject's lock. */
static bool remove_stale(cache_entry kept, const char *subject) {
    removal work = {.kept = kept, .subject = subject, .complete = true};
    return ct_storage_list(kept.folder, remove_if_stale, &work) == CT_OK && work.complete;
}

bool entry_remove_others(cache_entry kept, const char *other) {
    CT_SCOPED char *lock_path = lock_path_of(kept.folder, other);
    int lock = lock_open(lock_path);
    if (lock < 0)
        return false;
    bool removed = lock_try(lock) && lock_is_current(lock, lock_path) && remove_stale(kept, other);
    if (removed && strncmp(other, kept.name, SUBJECT_LENGTH) != 0)
        unlink(lock_path);
    close(lock);
    return removed;
}

/* ---- Building ---- */

/* `*alone` is false where the file system has no locks. */
static ct_status lock_subject(cache_entry entry, int *lock, bool *alone) {
    CT_SCOPED char *path = lock_path_of(entry.folder, entry.name);
    for (;;) {
        *lock = lock_open(path);
        if (*lock < 0)
            return ct_fail_errno(CT_INVALID, "cannot create %s", path);
        *alone = lock_take(*lock, path, "tokenizing the same data");
        if (!*alone || lock_is_current(*lock, path))
            return CT_OK;
        close(*lock);
    }
}

ct_status entry_obtain(cache_entry entry, entry_builder build, void *context, entry_hold *hold) {
    *hold = (entry_hold){.descriptor = -1};
    if (hold_if_complete(entry, hold))
        return CT_OK;
    int lock;
    bool alone = false;
    CT_TRY(lock_subject(entry, &lock, &alone));
    ct_status status = CT_OK;
    /* Where the file system has no locks, each process builds the same files, atomically. */
    if (!hold_if_complete(entry, hold)) {
        CT_SCOPED char *prefix = ct_format("%s/%s", entry.folder, entry.name);
        if (alone)
            remove_stale(entry, entry.name);
        status = build(context, prefix);
        if (status == CT_OK)
            hold_if_complete(entry, hold);
    }
    close(lock);
    return status;
}
