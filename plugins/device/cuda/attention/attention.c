/* Sorts a call's segments by their mask, and gives each sort to cuDNN or to the built-in kernel. No
 * two segments share a row, so the sorts are independent. */
#include "fused.h"

#include <math.h>

/* The least run that holds every query row, or key row, that no kernel will write. */
static ct_range idle_rows(const ct_attention_args *args, bool keys) {
    int64_t rows = keys ? args->k.rows : args->q.rows, first = rows, end = 0, next = 0;
    for (int32_t i = 0; i <= args->segment_count; i++) {
        ct_range run = {rows, 0};
        if (i < args->segment_count) {
            const ct_segment *segment = &args->segments[i];
            if (!segment->query_count)
                continue;
            run = keys ? (ct_range){segment->key_row, segment->key_count}
                       : (ct_range){segment->query_row, segment->query_count};
        }
        if (run.first > next) {
            first = ct_min(first, next);
            end = run.first;
        }
        next = run.first + run.count;
    }
    return (ct_range){first, ct_max(0, end - first)};
}

static ct_status fill_rows(const gpu *device, cudaStream_t stream, ct_matrix matrix, ct_range rows,
                           float value) {
    return gpu_check(device,
                     launch_fill(stream, ct_matrix_rows(matrix, rows.first, rows.count), value),
                     "attention");
}

static ct_status clear_idle_rows(const gpu *device, cudaStream_t stream,
                                 const ct_attention_args *args, bool backward) {
    ct_range queries = idle_rows(args, false), keys = idle_rows(args, true);
    if (backward) {
        CT_TRY(fill_rows(device, stream, args->d_q, queries, 0));
        CT_TRY(fill_rows(device, stream, args->d_k, keys, 0));
        return fill_rows(device, stream, args->d_v, keys, 0);
    }
    ct_matrix statistics =
        ct_matrix_of(args->log_sum_exp, args->q.rows, args->q.columns / args->head_size, CT_F32);
    CT_TRY(fill_rows(device, stream, args->out, queries, 0));
    return fill_rows(device, stream, statistics, queries, -INFINITY);
}

static int64_t table_bytes(int64_t segments) {
    return ct_round_up(segments * (int64_t)sizeof(ct_segment), 256);
}

static int64_t builtin_scratch_bytes(int64_t segments, int64_t rows, int64_t heads) {
    return table_bytes(segments) + rows * heads * (int64_t)sizeof(float);
}

static ct_status run_builtin(gpu *device, cudaStream_t stream, attention_job job, bool backward) {
    int32_t count = job.args.segment_count;
    CT_TRY(gpu_reserve(device, builtin_scratch_bytes(count, job.args.q.rows, job.heads)));
    float *row_terms = (float *)((char *)device->scratch + table_bytes(count));
    job.segments = device->scratch;
    cudaError_t error = launch_upload_segments(stream, device->scratch, job.args.segments, count);
    if (error == cudaSuccess)
        error = backward ? launch_attention_backward(stream, device->limits, &job, row_terms)
                         : launch_attention(stream, device->limits, &job);
    return gpu_check(device, error, "attention");
}

/* A shifted or cut segment counts as half its rectangle. */
static work work_of(const attention_job *job, attention_mask kind, bool backward, bool fused) {
    static const char *const names[2][2] = {
        {"attention, built-in", "attention, cuDNN"},
        {"attention backward, built-in", "attention backward, cuDNN"}};
    double pairs = 0, window = job->args.window;
    for (int32_t i = 0; i < job->args.segment_count; i++) {
        double queries = job->args.segments[i].query_count, keys = job->args.segments[i].key_count;
        double hidden = kind == CAUSAL && window > 0 ? fmax(0, keys - window) : 0;
        pairs += kind == UNMASKED ? queries * keys : (queries * keys - hidden * hidden) / 2;
    }
    return (work){names[backward][fused], 0,
                  (backward ? 10 : 4) * pairs * (double)job->args.q.columns};
}

static ct_status attend(gpu *device, cudaStream_t stream, ct_attention_args args, bool backward) {
    CT_SCOPED ct_segment *visible = ct_allocate(args.segment_count + 1, sizeof *visible);
    CT_SCOPED ct_segment *chosen = ct_allocate(args.segment_count + 1, sizeof *chosen);
    for (int32_t i = 0; i < args.segment_count; i++)
        visible[i] = visible_part(args.segments[i], args.window);
    args.segments = visible;
    if (!args.accumulate)
        CT_TRY(clear_idle_rows(device, stream, &args, backward));
    for (attention_mask kind = CAUSAL; kind < MASKS; kind++) {
        attention_job job = job_of(&args, kind, chosen);
        if (!job.args.segment_count || !job.heads)
            continue;
        bool fused = false;
        profile_begin(device->profile, stream);
        ct_status status = fused_attend(device, stream, &job, kind, backward, &fused);
        if (status == CT_OK && !fused)
            status = run_builtin(device, stream, job, backward);
        profile_end(device->profile, stream, work_of(&job, kind, backward, fused));
        CT_TRY(status);
    }
    return CT_OK;
}

ct_status gpu_attention(void *self, void *stream, const ct_attention_args *args) {
    return attend(self, stream, *args, false);
}

ct_status gpu_attention_backward(void *self, void *stream, const ct_attention_args *args) {
    return attend(self, stream, *args, true);
}

int64_t attention_scratch_bytes(const ct_workload *workload) {
    return ct_max(builtin_scratch_bytes(workload->rows, workload->rows, workload->heads),
                  fused_scratch_bytes(workload));
}
