/* The ep strategy: its vtable, and what it does to a plan. */
#include "plugins/ep/ep.h"

#include <stdlib.h>

static ct_status open_strategy(const ct_options *options, ct_axis *axis, void **self) {
    expert_parallel *ep = *self = ct_allocate(1, sizeof *ep);
    *ep = (expert_parallel){options, axis};
    return CT_OK;
}

/* The first ranks take the spare ones, so none needs more memory than the first. */
static ct_range held_experts(const ct_plan *plan, const ct_axis *axis) {
    int64_t each = plan->experts / axis->ranks, spare = plan->experts % axis->ranks;
    return (ct_range){axis->place * each + ct_min(axis->place, spare),
                      each + (axis->place < spare)};
}

static ct_status place_experts(const expert_parallel *ep, ct_plan *plan) {
    if (!plan->experts)
        return ct_option_fail(ep->options, "size",
                              "splits experts, and this model has none (try [parallel.dp])");
    if (ep->axis->ranks > plan->experts)
        return ct_option_fail(ep->options, "size", "is more than the model's %d experts in a layer",
                              plan->experts);
    for (int32_t i = 0; i < plan->axis_count; i++)
        if (plan->axes[i]->splits_experts)
            return ct_option_fail(
                ep->options, "size",
                "splits experts that another axis has split; keep one of the two");
    ep->axis->splits_experts = true;
    ct_range held = held_experts(plan, ep->axis);
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        ct_parameter *p = plan->parameters[i];
        if (p->expert)
            p->absent = p->expert <= held.first || p->expert > held.first + held.count;
    }
    return CT_OK;
}

/* An expert sees all of the axis's tokens, so its gradient needs no sum along it. */
static void split_samples(expert_parallel *ep, ct_plan *plan) {
    ct_axis *axis = ep->axis;
    ep->plan = plan;
    plan->sample_part += plan->sample_parts * axis->place;
    plan->sample_parts *= axis->ranks;
    plan->routed_parts *= axis->ranks;
    ct_plan_split_tokens(plan, axis);
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        ct_parameter *p = plan->parameters[i];
        if (p->expert)
            p->partial.axes[axis->index] = p->duplicated.axes[axis->index] = ct_axis_self(axis);
    }
    ct_plan_wrap(plan, &ep_seams, ep);
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    if (phase == CT_PHASE_SAMPLES)
        split_samples(self, plan);
    return phase == CT_PHASE_PLACEMENT ? place_experts(self, plan) : CT_OK;
}

static ct_status reserve(void *self, ct_plan *plan) {
    expert_parallel *ep = self;
    int64_t rows = plan->token_rows * ep->axis->ranks;
    routed_reserve(&ep->exchange, plan, ct_plan_axis_group(plan, ep->axis), true, rows);
    ep_reserve_padding(ep, plan);
    routed_estimate_traffic(&ep->exchange, rows, ep->axis);
    return CT_OK;
}

static char *describe(void *self, const ct_plan *plan) {
    const expert_parallel *ep = self;
    return ct_format("a rank has %s%lld of each layer's %d experts, and sees at most %lld rows\n",
                     plan->experts % ep->axis->ranks ? "up to " : "",
                     (long long)ct_divide_up(plan->experts, ep->axis->ranks), plan->experts,
                     (long long)plan->token_rows * ep->axis->ranks);
}

static void candidates(const ct_search *search, ct_candidate_sink offer, void *context) {
    if (search->ranks > 1 && search->ranks <= search->plan->experts)
        offer(context, CT_ARGS(ct_candidate, .splits = CT_SPLITS_SAMPLES));
}

static const char *const features[] = {CT_FEATURE_EXPERTS, NULL};

static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 25,
                                    .open = open_strategy,
                                    .close = free,
                                    .edit = edit,
                                    .reserve = reserve,
                                    .start = ep_start,
                                    .describe = describe,
                                    .handles = features,
                                    .candidates = candidates};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "ep", .version = PACKAGE_VERSION,
          .summary = "Expert parallelism: each rank takes some of the samples and of the experts.",
          .ops = &ops)
