/* Turns an order of computation into tables with transfers.
 *
 * A rank's transfers run one at a time, each after all the rows above it, and a send may block
 * until it is received. Sorting every rank's rows by one simulated clock makes that safe:
 * computation by its finish, and a transfer, at both its ends, just after its producer's finish.
 * The earliest row that has not run is then always first on the ranks that it involves. And a
 * receive comes above the computation that is under way when the data is sent, so the two overlap.
 */
#include "plugins/pp/pp.h"

#include <stdlib.h>

typedef struct timed {
    int64_t time;
    int32_t sender; /* breaks ties alike on all ranks; -1 for computation */
    ct_action action;
} timed;

static int earlier(const void *a, const void *b) {
    const timed *x = a, *y = b;
    return x->time != y->time ? (x->time > y->time) - (x->time < y->time) : x->sender - y->sender;
}

/* Appends the work's row, and those that bring its input and take its result away. */
static timed *add_rows(timed *rows, const pp_order *order, const pp_work *work) {
    const pp_split *split = order->split;
    const pp_run *run = &split->runs[work->index];
    int32_t m = work->micro_batch;
    *rows++ = (timed){work->finish, -1, {work->kind, run->chunk, m}};
    if (work->kind == CT_BACKWARD_WEIGHT)
        return rows;
    bool forward = work->kind == CT_FORWARD;
    int32_t from = work->index + (forward ? -1 : 1), to = work->index + (forward ? 1 : -1);
    if (from >= 0 && from < split->count && split->runs[from].stage != run->stage) {
        int32_t peer = split->runs[from].stage;
        int64_t sent = (forward ? order->outputs : order->gradients)[pp_cell(order, from, m)];
        ct_action_kind kind = forward ? CT_RECEIVE_INPUT : CT_RECEIVE_GRADIENT;
        *rows++ = (timed){sent, peer, {kind, run->chunk, m, peer}};
    }
    if (to >= 0 && to < split->count && split->runs[to].stage != run->stage) {
        ct_action_kind kind = forward ? CT_SEND_OUTPUT : CT_SEND_GRADIENT;
        *rows++ = (timed){work->finish, run->stage, {kind, run->chunk, m, split->runs[to].stage}};
    }
    return rows;
}

pp_table pp_table_of(const pp_order *order, int32_t stage) {
    const pp_stage *own = &order->stages[stage];
    CT_SCOPED timed *rows = ct_allocate(3 * (int64_t)own->count, sizeof *rows);
    timed *end = rows;
    for (int32_t i = 0; i < own->count; i++)
        end = add_rows(end, order, &own->work[i]);
    qsort(rows, end - rows, sizeof *rows, earlier);
    pp_table table = {ct_allocate(end - rows, sizeof *table.actions), (int32_t)(end - rows)};
    for (int32_t i = 0; i < table.count; i++)
        table.actions[i] = rows[i].action;
    return table;
}

/* The stage's next transfer from row `*at` on, or NULL at the table's end. */
static const ct_action *next_transfer(const pp_table *table, int32_t *at) {
    while (*at < table->count && table->actions[*at].kind < CT_SEND_OUTPUT)
        ++*at;
    return *at < table->count ? &table->actions[*at] : NULL;
}

static bool receives(const ct_action *receive, const ct_action *send, int32_t sender) {
    return receive && receive->peer == sender && receive->micro_batch == send->micro_batch &&
           ((send->kind == CT_SEND_OUTPUT && receive->kind == CT_RECEIVE_INPUT) ||
            (send->kind == CT_SEND_GRADIENT && receive->kind == CT_RECEIVE_GRADIENT));
}

ct_status pp_tables_verify(const pp_table *tables, int32_t stages) {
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

ct_status pp_order_verify(const pp_order *order) {
    int32_t stages = order->split->stages;
    CT_SCOPED pp_table *tables = ct_allocate(stages, sizeof *tables);
    for (int32_t stage = 0; stage < stages; stage++)
        tables[stage] = pp_table_of(order, stage);
    ct_status status = pp_tables_verify(tables, stages);
    for (int32_t stage = 0; stage < stages; stage++)
        free(tables[stage].actions);
    return status;
}
