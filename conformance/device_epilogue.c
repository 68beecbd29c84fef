/* GEMMs that go straight on into another kernel. Their operands are small whole numbers, so the
 * product is exact in any order and type, and only the epilogue rounds. */
#include "conformance/device_rig.h"

#include <math.h>

#define SCALE 0.125

static tensor *whole_numbers(rig *r, int64_t rows, int64_t columns, ct_dtype dtype) {
    tensor *t = rig_tensor(r, rows, columns, dtype, 0);
    for (int64_t i = 0; i < count_of(t); i++)
        t->values[i] = (double)(rig_below(r, 3) - 1);
    rig_upload(r, t);
    return t;
}

static const float *on_device(rig *r, double value) {
    tensor *t = rig_vector(r, 1, CT_F32, 0);
    t->values[0] = value;
    rig_upload(r, t);
    return t->matrix.data;
}

/* Fills in a GEMM into `out`, and returns its result. */
static double *prepare_gemm(rig *r, epilogue_case c, const tensor *out, ct_gemm_args *gemm) {
    bool forward = c.kind != CT_THEN_SWIGLU_BACKWARD, transposed = forward || c.fp8;
    int64_t columns = out->matrix.columns;
    ct_dtype dtype = c.fp8 ? CT_E4M3 : r->dtype;
    tensor *a = whole_numbers(r, c.rows, c.terms, dtype);
    tensor *b = transposed ? whole_numbers(r, columns, c.terms, dtype)
                           : whole_numbers(r, c.terms, columns, dtype);
    tensor *bias = c.bias ? whole_numbers(r, 1, columns, r->dtype) : NULL;
    *gemm = (ct_gemm_args){.size = sizeof *gemm,
                           .a = a->matrix,
                           .b = b->matrix,
                           .transpose_b = transposed,
                           .out = out->matrix,
                           .bias = matrix_or_none(bias),
                           .scale = SCALE,
                           .a_scale = c.fp8 ? on_device(r, 4) : NULL,
                           .b_scale = c.fp8 ? on_device(r, 0.5) : NULL};
    double *result = rig_doubles(r, count_of(out));
    int64_t column_step = transposed ? c.terms : 1, term_step = transposed ? 1 : columns;
    for (int64_t i = 0; i < count_of(out); i++) {
        const double *row = a->values + i / columns * c.terms;
        const double *column = b->values + i % columns * column_step;
        double sum = 0;
        for (int64_t term = 0; term < c.terms; term++)
            sum += row[term] * column[term * term_step];
        result[i] = SCALE * ((c.fp8 ? 2 : 1) * sum + (bias ? bias->values[i % columns] : 0));
    }
    return result;
}

