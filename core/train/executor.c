#include "core/train/executor.h"

#include "core/ports/device.h"
#include "core/train/pool.h"

#include <stdio.h>
#include <stdlib.h>

/* Sent buffers that may wait for a slow peer before computation has to. */
enum { SPARE_BUFFERS = 2 };

/* What one unit holds for one micro-batch. A chunk's output is the next unit's `input`, and its
 * input's gradient the previous unit's `d_output`, whether or not those units are on this rank. */
typedef struct slot {
    ct_buffer *input, *d_output, *saved, *backward;
} slot;

typedef struct flight {
    slot *slots; /* one for each unit, while the micro-batch holds any buffer */
    int held;
} flight;

/* One unit's share of an action, or a whole transfer. */
typedef struct task {
    ct_action action;
    const ct_unit *unit;
    unsigned needs;
    bool opens, closes; /* its action */
    bool last;          /* to add to the unit's gradients */
} task;

struct ct_executor {
    ct_rank *rank;
    ct_pool pool;
    ct_batches *batches;
    ct_range *chunks; /* their units */
    int64_t matrix_bytes;
    ct_stream *transfers;
    void *totals;
    ct_action *plain_table;

    /* The table being run. */
    flight *flights;
    task *tasks;
    int64_t task_count;
    bool training, rehearsing, sends;
    float gradient_scale;
};

/* Gradient accumulation: each micro-batch forward through every chunk, then back. */
static ct_status plain_schedule(void *self, ct_table *table) {
    ct_executor *e = self;
    int32_t chunks = e->rank->plan.chunk_count, count = 0;
    free(e->plain_table);
    e->plain_table = NULL;
    for (int32_t m = 0; m < table->micro_batches; m++) {
        for (int32_t chunk = 0; chunk < chunks; chunk++)
            CT_APPEND(e->plain_table, count, (ct_action){CT_FORWARD, chunk, m});
        for (int32_t chunk = chunks - 1; chunk >= 0 && table->training; chunk--)
            CT_APPEND(e->plain_table, count, (ct_action){CT_BACKWARD, chunk, m});
    }
    table->actions = e->plain_table;
    table->action_count = count;
    return CT_OK;
}

static unsigned needs_of(ct_action_kind kind, const ct_unit *unit) {
    if (kind == CT_BACKWARD_WEIGHT)
        return unit->defers_weights ? CT_NEEDS_GRADIENTS : 0;
    if (kind == CT_FORWARD || (kind == CT_BACKWARD_INPUT && unit->defers_weights))
        return CT_NEEDS_WEIGHTS;
    return CT_NEEDS_WEIGHTS | CT_NEEDS_GRADIENTS;
}

static void add_tasks(ct_executor *e, ct_action action) {
    ct_range units = e->chunks[action.chunk];
    int64_t before = e->task_count;
    for (int64_t i = 0; i < units.count && action.kind < CT_SEND_OUTPUT; i++) {
        int64_t index = units.first + (action.kind == CT_FORWARD ? i : units.count - 1 - i);
        const ct_unit *unit = e->rank->plan.units[index];
        if (needs_of(action.kind, unit))
            CT_APPEND(e->tasks, e->task_count, (task){action, unit, needs_of(action.kind, unit)});
    }
    if (action.kind >= CT_SEND_OUTPUT)
        CT_APPEND(e->tasks, e->task_count, (task){action});
    else if (e->task_count > before)
        e->tasks[before].opens = e->tasks[e->task_count - 1].closes = true;
}

/* Asks for the table, and breaks it into tasks. */
static ct_status expand(ct_executor *e, ct_table *table) {
    const ct_rank *rank = e->rank;
    CT_TRY(rank->scheduler ? rank->scheduler(rank->scheduler_self, table)
                           : plain_schedule(e, table));
    e->training = table->training;
    e->task_count = 0;
    for (int i = 0; i < table->action_count; i++) {
        ct_action action = table->actions[i];
        if (action.kind < CT_FORWARD || action.kind > CT_RECEIVE_GRADIENT || action.chunk < 0 ||
            action.chunk >= rank->plan.chunk_count || action.micro_batch < 0 ||
            action.micro_batch >= ct_min(table->micro_batches, rank->plan.micro_batches))
            return ct_fail(CT_INVALID, "row %d of the schedule is out of range", i);
        add_tasks(e, action);
    }
    CT_SCOPED bool *seen = ct_allocate(rank->plan.unit_count, sizeof *seen);
    for (int64_t i = e->task_count - 1; i >= 0; i--)
        if (e->tasks[i].needs & CT_NEEDS_GRADIENTS) {
            e->tasks[i].last = !seen[e->tasks[i].unit->index];
            seen[e->tasks[i].unit->index] = true;
        }
    return CT_OK;
}

