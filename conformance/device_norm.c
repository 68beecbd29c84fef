/* RMSNorm, over whole rows and over heads. Its gradient is held to finite differences. */
#include "conformance/device_rig.h"

#include <math.h>

#define EPSILON 1e-2F /* large enough to matter */

typedef struct norm_shape {
    int64_t rows, runs, width;
} norm_shape;

/* A GPU has a kernel for each range of widths, and these reach them all in both types. */
static const norm_shape shapes[] = {{1, 1, 1},     {5, 1, 7},    {37, 1, 131},  {19, 3, 10},
                                    {6, 1, 2051},  {0, 1, 16},   {41, 7, 24},   {64, 4, 64},
                                    {33, 2, 128},  {35, 1, 456}, {570, 1, 576}, {35, 1, 896},
                                    {14, 1, 1544}, {8, 1, 4096}, {3, 1, 16384}, {1, 1, 16392}};

static void for_each_shape(rig *r, int forms, void (*attempt)(rig *r, norm_shape shape, int form)) {
    for (int i = 0; i < CT_COUNT(shapes); i++)
        for (int form = 0; form < forms; form++)
            if (rig_next(r, "%lld rows of %lld runs of %lld, form %d", (long long)shapes[i].rows,
                         (long long)shapes[i].runs, (long long)shapes[i].width, form))
                attempt(r, shapes[i], form);
}

/* What the kernel multiplies by. With any `form` in the rig, the norm is the centred one. */
static double *factors_of(rig *r, const tensor *weight) {
    double *factors = rig_doubles(r, count_of(weight));
    for (int64_t i = 0; i < count_of(weight); i++)
        factors[i] = weight->values[i] + (r->form != NULL);
    return factors;
}

static tensor *shaped(rig *r, norm_shape shape, double spread) {
    return rig_tensor(r, shape.rows, shape.runs * shape.width, r->dtype, spread);
}

static double sum_of_squares(const double *x, int64_t width) {
    double sum = 0;
    for (int64_t i = 0; i < width; i++)
        sum += x[i] * x[i];
    return sum;
}

static double inverse_rms(double squares, int64_t width) {
    return 1 / sqrt(squares / (double)width + EPSILON);
}

/* Forms: plain; with the largest magnitude; with a branch; with both, and the sum in the branch. */
static void try_norm(rig *r, norm_shape shape, int form) {
    int64_t width = shape.width, runs = shape.rows * shape.runs;
    tensor *x = shaped(r, shape, 2), *out = shaped(r, shape, NAN);
    tensor *weight = rig_vector(r, width, r->dtype, 2), *inverse = rig_vector(r, runs, CT_F32, NAN);
    tensor *branch = form >= 2 ? shaped(r, shape, 1) : NULL;
    tensor *sum = form == 2 ? shaped(r, shape, NAN) : branch;
    tensor *largest = form % 2 ? rig_vector(r, 1, CT_F32, 1e9) : NULL;
    ct_norm_args args = {sizeof args,
                         .x = x->matrix,
                         .weight = weight->matrix,
                         .out = out->matrix,
                         .branch = matrix_or_none(branch),
                         .sum = matrix_or_none(sum),
                         .inverse_rms = inverse->matrix.data,
                         .epsilon = EPSILON,
                         .largest = matrix_or_none(largest).data};
    RIG_DO(r, (r->form ? ct_centered_norm : ct_norm)(r->stream, &args));
    const double *factors = factors_of(r, weight);
    const double *input = x->values;
    if (branch) {
        for (int64_t i = 0; i < count_of(x); i++)
            sum->values[i] = x->values[i] + branch->values[i];
        rig_expect(r, "sum", sum, sum->values, TIGHT);
        input = rig_read(r, sum);
    }
    for (int64_t run = 0; run < runs; run++) {
        inverse->values[run] = inverse_rms(sum_of_squares(input + run * width, width), width);
        for (int64_t i = run * width; i < (run + 1) * width; i++)
            out->values[i] = input[i] * inverse->values[run] * factors[i % width];
    }
    rig_expect(r, "inverse_rms", inverse, inverse->values, SUMMED);
    rig_expect(r, "out", out, out->values, SUMMED);
    if (largest)
        rig_expect_largest(r, largest, out);
}

