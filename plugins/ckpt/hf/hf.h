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

bool hf_probe(const ct_source_files *files);
ct_status hf_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                  void *context, void **self);

ct_status hf_assign(const ct_save *save, ct_piece_sink emit, void *context);
ct_status hf_write(const ct_save *save);

#endif
