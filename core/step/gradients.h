/* Completing the gradients: the sums that no strategy claimed, and the norm. */
#ifndef CORE_STEP_GRADIENTS_H
#define CORE_STEP_GRADIENTS_H

#include "core/state/table.h"

typedef struct ct_gradients {
    const ct_state_table *state;
    ct_group **partial; /* for each parameter: who still has to sum its gradient, or NULL */
} ct_gradients;

/* Asks for the groups. */
void ct_gradients_plan(ct_gradients *gradients, const ct_state_table *state, ct_plan *plan);
void ct_gradients_free(ct_gradients *gradients);

/* Before a step: zeroes those that the core allocated. */
ct_status ct_gradients_zero(const ct_gradients *gradients);
/* Completes every owned gradient, and adds this rank's share of the squared norm to `*squares`. */
ct_status ct_gradients_finish(const ct_gradients *gradients, double *squares);

#endif
