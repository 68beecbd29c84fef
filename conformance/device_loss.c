/* The loss, over a whole vocabulary and over one that is in parts. */
#include "conformance/device_loss.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Writes one row's gradient, and returns its loss. */
static double score_row(double *gradient, const double *logits, int64_t columns, int64_t target) {
    if (target < 0)
        return 0;
    double normalizer = log_sum_exp(logits, columns);
    for (int64_t i = 0; i < columns; i++)
        gradient[i] = GRADIENT_SCALE * (exp(logits[i] - normalizer) - (i == target));
    return normalizer - logits[target];
}

static void run_steps(rig *r, ct_loss_args args, loss_case c, unsigned steps) {
    for (int part = 0; part < c.parts; part++) {
        ct_loss_args one = part_of(args, c, part, steps);
        RIG_DO(r, ct_loss(r->stream, &one));
    }
}

/* With `train` false it only scores, as validation does, and the logits must stay as they are. */
static void try_loss(rig *r, loss_case c, bool train) {
    tensor *logits = rig_tensor(r, c.rows, c.columns, r->dtype, c.spread);
    tensor *targets = rig_vector(r, c.rows, CT_I32, 0), *total = rig_vector(r, 1, CT_F64, 5);
    tensor *statistics = rig_vector(r, c.parts * c.rows, CT_F32, NAN);
    double *gradient = rig_doubles(r, count_of(logits));
    for (int64_t row = 0; row < c.rows; row++) {
        const double *line = logits->values + row * c.columns;
        int64_t edges[] = {c.columns - 1, 0, -100, rig_below(r, c.columns), -1};
        int64_t target = row < 5 ? edges[row] : rig_below(r, c.columns + 1) - 1;
        targets->values[row] = (double)target;
        total->values[0] += score_row(gradient + row * c.columns, line, c.columns, target);
        for (int part = 0; part < c.parts; part++) {
            ct_range columns = ct_share(c.columns, c.parts, part);
            statistics->values[part * c.rows + row] =
                log_sum_exp(line + columns.first, columns.count);
        }
    }
    rig_upload(r, targets);
    ct_loss_args args = {
        sizeof args, logits->matrix, targets->matrix.data, .statistics = statistics->matrix.data,
        c.parts,     GRADIENT_SCALE, total->matrix.data};
    unsigned steps = train ? ALL_STEPS : CT_LOSS_MEASURE | CT_LOSS_SCORE;
    if (c.parts > 1) {
        run_steps(r, args, c, CT_LOSS_MEASURE);
        rig_expect(r, "statistics", statistics, statistics->values, TIGHT);
        steps &= ~(unsigned)CT_LOSS_MEASURE;
    }
    run_steps(r, args, c, steps);
    /* The log-sum-exp is stored in fp32, so its error grows with the logits. */
    double error = TIGHT * (10 + c.spread);
    rig_expect_within(r, "total", total, total->values, error * sqrt((double)c.rows + 1));
    if (!train) {
        rig_expect(r, "the logits", logits, logits->values, 0);
        return;
    }
    rig_expect_within(r, "the gradient", logits, gradient, error * GRADIENT_SCALE);
    /* That hides the many small probabilities of a large vocabulary, but their sum shows them. */
    const double *found = rig_read(r, logits);
    double mass = 0, expected_mass = 0;
    for (int64_t i = 0; i < count_of(logits); i++)
        mass += fmax(found[i], 0), expected_mass += fmax(gradient[i], 0);
    RIG_REQUIRE(r, fabs(mass - expected_mass) <= 0x1p-8 * expected_mass + error,
                "the other tokens' gradients sum to %.9g, not %.9g", mass, expected_mass);
}

static void try_nan(rig *r) {
    tensor *logits = rig_vector(r, 100, r->dtype, 1), *target = rig_vector(r, 1, CT_I32, 0);
    tensor *statistics = rig_vector(r, 1, CT_F32, 0), *total = rig_vector(r, 1, CT_F64, 0);
    logits->values[41] = NAN;
    rig_upload(r, logits);
    RIG_KERNEL(r, loss, ct_loss_args, .logits = logits->matrix, .targets = target->matrix.data,
               .steps = ALL_STEPS, .statistics = statistics->matrix.data, .parts = 1,
               .gradient_scale = 1, .total = total->matrix.data);
    RIG_REQUIRE(r, isnan(rig_read(r, total)[0]), "the loss hides it");
}

/* All but the last two logits are so low that those two share the whole probability. */
static void try_masked(rig *r, double low) {
    enum { COLUMNS = 104 };
    tensor *logits = rig_vector(r, COLUMNS, r->dtype, 0), *target = rig_vector(r, 1, CT_I32, 0);
    tensor *statistics = rig_vector(r, 1, CT_F32, 0), *total = rig_vector(r, 1, CT_F64, 0);
    for (int i = 0; i < COLUMNS - 2; i++)
        logits->values[i] = low * (1 + i / 256.0);
    target->values[0] = COLUMNS - 1;
    rig_upload(r, logits);
    rig_upload(r, target);
    RIG_KERNEL(r, loss, ct_loss_args, .logits = logits->matrix, .targets = target->matrix.data,
               .steps = ALL_STEPS, .statistics = statistics->matrix.data, .parts = 1,
               .gradient_scale = GRADIENT_SCALE, .total = total->matrix.data);
    double *gradient = rig_doubles(r, COLUMNS);
    total->values[0] = score_row(gradient, logits->values, COLUMNS, COLUMNS - 1);
    rig_expect(r, "total", total, total->values, TIGHT);
    rig_expect(r, "the gradient", logits, gradient, TIGHT);
}

