/* The hf format: a Hugging Face model folder, with whole tensors under their own names. */
#ifndef PLUGINS_CKPT_HF_H
#define PLUGINS_CKPT_HF_H

#include "lib/safetensors/catalog.h"

#define HF_SINGLE "model.safetensors"
#define HF_INDEX "model.safetensors.index.json"
#define HF_WEIGHTS_SUFFIX ".safetensors"
/* The optimizer's files are safetensors too, but some servers take every *.safetensors in a folder
 * for weights. */
#define HF_MOMENTS_SUFFIX ".moments"

/* The file that should hold all the weights; NULL where an index says which do. */
const char *hf_single_file(const ct_source_files *files);
bool hf_probe(const ct_source_files *files);
ct_status hf_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                  void *context, void **self);

/* The tensors that a save carries over from another model folder, and their files' headers. */
typedef struct hf_carried {
    safetensors_entry *entries;
    safetensors_file *files;
    int64_t count, file_count;
} hf_carried;

/* Free them even after a failure. */
ct_status hf_carried_find(const ct_save *save, hf_carried *carried);
void hf_carried_free(hf_carried *carried);

ct_status hf_assign(const ct_save *save, ct_piece_sink emit, void *context);
ct_status hf_write(const ct_save *save);

#endif
