/* The optimizers' kernels: the gradient's norm, AdamW and the blend. All are bound by memory. */
#include "cpu.h"

#include <math.h>

enum { PIECE = 16384 }; /* divides 2^32, so a piece's indices share their high word */

typedef struct squares_job {
    const ct_sum_squares_args *args;
    int64_t parts;
    double *totals; /* [parts] */
} squares_job;

static void sum_part(cpu_worker *worker, const void *argument, int64_t part) {
    const squares_job *job = argument;
    ct_range range = ct_share(job->args->count, job->parts, part);
    span x = span_from(span_of(job->args->x, job->args->dtype), range.first);
    job->totals[part] = worker->simd->sum_squares(x, range.count);
}

ct_status cpu_sum_squares(void *self, void *stream, const ct_sum_squares_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    double totals[MOST_PARTS];
    squares_job job = {args, cpu_parts(args->count, args->count), totals};
    cpu_for(self, job.parts, args->count, sum_part, &job);
    for (int64_t part = 0; part < job.parts; part++)
        *args->total += totals[part];
    return CT_OK;
}

typedef struct adamw_job {
    const ct_adamw_args *args;
    adamw_run constants;
} adamw_job;

/* SplitMix64: neighbouring seeds give unrelated keys. */
static uint64_t split_mix(uint64_t seed, uint64_t index) {
    uint64_t x = seed + (index + 1) * 0x9E3779B97F4A7C15U;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

static noise_source noise_from(uint64_t seed, int64_t first) {
    uint64_t key = split_mix(seed, (uint64_t)first >> 32);
    return (noise_source){(uint32_t)first, {(uint32_t)key, (uint32_t)(key >> 32)}};
}

static void update_piece(cpu_worker *worker, const void *argument, int64_t index) {
    const adamw_job *job = argument;
    const ct_adamw_args *args = job->args;
    int64_t first = index * PIECE;
    adamw_run run = job->constants;
    run.master = span_from(span_of(args->master, args->dtype), first);
    run.first_moment = span_from(span_of(args->first_moment, args->dtype), first);
    run.second_moment = span_from(span_of(args->second_moment, args->dtype), first);
    run.gradient = span_from(span_of(args->gradient, args->dtype), first);
    run.rounded = span_from(span_of(args->rounded, CT_BF16), first);
    run.noise = noise_from(args->seed, first);
    worker->simd->adamw(&run, ct_min(PIECE, args->count - first));
}

ct_status cpu_adamw(void *self, void *stream, const ct_adamw_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    adamw_run constants = {
        .gradient_scale = (float)args->gradient_scale,
        .beta1 = (float)args->beta1,
        .beta2 = (float)args->beta2,
        .rest1 = (float)(1 - args->beta1),
        .rest2 = (float)(1 - args->beta2),
        .shrink = (float)(args->rate * args->decay),
        .step_size = (float)(args->rate / (1 - pow(args->beta1, (double)args->step))),
        .inverse_correction = (float)(1 / sqrt(1 - pow(args->beta2, (double)args->step))),
        .epsilon = (float)args->epsilon,
    };
    cpu_for(self, ct_divide_up(args->count, PIECE), 2 * args->count, update_piece,
            &(adamw_job){args, constants});
    return CT_OK;
}

typedef struct blend_job {
    const ct_blend_args *args;
    blend_run constants;
} blend_job;

static void blend_piece(cpu_worker *worker, const void *argument, int64_t index) {
    const blend_job *job = argument;
    const ct_blend_args *args = job->args;
    int64_t first = index * PIECE;
    blend_run run = job->constants;
    run.x = span_from(span_of(args->x, args->dtype), first);
    run.y = span_from(span_of(args->y, args->dtype), first);
    run.variance = span_from(span_of(args->variance, args->dtype), first);
    run.out = span_from(span_of(args->out, args->dtype), first);
    run.rounded = span_from(span_of(args->rounded, CT_BF16), first);
    run.noise = noise_from(args->seed, first);
    worker->simd->blend(&run, ct_min(PIECE, args->count - first));
}

ct_status cpu_blend(void *self, void *stream, const ct_blend_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    double divisor = 1;
    if (args->squares) {
        double norm = sqrt(*args->squares);
        divisor = norm < args->epsilon ? args->epsilon : norm; /* fmax would hide a NaN */
    }
    blend_run constants = {
        .scale = (float)(args->a / divisor),
        .growth = (float)(args->b - 1),
        .epsilon = (float)args->epsilon,
        .map = args->map,
        .stochastic = args->seed != 0 && args->dtype == CT_BF16,
    };
    cpu_for(self, ct_divide_up(args->count, PIECE), args->count, blend_piece,
            &(blend_job){args, constants});
    return CT_OK;
}
