/* The gated delta rule, against its definition: a row at a time, with no chunks. */
#include "conformance/device_rig.h"

#include <math.h>
#include <string.h>

enum { Q = CT_DELTA_Q, K = CT_DELTA_K, V = CT_DELTA_V, B = CT_DELTA_B, A = CT_DELTA_A };
enum { TAPS = CT_DELTA_INPUTS, A_LOG = TAPS + CT_DELTA_CONVOLVED, DT_BIAS, OPERANDS };

typedef struct oracle {
    const delta_case *c;
    int64_t run_count;
    tensor *given[OPERANDS], *found[OPERANDS], *out, *d_out;
    double *expected[OPERANDS], *expected_out;
    /* Shaped like q, k and v: after the convolution, and as the recurrence takes them. */
    double *convolved[CT_DELTA_CONVOLVED], *prepared[CT_DELTA_CONVOLVED];
    double *d_prepared[CT_DELTA_CONVOLVED];
} oracle;

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static int64_t width_of(const oracle *o, int input) { return o->given[input]->matrix.columns; }

/* ---- Before the recurrence ---- */

static void convolve(const oracle *o, int input, ct_range run) {
    int64_t width = width_of(o, input), taps = o->c->shape.taps;
    for (int64_t at = run.first * width; at < (run.first + run.count) * width; at++) {
        for (int64_t back = 0; back < taps && at / width - back >= run.first; back++)
            o->convolved[input][at] +=
                o->given[input]->values[at - back * width] *
                o->given[TAPS + input]->values[(at % width + 1) * taps - 1 - back];
        o->prepared[input][at] = silu(o->convolved[input][at]);
    }
}

static void convolve_backward(const oracle *o, int input, ct_range run) {
    int64_t width = width_of(o, input), taps = o->c->shape.taps;
    for (int64_t at = run.first * width; at < (run.first + run.count) * width; at++) {
        double x = o->convolved[input][at];
        double d = o->d_prepared[input][at] * sigmoid(x) * (1 + x * sigmoid(-x));
        for (int64_t back = 0; back < taps && at / width - back >= run.first; back++) {
            int64_t tap = (at % width + 1) * taps - 1 - back;
            o->expected[input][at - back * width] += d * o->given[TAPS + input]->values[tap];
            o->expected[TAPS + input][tap] +=
                !o->c->frozen * d * o->given[input]->values[at - back * width];
        }
    }
}

static double length_of(const double *convolved, int64_t size) {
    double squares = 1e-6;
    for (int64_t i = 0; i < size; i++)
        squares += silu(convolved[i]) * silu(convolved[i]);
    return sqrt(squares);
}

static void normalize(const oracle *o, int input) {
    int64_t size = o->c->shape.key_size;
    for (int64_t first = 0; first < count_of(o->given[input]); first += size) {
        double length = length_of(o->convolved[input] + first, size);
        for (int64_t at = first; at < first + size; at++)
            o->prepared[input][at] /= length * (input == Q ? sqrt((double)size) : 1);
    }
}

static void normalize_backward(const oracle *o, int input) {
    int64_t size = o->c->shape.key_size;
    for (int64_t first = 0; first < count_of(o->given[input]); first += size) {
        const double *x = o->convolved[input] + first;
        double *d = o->d_prepared[input] + first, length = length_of(x, size), along = 0;
        for (int64_t i = 0; i < size; i++)
            along += d[i] * silu(x[i]) / length;
        for (int64_t i = 0; i < size; i++)
            d[i] = (d[i] - along * silu(x[i]) / length) / length /
                   (input == Q ? sqrt((double)size) : 1);
    }
}

/* ---- The recurrence. A column of a head's state depends on no other. ---- */

typedef struct step {
    int64_t gate, key, value; /* places in b and a, in q and k, and in v */
    double beta, log_decay, decay_slope;
    double error; /* v - S^T k */
} step;

static step step_at(const oracle *o, int64_t row, int64_t column) {
    ct_delta_shape shape = o->c->shape;
    int64_t head = column / shape.value_size, gate = row * shape.value_heads + head;
    double a = o->given[A]->values[gate] + o->given[DT_BIAS]->values[head];
    double rate = exp(o->given[A_LOG]->values[head]);
    return (step){.gate = gate,
                  .key = gate / (shape.value_heads / shape.key_heads) * shape.key_size,
                  .value = row * width_of(o, V) + column,
                  .beta = sigmoid(o->given[B]->values[gate]),
                  .log_decay = -rate * log1p(exp(a)),
                  .decay_slope = -rate * sigmoid(a)};
}

