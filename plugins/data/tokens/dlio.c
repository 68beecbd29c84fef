#include "plugins/data/tokens/formats.h"

#include <inttypes.h>
#include <stdlib.h>

enum { CHECKED_RECORDS = 1 << 14 };

/* Offsets need not rise, nor cover the file: DLIO's own generator leaves both kinds. */
static ct_status fetch(const shard *self, ct_range range, char *to) {
    while (range.count > 0) {
        int64_t record = range.first / self->record_bytes, offset;
        int64_t skipped = range.first % self->record_bytes;
        int64_t bytes = ct_min(range.count, self->record_bytes - skipped);
        CT_TRY(data_file_read(self->index, 8 * record, &offset, 8));
        if (offset < 0 || offset > data_file_size(self->file) - self->record_bytes)
            return ct_fail(CT_INVALID,
                           "%s is truncated: it has %" PRId64 " bytes, and record %" PRId64
                           " needs %" PRId64 " at offset %" PRId64,
                           data_file_url(self->file), data_file_size(self->file), record,
                           self->record_bytes, offset);
        CT_TRY(data_file_read(self->file, offset + skipped, to, bytes));
        to += bytes;
        range = (ct_range){range.first + bytes, range.count - bytes};
    }
    return CT_OK;
}

static ct_status find_documents(const shard *self, ct_range range, const int32_t *tokens,
                                bool *starts) {
    (void)tokens;
    for (int64_t i = 0; i < range.count; i++)
        starts[i] = (range.first + i) % self->record_bytes == 0;
    return CT_OK;
}

/* DLIO gives all the records of a file one size. */
static ct_status check_sizes(const shard *self, data_file *index, ct_range records) {
    CT_SCOPED int64_t *sizes = ct_allocate(records.count, sizeof *sizes);
    CT_TRY(data_file_read(index, 8 * records.first, sizes, 8 * records.count));
    for (int64_t i = 0; i < records.count; i++)
        if (sizes[i] != self->record_bytes)
            return ct_fail(CT_INVALID,
                           "%s: record %" PRId64 " has %" PRId64 " bytes and the first %" PRId64
                           "; a file's records must have one size",
                           data_file_url(index), records.first + i, sizes[i], self->record_bytes);
    return CT_OK;
}

ct_status shard_open_dlio(file_pool *pool, const char *url, shard *self) {
    CT_SCOPED char *offsets_url = ct_format("%s.off.idx", url);
    CT_SCOPED char *sizes_url = ct_format("%s.sz.idx", url);
    *self = (shard){.type = TOKEN_U8, .fetch = fetch, .find_documents = find_documents};
    data_file *sizes;
    CT_TRY(data_file_open(pool, url, &self->file));
    CT_TRY(data_file_open(pool, offsets_url, &self->index));
    CT_TRY(data_file_open(pool, sizes_url, &sizes));
    int64_t bytes = data_file_size(sizes), records = bytes / 8;
    if (bytes != data_file_size(self->index) || bytes % 8 != 0 || records == 0)
        return ct_fail(CT_INVALID,
                       "%s or %s is truncated: they have %" PRId64 " and %" PRId64
                       " bytes, and each needs 8 for every record",
                       offsets_url, sizes_url, data_file_size(self->index), bytes);
    CT_TRY(data_file_read(sizes, 0, &self->record_bytes, 8));
    if (self->record_bytes <= 0 ||
        __builtin_mul_overflow(records, self->record_bytes, &self->tokens))
        return ct_fail(CT_INVALID, "%s is damaged: it gives a record %" PRId64 " bytes", sizes_url,
                       self->record_bytes);
    int64_t checked = ct_min(records, CHECKED_RECORDS);
    CT_TRY(check_sizes(self, sizes, (ct_range){0, checked}));
    CT_TRY(check_sizes(self, sizes, (ct_range){records - checked, checked}));
    char last;
    return fetch(self, (ct_range){self->tokens - 1, 1}, &last);
}
