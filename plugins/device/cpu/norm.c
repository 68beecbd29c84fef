/* RMSNorm, fused with the residual sum before it. */
#include "cpu.h"

#include <math.h>
#include <string.h>

typedef struct norm_job {
    const ct_norm_args *args;
    float weight_offset;
} norm_job;

static void norm_row(cpu_worker *worker, const void *argument, int64_t row) {
    const norm_job *job = argument;
    const ct_norm_args *args = job->args;
    const simd_ops *simd = worker->simd;
    int64_t width = args->weight.columns, runs = args->x.columns / width;
    span input = span_at(args->x, row, 0);
    if (args->branch.data) {
        span sum = span_at(args->sum, row, 0);
        simd->combine(sum, input, 1, span_at(args->branch, row, 0), args->x.columns);
        input = sum;
    }
    for (int64_t run = 0; run < runs; run++) {
        span x = span_from(input, run * width);
        float inverse_rms = 1 / sqrtf(simd->dot(x, x, width) / (float)width + args->epsilon);
        args->inverse_rms[row * runs + run] = inverse_rms;
        cpu_raise(worker, simd->normalize(span_at(args->out, row, run * width), x,
                                          span_at(args->weight, 0, 0), job->weight_offset,
                                          inverse_rms, width));
    }
}

static ct_status norm(void *self, const ct_norm_args *args, float weight_offset) {
    CT_TRY(cpu_status(self));
    int64_t rows = args->x.columns > 0 ? args->x.rows : 0;
    float largest =
        cpu_for(self, rows, rows * args->x.columns, norm_row, &(norm_job){args, weight_offset});
    if (args->largest)
        *args->largest = largest;
    return CT_OK;
}

ct_status cpu_norm(void *self, void *stream, const ct_norm_args *args) {
    (void)stream;
    return norm(self, args, 0);
}

ct_status cpu_centered_norm(void *self, void *stream, const ct_norm_args *args) {
    (void)stream;
    return norm(self, args, 1);
}

typedef struct gradient_job {
    const ct_norm_backward_args *args;
    int64_t parts;
    float *d_weights; /* [parts, width] */
    float weight_offset;
} gradient_job;

int64_t cpu_norm_workspace(int64_t width) { return MOST_PARTS * width * (int64_t)sizeof(float); }

static void backward_part(cpu_worker *worker, const void *argument, int64_t part) {
    const gradient_job *job = argument;
    const ct_norm_backward_args *args = job->args;
    int64_t width = args->weight.columns, runs = args->x.columns / width;
    ct_range rows = ct_share(args->x.rows, job->parts, part);
    float *d_weight = job->d_weights + part * width;
    memset(d_weight, 0, (size_t)width * sizeof(float));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        for (int64_t run = 0; run < runs; run++) {
            norm_gradient_run one = {
                .x = span_at(args->x, row, run * width),
                .weight = span_at(args->weight, 0, 0),
                .d_out = span_at(args->d_out, row, run * width),
                .d_residual = span_at(args->d_residual, row, run * width),
                .d_x = span_at(args->d_x, row, run * width),
                .inverse_rms = args->inverse_rms[row * runs + run],
                .weight_offset = job->weight_offset,
                .d_weight = d_weight,
            };
            worker->simd->normalize_backward(&one, width);
        }
}

static ct_status norm_backward(cpu_device *device, void *stream, const ct_norm_backward_args *args,
                               float weight_offset) {
    int64_t width = args->weight.columns, work = args->x.rows * args->x.columns;
    CT_TRY(cpu_status(device));
    if (work == 0)
        return CT_OK;
    CT_TRY(cpu_reserve(device, cpu_norm_workspace(width)));
    gradient_job job = {args, cpu_parts(args->x.rows, work), device->workspace, weight_offset};
    cpu_for(device, job.parts, work, backward_part, &job);
    if (!args->d_weight.data)
        return CT_OK;
    return cpu_column_sum(device, stream,
                          CT_ARGS(ct_column_sum_args,
                                  .x = ct_matrix_of(job.d_weights, job.parts, width, CT_F32),
                                  .gradient = args->d_weight, .scale = 1));
}

ct_status cpu_norm_backward(void *self, void *stream, const ct_norm_backward_args *args) {
    return norm_backward(self, stream, args, 0);
}

ct_status cpu_centered_norm_backward(void *self, void *stream, const ct_norm_backward_args *args) {
    return norm_backward(self, stream, args, 1);
}
