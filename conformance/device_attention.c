/* Attention against a float64 oracle that follows kernels.h word for word. */
#include "conformance/device_rig.h"

#include <math.h>
#include <string.h>

enum { MOST_SEGMENTS = 6 };

typedef struct attention_case {
    const char *name;
    int query_rows, key_rows, heads, kv_heads, head_size, window;
    int segment_count;
    ct_segment segments[MOST_SEGMENTS];
    float sharpness; /* multiplies the scores; 0 means 1 */
} attention_case;

/* clang-format off */
#define SELF(row, count) {row, count, 0, row, count, 0}
static const attention_case cases[] = {
    {"one row", 1, 1, 1, 1, 2, 0, 1, {SELF(0, 1)}},
    {"no rows", 0, 0, 2, 1, 8, 0, 0},
    {"no segments", 5, 7, 2, 1, 8, 0, 0},
    {"no keys at all", 5, 0, 2, 1, 8, 0, 1, {{0, 5, 0, 0, 0, 0}}},
    {"no queries at all", 0, 5, 2, 1, 8, 0, 1, {{0, 0, 9, 0, 5, 0}}},
    {"odd sizes", 37, 37, 3, 3, 6, 0, 1, {SELF(0, 37)}},
    {"ragged, with rows between and after", 150, 150, 4, 2, 16, 0, 5,
     {SELF(0, 1), SELF(1, 65), SELF(66, 0), SELF(70, 63), SELF(133, 9)}},
    {"packed", 256, 256, 2, 1, 64, 0, 4, {SELF(0, 100), SELF(100, 3), SELF(103, 129), SELF(232, 16)}},
    {"a batch", 256, 256, 12, 4, 32, 0, 2, {SELF(0, 128), SELF(128, 128)}},
    {"heads of 8", 64, 64, 4, 1, 8, 0, 2, {SELF(0, 32), SELF(32, 32)}},
    {"heads of 64", 256, 256, 2, 2, 64, 0, 1, {SELF(0, 256)}},
    {"heads of 80", 70, 70, 2, 1, 80, 0, 1, {SELF(0, 70)}},
    {"heads of 128", 128, 128, 2, 1, 128, 0, 1, {SELF(0, 128)}},
    {"heads of 256", 67, 67, 1, 1, 256, 0, 1, {SELF(0, 67)}},
    {"a window of 1", 70, 70, 2, 1, 8, 1, 1, {SELF(0, 70)}},
    {"a window of 7", 140, 140, 2, 1, 16, 7, 2, {SELF(0, 135), SELF(135, 5)}},
    {"a window of 128", 256, 256, 2, 1, 64, 128, 1, {SELF(0, 256)}},
    {"a window past the end", 32, 32, 2, 1, 16, INT32_MAX, 1, {SELF(0, 32)}},
    {"keys all earlier", 64, 128, 2, 1, 64, 0, 1, {{0, 64, 192, 0, 128, 0}}},
    {"keys that end with the queries", 64, 128, 2, 1, 64, 0, 1, {{0, 64, 64, 0, 128, 0}}},
    {"keys all later", 32, 32, 2, 1, 32, 0, 1, {{0, 32, 0, 0, 32, 32}}},
    {"unequal and empty runs", 120, 170, 4, 2, 16, 0, 6,
     {{0, 20, 5, 2, 70, 0}, {20, 0, 0, 72, 9, 0}, {22, 7, 3, 81, 0, 0}, {29, 70, 0, 81, 11, 30},
      {99, 1, 131070, 92, 66, 131010}, {100, 18, 40, 160, 8, 36}}},
    {"a window that leaves the keys behind", 100, 90, 2, 2, 32, 24, 2,
     {{0, 80, 60, 0, 70, 3}, {80, 20, 500, 70, 20, 0}}},
    {"sharply peaked scores", 160, 160, 2, 1, 64, 0, 1, {SELF(0, 160)}, 40},
};
/* clang-format on */

typedef struct problem {
    const attention_case *c;
    tensor *q, *k, *v, *d_out;
    tensor *out, *log_sum_exp; /* their values are the oracle's */
    float scale;
    double *d_q, *d_k, *d_v;
    double *scores; /* of one query */
} problem;

