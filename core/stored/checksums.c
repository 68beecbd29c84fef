#include "core/stored/checksums.h"

#include "core/ports/storage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Blocks grow with the file, which keeps the manifest small. */
enum { LEAST_BLOCK = 64 << 10, MOST_BLOCKS = 4096, DIGITS = 16, MOST_OPEN = 64 };

typedef struct checksum_writer {
    ct_writer *inner;
    char *name;
    json_t *files;
    XXH3_state_t *hash;
    int64_t block, written;
    char *sums;
} checksum_writer;

static void end_block(checksum_writer *w) {
    snprintf(w->sums + (w->written - 1) / w->block * DIGITS, DIGITS + 1, "%016llx",
             (unsigned long long)XXH3_64bits_digest(w->hash));
    XXH3_64bits_reset(w->hash);
}

static ct_status append(void *handle, const void *from, int64_t bytes) {
    checksum_writer *w = handle;
    for (int64_t done = 0, now; done < bytes; done += now) {
        now = ct_min(bytes - done, w->block - w->written % w->block);
        XXH3_64bits_update(w->hash, (const char *)from + done, now);
        w->written += now;
        if (w->written % w->block == 0)
            end_block(w);
    }
    return ct_writer_append(w->inner, from, bytes);
}

static ct_status finish(checksum_writer *w, ct_status status) {
    if (w->written % w->block)
        end_block(w);
    status = ct_writer_finish(w->inner, status);
    if (status == CT_OK)
        json_object_set_new(w->files, w->name,
                            json_pack("{sI sI ss}", "bytes", (json_int_t)w->written, "block",
                                      (json_int_t)w->block, "xxh3", w->sums));
    XXH3_freeState(w->hash);
    free(w->sums);
    free(w->name);
    free(w);
    return status;
}

static ct_status commit(void *handle) { return finish(handle, CT_OK); }
static void discard(void *handle) { finish(handle, CT_FAILED); }

ct_status ct_checksum_writer_create(const char *folder, const char *name, int64_t bytes,
                                    json_t *files, ct_writer **writer) {
    static const ct_storage_ops ops = {.append = append, .commit = commit, .discard = discard};
    CT_SCOPED char *url = ct_format("%s/%s", folder, name);
    ct_writer *inner;
    *writer = NULL;
    if (strchr(name, '/') || bytes < 0)
        return ct_fail(CT_FAILED, "%s: a checkpoint's file needs a size, and no slash", url);
    CT_TRY(ct_writer_create(url, bytes, &inner));
    checksum_writer *w = ct_allocate(1, sizeof *w);
    *w = (checksum_writer){.inner = inner,
                           .name = ct_format("%s", name),
                           .files = files,
                           .hash = XXH3_createState(),
                           .block = LEAST_BLOCK};
    while (bytes > w->block * MOST_BLOCKS && w->block < 16 << 20)
        w->block *= 2;
    w->sums = ct_allocate(ct_divide_up(bytes, w->block) * DIGITS + 1, 1);
    XXH3_64bits_reset(w->hash);
    *writer = ct_writer_wrap(&ops, w, url, bytes);
    return CT_OK;
}

typedef struct checksum_reader {
    ct_reader_pool *pool;
    ct_reader *outer, *inner; /* inner is NULL while the file is closed */
    const char *sums;         /* or NULL */
    int64_t block;
} checksum_reader;

struct ct_reader_pool {
    checksum_reader **readers;
    int count, open;
    const checksum_reader *cached;
    int64_t cached_block, cache_bytes;
    char *cache;
};

static void close_files(ct_reader_pool *pool) {
    for (int i = 0; i < pool->count; i++) {
        ct_reader_close(pool->readers[i]->inner);
        pool->readers[i]->inner = NULL;
    }
    pool->open = 0;
}

