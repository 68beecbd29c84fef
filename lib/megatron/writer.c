#include "lib/megatron/megatron.h"

#include <ctrain/storage.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_BYTES = 1 << 20 };

/* In `lengths`: the next sequence belongs to the same document. */
#define CONTINUED UINT32_C(0x80000000)

struct megatron_writer {
    char *prefix;
    token_type type;
    ct_writer *file; /* the tokens, and at the end the index */
    uint32_t *lengths;
    int64_t sequences, documents;
    int64_t pending; /* tokens of the current document */
    int64_t buffered;
    char buffer[BUFFER_BYTES];
};

ct_status megatron_writer_create(const char *prefix, token_type type, megatron_writer **writer) {
    CT_SCOPED char *url = ct_format("%s.bin", prefix);
    ct_writer *file;
    CT_TRY(ct_writer_create(url, -1, &file));
    *writer = ct_allocate(1, sizeof **writer);
    (*writer)->prefix = ct_format("%s", prefix);
    (*writer)->type = type;
    (*writer)->file = file;
    return CT_OK;
}

static ct_status flush(megatron_writer *writer) {
    int64_t bytes = writer->buffered;
    writer->buffered = 0;
    return ct_writer_append(writer->file, writer->buffer, bytes);
}

/* Writes the low `bytes` of `value`. */
static inline ct_status put(megatron_writer *writer, int64_t value, int64_t bytes) {
    if (writer->buffered + (int64_t)sizeof value > BUFFER_BYTES)
        CT_TRY(flush(writer));
    memcpy(writer->buffer + writer->buffered, &value, sizeof value);
    writer->buffered += bytes;
    return CT_OK;
}

ct_status megatron_writer_append(megatron_writer *writer, const int32_t *tokens, int64_t count) {
    int64_t width = token_type_size(writer->type), limit = INT64_C(1) << (8 * width);
    for (int64_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= limit)
            return ct_fail(CT_INVALID, "%s.bin: token %d does not fit in %d bits", writer->prefix,
                           tokens[i], (int)(8 * width));
        CT_TRY(put(writer, tokens[i], width));
    }
    writer->pending += count;
    return CT_OK;
}

void megatron_writer_end_document(megatron_writer *writer) {
    writer->documents += writer->pending > 0;
    while (writer->pending > 0) {
        int64_t length = ct_min(writer->pending, INT32_MAX);
        writer->pending -= length;
        CT_APPEND(writer->lengths, writer->sequences,
                  (uint32_t)length | (writer->pending > 0 ? CONTINUED : 0));
    }
}

static ct_status write_index(megatron_writer *writer) {
    megatron_header_format(writer->type, writer->sequences, writer->documents, writer->buffer);
    writer->buffered = MEGATRON_HEADER_BYTES;
    for (int64_t i = 0; i < writer->sequences; i++)
        CT_TRY(put(writer, writer->lengths[i] & ~CONTINUED, 4));
    int64_t start = 0;
    for (int64_t i = 0; i < writer->sequences; i++) {
        CT_TRY(put(writer, start, 8));
        start += (writer->lengths[i] & ~CONTINUED) * token_type_size(writer->type);
    }
    CT_TRY(put(writer, 0, 8));
    for (int64_t i = 0; i < writer->sequences; i++)
        if (!(writer->lengths[i] & CONTINUED))
            CT_TRY(put(writer, i + 1, 8));
    return flush(writer);
}

/* Both files are written before either replaces an older one. */
static ct_status commit(megatron_writer *writer) {
    CT_SCOPED char *url = ct_format("%s.idx", writer->prefix);
    ct_writer *tokens = writer->file;
    ct_status status = flush(writer);
    if (status == CT_OK)
        status = ct_writer_create(url, -1, &writer->file);
    if (status != CT_OK)
        return ct_writer_finish(tokens, status);
    status = ct_writer_finish(tokens, write_index(writer));
    return ct_writer_finish(writer->file, status);
}

ct_status megatron_writer_finish(megatron_writer *writer, ct_status status) {
    megatron_writer_end_document(writer);
    status = status == CT_OK ? commit(writer) : ct_writer_finish(writer->file, status);
    free(writer->lengths);
    free(writer->prefix);
    free(writer);
    return status;
}
