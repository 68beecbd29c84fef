/* For a strategy whose ranks each compute one term of the experts' sum, for the rows of them all:
 * gathers the rows, runs the inner seam, and gives each rank its rows of the sum. */
#ifndef LIB_ROUTED_H
#define LIB_ROUTED_H

#include <ctrain/seams.h>

typedef struct routed_exchange {
    const ct_plan *plan;
    ct_group *group;
    bool gathers; /* false if every rank has all the rows already, and needs all of the sum */
    void *x, *choices, *shares, *d_y; /* gathered */
    void *term, *d_shares;            /* this rank's terms of y or d_x, and of d_shares */
} routed_exchange;

static inline int64_t routed_matrix_bytes(const ct_plan *plan, int64_t rows) {
    return rows * plan->hidden * ct_dtype_size(plan->dtype);
}

/* Of their choices, or their shares. */
static inline int64_t routed_list_bytes(const ct_plan *plan, int64_t rows) {
    return rows * plan->experts_per_token * (int64_t)sizeof(float);
}

/* `rows` counts the gathered ones. */
void routed_reserve(routed_exchange *exchange, ct_plan *plan, ct_group *group, bool gathers,
                    int64_t rows);
ct_status routed_forward(const routed_exchange *exchange, const ct_seam *inner,
                         const ct_experts_args *args);
ct_status routed_backward(const routed_exchange *exchange, const ct_seam *inner,
                          const ct_experts_args *args);
/* Adds a step's transfers to the axis's estimates. No computation hides them. */
void routed_estimate_traffic(const routed_exchange *exchange, int64_t rows, ct_axis *axis);

#endif
