/* Megatron's indexed data sets: PREFIX.bin holds bare tokens, and PREFIX.idx says where each
 * sequence and document starts. Everything is little-endian, and nothing is aligned. */
#ifndef LIB_MEGATRON_H
#define LIB_MEGATRON_H

#include <ctrain/base.h>

/* The values are the index's own codes. */
typedef enum token_type {
    TOKEN_U8 = 1,
    TOKEN_I8 = 2,
    TOKEN_I16 = 3,
    TOKEN_I32 = 4,
    TOKEN_I64 = 5,
    TOKEN_U16 = 8,
    TOKEN_U32 = 9,
} token_type;

int64_t token_type_size(token_type type);
/* Megatron's choice: 16 bits under 65,500 tokens, else 32. */
token_type token_type_for(int64_t vocabulary);

/* ---- Reading ---- */

enum { MEGATRON_HEADER_BYTES = 34 };

typedef struct megatron_header {
    token_type type;
    int64_t sequences, documents;
    /* Where the index's arrays start: each sequence's tokens (int32) and first byte (int64), and
     * each document's first sequence (int64, with one more at the end). */
    int64_t lengths_at, starts_at, documents_at;
} megatron_header;

/* `bytes` holds the start of an index of `file_bytes`: its header, if it is that long. */
ct_status megatron_header_parse(const void *bytes, int64_t file_bytes, megatron_header *header);
void megatron_header_format(token_type type, int64_t sequences, int64_t documents,
                            char bytes[MEGATRON_HEADER_BYTES]);

/* ---- Writing. It takes four bytes of memory for each document. ---- */

typedef struct megatron_writer megatron_writer;

/* `prefix` is a path or a URL; `type` is TOKEN_U8, TOKEN_U16 or TOKEN_I32. */
ct_status megatron_writer_create(const char *prefix, token_type type, megatron_writer **writer);
/* Adds to the current document. A token that the type cannot hold is CT_INVALID. */
ct_status megatron_writer_append(megatron_writer *writer, const int32_t *tokens, int64_t count);
/* A document is one sequence, or several if it passes 2^31 - 1 tokens. Empty ones are left out. */
void megatron_writer_end_document(megatron_writer *writer);
/* Ends the last document and commits both files, the index last, if `status` is CT_OK; otherwise
 * discards them and returns it. Frees the writer. */
ct_status megatron_writer_finish(megatron_writer *writer, ct_status status);

#endif
