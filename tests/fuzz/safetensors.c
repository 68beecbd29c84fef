/* Any bytes as a checkpoint's only file: its header, its table of pieces, and then each piece. */
#include "core/ports/storage.h"
#include "lib/safetensors/piece_table.h"

#include <stdlib.h>
#include <string.h>

/* These stand in for the core's folder, so that no input touches a disk. */
struct ct_source_files {
    ct_reader *reader;
    int64_t *counts; /* of each piece's elements */
    int64_t piece_count;
};

int32_t ct_files_count(const ct_source_files *files) { return 1; }
const char *ct_files_name(const ct_source_files *files, int32_t index) { return "a.safetensors"; }

ct_status ct_files_open(ct_source_files *files, const char *name, ct_reader **reader) {
    *reader = files->reader;
    return CT_OK;
}

static ct_status read_memory(void *data, int64_t offset, void *to, int64_t bytes) {
    memcpy(to, (const char *)data + offset, (size_t)bytes);
    return CT_OK;
}

static void keep_memory(void *data) {}

static ct_status note_piece(void *context, const ct_piece *piece, const char *file,
                            int64_t handle) {
    ct_source_files *files = context;
    if (piece->range.first + piece->range.count > ct_box_count(piece->box))
        abort();
    CT_APPEND(files->counts, files->piece_count, piece->range.count);
    return CT_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const ct_storage_ops memory = {.read = read_memory, .close_reader = keep_memory};
    ct_source_files files = {ct_reader_wrap(&memory, (void *)data, "input", (int64_t)size)};
    void *self;
    if (piece_table_open(&files, NULL, note_piece, &files, &self) == CT_OK) {
        CT_SCOPED char *elements = ct_allocate((int64_t)size, 1);
        for (int64_t i = 0; i < files.piece_count; i++)
            if (catalog_read(self, i, (ct_range){0, files.counts[i]}, elements) != CT_OK)
                abort();
        catalog_close(self);
    }
    free(files.counts);
    ct_reader_close(files.reader);
    return 0;
}
