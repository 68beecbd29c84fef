#include "core/run/locks.h"

#include "lib/common/folders.h"

#include <ctrain/storage.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

ct_status ct_folder_make(const char *folder, const ct_options *options, const char *key) {
    if (folders_make(folder, NULL) != CT_OK)
        return ct_option_fail(options, key, "cannot be made: %s", ct_error());
    if (access(folder, W_OK) != 0)
        return ct_option_fail(options, key, "cannot be written: %s", strerror(errno));
    return CT_OK;
}

static ct_status take(struct ct_lock *lock) {
    CT_SCOPED char *path = ct_format("%s/.lock", lock->folder);
    CT_TRY(ct_folder_make(lock->folder, lock->options, lock->key));
    lock->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock->file < 0)
        return ct_fail_errno(CT_INVALID, "%s", path);
    if (flock(lock->file, LOCK_EX | LOCK_NB) == 0)
        return CT_OK;
    if (errno != EWOULDBLOCK) {
        ct_warn("%s cannot be locked (%s), so nothing keeps another run out", path,
                strerror(errno));
        return CT_OK;
    }
    if (!ct_option_text(lock->options, lock->key))
        return ct_fail(CT_INVALID, "%s is in use by another run", lock->folder);
    return ct_option_fail(lock->options, lock->key, "is in use by another run");
}

static ct_status add(ct_locks *locks, const char *folder, const ct_options *options,
                     const char *key) {
    struct ct_lock *lock = &locks->local[locks->count++];
    *lock = (struct ct_lock){
        .folder = ct_format("%s", folder), .options = options, .key = key, .file = -1};
    return take(lock);
}

ct_status ct_locks_take(ct_locks *locks, const ct_spec *spec) {
    const char *output = ct_option_text(spec->run, "output");
    CT_SCOPED char *directory = ct_spec_checkpoint_directory(spec);
    CT_TRY(add(locks, output, spec->run, "output"));
    if (ct_is_url(directory) || !spec->format)
        return CT_OK;
    CT_SCOPED char *one = realpath(output, NULL);
    CT_SCOPED char *other = realpath(directory, NULL);
    if (one && other && !strcmp(one, other))
        return CT_OK;
    return add(locks, directory, spec->checkpoint, "directory");
}

ct_status ct_locks_claim_remote(ct_locks *locks, const ct_spec *spec) {
    CT_SCOPED char *directory = ct_spec_checkpoint_directory(spec);
    if (!ct_is_url(directory) || !spec->format)
        return CT_OK;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    CT_SCOPED char *earlier = NULL;
    locks->owner_url = ct_format("%s/.owner", directory);
    locks->token = ct_format("process %d on %s, since %lld", getpid(), host, (long long)time(NULL));
    if (ct_storage_read(locks->owner_url, &earlier, NULL) == CT_OK)
        ct_warn("%s was claimed by another run (%.300s); if that is still going, it will stop at "
                "its next save",
                directory, earlier);
    return ct_storage_write(locks->owner_url, locks->token, (int64_t)strlen(locks->token));
}

/* The token that is in the directory, for the caller to free; or NULL if it cannot be read. */
static char *read_owner(const ct_locks *locks) {
    char *owner = NULL;
    if (!locks->owner_url || ct_storage_read(locks->owner_url, &owner, NULL) != CT_OK)
        return NULL;
    return owner;
}

void ct_locks_release(ct_locks *locks) {
    CT_SCOPED char *owner = read_owner(locks);
    if (owner && !strcmp(owner, locks->token))
        ct_storage_remove(locks->owner_url);
    for (int i = 0; i < locks->count; i++) {
        if (locks->local[i].file >= 0)
            close(locks->local[i].file);
        free(locks->local[i].folder);
    }
    free(locks->owner_url);
    free(locks->token);
    *locks = (ct_locks){0};
}

/* A file system that fails to answer says nothing of the lock. */
static bool is_lost(const struct ct_lock *lock) {
    CT_SCOPED char *path = ct_format("%s/.lock", lock->folder);
    struct stat named, held;
    if (stat(path, &named) != 0)
        return errno == ENOENT || errno == ENOTDIR;
    if (fstat(lock->file, &held) != 0)
        return errno == ESTALE;
    return named.st_dev != held.st_dev || named.st_ino != held.st_ino;
}

ct_status ct_locks_check_local(ct_locks *locks, bool *output_was_lost) {
    for (int i = 0; i < locks->count; i++) {
        struct ct_lock *lock = &locks->local[i];
        if (!is_lost(lock))
            continue;
        if (i > 0 && !*output_was_lost && access(lock->folder, F_OK) != 0)
            ct_warn("%s was deleted or moved during the run, with its checkpoints", lock->folder);
        close(lock->file);
        lock->file = -1;
        if (take(lock) != CT_OK)
            return ct_fail_in(CT_FAILED, "%s was deleted or moved during the run", lock->folder);
        *output_was_lost |= i == 0;
    }
    return CT_OK;
}

ct_status ct_locks_check_remote(const ct_locks *locks) {
    CT_SCOPED char *owner = NULL;
    if (!locks->owner_url)
        return CT_OK;
    ct_status status = ct_storage_read(locks->owner_url, &owner, NULL);
    /* With no token there, a later run has come and gone. Other trouble is the save's to report. */
    if (status == CT_NOT_FOUND || (status == CT_OK && strcmp(owner, locks->token) != 0))
        return ct_fail(CT_FAILED,
                       "another run has claimed the checkpoint directory (%s %.300s), so this one "
                       "stops without saving",
                       locks->owner_url, owner ? owner : "is gone");
    return CT_OK;
}
