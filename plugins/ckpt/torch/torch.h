/* The torch format, read only: files from torch.save, as picotron or transformers arranges them. */
#ifndef PLUGINS_CKPT_TORCH_H
#define PLUGINS_CKPT_TORCH_H

#include "plugins/ckpt/torch/view.h"

#include <ctrain/checkpoint.h>

typedef struct torch_checkpoint {
    ct_source_files *files;
    ct_stored_sink report;
    void *context;
    archive **archives;
    view *views; /* by handle */
    int64_t archive_count, view_count;
    char *layout;
} torch_checkpoint;

/* One file, while its tensors are listed. */
typedef struct torch_file {
    torch_checkpoint *checkpoint;
    const char *name, *url;
    archive *archive;
    const pickle_value *root;
} torch_file;

/* Which of `count` equal slices of a parameter a tensor is. */
typedef struct torch_slice {
    int32_t index, count;
    bool of_columns;
} torch_slice;

#define TORCH_WHOLE ((torch_slice){0, 1, false})

/* Opens a file and has `list` add its tensors. */
ct_status torch_scan(torch_checkpoint *self, const char *name,
                     ct_status (*list)(const torch_file *file, void *context), void *context);
ct_status torch_add(const torch_file *file, const pickle_value *tensor, const char *parameter,
                    ct_state state, torch_slice slice);

bool picotron_probe(const ct_source_files *files);
ct_status picotron_open(torch_checkpoint *self, ct_foreign_info *info);

#endif
