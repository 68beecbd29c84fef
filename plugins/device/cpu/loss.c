/* Softmax, loss and gradient: all the steps for one row while it is in cache. */
#include "cpu.h"

#include <math.h>

typedef struct loss_sums {
    double loss, squares; /* the latter of the log-sum-exp */
} loss_sums;

typedef struct loss_job {
    const ct_row_loss_args *extras;
    int64_t parts;
    loss_sums *sums; /* [parts] */
} loss_job;

static double merged_log_sum_exp(const ct_loss_args *args, int64_t row) {
    const float *statistics = args->statistics + row;
    if (args->steps & CT_LOSS_MEASURE)
        return statistics[0];
    double peak = -INFINITY, sum = 0;
    for (int64_t part = 0; part < args->parts; part++)
        peak = fmax(peak, statistics[part * args->logits.rows]);
    for (int64_t part = 0; part < args->parts; part++)
        sum += exp(statistics[part * args->logits.rows] - peak);
    return peak + log(sum);
}

/* Overwrites a row whose log-sum-exp is `normalizer`. `logit` is that of column `target`, which is
 * negative if the target is in another part of the vocabulary. */
static void write_gradient(const simd_ops *simd, const ct_row_loss_args *extras, int64_t row,
                           double normalizer, int64_t target, float logit) {
    const ct_loss_args *args = extras->loss;
    span logits = span_at(args->logits, row, 0);
    float scale = args->gradient_scale * (extras->weights ? extras->weights[row] : 1);
    double pull = extras->z != 0 ? 2 * normalizer * extras->z : 0;
    simd->softmax(logits, (float)normalizer, (float)(scale * (1 + pull)), args->logits.columns);
    if (target < 0)
        return;
    /* p - 1 comes from expm1, which keeps its digits when p is near 1. */
    double miss = expm1(logit - normalizer);
    float gradient = (float)(pull != 0 ? miss + pull * (miss + 1) : miss);
    simd->combine(span_from(logits, target), span_floats(&gradient), scale, NO_SPAN, 1);
}

static loss_sums loss_row(const simd_ops *simd, const ct_row_loss_args *extras, int64_t row) {
    const ct_loss_args *args = extras->loss;
    span logits = span_at(args->logits, row, 0);
    int64_t columns = args->logits.columns;
    if (args->steps & CT_LOSS_MEASURE)
        args->statistics[row] = simd->log_sum_exp(logits, columns);
    if (!(args->steps & (CT_LOSS_SCORE | CT_LOSS_GRADIENT)) || columns == 0)
        return (loss_sums){0};
    if (args->targets[row] < 0) {
        if (args->steps & CT_LOSS_GRADIENT)
            span_zero(logits, columns);
        return (loss_sums){0};
    }
    double normalizer = merged_log_sum_exp(args, row);
    int64_t target = args->targets[row] - args->first_token;
    bool here = target >= 0 && target < columns;
    float logit = 0;
    if (here)
        simd->combine(span_floats(&logit), span_from(logits, target), 1, NO_SPAN, 1);
    if (args->steps & CT_LOSS_GRADIENT)
        write_gradient(simd, extras, row, normalizer, here ? target : -1, logit);
    return here ? (loss_sums){normalizer - logit, normalizer * normalizer} : (loss_sums){0};
}

static void loss_part(cpu_worker *worker, const void *argument, int64_t part) {
    const loss_job *job = argument;
    const ct_loss_args *args = job->extras->loss;
    float *losses = args->steps & CT_LOSS_SCORE ? job->extras->losses : NULL;
    ct_range rows = ct_share(args->logits.rows, job->parts, part);
    loss_sums sums = {0};
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        loss_sums of_row = loss_row(worker->simd, job->extras, row);
        sums.loss += of_row.loss;
        sums.squares += of_row.squares;
        if (losses)
            losses[row] = (float)of_row.loss;
    }
    job->sums[part] = sums;
}

ct_status cpu_row_loss(void *self, void *stream, const ct_row_loss_args *extras) {
    (void)stream;
    CT_TRY(cpu_status(self));
    const ct_loss_args *args = extras->loss;
    loss_sums sums[MOST_PARTS];
    int64_t work = args->logits.rows * args->logits.columns;
    loss_job job = {extras, cpu_parts(args->logits.rows, work), sums};
    cpu_for(self, job.parts, work, loss_part, &job);
    if (!(args->steps & CT_LOSS_SCORE))
        return CT_OK;
    for (int64_t part = 0; part < job.parts; part++) {
        *args->total += sums[part].loss;
        if (extras->squares)
            *extras->squares += sums[part].squares;
    }
    return CT_OK;
}

ct_status cpu_loss(void *self, void *stream, const ct_loss_args *args) {
    ct_row_loss_args plain = {.size = sizeof plain, .loss = args};
    return cpu_row_loss(self, stream, &plain);
}
