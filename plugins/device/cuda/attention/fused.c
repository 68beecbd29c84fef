/* Runs attention through cuDNN: keeps a plan for each shape, and moves what the library cannot read
 * or write in place. */
#include "fused.h"

#include "fused_shape.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The oldest version on which the graphs are known to be right. */
enum { OLDEST_KNOWN = 91400 };

typedef struct fused_plan {
    attention_shape shape;
    graph *graph; /* NULL if cuDNN has no engine for it */
    int64_t workspace_bytes;
} fused_plan;

struct fused_attention {
    cudnnHandle_t library;
    bool eager, warned;
    fused_plan *plans;
    int plan_count;
};

ct_status fused_open(gpu *device, const ct_options *options) {
    bool eager = ct_option_is(options, "attention", "cudnn");
    if (ct_option_is(options, "attention", "builtin"))
        return CT_OK;
    if (!eager && cudnnGetVersion() < OLDEST_KNOWN) {
        ct_warn(
            "cuDNN %zu is older than 9.14, so attention uses the slower built-in kernel (or set "
            "device.attention = cudnn)",
            cudnnGetVersion());
        return CT_OK;
    }
    cudnnHandle_t library;
    cudnnStatus_t status = cudnnCreate(&library);
    if (status != CUDNN_STATUS_SUCCESS)
        return ct_fail(CT_FAILED, "cannot start cuDNN: %s (device.attention = builtin needs none)",
                       cudnnGetErrorString(status));
    device->fused = ct_allocate(1, sizeof *device->fused);
    *device->fused = (fused_attention){library, eager};
    return CT_OK;
}

void fused_close(fused_attention *fused) {
    if (!fused)
        return;
    for (int i = 0; i < fused->plan_count; i++)
        graph_destroy(fused->plans[i].graph);
    cudnnDestroy(fused->library);
    free(fused->plans);
    free(fused);
}

size_t fused_version(void) { return cudnnGetVersion(); }

static void warn_once(fused_attention *fused, const char *reason) {
    if (!fused->warned)
        ct_warn("some attention uses the built-in kernel, which is several times slower: %s",
                reason);
    fused->warned = true;
}

static const fused_plan *find_plan(fused_attention *fused, const attention_shape *shape) {
    for (int i = 0; i < fused->plan_count; i++)
        if (memcmp(&fused->plans[i].shape, shape, sizeof *shape) == 0)
            return &fused->plans[i];
    fused_plan plan = {*shape, attention_graph(shape)};
    if (graph_compile(plan.graph, fused->library, &plan.workspace_bytes) != CT_OK) {
        ct_error_prefix("cuDNN cannot plan %lld %s segments of %lld with %lld/%lld heads of %lld",
                        (long long)shape->count, shape->ragged ? "ragged" : "dense",
                        (long long)shape->length, (long long)shape->heads,
                        (long long)shape->kv_heads, (long long)shape->head_size);
        warn_once(fused, ct_error());
        graph_destroy(plan.graph);
        plan.graph = NULL;
    }
    CT_APPEND(fused->plans, fused->plan_count, plan);
    return &fused->plans[fused->plan_count - 1];
}

/* The part of a job that one run of the plan takes. */
static attention_job piece_of(attention_job job, const attention_shape *shape,
                              int32_t first_segment, int32_t first_kv_head) {
    ct_attention_args *args = &job.args;
    int64_t first_head = (int64_t)first_kv_head * (job.heads / job.kv_heads),
            size = args->head_size;
    ct_matrix *by_query[] = {&args->q, &args->out, &args->d_out, &args->d_q};
    ct_matrix *by_key[] = {&args->k, &args->v, &args->d_k, &args->d_v};
    for (int i = 0; i < CT_COUNT(by_query); i++) {
        *by_query[i] = ct_matrix_columns(*by_query[i], first_head * size, shape->heads * size);
        *by_key[i] = ct_matrix_columns(*by_key[i], first_kv_head * size, shape->kv_heads * size);
    }
    args->log_sum_exp += first_head;
    args->segments += first_segment;
    args->segment_count = (int32_t)ct_min(shape->count, args->segment_count - first_segment);
    job.heads = (int32_t)shape->heads;
    job.kv_heads = (int32_t)shape->kv_heads;
    return job;
}

/* What cuDNN reads or writes for one of the caller's matrices: that, or its place in the scratch.
 */
static ct_matrix operand(const scratch_layout *scratch, int slot, ct_matrix given) {
    void *staged = scratch->slots[slot];
    return staged ? ct_matrix_of(staged, given.rows, given.columns, CT_BF16) : given;
}

