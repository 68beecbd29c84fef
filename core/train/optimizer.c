#include "core/train/optimizer.h"

#include "core/plan/fp8.h"

#include <ctrain/checkpoint.h>

#include <math.h>
#include <stdlib.h>

/* The group after `previous` in an order that all ranks share, or NULL. */
static ct_group *next_partial_group(const ct_rank *rank, const ct_group *previous) {
    ct_group *next = NULL;
    for (int i = 0; i < rank->plan.parameter_count; i++) {
        ct_group *group = rank->holdings[i].partial;
        if (group && group->size > 1 && (!previous || group->pattern > previous->pattern) &&
            (!next || group->pattern < next->pattern))
            next = group;
    }
    return next;
}

static ct_status sum_partial_gradients(const ct_rank *rank) {
    const ct_plan *plan = &rank->plan;
    CT_SCOPED ct_transfer *sums = ct_allocate(plan->parameter_count, sizeof *sums);
    for (ct_group *group = NULL; (group = next_partial_group(rank, group));) {
        int32_t count = 0;
        for (int i = 0; i < plan->parameter_count; i++) {
            const ct_parameter *p = plan->parameters[i];
            if (rank->holdings[i].partial == group)
                sums[count++] = (ct_transfer){CT_ALL_REDUCE, plan->state_dtype, p->owned_gradient,
                                              p->owned_gradient, p->owned.count};
        }
        CT_TRY(ct_group_transfer(group, plan->stream, sums, count));
    }
    return CT_OK;
}

ct_status ct_gradients_finish(ct_rank *rank, double *squares) {
    const ct_plan *plan = &rank->plan;
    if (rank->store.finish)
        CT_TRY(rank->store.finish(rank->store_self));
    CT_TRY(sum_partial_gradients(rank));
    CT_SCOPED ct_sum_squares_args *each = ct_allocate(plan->parameter_count, sizeof *each);
    int32_t count = 0;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        ct_range mine = ct_parameter_canonical(plan, p);
        if (!mine.count)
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

double ct_learning_rate(const ct_options *optimizer, int64_t step, int64_t steps) {
    double peak = ct_option_real(optimizer, "lr");
    double least =
        ct_option_given(optimizer, "min_lr") ? ct_option_real(optimizer, "min_lr") : peak / 10;
    int64_t falls_after = ct_option_int(optimizer, "warmup_steps");
    if (step <= falls_after)
        return peak * (double)step / (double)falls_after;
    if (ct_option_is(optimizer, "schedule", "wsd")) {
        int64_t length = ct_option_int(optimizer, "decay_steps");
        falls_after = ct_max(falls_after, steps - (length ? length : ct_divide_up(steps, 10)));
    }
    if (step <= falls_after || ct_option_is(optimizer, "schedule", "constant"))
        return peak;
    double progress = (double)(step - falls_after) / (double)(steps - falls_after);
    bool cosine = ct_option_is(optimizer, "schedule", "cosine");
    return least + (peak - least) * (cosine ? (1 + cos(M_PI * progress)) / 2 : 1 - progress);
}

/* The same on every holder of these elements, so that duplicates round alike. */
static uint64_t rounding_seed(const ct_rank *rank, const ct_parameter *p, int64_t update) {
    int64_t parts[] = {ct_option_int(rank->spec->run, "seed"),
                       update,
                       p->index,
                       p->box.rows.first,
                       p->box.columns.first,
                       p->owned.first};
    uint64_t seed = 0;
    for (int i = 0; i < CT_COUNT(parts); i++)
        seed = ((seed ^ seed >> 29) + (uint64_t)parts[i] + 1) * 0x9e3779b97f4a7c15;
    return seed;
}

ct_status ct_optimizer_update(ct_rank *rank, double norm, double rate, int64_t update) {
    const ct_plan *plan = &rank->plan;
    const ct_options *options = rank->spec->optimizer;
    double clip = ct_option_real(options, "clip"), decay = ct_option_real(options, "weight_decay");
    bool decays_vectors = ct_option_bool(options, "decay_vectors");
    ct_adamw_args args = {sizeof args,
                          .dtype = plan->state_dtype,
                          .rate = rate,
                          .beta1 = ct_option_real(options, "beta1"),
                          .beta2 = ct_option_real(options, "beta2"),
                          .epsilon = ct_option_real(options, "eps"),
                          .gradient_scale = clip > 0 ? fmin(1, clip / (norm + 1e-6)) : 1,
                          .step = update};
    CT_SCOPED ct_adamw_args *each = ct_allocate(plan->parameter_count, sizeof *each);
    int32_t count = 0;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        void *const *state = rank->holdings[i].state;
        if (!p->local || !p->owned.count)
            continue;
        args.count = p->owned.count;
        args.master = state[CT_WEIGHT];
        args.first_moment = state[CT_FIRST_MOMENT];
        args.second_moment = state[CT_SECOND_MOMENT];
        args.gradient = p->owned_gradient;
        args.rounded = plan->dtype != plan->state_dtype ? p->owned_weight : NULL;
        args.decay = p->dimensions > 1 || decays_vectors ? decay : 0;
        args.seed = rounding_seed(rank, p, update);
        each[count++] = args;
    }
    CT_TRY(ct_adamw_many(plan->stream, each, count));
    return ct_weights_publish(rank);
}

ct_status ct_weights_publish(ct_rank *rank) {
    ct_fp8_forget_weights(rank);
    return rank->store.publish ? rank->store.publish(rank->store_self) : CT_OK;
}
