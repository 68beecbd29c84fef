/* From gradients to weights: their accumulation, their norm, and AdamW. */
#include "conformance/device_rig.h"

#include <math.h>
#include <string.h>

static const int64_t counts[] = {0, 1, 7, 256, 4099, 170001};

void check_sum_squares(rig *r) {
    for (int i = 0; i <= CT_COUNT(counts); i++) {
        int64_t count = i < CT_COUNT(counts) ? counts[i] : 1 << 20;
        if (!rig_next(r, "%lld elements", (long long)count))
            return;
        tensor *x = rig_vector(r, count, r->dtype, 3), *total = rig_vector(r, 1, CT_F64, 0);
        total->values[0] = 2;
        rig_upload(r, total);
        RIG_KERNEL(r, sum_squares, ct_sum_squares_args, .x = x->matrix.data, .dtype = r->dtype,
                   .count = count, .total = total->matrix.data);
        for (int64_t at = 0; at < count; at++)
            total->values[0] += x->values[at] * x->values[at];
        rig_expect(r, "total", total, total->values, 1e-7);
    }
}

typedef struct adamw_state {
    tensor *master, *first_moment, *second_moment, *gradient;
    ct_adamw_args args;
} adamw_state;

static adamw_state make_state(rig *r, int64_t count, int64_t step, uint64_t seed) {
    adamw_state s = {0};
    s.master = rig_vector(r, count, r->dtype, 1);
    s.first_moment = rig_vector(r, count, r->dtype, step > 1 ? 0.1 : 0);
    s.second_moment = rig_vector(r, count, r->dtype, 0);
    s.gradient = rig_vector(r, count, r->dtype, 1);
    for (int64_t i = 0; i < count; i++) {
        s.second_moment->values[i] = step > 1 ? 0.02 + 0.01 * rig_uniform(r) : 0;
        if (i % 5 > 2) /* where epsilon decides */
            s.gradient->values[i] *= i % 5 == 3 ? 1e-6 : 0;
    }
    rig_upload(r, s.second_moment);
    rig_upload(r, s.gradient);
    s.args = (ct_adamw_args){sizeof s.args,
                             count,
                             r->dtype,
                             s.master->matrix.data,
                             s.first_moment->matrix.data,
                             s.second_moment->matrix.data,
                             s.gradient->matrix.data,
                             .rate = 0.05,
                             .beta1 = 0.9,
                             .beta2 = 0.999,
                             .epsilon = 1e-6,
                             .decay = 0.3,
                             .gradient_scale = 0.5,
                             .step = step,
                             .seed = seed};
    return s;
}

/* Runs the step on the device, and on the mirrors. */
static void take_step(rig *r, const adamw_state *s) {
    const ct_adamw_args *a = &s->args;
    RIG_DO(r, ct_adamw(r->stream, a));
    double first = 1 - pow(a->beta1, (double)a->step), second = 1 - pow(a->beta2, (double)a->step);
    for (int64_t i = 0; i < a->count; i++) {
        double g = a->gradient_scale * s->gradient->values[i], *w = s->master->values + i;
        double *m = s->first_moment->values + i, *v = s->second_moment->values + i;
        *m = a->beta1 * *m + (1 - a->beta1) * g;
        *v = a->beta2 * *v + (1 - a->beta2) * g * g;
        *w =
            *w * (1 - a->rate * a->decay) - a->rate / first * *m / (sqrt(*v / second) + a->epsilon);
    }
}

static void try_adamw(rig *r, int64_t count, int64_t step) {
    adamw_state s = make_state(r, count, step, 1);
    tensor *rounded = r->dtype == CT_F32 && step > 1 ? rig_vector(r, count, CT_BF16, NAN) : NULL;
    s.args.rounded = matrix_or_none(rounded).data;
    take_step(r, &s);
    rig_expect_state(r, "master", s.master);
    rig_expect_state(r, "first_moment", s.first_moment);
    rig_expect_state(r, "second_moment", s.second_moment);
    rig_expect(r, "gradient", s.gradient, s.gradient->values, 0);
    if (rounded)
        rig_expect(r, "rounded", rounded, rig_read(r, s.master), 0);
}

void check_adamw(rig *r) {
    for (int i = 0; i < CT_COUNT(counts); i++)
        for (int step = 1; step < 100; step += 36)
            if (rig_next(r, "%lld elements at step %d", (long long)counts[i], step))
                try_adamw(r, counts[i], step);
}

/* Every element starts alike and moves by less than half a BF16 step, so rounding to nearest would
 * leave it where it was. Returns the new weights. */
