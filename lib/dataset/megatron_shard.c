#include "lib/dataset/shard.h"

#include <inttypes.h>
#include <stdlib.h>

/* Sequences lie back to back, so the index matters only for documents. Opening checks this many at
 * each end, which takes the same time for an index of any size. */
enum { CHECKED_SEQUENCES = 1 << 14 };

static ct_status damaged(const shard *self, const char *what, int64_t number) {
    return ct_fail(CT_INVALID, "%s is damaged at %s %" PRId64 "; copy or tokenize it again",
                   data_file_url(self->index), what, number);
}

/* Checks that `range` continues from byte `*end` (anywhere, if that is -1), and moves `*end` on. */
static ct_status check_sequences(const shard *self, ct_range range, int64_t *end) {
    const megatron_header *header = &self->megatron;
    CT_SCOPED int32_t *lengths = ct_allocate(range.count, sizeof *lengths);
    CT_SCOPED int64_t *starts = ct_allocate(range.count, sizeof *starts);
    CT_TRY(data_file_read(self->index, header->lengths_at + 4 * range.first, lengths,
                          4 * range.count));
    CT_TRY(
        data_file_read(self->index, header->starts_at + 8 * range.first, starts, 8 * range.count));
    int64_t width = token_type_size(self->type);
    for (int64_t i = 0; i < range.count; i++)
        if (lengths[i] < 0 || starts[i] < 0 || (*end >= 0 && starts[i] != *end) ||
            __builtin_add_overflow(starts[i], lengths[i] * width, end))
            return damaged(self, "sequence", range.first + i);
    return CT_OK;
}

static ct_status count_tokens(shard *self) {
    int64_t sequences = self->megatron.sequences, end = 0;
    int64_t head = ct_min(sequences, CHECKED_SEQUENCES);
    int64_t tail = ct_max(head, sequences - CHECKED_SEQUENCES);
    CT_TRY(check_sequences(self, (ct_range){0, head}, &end));
    if (tail > head)
        end = -1;
    CT_TRY(check_sequences(self, (ct_range){tail, sequences - tail}, &end));
    int64_t bytes = data_file_size(self->file);
    if (bytes != end)
        return ct_fail(CT_INVALID, "%s %s: it has %" PRId64 " bytes, and %s describes %" PRId64,
                       data_file_url(self->file),
                       bytes < end ? "is truncated" : "does not match its index", bytes,
                       data_file_url(self->index), end);
    self->tokens = bytes / token_type_size(self->type);
    return CT_OK;
}

static ct_status document_start(const shard *self, int64_t document, int64_t *token) {
    const megatron_header *header = &self->megatron;
    int64_t sequence, byte = data_file_size(self->file);
    CT_TRY(data_file_read(self->index, header->documents_at + 8 * document, &sequence, 8));
    if (sequence < 0 || sequence > header->sequences)
        return damaged(self, "document", document);
    if (sequence < header->sequences)
        CT_TRY(data_file_read(self->index, header->starts_at + 8 * sequence, &byte, 8));
    *token = byte / token_type_size(self->type);
    return CT_OK;
}

static ct_status find_documents(const shard *self, ct_range range, const int32_t *tokens,
                                bool *starts) {
    (void)tokens;
    CT_TRY(data_file_bring_near(self->index));
    int64_t low = 0, high = self->megatron.documents, start;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        CT_TRY(document_start(self, middle, &start));
        if (start < range.first)
            low = middle + 1;
        else
            high = middle;
    }
    for (int64_t document = low; document < self->megatron.documents; document++) {
        CT_TRY(document_start(self, document, &start));
        if (start < range.first)
            return damaged(self, "document", document);
        if (start >= range.first + range.count)
            break;
        starts[start - range.first] = true;
    }
    return CT_OK;
}

ct_status shard_open_megatron(file_pool *pool, const char *prefix, shard *self) {
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    CT_SCOPED char *tokens = ct_format("%s.bin", prefix);
    *self = (shard){.find_documents = find_documents};
    CT_TRY(data_file_open(pool, index, &self->index));
    char header[MEGATRON_HEADER_BYTES];
    int64_t bytes = data_file_size(self->index);
    CT_TRY(data_file_read(self->index, 0, header, ct_min(bytes, sizeof header)));
    if (megatron_header_parse(header, bytes, &self->megatron) != CT_OK)
        return ct_fail(CT_INVALID, "%s %s", index, ct_error());
    self->type = self->megatron.type;
    CT_TRY(data_file_open(pool, tokens, &self->file));
    return count_tokens(self);
}
