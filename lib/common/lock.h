/* Lock files in a cache that several processes, hosts and users may share. */
#ifndef LIB_COMMON_LOCK_H
#define LIB_COMMON_LOCK_H

#include <ctrain/base.h>

/* Opens or makes a lock file that the owner's group may use too. -1, with errno, on failure. */
int lock_open(const char *path);

/* Waits for the lock, which closing the descriptor frees. A long wait is announced as one for
 * another process that is `doing` something. False where the file system has no locks. On some,
 * such as Lustre with localflock, a lock does not keep other hosts out. */
bool lock_take(int descriptor, const char *path, const char *doing);

/* Takes the lock if it is free. True only if another process holds it. */
bool lock_is_busy(int descriptor);
/* The same, but true only if it was taken. */
bool lock_try(int descriptor);
/* Waits for a lock that others may share. Where the file system has no locks, does nothing. */
void lock_share(int descriptor);

/* Whether `path` still names the descriptor's file. Where holders may remove a file, whoever takes
 * its lock must ask this, and start again if it does not. */
bool lock_is_current(int descriptor, const char *path);

#endif
