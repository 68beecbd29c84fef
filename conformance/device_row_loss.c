/* The loss with a weight and a result for each row, and a z-loss. */
#include "conformance/device_loss.h"

#define Z 0.03125F
#define HEAVIEST 2.0 /* no weight's magnitude is larger */

/* What a trial uses. With APART the gradient has a call of its own, after the score's. */
enum { WEIGHTS = 1, Z_LOSS = 2, LOSSES = 4, SQUARES = 8, APART = 16, EVERYTHING = 31 };

/* The mirrors of the last three, and `gradient`, come to hold what is expected. */
typedef struct row_trial {
    loss_case shape;
    unsigned uses;
    tensor *logits, *targets, *weights, *statistics;
    tensor *losses, *total, *squares; /* losses: [parts, rows] */
    double *gradient;
} row_trial;

static void score_on_host(const row_trial *t, int64_t row) {
    loss_case c = t->shape;
    int64_t target = (int64_t)t->targets->values[row];
    const double *logits = t->logits->values + row * c.columns;
    double normalizer = log_sum_exp(logits, c.columns);
    for (int part = 0; part < c.parts; part++) {
        ct_range columns = ct_share(c.columns, c.parts, part);
        bool here = target >= columns.first && target < columns.first + columns.count;
        t->losses->values[part * c.rows + row] = here ? normalizer - logits[target] : 0;
    }
    if (target < 0)
        return;
    t->total->values[0] += normalizer - logits[target];
    t->squares->values[0] += normalizer * normalizer;
    double scale = GRADIENT_SCALE * (t->uses & WEIGHTS ? t->weights->values[row] : 1);
    double boost = t->uses & Z_LOSS ? 1 + 2 * Z * normalizer : 1;
    for (int64_t i = 0; i < c.columns; i++)
        t->gradient[row * c.columns + i] =
            scale * (boost * exp(logits[i] - normalizer) - (i == target));
}

static row_trial make_trial(rig *r, loss_case c, unsigned uses) {
    row_trial t = {.shape = c, .uses = uses};
    t.logits = rig_tensor(r, c.rows, c.columns, r->dtype, c.spread);
    t.targets = rig_vector(r, c.rows, CT_I32, 0);
    t.weights = rig_vector(r, c.rows, CT_F32, HEAVIEST);
    t.statistics = rig_vector(r, c.parts * c.rows, CT_F32, NAN);
    t.losses = rig_vector(r, c.parts * c.rows, CT_F32, NAN);
    t.total = rig_vector(r, 1, CT_F64, 5);
    t.squares = rig_vector(r, 1, CT_F64, 5);
    t.gradient = rig_doubles(r, count_of(t.logits));
    for (int64_t row = 0; row < c.rows; row++) {
        const int64_t targets[] = {c.columns - 1, 0, -100, rig_below(r, c.columns), -1};
        const double weights[] = {-1.5, 0.75, 1, 0};
        t.targets->values[row] = (double)targets[row < CT_COUNT(targets) ? row : 3];
        if (row < CT_COUNT(weights))
            t.weights->values[row] = weights[row];
        score_on_host(&t, row);
    }
    rig_upload(r, t.targets);
    rig_upload(r, t.weights);
    return t;
}

static void run_steps(rig *r, const row_trial *t, unsigned steps) {
    ct_loss_args whole = {.size = sizeof whole,
                          .logits = t->logits->matrix,
                          .targets = t->targets->matrix.data,
                          .statistics = t->statistics->matrix.data,
                          .parts = t->shape.parts,
                          .gradient_scale = GRADIENT_SCALE,
                          .total = t->total->matrix.data};
    for (int part = 0; part < t->shape.parts && r->status == CT_OK; part++) {
        ct_loss_args one = part_of(whole, t->shape, part, steps);
        float *losses = ct_element(t->losses->matrix.data, CT_F32, part * t->shape.rows);
        RIG_KERNEL(r, row_loss, ct_row_loss_args, .loss = &one,
                   .weights = t->uses & WEIGHTS ? t->weights->matrix.data : NULL,
                   .z = t->uses & Z_LOSS ? Z : 0, .losses = t->uses & LOSSES ? losses : NULL,
                   .squares = t->uses & SQUARES ? t->squares->matrix.data : NULL);
    }
}

static void expect_results(rig *r, const row_trial *t) {
    /* The log-sum-exp is stored in fp32, so its error grows with the logits. */
    double largest_normalizer = t->shape.spread + log((double)t->shape.columns);
    double error = TIGHT * (10 + t->shape.spread), summed = error * sqrt((double)t->shape.rows + 1);
    rig_expect_within(r, "total", t->total, t->total->values, summed);
    if (t->uses & LOSSES)
        rig_expect_within(r, "losses", t->losses, t->losses->values, error);
    if (t->uses & SQUARES)
        rig_expect_within(r, "squares", t->squares, t->squares->values,
                          2 * largest_normalizer * summed);
    double scale = GRADIENT_SCALE * (t->uses & WEIGHTS ? HEAVIEST : 1);
    double boost = t->uses & Z_LOSS ? 1 + 2 * Z * largest_normalizer : 1;
    rig_expect_within(r, "the gradient", t->logits, t->gradient, error * scale * boost);
}

static void try_row_loss(rig *r, loss_case c, unsigned uses) {
    if (!rig_next(r, "[%lld, %lld] in %d parts%s%s%s%s%s", (long long)c.rows, (long long)c.columns,
                  c.parts, uses & WEIGHTS ? ", weights" : "", uses & Z_LOSS ? ", z" : "",
                  uses & LOSSES ? ", losses" : "", uses & SQUARES ? ", squares" : "",
                  uses & APART ? ", gradient apart" : ""))
        return;
    row_trial t = make_trial(r, c, uses);
    unsigned scoring = CT_LOSS_SCORE;
    if (c.parts > 1)
        run_steps(r, &t, CT_LOSS_MEASURE);
    else
        scoring |= CT_LOSS_MEASURE;
    if (uses & APART) {
        run_steps(r, &t, scoring);
        rig_expect(r, "the logits", t.logits, t.logits->values, 0);
        run_steps(r, &t, CT_LOSS_GRADIENT);
    } else {
        run_steps(r, &t, scoring | CT_LOSS_GRADIENT);
    }
    expect_results(r, &t);
}

void check_row_loss(rig *r) {
    static const loss_case cases[] = {
        {1, 1, 1, 3}, {0, 16, 1, 3}, {19, 257, 1, 200}, {9, 4099, 1, 8},
        {9, 3, 4, 3}, {0, 16, 2, 3}, {11, 257, 3, 200}, {6, 512, 2, 8},
    };
    for (int i = 0; i < CT_COUNT(cases); i++) {
        try_row_loss(r, cases[i], EVERYTHING);
        try_row_loss(r, cases[i], EVERYTHING & ~APART);
    }
    static const unsigned alone[] = {0, WEIGHTS, Z_LOSS, LOSSES, SQUARES};
    for (int i = 0; i < CT_COUNT(alone); i++)
        try_row_loss(r, (loss_case){7, 13, 1, 3}, alone[i]);
}

/* Large enough that a device shares the rows among its threads. */
void check_row_loss_bits(rig *r) {
    uint64_t digests[2];
    for (int run = 0; run < 2; run++) {
        r->random = r->digest = 0;
        try_row_loss(r, (loss_case){300, 1100, 1, 8}, EVERYTHING & ~APART);
        digests[run] = r->digest;
    }
    RIG_REQUIRE(r, digests[0] == digests[1], "two runs gave different bits");
}
