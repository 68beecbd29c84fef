/* Where each stored piece lies: the reading side of any format whose pieces are plain runs of
 * elements in safetensors files. A catalog is such a format's `self`. */
#ifndef LIB_SAFETENSORS_CATALOG_H
#define LIB_SAFETENSORS_CATALOG_H

#include "lib/safetensors/safetensors.h"

typedef struct catalog catalog;

/* One file, while its pieces are listed. */
typedef struct catalog_file {
    catalog *catalog;
    const char *name;
    ct_reader *reader;
    safetensors_file header;
} catalog_file;

typedef ct_status (*catalog_lister)(const catalog_file *file, const void *context);

catalog *catalog_create(ct_source_files *files, ct_stored_sink report, void *context);
/* Opens a file and has `list` add its pieces. */
ct_status catalog_scan(catalog *self, const char *name, catalog_lister list, const void *context);
/* Reports a piece whose elements start `offset` bytes into the file. */
ct_status catalog_add(const catalog_file *file, const ct_piece *piece, int64_t offset);
/* The same for a whole tensor, of floats, under this name. One with more than two dimensions
 * counts as a matrix that has the rows of the first two. */
ct_status catalog_add_whole(const catalog_file *file, const safetensors_tensor *tensor,
                            const char *name, ct_state state);
/* Ends a format's `open`: hands the catalog over if `status` is CT_OK, and otherwise frees it. */
ct_status catalog_finish(catalog *self, ct_status status, void **result);

/* The vtable's `read` and `close`. */
ct_status catalog_read(void *self, int64_t handle, ct_range elements, void *to);
void catalog_close(void *self);

#endif
