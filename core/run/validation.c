#include "core/run/validation.h"

#include <math.h>
#include <stdlib.h>

typedef struct total {
    double sum;
    int64_t terms;
} total;

static void add_metric(ct_validation *result, char *name, total of) {
    CT_APPEND(result->metrics, result->count,
              (ct_metric){name, of.terms ? of.sum / (double)of.terms : NAN});
}

ct_status ct_validate(ct_job *job, ct_feed *feed, ct_validation *result) {
    const ct_dataset *set = &ct_feed_walk(feed)->data;
    const ct_objective *objective = &job->spec->objective;
    double metrics[CT_MOST_OBJECTIVE_METRICS] = {0};
    CT_SCOPED total *sources = ct_allocate(set->count, sizeof *sources);
    for (int64_t cursor = 0; cursor < ct_feed_end(feed) && !result->stopped;) {
        const ct_step_data *data = NULL;
        CT_TRY(ct_comm_agree(job->comm, ct_feed_read(feed, cursor, &data)));
        CT_TRY(ct_job_compute(job, data, false));
        ct_outcome outcome = {.flags = {result->must_stop && result->must_stop(result->context)}};
        CT_TRY(ct_job_total(job, &outcome));
        sources[data->source].sum += outcome.loss;
        sources[data->source].terms += ct_step_terms(data);
        for (int32_t i = 0; i < objective->metric_count; i++)
            metrics[i] += outcome.metrics[i];
        result->scored += data->scored;
        result->samples += data->samples;
        cursor = data->next_cursor;
        result->stopped = outcome.flags[0] && cursor < ct_feed_end(feed);
    }
    total all = {0};
    for (int32_t i = 0; i < set->count; i++) {
        all.sum += sources[i].sum;
        all.terms += sources[i].terms;
    }
    add_metric(result, ct_format("val_loss"), all);
    for (int32_t i = 0; set->count > 1 && i < set->count; i++)
        add_metric(result, ct_format("val_loss/%s", set->sources[i].label), sources[i]);
    result->losses = result->count;
    for (int32_t i = 0; i < objective->metric_count; i++)
        add_metric(result, ct_format("val_%s", objective->info.metrics[i]),
                   (total){metrics[i], all.terms});
    return CT_OK;
}

void ct_validation_free(ct_validation *result) {
    for (int32_t i = 0; i < result->count; i++)
        free((char *)result->metrics[i].name);
    free(result->metrics);
    result->metrics = NULL;
    result->count = 0;
}
