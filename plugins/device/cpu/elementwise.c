/* Kernels that pass once over their rows: sums and casts, RoPE, SwiGLU and other gates. */
#include "cpu.h"

#include <string.h>

enum { PIECE = 16384, STRIP = 256 };

/* Rows are cut into pieces, since a flat buffer comes as a single row. */
static void combine_piece(cpu_worker *worker, const void *job, int64_t index) {
    const ct_combine_args *args = job;
    int64_t pieces = ct_divide_up(args->out.columns, PIECE);
    int64_t row = index / pieces, column = index % pieces * PIECE;
    int64_t count = ct_min(PIECE, args->out.columns - column);
    span out = span_at(args->out, row, column), x = span_at(args->x, row, column);
    if (args->scale == 1 && !args->addend.data && out.bf16 == x.bf16)
        memmove(out.data, x.data, (size_t)(count * ct_dtype_size(args->x.dtype)));
    else
        worker->simd->combine(out, x, args->scale, span_at(args->addend, row, column), count);
}

static bool is_dense(ct_matrix matrix) { return !matrix.data || matrix.stride == matrix.columns; }

void cpu_combine_now(const cpu_device *device, const ct_combine_args *args) {
    ct_combine_args job = *args;
    int64_t count = job.out.rows * job.out.columns;
    if (is_dense(job.x) && is_dense(job.addend) && is_dense(job.out))
        job.out = ct_matrix_of(job.out.data, 1, count, job.out.dtype);
    cpu_for(device, job.out.rows * ct_divide_up(job.out.columns, PIECE), count, combine_piece,
            &job);
}

static void sum_strip(cpu_worker *worker, const void *job, int64_t index) {
    const ct_column_sum_args *args = job;
    int64_t column = index * STRIP, count = ct_min(STRIP, args->x.columns - column);
    float sums[STRIP] = {0};
    span sum = span_floats(sums), gradient = span_at(args->gradient, 0, column);
    for (int64_t row = 0; row < args->x.rows; row++)
        worker->simd->combine(sum, span_at(args->x, row, column), 1, sum, count);
    worker->simd->combine(gradient, sum, args->scale, gradient, count);
}

ct_status cpu_column_sum(void *self, void *stream, const ct_column_sum_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    cpu_for(self, ct_divide_up(args->x.columns, STRIP), args->x.rows * args->x.columns, sum_strip,
            args);
    return CT_OK;
}

static void rope_row(cpu_worker *worker, const void *job, int64_t row) {
    const ct_partial_rope_args *heads = job;
    const ct_rope_args *args = heads->rope;
    const float *table = span_at(args->table, args->positions[row], 0).data;
    for (int64_t column = 0; column < args->x.columns; column += heads->head_size)
        worker->simd->rotate(span_at(args->x, row, column), table, args->inverse ? -1 : 1,
                             args->table.columns / 2);
}

ct_status cpu_partial_rope(void *self, void *stream, const ct_partial_rope_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    ct_matrix x = args->rope->x;
    cpu_for(self, x.rows, x.rows * x.columns, rope_row, args);
    return CT_OK;
}

ct_status cpu_rope(void *self, void *stream, const ct_rope_args *args) {
    return cpu_partial_rope(
        self, stream,
        CT_ARGS(ct_partial_rope_args, .rope = args, .head_size = args->table.columns));
}

typedef struct swiglu_job {
    const ct_swiglu_args *args;
    float (*loop)(span gate, span up, span out, int64_t count);
} swiglu_job;

static void swiglu_row(cpu_worker *worker, const void *argument, int64_t row) {
    const swiglu_job *job = argument;
    const ct_swiglu_args *args = job->args;
    int64_t width = args->out.columns;
    cpu_raise(worker, job->loop(span_at(args->gate_up, row, 0), span_at(args->gate_up, row, width),
                                span_at(args->out, row, 0), width));
}

static ct_status run_swiglu(const cpu_device *device, swiglu_job job) {
    CT_TRY(cpu_status(device));
    ct_matrix gate_up = job.args->gate_up;
    float largest = cpu_for(device, gate_up.rows, gate_up.rows * gate_up.columns, swiglu_row, &job);
    if (job.args->largest)
        *job.args->largest = largest;
    return CT_OK;
}

ct_status cpu_swiglu(void *self, void *stream, const ct_swiglu_args *args) {
    (void)stream;
    const cpu_device *device = self;
    return run_swiglu(device, (swiglu_job){args, device->simd->swiglu});
}

ct_status cpu_swiglu_backward(void *self, void *stream, const ct_swiglu_args *args) {
    (void)stream;
    const cpu_device *device = self;
    return run_swiglu(device, (swiglu_job){args, device->simd->swiglu_backward});
}

static gate_run gate_run_of(const ct_gate_args *args, int64_t row) {
    return (gate_run){.activation = args->activation,
                      .gate = span_at(args->gate, row, 0),
                      .x = span_at(args->x, row, 0),
                      .out = span_at(args->out, row, 0),
                      .d_out = span_at(args->d_out, row, 0),
                      .d_gate = span_at(args->d_gate, row, 0),
                      .d_x = span_at(args->d_x, row, 0)};
}

/* For a gate of one column. */
static float row_factor(const simd_ops *simd, const gate_run *run) {
    float factor = 0;
    simd->gate(&(gate_run){run->activation, run->gate, .out = span_floats(&factor)}, 1);
    return factor;
}

static void gate_row(cpu_worker *worker, const void *job, int64_t row) {
    const ct_gate_args *args = job;
    const simd_ops *simd = worker->simd;
    gate_run run = gate_run_of(args, row);
    if (args->gate.columns == args->x.columns)
        simd->gate(&run, args->x.columns);
    else
        simd->combine(run.out, run.x, row_factor(simd, &run), NO_SPAN, args->x.columns);
}

static void gate_backward_row(cpu_worker *worker, const void *job, int64_t row) {
    const ct_gate_args *args = job;
    const simd_ops *simd = worker->simd;
    gate_run run = gate_run_of(args, row);
    if (args->gate.columns == args->x.columns) {
        simd->gate_backward(&run, args->x.columns);
        return;
    }
    float d_factor = simd->dot(run.d_out, run.x, args->x.columns);
    simd->combine(run.d_x, run.d_out, row_factor(simd, &run), NO_SPAN, args->x.columns);
    run.x = NO_SPAN;
    run.d_out = span_floats(&d_factor);
    simd->gate_backward(&run, 1);
}

ct_status cpu_gate(void *self, void *stream, const ct_gate_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    cpu_for(self, args->x.rows, 2 * args->x.rows * args->x.columns, gate_row, args);
    return CT_OK;
}

ct_status cpu_gate_backward(void *self, void *stream, const ct_gate_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    cpu_for(self, args->x.rows, 2 * args->x.rows * args->x.columns, gate_backward_row, args);
    return CT_OK;
}
