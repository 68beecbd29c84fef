#include "lib/dataset/file.h"

#include <ctrain/storage.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Well under the usual limits of 1,024 descriptors and 65,530 mappings in a process. */
enum { MOST_READERS = 128, MOST_MAPPINGS = 16384 };

struct data_file {
    file_pool *pool;
    char *url;
    char *path; /* NULL if the storage has no local files */
    int64_t size;
    /* At most one of these three. */
    ct_reader *reader;
    char *mapping, *copy;
};

/* The files that are open; a new one takes the place of the oldest. */
typedef struct file_ring {
    data_file **files;
    int capacity, next;
} file_ring;

struct file_pool {
    bool mapped;
    data_file **files;
    int64_t count;
    file_ring readers, mappings;
};

static file_ring ring_create(int capacity) {
    return (file_ring){.files = ct_allocate(capacity, sizeof(data_file *)), .capacity = capacity};
}

file_pool *file_pool_create(bool mapped) {
    file_pool *pool = ct_allocate(1, sizeof *pool);
    pool->mapped = mapped;
    pool->readers = ring_create(MOST_READERS);
    pool->mappings = ring_create(MOST_MAPPINGS);
    return pool;
}

static void detach(data_file *file) {
    ct_reader_close(file->reader);
    if (file->mapping)
        munmap(file->mapping, file->size);
    file->reader = NULL;
    file->mapping = NULL;
}

static void ring_add(file_ring *ring, data_file *file) {
    data_file *oldest = ring->files[ring->next];
    if (oldest && oldest != file)
        detach(oldest);
    ring->files[ring->next] = file;
    ring->next = (ring->next + 1) % ring->capacity;
}

void file_pool_destroy(file_pool *pool) {
    if (!pool)
        return;
    for (int64_t i = 0; i < pool->count; i++) {
        detach(pool->files[i]);
        free(pool->files[i]->copy);
        free(pool->files[i]->path);
        free(pool->files[i]->url);
        free(pool->files[i]);
    }
    free(pool->readers.files);
    free(pool->mappings.files);
    free(pool->files);
    free(pool);
}

/* Some file systems cannot map, and a process may be short of addresses: reading still works. */
static void try_mapping(data_file *file) {
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    void *mapping = mmap(NULL, file->size, PROT_READ, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (mapping == MAP_FAILED)
        return;
    /* Samples are shuffled, so reading ahead of one wastes the disk's time. */
    madvise(mapping, file->size, MADV_RANDOM);
    detach(file);
    file->mapping = mapping;
}

static ct_status attach(data_file *file) {
    CT_TRY(ct_reader_open(file->path ? file->path : file->url, &file->reader));
    int64_t size = ct_reader_size(file->reader);
    if (file->size >= 0 && size != file->size) {
        detach(file);
        return ct_fail(CT_INVALID, "%s changed from %" PRId64 " to %" PRId64 " bytes while in use",
                       file->url, file->size, size);
    }
    file->size = size;
    if (file->pool->mapped && file->path && size > 0)
        try_mapping(file);
    ring_add(file->mapping ? &file->pool->mappings : &file->pool->readers, file);
    return CT_OK;
}

ct_status data_file_open(file_pool *pool, const char *url, data_file **file) {
    char *path = NULL;
    ct_status status = ct_storage_local_path(url, &path);
    if (status != CT_OK && status != CT_NOT_FOUND)
        return status;
    *file = ct_allocate(1, sizeof **file);
    **file = (data_file){.pool = pool, .url = ct_format("%s", url), .path = path, .size = -1};
    CT_APPEND(pool->files, pool->count, *file);
    return attach(*file);
}

const char *data_file_url(const data_file *file) { return file->url; }
int64_t data_file_size(const data_file *file) { return file->size; }

/* One request for the whole range, in place of a fault for each page. */
static void request_pages(const data_file *file, int64_t offset, int64_t bytes) {
    int64_t page = sysconf(_SC_PAGESIZE), skipped = offset % page;
    if (bytes > page)
        madvise(file->mapping + offset - skipped, bytes + skipped, MADV_WILLNEED);
}

ct_status data_file_read(data_file *file, int64_t offset, void *to, int64_t bytes) {
    if (offset < 0 || offset > file->size - bytes)
        return ct_fail(CT_INVALID,
                       "%s is truncated: it has %" PRId64 " bytes, and %" PRId64
                       " are needed at offset %" PRId64,
                       file->url, file->size, bytes, offset);
    if (!file->reader && !file->mapping && !file->copy)
        CT_TRY(attach(file));
    if (file->reader)
        return ct_reader_read(file->reader, offset, to, bytes);
    if (file->mapping)
        request_pages(file, offset, bytes);
    memcpy(to, (file->mapping ? file->mapping : file->copy) + offset, bytes);
    return CT_OK;
}

ct_status data_file_bring_near(data_file *file) {
    if (file->path || file->copy)
        return CT_OK;
    char *copy = malloc(file->size + 1);
    if (!copy)
        return ct_fail(CT_INVALID, "%s (%s) does not fit in memory; copy it to a local disk",
                       file->url, ct_figure_bytes((double)file->size).text);
    ct_status status = data_file_read(file, 0, copy, file->size);
    if (status != CT_OK) {
        free(copy);
        return status;
    }
    detach(file);
    file->copy = copy;
    return CT_OK;
}
