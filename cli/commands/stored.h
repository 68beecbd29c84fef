/* What the commands that take a checkpoint share. */
#ifndef CLI_COMMANDS_STORED_H
#define CLI_COMMANDS_STORED_H

#include "cli/run.h"
#include "core/stored/checkpoint.h"

/* Opens the checkpoint that an operand leads to. `--model` supplies its config.json, if given. */
ct_status cli_open_checkpoint(const cli_arguments *arguments, const char *operand,
                              const ct_plugin *preferred, ct_checkpoint **checkpoint);

/* A spec for the checkpoint's own model, from `config`, which it takes. */
ct_status cli_spec_for_checkpoint(const ct_checkpoint *checkpoint, ct_config *config,
                                  ct_purpose purpose, ct_spec **spec);

typedef struct cli_contents {
    int64_t parameters, bytes;
    bool has_optimizer;
    ct_dtype weight_dtype, moment_dtype; /* the widest */
} cli_contents;
cli_contents cli_checkpoint_contents(const ct_checkpoint *checkpoint);

/* "tp=2,dp=4", or "one rank". The caller frees it. */
char *cli_layout_text(json_t *layout);

/* Warns if repeated pieces differ. */
ct_status cli_report_repeats(ct_checkpoint *checkpoint);

#endif
