/* What the two halves of local storage share. */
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

#endif
