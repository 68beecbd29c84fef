/* A pickled tensor: a view, with an offset and strides, of a storage in the archive. */
#ifndef PLUGINS_CKPT_VIEW_H
#define PLUGINS_CKPT_VIEW_H

#include "plugins/ckpt/torch/archive.h"

/* A vector has one column. */
typedef struct view {
    const char *key; /* the storage's; it lasts as long as the pickle */
    ct_dtype dtype;
    int32_t dimensions;
    int64_t rows, columns;
    int64_t offset, row_stride, column_stride; /* in elements */
    int64_t storage_bytes;                     /* what the view needs of its storage */

    archive *archive; /* these two are set by view_attach */
    int64_t entry;
} view;

bool view_is_tensor(const pickle_value *value);
/* Whether it has more than three dimensions, as in a vision tower. No model that we train has. */
bool view_is_image_kernel(const pickle_value *tensor);
/* Accepts a real vector or matrix that is not empty. Messages leave the place to the caller. */
ct_status view_parse(const pickle_value *tensor, view *result);
ct_status view_attach(view *self, archive *source);
/* Elements counted row by row, whatever the strides. */
ct_status view_read(const view *self, ct_range elements, void *to);

#endif
