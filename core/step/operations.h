/* A schedule's table of actions, broken into what the executor does one at a time. */
#ifndef CORE_STEP_OPERATIONS_H
#define CORE_STEP_OPERATIONS_H

#include "core/plan/layout.h"

/* One unit's share of an action, or a whole transfer. */
typedef struct ct_operation {
    ct_action action;
    const ct_unit *unit; /* NULL for a transfer */
    unsigned needs;      /* of the store */
    bool opens, closes;  /* its action */
    bool last;           /* to add to the unit's gradients */
} ct_operation;

typedef struct ct_operations {
    const ct_plan *plan;
    const ct_schedule *schedule;
    ct_range *chunks; /* their units */
    ct_operation *list;
    int64_t count;
} ct_operations;

void ct_operations_open(ct_operations *operations, const ct_plan *plan,
                        const ct_schedule *schedule);
/* Lists those of a table, which the scheduler fills in. Without one, gradients are accumulated. */
ct_status ct_operations_list(ct_operations *operations, ct_table *table);
void ct_operations_close(ct_operations *operations);

#endif
