/* A router's choices, shares and totals, and its gradients. */
#include "conformance/device_rig.h"

#include <math.h>

typedef struct route_case {
    int32_t rows, hidden, experts, count;
    bool normalize, pinned, frozen;
} route_case;

typedef struct router {
    route_case c;
    tensor *x, *weight, *tokens;
    double *logits, *p, *choices, *shares; /* what is expected */
} router;

/* Few distinct values, so that the logits are exact and often tie. */
static tensor *coarse(rig *r, int64_t rows, int64_t columns) {
    tensor *t = rig_tensor(r, rows, columns, r->dtype, 0);
    for (int64_t i = 0; i < count_of(t); i++)
        t->values[i] = 0.5 * (double)(rig_below(r, 3) - 1);
    rig_upload(r, t);
    return t;
}

/* How many experts come before this one. */
static int32_t place_of(const double *logits, int32_t experts, int32_t expert) {
    int32_t place = 0;
    for (int32_t e = 0; e < experts; e++)
        place += logits[e] > logits[expert] || (logits[e] == logits[expert] && e < expert);
    return place;
}

static void route_row(const router *w, int64_t row) {
    route_case c = w->c;
    double *logits = w->logits + row * c.experts, *p = w->p + row * c.experts, all = 0, chosen = 0;
    double *choices = w->choices + row * c.count, *shares = w->shares + row * c.count;
    int32_t token = (int32_t)w->tokens->values[row];
    for (int64_t e = 0; e < c.experts; e++) {
        for (int64_t i = 0; i < c.hidden; i++)
            logits[e] += w->x->values[row * c.hidden + i] * w->weight->values[e * c.hidden + i];
        all += exp(logits[e]);
    }
    for (int32_t j = 0; j < c.count; j++)
        choices[j] = -1;
    for (int32_t e = 0; e < c.experts && token >= 0; e++) {
        int32_t place = c.pinned ? (e + c.experts - token % c.experts) % c.experts
                                 : place_of(logits, c.experts, e);
        p[e] = exp(logits[e]) / all;
        if (place < c.count) {
            choices[place] = e;
            chosen += shares[place] = p[e];
        }
    }
    for (int32_t j = 0; j < c.count && c.normalize && token >= 0; j++)
        shares[j] /= chosen;
}

/* The derivative of one row's sum(d_shares * shares) + balance * sum(loads * p) by one logit. */
static double slope(const router *w, int64_t row, int32_t expert, const double *d_shares,
                    const double *loads, double balance) {
    route_case c = w->c;
    const double *p = w->p + row * c.experts;
    double sum = 0, rise = c.normalize ? 0 : p[expert]; /* of the log of the shares' divisor */
    for (int64_t j = row * c.count; j < (row + 1) * c.count && c.normalize; j++)
        rise += w->choices[j] == expert ? w->shares[j] : 0;
    for (int64_t j = row * c.count; j < (row + 1) * c.count; j++)
        sum += d_shares[j] * w->shares[j] * ((w->choices[j] == expert) - rise);
    for (int32_t e = 0; e < c.experts; e++)
        sum += balance * loads[e] * p[e] * ((e == expert) - p[expert]);
    return sum;
}

static void try_backward(rig *r, const router *w, ct_route_args args) {
    route_case c = w->c;
    tensor *d_shares = rig_vector(r, (int64_t)c.rows * c.count, CT_F32, 1);
    tensor *loads = rig_vector(r, c.experts, CT_F32, 1);
    tensor *d_x = rig_tensor(r, c.rows, c.hidden, r->dtype, 0.1);
    tensor *d_weight = rig_tensor(r, c.experts, c.hidden, CT_F32, 0.1);
    args.d_shares = d_shares->matrix.data;
    args.loads = loads->matrix.data;
    args.balance = 0.75F;
    args.d_x = d_x->matrix;
    args.d_weight = c.frozen ? (ct_matrix){0} : d_weight->matrix;
    RIG_DO(r, ct_route_backward(r->stream, &args));
    for (int64_t row = 0; row < c.rows; row++)
        for (int32_t e = 0; e < c.experts; e++) {
            double d_logit = slope(w, row, e, d_shares->values, loads->values, args.balance);
            for (int64_t i = 0, at = (int64_t)e * c.hidden; i < c.hidden; i++, at++) {
                d_x->values[row * c.hidden + i] += d_logit * w->weight->values[at];
                d_weight->values[at] += c.frozen ? 0 : d_logit * w->x->values[row * c.hidden + i];
            }
        }
    /* The logits' gradient may be rounded to the activations' type. */
    double tolerance = r->dtype == CT_BF16 ? 0x1p-7 : SUMMED;
    rig_expect(r, "d_x", d_x, d_x->values, tolerance);
    rig_expect(r, "d_weight", d_weight, d_weight->values, tolerance);
}

