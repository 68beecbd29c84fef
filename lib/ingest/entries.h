/* Builds, holds and removes the entries of a cache that many processes share. */
#ifndef LIB_INGEST_ENTRIES_H
#define LIB_INGEST_ENTRIES_H

#include <ctrain/base.h>

enum { SUBJECT_LENGTH = 16, ENTRY_LENGTH = 2 * SUBJECT_LENGTH + 1 };

/* The files FOLDER/NAME.*, which are complete once NAME.idx is there. */
typedef struct cache_entry {
    const char *folder;
    const char *name; /* SUBJECT-STATE, both in hexadecimal */
} cache_entry;

/* While it lasts, no process removes the entry. */
typedef struct entry_hold {
    void *mapping;  /* or NULL */
    int descriptor; /* or -1 */
} entry_hold;

typedef ct_status (*entry_builder)(void *context, const char *prefix);

/* If the entry is missing, one process builds it while the others wait. */
ct_status entry_obtain(cache_entry entry, entry_builder build, void *context, entry_hold *hold);
void entry_release(entry_hold hold);

/* Removes the entries of the subject with which `other` starts, but for `kept`. False if some stay,
 * as a process holds or builds them, or the file system has no locks. */
bool entry_remove_others(cache_entry kept, const char *other);

#endif
