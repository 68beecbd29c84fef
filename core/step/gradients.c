#include "core/step/gradients.h"

#include <stdlib.h>

void ct_gradients_plan(ct_gradients *gradients, const ct_state_table *state, ct_plan *plan) {
    gradients->state = state;
    gradients->partial = ct_allocate(plan->parameter_count, sizeof *gradients->partial);
    for (int i = 0; i < plan->parameter_count; i++)
        if (ct_state_trains(state, plan->parameters[i]))
            gradients->partial[i] = ct_plan_group(plan, "the ranks that share a gradient",
                                                  &plan->parameters[i]->partial);
}

void ct_gradients_free(ct_gradients *gradients) { free(gradients->partial); }

ct_status ct_gradients_zero(const ct_gradients *gradients) {
    const ct_state_block *block = &gradients->state->blocks[CT_STATE_GRADIENT];
    return ct_zero(gradients->state->plan->stream, block->memory, block->bytes);
}

/* The group after `previous` in an order that all ranks share, or NULL. */
static ct_group *next_group(const ct_gradients *gradients, const ct_group *previous) {
    ct_group *next = NULL;
    for (int i = 0; i < gradients->state->plan->parameter_count; i++) {
        ct_group *group = gradients->partial[i];
        if (!group || group->size == 1 || (previous && group->pattern <= previous->pattern))
            continue;
        if (!next || group->pattern < next->pattern)
            next = group;
    }
    return next;
}

static ct_status sum_over(const ct_gradients *gradients, ct_group *group) {
    const ct_plan *plan = gradients->state->plan;
    CT_SCOPED ct_transfer *sums = ct_allocate(plan->parameter_count, sizeof *sums);
    int32_t count = 0;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (gradients->partial[i] == group)
            sums[count++] = (ct_transfer){CT_ALL_REDUCE, plan->state_dtype, p->owned_gradient,
                                          p->owned_gradient, p->owned.count};
    }
    return ct_group_transfer(group, plan->stream, sums, count);
}

static ct_status add_squares(const ct_state_table *state, double *squares) {
    const ct_plan *plan = state->plan;
    CT_SCOPED ct_sum_squares_args *each = ct_allocate(plan->parameter_count, sizeof *each);
    int32_t count = 0;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        ct_range mine = ct_parameter_canonical(plan, p);
        if (!ct_state_trains(state, p) || !mine.count)
            continue;
        void *x = ct_element(p->owned_gradient, plan->state_dtype, mine.first - p->owned.first);
        each[count++] = (ct_sum_squares_args){.size = sizeof *each,
                                              .x = x,
                                              .dtype = plan->state_dtype,
                                              .count = mine.count,
                                              .total = squares};
    }
    return ct_sum_squares_many(plan->stream, each, count);
}

ct_status ct_gradients_finish(const ct_gradients *gradients, double *squares) {
    const ct_store *store = &gradients->state->layout->store;
    if (store->ops.finish)
        CT_TRY(store->ops.finish(store->self));
    for (ct_group *group = next_group(gradients, NULL); group; group = next_group(gradients, group))
        CT_TRY(sum_over(gradients, group));
    return add_squares(gradients->state, squares);
}