/* One query of one head, and the keys that it sees. */
typedef struct query {
    int64_t index, at;      /* in log_sum_exp; in q and out */
    int64_t key_at, stride; /* of its first key, in k and v */
    int64_t keys;
} query;

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, double factor, const double *from, int count) {
    for (int i = 0; i < count; i++)
        to[i] += factor * from[i];
}

/* Visits each query that sees a key, with its scores in place. */
static void for_each_query(problem *p, void (*visit)(problem *p, query one)) {
    const attention_case *c = p->c;
    for (const ct_segment *s = c->segments; s < c->segments + c->segment_count; s++)
        for (int i = 0; i < s->query_count * c->heads; i++) {
            int64_t index = (int64_t)s->query_row * c->heads + i;
            query one = {index, index * c->head_size, 0, (int64_t)c->kv_heads * c->head_size};
            int64_t column = i % c->heads / (c->heads / c->kv_heads) * c->head_size;
            for (int key = 0; key < s->key_count; key++) {
                int distance = s->query_position + i / c->heads - (s->key_position + key);
                if (distance < 0 || (c->window && distance >= c->window))
                    continue;
                int64_t at = (s->key_row + key) * one.stride + column;
                one.key_at = one.keys ? one.key_at : at;
                p->scores[one.keys++] =
                    p->scale * dot(p->q->values + one.at, p->k->values + at, c->head_size);
            }
            if (one.keys)
                visit(p, one);
        }
}

static void attend(problem *p, query one) {
    double sum = 0; /* no score here is large enough to overflow float64 */
    for (int64_t key = 0; key < one.keys; key++)
        sum += exp(p->scores[key]);
    p->log_sum_exp->values[one.index] = log(sum);
    for (int64_t key = 0; key < one.keys; key++)
        add_scaled(p->out->values + one.at, exp(p->scores[key]) / sum,
                   p->v->values + one.key_at + key * one.stride, p->c->head_size);
}

static void attend_backward(problem *p, query one) {
    int size = p->c->head_size;
    const double *d_out = p->d_out->values + one.at;
    double row_term = dot(d_out, p->out->values + one.at, size);
    for (int64_t key = 0, at = one.key_at; key < one.keys; key++, at += one.stride) {
        double probability = exp(p->scores[key] - p->log_sum_exp->values[one.index]);
        double d_score = p->scale * probability * (dot(d_out, p->v->values + at, size) - row_term);
        add_scaled(p->d_q + one.at, d_score, p->k->values + at, size);
        add_scaled(p->d_k + at, d_score, p->q->values + one.at, size);
        add_scaled(p->d_v + at, probability, d_out, size);
    }
}

static void solve_forward(problem *p) {
    memset(p->out->values, 0, (size_t)count_of(p->out) * sizeof(double));
    for (int64_t i = 0; i < count_of(p->log_sum_exp); i++)
        p->log_sum_exp->values[i] = -INFINITY;
    for_each_query(p, attend);
}

static tensor *like(rig *r, const tensor *t, ct_dtype dtype, double spread) {
    return rig_tensor(r, t->matrix.rows, t->matrix.columns, dtype, spread);
}

static problem pose(rig *r, const attention_case *c) {
    problem p = {c, .scale = (c->sharpness ? c->sharpness : 1) / sqrtf((float)c->head_size)};
    p.q = rig_tensor(r, c->query_rows, (int64_t)c->heads * c->head_size, r->dtype, 2);
    p.k = rig_tensor(r, c->key_rows, (int64_t)c->kv_heads * c->head_size, r->dtype, 2);
    p.v = like(r, p.k, r->dtype, 1);
    p.d_out = like(r, p.q, r->dtype, 1);
    p.out = like(r, p.q, r->dtype, NAN);
    p.log_sum_exp = rig_vector(r, (int64_t)c->query_rows * c->heads, CT_F32, NAN);
    p.scores = rig_doubles(r, c->key_rows);
    p.d_q = rig_doubles(r, count_of(p.q));
    p.d_k = rig_doubles(r, count_of(p.k));
    p.d_v = rig_doubles(r, count_of(p.v));
    solve_forward(&p);
    return p;
}