static void step_forward(const oracle *o, step *s, const double *before, double *after) {
    const double *q = o->prepared[Q] + s->key, *k = o->prepared[K] + s->key;
    double decay = exp(s->log_decay);
    s->error = o->prepared[V][s->value];
    for (int64_t i = 0; i < o->c->shape.key_size; i++)
        s->error -= decay * before[i] * k[i];
    for (int64_t i = 0; i < o->c->shape.key_size; i++) {
        after[i] = decay * before[i] + s->beta * k[i] * s->error;
        o->expected_out[s->value] += after[i] * q[i];
    }
}

static void step_backward(const oracle *o, const step *s, const double *before, const double *after,
                          double *d_state) {
    const double *q = o->prepared[Q] + s->key, *k = o->prepared[K] + s->key;
    double decay = exp(s->log_decay), d_out = o->d_out->values[s->value], d_update = 0, d_log = 0;
    for (int64_t i = 0; i < o->c->shape.key_size; i++) {
        o->d_prepared[Q][s->key + i] += d_out * after[i];
        d_state[i] += d_out * q[i];
        d_update += d_state[i] * k[i];
    }
    double d_error = o->d_prepared[V][s->value] = s->beta * d_update;
    for (int64_t i = 0; i < o->c->shape.key_size; i++) {
        o->d_prepared[K][s->key + i] +=
            d_state[i] * s->beta * s->error - d_error * decay * before[i];
        d_state[i] = decay * (d_state[i] - d_error * k[i]);
        d_log += d_state[i] * before[i];
    }
    int64_t head = s->gate % o->c->shape.value_heads;
    o->expected[B][s->gate] += d_update * s->error * s->beta * (1 - s->beta);
    o->expected[A][s->gate] += d_log * s->decay_slope;
    o->expected[A_LOG][head] += !o->c->frozen * d_log * s->log_decay;
    o->expected[DT_BIAS][head] += !o->c->frozen * d_log * s->decay_slope;
}

static void recur(const oracle *o, ct_range run, int64_t column) {
    int64_t size = o->c->shape.key_size;
    CT_SCOPED double *states = ct_allocate((run.count + 2) * size, sizeof *states);
    CT_SCOPED step *steps = ct_allocate(run.count + 1, sizeof *steps);
    for (int64_t i = 0; i < run.count; i++) {
        steps[i] = step_at(o, run.first + i, column);
        step_forward(o, &steps[i], states + i * size, states + (i + 1) * size);
    }
    for (int64_t i = run.count - 1; i >= 0; i--)
        step_backward(o, &steps[i], states + i * size, states + (i + 1) * size,
                      states + (run.count + 1) * size);
}

static void compute_expected(const oracle *o) {
    const ct_range *runs = o->c->runs;
    for (int64_t i = 0; i < o->run_count * CT_DELTA_CONVOLVED; i++)
        convolve(o, (int)(i / o->run_count), runs[i % o->run_count]);
    normalize(o, Q);
    normalize(o, K);
    for (int64_t i = 0; i < o->run_count * width_of(o, V); i++)
        recur(o, runs[i % o->run_count], i / o->run_count);
    normalize_backward(o, Q);
    normalize_backward(o, K);
    for (int64_t i = 0; i < o->run_count * CT_DELTA_CONVOLVED; i++)
        convolve_backward(o, (int)(i / o->run_count), runs[i % o->run_count]);
}

/* ---- The checks ---- */

static oracle draw(rig *r, const delta_case *c) {
    ct_delta_shape s = c->shape;
    int64_t keys = (int64_t)s.key_heads * s.key_size,
            values = (int64_t)s.value_heads * s.value_size;
    const int64_t widths[] = {keys, keys, values, s.value_heads, s.value_heads};
    oracle o = {.c = c};
    while (o.run_count < CT_COUNT(c->runs) && c->runs[o.run_count].count)
        o.run_count++;
    for (int i = 0; i < OPERANDS; i++) {
        int64_t rows = i < TAPS ? c->rows : i < A_LOG ? widths[i - TAPS] : 1;
        int64_t columns = i < TAPS ? widths[i] : i < A_LOG ? s.taps : s.value_heads;
        o.given[i] = rig_tensor(r, rows, columns, r->dtype, i < TAPS ? 2 : 1);
        o.found[i] = i < TAPS ? rig_tensor(r, rows, columns, r->dtype, NAN)
                              : rig_tensor(r, rows, columns, s.taps % 2 ? r->dtype : CT_F32, 1);
        o.expected[i] = i < TAPS ? rig_doubles(r, rows * columns) : o.found[i]->values;
    }
    for (int64_t head = 0; head < s.value_heads; head++)
        o.given[A_LOG]->values[head] += c->log_rate;
    rig_upload(r, o.given[A_LOG]);
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++) {
        o.convolved[i] = rig_doubles(r, c->rows * widths[i]);
        o.prepared[i] = rig_doubles(r, c->rows * widths[i]);
        o.d_prepared[i] = rig_doubles(r, c->rows * widths[i]);
    }
    o.out = rig_tensor(r, c->rows, values, r->dtype, NAN);
    o.d_out = rig_tensor(r, c->rows, values, r->dtype, 1);
    o.expected_out = rig_doubles(r, c->rows * values);
    compute_expected(&o);
    return o;
}

