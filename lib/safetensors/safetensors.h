/* The safetensors container: a 64-bit length, a JSON header of that length, then the tensors. */
#ifndef LIB_SAFETENSORS_H
#define LIB_SAFETENSORS_H

#include <ctrain/checkpoint.h>
#include <jansson.h>

/* ---- Reading ---- */

typedef struct safetensors_tensor {
    const char *name;
    const char *type; /* as the file spells it: "BF16" */
    bool real;        /* F32, BF16, F16 or F64, which is then `dtype` */
    ct_dtype dtype;
    int64_t dimensions;
    int64_t shape[2];      /* the first two dimensions; 1 where there is none */
    const json_t *extents; /* all of them; the header's */
    int64_t count;
    int64_t offset, bytes; /* from the start of the file */
} safetensors_tensor;

typedef struct safetensors_file {
    json_t *header;
    safetensors_tensor *tensors; /* sorted by name */
    int64_t count;
} safetensors_file;

/* Reads the header, and checks that its tensors fill the rest of the file exactly. Messages name
 * the file. Close it even after a failure. */
ct_status safetensors_open(ct_reader *reader, safetensors_file *file);
void safetensors_close(safetensors_file *file);

/* NULL if there is none. */
const safetensors_tensor *safetensors_find(const safetensors_file *file, const char *name);
const char *safetensors_metadata(const safetensors_file *file, const char *key);

/* ---- Writing ---- */

/* A tensor to write: a run of a save's pieces laid end to end, then zeros up to its shape. */
typedef struct safetensors_entry {
    const char *name;
    ct_dtype dtype;
    int32_t dimensions; /* 1 to 3 */
    int64_t shape[3];
    ct_range pieces; /* of save->pieces */
    /* Or a real tensor of another file, which is copied as it is. It has no `pieces` or `shape`. */
    const safetensors_tensor *original;
    ct_reader *reader;
} safetensors_entry;

/* The tensor that transformers has for the save's parameters from `first` on: one of them, or a
 * stack. Its `pieces` count parameters. A stack that the save has only part of goes by their own
 * names. */
safetensors_entry safetensors_entry_at(const ct_save *save, int32_t first, ct_state state);
int64_t safetensors_entry_count(const safetensors_entry *entry); /* its elements */

/* Streams one file of a save. `metadata` is an object of strings. */
ct_status safetensors_write(const ct_save *save, const char *name, const safetensors_entry *entries,
                            int64_t count, json_t *metadata);

/* ---- Types ---- */

typedef struct safetensors_type {
    const char *name;
    int64_t bits;
    bool real;
    ct_dtype dtype;
} safetensors_type;

/* Ends with a NULL name. */
extern const safetensors_type safetensors_types[];

#endif