static ct_status open_file(ct_reader_pool *pool, const char *url, ct_reader **file) {
    if (pool->open == MOST_OPEN)
        close_files(pool);
    CT_TRY(ct_reader_open(url, file));
    pool->open++;
    return CT_OK;
}

/* `offset` starts a block, and the bytes end one. */
static ct_status read_blocks(checksum_reader *r, int64_t offset, char *to, int64_t bytes) {
    const char *url = ct_reader_url(r->outer);
    if (!r->inner)
        CT_TRY(open_file(r->pool, url, &r->inner));
    CT_TRY(ct_reader_read(r->inner, offset, to, bytes));
    for (int64_t done = 0; done < bytes && r->sums; done += r->block) {
        char sum[DIGITS + 1];
        int64_t now = ct_min(r->block, bytes - done);
        snprintf(sum, sizeof sum, "%016llx", (unsigned long long)XXH3_64bits(to + done, now));
        if (memcmp(sum, r->sums + (offset + done) / r->block * DIGITS, DIGITS) != 0)
            return ct_fail(CT_INVALID, "%s is damaged: the checksum of bytes %lld to %lld is wrong",
                           url, (long long)offset + done, (long long)offset + done + now);
    }
    return CT_OK;
}

static ct_status cache_block(checksum_reader *r, int64_t block) {
    ct_reader_pool *pool = r->pool;
    if (pool->cached == r && pool->cached_block == block)
        return CT_OK;
    int64_t bytes = ct_min(r->block, ct_reader_size(r->outer) - block * r->block);
    if (pool->cache_bytes < bytes) {
        free(pool->cache);
        pool->cache = ct_allocate(bytes, 1);
        pool->cache_bytes = bytes;
    }
    pool->cached = NULL;
    CT_TRY(read_blocks(r, block * r->block, pool->cache, bytes));
    pool->cached = r;
    pool->cached_block = block;
    return CT_OK;
}

static ct_status read_checked(void *handle, int64_t offset, void *to, int64_t bytes) {
    checksum_reader *r = handle;
    if (!r->sums)
        return read_blocks(r, offset, to, bytes);
    /* Whole blocks go straight to their place, and parts of a block through the cache. */
    for (int64_t done = 0, now; done < bytes; done += now) {
        int64_t at = offset + done, within = at % r->block, left = bytes - done;
        if (within == 0 && left >= r->block) {
            now = left - left % r->block;
            CT_TRY(read_blocks(r, at, (char *)to + done, now));
        } else {
            now = ct_min(left, r->block - within);
            CT_TRY(cache_block(r, at / r->block));
            memcpy((char *)to + done, r->pool->cache + within, now);
        }
    }
    return CT_OK;
}

ct_status ct_checksum_reader_open(ct_reader_pool *pool, const char *url, const json_t *entry,
                                  ct_reader **reader) {
    static const ct_storage_ops ops = {.read = read_checked, .close_reader = free};
    checksum_reader opened = {pool, .sums = json_string_value(json_object_get(entry, "xxh3")),
                              .block = json_integer_value(json_object_get(entry, "block"))};
    if (!entry)
        CT_TRY(open_file(pool, url, &opened.inner));
    int64_t bytes =
        entry ? json_integer_value(json_object_get(entry, "bytes")) : ct_reader_size(opened.inner);
    checksum_reader *r = memcpy(ct_allocate(1, sizeof opened), &opened, sizeof opened);
    *reader = r->outer = ct_reader_wrap(&ops, r, url, bytes);
    CT_APPEND(pool->readers, pool->count, r);
    return CT_OK;
}

ct_reader_pool *ct_reader_pool_create(void) { return ct_allocate(1, sizeof(ct_reader_pool)); }

void ct_reader_pool_destroy(ct_reader_pool *pool) {
    if (!pool)
        return;
    close_files(pool);
    for (int i = 0; i < pool->count; i++)
        ct_reader_close(pool->readers[i]->outer);
    free(pool->readers);
    free(pool->cache);
    free(pool);
}