static ct_delta_operands operands_of(tensor *const *all, bool with_weights) {
    ct_delta_operands operands = {0};
    for (int i = 0; i < CT_DELTA_INPUTS; i++)
        operands.inputs[i] = all[i]->matrix;
    if (!with_weights)
        return operands;
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++)
        operands.taps[i] = all[TAPS + i]->matrix;
    operands.a_log = all[A_LOG]->matrix;
    operands.dt_bias = all[DT_BIAS]->matrix;
    return operands;
}

/* The first run again, in three calls that hand on the state. */
static void try_in_parts(rig *r, const oracle *o, ct_delta_args args) {
    ct_range whole = o->c->runs[0];
    int64_t width = width_of(o, V), ends[] = {1, whole.count - 1, whole.count};
    args.state = rig_vector(r, width * args.key_size, CT_F32, 0)->matrix.data;
    args.run_count = 1;
    for (int i = 0; i < CT_COUNT(ends); args.lead = ends[i++]) {
        ct_range part = {whole.first + args.lead, ends[i] - args.lead};
        double *expected = rig_doubles(r, count_of(o->out));
        memcpy(expected + part.first * width, o->expected_out + part.first * width,
               (size_t)(part.count * width) * sizeof *expected);
        args.runs = &part;
        RIG_DO(r, ct_delta(r->stream, &args));
        rig_expect(r, "out, from a state", o->out, expected, SUMMED);
    }
}

void try_delta(rig *r, const delta_case *c) {
    static const char *const names[] = {"d_q",     "d_k",        "d_v",        "d_b",
                                        "d_a",     "q's d_taps", "k's d_taps", "v's d_taps",
                                        "d_a_log", "d_dt_bias"};
    oracle o = draw(r, c);
    ct_delta_args args = {.size = sizeof args,
                          .operands = operands_of(o.given, true),
                          .key_size = c->shape.key_size,
                          .value_size = c->shape.value_size,
                          .runs = c->runs,
                          .run_count = o.run_count,
                          .out = o.out->matrix};
    RIG_DO(r, ct_delta(r->stream, &args));
    rig_expect(r, "out", o.out, o.expected_out, SUMMED);
    if (c->in_parts)
        try_in_parts(r, &o, args);
    args.out = (ct_matrix){0};
    args.d_out = o.d_out->matrix;
    args.gradients = operands_of(o.found, !c->frozen);
    RIG_DO(r, ct_delta_backward(r->stream, &args));
    for (int i = 0; i < OPERANDS; i++)
        rig_expect(r, names[i], o.found[i], o.expected[i], SUMMED);
}

/* Slow decay shows any leak from one run to the next. The fastest underflows within a few rows. */
void check_delta(rig *r) {
    static const delta_case cases[] = {
        {0, {1, 1, 4, 4, 4}},
        {3, {1, 2, 8, 8, 4}},
        {5, {1, 1, 3, 5, 1}, {{0, 5}}, .in_parts = true},
        {200, {2, 4, 16, 8, 4}, {{0, 130}, {130, 1}, {131, 2}, {134, 64}}, -5, .in_parts = true},
        {150, {1, 3, 10, 18, 3}, {{2, 65}, {67, 80}}, -2, .frozen = true},
        {90, {2, 2, 24, 24, CT_DELTA_MOST_TAPS}, {{0, 90}}, 3},
        {70, {1, 2, 128, 128, 4}, {{0, 70}}, -4},
        {66, {1, 1, 256, 256, 2}, {{0, 66}}, -3},
    };
    for (const delta_case *c = cases; c < cases + CT_COUNT(cases); c++)
        if (rig_next(r, "%lld rows, %d value heads of %d by %d", (long long)c->rows,
                     c->shape.value_heads, c->shape.key_size, c->shape.value_size))
            try_delta(r, c);
}
