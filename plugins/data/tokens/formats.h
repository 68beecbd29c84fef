/* The token files that only this plugin reads. */
#ifndef TOKENS_FORMATS_H
#define TOKENS_FORMATS_H

#include "lib/dataset/shard.h"

/* llm.c's shards. Documents start with `delimiter`, or if that is -1 with the format's usual one.
 * CT_NOT_FOUND if the file does not start as a shard does. */
ct_status shard_open_llmc(file_pool *pool, const char *url, int64_t delimiter, shard *self);

/* DLIO's indexed_binary files, with URL.off.idx and URL.sz.idx. Each byte is a token, and each
 * record a document. */
ct_status shard_open_dlio(file_pool *pool, const char *url, shard *self);

#endif