void check_norm(rig *r) { for_each_shape(r, 4, try_norm); }

/* The slope of dot(d_out, out) along each x of one run. That dot is `weighted` * inverse_rms, and
 * moving one x changes a single term of `weighted` and of the squares. */
static void differences(double *d_x, const double *x, const double *weight, const double *d_out,
                        int64_t width) {
    const double nudge = 1e-6;
    double squares = sum_of_squares(x, width), weighted = 0;
    for (int64_t i = 0; i < width; i++)
        weighted += d_out[i] * weight[i] * x[i];
    for (int64_t i = 0; i < width; i++)
        for (int sign = -1; sign <= 1; sign += 2) {
            double step = sign * nudge;
            d_x[i] += (weighted + d_out[i] * weight[i] * step) *
                      inverse_rms(squares + step * (2 * x[i] + step), width) / (2 * step);
        }
}

/* Forms: plain; into d_out; with a residual; into the residual, with a BF16 weight gradient;
 * with a residual, for a frozen weight. */
static void try_norm_backward(rig *r, norm_shape shape, int form) {
    int64_t width = shape.width, runs = shape.rows * shape.runs;
    tensor *x = shaped(r, shape, 2), *d_out = shaped(r, shape, 1);
    tensor *weight = rig_vector(r, width, r->dtype, 2), *inverse = rig_vector(r, runs, CT_F32, 0);
    tensor *d_residual = form >= 2 ? shaped(r, shape, 1) : NULL;
    tensor *d_x = form == 1 ? d_out : form == 3 ? d_residual : shaped(r, shape, NAN);
    tensor *d_weight = rig_vector(r, width, form == 3 ? CT_BF16 : CT_F32, 1);
    bool frozen = form == 4;
    double *expected = rig_doubles(r, count_of(x)), *factors = factors_of(r, weight);
    for (int64_t run = 0, first = 0; run < runs; run++, first += width) {
        inverse->values[run] = inverse_rms(sum_of_squares(x->values + first, width), width);
        differences(expected + first, x->values + first, factors, d_out->values + first, width);
        for (int64_t i = first; i < first + width; i++) {
            d_weight->values[i - first] += d_out->values[i] * x->values[i] * inverse->values[run];
            expected[i] += d_residual ? d_residual->values[i] : 0;
        }
    }
    rig_upload(r, inverse);
    ct_norm_backward_args args = {sizeof args,
                                  .x = x->matrix,
                                  .weight = weight->matrix,
                                  .d_out = d_out->matrix,
                                  .inverse_rms = inverse->matrix.data,
                                  .d_residual = matrix_or_none(d_residual),
                                  .d_x = d_x->matrix,
                                  .d_weight = frozen ? (ct_matrix){0} : d_weight->matrix};
    RIG_DO(r, (r->form ? ct_centered_norm_backward : ct_norm_backward)(r->stream, &args));
    /* The two terms of d_x are of the order of 1, and may cancel. */
    rig_expect_within(r, "d_x", d_x, expected, SUMMED);
    if (!frozen)
        rig_expect(r, "d_weight", d_weight, d_weight->values, SUMMED);
}

void check_norm_backward(rig *r) { for_each_shape(r, 5, try_norm_backward); }

/* The other forms are the plain norm's code, which its own checks cover. */
static void try_centered(rig *r, norm_shape shape, int form) {
    (void)form;
    try_norm(r, shape, 3);
    try_norm_backward(r, shape, 2);
}

void check_centered_norm(rig *r) {
    r->form = "centred";
    for_each_shape(r, 1, try_centered);
    r->form = NULL;
}
