/* What `ctrain eval` shares between measuring a loss and answering questions. */
#ifndef CLI_COMMANDS_EVAL_H
#define CLI_COMMANDS_EVAL_H

#include "cli/run.h"
#include "core/run/load.h"

/* Collective. Plans the job; and starts it, with the weights to measure. `feed` may be NULL. */
ct_status eval_plan(ct_job *job);
ct_status eval_start(ct_job *job, ct_feed *feed, ct_origin *origin);

/* Collective. For --choices; only in a build with the tokenizer. */
ct_status eval_choices(ct_job *job, const cli_arguments *arguments);

#endif
