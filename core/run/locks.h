/* Keeps other runs out of a run's output and its checkpoint directory. For the first rank. */
#ifndef CORE_RUN_LOCKS_H
#define CORE_RUN_LOCKS_H

#include "core/plan/spec.h"

typedef struct ct_locks {
    struct ct_lock {
        char *folder;
        const ct_options *options; /* with `key`, the setting that leads to the folder */
        const char *key;
        int file;
    } local[2];
    int count;
    char *owner_url, *token; /* of a remote directory, once it is claimed */
} ct_locks;

/* Makes the folder that a key names or leads to, and checks that it can be written. */
ct_status ct_folder_make(const char *folder, const ct_options *options, const char *key);

/* Locks the local folders. `locks` starts zeroed; release it even after a failure. */
ct_status ct_locks_take(ct_locks *locks, const ct_spec *spec);
/* Remote storage has no locks that end with a process. So the latest run to claim a directory has
 * it, and an earlier one learns that from ct_locks_check_remote, before it saves. */
ct_status ct_locks_claim_remote(ct_locks *locks, const ct_spec *spec);
void ct_locks_release(ct_locks *locks);

/* Takes again any lock whose file has been deleted, and fails if another run came first. Sets
 * `*output_was_lost` if the output's was one. */
ct_status ct_locks_check_local(ct_locks *locks, bool *output_was_lost);
ct_status ct_locks_check_remote(const ct_locks *locks);

#endif
