/* What the parts of local storage share. */
#ifndef PLUGINS_STORAGE_FILE_H
#define PLUGINS_STORAGE_FILE_H

#include <ctrain/storage.h>

/* A file has a name that starts like this until it is committed. Listings hide it. */
#define PARTIAL_PREFIX ".ctrain-partial-"

/* The path within a plain path or a file:// URL. */
const char *file_path(const char *url);
/* The folder that holds `path`. The caller frees it. */
char *file_parent(const char *path);

ct_status file_create(void *self, const char *url, int64_t bytes, void **opened);
ct_status file_append(void *opened, const void *from, int64_t bytes);
ct_status file_commit(void *opened);
void file_discard(void *opened);

/* A file on its way to `folder`. A result of false comes with errno. */
typedef struct partial_file {
    int descriptor; /* or -1 */
    char *name;     /* its hidden path, or NULL while it has none */
} partial_file;

/* Also removes the partial files that killed writers left in the folder. A `long_lived` file has no
 * name until it is published, where the file system allows, so that no kill can leave it behind. */
bool partial_open(partial_file *file, const char *folder, bool long_lived);
/* Syncs the file, and renames it to `path`. Success closes it. */
bool partial_publish(partial_file *file, const char *folder, const char *path);
void partial_discard(partial_file *file); /* takes one that is closed */

/* Takes over the writes to an empty file that will have `bytes`; or NULL where that would not pay.
 * A result of false comes with errno. */
typedef struct direct_writer direct_writer;
direct_writer *direct_open(int descriptor, int64_t bytes);
bool direct_append(direct_writer *writer, const char *from, int64_t bytes);
bool direct_flush(direct_writer *writer);
void direct_close(direct_writer *writer); /* takes NULL, and leaves the descriptor open */

#endif
