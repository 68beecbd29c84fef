/* A schedule's table of actions, broken into what the executor does one at a time. The
 * operations are made as they are asked for: a list of them all could outgrow the host's memory. */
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

    /* The table that was loaded last. */
    const ct_action *actions;
    int32_t count;
    ct_action *accumulation; /* holds them if there is no scheduler */
    int32_t *last_actions;   /* [unit]: the last action that adds to its gradients */
} ct_operations;

/* A place among the operations; all zeros is the start. */
typedef struct ct_operation_cursor {
    int32_t action;
    int32_t units_done; /* of that action */
} ct_operation_cursor;

void ct_operations_open(ct_operations *operations, const ct_plan *plan,
                        const ct_schedule *schedule);
/* Has the scheduler fill in the table, and checks it. Without one, gradients are accumulated. */
ct_status ct_operations_load(ct_operations *operations, ct_table *table);
/* Gives the operation at the cursor, and moves that on. False at the table's end. */
bool ct_operations_next(const ct_operations *operations, ct_operation_cursor *cursor,
                        ct_operation *operation);
void ct_operations_close(ct_operations *operations);

#endif