static ct_attention_args arguments(const problem *p) {
    return (ct_attention_args){sizeof(ct_attention_args),
                               p->q->matrix,
                               p->out->matrix,
                               p->k->matrix,
                               p->v->matrix,
                               p->log_sum_exp->matrix.data,
                               p->c->segments,
                               p->c->segment_count,
                               p->c->head_size,
                               p->c->window,
                               p->scale,
                               .d_out = p->d_out->matrix};
}

/* One layout tells the device what is coming, and the others must work unannounced. */
static void maybe_prepare(rig *r, const attention_case *c, bool accumulates) {
    int rows = (int)ct_max(c->query_rows, c->key_rows);
    if (r->layout == RIG_STRIDED && rows > 0)
        RIG_DO(r, ct_device_prepare(r->device,
                                    CT_ARGS(ct_workload, .dtype = r->dtype, .rows = rows,
                                            .sequence = rows, .hidden = c->heads * c->head_size,
                                            .heads = c->heads, .kv_heads = c->kv_heads,
                                            .head_size = c->head_size,
                                            .accumulates_attention = accumulates)));
}

/* A score's error grows with its size, and becomes a probability's relative error. BF16 attention
 * may also round probabilities and their gradients before it multiplies them. Inputs are of the
 * order of 1, so results that are smaller have cancelled. */
static void expect(rig *r, const problem *p, const char *name, const tensor *t,
                   const double *expected) {
    double tolerance = SUMMED * fmax(1, p->c->sharpness / 4) + (r->dtype == CT_BF16 ? 0x1p-7 : 0);
    rig_expect_within(r, name, t, expected,
                      tolerance * fmax(1, rig_largest(expected, count_of(t))));
}

/* Makes the oracle's forward result the backward pass's input. */
static void solve_backward(rig *r, problem *p) {
    rig_upload(r, p->out);
    rig_upload(r, p->log_sum_exp);
    for_each_query(p, attend_backward);
}

static void try_attention(rig *r, const attention_case *c) {
    maybe_prepare(r, c, false);
    problem p = pose(r, c);
    ct_attention_args args = arguments(&p);
    RIG_DO(r, ct_attention(r->stream, &args));
    expect(r, &p, "out", p.out, p.out->values);
    rig_expect(r, "log_sum_exp", p.log_sum_exp, p.log_sum_exp->values, SUMMED);

    solve_backward(r, &p);
    tensor *d_q = like(r, p.q, r->dtype, NAN), *d_k = like(r, p.k, r->dtype, NAN);
    tensor *d_v = like(r, p.v, r->dtype, NAN);
    args.d_q = d_q->matrix, args.d_k = d_k->matrix, args.d_v = d_v->matrix;
    RIG_DO(r, ct_attention_backward(r->stream, &args));
    expect(r, &p, "d_q", d_q, p.d_q);
    expect(r, &p, "d_k", d_k, p.d_k);
    expect(r, &p, "d_v", d_v, p.d_v);
}

void check_attention(rig *r) {
    for (int i = 0; i < CT_COUNT(cases) && rig_next(r, "%s", cases[i].name); i++)
        try_attention(r, &cases[i]);
}

/* Runs a kernel on each half of every segment's keys, the later half first, as a ring would. */
static void in_two_parts(rig *r, ct_attention_args args,
                         ct_status (*kernel)(ct_stream *stream, const ct_attention_args *args)) {
    const ct_segment *whole = args.segments;
    ct_segment parts[MOST_SEGMENTS];
    args.segments = parts;
    args.accumulate = true;
    for (int part = 1; part >= 0; part--) {
        for (int i = 0; i < args.segment_count; i++) {
            ct_range keys = ct_share(whole[i].key_count, 2, part);
            parts[i] = whole[i];
            parts[i].key_row += (int32_t)keys.first;
            parts[i].key_position += (int32_t)keys.first;
            parts[i].key_count = (int32_t)keys.count;
        }
        RIG_DO(r, kernel(r->stream, &args));
        memset(parts, 0, sizeof parts); /* they must have been read by now */
    }
}

