/* Which tokenizer made a pair of token files. PREFIX.tokenizer is a folder with that tokenizer's
 * files, and with a record that ties them to PREFIX.bin and PREFIX.idx. */
#ifndef LIB_PROVENANCE_H
#define LIB_PROVENANCE_H

#include <ctrain/base.h>

#define PROVENANCE_SUFFIX ".tokenizer"
#define PROVENANCE_RECORD "ctrain-tokens.json"

typedef struct provenance {
    uint64_t fingerprint; /* the same for files that the same tokenizer made */
    bool own_end;         /* documents end with another token than the tokenizer's end token */
} provenance;

/* Before the folder's files change. */
ct_status provenance_remove(const char *prefix);
/* Once they and the token files are complete. */
ct_status provenance_write(const char *prefix, const provenance *origin);
/* CT_NOT_FOUND if there is no record. If the token files were replaced since, it also warns. */
ct_status provenance_read(const char *prefix, provenance *origin);

#endif
