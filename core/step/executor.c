#include "core/step/executor.h"

#include "core/ports/device.h"
#include "core/step/operations.h"
#include "core/step/pool.h"
#include "core/step/unpacker.h"

#include <stdio.h>
#include <stdlib.h>

/* Sent buffers that may wait for a slow peer before computation has to. */
enum { SPARE_BUFFERS = 2 };

/* What one unit holds for one micro-batch. A chunk's output is the next unit's `input`, and its
 * input's gradient the previous unit's `d_output`, whether or not those units are on this rank. */
typedef struct slot {
    ct_buffer *input, *d_output, *saved, *backward;
} slot;

/* A micro-batch in flight. */
typedef struct flight {
    slot *slots; /* one for each unit, while the micro-batch holds any buffer */
    int held;
} flight;

struct ct_executor {
    const ct_layout *layout;
    ct_plan *plan; /* the layout's */
    ct_pool pool;
    ct_unpacker unpacker;
    ct_batches *batches;
    ct_judge *judge;
    int64_t matrix_bytes;
    ct_stream *transfers;
    void *totals;

    /* The table being run. */
    ct_operations operations;
    ct_operation_cursor cursor; /* just past the operation that is running */
    flight *flights;
    bool training, dry_run, sends;
    float gradient_scale;
};

/* Makes a buffer safe for the compute stream. NULL means that the table is in the wrong order. */
static ct_status await(ct_executor *e, ct_buffer *buffer) {
    if (!buffer)
        return ct_fail(CT_FAILED, "the schedule runs an action before what it depends on");
    bool waits = buffer->in_transfer;
    buffer->in_transfer = false;
    return waits ? ct_event_wait(e->plan->stream, buffer->transferred) : CT_OK;
}

static ct_status take(ct_executor *e, flight *f, int64_t bytes, ct_buffer **buffer) {
    if (*buffer)
        return ct_fail(CT_FAILED, "the schedule repeats an action");
    f->held++;
    return ct_pool_take(&e->pool, bytes, buffer);
}

static ct_status take_to_fill(ct_executor *e, flight *f, int64_t bytes, ct_buffer **buffer) {
    CT_TRY(take(e, f, bytes, buffer));
    return await(e, *buffer);
}

static void give(flight *f, ct_buffer **buffer) {
    if (*buffer)
        f->held--;
    ct_pool_give(buffer);
}

static ct_matrix matrix_of(const ct_executor *e, const ct_batch *batch, const ct_buffer *buffer) {
    const ct_plan *plan = e->plan;
    return ct_matrix_of(buffer ? buffer->data : NULL, batch->residual_rows, plan->hidden,
                        plan->dtype);
}

static ct_pass pass_of(const ct_executor *e, const ct_operation *op, const slot *s) {
    const ct_batch *batch = ct_batches_get(e->batches, op->action.micro_batch);
    return (ct_pass){.size = sizeof(ct_pass),
                     .unit = op->unit,
                     .batch = batch,
                     .input = matrix_of(e, batch, s->input),
                     .output = matrix_of(e, batch, NULL),
                     .d_output = matrix_of(e, batch, s->d_output),
                     .d_input = matrix_of(e, batch, NULL),
                     .saved = s->saved->data,
                     .backward = s->backward ? s->backward->data : NULL,
                     .training = e->training && !op->unit->skips_backward,
                     .gradient_scale = e->gradient_scale,
                     .loss = (double *)e->totals + CT_TOTAL_LOSS};
}

static ct_status model_forward(ct_executor *e, const ct_operation *op, const slot *s,
                               const ct_buffer *output) {
    if (e->dry_run)
        return CT_OK;
    ct_pass pass = pass_of(e, op, s);
    pass.output = matrix_of(e, pass.batch, output);
    return e->layout->model.ops->forward(e->layout->model.self, &pass);
}

static ct_status model_backward(ct_executor *e, const ct_operation *op, const slot *s,
                                const ct_buffer *d_input, ct_parts parts) {
    if (e->dry_run)
        return CT_OK;
    ct_pass pass = pass_of(e, op, s);
    pass.d_input = matrix_of(e, pass.batch, d_input);
    return e->layout->model.ops->backward(e->layout->model.self, &pass, parts);
}

