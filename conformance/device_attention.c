/* Attention against a float64 oracle that follows kernels.h word for word. */
#include "conformance/device_attention.h"
#include "conformance/device_rig.h"

#include <math.h>
#include <string.h>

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

/* Gives the first element of every head one value. */
static void set_first_elements(rig *r, tensor *t, int head_size, double value) {
    for (int64_t i = 0; i < count_of(t); i += head_size)
        t->values[i] = value;
    rig_upload(r, t);
}

static problem pose(rig *r, const attention_case *c) {
    problem p = {c, .scale = (c->sharpness ? c->sharpness : 1) / sqrtf((float)c->head_size)};
    p.q = rig_tensor(r, c->query_rows, (int64_t)c->heads * c->head_size, r->dtype, 2);
    p.k = rig_tensor(r, c->key_rows, (int64_t)c->kv_heads * c->head_size, r->dtype, 2);
    if (c->low_scores) {
        set_first_elements(r, p.q, c->head_size, 50 / p.scale);
        set_first_elements(r, p.k, c->head_size, -2);
    }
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

/* A score's error grows with its size, and becomes a probability's relative error. BF16 attention
 * may also round probabilities and their gradients before it multiplies them. Inputs are of the
 * order of 1, so results that are smaller have cancelled. */
static void expect(rig *r, const problem *p, const char *name, const tensor *t,
                   const double *expected) {
    double sharpness = p->c->low_scores ? 40 : p->c->sharpness; /* with scores as large */
    double tolerance = SUMMED * fmax(1, sharpness / 4) + (r->dtype == CT_BF16 ? 0x1p-7 : 0);
    rig_expect_within(r, name, t, expected,
                      tolerance * fmax(1, rig_largest(expected, count_of(t))));
}

/* Makes the oracle's forward result the backward pass's input. */
static void solve_backward(rig *r, problem *p) {
    rig_upload(r, p->out);
    rig_upload(r, p->log_sum_exp);
    for_each_query(p, attend_backward);
}

static void try_forward(rig *r, const problem *p) {
    ct_attention_args args = arguments(p);
    RIG_DO(r, ct_attention(r->stream, &args));
    expect(r, p, "out", p->out, p->out->values);
    rig_expect(r, "log_sum_exp", p->log_sum_exp, p->log_sum_exp->values, SUMMED);
}

static void try_backward(rig *r, problem *p) {
    solve_backward(r, p);
    tensor *d_q = like(r, p->q, r->dtype, NAN), *d_k = like(r, p->k, r->dtype, NAN);
    tensor *d_v = like(r, p->v, r->dtype, NAN);
    ct_attention_args args = arguments(p);
    args.d_q = d_q->matrix, args.d_k = d_k->matrix, args.d_v = d_v->matrix;
    RIG_DO(r, ct_attention_backward(r->stream, &args));
    expect(r, p, "d_q", d_q, p->d_q);
    expect(r, p, "d_k", d_k, p->d_k);
    expect(r, p, "d_v", d_v, p->d_v);
}

/* Runs a kernel on each share of every segment's keys, the latest first, as a ring would. */
static void in_parts(rig *r, ct_attention_args args, int count,
                     ct_status (*kernel)(ct_stream *stream, const ct_attention_args *args)) {
    const ct_segment *whole = args.segments;
    ct_segment parts[MOST_SEGMENTS];
    args.segments = parts;
    args.accumulate = true;
    for (int part = count - 1; part >= 0; part--) {
        for (int i = 0; i < args.segment_count; i++) {
            ct_range keys = ct_share(whole[i].key_count, count, part);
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
static void try_forward_in_parts(rig *r, const problem *p, int parts) {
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
    in_parts(r, args, parts, ct_attention);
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

static void try_backward_in_parts(rig *r, problem *p, int parts) {
    solve_backward(r, p);
    tensor *d_q = like(r, p->q, CT_F32, 1), *d_k = like(r, p->k, CT_F32, 1);
    tensor *d_v = like(r, p->v, CT_F32, 1);
    ct_attention_args args = arguments(p);
    args.d_q = d_q->matrix, args.d_k = d_k->matrix, args.d_v = d_v->matrix;
    in_parts(r, args, parts, ct_attention_backward);
    expect_added(r, p, "d_q", d_q, p->d_q);
    expect_added(r, p, "d_k", d_k, p->d_k);
    expect_added(r, p, "d_v", d_v, p->d_v);
}

void try_attention(rig *r, const attention_case *c, attention_calls calls) {
    problem p = pose(r, c);
    if (calls.forward && calls.parts)
        try_forward_in_parts(r, &p, calls.parts);
    else if (calls.forward)
        try_forward(r, &p);
    if (calls.backward && calls.parts)
        try_backward_in_parts(r, &p, calls.parts);
    else if (calls.backward)
        try_backward(r, &p);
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