void check_loss(rig *r) {
    static const loss_case cases[] = {
        {1, 1, 1, 3},      {7, 5, 1, 3},     {0, 16, 1, 3},     {33, 257, 1, 200},
        {170, 2048, 1, 8}, {2, 50257, 1, 3}, {1, 151936, 1, 3}, {9, 5, 4, 3},
        {33, 257, 3, 200}, {16, 4096, 2, 8}, {0, 16, 2, 3},
    };
    for (int i = 0; i < 2 * CT_COUNT(cases); i++) {
        loss_case c = cases[i / 2];
        if (rig_next(r, "[%lld, %lld] in %d parts, gradient %d", (long long)c.rows,
                     (long long)c.columns, c.parts, i % 2))
            try_loss(r, c, i % 2);
    }
    if (rig_next(r, "a NaN among the logits"))
        try_nan(r);
    static const double lows[] = {-1e30, -2.4e38, -INFINITY};
    for (int i = 0; i < CT_COUNT(lows); i++)
        if (rig_next(r, "logits masked with %g", lows[i]))
            try_masked(r, lows[i]);
}

/* All rows but the last are zero. It starts past 2^31 elements, where 32-bit indices wrap. */
static void try_huge(rig *r, ct_matrix logits) {
    int64_t rows = logits.rows, columns = logits.columns, row_bytes = 2 * columns;
    void *last_row = ct_matrix_rows(logits, rows - 1, 1).data;
    tensor *last = rig_vector(r, columns, CT_BF16, 8), *targets = rig_vector(r, rows, CT_I32, 0);
    tensor *statistics = rig_vector(r, rows, CT_F32, NAN), *total = rig_vector(r, 1, CT_F64, 0);
    tensor *squares = rig_vector(r, 1, CT_F64, 0);
    targets->values[rows - 1] = (double)columns - 1;
    rig_upload(r, targets);
    RIG_DO(r, ct_zero(r->stream, logits.data, rows * row_bytes));
    RIG_DO(r, ct_copy(r->stream, last_row, last->matrix.data, row_bytes));
    RIG_KERNEL(r, sum_squares, ct_sum_squares_args, .x = logits.data, .dtype = CT_BF16,
               .count = rows * columns, .total = squares->matrix.data);
    RIG_KERNEL(r, loss, ct_loss_args, .logits = logits, .targets = targets->matrix.data,
               .steps = ALL_STEPS, .statistics = statistics->matrix.data, .parts = 1,
               .gradient_scale = GRADIENT_SCALE, .total = total->matrix.data);
    RIG_DO(r, ct_copy(r->stream, last->matrix.data, last_row, row_bytes));

    double *gradient = rig_doubles(r, columns);
    total->values[0] = (double)(rows - 1) * log((double)columns) +
                       score_row(gradient, last->values, columns, columns - 1);
    for (int64_t row = 0; row < rows; row++)
        statistics->values[row] =
            row < rows - 1 ? log((double)columns) : log_sum_exp(last->values, columns);
    for (int64_t i = 0; i < columns; i++)
        squares->values[0] += last->values[i] * last->values[i];
    rig_expect(r, "the sum of squares", squares, squares->values, 1e-7);
    rig_expect(r, "statistics", statistics, statistics->values, TIGHT);
    rig_expect(r, "total", total, total->values, TIGHT);
    rig_expect(r, "the last row's gradient", last, gradient, 1e-8);
}

void check_huge_logits(rig *r) {
    const int64_t columns = 1 << 17, rows = (1 << 14) + 2, bytes = 2 * rows * columns;
    const char *wanted = getenv("CTRAIN_TEST_LARGE");
    if (r->info->host_memory && !(wanted && strcmp(wanted, "1") == 0))
        rig_keep(r, ct_fail(CONFORMANCE_SKIPPED, "it takes 4 GiB of this host's memory; "
                                                 "set CTRAIN_TEST_LARGE=1 to run it"));
    else if (r->info->memory_bytes < bytes + bytes / 8)
        rig_keep(r, ct_fail(CONFORMANCE_SKIPPED, "it takes 4 GiB, and the device has %s free",
                            ct_figure_bytes((double)r->info->memory_bytes).text));
    void *memory = NULL;
    RIG_DO(r, ct_device_allocate(r->device, bytes, false, &memory));
    if (memory)
        try_huge(r, ct_matrix_of(memory, rows, columns, CT_BF16));
    ct_device_release(r->device, memory, false);
}
