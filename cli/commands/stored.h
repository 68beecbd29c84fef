/* What the commands that take a checkpoint share. */
#ifndef CLI_COMMANDS_STORED_H
#define CLI_COMMANDS_STORED_H

#include "cli/run.h"
#include "core/state/write.h"
#include "core/stored/checkpoint.h"

/* Opens the checkpoint that an operand leads to. `--model` supplies its config.json, or the
 * base that it lies on, if given. */
ct_status cli_open_checkpoint(const cli_arguments *arguments, const char *operand,
                              const ct_plugin *preferred, ct_checkpoint **checkpoint);

/* The same for the first operand, as a model to use: a run's best checkpoint if it kept one. */
ct_status cli_open_model(const cli_arguments *arguments, ct_checkpoint **checkpoint);

/* A spec for the checkpoint's own model and adapter, from `config`, which it takes. The checkpoint
 * must outlive it. */
ct_status cli_spec_for_checkpoint(const ct_checkpoint *checkpoint, ct_config *config,
                                  ct_purpose purpose, ct_spec **spec);

/* Where its base is: `--model`, or what it says. NULL if it needs none, or names none. */
const char *cli_base_of(const cli_arguments *arguments, const ct_checkpoint *checkpoint);

/* Fills a started job of one rank, whose spec is for the checkpoint. */
ct_status cli_load_checkpoint(const cli_arguments *arguments, ct_job *job,
                              ct_checkpoint *checkpoint);

/* ---- For writing it out again ---- */

/* Fails if anything is at `url`. */
ct_status cli_check_unused(const cli_arguments *arguments, const char *url);
/* Its tokenizer's files, or else its model's. */
ct_status cli_read_companions(const cli_arguments *arguments, const ct_checkpoint *checkpoint,
                              ct_companions *companions);
/* A save of its weights as they are, with no URL or format yet. */
ct_save_setup cli_save_setup_of(const ct_checkpoint *checkpoint);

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
