/* Softmax, loss and gradient: all the steps for one row while it is in cache. */
#include "cpu.h"

#include <math.h>

typedef struct loss_job {
    const ct_loss_args *args;
    int64_t parts;
    double *totals; /* [parts] */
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

/* Returns the row's loss. */
static double loss_row(const simd_ops *simd, const ct_loss_args *args, int64_t row) {
    span logits = span_at(args->logits, row, 0);
    int64_t columns = args->logits.columns;
    if (args->steps & CT_LOSS_MEASURE)
        args->statistics[row] = simd->log_sum_exp(logits, columns);
    if (!(args->steps & (CT_LOSS_SCORE | CT_LOSS_GRADIENT)) || columns == 0)
        return 0;
    if (args->targets[row] < 0) {
        if (args->steps & CT_LOSS_GRADIENT)
            span_zero(logits, columns);
        return 0;
    }
    double normalizer = merged_log_sum_exp(args, row);
    int64_t target = args->targets[row] - args->first_token;
    bool here = target >= 0 && target < columns;
    float logit = 0;
    if (here)
        simd->combine(span_floats(&logit), span_from(logits, target), 1, NO_SPAN, 1);
    if (args->steps & CT_LOSS_GRADIENT) {
        simd->softmax(logits, (float)normalizer, args->gradient_scale, columns);
        float miss = (float)expm1(logit - normalizer);
        if (here)
            simd->combine(span_from(logits, target), span_floats(&miss), args->gradient_scale,
                          NO_SPAN, 1);
    }
    return here ? normalizer - logit : 0;
}

static void loss_part(cpu_worker *worker, const void *argument, int64_t part) {
    const loss_job *job = argument;
    ct_range rows = ct_share(job->args->logits.rows, job->parts, part);
    double total = 0;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        total += loss_row(worker->simd, job->args, row);
    job->totals[part] = total;
}

ct_status cpu_loss(void *self, void *stream, const ct_loss_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    double totals[MOST_PARTS];
    int64_t work = args->logits.rows * args->logits.columns;
    loss_job job = {args, cpu_parts(args->logits.rows, work), totals};
    cpu_for(self, job.parts, work, loss_part, &job);
    if (args->steps & CT_LOSS_SCORE)
        for (int64_t part = 0; part < job.parts; part++)
            *args->total += totals[part];
    return CT_OK;
}
