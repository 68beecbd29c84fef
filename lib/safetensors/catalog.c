#include "lib/safetensors/catalog.h"

#include <stdlib.h>

typedef struct extent {
    ct_reader *reader;
    int64_t offset, element_bytes;
} extent;

struct catalog {
    ct_source_files *files;
    ct_stored_sink report;
    void *context;
    extent *extents; /* by handle */
    int64_t count;
};

catalog *catalog_create(ct_source_files *files, ct_stored_sink report, void *context) {
    catalog *self = ct_allocate(1, sizeof *self);
    *self = (catalog){.files = files, .report = report, .context = context};
    return self;
}

ct_status catalog_scan(catalog *self, const char *name, catalog_lister list, const void *context) {
    catalog_file file = {.catalog = self, .name = name};
    CT_TRY(ct_files_open(self->files, name, &file.reader));
    ct_status status = safetensors_open(file.reader, &file.header);
    if (status == CT_OK)
        status = list(&file, context);
    safetensors_close(&file.header);
    return status;
}

ct_status catalog_add(const catalog_file *file, const ct_piece *piece, int64_t offset) {
    catalog *self = file->catalog;
    CT_APPEND(self->extents, self->count,
              (extent){file->reader, offset, ct_dtype_size(piece->dtype)});
    return self->report(self->context, piece, file->name, self->count - 1);
}

ct_status catalog_add_whole(const catalog_file *file, const safetensors_tensor *tensor,
                            const char *name, ct_state state) {
    bool stacked = tensor->dimensions > 2;
    int64_t rows = tensor->shape[0] * (stacked ? tensor->shape[1] : 1);
    int64_t columns = stacked && rows ? tensor->count / rows : tensor->shape[1];
    ct_piece piece = {.name = name,
                      .state = state,
                      .dtype = tensor->dtype,
                      .dimensions = stacked ? 2 : (int32_t)tensor->dimensions,
                      .rows = rows,
                      .columns = columns,
                      .box = {{0, rows}, {0, columns}},
                      .range = {0, tensor->count}};
    return catalog_add(file, &piece, tensor->offset);
}

ct_status catalog_finish(catalog *self, ct_status status, void **result) {
    if (status == CT_OK)
        *result = self;
    else
        catalog_close(self);
    return status;
}

ct_status catalog_read(void *self, int64_t handle, ct_range elements, void *to) {
    const extent *place = &((const catalog *)self)->extents[handle];
    return ct_reader_read(place->reader, place->offset + elements.first * place->element_bytes, to,
                          elements.count * place->element_bytes);
}

void catalog_close(void *self) {
    free(((catalog *)self)->extents);
    free(self);
}