/* Makes a buffer safe for the compute stream. NULL means that the table is in the wrong order. */
static ct_status await(ct_executor *e, ct_buffer *buffer) {
    if (!buffer)
        return ct_fail(CT_INVALID, "the schedule runs an action before what it depends on");
    bool waits = buffer->in_transfer;
    buffer->in_transfer = false;
    return waits ? ct_event_wait(e->rank->plan.stream, buffer->transferred) : CT_OK;
}

static ct_status take(ct_executor *e, flight *f, int64_t bytes, ct_buffer **buffer) {
    if (*buffer)
        return ct_fail(CT_INVALID, "the schedule repeats an action");
    f->held++;
    return ct_pool_take(&e->pool, bytes, buffer);
}

static ct_status take_to_fill(ct_executor *e, flight *f, int64_t bytes, ct_buffer **buffer) {
    CT_TRY(take(e, f, bytes, buffer));
    return await(e, *buffer);
}

static void give(flight *f, ct_buffer **buffer) {
    f->held -= *buffer != NULL;
    ct_pool_give(buffer);
}

static ct_matrix matrix_of(const ct_executor *e, const ct_batch *batch, const ct_buffer *buffer) {
    const ct_plan *plan = &e->rank->plan;
    return ct_matrix_of(buffer ? buffer->data : NULL, batch->residual_rows, plan->hidden,
                        plan->dtype);
}

/* Calls the model: its forward pass if `parts` is 0. `result` is the output, or the input's
 * gradient. */
static ct_status call_model(ct_executor *e, const task *t, const slot *s, const ct_buffer *result,
                            ct_parts parts) {
    if (e->rehearsing)
        return CT_OK;
    const ct_batch *batch = ct_batches_get(e->batches, t->action.micro_batch);
    ct_pass pass = {sizeof pass,
                    t->unit,
                    batch,
                    .input = matrix_of(e, batch, s->input),
                    .output = matrix_of(e, batch, parts ? NULL : result),
                    .d_output = matrix_of(e, batch, s->d_output),
                    .d_input = matrix_of(e, batch, parts ? result : NULL),
                    .saved = s->saved->data,
                    .backward = s->backward ? s->backward->data : NULL,
                    .training = e->training,
                    .gradient_scale = e->gradient_scale,
                    .loss = (double *)e->totals + CT_TOTAL_LOSS};
    return parts ? e->rank->model->backward(e->rank->model_self, &pass, parts)
                 : e->rank->model->forward(e->rank->model_self, &pass);
}

static ct_status forward(ct_executor *e, const task *t, flight *f) {
    slot *s = &f->slots[t->unit->index];
    bool is_last = t->unit->index == e->rank->plan.unit_count - 1;
    if (t->unit->index > 0)
        CT_TRY(await(e, s->input));
    if (!is_last)
        CT_TRY(take_to_fill(e, f, e->matrix_bytes, &s[1].input));
    CT_TRY(take_to_fill(e, f, t->unit->saved_bytes, &s->saved));
    CT_TRY(call_model(e, t, s, is_last ? NULL : s[1].input, 0));
    if (!e->training || e->rank->plan.recompute == CT_RECOMPUTE_FULL)
        give(f, &s->saved);
    if (!e->training)
        give(f, &s->input);
    return CT_OK;
}

static ct_status begin_backward(ct_executor *e, const task *t, flight *f) {
    slot *s = &f->slots[t->unit->index];
    if (t->unit->index > 0)
        CT_TRY(await(e, s->input));
    if (t->unit->index < e->rank->plan.unit_count - 1)
        CT_TRY(await(e, s->d_output));
    if (!s->saved) {
        CT_TRY(take_to_fill(e, f, t->unit->saved_bytes, &s->saved));
        CT_TRY(call_model(e, t, s, NULL, 0));
    }
    CT_TRY(take_to_fill(e, f, t->unit->backward_bytes, &s->backward));
    return t->unit->index > 0 ? take_to_fill(e, f, e->matrix_bytes, &s[-1].d_output) : CT_OK;
}

