/* Some experts' term of a mixture, and its gradients, in one wave and in many. */
#include "conformance/device_rig.h"

#include <math.h>

typedef struct experts_case {
    int32_t rows, hidden, width, experts, count;
    ct_range held;
    int32_t wave;
    bool collapsed; /* every row chooses the first that are held */
    bool frozen;
} experts_case;

/* The outputs' `values` become what is expected. */
typedef struct mixture {
    experts_case c;
    tensor *x, *choices, *shares, *gate_up, *down, *d_y;
    tensor *y, *d_x, *d_shares, *d_gate_up, *d_down;
} mixture;

static const float SCALE = 0.75F;

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Adds what one unit of an expert's width gives a pair. */
static void add_unit(const mixture *m, int64_t pair, int64_t expert, int64_t unit) {
    int64_t hidden = m->c.hidden, width = m->c.width, row = pair / m->c.count * hidden;
    int64_t gate_at = (2 * expert * width + unit) * hidden, up_at = gate_at + width * hidden;
    const double *x = m->x->values + row, *weights = m->gate_up->values;
    double gate = dot(x, weights + gate_at, hidden), up = dot(x, weights + up_at, hidden);
    double open = 1 / (1 + exp(-gate)), activated = gate * open * up;
    double share = SCALE * m->shares->values[pair], trains = !m->c.frozen, d_activated = 0;
    for (int64_t i = 0; i < hidden; i++) {
        int64_t at = (expert * hidden + i) * width + unit;
        m->y->values[row + i] += share * activated * m->down->values[at];
        m->d_down->values[at] += trains * share * activated * m->d_y->values[row + i];
        d_activated += m->d_y->values[row + i] * m->down->values[at];
    }
    m->d_shares->values[pair] += SCALE * d_activated * activated;
    double d_gate = share * d_activated * up * open * (1 + gate * (1 - open));
    double d_up = share * d_activated * gate * open;
    for (int64_t i = 0; i < hidden; i++) {
        m->d_x->values[row + i] += d_gate * weights[gate_at + i] + d_up * weights[up_at + i];
        m->d_gate_up->values[gate_at + i] += trains * d_gate * x[i];
        m->d_gate_up->values[up_at + i] += trains * d_up * x[i];
    }
}

/* NaN on the device, and zeros to add the expected values to. */
static tensor *output(rig *r, int64_t rows, int64_t columns, ct_dtype dtype) {
    tensor *t = rig_tensor(r, rows, columns, dtype, NAN);
    t->values = rig_doubles(r, rows * columns);
    return t;
}

static mixture draw(rig *r, experts_case c) {
    int64_t pairs = (int64_t)c.rows * c.count, held = c.held.count;
    mixture m = {.c = c, .x = rig_tensor(r, c.rows, c.hidden, r->dtype, 1)};
    m.choices = rig_vector(r, pairs, CT_I32, 0);
    for (int64_t row = 0; row < c.rows; row++) {
        int64_t first = c.collapsed ? c.held.first : rig_below(r, c.experts);
        for (int64_t j = 0; j < c.count; j++)
            m.choices->values[row * c.count + j] =
                row % 7 == 5 ? -1 : (double)((first + j) % c.experts);
    }
    rig_upload(r, m.choices);
    m.shares = rig_vector(r, pairs, CT_F32, 1);
    m.gate_up = rig_tensor(r, 2 * held * c.width, c.hidden, r->dtype, 3 / sqrt(c.hidden));
    m.down = rig_tensor(r, held * c.hidden, c.width, r->dtype, 3 / sqrt(c.width));
    m.d_y = rig_tensor(r, c.rows, c.hidden, r->dtype, 1);
    m.y = output(r, c.rows, c.hidden, r->dtype);
    m.d_x = output(r, c.rows, c.hidden, r->dtype);
    m.d_shares = output(r, 1, pairs, CT_F32);
    m.d_gate_up = rig_tensor(r, 2 * held * c.width, c.hidden, CT_F32, 1);
    m.d_down = rig_tensor(r, held * c.hidden, c.width, c.count % 2 ? r->dtype : CT_F32, 1);
    for (int64_t pair = 0; pair < pairs; pair++) {
        int64_t expert = (int64_t)m.choices->values[pair] - c.held.first;
        for (int64_t unit = 0; unit < c.width && expert >= 0 && expert < held; unit++)
            add_unit(&m, pair, expert, unit);
    }
    return m;
}

static void try_experts(rig *r, experts_case c) {
    mixture m = draw(r, c);
    ct_experts_args args = {.size = sizeof args,
                            .x = m.x->matrix,
                            .choices = m.choices->matrix.data,
                            .shares = m.shares->matrix.data,
                            .count = c.count,
                            .held = c.held,
                            .gate_up = m.gate_up->matrix,
                            .down = m.down->matrix,
                            .kept =
                                rig_tensor(r, c.wave, 2 * (int64_t)c.width, r->dtype, NAN)->matrix,
                            .scale = SCALE,
                            .y = m.y->matrix};
    /* In BF16, gate and up, the activation and each expert's result are all rounded on the way. */
    double tolerance = r->dtype == CT_BF16 ? 0x1p-6 : SUMMED;
    RIG_DO(r, ct_experts(r->stream, &args));
    rig_expect(r, "y", m.y, m.y->values, tolerance);
    args.y = (ct_matrix){0};
    if (c.collapsed) { /* as when the forward pass is run again, just to fill `kept` */
        args.kept = rig_tensor(r, c.wave, 2 * (int64_t)c.width, r->dtype, NAN)->matrix;
        RIG_DO(r, ct_experts(r->stream, &args));
    }
    args.d_y = m.d_y->matrix;
    args.d_x = m.d_x->matrix;
    args.d_shares = m.d_shares->matrix.data;
    if (!c.frozen) {
        args.d_gate_up = m.d_gate_up->matrix;
        args.d_down = m.d_down->matrix;
    }
    RIG_DO(r, ct_experts_backward(r->stream, &args));
    const tensor *gradients[] = {m.d_x, m.d_shares, m.d_gate_up, m.d_down};
    static const char *const names[] = {"d_x", "d_shares", "d_gate_up", "d_down"};
    for (int i = 0; i < CT_COUNT(gradients); i++)
        rig_expect(r, names[i], gradients[i], gradients[i]->values, tolerance);
}

void check_experts(rig *r) {
    static const experts_case cases[] = {
        {0, 8, 8, 4, 2, {0, 4}, 1},
        {3, 5, 3, 1, 1, {0, 1}, 3},
        {2, 8, 8, 40, 1, {37, 2}, 2}, /* probably no pair at all */
        {20, 16, 24, 8, 2, {0, 8}, 40},
        {21, 11, 6, 7, 3, {2, 3}, 16, .frozen = true},
        {30, 24, 8, 12, 4, {4, 3}, 28, .collapsed = true},
        {170, 136, 72, 3, 2, {1, 2}, 250, .collapsed = true},
    };
    for (const experts_case *c = cases; c < cases + CT_COUNT(cases); c++)
        if (rig_next(r, "%d rows of %d, %lld experts of width %d, waves of %d", c->rows, c->hidden,
                     (long long)c->held.count, c->width, c->wave))
            try_experts(r, *c);
}
