/* The storage vtable: bytes by URL. The plugin's name is the URL's scheme, and a plain path is
 * "file". A folder is a prefix that ends before a slash. */
#ifndef CTRAIN_STORAGE_H
#define CTRAIN_STORAGE_H

#include <ctrain/plugin.h>

CT_BEGIN_DECLARATIONS

/* One child of a folder; `bytes` is -1 for a folder. */
typedef ct_status (*ct_entry_visitor)(void *context, const char *name, int64_t bytes);

/* Every slot may block, and may be called from several threads at once, `read` even on one reader.
 * Messages name the URL. What does not exist is CT_NOT_FOUND. The slots from `create` on are absent
 * from read-only storage. */
typedef struct ct_storage_ops {
    size_t size;
    /* Once in a process, at the first use of the scheme. Contacts nothing. */
    ct_status (*open)(const ct_options *options, void **self);
    void (*close)(void *self);

    /* A folder is not a file: CT_NOT_FOUND. */
    ct_status (*open_reader)(void *self, const char *url, void **reader, int64_t *bytes);
    /* Exactly `bytes`, or a failure. */
    ct_status (*read)(void *reader, int64_t offset, void *to, int64_t bytes);
    void (*close_reader)(void *reader);
    /* A folder's children, in any order. A file is not a folder: CT_NOT_FOUND. */
    ct_status (*list)(void *self, const char *url, ct_entry_visitor visit, void *context);
    /* Optional. A local file with the URL's bytes, fetched if need be; the caller frees `path`. */
    ct_status (*local_path)(void *self, const char *url, char **path);

    /* Starts a file, and the folders above it. `bytes` is its final size, or -1 if unknown. */
    ct_status (*create)(void *self, const char *url, int64_t bytes, void **writer);
    ct_status (*append)(void *writer, const void *from, int64_t bytes);
    /* Makes the file durable and visible in one step, replacing any of that name. Until then
     * readers see nothing of it. Frees the writer, even when it fails. */
    ct_status (*commit)(void *writer);
    void (*discard)(void *writer);
    /* Removes a file, or a folder with all that is in it. What is already gone is no failure. */
    ct_status (*remove)(void *self, const char *url);
    /* Optional. The bytes that can still be written at or under `url`, which need not exist. */
    ct_status (*free_bytes)(void *self, const char *url, int64_t *bytes);
    /* Optional. Drops cached copies of a file, so that the next read reaches the medium. */
    ct_status (*evict)(void *self, const char *url);

    /* Optional, since release 2. For storage whose names move, as a branch does: a line "URL
     * VERSION" for each that this process has settled so far. The ranks of a job must agree on
     * them. The caller frees the text. */
    char *(*versions)(void *self);
} ct_storage_ops;

/* ---- What callers use ---- */

typedef struct ct_reader ct_reader;
typedef struct ct_writer ct_writer;

ct_status ct_reader_open(const char *url, ct_reader **reader);
const char *ct_reader_url(const ct_reader *reader);
int64_t ct_reader_size(const ct_reader *reader);
/* A range past the end is CT_INVALID, with a message that calls the file truncated. */
ct_status ct_reader_read(ct_reader *reader, int64_t offset, void *to, int64_t bytes);
void ct_reader_close(ct_reader *reader); /* takes NULL */

ct_status ct_writer_create(const char *url, int64_t bytes, ct_writer **writer);
ct_status ct_writer_append(ct_writer *writer, const void *from, int64_t bytes);
/* Commits if `status` is CT_OK, and otherwise discards and returns it. Frees the writer. */
ct_status ct_writer_finish(ct_writer *writer, ct_status status);

/* A whole file of at most 1 GiB, with a NUL after it. The caller frees it; `bytes` may be NULL. */
ct_status ct_storage_read(const char *url, char **data, int64_t *bytes);
ct_status ct_storage_write(const char *url, const void *data, int64_t bytes);
ct_status ct_storage_list(const char *url, ct_entry_visitor visit, void *context);
ct_status ct_storage_remove(const char *url);
/* CT_NOT_FOUND also where the storage has no local files. */
ct_status ct_storage_local_path(const char *url, char **path);
ct_status ct_storage_free_bytes(const char *url, int64_t *bytes); /* INT64_MAX if unknown */
ct_status ct_storage_evict(const char *url);

bool ct_is_url(const char *text); /* starts with SCHEME:// */

CT_END_DECLARATIONS
#endif
