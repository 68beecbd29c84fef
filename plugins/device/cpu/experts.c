/* The kernels of a mixture of experts; lib/experts/waves.h has their contracts. */
#include "cpu.h"

#include "lib/experts/waves.h"

enum { STRIP = SCRATCH_FLOATS / 2 }; /* of a row, at a time in a thread's scratch */

typedef struct rows_job {
    const experts_wave *wave;
    ct_matrix from, to;
} rows_job;

static int64_t pair_count(const experts_wave *wave) { return wave->starts[wave->args.held.count]; }

/* The wave's rows that hold these sorted pairs. */
static ct_range in_wave(const experts_wave *wave, int64_t first, int64_t end) {
    return ct_range_overlap((ct_range){first - wave->first, end - first},
                            (ct_range){0, wave->args.kept.rows});
}

static void for_pairs(const cpu_device *device, cpu_body body, rows_job job) {
    int64_t rows = in_wave(job.wave, 0, pair_count(job.wave)).count;
    cpu_for(device, rows, rows * job.to.columns, body, &job);
}

static ct_status sort(void *device, const experts_wave *wave, int64_t *pairs) {
    (void)device;
    const ct_experts_args *args = &wave->args;
    int64_t choices = args->x.rows * args->count;
    int32_t *starts = wave->starts;
    memset(starts, 0, (size_t)(args->held.count + 1) * sizeof *starts);
    /* At first, each pair's place is among its own expert's. */
    for (int64_t i = 0; i < choices; i++) {
        int64_t e = args->choices[i] - args->held.first;
        wave->places[i] = e >= 0 && e < args->held.count ? starts[e + 1]++ : -1;
    }
    for (int64_t e = 0; e < args->held.count; e++)
        starts[e + 1] += starts[e];
    for (int32_t i = 0; i < choices; i++) {
        if (wave->places[i] < 0)
            continue;
        wave->places[i] += starts[args->choices[i] - args->held.first];
        wave->pairs[wave->places[i]] = i;
    }
    span_zero(span_floats(args->d_shares), choices);
    *pairs = pair_count(wave);
    return CT_OK;
}

static void gather_row(cpu_worker *worker, const void *argument, int64_t row) {
    (void)worker;
    const rows_job *job = argument;
    int64_t source = job->wave->pairs[job->wave->first + row] / job->wave->args.count;
    int64_t size = ct_dtype_size(job->to.dtype);
    memcpy((char *)job->to.data + row * job->to.stride * size,
           (const char *)job->from.data + source * job->from.stride * size,
           (size_t)(job->to.columns * size));
}

static ct_status gather(void *device, const experts_wave *wave, ct_matrix from, ct_matrix to) {
    for_pairs(device, gather_row, (rows_job){wave, from, to});
    return CT_OK;
}

static ct_gemm_args gemm_of(grouped_gemm all, int64_t experts, int64_t expert, ct_range rows) {
    bool adds = all.form == GROUPED_WEIGHT;
    ct_matrix bank = adds ? all.out : all.b;
    ct_matrix own = ct_matrix_rows(bank, expert * (bank.rows / experts), bank.rows / experts);
    ct_matrix routed = ct_matrix_rows(adds ? all.b : all.out, rows.first, rows.count);
    return (ct_gemm_args){.size = sizeof(ct_gemm_args),
                          .a = ct_matrix_rows(all.a, rows.first, rows.count),
                          .b = adds ? routed : own,
                          .transpose_a = adds,
                          .transpose_b = all.form == GROUPED_FORWARD,
                          .out = adds ? own : routed,
                          .addend = adds ? own : (ct_matrix){0},
                          .scale = 1};
}

static ct_status multiply(void *device, const experts_wave *wave, grouped_gemm gemm) {
    int64_t experts = wave->args.held.count, count = 0;
    CT_SCOPED ct_gemm_args *each = ct_allocate(experts, sizeof *each);
    for (int64_t e = 0; e < experts; e++) {
        ct_range rows = in_wave(wave, wave->starts[e], wave->starts[e + 1]);
        if (rows.count)
            each[count++] = gemm_of(gemm, experts, e, rows);
    }
    cpu_gemm_many(device, each, count);
    return CT_OK;
}

static void activate_row(cpu_worker *worker, const void *argument, int64_t row) {
    const rows_job *job = argument;
    const ct_experts_args *args = &job->wave->args;
    const simd_ops *simd = worker->simd;
    int64_t width = job->to.columns, pair = job->wave->pairs[job->wave->first + row];
    float weight = args->scale * args->shares[pair];
    span plain = span_floats(worker->scratch), d_plain = span_floats(worker->scratch + STRIP);
    for (int64_t column = 0; column < width; column += STRIP) {
        int64_t count = ct_min(STRIP, width - column);
        span gate = span_at(args->kept, row, column), up = span_from(gate, width);
        span activated = span_at(job->to, row, column);
        simd->swiglu(gate, up, plain, count);
        if (job->wave->backward) {
            args->d_shares[pair] += args->scale * simd->dot(activated, plain, count);
            simd->combine(d_plain, activated, weight, NO_SPAN, count);
            simd->swiglu_backward(gate, up, d_plain, count);
        }
        simd->combine(activated, plain, weight, NO_SPAN, count);
    }
}

static ct_status activate(void *device, const experts_wave *wave, ct_matrix activated) {
    for_pairs(device, activate_row, (rows_job){wave, .to = activated});
    return CT_OK;
}

static void scatter_row(cpu_worker *worker, const void *argument, int64_t row) {
    const rows_job *job = argument;
    const experts_wave *wave = job->wave;
    const int32_t *places = wave->places + row * wave->args.count;
    int64_t first = wave->first, end = first + job->from.rows;
    bool adds = wave->backward ? first > 0 : pair_count(wave) > end;
    span sum = span_floats(worker->scratch);
    for (int64_t column = 0; column < job->to.columns; column += STRIP) {
        int64_t count = ct_min(STRIP, job->to.columns - column);
        span_zero(sum, count);
        for (int32_t j = 0; j < wave->args.count; j++)
            if (places[j] >= first && places[j] < end)
                worker->simd->combine(sum, span_at(job->from, places[j] - first, column), 1, sum,
                                      count);
        span to = span_at(job->to, row, column);
        worker->simd->combine(to, sum, 1, adds ? to : NO_SPAN, count);
    }
}

static ct_status scatter(void *device, const experts_wave *wave, ct_matrix from, ct_matrix to) {
    cpu_for(device, to.rows, to.rows * to.columns * wave->args.count, scatter_row,
            &(rows_job){wave, from, to});
    return CT_OK;
}

static ct_status run(cpu_device *device, const ct_experts_args *args, bool backward) {
    static const experts_kernels kernels = {sort, gather, multiply, activate, scatter};
    CT_TRY(cpu_status(device));
    CT_TRY(cpu_reserve(device, experts_scratch_bytes(args)));
    return experts_run(&kernels, device, args, backward, device->workspace);
}

ct_status cpu_experts(void *self, void *stream, const ct_experts_args *args) {
    (void)stream;
    return run(self, args, false);
}

ct_status cpu_experts_backward(void *self, void *stream, const ct_experts_args *args) {
    (void)stream;
    return run(self, args, true);
}
