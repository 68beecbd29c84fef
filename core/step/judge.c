#include "core/step/judge.h"

#include <stdlib.h>
#include <string.h>

static int64_t most_documents(const ct_judge *judge) {
    return judge->layout->spec->global_batch * judge->objective->info.documents;
}

ct_status ct_judge_reserve(ct_judge *judge, ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    const ct_objective *objective = &layout->spec->objective;
    *judge = (ct_judge){.layout = layout, .objective = objective};
    if ((objective->judge || objective->info.z != 0) && !CT_DEVICE_HAS(layout->spec, row_loss))
        return ct_option_fail(objective->options, "plugin",
                              "needs the slot \"row_loss\", which the device's plugin lacks");
    if (!objective->judge || plan->units[plan->unit_count - 1]->chunk < 0)
        return CT_OK;
    ct_ranks stage = ct_layout_stage(layout);
    judge->group = ct_plan_group(plan, "the ranks that score documents", &stage);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, most_documents(judge) * (int64_t)sizeof(double),
                    &judge->device_sums);
    return CT_OK;
}

ct_status ct_judge_start(ct_judge *judge) {
    if (!judge->group)
        return CT_OK;
    int64_t count = most_documents(judge);
    judge->log_probabilities = ct_allocate(count, sizeof(double));
    judge->slopes = ct_allocate(count, sizeof(double));
    judge->mean_scored = ct_allocate(judge->objective->info.documents, sizeof(double));
    return ct_device_allocate(judge->layout->plan.device, count * (int64_t)sizeof(double), true,
                              (void **)&judge->sums);
}

void ct_judge_free(ct_judge *judge) {
    if (judge->sums)
        ct_device_release(judge->layout->plan.device, judge->sums, true);
    ct_scores_free(&judge->references);
    free(judge->log_probabilities);
    free(judge->slopes);
    free(judge->mean_scored);
}

void ct_judge_begin(ct_judge *judge, const ct_step_data *data, bool only_scores) {
    if (!judge->group)
        return;
    int64_t each = judge->objective->info.documents;
    judge->data = data;
    judge->only_scores = only_scores;
    memset(judge->totals, 0, sizeof judge->totals);
    memset(judge->slopes, 0, data->judged_count * sizeof(double));
    memset(judge->mean_scored, 0, each * sizeof(double));
    for (int64_t d = 0; d < data->judged_count; d++)
        judge->mean_scored[d % each] += (double)data->judged[d].scored / (double)data->samples;
}

/* Into `sums`, which stay 0 for the documents of other micro-batches. */
static ct_status sum_documents(ct_judge *judge, const ct_scored_rows *rows) {
    ct_stream *stream = judge->layout->plan.stream;
    int64_t count = judge->data->judged_count;
    int64_t bytes = count * (int64_t)sizeof(double);
    CT_TRY(ct_copy(stream, rows->on_host, rows->losses, rows->count * (int64_t)sizeof(float)));
    CT_TRY(ct_stream_finish(stream));
    memset(judge->sums, 0, bytes);
    for (int64_t r = 0; r < rows->count && rows->judged[r] >= 0; r++)
        judge->sums[rows->judged[r]] -= rows->on_host[r];
    if (judge->group->size == 1)
        return CT_OK;
    CT_TRY(ct_copy(stream, judge->device_sums, judge->sums, bytes));
    CT_TRY(ct_all_reduce(judge->group, stream, judge->device_sums, count, CT_F64));
    CT_TRY(ct_copy(stream, judge->sums, judge->device_sums, bytes));
    return ct_stream_finish(stream);
}

/* The sample whose documents start at `first`. */
static ct_status judge_sample(ct_judge *judge, int64_t first) {
    const ct_objective *objective = judge->objective;
    const ct_judged *documents = judge->data->judged + first;
    CT_SCOPED double *references = ct_allocate(objective->info.documents, sizeof *references);
    CT_SCOPED double *scored = ct_allocate(objective->info.documents, sizeof *scored);
    for (int64_t d = 0; d < objective->info.documents; d++) {
        const ct_score *found = ct_scores_find(&judge->references, documents[d].key);
        if (!found && objective->info.needs_reference)
            return ct_fail(CT_FAILED, "sample %lld has changed since the reference scored it",
                           (long long)documents->sample);
        references[d] = found ? found->log_probability : 0;
        scored[d] = (double)documents[d].scored;
    }
    double metrics[CT_MOST_OBJECTIVE_METRICS] = {0};
    ct_judgement sample = {.size = sizeof sample,
                           .log_probabilities = judge->log_probabilities + first,
                           .references = objective->info.needs_reference ? references : NULL,
                           .scored = scored,
                           .mean_scored = judge->mean_scored,
                           .slopes = judge->slopes + first,
                           .metrics = metrics};
    objective->judge(objective->self, &sample);
    if (!ct_judge_leads(judge))
        return CT_OK;
    judge->totals[0] += sample.loss;
    for (int32_t i = 0; i < objective->metric_count; i++)
        judge->totals[1 + i] += metrics[i];
    return CT_OK;
}

/* The kernel gives the gradient of a row's loss, which is minus its log-probability. */
static ct_status weigh_rows(const ct_judge *judge, const ct_scored_rows *rows) {
    for (int64_t r = 0; r < rows->count; r++)
        rows->on_host[r] = rows->judged[r] < 0 ? 0 : (float)-judge->slopes[rows->judged[r]];
    return ct_copy(judge->layout->plan.stream, rows->weights, rows->on_host,
                   rows->count * (int64_t)sizeof(float));
}

ct_status ct_judge_micro_batch(ct_judge *judge, int32_t micro_batch, const ct_scored_rows *rows) {
    const ct_step_data *data = judge->data;
    int64_t each = judge->objective->info.documents;
    CT_TRY(sum_documents(judge, rows));
    for (int64_t first = 0; first < data->judged_count; first += each) {
        if (data->judged[first].micro_batch != micro_batch)
            continue;
        memcpy(judge->log_probabilities + first, judge->sums + first, each * sizeof(double));
        if (!judge->only_scores)
            CT_TRY(judge_sample(judge, first));
    }
    return judge->only_scores ? CT_OK : weigh_rows(judge, rows);
}
