/* The gated delta rule's entry points, and what comes before its recurrence: the convolution, SiLU
 * and the scaling of q and k. These are bound by memory traffic. */
#include "delta.h"

#include <math.h>

static float *take(delta_job *job, char *workspace, int64_t floats) {
    float *taken = workspace ? (float *)(workspace + job->bytes) : NULL;
    job->bytes += ct_round_up(floats * (int64_t)sizeof(float), 256);
    return taken;
}

/* With no workspace, it only measures. */
static delta_job lay_out(int64_t rows, ct_delta_shape shape, bool backward, char *workspace) {
    int64_t keys = (int64_t)shape.key_heads * shape.key_size;
    int64_t values = (int64_t)shape.value_heads * shape.value_size, channels = 2 * keys + values;
    delta_job job = {.shape = shape,
                     .rows = rows,
                     .channels = channels,
                     .parts = cpu_parts(rows, rows * channels),
                     .first_channel = {0, keys, 2 * keys}};
    job.reaches = (reach *)take(&job, workspace, 2 * rows);
    job.taps = take(&job, workspace, shape.taps * channels);
    job.prepared = take(&job, workspace, rows * channels);
    if (!backward)
        return job;
    job.d_prepared = take(&job, workspace, rows * channels);
    job.states = take(&job, workspace, (rows / CHUNK + 1) * values * shape.key_size);
    job.d_decays = take(&job, workspace, rows * 2 * shape.value_heads);
    job.d_taps = take(&job, workspace, job.parts * channels * shape.taps);
    return job;
}

int64_t cpu_delta_workspace(int64_t rows, ct_delta_shape shape, bool backward) {
    return lay_out(rows, shape, backward, NULL).bytes;
}

/* ---- A head at a time ---- */

typedef struct head {
    int input;
    int64_t column, channel, size; /* the first in its input, and among all */
} head;

static int64_t head_count(const delta_job *job) {
    return 2 * job->shape.key_heads + job->shape.value_heads;
}

static head head_at(const delta_job *job, int64_t index) {
    int input = (int)ct_min(index / job->shape.key_heads, CT_DELTA_V);
    int64_t size = input == CT_DELTA_V ? job->shape.value_size : job->shape.key_size;
    int64_t column = (index - (int64_t)input * job->shape.key_heads) * size;
    return (head){input, column, job->first_channel[input] + column, size};
}

static span input_at(const delta_job *job, head h, int64_t row) {
    return span_at(job->args->operands.inputs[h.input], row, h.column);
}

static span channels_at(const delta_job *job, const float *matrix, head h, int64_t row) {
    return span_floats(matrix + row * job->channels + h.channel);
}

/* The taps that multiply the row so many before. */
static span taps_for(const delta_job *job, head h, int64_t back) {
    return channels_at(job, job->taps, h, job->shape.taps - 1 - back);
}

static void convolve(const simd_ops *simd, const delta_job *job, head h, int64_t row, float *sum) {
    span_zero(span_floats(sum), h.size);
    for (int64_t back = 0; back < job->shape.taps && back <= job->reaches[row].behind; back++)
        simd->add_product(sum, input_at(job, h, row - back), taps_for(job, h, back), h.size);
}

static float inverse_length(const simd_ops *simd, span x, int64_t size) {
    return 1 / sqrtf(simd->dot(x, x, size) + 1e-6F);
}

static float scale_of(head h) { return h.input == CT_DELTA_Q ? 1 / sqrtf((float)h.size) : 1; }

static void prepare_row(cpu_worker *worker, const void *argument, int64_t row) {
    const delta_job *job = argument;
    const simd_ops *simd = worker->simd;
    for (int64_t index = 0; index < head_count(job) && job->reaches[row].behind >= 0; index++) {
        head h = head_at(job, index);
        span x = channels_at(job, job->prepared, h, row);
        convolve(simd, job, h, row, x.data);
        simd->gate(&(gate_run){CT_SILU, .gate = x, .out = x}, h.size);
        if (h.input != CT_DELTA_V)
            simd->combine(x, x, scale_of(h) * inverse_length(simd, x, h.size), NO_SPAN, h.size);
    }
}

