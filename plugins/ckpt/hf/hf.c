#include "plugins/ckpt/hf/hf.h"

static const ct_option options[] = {
    {"shard_size", CT_OPTION_BYTES, "5GB",
     "Start a new file when the tensors in one would pass this size.", 1, 1e15},
    {NULL},
};

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = 1,
    .probe = hf_probe,
    .open = hf_open,
    .read = catalog_read,
    .close = catalog_close,
    .assign = hf_assign,
    .write = hf_write,
    .carries = 1,
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "hf", .version = PACKAGE_VERSION,
          .summary = "A Hugging Face model folder, which transformers loads as it is",
          .options = options, .ops = &ops)
