/* Builds a rank's plan: the mesh, the model, the strategies' phases, then memory. */
#include "core/plan/rank.h"

#include "core/train/executor.h"

#include <stdlib.h>

static ct_status open_strategies(ct_rank *rank) {
    ct_plan *plan = &rank->plan;
    int32_t stride = 1;
    for (int i = 0; i < rank->spec->axis_count; i++) {
        const ct_axis_spec *axis = &rank->spec->axes[i];
        const ct_strategy_ops *ops = axis->plugin->ops;
        if (axis->ranks == 1 && !ops->always)
            continue;
        ct_strategy *strategy = &rank->strategies[plan->axis_count];
        *strategy = (ct_strategy){{sizeof(ct_axis), axis->name, plan->axis_count, axis->ranks,
                                   plan->rank / stride % axis->ranks, stride},
                                  axis->plugin,
                                  ops};
        CT_TRY(ops->open(axis->options, &strategy->axis, &strategy->self));
        rank->axes[plan->axis_count++] = &strategy->axis;
        stride *= axis->ranks;
    }
    return CT_OK;
}

static ct_status settle_placement(ct_plan *plan) {
    for (int u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        if (unit->chunk < 0)
            continue;
        bool continues = u && plan->units[u - 1]->chunk == unit->chunk;
        if (!continues && unit->chunk != plan->chunk_count++)
            return ct_fail(CT_INVALID, "a rank's chunks must be runs of units, numbered in order");
        for (int i = 0; i < unit->parameter_count; i++)
            if (!unit->parameters[i]->local) {
                unit->parameters[i]->local = true;
                unit->parameters[i]->home = u;
            }
    }
    return CT_OK;
}

/* What follows from a phase, for the next ones to build on. */
static ct_status settle(ct_rank *rank, ct_phase phase) {
    ct_plan *plan = &rank->plan;
    if (phase == CT_PHASE_PLACEMENT)
        return settle_placement(plan);
    if (phase == CT_PHASE_SAMPLES) {
        int64_t samples = ct_divide_up(rank->spec->global_batch, plan->sample_parts);
        int64_t at_once = ct_min(samples, rank->spec->micro_batch);
        plan->micro_batches = (int32_t)ct_divide_up(samples, at_once);
        plan->token_rows = rank->batch_tokens = at_once * plan->sequence;
    }
    if (phase == CT_PHASE_WIDTH) {
        ct_plan_require_rows(plan, plan->residual_parts);
        plan->token_rows = ct_round_up(plan->token_rows, plan->row_multiple);
        for (int i = 0; i < plan->parameter_count; i++)
            plan->parameters[i]->owned = (ct_range){0, ct_box_count(plan->parameters[i]->box)};
    }
    return CT_OK;
}

static ct_status reserve(ct_rank *rank) {
    ct_plan *plan = &rank->plan;
    rank->workload =
        (ct_workload){sizeof(ct_workload),
                      plan->dtype,
                      .deterministic = ct_option_bool(rank->spec->run, "deterministic"),
                      .state_dtype = plan->state_dtype,
                      .fp8 = plan->fp8,
                      .forward_only = !plan->training};
    for (int i = 0; i < plan->axis_count; i++)
        if (rank->strategies[i].ops->reserve)
            CT_TRY(rank->strategies[i].ops->reserve(rank->strategies[i].self, plan));
    CT_TRY(rank->model->reserve(rank->model_self, plan));
    ct_seams_reserve(rank);
    ct_state_reserve(rank);
    CT_TRY(ct_executor_reserve(rank));
    if (rank->spec->device->workspace_bytes)
        rank->bytes[CT_MEMORY_SCRATCH] += rank->spec->device->workspace_bytes(&rank->workload);
    return CT_OK;
}

static ct_status build(ct_rank *rank) {
    const ct_spec *spec = rank->spec;
    ct_plan *plan = &rank->plan;
    if (plan->state_dtype == CT_BF16 && plan->dtype != CT_BF16)
        return ct_option_fail(spec->optimizer, "state", "needs [run] precision = bf16 or fp8");
    ct_plan_require_rows(plan, spec->device->row_multiple);
    ct_seams_install_defaults(rank);
    CT_TRY(open_strategies(rank));
    CT_TRY(
        rank->model->open(spec->model, spec->model_config, spec->model_origin, &rank->model_self));
    CT_TRY(rank->model->declare(rank->model_self, plan));
    for (ct_phase phase = CT_PHASE_PLACEMENT; phase <= CT_PHASE_SCHEDULE; phase++) {
        for (int i = 0; i < plan->axis_count; i++)
            CT_TRY(rank->strategies[i].ops->edit(rank->strategies[i].self, plan, phase));
        CT_TRY(settle(rank, phase));
    }
    return reserve(rank);
}

