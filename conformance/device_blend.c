/* The blend, from which optimizers other than AdamW are built. */
#include "conformance/device_rig.h"

#include <math.h>

typedef enum divisor { NO_DIVISOR, NORM, ZERO_NORM, VARIANCE, DIVISORS } divisor;
/* The tensors of a call. */
typedef enum operand { OUT, X, Y, VARIANCES, ROUNDED, OPERANDS } operand;

typedef struct blend_case {
    int64_t count;
    ct_blend_map map;
    divisor divisor;
    bool has_y, has_rounded;
    operand written; /* what is passed as `out` */
    uint64_t seed;
} blend_case;

typedef struct blend_trial {
    tensor *tensors[OPERANDS], *squares; /* NULL where absent */
    ct_blend_args args;
} blend_trial;

static tensor *filled(rig *r, int64_t count, ct_dtype dtype, double value) {
    tensor *t = rig_vector(r, count, dtype, 0);
    for (int64_t i = 0; i < count; i++)
        t->values[i] = value;
    rig_upload(r, t);
    return t;
}

/* The tensor `shifted` is unaligned whatever the layout; OPERANDS means none. */
static blend_trial make_trial(rig *r, blend_case c, operand shifted) {
    const bool present[OPERANDS] = {c.written == OUT, true, c.has_y, c.divisor == VARIANCE,
                                    c.has_rounded};
    blend_trial t = {0};
    rig_layout layout = r->layout;
    for (operand which = OUT; which < OPERANDS; which++) {
        r->layout = which == shifted ? RIG_UNALIGNED : layout;
        if (present[which])
            t.tensors[which] = rig_vector(r, c.count, which == ROUNDED ? CT_BF16 : r->dtype,
                                          which == OUT || which == ROUNDED ? NAN : 2);
    }
    r->layout = layout;
    tensor *x = t.tensors[X], *variance = t.tensors[VARIANCES];
    for (int64_t i = 2; i < c.count; i += 5)
        x->values[i] = 0;
    rig_upload(r, x);
    if (variance) {
        for (int64_t i = 0; i < c.count; i++)
            variance->values[i] = i % 3 == 1 ? 0 : fabs(variance->values[i]);
        rig_upload(r, variance);
    }
    if (c.divisor == NORM || c.divisor == ZERO_NORM)
        t.squares = filled(r, 1, CT_F64, c.divisor == NORM ? 7 : 0);
    t.tensors[OUT] = t.tensors[c.written];
    t.args = (ct_blend_args){.size = sizeof t.args,
                             .count = c.count,
                             .dtype = r->dtype,
                             .x = x->matrix.data,
                             .y = matrix_or_none(t.tensors[Y]).data,
                             .variance = matrix_or_none(variance).data,
                             .out = t.tensors[OUT]->matrix.data,
                             .rounded = matrix_or_none(t.tensors[ROUNDED]).data,
                             .squares = matrix_or_none(t.squares).data,
                             .a = -0.3,
                             .b = 0.9,
                             .epsilon = 0.125,
                             .map = c.map,
                             .seed = c.seed};
    return t;
}

static double exact_blend(const blend_trial *t, int64_t i) {
    const ct_blend_args *args = &t->args;
    double value = t->tensors[X]->values[i];
    if (args->map == CT_BLEND_SIGN)
        value = (value > 0) - (value < 0);
    else if (args->map == CT_BLEND_SQUARE)
        value *= value;
    if (t->squares)
        value /= fmax(sqrt(t->squares->values[0]), args->epsilon);
    if (t->tensors[VARIANCES])
        value /= sqrt(t->tensors[VARIANCES]->values[i]) + args->epsilon;
    return args->a * value + (t->tensors[Y] ? args->b * t->tensors[Y]->values[i] : 0);
}

static void try_blend(rig *r, blend_case c, operand shifted) {
    static const char *const maps[] = {"plain", "sign", "square"};
    static const char *const divisors[] = {"1", "a norm", "a norm of 0", "a variance"};
    static const char *const names[] = {"out", "x", "y", "variance", "rounded", "none"};
    if (!rig_next(r, "%lld elements, %s over %s%s into %s, seed %d, shifting %s",
                  (long long)c.count, maps[c.map], divisors[c.divisor], c.has_y ? " plus y" : "",
                  names[c.written], (int)c.seed, names[shifted]))
        return;
    blend_trial t = make_trial(r, c, shifted);
    RIG_DO(r, ct_blend(r->stream, &t.args));
    tensor *out = t.tensors[OUT];
    for (int64_t i = 0; i < c.count; i++)
        out->values[i] = exact_blend(&t, i);
    if (c.seed)
        rig_expect_state(r, "out", out);
    else
        rig_expect(r, "out", out, out->values, TIGHT);
    if (c.has_rounded)
        rig_expect(r, "rounded", t.tensors[ROUNDED], rig_read(r, out), 0);
    for (operand input = X; input <= VARIANCES; input++)
        if (t.tensors[input] && input != c.written)
            rig_expect(r, names[input], t.tensors[input], t.tensors[input]->values, 0);
}

/* The decay is a hundredth of y's last place, and so shows only where it decides a rounding. With a
 * term of a few last places, the sum must be the exact one, rounded. */
