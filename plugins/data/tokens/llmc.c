#include "plugins/data/tokens/formats.h"

#include <inttypes.h>

enum { HEADER_BYTES = 1024 };

static const struct variant {
    int32_t magic, version;
    token_type type;
    int32_t delimiter;
} variants[] = {
    {20240520, 1, TOKEN_U16, 50256},  /* GPT-2 */
    {20240801, 7, TOKEN_U32, 128000}, /* Llama 3 */
};

static ct_status find_documents(const shard *self, ct_range range, const int32_t *tokens,
                                bool *starts) {
    for (int64_t i = 0; i < range.count; i++)
        starts[i] = tokens[i] == self->delimiter;
    return CT_OK;
}

ct_status shard_open_llmc(file_pool *pool, const char *url, int64_t delimiter, shard *self) {
    *self = (shard){.header_bytes = HEADER_BYTES, .find_documents = find_documents};
    CT_TRY(data_file_open(pool, url, &self->file));
    struct {
        int32_t magic, version;
        uint32_t tokens;
    } header = {0};
    int64_t bytes = data_file_size(self->file);
    CT_TRY(data_file_read(self->file, 0, &header, ct_min(bytes, sizeof header)));
    const struct variant *variant = NULL;
    for (int i = 0; i < CT_COUNT(variants); i++)
        if (header.magic == variants[i].magic)
            variant = &variants[i];
    if (!variant)
        return ct_fail(CT_NOT_FOUND, "%s is not an llm.c shard", url);
    if (header.version != variant->version)
        return ct_fail(CT_INVALID, "%s is an llm.c shard of version %d, and only %d is known", url,
                       header.version, variant->version);
    self->type = variant->type;
    self->tokens = header.tokens;
    self->delimiter = delimiter >= 0 ? delimiter : variant->delimiter;
    int64_t needed = HEADER_BYTES + self->tokens * token_type_size(self->type);
    if (bytes != needed)
        return ct_fail(CT_INVALID,
                       "%s is %s: it has %" PRId64 " bytes, and its %" PRId64
                       " tokens need %" PRId64,
                       url, bytes < needed ? "truncated" : "damaged", bytes, self->tokens, needed);
    return CT_OK;
}
