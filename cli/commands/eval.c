/* ctrain eval */
#include "cli/commands/eval.h"

#include "cli/commands/figures.h"
#include "core/plan/adapter.h"
#include "core/run/evaluations.h"
#include "core/run/experiment.h"
#include "core/run/reference.h"
#include "core/run/resume.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct evaluation {
    ct_feed *feed;
    ct_origin origin;
    ct_validation result;
} evaluation;

static void print_token_losses(const evaluation *e) {
    const ct_metric *metrics = e->result.metrics;
    printf("loss %.6f  perplexity %.4f  (%lld scored tokens, step %lld)\n", metrics[0].value,
           exp(metrics[0].value), (long long)e->result.scored, (long long)e->origin.position.step);
    for (int32_t i = 1; i < e->result.losses; i++)
        printf("     %.6f  perplexity %.4f  on %s\n", metrics[i].value, exp(metrics[i].value),
               strchr(metrics[i].name, '/') + 1);
}

static void print_sample_losses(const ct_spec *spec, const evaluation *e) {
    const ct_metric *metrics = e->result.metrics;
    CT_SCOPED char *more = cli_objective_metrics(spec, &e->result);
    printf("loss %.6f%s  (%lld samples, step %lld)\n", metrics[0].value, more,
           (long long)e->result.samples, (long long)e->origin.position.step);
    for (int32_t i = 1; i < e->result.losses; i++)
        printf("     %.6f  on %s\n", metrics[i].value, strchr(metrics[i].name, '/') + 1);
}

/* Weights from the run's own folders are no starting point, but the very thing to measure. */
static ct_status load_own(ct_job *job, ct_origin *origin) {
    ct_manifest manifest;
    if (ct_manifest_read(job->spec->weights, &manifest) == CT_OK) {
        origin->position = manifest.position;
        origin->other_model =
            strcmp(manifest.identity, ct_model_identity(job->rank->layout->model)) != 0;
        snprintf(origin->run, sizeof origin->run, "%s", manifest.run);
        memcpy(origin->saved_by, origin->run, sizeof origin->run);
    }
    ct_manifest_free(&manifest);
    return ct_rank_initialize(job->rank, job->comm);
}

ct_status eval_plan(ct_job *job) {
    /* The run's own weights have its adapter in them already. */
    if (ct_weights_are_own(job->spec)) {
        ct_adapter_spec_free(&job->spec->adapter);
        job->spec->freeze = NULL;
    }
    return ct_job_plan(job);
}

ct_status eval_start(ct_job *job, ct_feed *feed, ct_origin *origin) {
    CT_TRY(ct_job_start(job, feed));
    CT_TRY(ct_weights_are_own(job->spec) ? load_own(job, origin)
                                         : ct_rank_restore(job->rank, job->comm, 0, origin));
    const char *weights = origin->resumed ? origin->resumed : job->spec->weights;
    ct_note("weights: %s", weights ? weights : "fresh, from the seed");
    return CT_OK;
}

static ct_status check_reference_differs(const ct_spec *spec) {
    if (!spec->objective.info.needs_reference || !ct_weights_are_own(spec))
        return CT_OK;
    return ct_option_fail(spec->model, "weights",
                          "would be its own reference; name the weights that the run started from "
                          "there, and the checkpoint to measure in checkpoint.resume");
}

static ct_status complete_reference(ct_job *job, evaluation *e) {
    ct_reference reference = {0};
    CT_TRY(ct_reference_open(&reference, job, &e->origin));
    CT_TRY(ct_reference_cover(&reference, e->feed, 0, INT64_MAX));
    return ct_reference_finish(&reference);
}

static ct_status measure(ct_job *job, evaluation *e) {
    bool first = job->comm->world.rank == 0;
    CT_TRY(ct_comm_agree(job->comm, check_reference_differs(job->spec)));
    CT_TRY(eval_plan(job));
    const ct_layout *layout = job->rank->layout;
    ct_status status = ct_feed_open(layout, CT_FEED_VALIDATION, &e->feed);
    bool held_out = status != CT_NOT_FOUND;
    if (!held_out)
        status = ct_feed_open(layout, CT_FEED_TRAINING_IN_ORDER, &e->feed);
    CT_TRY(ct_comm_agree(job->comm, status));
    ct_measured measured = ct_measured_of(first ? e->feed : NULL, held_out);
    CT_TRY(eval_start(job, e->feed, &e->origin));
    CT_TRY(complete_reference(job, e));
    ct_job_set_timeout(job, CT_STEP_TIMEOUT);
    CT_TRY(ct_validate(job, e->feed, &e->result));
    ct_job_set_timeout(job, CT_LONG_TIMEOUT);
    if (!e->result.scored) {
        status = ct_fail(CT_INVALID, "the data has no token to score");
    } else if (first) {
        if (job->spec->objective.judge)
            print_sample_losses(job->spec, e);
        else
            print_token_losses(e);
        fflush(stdout);
        status = ct_evaluations_add(layout, &e->origin, e->feed, measured, &e->result);
    }
    return ct_comm_agree(job->comm, status);
}

static ct_status evaluate(ct_job *job, cli_arguments *arguments) {
#ifdef WITH_TOKENIZER
    if (cli_value(arguments, "choices"))
        return eval_choices(job, arguments);
#else
    (void)arguments;
#endif
    evaluation e = {0};
    ct_status status = measure(job, &e);
    ct_feed_close(e.feed);
    ct_origin_free(&e.origin);
    ct_validation_free(&e.result);
    return status;
}

static ct_status run(cli_arguments *arguments) {
    if (!cli_value(arguments, "choices") &&
        (cli_value(arguments, "scores") || cli_value(arguments, "tokenizer")))
        return ct_fail(CT_INVALID, "--scores and --tokenizer go with --choices");
    return cli_run_on_ranks(arguments, &(cli_work){CT_FOR_INFERENCE, evaluate});
}

static const cli_flag flags[] = {
#ifdef WITH_TOKENIZER
    {"choices", "FILE", "measure accuracy instead, on lines of context, choices and answer"},
    {"scores", "FILE", "with --choices: write each choice's log-probability to this new file"},
    {"tokenizer", "DIR", "with --choices: in place of the checkpoint's, the data's or the model's"},
#endif
    {0}};

const cli_command cli_eval_command = {
    "eval",
    .summary = "Measure loss and perplexity on data.validation, or else data.path.\n"
               "The weights are those that training would start from: the output's newest "
               "checkpoint,\nor else model.weights. checkpoint.resume names another.\nAdds a "
               "val_loss line to the metrics, which names the data unless that is the "
               "run's\nvalidation set.",
    .takes_config = true, .flags = flags, .run = run};