static void expect_added(rig *r, const problem *p, const char *name, tensor *t,
                         const double *added) {
    for (int64_t i = 0; i < count_of(t); i++)
        t->values[i] += added[i];
    expect(r, p, name, t, t->values);
}

/* The accumulators start with other keys' results in some rows, and with none in the rest. */
static void try_forward_in_parts(rig *r, const problem *p) {
    int size = p->c->head_size;
    tensor *out = like(r, p->q, CT_F32, 1), *weights = like(r, p->log_sum_exp, CT_F32, 3);
    for (int64_t i = 0; i < count_of(weights); i++)
        if (i / p->c->heads % 3) {
            weights->values[i] = -INFINITY;
            memset(out->values + i * size, 0, (size_t)size * sizeof(double));
        }
    rig_upload(r, out);
    rig_upload(r, weights);
    ct_attention_args args = arguments(p);
    args.out = out->matrix;
    args.log_sum_exp = weights->matrix.data;
    in_two_parts(r, args, ct_attention);
    for (int64_t i = 0; i < count_of(weights); i++) {
        double before = exp(weights->values[i]), now = exp(p->log_sum_exp->values[i]);
        for (int64_t at = i * size; now > 0 && at < (i + 1) * size; at++)
            out->values[at] =
                (before * out->values[at] + now * p->out->values[at]) / (before + now);
        weights->values[i] = log(before + now);
    }
    expect(r, p, "out", out, out->values);
    rig_expect(r, "log_sum_exp", weights, weights->values, SUMMED);
}

static void try_backward_in_parts(rig *r, problem *p) {
    solve_backward(r, p);
    tensor *d_q = like(r, p->q, CT_F32, 1), *d_k = like(r, p->k, CT_F32, 1);
    tensor *d_v = like(r, p->v, CT_F32, 1);
    ct_attention_args args = arguments(p);
    args.d_q = d_q->matrix, args.d_k = d_k->matrix, args.d_v = d_v->matrix;
    in_two_parts(r, args, ct_attention_backward);
    expect_added(r, p, "d_q", d_q, p->d_q);
    expect_added(r, p, "d_k", d_k, p->d_k);
    expect_added(r, p, "d_v", d_v, p->d_v);
}

void check_attention_in_parts(rig *r) {
    for (int i = 0; i < CT_COUNT(cases) && rig_next(r, "%s", cases[i].name); i++) {
        maybe_prepare(r, &cases[i], true);
        problem p = pose(r, &cases[i]);
        try_forward_in_parts(r, &p);
        try_backward_in_parts(r, &p);
    }
}

/* The slope of dot(d_out, out) along each element of an input. */
static double *differences(rig *r, problem *p, tensor *input) {
    const double nudge = 1e-5;
    double *slopes = rig_doubles(r, count_of(input));
    for (int64_t i = 0; i < count_of(input); i++) {
        double value = input->values[i];
        for (int sign = -1; sign <= 1; sign += 2) {
            input->values[i] = value + sign * nudge;
            solve_forward(p);
            slopes[i] +=
                dot(p->d_out->values, p->out->values, (int)count_of(p->out)) / (2 * sign * nudge);
        }
        input->values[i] = value;
    }
    return slopes;
}

/* The device's own forward result feeds its backward pass, and no formula for the gradient is
 * taken on trust. */
void check_attention_differences(rig *r) {
    static const attention_case c = {"", 14, 14, 4, 2, 8, 6, 2, {SELF(0, 9), {9, 4, 2, 9, 5, 0}}};
    problem p = pose(r, &c);
    tensor *d_q = like(r, p.q, CT_F32, NAN), *d_k = like(r, p.k, CT_F32, NAN);
    tensor *d_v = like(r, p.v, CT_F32, NAN);
    ct_attention_args args = arguments(&p);
    args.d_q = d_q->matrix, args.d_k = d_k->matrix, args.d_v = d_v->matrix;
    RIG_DO(r, ct_attention(r->stream, &args));
    RIG_DO(r, ct_attention_backward(r->stream, &args));
    expect(r, &p, "d_q", d_q, differences(r, &p, p.q));
    expect(r, &p, "d_k", d_k, differences(r, &p, p.k));
    expect(r, &p, "d_v", d_v, differences(r, &p, p.v));
}
