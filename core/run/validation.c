#include "core/run/validation.h"

#include <math.h>
#include <stdlib.h>

typedef struct total {
    double loss;
    int64_t scored;
} total;

static void add_metric(ct_validation *result, char *name, total sum) {
    CT_APPEND(result->metrics, result->count,
              (ct_metric){name, sum.scored ? sum.loss / (double)sum.scored : NAN});
}

ct_status ct_validate(ct_job *job, ct_feed *feed, ct_validation *result) {
    const ct_dataset *set = &ct_feed_walk(feed)->data;
    CT_SCOPED total *sources = ct_allocate(set->count, sizeof *sources);
    for (int64_t cursor = 0; cursor < ct_feed_end(feed) && !result->stopped;) {
        const ct_step_data *data = NULL;
        CT_TRY(ct_comm_agree(job->comm, ct_feed_read(feed, cursor, &data)));
        CT_TRY(ct_job_compute(job, data, false));
        ct_outcome outcome = {.flags = {result->must_stop && result->must_stop(result->context)}};
        CT_TRY(ct_job_total(job, &outcome));
        sources[data->source].loss += outcome.loss;
        sources[data->source].scored += data->scored;
        cursor = data->next_cursor;
        result->stopped = outcome.flags[0] && cursor < ct_feed_end(feed);
    }
    total all = {0};
    for (int32_t i = 0; i < set->count; i++) {
        all.loss += sources[i].loss;
        all.scored += sources[i].scored;
    }
    result->scored = all.scored;
    add_metric(result, ct_format("val_loss"), all);
    for (int32_t i = 0; set->count > 1 && i < set->count; i++)
        add_metric(result, ct_format("val_loss/%s", set->sources[i].label), sources[i]);
    return CT_OK;
}

void ct_validation_free(ct_validation *result) {
    for (int32_t i = 0; i < result->count; i++)
        free((char *)result->metrics[i].name);
    free(result->metrics);
    result->metrics = NULL;
    result->count = 0;
}