static ct_status backward(ct_executor *e, const task *t, flight *f) {
    slot *s = &f->slots[t->unit->index];
    ct_parts parts = (t->needs & CT_NEEDS_WEIGHTS ? CT_INPUT_GRADIENT : 0) |
                     (t->needs & CT_NEEDS_GRADIENTS ? CT_WEIGHT_GRADIENT : 0);
    bool passes_back = parts & CT_INPUT_GRADIENT && t->unit->index > 0;
    CT_TRY(parts & CT_INPUT_GRADIENT ? begin_backward(e, t, f) : await(e, s->backward));
    CT_TRY(call_model(e, t, s, passes_back ? s[-1].d_output : NULL, parts));
    if (parts & CT_WEIGHT_GRADIENT) {
        give(f, &s->saved);
        give(f, &s->backward);
        give(f, &s->input);
        give(f, &s->d_output);
    }
    return CT_OK;
}

static ct_status compute(ct_executor *e, const task *t, flight *f) {
    static const ct_store_ops no_store;
    const ct_store_ops *store = e->rehearsing ? &no_store : &e->rank->store;
    void *self = e->rank->store_self;
    const task *next = t + 1, *end = e->tasks + e->task_count;
    while (next < end && !next->unit)
        next++;
    if (store->acquire)
        CT_TRY(store->acquire(self, t->unit, t->needs));
    if (store->prefetch && next < end)
        CT_TRY(store->prefetch(self, next->unit, next->needs));
    CT_TRY(t->action.kind == CT_FORWARD ? forward(e, t, f) : backward(e, t, f));
    if (store->release)
        CT_TRY(store->release(self, t->unit, t->needs));
    if (store->gradient_ready && t->needs & CT_NEEDS_GRADIENTS)
        CT_TRY(store->gradient_ready(self, t->unit, t->last));
    return CT_OK;
}

static ct_status queue_transfer(ct_executor *e, ct_action action, bool sends, ct_buffer *buffer) {
    const ct_plan *plan = &e->rank->plan;
    int64_t count = ct_batches_get(e->batches, action.micro_batch)->residual_rows * plan->hidden;
    ct_transfer transfer = {
        sends ? CT_SEND : CT_RECEIVE, plan->dtype, buffer->data, buffer->data, count,
        .peer = action.peer};
    if (!buffer->transferred)
        CT_TRY(ct_event_create(plan->device, &buffer->transferred));
    CT_TRY(ct_stream_follow(e->transfers, plan->stream));
    CT_TRY(ct_group_transfer(e->rank->schedule_group, e->transfers, &transfer, 1));
    buffer->in_transfer = true;
    return ct_event_record(e->transfers, buffer->transferred);
}

static ct_status transfer(ct_executor *e, ct_action action, flight *f) {
    ct_range units = e->chunks[action.chunk];
    bool sends = action.kind == CT_SEND_OUTPUT || action.kind == CT_SEND_GRADIENT;
    bool onward = action.kind == CT_SEND_OUTPUT || action.kind == CT_RECEIVE_INPUT;
    int64_t boundary = units.first + (sends == onward ? units.count : 0);
    if (boundary == 0 || boundary == e->rank->plan.unit_count || !e->rank->schedule_group)
        return ct_fail(CT_INVALID, "the schedule transfers past an end of the model");
    ct_buffer **buffer = onward ? &f->slots[boundary].input : &f->slots[boundary - 1].d_output;
    CT_TRY(sends ? await(e, *buffer) : take(e, f, e->matrix_bytes, buffer));
    if (!e->rehearsing)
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
    if (e->rank->plan.chunk_count > 1)
        snprintf(text + length, sizeof text - length, ", chunk %d", action.chunk);
    ct_comm_set_activity(comm, text);
    ct_span_begin(e->rank->plan.stream, text);
}