ct_status ct_rank_plan(const ct_spec *spec, int32_t index, ct_rank **planned) {
    return ct_rank_plan_scheduled(spec, index, NULL, planned);
}

ct_status ct_rank_plan_scheduled(const ct_spec *spec, int32_t index, ct_scheduler scheduler,
                                 ct_rank **planned) {
    ct_rank *rank = ct_allocate(1, sizeof *rank);
    bool training = spec->purpose != CT_FOR_INFERENCE;
    bool lean = training && ct_option_is(spec->optimizer, "state", "bf16");
    rank->spec = spec;
    rank->scheduler = scheduler;
    rank->model = spec->model_plugin->ops;
    rank->plan = (ct_plan){sizeof(ct_plan),
                           index,
                           spec->ranks,
                           rank->axes,
                           .dtype = spec->dtype,
                           .state_dtype = lean       ? CT_BF16
                                          : training ? CT_F32
                                                     : spec->dtype,
                           .fp8 = spec->fp8,
                           .recompute = spec->recompute,
                           .training = training,
                           .sequence = spec->sequence,
                           .sample_parts = 1,
                           .row_multiple = spec->fp8 ? 16 : 1,
                           .position_parts = 1,
                           .residual_parts = 1,
                           .resident_weights = true,
                           .resident_gradients = true,
                           .workload = &rank->workload};
    ct_status status = build(rank);
    *planned = status == CT_OK ? rank : NULL;
    if (status != CT_OK)
        ct_rank_close(rank);
    return status;
}

static void free_declarations(ct_plan *plan) {
    for (int i = 0; i < plan->unit_count; i++) {
        free((char *)plan->units[i]->name);
        free(plan->units[i]->parameters);
        free(plan->units[i]);
    }
    for (int i = 0; i < plan->parameter_count; i++) {
        free((char *)plan->parameters[i]->name);
        free(plan->parameters[i]);
    }
    free(plan->units);
    free(plan->parameters);
}

void ct_rank_close(ct_rank *rank) {
    if (!rank)
        return;
    ct_executor_close(rank->executor);
    for (int i = rank->plan.axis_count - 1; i >= 0; i--)
        rank->strategies[i].ops->close(rank->strategies[i].self);
    if (rank->model_self)
        rank->model->close(rank->model_self);
    ct_device_release(rank->plan.device, rank->memory, false);
    for (ct_seam *inner; rank->seams; rank->seams = inner) {
        inner = (ct_seam *)rank->seams->inner;
        free(rank->seams);
    }
    for (int i = 0; i < rank->group_count; i++) {
        free(rank->groups[i]->name);
        free(rank->groups[i]);
    }
    free_declarations(&rank->plan);
    free(rank->groups);
    free(rank->reservations);
    free(rank->holdings);
    free(rank->defaults.projections);
    free(rank);
}

/* The next world rank that differs from 0 only on uneven axes, or plan->ranks. */
static int32_t next_candidate(const ct_plan *plan, int32_t index) {
    for (int i = 0; i < plan->axis_count; i++) {
        const ct_axis *axis = plan->axes[i];
        if (!axis->uneven)
            continue;
        if (index / axis->stride % axis->ranks < axis->ranks - 1)
            return index + axis->stride;
        index -= (axis->ranks - 1) * axis->stride;
    }
    return plan->ranks;
}

ct_status ct_rank_plan_largest(const ct_spec *spec, ct_rank **largest) {
    CT_TRY(ct_rank_plan(spec, 0, largest));
    for (int32_t index = 0; (index = next_candidate(&(*largest)->plan, index)) < spec->ranks;) {
        ct_rank *other;
        ct_status status = ct_rank_plan(spec, index, &other);
        bool replaces = status != CT_OK || ct_rank_bytes(other) > ct_rank_bytes(*largest);
        ct_rank_close(replaces ? *largest : other);
        if (replaces)
            *largest = other;
        CT_TRY(status);
    }
    return CT_OK;
}

int64_t ct_plan_parameter_total(const ct_plan *plan) {
    int64_t total = 0;
    for (int i = 0; i < plan->parameter_count; i++)
        total += plan->parameters[i]->rows * plan->parameters[i]->columns;
    return total;
}

double ct_plan_token_flops(const ct_plan *plan) {
    double forward = 0;
    for (int i = 0; i < plan->unit_count; i++)
        forward += plan->units[i]->flops;
    return 3 * forward;
}

ct_status ct_rank_start(ct_rank *rank) {
    CT_TRY(ct_device_prepare(rank->plan.device, &rank->workload));
    if (rank->model->start)
        CT_TRY(rank->model->start(rank->model_self, &rank->plan));
    for (int i = 0; i < rank->plan.axis_count; i++)
        if (rank->strategies[i].ops->start)
            CT_TRY(rank->strategies[i].ops->start(rank->strategies[i].self, &rank->plan));
    return ct_executor_start(rank->executor);
}
