/* ctrain seed */
#include "cli/run.h"

#include "core/checkpoint/history.h"
#include "core/checkpoint/saver.h"
#include "core/checkpoint/state.h"
#include "core/train/output.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct seeding {
    ct_spec *spec;
    ct_rank *rank;
    ct_checkpoint *weights;
    ct_companions companions;
    ct_output output;
    ct_history history;
} seeding;

static ct_status choose_supply(seeding *s, ct_supply *supply) {
    const ct_rank *rank = s->rank;
    int states;
    *supply = (ct_supply){ct_initial_fetch, s->rank};
    if (!s->spec->weights)
        return CT_OK;
    CT_TRY(ct_checkpoint_open(s->spec->weights, rank->model->config(rank->model_self),
                              s->spec->format, &s->weights));
    *supply = (ct_supply){ct_checkpoint_fetch, s->weights};
    return ct_checkpoint_match(s->weights, &rank->plan, &states);
}

static ct_status seed(const cli_arguments *arguments, seeding *s) {
    ct_supply supply;
    CT_TRY(cli_read_spec(arguments, CT_FOR_STATE, &s->spec));
    if (!s->spec->format)
        return ct_option_fail(s->spec->checkpoint, "format", "leaves nothing to write");
    CT_TRY(ct_rank_plan(s->spec, 0, &s->rank));
    CT_TRY(choose_supply(s, &supply));
    CT_TRY(ct_companions_read(NULL, s->spec->model_folder, &s->companions));
    CT_TRY(ct_output_open(&s->output, s->spec, true));

    CT_SCOPED char *directory = ct_checkpoint_directory(s->spec);
    CT_SCOPED char *url = ct_format("%s/step-0", directory);
    CT_TRY(ct_history_read(directory, &s->history));
    for (int i = 0; i < s->history.count; i++)
        if (!s->history.saves[i].unfinished)
            return ct_fail(CT_INVALID, "%s already exists; choose another run.output",
                           s->history.saves[i].url);
    /* The moments are zero, which is what a checkpoint without them means. */
    ct_target target = {url, s->spec->format, CT_F32, CT_F32, 1, .companions = &s->companions};
    CT_TRY(ct_target_write_all(&target, s->spec, supply));
    printf("%s\n", url);
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    seeding s = {0};
    ct_status status = seed(arguments, &s);
    ct_history_free(&s.history);
    ct_output_close(&s.output);
    ct_companions_free(&s.companions);
    ct_checkpoint_close(s.weights);
    ct_rank_close(s.rank);
    ct_spec_close(s.spec);
    return status;
}

const cli_command cli_seed_command = {
    "seed",
    .summary = "Write the initial state as OUTPUT/checkpoints/step-0.\n"
               "It works a piece at a time, so any model fits in a laptop's memory. Training needs "
               "no\nseed checkpoint: each rank makes its own pieces, to the same bits.",
    .takes_config = true, .run = run};
