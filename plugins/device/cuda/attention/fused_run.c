#include "fused_run.h"

#include "fused_scratch.h"
#include "graph.h"

#include <math.h>
#include <string.h>

/* One execution of the graph. */
typedef struct execution {
    const attention_shape *shape;
    scratch_layout scratch;
    staging places;
    attention_job job; /* as many heads as the shape has */
} execution;

static attention_job heads_from(attention_job job, const attention_shape *shape,
                                int32_t first_kv_head) {
    ct_attention_args *args = &job.args;
    int64_t first_head = (int64_t)first_kv_head * (job.heads / job.kv_heads);
    int64_t size = args->head_size;
    ct_matrix *by_query[] = {&args->q, &args->out, &args->d_out, &args->d_q};
    ct_matrix *by_key[] = {&args->k, &args->v, &args->d_k, &args->d_v};
    for (int i = 0; i < CT_COUNT(by_query); i++) {
        *by_query[i] = ct_matrix_columns(*by_query[i], first_head * size, shape->heads * size);
        *by_key[i] = ct_matrix_columns(*by_key[i], first_kv_head * size, shape->kv_heads * size);
    }
    args->log_sum_exp += first_head;
    job.heads = (int32_t)shape->heads;
    job.kv_heads = (int32_t)shape->kv_heads;
    return job;
}

static ct_matrix given_in(const ct_attention_args *args, int slot) {
    const ct_matrix all[] = {
        [SLOT_Q] = args->q,     [SLOT_K] = args->k,         [SLOT_V] = args->v,
        [SLOT_OUT] = args->out, [SLOT_D_OUT] = args->d_out, [SLOT_D_Q] = args->d_q,
        [SLOT_D_K] = args->d_k, [SLOT_D_V] = args->d_v};
    return all[slot];
}

/* What cuDNN reads or writes: the caller's matrix, or its place in the scratch. */
static ct_matrix operand(const execution *self, int slot) {
    ct_matrix given = given_in(&self->job.args, slot);
    void *staged = self->scratch.slots[slot];
    int64_t rows =
        self->shape->layout == PADDED ? self->shape->count * self->shape->length : given.rows;
    return staged ? ct_matrix_of(staged, rows, given.columns, CT_BF16) : given;
}

/* Those of the slots from `first` to `last` that are in the scratch. */
static staged_matrices staged_among(const execution *self, int first, int last) {
    staged_matrices staged = {0};
    for (int slot = first; slot <= last; slot++)
        if (self->scratch.slots[slot])
            staged.each[staged.count++] = (staged_matrix){.given = given_in(&self->job.args, slot),
                                                          .staged = operand(self, slot),
                                                          .keys = has_key_rows(slot)};
    return staged;
}

static cudaError_t stage_inputs(cudaStream_t stream, const execution *self) {
    const attention_job *job = &self->job;
    bool backward = self->shape->backward;
    cudaError_t error = launch_upload_segments(stream, self->scratch.segments, job->args.segments,
                                               job->args.segment_count);
    if (error == cudaSuccess && self->shape->layout != DENSE)
        error = launch_segment_tables(stream, job, self->places, &self->scratch.tables);
    if (error == cudaSuccess && self->shape->layout == PADDED) {
        staged_matrices inputs = staged_among(self, SLOT_Q, backward ? SLOT_D_OUT : SLOT_V);
        error = launch_pad_rows(stream, job, self->places, &inputs);
    }
    if (error == cudaSuccess && backward)
        error = launch_stage_statistics(stream, job, self->places);
    return error;
}

static ct_status execute(const execution *self, graph *compiled, cudnnHandle_t library) {
    const ct_attention_args *args = &self->job.args;
    void *pointers[SLOTS];
    memcpy(pointers, self->scratch.slots, sizeof pointers);
    for (int slot = SLOT_Q; slot <= SLOT_D_V; slot++) {
        int64_t top = has_key_rows(slot) ? args->segments[0].key_row : args->segments[0].query_row;
        pointers[slot] =
            ct_matrix_rows(operand(self, slot), self->shape->layout == DENSE ? top : 0, 0).data;
    }
    _Alignas(16) float scalars[][4] = {{args->scale}, {1}, {-INFINITY}, {(float)args->window}};
    for (int i = 0; i < CT_COUNT(scalars); i++)
        pointers[SLOT_SCALE + i] = scalars[i];
    return graph_run(compiled, library, pointers, self->scratch.workspace);
}

static cudaError_t collect_results(cudaStream_t stream, const execution *self) {
    if (self->shape->backward) {
        staged_matrices gradients = staged_among(self, SLOT_D_Q, SLOT_D_V);
        return launch_collect_rows(stream, &self->job, self->places, &gradients);
    }
    staged_matrices out = staged_among(self, SLOT_OUT, SLOT_OUT);
    return launch_collect_output(stream, &self->job, self->places, &out);
}

ct_status run_plan(gpu *device, cudaStream_t stream, cudnnHandle_t library, const fused_form *form,
                   const fused_plan *plan, const attention_job *job) {
    const attention_shape *shape = &plan->shape;
    int64_t query_rows = job->args.q.rows, key_rows = job->args.k.rows;
    int64_t bytes =
        lay_out_scratch(shape, query_rows, key_rows, NULL).bytes + plan->workspace_bytes + 256;
    CT_TRY(gpu_reserve(device, bytes));
    execution self = {.shape = shape,
                      .scratch = lay_out_scratch(shape, query_rows, key_rows, device->scratch)};
    self.places = (staging){.layout = shape->layout,
                            .count = (int32_t)shape->count,
                            .length = (int32_t)shape->length,
                            .reversed = form->mask == WINDOW_CUT,
                            .statistics = self.scratch.slots[SLOT_STATISTICS]};
    for (int32_t head = 0; head < job->kv_heads; head += (int32_t)shape->kv_heads) {
        self.job = heads_from(*job, shape, head);
        self.job.segments = self.scratch.segments;
        if (needs_clean_scratch(form, cudnnGetVersion()))
            CT_TRY(gpu_zero(device, stream, device->scratch, bytes));
        CT_TRY(gpu_check(device, stage_inputs(stream, &self), "attention"));
        if (execute(&self, plan->graph, library) != CT_OK)
            return ct_fail_in(CT_FAILED, "GPU %d: cuDNN attention", device->index);
        CT_TRY(gpu_check(device, collect_results(stream, &self), "attention"));
    }
    return CT_OK;
}
