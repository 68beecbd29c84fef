/* ctrain eval */
#include "cli/run.h"

#include "core/run/output.h"
#include "core/run/resume.h"
#include "lib/dataset/paths.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ct_status record(const ct_job *job, const ct_origin *origin, double loss, int64_t scored) {
    const char *weights = origin->resumed ? origin->resumed : job->spec->weights;
    ct_note("weights: %s", weights ? weights : "fresh, from the seed");
    printf("loss %.6f  perplexity %.4f  (%lld scored tokens, step %lld)\n", loss, exp(loss),
           (long long)scored, (long long)origin->position.step);
    ct_output output = {0};
    ct_status status = ct_output_open(&output, job->spec, false);
    if (status == CT_OK)
        status = ct_output_start_logs(&output, job->spec, origin->run, -1);
    ct_output_write(&output, origin->position.step, &(ct_metric){"val_loss", loss}, 1);
    if (status == CT_OK)
        status = ct_output_check(&output);
    ct_output_close(&output);
    return status;
}

/* Weights from the run's own folders are no starting point, but the very thing to measure. */
static bool names_own_weights(const ct_spec *spec) {
    if (!spec->weights)
        return false;
    CT_SCOPED char *given = ct_spec_checkpoint_directory(spec);
    CT_SCOPED char *directory = path_canonical(given);
    CT_SCOPED char *output = path_canonical(ct_option_text(spec->run, "output"));
    CT_SCOPED char *weights = path_canonical(spec->weights);
    CT_SCOPED char *steps = ct_format("%s/step-", directory);
    CT_SCOPED char *exported = ct_format("%s/export", output);
    return !strncmp(weights, steps, strlen(steps)) || !strcmp(weights, exported);
}

static ct_status load_named(ct_job *job, ct_origin *origin) {
    ct_manifest manifest;
    if (ct_manifest_read(job->spec->weights, &manifest) == CT_OK) {
        origin->position = manifest.position;
        snprintf(origin->run, sizeof origin->run, "%s", manifest.run);
    }
    ct_manifest_free(&manifest);
    return ct_rank_initialize(job->rank, job->comm);
}

static ct_status measure(ct_job *job, ct_feed **feed, ct_origin *origin) {
    ct_evaluation result = {0};
    CT_TRY(ct_job_plan(job));
    ct_status status = ct_feed_open(job->rank->layout, CT_FEED_VALIDATION, feed);
    if (status == CT_NOT_FOUND)
        status = ct_feed_open(job->rank->layout, CT_FEED_TRAINING_IN_ORDER, feed);
    CT_TRY(ct_comm_agree(job->comm, status));
    CT_TRY(ct_job_start(job, *feed));
    CT_TRY(names_own_weights(job->spec) ? load_named(job, origin)
                                        : ct_rank_restore(job->rank, job->comm, 0, origin));
    ct_job_set_timeout(job, CT_STEP_TIMEOUT);
    CT_TRY(ct_job_evaluate(job, *feed, &result));
    ct_job_set_timeout(job, CT_LONG_TIMEOUT);
    if (!result.scored)
        status = ct_fail(CT_INVALID, "the data has no token to score");
    else if (job->comm->world.rank == 0)
        status = record(job, origin, result.loss, result.scored);
    return ct_comm_agree(job->comm, status);
}

static ct_status evaluate(ct_job *job, cli_arguments *arguments) {
    (void)arguments;
    ct_feed *feed = NULL;
    ct_origin origin = {0};
    ct_status status = measure(job, &feed, &origin);
    ct_feed_close(feed);
    free(origin.resumed);
    return status;
}

static ct_status run(cli_arguments *arguments) {
    return cli_run_on_ranks(arguments, &(cli_work){CT_FOR_INFERENCE, evaluate});
}

const cli_command cli_eval_command = {
    "eval",
    .summary = "Measure loss and perplexity on data.validation, or else data.path.\n"
               "The weights are those that training would start from: the output's newest "
               "checkpoint,\nor else model.weights. checkpoint.resume names another.\nAdds a "
               "val_loss line to the metrics.",
    .takes_config = true, .run = run};
