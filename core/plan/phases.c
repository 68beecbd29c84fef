/* The phases in which the strategies edit a plan, and what the core derives after each. */
#include "core/plan/layout.h"

#include <string.h>

static void drop_absent(ct_unit *unit) {
    int32_t count = 0;
    bool follows_present = false; /* among the parameters that are joined */
    for (int32_t i = 0; i < unit->parameter_count; i++) {
        ct_parameter *p = unit->parameters[i];
        follows_present &= p->joined;
        if (p->absent)
            continue;
        p->joined = follows_present;
        follows_present = true;
        unit->parameters[count++] = p;
    }
    unit->parameter_count = count;
}

/* Counts the chunks, and marks the parameters of the units that are here. */
static ct_status derive_placement(ct_plan *plan) {
    for (int u = 0; u < plan->unit_count; u++) {
        ct_unit *unit = plan->units[u];
        drop_absent(unit);
        if (unit->chunk < 0)
            continue;
        bool starts_chunk = u == 0 || plan->units[u - 1]->chunk != unit->chunk;
        if (starts_chunk && unit->chunk != plan->chunk_count)
            return ct_fail(CT_FAILED, "a rank's chunks must be runs of units, numbered in order");
        if (starts_chunk)
            plan->chunk_count++;
        for (int i = 0; i < unit->parameter_count; i++)
            if (!unit->parameters[i]->local) {
                unit->parameters[i]->local = true;
                unit->parameters[i]->home = u;
            }
    }
    return CT_OK;
}

static void derive_micro_batches(ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    int64_t samples = ct_divide_up(layout->spec->global_batch, plan->sample_parts);
    int64_t at_once = ct_min(samples, layout->spec->micro_batch);
    plan->micro_batches = (int32_t)ct_divide_up(samples, at_once);
    plan->token_rows = layout->batch_tokens = at_once * ct_spec_sample_tokens(layout->spec);
}

static void derive_rows_and_owners(ct_plan *plan) {
    ct_plan_require_rows(plan, plan->residual_parts);
    plan->token_rows = ct_round_up(plan->token_rows, plan->row_multiple);
    for (int i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->owned = (ct_range){0, ct_parameter_extent(plan->parameters[i])};
}

static ct_status derive(ct_layout *layout, ct_phase phase) {
    if (phase == CT_PHASE_PLACEMENT)
        return derive_placement(&layout->plan);
    if (phase == CT_PHASE_SAMPLES)
        derive_micro_batches(layout);
    if (phase == CT_PHASE_WIDTH)
        derive_rows_and_owners(&layout->plan);
    return CT_OK;
}

static bool handles(const ct_strategy_ops *ops, const char *feature) {
    for (const char *const *handled = ops->handles; handled && *handled; handled++)
        if (!strcmp(*handled, feature))
            return true;
    return false;
}

/* The first of the plan's features that the strategy does not handle, or NULL. */
static const char *unhandled_feature(const ct_plan *plan, const ct_strategy_ops *ops) {
    for (int i = 0; i < plan->feature_count; i++)
        if (!handles(ops, plan->features[i]))
            return plan->features[i];
    return NULL;
}

/* It falls whenever a strategy cuts a box or an owned range. */
static int64_t elements_held(const ct_plan *plan) {
    int64_t count = 0;
    for (int i = 0; i < plan->parameter_count; i++)
        count += ct_box_count(plan->parameters[i]->box) + plan->parameters[i]->owned.count;
    return count;
}

static ct_status refuse(const ct_strategy *strategy, const char *deed, const char *feature) {
    return ct_fail(
        CT_INVALID,
        "[parallel.%s] %s, and its plugin does not handle \"%s\", which this model uses; "
        "use a newer plugin, or another layout",
        strategy->axis.name, deed, feature);
}

static ct_status edit(ct_layout *layout, const ct_strategy *strategy, ct_phase phase) {
    ct_plan *plan = &layout->plan;
    const char *feature = unhandled_feature(plan, strategy->ops);
    if (!feature)
        return strategy->ops->edit(strategy->self, plan, phase);
    int64_t elements = elements_held(plan), position_parts = plan->position_parts;
    CT_TRY(strategy->ops->edit(strategy->self, plan, phase));
    if (elements_held(plan) != elements)
        return refuse(strategy, "splits weights", feature);
    if (layout->store.owner == &strategy->axis)
        return refuse(strategy, "owns the parameter store", feature);
    if (plan->position_parts != position_parts && plan->delta.taps &&
        !handles(strategy->ops, CT_FEATURE_DELTA))
        return refuse(strategy, "splits positions", CT_FEATURE_DELTA);
    return CT_OK;
}

ct_status ct_layout_run_phases(ct_layout *layout) {
    for (ct_phase phase = CT_PHASE_PLACEMENT; phase <= CT_PHASE_SCHEDULE; phase++) {
        for (int i = 0; i < layout->mesh.axis_count; i++)
            CT_TRY(edit(layout, &layout->mesh.strategies[i], phase));
        CT_TRY(derive(layout, phase));
    }
    return CT_OK;
}