static const double *step_alike(rig *r, int64_t count, uint64_t seed) {
    adamw_state s = make_state(r, count, 1000, seed);
    tensor *all[] = {s.master, s.first_moment, s.second_moment, s.gradient};
    static const double starts[] = {1.5, 0.75, 0.375, 1.515625};
    static const char *const names[] = {"master", "first_moment", "second_moment"};
    for (int which = 0; which < CT_COUNT(all); which++) {
        for (int64_t i = 0; i < count; i++)
            all[which]->values[i] = starts[which];
        rig_upload(r, all[which]);
    }
    s.args.rate = 1e-3;
    take_step(r, &s);
    for (int which = 0; which < CT_COUNT(names); which++) {
        const double *found = rig_read(r, all[which]), exact = all[which]->values[0];
        double mean = 0, spacing = ldexp(1, ilogb(exact) - 7);
        for (int64_t i = 0; i < count; i++)
            mean += found[i] / (double)count;
        /* One rounding's standard deviation is at most half the spacing; this allows five. */
        RIG_REQUIRE(r, fabs(mean - exact) <= 2.5 * spacing / sqrt((double)count),
                    "%s averages %.9g, not %.9g", names[which], mean, exact);
    }
    return rig_read(r, s.master);
}

void check_stochastic_rounding(rig *r) {
    enum { COUNT = 200000, FEWER = 70001 };
    r->dtype = CT_BF16;
    const double *first = step_alike(r, COUNT, 7), *other = step_alike(r, COUNT, 8);
    r->layout = RIG_UNALIGNED;
    const double *again = step_alike(r, FEWER, 7);
    for (int i = 0; i < FEWER; i++)
        RIG_REQUIRE(r, first[i] == again[i], "element %d depends on more than seed and index", i);
    double moved = 0, both = 0;
    for (int i = 0; i < COUNT; i++) {
        moved += (first[i] != 1.5) / (double)COUNT;
        both += (first[i] != 1.5 && other[i] != 1.5) / (double)COUNT;
    }
    RIG_REQUIRE(r, fabs(both - moved * moved) < 0.01, "seeds 7 and 8 do not round independently");
}

/* Each kernel that adds to a gradient does so 1,024 times, from BF16 activations, onto values so
 * much larger that a BF16 sum would never move. */
void check_accumulation(rig *r) {
    enum { TIMES = 1024, WIDTH = 16, KERNELS = 5 };
    static const char *const names[KERNELS] = {"gemm's sum", "combine's sum", "column_sum's sum",
                                               "embed_backward's sum", "norm_backward's sum"};
    tensor *small = rig_tensor(r, TIMES, WIDTH, CT_BF16, 1e-3), *sums[KERNELS];
    tensor *ones = rig_vector(r, WIDTH, CT_BF16, 0), *one = rig_vector(r, 1, CT_F32, 0);
    tensor *token = rig_vector(r, 1, CT_I32, 0), *d_x = rig_vector(r, WIDTH, CT_BF16, 0);
    for (int i = 0; i < TIMES * WIDTH; i++)
        small->values[i] = fabs(small->values[i]);
    for (int i = 0; i < WIDTH; i++)
        ones->values[i] = one->values[0] = 1;
    rig_upload(r, small), rig_upload(r, ones), rig_upload(r, one);
    for (int k = 0; k < KERNELS; k++)
        sums[k] = rig_vector(r, WIDTH, CT_F32, 2);
    for (int time = 0; time < TIMES; time++) {
        ct_matrix x = ct_matrix_rows(small->matrix, time, 1);
        RIG_KERNEL(r, gemm, ct_gemm_args, .a = ct_matrix_columns(ones->matrix, 0, 1), .b = x,
                   .transpose_a = true, .out = sums[0]->matrix, .addend = sums[0]->matrix,
                   .scale = 1);
        RIG_KERNEL(r, combine, ct_combine_args, .x = x, .addend = sums[1]->matrix,
                   .out = sums[1]->matrix, .scale = 1);
        RIG_KERNEL(r, column_sum, ct_column_sum_args, .x = x, .gradient = sums[2]->matrix,
                   .scale = 1);
        RIG_KERNEL(r, embed_backward, ct_embed_args, .table = sums[3]->matrix, .x = x,
                   .tokens = token->matrix.data, .frozen_token = -1, .scale = 1);
        RIG_KERNEL(r, norm_backward, ct_norm_backward_args, .x = ones->matrix,
                   .weight = ones->matrix, .d_out = x, .inverse_rms = one->matrix.data,
                   .d_x = d_x->matrix, .d_weight = sums[4]->matrix);
    }
    for (int k = 0; k < KERNELS; k++) {
        for (int i = 0; i < TIMES * WIDTH; i++)
            sums[k]->values[i % WIDTH] += small->values[i];
        rig_expect(r, names[k], sums[k], sums[k]->values, SUMMED);
    }
}