/* The last unit's forward pass, for an objective that must see the loss before any gradient. */
static ct_status score_and_judge(ct_executor *e, const ct_operation *op, const slot *s) {
    ct_pass pass = pass_of(e, op, s);
    bool training = pass.training;
    pass.training = false;
    CT_TRY(e->layout->model.ops->forward(e->layout->model.self, &pass));
    CT_TRY(ct_judge_micro_batch(e->judge, op->action.micro_batch, ct_batches_scored(e->batches)));
    return training ? model_forward(e, op, s, NULL) : CT_OK;
}

static ct_status forward(ct_executor *e, const ct_operation *op, flight *f) {
    slot *s = &f->slots[op->unit->index];
    bool is_last = op->unit->index == e->plan->unit_count - 1;
    if (op->unit->index > 0)
        CT_TRY(await(e, s->input));
    if (!is_last)
        CT_TRY(take_to_fill(e, f, e->matrix_bytes, &s[1].input));
    CT_TRY(take_to_fill(e, f, op->unit->saved_bytes, &s->saved));
    if (is_last && e->judge->group && !e->dry_run)
        CT_TRY(score_and_judge(e, op, s));
    else
        CT_TRY(model_forward(e, op, s, is_last ? NULL : s[1].input));
    bool comes_back = e->training && !op->unit->skips_backward;
    if (!comes_back || e->plan->recompute == CT_RECOMPUTE_FULL)
        give(f, &s->saved);
    if (!comes_back)
        give(f, &s->input);
    return CT_OK;
}

static ct_status begin_backward(ct_executor *e, const ct_operation *op, flight *f) {
    slot *s = &f->slots[op->unit->index];
    if (op->unit->index > 0)
        CT_TRY(await(e, s->input));
    if (op->unit->index < e->plan->unit_count - 1)
        CT_TRY(await(e, s->d_output));
    if (!s->saved) {
        CT_TRY(take_to_fill(e, f, op->unit->saved_bytes, &s->saved));
        CT_TRY(model_forward(e, op, s, NULL));
    }
    CT_TRY(take_to_fill(e, f, op->unit->backward_bytes, &s->backward));
    return op->unit->index > 0 ? take_to_fill(e, f, e->matrix_bytes, &s[-1].d_output) : CT_OK;
}

static ct_status backward(ct_executor *e, const ct_operation *op, flight *f) {
    slot *s = &f->slots[op->unit->index];
    ct_parts parts = (op->needs & CT_NEEDS_WEIGHTS ? CT_INPUT_GRADIENT : 0) |
                     (op->needs & CT_NEEDS_GRADIENTS ? CT_WEIGHT_GRADIENT : 0);
    bool passes_back = parts & CT_INPUT_GRADIENT && op->unit->index > 0;
    CT_TRY(parts & CT_INPUT_GRADIENT ? begin_backward(e, op, f) : await(e, s->backward));
    CT_TRY(model_backward(e, op, s, passes_back ? s[-1].d_output : NULL, parts));
    if (passes_back && e->plan->units[op->unit->index - 1]->skips_backward)
        give(f, &s[-1].d_output);
    if (parts & CT_WEIGHT_GRADIENT) {
        give(f, &s->saved);
        give(f, &s->backward);
        give(f, &s->input);
        give(f, &s->d_output);
    }
    return CT_OK;
}

/* Tells the store of the next computation, if there is one. */
static ct_status prefetch(const ct_executor *e) {
    const ct_store *store = &e->layout->store;
    ct_operation_cursor ahead = e->cursor;
    ct_operation next;
    while (ct_operations_next(&e->operations, &ahead, &next))
        if (next.unit)
            return store->ops.prefetch(store->self, next.unit, next.needs);
    return CT_OK;
}

/* Once the store has the unit's weights here. */
static ct_status run_unit(ct_executor *e, const ct_operation *op, flight *f) {
    bool unpacks = !e->dry_run && op->needs & CT_NEEDS_WEIGHTS;
    if (unpacks)
        CT_TRY(ct_unpacker_open(&e->unpacker, op->unit));
    e->plan->running = op->unit;
    ct_batches_select(e->batches, op->action.micro_batch);
    ct_status status = op->action.kind == CT_FORWARD ? forward(e, op, f) : backward(e, op, f);
    e->plan->running = NULL;
    if (unpacks)
        ct_unpacker_close(&e->unpacker, op->unit);
    return status;
}