static void try_then_rope(rig *r, epilogue_case c) {
    enum { POSITIONS = 50 };
    int64_t size = c.head_size, half = size / 2, rotated = c.columns - (c.extras ? size : 0);
    tensor *out = rig_tensor(r, c.rows, c.columns, r->dtype, NAN);
    tensor *table = rig_tensor(r, POSITIONS, size, CT_F32, 1);
    tensor *positions = rig_vector(r, c.rows, CT_I32, 0);
    ct_gemm_args gemm;
    double *expected = prepare_gemm(r, c, out, &gemm);
    for (int64_t row = 0; row < c.rows; row++) {
        int64_t position = rig_below(r, POSITIONS);
        positions->values[row] = (double)position;
        for (int64_t pair = 0; pair < rotated / 2; pair++) {
            const double *angle = table->values + position * size + pair % half;
            double *x = expected + row * c.columns + pair / half * size + pair % half, low = x[0];
            x[0] = low * angle[0] - x[half] * angle[half];
            x[half] = x[half] * angle[0] + low * angle[half];
        }
    }
    rig_upload(r, positions);
    ct_rope_args rope = {sizeof rope, ct_matrix_columns(out->matrix, 0, rotated), table->matrix,
                         positions->matrix.data};
    RIG_DO(r, ct_gemm_then(r->stream, &gemm, CT_ARGS(ct_epilogue, .kind = c.kind, .rope = &rope)));
    rig_expect(r, "out", out, expected, TIGHT);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double *activate(rig *r, epilogue_case c, const double *gate_up) {
    double *result = rig_doubles(r, c.rows * c.columns);
    for (int64_t i = 0; i < c.rows * c.columns; i++) {
        const double *gate = gate_up + i + i / c.columns * c.columns;
        result[i] = *gate * sigmoid(*gate) * gate[c.columns];
    }
    return result;
}

static void try_then_swiglu(rig *r, epilogue_case c) {
    tensor *gate_up = rig_tensor(r, c.rows, 2 * c.columns, r->dtype, NAN);
    tensor *out = rig_tensor(r, c.rows, c.columns, r->dtype, NAN);
    tensor *largest = rig_vector(r, 1, CT_F32, 1e9);
    ct_gemm_args gemm;
    const double *product = prepare_gemm(r, c, gate_up, &gemm);
    ct_swiglu_args swiglu = {sizeof swiglu, gate_up->matrix, out->matrix,
                             c.extras ? largest->matrix.data : NULL};
    RIG_DO(r,
           ct_gemm_then(r->stream, &gemm, CT_ARGS(ct_epilogue, .kind = c.kind, .swiglu = &swiglu)));
    rig_expect_within(r, "gate_up", gate_up, product, 0);
    rig_expect(r, "out", out, activate(r, c, product), SUMMED);
    if (c.extras)
        rig_expect_largest(r, largest, out);
}

static void try_then_swiglu_backward(rig *r, epilogue_case c) {
    tensor *gate_up = rig_tensor(r, c.rows, 2 * c.columns, r->dtype, 4);
    tensor *out = rig_tensor(r, c.rows, c.columns, r->dtype, NAN);
    tensor *activated = c.extras ? rig_tensor(r, c.rows, c.columns, r->dtype, NAN) : NULL;
    ct_gemm_args gemm;
    const double *d_out = prepare_gemm(r, c, out, &gemm);
    double *gradient = rig_doubles(r, count_of(gate_up));
    for (int64_t i = 0; i < count_of(out); i++) {
        int64_t at = i + i / c.columns * c.columns;
        double gate = gate_up->values[at], up = gate_up->values[at + c.columns];
        gradient[at] = d_out[i] * up * sigmoid(gate) * (1 + gate * sigmoid(-gate));
        gradient[at + c.columns] = d_out[i] * gate * sigmoid(gate);
    }
    ct_swiglu_args swiglu = {sizeof swiglu, gate_up->matrix, out->matrix};
    RIG_DO(r, ct_gemm_then(r->stream, &gemm,
                           CT_ARGS(ct_epilogue, .kind = c.kind, .swiglu = &swiglu,
                                   .activated = matrix_or_none(activated))));
    rig_expect(r, "gate_up's gradient", gate_up, gradient, SUMMED);
    if (activated)
        rig_expect(r, "activated", activated, activate(r, c, gate_up->values), SUMMED);
}

void try_epilogue(rig *r, epilogue_case c) {
    static const char *const names[] = {"rope", "swiglu", "swiglu's gradient"};
    if (!rig_next(r, "%s on [%lld, %lld] of %lld terms, FP8 %d, bias %d, extras %d", names[c.kind],
                  (long long)c.rows, (long long)c.columns, (long long)c.terms, c.fp8, c.bias,
                  c.extras))
        return;
    if (c.kind == CT_THEN_ROPE)
        try_then_rope(r, c);
    else if (c.kind == CT_THEN_SWIGLU)
        try_then_swiglu(r, c);
    else
        try_then_swiglu_backward(r, c);
}

void check_epilogues(rig *r) {
    static const epilogue_case shapes[] = {
        {.rows = 0, .columns = 16, .terms = 16, .head_size = 16},
        {.rows = 1, .columns = 6, .terms = 3, .head_size = 2},
        {.rows = 5, .columns = 160, .terms = 16, .head_size = 80},
        {.rows = 48, .columns = 48, .terms = 32, .head_size = 16},
        {.rows = 144, .columns = 384, .terms = 80, .head_size = 128},
    };
    for (int i = 0; i < CT_COUNT(shapes); i++)
        for (int form = 0; form < 9; form++) {
            epilogue_case c = shapes[i];
            c.kind = (ct_epilogue_kind)(form / 3);
            c.extras = form % 3 > 0;
            c.bias = (form + i) % 2 && (c.kind == CT_THEN_ROPE || i < 3);
            c.fp8 = form % 3 == 2 && r->info->fp8;
            try_epilogue(r, c);
        }
}
