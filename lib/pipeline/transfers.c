/* Turns an order of computation into tables with transfers.
 *
 * A rank's transfers run one at a time, each after all the rows above it, and a send may block
 * until it is received. Sorting every rank's rows by one simulated clock makes that safe:
 * computation by its finish, and a transfer, at both its ends, just after its producer's finish.
 * The earliest row that has not run is then always first on the ranks that it involves. And a
 * receive comes above the computation that is under way when the data is sent, so the two overlap.
 */
#include "lib/pipeline/pipeline.h"

#include <stdlib.h>

enum { NO_SENDER = -1, MOST_ROWS_PER_WORK = 3 };

typedef struct timed_row {
    int64_t time;
    int32_t sender; /* breaks ties alike on all ranks; NO_SENDER for computation */
    ct_action action;
} timed_row;

typedef struct row_list {
    timed_row *rows;
    int32_t count;
} row_list;

static int compare_rows(const void *a, const void *b) {
    const timed_row *x = a, *y = b;
    if (x->time != y->time)
        return x->time < y->time ? -1 : 1;
    return x->sender - y->sender;
}

/* Whether the model has a run at `index`, on another stage than `stage`. */
static bool is_elsewhere(const pipeline_split *split, int32_t index, int32_t stage) {
    return index >= 0 && index < split->count && split->runs[index].stage != stage;
}

static void add_computation(row_list *list, const pipeline_order *order,
                            const pipeline_work *work) {
    ct_action action = {work->kind, order->split->runs[work->index].chunk, work->micro_batch};
    list->rows[list->count++] = (timed_row){work->finish, NO_SENDER, action};
}

/* Brings the work's input from the run at index `from`. `produced` is [index, micro-batch]. */
static void add_receive(row_list *list, const pipeline_order *order, const pipeline_work *work,
                        ct_action_kind kind, int32_t from, const int64_t *produced) {
    const pipeline_run *run = &order->split->runs[work->index];
    if (!is_elsewhere(order->split, from, run->stage))
        return;
    int32_t sender = order->split->runs[from].stage;
    int64_t sent = produced[pipeline_cell(order, from, work->micro_batch)];
    ct_action action = {kind, run->chunk, work->micro_batch, .peer = sender};
    list->rows[list->count++] = (timed_row){sent, sender, action};
}

/* Takes the work's result to the run at index `to`. */
static void add_send(row_list *list, const pipeline_order *order, const pipeline_work *work,
                     ct_action_kind kind, int32_t to) {
    const pipeline_run *run = &order->split->runs[work->index];
    if (!is_elsewhere(order->split, to, run->stage))
        return;
    ct_action action = {kind, run->chunk, work->micro_batch, .peer = order->split->runs[to].stage};
    list->rows[list->count++] = (timed_row){work->finish, run->stage, action};
}

static void add_rows(row_list *list, const pipeline_order *order, const pipeline_work *work) {
    int32_t previous = work->index - 1, next = work->index + 1;
    add_computation(list, order, work);
    if (work->kind == CT_FORWARD) {
        add_receive(list, order, work, CT_RECEIVE_INPUT, previous, order->outputs);
        add_send(list, order, work, CT_SEND_OUTPUT, next);
    } else if (work->kind != CT_BACKWARD_WEIGHT) {
        add_receive(list, order, work, CT_RECEIVE_GRADIENT, next, order->gradients);
        add_send(list, order, work, CT_SEND_GRADIENT, previous);
    }
}

pipeline_table pipeline_table_of(const pipeline_order *order, int32_t stage) {
    const pipeline_stage *own = &order->stages[stage];
    CT_SCOPED timed_row *rows = ct_allocate(MOST_ROWS_PER_WORK * (int64_t)own->count, sizeof *rows);
    row_list list = {rows};
    for (int32_t i = 0; i < own->count; i++)
        add_rows(&list, order, &own->work[i]);
    qsort(rows, list.count, sizeof *rows, compare_rows);
    pipeline_table table = {ct_allocate(list.count, sizeof *table.actions), list.count};
    for (int32_t i = 0; i < table.count; i++)
        table.actions[i] = rows[i].action;
    return table;
}

/* The stage's next transfer from row `*at` on, or NULL at the table's end. */
static const ct_action *next_transfer(const pipeline_table *table, int32_t *at) {
    while (*at < table->count && table->actions[*at].kind < CT_SEND_OUTPUT)
        ++*at;
    return *at < table->count ? &table->actions[*at] : NULL;
}

static bool receives(const ct_action *receive, const ct_action *send, int32_t sender) {
    return receive && receive->peer == sender && receive->micro_batch == send->micro_batch &&
           ((send->kind == CT_SEND_OUTPUT && receive->kind == CT_RECEIVE_INPUT) ||
            (send->kind == CT_SEND_GRADIENT && receive->kind == CT_RECEIVE_GRADIENT));
}

ct_status pipeline_tables_verify(const pipeline_table *tables, int32_t stages) {
    CT_SCOPED int32_t *at = ct_allocate(stages, sizeof *at);
    for (bool moved = true; moved;) {
        moved = false;
        for (int32_t s = 0; s < stages; s++) {
            const ct_action *send = next_transfer(&tables[s], &at[s]);
            if (send && receives(next_transfer(&tables[send->peer], &at[send->peer]), send, s)) {
                at[s]++;
                at[send->peer]++;
                moved = true;
            }
        }
    }
    for (int32_t s = 0; s < stages; s++) {
        const ct_action *stuck = next_transfer(&tables[s], &at[s]);
        if (stuck)
            return ct_fail(CT_INVALID,
                           "would deadlock: stage %d waits for stage %d to move micro-batch %d", s,
                           stuck->peer, stuck->micro_batch);
    }
    return CT_OK;
}

ct_status pipeline_order_verify(const pipeline_order *order) {
    int32_t stages = order->split->stages;
    CT_SCOPED pipeline_table *tables = ct_allocate(stages, sizeof *tables);
    for (int32_t stage = 0; stage < stages; stage++)
        tables[stage] = pipeline_table_of(order, stage);
    ct_status status = pipeline_tables_verify(tables, stages);
    for (int32_t stage = 0; stage < stages; stage++)
        free(tables[stage].actions);
    return status;
}