static ct_status compute(ct_executor *e, const ct_operation *op, flight *f) {
    static const ct_store_ops no_store;
    const ct_store_ops *store = e->dry_run ? &no_store : &e->layout->store.ops;
    void *self = e->layout->store.self;
    if (store->acquire)
        CT_TRY(store->acquire(self, op->unit, op->needs));
    if (store->prefetch)
        CT_TRY(prefetch(e));
    CT_TRY(run_unit(e, op, f));
    if (store->release)
        CT_TRY(store->release(self, op->unit, op->needs));
    if (store->gradient_ready && op->needs & CT_NEEDS_GRADIENTS)
        CT_TRY(store->gradient_ready(self, op->unit, op->last));
    return CT_OK;
}

static ct_status queue_transfer(ct_executor *e, ct_action action, bool sends, ct_buffer *buffer) {
    const ct_plan *plan = e->plan;
    int64_t count = ct_batches_get(e->batches, action.micro_batch)->residual_rows * plan->hidden;
    ct_transfer transfer = {
        sends ? CT_SEND : CT_RECEIVE, plan->dtype, buffer->data, buffer->data, count,
        .peer = action.peer};
    if (!buffer->transferred)
        CT_TRY(ct_event_create(plan->device, &buffer->transferred));
    CT_TRY(ct_stream_follow(e->transfers, plan->stream));
    CT_TRY(ct_group_transfer(e->layout->schedule.group, e->transfers, &transfer, 1));
    buffer->in_transfer = true;
    return ct_event_record(e->transfers, buffer->transferred);
}

static ct_status transfer(ct_executor *e, ct_action action, flight *f) {
    ct_range units = e->operations.chunks[action.chunk];
    bool sends = action.kind == CT_SEND_OUTPUT || action.kind == CT_SEND_GRADIENT;
    bool activations = action.kind == CT_SEND_OUTPUT || action.kind == CT_RECEIVE_INPUT;
    bool at_chunk_end = action.kind == CT_SEND_OUTPUT || action.kind == CT_RECEIVE_GRADIENT;
    int64_t boundary = at_chunk_end ? units.first + units.count : units.first; /* the unit after */
    if (boundary == 0 || boundary == e->plan->unit_count || !e->layout->schedule.group)
        return ct_fail(CT_FAILED, "the schedule transfers past an end of the model");
    ct_buffer **buffer = activations ? &f->slots[boundary].input : &f->slots[boundary - 1].d_output;
    CT_TRY(sends ? await(e, *buffer) : take(e, f, e->matrix_bytes, buffer));
    if (!e->dry_run)
        CT_TRY(queue_transfer(e, action, sends, *buffer));
    if (sends)
        give(f, buffer);
    e->sends |= sends;
    return CT_OK;
}

static void announce(const ct_executor *e, ct_comm *comm, ct_action action) {
    static const char *const names[] = {"", "forward", "backward", "input gradient",
                                        "weight gradient"};
    char text[80];
    int length =
        snprintf(text, sizeof text, "%s, micro-batch %d", names[action.kind], action.micro_batch);
    if (e->plan->chunk_count > 1)
        snprintf(text + length, sizeof text - length, ", chunk %d", action.chunk);
    ct_comm_set_activity(comm, text);
    ct_span_begin(e->plan->stream, text);
}

/* A trace should show the wait for a peer as idle time, so that comes before the action's span. */
static ct_status open_action(ct_executor *e, ct_comm *comm, const ct_operation *op, flight *f) {
    const slot *s = &f->slots[op->unit->index];
    ct_buffer *arriving = op->action.kind == CT_FORWARD ? s->input : s->d_output;
    if (arriving)
        CT_TRY(await(e, arriving));
    announce(e, comm, op->action);
    return CT_OK;
}