static void try_route(rig *r, route_case c) {
    int64_t pairs = (int64_t)c.rows * c.count, cells = (int64_t)c.rows * c.experts;
    router w = {.c = c, .logits = rig_doubles(r, cells), .p = rig_doubles(r, cells)};
    w.choices = rig_doubles(r, pairs);
    w.shares = rig_doubles(r, pairs);
    w.x = coarse(r, c.rows, c.hidden);
    w.weight = coarse(r, c.experts, c.hidden);
    w.tokens = rig_vector(r, c.rows, CT_I32, 0);
    tensor *logits = rig_vector(r, cells, CT_F32, NAN), *shares = rig_vector(r, pairs, CT_F32, NAN);
    tensor *choices = rig_vector(r, pairs, CT_I32, 0);
    tensor *totals = rig_vector(r, 2 * (int64_t)c.experts, CT_F64, 1);
    for (int64_t row = 0; row < c.rows; row++) {
        w.tokens->values[row] = row % 5 == 3 ? -1 : (double)rig_below(r, 1000);
        route_row(&w, row);
    }
    rig_upload(r, w.tokens);
    for (int64_t i = 0; i < cells; i++)
        totals->values[c.experts + i % c.experts] += w.p[i];
    for (int64_t i = 0; i < pairs; i++)
        if (w.choices[i] >= 0)
            totals->values[(int64_t)w.choices[i]]++;
    ct_route_args args = {.size = sizeof args,
                          .x = w.x->matrix,
                          .weight = w.weight->matrix,
                          .tokens = w.tokens->matrix.data,
                          .count = c.count,
                          .normalize = c.normalize,
                          .pinned = c.pinned,
                          .logits = logits->matrix.data,
                          .choices = choices->matrix.data,
                          .shares = shares->matrix.data,
                          .totals = totals->matrix.data};
    RIG_DO(r, ct_route(r->stream, &args));
    rig_expect_within(r, "choices", choices, w.choices, 0);
    rig_expect(r, "shares", shares, w.shares, SUMMED);
    rig_expect(r, "totals", totals, totals->values, SUMMED);
    try_backward(r, &w, args);
}

/* A step that has gone wrong must still not index outside the experts. */
static void try_nan(rig *r) {
    const double expected[] = {0, 1};
    tensor *choices = rig_vector(r, 2, CT_I32, 0);
    RIG_KERNEL(r, route, ct_route_args, .x = rig_tensor(r, 1, 8, r->dtype, NAN)->matrix,
               .weight = rig_tensor(r, 40, 8, r->dtype, 1)->matrix,
               .tokens = rig_vector(r, 1, CT_I32, 0)->matrix.data, .count = 2,
               .logits = rig_vector(r, 40, CT_F32, 0)->matrix.data, .choices = choices->matrix.data,
               .shares = rig_vector(r, 2, CT_F32, 0)->matrix.data);
    rig_expect_within(r, "choices", choices, expected, 0);
}

void check_route(rig *r) {
    static const route_case cases[] = {{0, 8, 4, 2},
                                       {1, 3, 1, 1, .normalize = true},
                                       {9, 16, 8, 2, .normalize = true},
                                       {23, 7, 5, 5},
                                       {12, 24, 12, 3, .pinned = true, .frozen = true},
                                       {11, 16, 70, 37, .normalize = true},
                                       {40, 32, 128, 8}};
    for (const route_case *c = cases; c < cases + CT_COUNT(cases); c++)
        if (rig_next(r, "%d rows choose %d of %d", c->rows, c->count, c->experts))
            try_route(r, *c);
    if (rig_next(r, "logits of NaN"))
        try_nan(r);
}