/* With y = scale * x / length: d_x = scale / length * (d_y - x dot(x, d_y) / length^2). */
static void prepare_row_backward(cpu_worker *worker, const void *argument, int64_t row) {
    const delta_job *job = argument;
    const simd_ops *simd = worker->simd;
    span convolved = span_floats(worker->scratch), x = span_from(convolved, LARGEST_HEAD);
    for (int64_t index = 0; index < head_count(job) && job->reaches[row].behind >= 0; index++) {
        head h = head_at(job, index);
        span d = channels_at(job, job->d_prepared, h, row);
        convolve(simd, job, h, row, convolved.data);
        if (h.input != CT_DELTA_V) {
            simd->gate(&(gate_run){CT_SILU, .gate = convolved, .out = x}, h.size);
            float inverse = inverse_length(simd, x, h.size);
            simd->combine(d, x, -simd->dot(x, d, h.size) * inverse * inverse, d, h.size);
            simd->combine(d, d, scale_of(h) * inverse, NO_SPAN, h.size);
        }
        simd->gate_backward(&(gate_run){CT_SILU, .gate = convolved, .d_out = d, .d_gate = d},
                            h.size);
    }
}

static void convolve_backward(cpu_worker *worker, const delta_job *job, head h, int64_t part) {
    const simd_ops *simd = worker->simd;
    int64_t taps = job->shape.taps;
    ct_range rows = ct_share(job->rows, job->parts, part);
    float *d_x = worker->scratch, *d_taps = d_x + h.size; /* [rows back, size] */
    span_zero(span_floats(d_taps), taps * h.size);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        span_zero(span_floats(d_x), h.size);
        for (int64_t on = 0; on < taps && on <= job->reaches[row].ahead; on++) {
            span d_later = channels_at(job, job->d_prepared, h, row + on);
            simd->add_product(d_x, d_later, taps_for(job, h, on), h.size);
            simd->add_product(d_taps + on * h.size, d_later, input_at(job, h, row), h.size);
        }
        simd->combine(span_at(job->args->gradients.inputs[h.input], row, h.column),
                      span_floats(d_x), 1, NO_SPAN, h.size);
    }
    float *stored = job->d_taps + (part * job->channels + h.channel) * taps;
    for (int64_t i = 0; i < h.size; i++)
        for (int64_t tap = 0; tap < taps; tap++)
            stored[i * taps + tap] = d_taps[(taps - 1 - tap) * h.size + i];
}

static void convolve_part_backward(cpu_worker *worker, const void *argument, int64_t index) {
    const delta_job *job = argument;
    convolve_backward(worker, job, head_at(job, index % head_count(job)), index / head_count(job));
}

/* ---- The whole call ---- */

static void find_reaches(const delta_job *job) {
    const ct_delta_args *args = job->args;
    for (int64_t row = 0; row < job->rows; row++)
        job->reaches[row] = (reach){-1, -1};
    for (const ct_range *run = args->runs; run < args->runs + args->run_count; run++)
        for (int64_t i = 0; i < run->count; i++)
            job->reaches[run->first + i] =
                (reach){(int32_t)(i + args->lead), (int32_t)(run->count - 1 - i)};
}

static void turn_taps(const delta_job *job) {
    for (int input = 0; input < CT_DELTA_CONVOLVED; input++) {
        ct_matrix taps = job->args->operands.taps[input];
        for (int64_t row = 0; row < taps.rows; row++)
            for (int64_t tap = 0; tap < taps.columns; tap++)
                job->taps[tap * job->channels + job->first_channel[input] + row] =
                    span_first(span_at(taps, row, tap));
    }
}