static ct_status run_operation(ct_executor *e, ct_comm *comm, const ct_operation *op) {
    flight *f = &e->flights[op->action.micro_batch];
    if (!f->slots)
        f->slots = ct_allocate(e->plan->unit_count, sizeof *f->slots);
    if (op->opens && !e->dry_run)
        CT_TRY(open_action(e, comm, op, f));
    CT_TRY(op->unit ? compute(e, op, f) : transfer(e, op->action, f));
    if (op->closes && !e->dry_run)
        ct_span_end(e->plan->stream, CT_OK);
    if (!f->held) {
        free(f->slots);
        f->slots = NULL;
    }
    return CT_OK;
}

static ct_status run_table(ct_executor *e, ct_comm *comm) {
    ct_operation op;
    e->cursor = (ct_operation_cursor){0};
    while (ct_operations_next(&e->operations, &e->cursor, &op))
        CT_TRY(run_operation(e, comm, &op));
    for (int m = 0; m < e->plan->micro_batches; m++)
        if (e->flights[m].held)
            return ct_fail(CT_FAILED, "the schedule leaves micro-batch %d unfinished", m);
    return CT_OK;
}

static ct_status dry_run(ct_executor *e, bool training) {
    /* Without a scheduler, every micro-batch holds what the first does. */
    int32_t count = e->layout->schedule.scheduler ? e->plan->micro_batches : 1;
    e->training = training;
    CT_TRY(ct_operations_load(&e->operations,
                              CT_ARGS(ct_table, .training = training, .micro_batches = count)));
    return run_table(e, NULL);
}

ct_status ct_executor_reserve(ct_layout *layout, ct_batches *batches, ct_judge *judge,
                              ct_executor **executor) {
    ct_plan *plan = &layout->plan;
    ct_executor *e = *executor = ct_allocate(1, sizeof *e);
    e->layout = layout;
    e->plan = plan;
    e->batches = batches;
    e->judge = judge;
    e->dry_run = true;
    e->matrix_bytes =
        plan->token_rows / plan->residual_parts * plan->hidden * ct_dtype_size(plan->dtype);
    e->flights = ct_allocate(plan->micro_batches, sizeof *e->flights);
    ct_operations_open(&e->operations, plan, &layout->schedule);
    CT_TRY(dry_run(e, false));
    if (plan->training)
        CT_TRY(dry_run(e, true));
    ct_pool_add_spares(&e->pool, e->matrix_bytes, e->sends ? SPARE_BUFFERS : 0);
    ct_pool_reserve(&e->pool, plan);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, CT_TOTALS * sizeof(double), &e->totals);
    return ct_unpacker_reserve(&e->unpacker, layout);
}

ct_status ct_executor_start(ct_executor *e) {
    e->dry_run = false;
    ct_pool_start(&e->pool);
    if (e->layout->schedule.group)
        CT_TRY(ct_stream_create(e->plan->device, "schedule", &e->transfers));
    return CT_OK;
}

double *ct_executor_totals(const ct_executor *e) { return e->totals; }

ct_status ct_executor_run(ct_executor *e, ct_comm *comm, const ct_step_data *data, ct_sweep sweep) {
    bool training = sweep == CT_SWEEP_TRAINING;
    ct_table table = {sizeof table, training, data->micro_batch_count};
    e->training = training;
    e->gradient_scale = ct_step_terms(data) ? (float)(1.0 / (double)ct_step_terms(data)) : 0;
    ct_judge_begin(e->judge, data, sweep == CT_SWEEP_SCORES);
    CT_TRY(ct_operations_load(&e->operations, &table));
    CT_TRY(ct_batches_fill(e->batches, data, table.micro_batches));
    CT_TRY(ct_zero(e->plan->stream, e->totals, CT_TOTALS * sizeof(double)));
    CT_TRY(run_table(e, comm));
    return e->transfers ? ct_stream_follow(e->plan->stream, e->transfers) : CT_OK;
}

void ct_executor_close(ct_executor *e) {
    if (!e)
        return;
    for (int m = 0; m < e->plan->micro_batches; m++)
        free(e->flights[m].slots);
    ct_unpacker_free(&e->unpacker);
    ct_pool_free(&e->pool);
    ct_operations_close(&e->operations);
    free(e->flights);
    free(e);
}
