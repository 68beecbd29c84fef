/* XXH3 of each block of a file, so that any part of it can be checked by itself. */
#ifndef CORE_STORED_CHECKSUMS_H
#define CORE_STORED_CHECKSUMS_H

#include <ctrain/storage.h>

#include <jansson.h>

/* A writer that adds its file's entry to `files` when it commits. */
ct_status ct_checksum_writer_create(const char *folder, const char *name, int64_t bytes,
                                    json_t *files, ct_writer **writer);

/* What one checkpoint's readers share: a block of cache, and a limit on open files. */
typedef struct ct_reader_pool ct_reader_pool;
ct_reader_pool *ct_reader_pool_create(void);
void ct_reader_pool_destroy(ct_reader_pool *pool); /* closes its readers */
/* `entry` is the file's in the manifest, or NULL to check nothing. */
ct_status ct_checksum_reader_open(ct_reader_pool *pool, const char *url, const json_t *entry,
                                  ct_reader **reader);

#endif