static ct_status execute(const gpu *device, const fused_plan *plan, const ct_attention_args *args,
                         const scratch_layout *scratch) {
    const ct_matrix given[] = {
        [SLOT_Q] = args->q,     [SLOT_K] = args->k,         [SLOT_V] = args->v,
        [SLOT_OUT] = args->out, [SLOT_D_OUT] = args->d_out, [SLOT_D_Q] = args->d_q,
        [SLOT_D_K] = args->d_k, [SLOT_D_V] = args->d_v};
    void *pointers[SLOTS];
    memcpy(pointers, scratch->slots, sizeof pointers);
    for (int slot = 0; slot < CT_COUNT(given); slot++) {
        bool keys = slot == SLOT_K || slot == SLOT_V || slot == SLOT_D_K || slot == SLOT_D_V;
        int64_t top = keys ? args->segments[0].key_row : args->segments[0].query_row;
        ct_matrix matrix = operand(scratch, slot, given[slot]);
        pointers[slot] = ct_matrix_rows(matrix, plan->shape.ragged ? 0 : top, 0).data;
    }
    _Alignas(16) float scalars[][4] = {{args->scale}, {1}, {-INFINITY}, {(float)args->window}};
    for (int i = 0; i < CT_COUNT(scalars); i++)
        pointers[SLOT_SCALE + i] = scalars[i];
    if (graph_run(plan->graph, device->fused->library, pointers, scratch->workspace) != CT_OK)
        return ct_fail_in(CT_FAILED, "GPU %d: cuDNN attention", device->index);
    return CT_OK;
}

static cudaError_t stage_inputs(cudaStream_t stream, const attention_shape *shape,
                                const attention_job *piece, const scratch_layout *scratch) {
    staged_statistics statistics = {scratch->slots[SLOT_STATISTICS], shape->ragged};
    cudaError_t error = launch_upload_segments(stream, scratch->segments, piece->args.segments,
                                               piece->args.segment_count);
    if (error == cudaSuccess && shape->ragged)
        error = launch_ragged_tables(stream, piece, &scratch->tables);
    if (error == cudaSuccess && shape->backward)
        error = launch_stage_statistics(stream, piece, statistics);
    return error;
}

static cudaError_t collect_results(cudaStream_t stream, const attention_shape *shape,
                                   const attention_job *piece, const scratch_layout *scratch) {
    const ct_attention_args *args = &piece->args;
    if (!shape->backward) {
        staged_statistics statistics = {scratch->slots[SLOT_STATISTICS], shape->ragged};
        ct_matrix out = shape->staged ? operand(scratch, SLOT_OUT, args->out) : (ct_matrix){0};
        return launch_collect_output(stream, piece, out, statistics);
    }
    const ct_matrix gradients[] = {args->d_q, args->d_k, args->d_v};
    cudaError_t error = cudaSuccess;
    for (int i = 0; i < CT_COUNT(gradients) && shape->staged && error == cudaSuccess; i++)
        error = launch_collect_rows(stream, piece, i > 0,
                                    operand(scratch, SLOT_D_Q + i, gradients[i]), gradients[i]);
    return error;
}

static ct_status run_plan(gpu *device, cudaStream_t stream, const fused_plan *plan,
                          const attention_job *job) {
    const attention_shape *shape = &plan->shape;
    int64_t query_rows = job->args.q.rows, key_rows = job->args.k.rows;
    CT_TRY(gpu_reserve(device, lay_out_scratch(shape, query_rows, key_rows, NULL).bytes +
                                   plan->workspace_bytes + 256));
    scratch_layout scratch = lay_out_scratch(shape, query_rows, key_rows, device->scratch);
    for (int32_t segment = 0; segment < job->args.segment_count; segment += (int32_t)shape->count) {
        for (int32_t head = 0; head < job->kv_heads; head += (int32_t)shape->kv_heads) {
            attention_job piece = piece_of(*job, shape, segment, head);
            piece.segments = scratch.segments;
            CT_TRY(gpu_check(device, stage_inputs(stream, shape, &piece, &scratch), "attention"));
            CT_TRY(execute(device, plan, &piece.args, &scratch));
            CT_TRY(
                gpu_check(device, collect_results(stream, shape, &piece, &scratch), "attention"));
        }
    }
    return CT_OK;
}

ct_status fused_attend(gpu *device, cudaStream_t stream, const attention_job *job, bool causal,
                       bool backward, bool *done) {
    fused_attention *fused = device->fused;
    attention_shape shape;
    *done = false;
    if (!fused || job->args.q.dtype != CT_BF16)
        return CT_OK;
    if (!choose_shape(device,
                      (shape_request){job, causal, backward, cudnnGetVersion(), fused->eager},
                      &shape)) {
        if (job->longest_query >= 256) /* where the difference starts to show */
            warn_once(fused, "docs/gpu.md lists the cases that cuDNN takes");
        return CT_OK;
    }
    cudnnStatus_t status = cudnnSetStream(fused->library, stream);
    if (status != CUDNN_STATUS_SUCCESS)
        return ct_fail(CT_FAILED, "GPU %d: cuDNN: %s", device->index, cudnnGetErrorString(status));
    const fused_plan *plan = find_plan(fused, &shape);
    *done = plan->graph != NULL;
    return *done ? run_plan(device, stream, plan, job) : CT_OK;
}
