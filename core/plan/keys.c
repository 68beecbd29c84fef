/* The core's INI keys. */
#include "core/plan/spec.h"

static const ct_option run[] = {
    {"output", CT_OPTION_PATH, "out",
     "The local folder for metrics, checkpoints and the resolved configuration."},
    {"seed", CT_OPTION_INT, "42", "Decides the initial weights and the order of the data.", 0,
     0x1p63},
    {"device", CT_OPTION_PLUGIN, "auto",
     "The device plugin; auto is cuda where a GPU works, else cpu."},
    {"precision", CT_OPTION_CHOICE, "auto",
     "Of weights and activations in compute; auto is bf16 on a GPU and fp32 on a CPU.",
     .choices = "auto|fp32|bf16|fp8"},
    {"comm", CT_OPTION_PLUGIN, "auto",
     "The communication plugin; auto is nccl on GPUs, shm on one host's CPUs, and mpi across "
     "hosts."},
    {"mesh", CT_OPTION_TEXT, NULL,
     "The axes' names, innermost first, in place of the order that their strategies ask for."},
    {"share_gpu", CT_OPTION_BOOL, "false",
     "Lets several ranks use one GPU, to try a layout. It is slow."},
    {"deterministic", CT_OPTION_BOOL, "false",
     "The same bits on every run of one layout. The CPU always gives them."},
    {"timeout", CT_OPTION_SECONDS, "180",
     "How long a rank waits for a peer in a step. Start-up and saves get 20 times this, or 30 "
     "minutes if that is more, unless the peer's process is frozen.",
     0.01, 1e7},
    {"max_restarts", CT_OPTION_INT, "0",
     "How often the local launcher resumes from the last checkpoint after a rank dies.", 0, 1e6},
    {0}};

static const ct_option model[] = {
    {"plugin", CT_OPTION_PLUGIN, "llama", "The model plugin."},
    {"config", CT_OPTION_PATH, NULL,
     "A config.json, its folder, or hf://owner/name: the model's shape."},
    {"weights", CT_OPTION_PATH, NULL,
     "A checkpoint in any format, a run's output, or hf://owner/name: shape and weights, with a "
     "fresh optimizer."},
    {0}};

static const ct_option data[] = {
    {"plugin", CT_OPTION_PLUGIN, "tokens", "The data plugin."},
    {"shuffle", CT_OPTION_BOOL, "true", "A new order for each epoch; otherwise the file's."},
    {"max_samples", CT_OPTION_INT, NULL,
     "Uses only this many samples, from the start of the data; a mix shares them out by weight.", 1,
     1e18},
    {"skip", CT_OPTION_TEXT, NULL,
     "Batches to pass over, as 1001-1010, 2500. Batch k is what step k takes when nothing is "
     "skipped."},
    {0}};

static const ct_option train[] = {
    {"steps", CT_OPTION_INT, NULL,
     "Optimizer steps. With max_tokens and epochs, whichever comes first ends the run and its "
     "schedule.",
     1, 1e12},
    {"max_tokens", CT_OPTION_INT, NULL, "Ends with the step that reaches this many tokens.", 1,
     1e18},
    {"epochs", CT_OPTION_REAL, NULL,
     "Ends when every source has had this many passes; the last step may be short.", 1e-9, 1e9},
    {"stop_at_step", CT_OPTION_INT, NULL,
     "Saves and exits after this step, leaving the schedule as it is.", 1, 1e12},
    {"time_limit", CT_OPTION_SECONDS, NULL,
     "Saves and exits with status 75 in time to be gone this long after the start.", 1e-3, 1e9},
    {"seq_len", CT_OPTION_INT, NULL, "Positions in a sample, or in each half of a pair. Required.",
     1, 1 << 24},
    {"global_batch", CT_OPTION_INT, NULL, "Samples in a step, over all ranks. Required.", 1,
     1 << 20},
    {"micro_batch", CT_OPTION_INT, NULL,
     "A micro-batch holds as many tokens as this many full samples. By default, what makes 2048 "
     "tokens, or 1; on a GPU, doubled up to 16384 tokens while memory is to spare.",
     1, 1 << 20},
    {"recompute", CT_OPTION_CHOICE, "none",
     "Trades time for memory: selective redoes norms and activations, full redoes each block, "
     "auto is the least that fits.",
     .choices = "none|selective|full|auto"},
    {"freeze", CT_OPTION_TEXT, NULL,
     "Parameters that do not train: shell patterns over their whole names, as "
     "model.embed_tokens.*, *.layers.[01].*"},
    {"patience", CT_OPTION_INT, NULL,
     "Ends the run after this many validations in a row with no better loss.", 1, 1e9},
    {"validate_every", CT_OPTION_INT, "100",
     "Steps between validations, where there is validation data. There is one before the first "
     "step and one after the last; 0 leaves only the last.",
     0, 1e12},
    {"validation_samples", CT_OPTION_INT, NULL,
     "The most samples that a validation reads, shared among the sources by size; each gives at "
     "least one.",
     1, 1e18},
    {0}};

