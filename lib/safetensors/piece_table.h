/* Safetensors files that say which piece of which parameter lies where, in a JSON text under the
 * metadata key "ctrain". See docs/checkpoint-formats.md. */
#ifndef LIB_SAFETENSORS_PIECE_TABLE_H
#define LIB_SAFETENSORS_PIECE_TABLE_H

#include "lib/safetensors/catalog.h"

#define PIECE_TABLE_VERSION 1

/* Writes a file with its table. `more` is an object with further members for the table, or NULL. */
ct_status piece_table_write(const ct_save *save, const char *name, const safetensors_entry *entries,
                            int64_t count, json_t *more);

/* The vtable's `open`, for a checkpoint whose every .safetensors file has a table. */
ct_status piece_table_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                           void *context, void **self);

#endif
