/* A multimodal release's other tensors, which an export copies from the release's own files. */
#include "lib/weight_map/weight_map.h"
#include "plugins/ckpt/hf/hf.h"

#include <stdlib.h>

static ct_status add_file(const ct_save *save, const char *name, hf_carried *carried) {
    ct_reader *reader;
    CT_TRY(ct_files_open(save->carried_from, name, &reader));
    CT_APPEND(carried->files, carried->file_count, (safetensors_file){0});
    safetensors_file *file = &carried->files[carried->file_count - 1];
    CT_TRY(safetensors_open(reader, file));
    for (const safetensors_tensor *t = file->tensors; t < file->tensors + file->count; t++)
        if (t->real && ct_plan_carries(save->plan, t->name))
            CT_APPEND(carried->entries, carried->count,
                      (safetensors_entry){t->name, t->dtype, .original = t, .reader = reader});
    return CT_OK;
}

ct_status hf_carried_find(const ct_save *save, hf_carried *carried) {
    *carried = (hf_carried){0};
    ct_source_files *files = save->carried_from;
    if (!files)
        return CT_OK;
    if (hf_single_file(files))
        return add_file(save, hf_single_file(files), carried);
    json_auto_t *by_file = NULL;
    CT_TRY(weight_map_read(files, HF_INDEX, &by_file));
    const char *name;
    json_t *unused;
    json_object_foreach (by_file, name, unused) {
        CT_TRY(add_file(save, name, carried));
    }
    return CT_OK;
}

void hf_carried_free(hf_carried *carried) {
    for (int64_t i = 0; i < carried->file_count; i++)
        safetensors_close(&carried->files[i]);
    free(carried->files);
    free(carried->entries);
}
