/* An activation times another matrix. Its gradient is held to finite differences. */
#include "conformance/device_rig.h"

#include <math.h>

typedef struct gate_case {
    int64_t rows, columns;
    double spread; /* of the gates; at 120, e^x overflows */
    bool one_column;
    enum { APART, OVER_INPUTS, OVER_D_OUT } place;
} gate_case;

static double activate(ct_activation activation, double x) {
    if (activation == CT_GELU_TANH)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return (activation == CT_SILU ? x : 1) / (1 + exp(-x));
}

static void try_gate(rig *r, gate_case c, ct_activation activation) {
    const double nudge = 1e-5;
    int64_t width = c.one_column ? 1 : c.columns;
    tensor *gate = rig_tensor(r, c.rows, width, r->dtype, c.spread);
    tensor *x = rig_tensor(r, c.rows, c.columns, r->dtype, 2);
    tensor *d_out = rig_tensor(r, c.rows, c.columns, r->dtype, 1);
    tensor *out = c.place == OVER_INPUTS ? x : rig_tensor(r, c.rows, c.columns, r->dtype, NAN);
    tensor *d_gate = c.place == OVER_INPUTS ? gate : rig_tensor(r, c.rows, width, r->dtype, NAN);
    tensor *d_x = c.place == OVER_D_OUT ? d_out : out;
    double *gated = rig_doubles(r, count_of(x)), *for_x = rig_doubles(r, count_of(x));
    double *for_gate = rig_doubles(r, count_of(gate));
    for (int64_t i = 0; i < count_of(x); i++) {
        int64_t at = c.one_column ? i / c.columns : i;
        double g = gate->values[at];
        double rise = activate(activation, g + nudge) - activate(activation, g - nudge);
        gated[i] = activate(activation, g) * x->values[i];
        for_x[i] = activate(activation, g) * d_out->values[i];
        for_gate[at] += rise / (2 * nudge) * x->values[i] * d_out->values[i];
    }
    RIG_KERNEL(r, gate, ct_gate_args, .activation = activation, .gate = gate->matrix,
               .x = x->matrix, .out = out->matrix);
    rig_expect(r, "out", out, gated, SUMMED);
    rig_upload(r, x);
    RIG_KERNEL(r, gate_backward, ct_gate_args, .activation = activation, .gate = gate->matrix,
               .x = x->matrix, .d_out = d_out->matrix, .d_gate = d_gate->matrix,
               .d_x = d_x->matrix);
    rig_expect(r, "d_gate", d_gate, for_gate, SUMMED);
    rig_expect(r, "d_x", d_x, for_x, SUMMED);
}

void check_gate(rig *r) {
    static const gate_case cases[] = {{0, 8, 4},
                                      {1, 1, 4},
                                      {7, 13, 120},
                                      {33, 64, 4, .place = OVER_INPUTS},
                                      {5, 1160, 4, .place = OVER_D_OUT},
                                      {9, 21, 4, .one_column = true, .place = OVER_INPUTS},
                                      {37, 512, 4, .one_column = true, .place = OVER_D_OUT}};
    for (const gate_case *c = cases; c < cases + CT_COUNT(cases); c++)
        for (ct_activation activation = CT_SILU; activation <= CT_SIGMOID; activation++)
            if (rig_next(r, "%lld rows of %lld, activation %d", (long long)c->rows,
                         (long long)c->columns, activation))
                try_gate(r, *c, activation);
}
