/* A router's choices, and their gradient. */
#include "cpu.h"

#include <math.h>

enum { WORK_FOR_A_LOGIT = 8 };

typedef struct route_job {
    const ct_route_args *args;
    ct_matrix written; /* [rows, experts]: the probabilities, or the logits' gradient */
} route_job;

int64_t cpu_route_workspace(int64_t rows, int64_t experts) {
    return rows * experts * (int64_t)sizeof(float);
}

static void find_probabilities(const simd_ops *simd, const float *logits, int64_t experts,
                               float *to) {
    memcpy(to, logits, (size_t)experts * sizeof *to);
    simd->softmax(span_floats(to), simd->log_sum_exp(span_floats(to), experts), 1, experts);
}

static float rank_of(float logit) { return isnan(logit) ? -INFINITY : logit; }

/* Keeps the best so far in order, by insertion. */
static void choose(const float *logits, int32_t experts, int32_t count, int32_t *choices) {
    for (int32_t e = 0; e < experts; e++) {
        int32_t place = e < count ? e : count;
        for (; place > 0 && rank_of(logits[e]) > rank_of(logits[choices[place - 1]]); place--)
            if (place < count)
                choices[place] = choices[place - 1];
        if (place < count)
            choices[place] = e;
    }
}

static void route_row(cpu_worker *worker, const void *argument, int64_t row) {
    const route_job *job = argument;
    const ct_route_args *args = job->args;
    int32_t experts = (int32_t)args->weight.rows, count = args->count, token = args->tokens[row];
    const float *logits = args->logits + row * experts;
    int32_t *choices = args->choices + row * count;
    float *shares = args->shares + row * count;
    float *probabilities = (float *)job->written.data + row * job->written.stride;
    for (int32_t j = 0; j < count; j++) {
        choices[j] = token < 0 ? -1 : (token + j) % experts;
        shares[j] = 0;
    }
    if (token < 0)
        return;
    if (!args->pinned)
        choose(logits, experts, count, choices);
    find_probabilities(worker->simd, logits, experts, probabilities);
    float *chosen = worker->scratch;
    for (int32_t j = 0; j < count; j++) {
        chosen[j] = logits[choices[j]];
        shares[j] = probabilities[choices[j]];
    }
    if (args->normalize)
        find_probabilities(worker->simd, chosen, count, shares);
}

static void add_totals(const ct_route_args *args, const float *probabilities) {
    int64_t experts = args->weight.rows;
    for (int64_t row = 0; row < args->x.rows; row++) {
        if (args->tokens[row] < 0)
            continue;
        for (int32_t j = 0; j < args->count; j++)
            args->totals[args->choices[row * args->count + j]]++;
        for (int64_t e = 0; e < experts; e++)
            args->totals[experts + e] += probabilities[row * experts + e];
    }
}

ct_status cpu_route(void *self, void *stream, const ct_route_args *args) {
    cpu_device *device = self;
    int64_t rows = args->x.rows, experts = args->weight.rows;
    CT_TRY(cpu_gemm(self, stream,
                    CT_ARGS(ct_gemm_args, .a = args->x, .b = args->weight, .transpose_b = true,
                            .out = ct_matrix_of(args->logits, rows, experts, CT_F32), .scale = 1)));
    CT_TRY(cpu_reserve(device, cpu_route_workspace(rows, experts)));
    route_job job = {args, ct_matrix_of(device->workspace, rows, experts, CT_F32)};
    cpu_for(device, rows, rows * experts * WORK_FOR_A_LOGIT, route_row, &job);
    if (args->totals)
        add_totals(args, job.written.data);
    return CT_OK;
}

/* A softmax's gradient is p (g - sum(p g)): over the chosen or over all for the shares, and over
 * all for the balance. */
static void backward_row(cpu_worker *worker, const void *argument, int64_t row) {
    const route_job *job = argument;
    const ct_route_args *args = job->args;
    int64_t experts = args->weight.rows, first = row * args->count;
    if (args->tokens[row] < 0) {
        span_zero(span_at(job->written, row, 0), experts);
        return;
    }
    float *gradient = worker->scratch, mean = 0;
    find_probabilities(worker->simd, args->logits + row * experts, experts, gradient);
    float mean_load = worker->simd->dot(span_floats(gradient), span_floats(args->loads), experts);
    for (int64_t j = first; j < first + args->count; j++)
        mean += args->shares[j] * args->d_shares[j];
    for (int64_t e = 0; e < experts; e++)
        gradient[e] *= args->balance * (args->loads[e] - mean_load) - (args->normalize ? 0 : mean);
    for (int64_t j = first; j < first + args->count; j++)
        gradient[args->choices[j]] +=
            args->shares[j] * (args->d_shares[j] - (args->normalize ? mean : 0));
    worker->simd->combine(span_at(job->written, row, 0), span_floats(gradient), 1, NO_SPAN,
                          experts);
}

ct_status cpu_route_backward(void *self, void *stream, const ct_route_args *args) {
    cpu_device *device = self;
    int64_t rows = args->x.rows, experts = args->weight.rows;
    CT_TRY(cpu_status(device));
    CT_TRY(cpu_reserve(device, cpu_route_workspace(rows, experts)));
    route_job job = {args, ct_matrix_of(device->workspace, rows, experts, args->x.dtype)};
    cpu_for(device, rows, rows * experts * WORK_FOR_A_LOGIT, backward_row, &job);
    if (args->d_weight.data)
        CT_TRY(cpu_gemm(self, stream,
                        CT_ARGS(ct_gemm_args, .a = job.written, .transpose_a = true, .b = args->x,
                                .out = args->d_weight, .addend = args->d_weight, .scale = 1)));
    return cpu_gemm(self, stream,
                    CT_ARGS(ct_gemm_args, .a = job.written, .b = args->weight, .out = args->d_x,
                            .addend = args->d_x, .scale = 1));
}
