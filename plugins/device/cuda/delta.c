/* The slots for the gated delta rule: its scratch, and the order of its kernels. */
#include "kernels/launch_delta.h"

#include "gpu.h"

typedef struct arena {
    char *memory; /* NULL only measures */
    int64_t bytes;
} arena;

static void *take(arena *from, int64_t count, size_t size) {
    void *taken = from->memory ? from->memory + from->bytes : NULL;
    from->bytes += ct_round_up(count * (int64_t)size, 256);
    return taken;
}

static float *take_floats(arena *from, int64_t count) { return take(from, count, sizeof(float)); }

static delta_job job_for(int64_t rows, ct_delta_shape shape, bool backward) {
    delta_job job = {.shape = shape,
                     .rows = (int32_t)rows,
                     .chunks = (int32_t)ct_divide_up(rows, DELTA_TILE),
                     .key_width = (int32_t)ct_round_up(shape.key_size, DELTA_TILE),
                     .value_width = (int32_t)ct_round_up(shape.value_size, DELTA_TILE),
                     .backward = backward};
    job.channels = 2 * shape.key_heads * job.key_width + shape.value_heads * job.value_width;
    return job;
}

/* Returns the bytes taken, which do not depend on the runs. */
static int64_t lay_out(delta_job *job, void *scratch) {
    arena all = {scratch};
    int64_t chunks = job->chunks, rows = chunks * DELTA_TILE;
    int64_t chunk_heads = chunks * job->shape.value_heads, row_heads = chunk_heads * DELTA_TILE;
    int64_t states = chunk_heads * job->key_width * job->value_width;
    job->runs = take(&all, rows, sizeof(delta_run));
    job->reaches = take(&all, rows, sizeof(delta_reach));
    job->prepared = take_floats(&all, rows * job->channels);
    job->inverse_lengths = take_floats(&all, rows * 2 * job->shape.key_heads);
    job->since = take_floats(&all, row_heads);
    job->until = take_floats(&all, row_heads);
    job->scores = take_floats(&all, row_heads * DELTA_TILE);
    job->recalls = take_floats(&all, row_heads * job->key_width);
    job->states = take_floats(&all, states);
    if (!job->backward)
        return all.bytes;
    job->overlaps = take_floats(&all, row_heads * DELTA_TILE);
    job->inverses = take_floats(&all, row_heads * DELTA_TILE);
    job->d_prepared = take_floats(&all, rows * job->channels);
    job->d_states = take_floats(&all, states);
    job->d_out = take_floats(&all, row_heads * job->value_width);
    job->d_log_steps = take_floats(&all, row_heads);
    job->d_a_logs = take_floats(&all, chunk_heads);
    job->d_dt_biases = take_floats(&all, chunk_heads);
    job->d_taps = take_floats(&all, chunks * job->channels * job->shape.taps);
    return all.bytes;
}

int64_t delta_scratch_bytes(const ct_workload *workload) {
    if (!uses_delta(workload))
        return 0;
    delta_job job = job_for(workload->delta_rows, workload->delta, may_train(workload));
    return lay_out(&job, NULL);
}

/* ---- For the profile ---- */

static double input_bytes(const delta_job *job) {
    const ct_matrix *inputs = job->args.operands.inputs;
    return 2 * bytes_of(inputs[CT_DELTA_K]) + bytes_of(inputs[CT_DELTA_V]);
}

/* Of so many products for each chunk and head: with a state, of pairs of rows with keys, and of
 * pairs of rows with values. The profile sets them against the tensor cores' peak, as it does
 * fp32 GEMMs. */
static double flops_of(const delta_job *job, int with_state, int with_keys, int with_values) {
    double keys = job->shape.key_size, values = job->shape.value_size;
    return 2.0 * job->rows * job->shape.value_heads *
           (with_state * keys * values + DELTA_TILE * (with_keys * keys + with_values * values));
}

/* ---- The two passes ---- */

static ct_status send_runs(gpu *device, cudaStream_t stream, delta_job *job) {
    CT_SCOPED delta_run *runs = ct_allocate(job->args.run_count + 1, sizeof *runs);
    for (int64_t i = 0; i < job->args.run_count; i++) {
        ct_range run = job->args.runs[i];
        if (run.count)
            runs[job->run_count++] = (delta_run){(int32_t)run.first, (int32_t)run.count};
    }
    return PROFILED(device, stream, launch_delta_runs(stream, job, runs), "delta, runs",
                    (double)job->rows * sizeof(delta_reach));
}

/* What both passes start with: it finds U, and the state before each chunk. */
static ct_status recur(gpu *device, cudaStream_t stream, const ct_delta_args *args, bool backward,
                       delta_job *job) {
    const ct_matrix *inputs = args->operands.inputs;
    ct_delta_shape shape = {.key_heads = (int32_t)(inputs[CT_DELTA_K].columns / args->key_size),
                            .value_heads = (int32_t)inputs[CT_DELTA_A].columns,
                            .key_size = args->key_size,
                            .value_size = args->value_size,
                            .taps = args->operands.taps[0].columns};
    *job = job_for(inputs[CT_DELTA_Q].rows, shape, backward);
    job->args = *args;
    CT_TRY(gpu_reserve(device, lay_out(job, NULL)));
    lay_out(job, device->scratch);
    CT_TRY(send_runs(device, stream, job));
    CT_TRY(PROFILED(device, stream, launch_delta_prepare(stream, job), "delta, convolution",
                    2 * input_bytes(job)));
    CT_TRY(PROFILED(device, stream, launch_delta_solve(stream, job), "delta, solve", 0,
                    flops_of(job, 0, 3, 1)));
    return PROFILED(device, stream, launch_delta_scan(stream, job), "delta, scan", 0,
                    flops_of(job, 2, 0, 0));
}

static bool is_empty(const ct_delta_args *args) {
    ct_matrix v = args->operands.inputs[CT_DELTA_V];
    return !v.rows || !v.columns;
}

ct_status gpu_delta(void *self, void *stream, const ct_delta_args *args) {
    delta_job job;
    if (is_empty(args))
        return CT_OK;
    CT_TRY(recur(self, stream, args, false, &job));
    return PROFILED(self, stream, launch_delta_output(stream, &job), "delta, output", 0,
                    flops_of(&job, 1, 0, 1));
}

ct_status gpu_delta_backward(void *self, void *stream, const ct_delta_args *args) {
    delta_job job;
    if (is_empty(args))
        return CT_OK;
    CT_TRY(recur(self, stream, args, true, &job));
    CT_TRY(PROFILED(self, stream, launch_delta_output_backward(stream, &job),
                    "delta backward, output", 0, flops_of(&job, 1, 0, 1)));
    CT_TRY(PROFILED(self, stream, launch_delta_scan_backward(stream, &job), "delta backward, scan",
                    0, flops_of(&job, 2, 0, 0)));
    CT_TRY(PROFILED(self, stream, launch_delta_solve_backward(stream, &job),
                    "delta backward, solve", 0, flops_of(&job, 3, 3, 3)));
    return PROFILED(self, stream, launch_delta_prepare_backward(stream, &job),
                    "delta backward, convolution", 3 * input_bytes(&job));
}