static ct_status prepare(cpu_device *device, const ct_delta_args *args, bool backward,
                         delta_job *job) {
    const ct_matrix *inputs = args->operands.inputs;
    int64_t rows = inputs[CT_DELTA_Q].rows;
    ct_delta_shape shape = {.key_heads = (int32_t)(inputs[CT_DELTA_K].columns / args->key_size),
                            .value_heads = (int32_t)inputs[CT_DELTA_A].columns,
                            .key_size = args->key_size,
                            .value_size = args->value_size,
                            .taps = args->operands.taps[0].columns};
    CT_TRY(cpu_status(device));
    CT_TRY(cpu_reserve(device, cpu_delta_workspace(rows, shape, backward)));
    if (!device->workspace)
        return ct_fail(CT_INVALID, "the delta rule was given no heads");
    *job = lay_out(rows, shape, backward, device->workspace);
    job->args = args;
    find_reaches(job);
    turn_taps(job);
    cpu_for(device, rows, 4 * rows * job->channels, prepare_row, job);
    return CT_OK;
}

static void scan(const cpu_device *device, const delta_job *job, cpu_body body) {
    int64_t work = job->rows * job->channels * job->shape.key_size / 8;
    cpu_for(device, job->args->run_count * job->shape.key_heads, work, body, job);
}

static void zero_rows_in_no_run(const delta_job *job, ct_matrix matrix) {
    for (int64_t row = 0; row < job->rows; row++)
        if (job->reaches[row].behind < 0)
            span_zero(span_at(matrix, row, 0), matrix.columns);
}

ct_status cpu_delta(void *self, void *stream, const ct_delta_args *args) {
    (void)stream;
    delta_job job;
    CT_TRY(prepare(self, args, false, &job));
    scan(self, &job, delta_scan);
    zero_rows_in_no_run(&job, args->out);
    return CT_OK;
}

static ct_status add_column_sums(void *self, void *stream, ct_matrix terms, ct_matrix gradient) {
    if (!gradient.data)
        return CT_OK;
    return cpu_column_sum(
        self, stream, CT_ARGS(ct_column_sum_args, .x = terms, .gradient = gradient, .scale = 1));
}

/* The parts are summed into the first of them, in fp32. */
static ct_status add_taps_gradients(void *self, void *stream, const delta_job *job) {
    int64_t taps = job->shape.taps;
    ct_matrix parts = ct_matrix_of(job->d_taps, job->parts, job->channels * taps, CT_F32);
    CT_TRY(add_column_sums(self, stream, ct_matrix_rows(parts, 1, job->parts - 1),
                           ct_matrix_rows(parts, 0, 1)));
    for (int input = 0; input < CT_DELTA_CONVOLVED; input++) {
        ct_matrix gradient = job->args->gradients.taps[input];
        ct_matrix sum = ct_matrix_of(job->d_taps + job->first_channel[input] * taps, gradient.rows,
                                     taps, CT_F32);
        if (gradient.data)
            cpu_combine_now(self, CT_ARGS(ct_combine_args, .x = sum, .addend = gradient,
                                          .out = gradient, .scale = 1));
    }
    return CT_OK;
}

ct_status cpu_delta_backward(void *self, void *stream, const ct_delta_args *args) {
    const ct_delta_operands *gradients = &args->gradients;
    delta_job job;
    CT_TRY(prepare(self, args, true, &job));
    if (!job.rows)
        return CT_OK;
    int64_t heads = job.shape.value_heads, work = 8 * job.rows * job.channels;
    ct_matrix d_decays = ct_matrix_of(job.d_decays, job.rows, 2 * heads, CT_F32);
    scan(self, &job, delta_scan_backward);
    zero_rows_in_no_run(&job, gradients->inputs[CT_DELTA_B]);
    zero_rows_in_no_run(&job, gradients->inputs[CT_DELTA_A]);
    zero_rows_in_no_run(&job, d_decays);
    cpu_for(self, job.rows, work, prepare_row_backward, &job);
    cpu_for(self, job.parts * head_count(&job), work, convolve_part_backward, &job);
    CT_TRY(add_column_sums(self, stream, ct_matrix_columns(d_decays, 0, heads), gradients->a_log));
    CT_TRY(add_column_sums(self, stream, ct_matrix_columns(d_decays, heads, heads),
                           gradients->dt_bias));
    return add_taps_gradients(self, stream, &job);
}