static ct_status run_tasks(ct_executor *e, ct_comm *comm) {
    for (int64_t i = 0; i < e->task_count; i++) {
        const task *t = &e->tasks[i];
        flight *f = &e->flights[t->action.micro_batch];
        if (!f->slots)
            f->slots = ct_allocate(e->rank->plan.unit_count, sizeof *f->slots);
        if (t->opens && !e->rehearsing) {
            /* A trace should show the wait for a peer as idle time. */
            const slot *s = &f->slots[t->unit->index];
            ct_buffer *arriving = t->action.kind == CT_FORWARD ? s->input : s->d_output;
            if (arriving)
                CT_TRY(await(e, arriving));
            announce(e, comm, t->action);
        }
        CT_TRY(t->unit ? compute(e, t, f) : transfer(e, t->action, f));
        if (t->closes && !e->rehearsing)
            ct_span_end(e->rank->plan.stream, CT_OK);
        if (!f->held) {
            free(f->slots);
            f->slots = NULL;
        }
    }
    for (int m = 0; m < e->rank->plan.micro_batches; m++)
        if (e->flights[m].held)
            return ct_fail(CT_INVALID, "the schedule leaves micro-batch %d unfinished", m);
    return CT_OK;
}

ct_status ct_executor_reserve(ct_rank *rank) {
    ct_plan *plan = &rank->plan;
    ct_executor *e = rank->executor = ct_allocate(1, sizeof *e);
    e->rank = rank;
    e->rehearsing = true;
    e->matrix_bytes =
        plan->token_rows / plan->residual_parts * plan->hidden * ct_dtype_size(plan->dtype);
    e->flights = ct_allocate(plan->micro_batches, sizeof *e->flights);
    e->chunks = ct_allocate(plan->chunk_count, sizeof *e->chunks);
    for (int u = plan->unit_count - 1; u >= 0; u--)
        if (plan->units[u]->chunk >= 0) {
            ct_range *chunk = &e->chunks[plan->units[u]->chunk];
            *chunk = (ct_range){u, chunk->count + 1};
        }
    /* Without a scheduler, every micro-batch holds what the first does. */
    int32_t count = rank->scheduler ? plan->micro_batches : 1;
    for (int training = 0; training <= plan->training; training++) {
        CT_TRY(expand(e, CT_ARGS(ct_table, .training = training, .micro_batches = count)));
        CT_TRY(run_tasks(e, NULL));
    }
    ct_pool_add_spares(&e->pool, e->matrix_bytes, e->sends ? SPARE_BUFFERS : 0);
    ct_pool_reserve(&e->pool, plan);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, CT_TOTALS * sizeof(double), &e->totals);
    e->batches = ct_batches_reserve(rank);
    return CT_OK;
}

ct_status ct_executor_start(ct_executor *e) {
    e->rehearsing = false;
    ct_pool_start(&e->pool);
    if (e->rank->schedule_group)
        CT_TRY(ct_stream_create(e->rank->plan.device, "schedule", &e->transfers));
    return ct_batches_start(e->batches);
}

double *ct_executor_totals(const ct_executor *e) { return e->totals; }

ct_status ct_executor_run(ct_executor *e, ct_comm *comm, const ct_load *load, bool training) {
    const ct_rank *rank = e->rank;
    ct_table table = {sizeof table, training, load->micro_batch_count};
    CT_TRY(expand(e, &table));
    CT_TRY(ct_batches_fill(e->batches, load, table.micro_batches));
    CT_TRY(ct_zero(rank->plan.stream, e->totals, CT_TOTALS * sizeof(double)));
    if (training)
        CT_TRY(ct_zero(rank->plan.stream, rank->gradients, rank->gradient_bytes));
    e->gradient_scale = load->scored ? (float)(1.0 / (double)load->scored) : 0;
    CT_TRY(run_tasks(e, comm));
    return e->transfers ? ct_stream_follow(rank->plan.stream, e->transfers) : CT_OK;
}

void ct_executor_close(ct_executor *e) {
    if (!e)
        return;
    for (int m = 0; m < e->rank->plan.micro_batches; m++)
        free(e->flights[m].slots);
    ct_batches_close(e->batches);
    ct_pool_free(&e->pool);
    free(e->flights);
    free(e->chunks);
    free(e->tasks);
    free(e->plain_table);
    free(e);
}
