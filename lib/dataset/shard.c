#include "lib/dataset/shard.h"

#include <inttypes.h>
#include <stdlib.h>

static inline int64_t token_at(const void *stored, token_type type, int64_t i) {
    switch (type) {
    case TOKEN_U8:
        return ((const uint8_t *)stored)[i];
    case TOKEN_I8:
        return ((const int8_t *)stored)[i];
    case TOKEN_I16:
        return ((const int16_t *)stored)[i];
    case TOKEN_U16:
        return ((const uint16_t *)stored)[i];
    case TOKEN_I32:
        return ((const int32_t *)stored)[i];
    case TOKEN_U32:
        return ((const uint32_t *)stored)[i];
    default:
        return ((const int64_t *)stored)[i];
    }
}

ct_status shard_read(const shard *self, ct_range range, int64_t vocabulary, int32_t *tokens,
                     bool *starts) {
    int64_t width = token_type_size(self->type);
    CT_SCOPED char *stored = ct_allocate(range.count, width);
    CT_TRY(self->fetch ? self->fetch(self, range, stored)
                       : data_file_read(self->file, self->header_bytes + range.first * width,
                                        stored, range.count * width));
    for (int64_t i = 0; i < range.count; i++) {
        int64_t token = token_at(stored, self->type, i);
        if (token < 0 || token >= vocabulary)
            return ct_fail(CT_INVALID,
                           "%s: token %" PRId64 " at position %" PRId64
                           " is outside the model's vocabulary of %" PRId64
                           "; use the model's tokenizer, or raise vocab_size",
                           data_file_url(self->file), token, range.first + i, vocabulary);
        tokens[i] = (int32_t)token;
    }
    if (!starts || range.count == 0)
        return CT_OK;
    if (self->find_documents)
        return self->find_documents(self, range, tokens, starts);
    starts[0] = range.first == 0;
    return CT_OK;
}

ct_status shard_open_bytes(file_pool *pool, const char *url, shard *self) {
    *self = (shard){.type = TOKEN_U8};
    CT_TRY(data_file_open(pool, url, &self->file));
    self->tokens = data_file_size(self->file);
    return CT_OK;
}
