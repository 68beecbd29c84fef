/* Balances the routers by the previous step's loads, counted over all ranks. With those fixed, the
 * balance loss is a plain sum over tokens, so no layout changes its gradient. */
#ifndef CORE_STEP_BALANCE_H
#define CORE_STEP_BALANCE_H

#include "core/plan/layout.h"

/* All zeros but the plan, for a model without experts. */
typedef struct ct_balance {
    const ct_plan *plan;
    int32_t routers;
    ct_balancing *balancings; /* [routers] */
    bool pinned;              /* choices follow from the tokens alone, so none can be a near tie */
    /* [routers, experts]: how often the previous step chose each, or all zeros. Ranks with the same
     * rows all count them, so only the ratios mean anything. */
    int64_t *counts;
    void *totals, *loads; /* device: as ct_route_args has them, for each router */
    double *host_totals;
    float *host_loads;
    int64_t collapsed_steps; /* in a row, up to now */
    bool warned;
} ct_balance;

void ct_balance_reserve(ct_balance *balance, ct_plan *plan);
ct_status ct_balance_start(ct_balance *balance);
void ct_balance_free(ct_balance *balance);

/* Before a step's passes, and after them. The second is collective; once the stream has finished,
 * the functions below speak of that step. */
ct_status ct_balance_begin(ct_balance *balance, int64_t positions);
ct_status ct_balance_sum(const ct_balance *balance, ct_group *world);

/* The share of the step's positions that chose the expert. */
double ct_balance_share(const ct_balance *balance, int32_t router, int32_t expert);
/* Without its coefficient, so experts_per_token if the routers are balanced. */
double ct_balance_loss(const ct_balance *balance);
/* The busiest expert's load, over the mean. */
double ct_balance_largest_load(const ct_balance *balance);
/* Makes this step the previous one, and warns once if a router has stayed collapsed. */
void ct_balance_advance(ct_balance *balance, int64_t run_steps);

#endif
