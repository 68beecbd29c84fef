#include "core/plan/layout.h"

#include "core/plan/freezing.h"
#include "core/plan/optimizer.h"

#include <stdlib.h>

static ct_dtype state_dtype(const ct_spec *spec) {
    if (spec->purpose == CT_FOR_INFERENCE)
        return spec->dtype;
    return ct_option_is(spec->optimizer, "state", "bf16") ? CT_BF16 : CT_F32;
}

/* Right for one rank, until the strategies edit it. */
static void start_plan(ct_layout *layout, int32_t rank) {
    const ct_spec *spec = layout->spec;
    layout->plan = (ct_plan){.size = sizeof(ct_plan),
                             .rank = rank,
                             .ranks = spec->ranks,
                             .axes = layout->mesh.axes,
                             .dtype = spec->dtype,
                             .state_dtype = state_dtype(spec),
                             .fp8 = spec->fp8,
                             .recompute = spec->recompute,
                             .training = spec->purpose != CT_FOR_INFERENCE,
                             .sequence = spec->sequence,
                             .sample_parts = 1,
                             .row_multiple = spec->fp8 ? 16 : 1,
                             .position_parts = 1,
                             .residual_parts = 1,
                             .routed_parts = 1,
                             .resident_weights = true,
                             .resident_gradients = true,
                             .workload = &layout->workload};
    ct_plan_require_rows(&layout->plan, spec->device->row_multiple);
}

static ct_status check_slots(const ct_layout *layout) {
    const ct_spec *spec = layout->spec;
    const ct_workload *work = &layout->workload;
    const struct {
        const char *name;
        bool used, present;
    } slots[] = {{"route", layout->plan.experts != 0, CT_DEVICE_HAS(spec, route)},
                 {"experts", layout->plan.experts != 0, CT_DEVICE_HAS(spec, experts)},
                 {"delta", work->delta_rows != 0, CT_DEVICE_HAS(spec, delta)},
                 {"gate", work->gate, CT_DEVICE_HAS(spec, gate)},
                 {"centered_norm", work->centered_norm, CT_DEVICE_HAS(spec, centered_norm)},
                 {"partial_rope", work->partial_rope, CT_DEVICE_HAS(spec, partial_rope)}};
    for (int i = 0; i < CT_COUNT(slots); i++)
        if (slots[i].used && !slots[i].present)
            return ct_fail(
                CT_INVALID,
                "the model needs the slot \"%s\", which its device's plugin lacks; use a newer one",
                slots[i].name);
    return CT_OK;
}

/* The strategies and the model size their memory, and may still refuse the layout. */
static ct_status reserve(ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    layout->workload =
        (ct_workload){.size = sizeof(ct_workload),
                      .dtype = plan->dtype,
                      .deterministic = ct_option_bool(layout->spec->run, "deterministic"),
                      .state_dtype = plan->state_dtype,
                      .fp8 = plan->fp8,
                      .forward_only = !plan->training};
    for (int i = 0; i < plan->axis_count; i++) {
        const ct_strategy *strategy = &layout->mesh.strategies[i];
        if (strategy->ops->reserve)
            CT_TRY(strategy->ops->reserve(strategy->self, plan));
    }
    const ct_adapter *adapter = &layout->adapter;
    if (adapter->opened && adapter->ops->reserve)
        CT_TRY(adapter->ops->reserve(adapter->self, plan));
    const ct_optimizer *optimizer = &layout->optimizer;
    if (optimizer->opened && optimizer->ops->reserve)
        CT_TRY(optimizer->ops->reserve(optimizer->self, plan));
    CT_TRY(layout->model.ops->reserve(layout->model.self, plan));
    CT_TRY(check_slots(layout));
    const ct_device_ops *device = layout->spec->device;
    if (device->workspace_bytes)
        layout->arena.bytes[CT_MEMORY_SCRATCH] += device->workspace_bytes(&layout->workload);
    return CT_OK;
}

static ct_status build(ct_layout *layout) {
    const ct_spec *spec = layout->spec;
    ct_plan *plan = &layout->plan;
    ct_model *model = &layout->model;
    if (plan->state_dtype == CT_BF16 && plan->dtype != CT_BF16)
        return ct_option_fail(spec->optimizer, "state", "needs [run] precision = bf16 or fp8");
    CT_TRY(ct_mesh_open(&layout->mesh, spec, plan->rank));
    plan->axis_count = layout->mesh.axis_count;
    CT_TRY(model->ops->open(spec->model, spec->model_config, spec->model_origin, &model->self));
    CT_TRY(model->ops->declare(model->self, plan));
    if (plan->experts)
        ct_plan_add_feature(plan, CT_FEATURE_EXPERTS);
    if (plan->delta.taps)
        ct_plan_add_feature(plan, CT_FEATURE_DELTA);
    CT_TRY(ct_layout_freeze(layout));
    CT_TRY(ct_layout_open_optimizer(layout));
    CT_TRY(ct_layout_run_phases(layout));
    layout->by_name = ct_parameter_index_of(plan);
    return reserve(layout);
}

ct_status ct_layout_plan(const ct_spec *spec, int32_t rank, ct_layout **planned) {
    ct_layout *layout = ct_allocate(1, sizeof *layout);
    layout->spec = spec;
    layout->model.ops = spec->model_plugin->ops;
    ct_chain_start(&layout->chain);
    start_plan(layout, rank);
    ct_status status = build(layout);
    *planned = status == CT_OK ? layout : NULL;
    if (status != CT_OK)
        ct_layout_close(layout);
    return status;
}

void ct_layout_close(ct_layout *layout) {
    if (!layout)
        return;
    ct_mesh_close(&layout->mesh);
    if (layout->optimizer.opened)
        layout->optimizer.ops->close(layout->optimizer.self);
    if (layout->adapter.opened)
        layout->adapter.ops->close(layout->adapter.self);
    if (layout->model.self)
        layout->model.ops->close(layout->model.self);
    ct_arena_free(&layout->arena);
    ct_chain_free(&layout->chain);
    ct_parameter_index_free(&layout->by_name);
    ct_plan_free_declarations(&layout->plan);
    free(layout);
}

/* Units that are elsewhere need transfers, so they lie along the axis that owns the schedule. */
ct_ranks ct_layout_stage(const ct_layout *layout) {
    const ct_plan *plan = &layout->plan;
    bool has_all_units = true;
    for (int32_t u = 0; u < plan->unit_count; u++)
        has_all_units &= plan->units[u]->chunk >= 0;
    ct_ranks ranks = ct_plan_self(plan);
    for (int32_t i = 0; i < plan->axis_count; i++)
        if (has_all_units || plan->axes[i] != layout->schedule.owner)
            ranks.axes[i] = ct_axis_all(plan->axes[i]);
    return ranks;
}

ct_status ct_layout_start(ct_layout *layout) {
    const ct_plan *plan = &layout->plan;
    CT_TRY(ct_device_prepare(plan->device, &layout->workload));
    if (layout->model.ops->start)
        CT_TRY(layout->model.ops->start(layout->model.self, plan));
    for (int i = 0; i < plan->axis_count; i++) {
        const ct_strategy *strategy = &layout->mesh.strategies[i];
        if (strategy->ops->start)
            CT_TRY(strategy->ops->start(strategy->self, plan));
    }
    return CT_OK;
}
