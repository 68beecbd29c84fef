/* A run of tokens in one file, whatever its format. */
#ifndef LIB_DATASET_SHARD_H
#define LIB_DATASET_SHARD_H

#include "lib/dataset/file.h"
#include "lib/megatron/megatron.h"

typedef struct shard shard;

struct shard {
    data_file *file;
    token_type type;
    int64_t tokens;
    int64_t header_bytes;
    /* Copies the tokens as they are stored. NULL if they follow the header, in order. */
    ct_status (*fetch)(const shard *self, ct_range range, char *to);
    /* Sets `starts[i]` where a document starts at `tokens[i]`. NULL if the file is one document. */
    ct_status (*find_documents)(const shard *self, ct_range range, const int32_t *tokens,
                                bool *starts);
    /* What those two need. */
    data_file *index;
    union {
        megatron_header megatron;
        int64_t delimiter;    /* llm.c */
        int64_t record_bytes; /* DLIO */
    };
};

/* `starts` may be NULL. A token outside the vocabulary is CT_INVALID. */
ct_status shard_read(const shard *self, ct_range range, int64_t vocabulary, int32_t *tokens,
                     bool *starts);

/* Each byte is a token. */
ct_status shard_open_bytes(file_pool *pool, const char *url, shard *self);
ct_status shard_open_megatron(file_pool *pool, const char *prefix, shard *self);

#endif