static void try_slow_decay(rig *r) {
    blend_trial t = make_trial(r, (blend_case){.count = 2000, .has_y = true}, OPERANDS);
    tensor *y = t.tensors[Y], *out = t.tensors[OUT];
    for (int64_t i = 0; i < t.args.count; i++)
        y->values[i] = 1.5 + y->values[i] / 8;
    rig_upload(r, y);
    t.args.a = 1e-7;
    t.args.b = 1 - 1e-9;
    RIG_DO(r, ct_blend(r->stream, &t.args));
    const double *found = rig_read(r, out);
    for (int64_t i = 0; i < t.args.count; i++)
        RIG_REQUIRE(r, fabs(found[i] - exact_blend(&t, i)) <= 0x1p-24 + 1e-12,
                    "out[%lld] is %.10g, not the float nearest to %.10g", (long long)i, found[i],
                    exact_blend(&t, i));
}

static void try_nan(rig *r, ct_blend_map map) {
    enum { COUNT = 21, POISONED = 3 };
    blend_trial t = make_trial(r, (blend_case){.count = COUNT, .map = map, .seed = 1}, OPERANDS);
    t.tensors[X]->values[POISONED] = NAN;
    rig_upload(r, t.tensors[X]);
    RIG_DO(r, ct_blend(r->stream, &t.args));
    const double *found = rig_read(r, t.tensors[OUT]);
    for (int i = 0; i < COUNT; i++)
        RIG_REQUIRE(r, !isnan(found[i]) == (i != POISONED), "out[%d] is %g", i, found[i]);
}

void check_blend(rig *r) {
    for (ct_blend_map map = CT_BLEND_PLAIN; map <= CT_BLEND_SQUARE; map++) {
        for (divisor by = NO_DIVISOR; by < DIVISORS; by++) {
            blend_case c = {.count = 77, .map = map, .divisor = by};
            try_blend(r, c, OPERANDS);
            c.has_y = c.has_rounded = true;
            try_blend(r, c, OPERANDS);
        }
        if (rig_next(r, "a NaN in x, with map %d", (int)map))
            try_nan(r, map);
    }
    blend_case full = {.count = 77, .divisor = VARIANCE, .has_y = true, .has_rounded = true};
    for (operand shifted = OUT; shifted < OPERANDS; shifted++)
        try_blend(r, full, shifted);
    for (full.written = X; full.written <= VARIANCES; full.written++)
        try_blend(r, full, OPERANDS);
    static const int64_t counts[] = {0, 1, 7, 256, 16411};
    full.written = Y;
    for (int i = 0; i < 2 * CT_COUNT(counts); i++) {
        full.count = counts[i / 2];
        full.seed = i % 2 ? 5 : 0;
        try_blend(r, full, OPERANDS);
    }
    if (r->dtype == CT_F32 && rig_next(r, "b = 1 - 1e-9"))
        try_slow_decay(r);
}

/* Every element starts alike, and moves by a quarter of a BF16 step. Returns them. */
static const double *nudge_alike(rig *r, int64_t count, double start, uint64_t seed) {
    tensor *y = filled(r, count, CT_BF16, start);
    RIG_KERNEL(r, blend, ct_blend_args, .count = count, .dtype = CT_BF16, .x = y->matrix.data,
               .y = y->matrix.data, .out = y->matrix.data, .a = 0x1p-9, .b = 1,
               .map = CT_BLEND_SIGN, .seed = seed);
    return rig_read(r, y);
}

/* Where both `a` and `b` have left their start must be `share` of the elements, to five deviations.
 */
static void expect_moved(rig *r, const char *name, const double *a, const double *b, int64_t count,
                         double share) {
    double moved = 0;
    for (int64_t i = 0; i < count; i++)
        moved += fabs(a[i]) != 1.5 && fabs(b[i]) != 1.5;
    moved /= (double)count;
    RIG_REQUIRE(r, fabs(moved - share) <= 5 * sqrt(share * (1 - share) / (double)count),
                "%s, %.4g of the elements round away from zero, not %.4g", name, moved, share);
}

void check_blend_rounding(rig *r) {
    enum { COUNT = 330000, FEWER = 40001 }; /* the first is work for several threads */
    r->dtype = CT_BF16;
    const double *first = nudge_alike(r, COUNT, 1.5, 7), *other = nudge_alike(r, FEWER, -1.5, 8);
    const double *nearest = nudge_alike(r, FEWER, 1.5, 0);
    expect_moved(r, "with seed 7", first, first, COUNT, 0.25);
    expect_moved(r, "below zero", other, other, FEWER, 0.25);
    expect_moved(r, "with seed 0", nearest, nearest, FEWER, 0);
    expect_moved(r, "with both seeds 7 and 8", first, other, FEWER, 0.0625);
    expect_moved(r, "with seed 7 one place after seed 8", first + 1, other, FEWER, 0.0625);
    for (int64_t lag = 1; lag <= 1 << 16; lag *= 2) {
        CT_SCOPED char *name = ct_format("in pairs %lld apart", (long long)lag);
        expect_moved(r, name, first, first + lag, COUNT - lag, 0.0625);
    }
    r->layout = RIG_UNALIGNED;
    const double *again = nudge_alike(r, FEWER, 1.5, 7);
    for (int i = 0; i < FEWER; i++)
        RIG_REQUIRE(r, first[i] == again[i], "element %d depends on more than seed and index", i);
}