static const ct_option objective[] = {
    {"plugin", CT_OPTION_PLUGIN, CT_DEFAULT_OBJECTIVE, "The objective plugin."}, {0}};

static const ct_option optimizer[] = {
    {"plugin", CT_OPTION_PLUGIN, CT_DEFAULT_OPTIMIZER, "The optimizer plugin."},
    {"lr", CT_OPTION_REAL, "3e-4", "The peak learning rate.", 0, 1e38},
    {"min_lr", CT_OPTION_REAL, NULL, "The rate at the last step. By default a tenth of lr.", 0,
     1e38},
    {"warmup_steps", CT_OPTION_INT, "0", "Steps over which the rate climbs to lr.", 0, 1e12},
    {"warmup_ratio", CT_OPTION_REAL, NULL,
     "In place of warmup_steps: their share of the run's steps, rounded up.", 0, 1},
    {"schedule", CT_OPTION_CHOICE, "cosine",
     "The rate after warm-up; wsd holds it, then falls linearly.",
     .choices = "constant|linear|cosine|wsd"},
    {"decay_steps", CT_OPTION_INT, NULL, "The length of wsd's fall. By default a tenth of the run.",
     1, 1e12},
    {"clip", CT_OPTION_REAL, "1.0",
     "The most that the gradient's norm may be; 0 turns clipping off.", 0, 1e38},
    {"state", CT_OPTION_CHOICE, "fp32",
     "Of master weights, gradients and moments. bf16 rounds stochastically, and takes 8 bytes a "
     "parameter in place of 18.",
     .choices = "fp32|bf16"},
    {"skip_nonfinite", CT_OPTION_BOOL, "false",
     "Skips a step whose loss or gradient is not finite, up to 20 in a row, instead of stopping."},
    {0}};

static const ct_option checkpoint[] = {
    {"format", CT_OPTION_PLUGIN, CT_DEFAULT_FORMAT, "The checkpoint plugin, or none."},
    {"directory", CT_OPTION_PATH, NULL,
     "Where the step-N folders go; it may be s3://bucket/prefix. By default OUTPUT/checkpoints."},
    {"every", CT_OPTION_INT, "0", "Steps between saves. The last step is always saved.", 0, 1e12},
    {"keep", CT_OPTION_INT, "3", "How many of this run's newest checkpoints stay; 0 keeps all.", 0,
     1e9},
    {"keep_every", CT_OPTION_INT, "0", "Checkpoints at multiples of this step are never pruned.", 0,
     1e12},
    {"keep_best", CT_OPTION_BOOL, "false",
     "Saves at the best validation, never prunes that checkpoint, and exports it in place of the "
     "last."},
    {"resume", CT_OPTION_TEXT, "auto",
     "auto (the newest whole checkpoint), never, or a checkpoint's path."},
    {"async", CT_OPTION_BOOL, "true", "Writes in the background, from a copy in host memory."},
    {"writers", CT_OPTION_CHOICE, "all",
     "rank0 makes the first rank do all reading and writing, for hosts that share no file system.",
     .choices = "all|rank0"},
    {"export", CT_OPTION_TEXT, NULL,
     "Formats for the final weights, such as hf, peft, gguf. The first goes to OUTPUT/export, and "
     "the others to OUTPUT/export-FORMAT."},
    {"export_dtype", CT_OPTION_TEXT, "auto",
     "Of the exported weights: fp32, bf16, fp16, or a format's own, such as q8_0. auto is the "
     "format's usual type, or else the run's precision."},
    {"merge_into", CT_OPTION_CHOICE, "trained",
     "What an adapter over 4-bit weights is merged into: those that it was trained with, or the "
     "base's original ones.",
     .choices = "trained|original"},
    {0}};

static const ct_option logs[] = {
    {"plugins", CT_OPTION_TEXT, "jsonl, tensorboard, wandb", "The log plugins, by name or path."},
    {"every", CT_OPTION_INT, "1",
     "Steps between the console's lines. The first and the last step have one, and the logs get "
     "every step.",
     1, 1e12},
    {"trace", CT_OPTION_TEXT, NULL, "Steps, as 3-5, to write to OUTPUT/trace.json for Perfetto."},
    {0}};

const ct_option ct_adapter_options[] = {
    {"plugin", CT_OPTION_PLUGIN, "lora",
     "The adapter plugin. With this section the model is frozen, and only the adapter trains."},
    {"weights", CT_OPTION_PATH, NULL,
     "An adapter to go on from, with a fresh optimizer: a PEFT folder, a checkpoint, or "
     "hf://owner/name."},
    {0}};

const ct_option ct_axis_options[] = {
    {"plugin", CT_OPTION_PLUGIN, NULL, "The strategy plugin. By default the axis's name."},
    {"size", CT_OPTION_INT, "1", "Ranks along the axis.", 1, 1 << 20},
    {0}};

const ct_core_section ct_core_sections[] = {{"run", run},
                                            {"model", model},
                                            {"data", data},
                                            {"train", train},
                                            {"objective", objective},
                                            {"optimizer", optimizer},
                                            {"checkpoint", checkpoint},
                                            {"log", logs},
                                            {0}};
