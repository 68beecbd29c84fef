#include "core/step/operations.h"

#include <stdlib.h>

void ct_operations_open(ct_operations *operations, const ct_plan *plan,
                        const ct_schedule *schedule) {
    ct_range *chunks = ct_allocate(plan->chunk_count, sizeof *chunks);
    for (int u = 0; u < plan->unit_count; u++) {
        if (plan->units[u]->chunk < 0)
            continue;
        ct_range *chunk = &chunks[plan->units[u]->chunk];
        if (!chunk->count)
            chunk->first = u;
        chunk->count++;
    }
    *operations = (ct_operations){.plan = plan, .schedule = schedule, .chunks = chunks};
}

void ct_operations_close(ct_operations *operations) {
    free(operations->chunks);
    free(operations->list);
}

static unsigned needs_of(ct_action_kind kind, const ct_unit *unit) {
    if (kind == CT_BACKWARD_WEIGHT)
        return unit->defers_weights ? CT_NEEDS_GRADIENTS : 0;
    if (kind == CT_FORWARD || (kind == CT_BACKWARD_INPUT && unit->defers_weights))
        return CT_NEEDS_WEIGHTS;
    return CT_NEEDS_WEIGHTS | CT_NEEDS_GRADIENTS;
}

static void add_action(ct_operations *all, ct_action action) {
    if (action.kind >= CT_SEND_OUTPUT) {
        CT_APPEND(all->list, all->count, (ct_operation){.action = action});
        return;
    }
    ct_range units = all->chunks[action.chunk];
    int64_t before = all->count;
    for (int64_t i = 0; i < units.count; i++) {
        int64_t index = units.first + (action.kind == CT_FORWARD ? i : units.count - 1 - i);
        const ct_unit *unit = all->plan->units[index];
        unsigned needs = needs_of(action.kind, unit);
        if (needs)
            CT_APPEND(all->list, all->count, (ct_operation){action, unit, needs});
    }
    if (all->count > before) {
        all->list[before].opens = true;
        all->list[all->count - 1].closes = true;
    }
}

/* Each micro-batch forward through every chunk, then back. */
static void add_accumulation(ct_operations *all, const ct_table *table) {
    int32_t chunks = all->plan->chunk_count;
    for (int32_t m = 0; m < table->micro_batches; m++) {
        for (int32_t chunk = 0; chunk < chunks; chunk++)
            add_action(all, (ct_action){CT_FORWARD, chunk, m});
        if (!table->training)
            continue;
        for (int32_t chunk = chunks - 1; chunk >= 0; chunk--)
            add_action(all, (ct_action){CT_BACKWARD, chunk, m});
    }
}

static ct_status add_scheduled(ct_operations *all, ct_table *table) {
    CT_TRY(all->schedule->scheduler(all->schedule->self, table));
    for (int i = 0; i < table->action_count; i++) {
        ct_action action = table->actions[i];
        if (action.kind < CT_FORWARD || action.kind > CT_RECEIVE_GRADIENT || action.chunk < 0 ||
            action.chunk >= all->plan->chunk_count || action.micro_batch < 0 ||
            action.micro_batch >= table->micro_batches)
            return ct_fail(CT_FAILED, "row %d of the schedule is out of range", i);
        add_action(all, action);
    }
    return CT_OK;
}

static void mark_last_gradients(ct_operations *all) {
    CT_SCOPED bool *seen = ct_allocate(all->plan->unit_count, sizeof *seen);
    for (int64_t i = all->count - 1; i >= 0; i--) {
        ct_operation *operation = &all->list[i];
        if (operation->needs & CT_NEEDS_GRADIENTS) {
            operation->last = !seen[operation->unit->index];
            seen[operation->unit->index] = true;
        }
    }
}

ct_status ct_operations_list(ct_operations *operations, ct_table *table) {
    operations->count = 0;
    if (operations->schedule->scheduler)
        CT_TRY(add_scheduled(operations, table));
    else
        add_accumulation(operations, table);
    if (table->micro_batches > operations->plan->micro_batches)
        return ct_fail(CT_FAILED, "a step has %d micro-batches, and %d were planned for",
                       table->micro_batches, operations->plan->micro_batches);
    mark_last_gradients(operations);
    return CT_OK;
}
