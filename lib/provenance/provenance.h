/* Which tokenizer made a pair of token files. PREFIX.tokenizer is a folder with that tokenizer's
 * files, and with a record that ties them to PREFIX.bin and PREFIX.idx. */
#ifndef LIB_PROVENANCE_H
#define LIB_PROVENANCE_H

#include <ctrain/base.h>

#define PROVENANCE_SUFFIX ".tokenizer"
#define PROVENANCE_RECORD "ctrain-tokens.json"

typedef struct provenance {
    uint64_t fingerprint; /* the same for files that the same tokenizer made */
    int32_t end;          /* the token that ends documents; -1 for none */
    bool own_end;         /* it is not the tokenizer's end token */
} provenance;

/* Whether something that ctrain did not make is at PREFIX.tokenizer: a file, or a folder that is
 * not empty and has no record. */
ct_status provenance_is_foreign(const char *prefix, bool *foreign);
/* Before the folder's files change. It leaves a record that fits no token files, so that after a
 * crash the folder is ignored, but still known to be ctrain's. */
ct_status provenance_void(const char *prefix);
/* Once they and the token files are complete. */
ct_status provenance_write(const char *prefix, const provenance *origin);
/* CT_NOT_FOUND if there is no record. If the token files were replaced since, it also warns. */
ct_status provenance_read(const char *prefix, provenance *origin);

#endif
