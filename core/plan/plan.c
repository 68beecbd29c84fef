/* The calls with which the model and the strategies fill in a plan. */
#include "core/plan/rank.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* A smaller range goes whole to one of its holders, which spares checkpoints many tiny pieces. */
enum { SMALLEST_SHARED_RANGE = 1 << 16 };

ct_unit *ct_plan_add_unit(ct_plan *plan, const char *name) {
    ct_unit *unit = ct_allocate(1, sizeof *unit);
    *unit = (ct_unit){sizeof *unit, plan->unit_count, ct_format("%s", name)};
    CT_APPEND(plan->units, plan->unit_count, unit);
    return unit;
}

ct_parameter *ct_plan_add_parameter(ct_plan *plan, ct_unit *unit, const ct_parameter *declared) {
    ct_parameter *parameter = ct_allocate(1, sizeof *parameter);
    memcpy(parameter, declared, offsetof(ct_parameter, index));
    parameter->size = sizeof *parameter;
    parameter->name = ct_format("%s", declared->name);
    parameter->index = plan->parameter_count;
    parameter->box = (ct_box){{0, parameter->rows}, {0, parameter->columns}};
    parameter->duplicated = parameter->partial = ct_plan_self(plan);
    for (int i = 0; i < plan->axis_count; i++)
        parameter->duplicated.axes[i] = ct_axis_all(plan->axes[i]);
    CT_APPEND(plan->parameters, plan->parameter_count, parameter);
    ct_plan_tie_parameter(unit, parameter);
    return parameter;
}

void ct_plan_tie_parameter(ct_unit *unit, ct_parameter *parameter) {
    CT_APPEND(unit->parameters, unit->parameter_count, parameter);
}

ct_ranks ct_plan_self(const ct_plan *plan) {
    ct_ranks self;
    for (int i = 0; i < CT_MAX_AXES; i++)
        self.axes[i] = i < plan->axis_count ? ct_axis_self(plan->axes[i]) : (ct_slice){0, 1, 1};
    return self;
}

int32_t ct_ranks_count(const ct_ranks *ranks) {
    int32_t count = 1;
    for (int i = 0; i < CT_MAX_AXES; i++)
        count *= ranks->axes[i].count;
    return count;
}

int32_t ct_ranks_index(const ct_plan *plan, const ct_ranks *ranks) {
    int32_t index = 0;
    for (int i = plan->axis_count - 1; i >= 0; i--) {
        ct_slice slice = ranks->axes[i];
        index = index * slice.count +
                (slice.count > 1 ? (plan->axes[i]->place - slice.first) / slice.stride : 0);
    }
    return index;
}

ct_group *ct_plan_group(ct_plan *plan, const char *name, const ct_ranks *ranks) {
    ct_rank *rank = ct_rank_of(plan);
    ct_group wanted = {.rank = ct_ranks_index(plan, ranks), .size = ct_ranks_count(ranks)};
    int32_t shape[CT_MAX_AXES][2] = {{0}};
    for (int i = 0; i < plan->axis_count; i++) {
        ct_slice slice = ranks->axes[i];
        shape[i][0] = slice.count;
        shape[i][1] = slice.count > 1 ? slice.stride : 1;
        wanted.leader += slice.first * plan->axes[i]->stride;
    }
    wanted.pattern = (int64_t)(XXH64(shape, sizeof shape, XXH64(name, strlen(name), 0)) >> 2);
    for (int i = 0; i < rank->group_count; i++)
        if (rank->groups[i]->pattern == wanted.pattern)
            return rank->groups[i];
    wanted.name = ct_format("%s", name);
    ct_group *group = memcpy(ct_allocate(1, sizeof wanted), &wanted, sizeof wanted);
    CT_APPEND(rank->groups, rank->group_count, group);
    return group;
}

ct_group *ct_plan_axis_group(ct_plan *plan, const ct_axis *axis) {
    CT_SCOPED char *name = ct_format("axis %s", axis->name);
    ct_ranks ranks = ct_plan_self(plan);
    ranks.axes[axis->index] = ct_axis_all(axis);
    return ct_plan_group(plan, name, &ranks);
}

void ct_plan_split_tokens(ct_plan *plan, ct_axis *axis) {
    axis->splits_tokens = true;
    for (int i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->partial.axes[axis->index] = ct_axis_all(axis);
}

void ct_plan_require_rows(ct_plan *plan, int64_t multiple) {
    int64_t common = plan->row_multiple;
    while (multiple > 0 && common % multiple)
        common += plan->row_multiple;
    plan->row_multiple = common;
}

void ct_plan_reserve(ct_plan *plan, ct_memory kind, int64_t bytes, void **memory) {
    ct_rank *rank = ct_rank_of(plan);
    /* The cap keeps the sums of an absurd model from wrapping; it still does not fit. */
    bytes = ct_round_up(ct_min(bytes, INT64_C(1) << 56), CT_ALIGNMENT);
    rank->bytes[kind] = ct_min(rank->bytes[kind] + bytes, INT64_C(1) << 59);
    CT_APPEND(rank->reservations, rank->reservation_count, (ct_reservation){bytes, memory});
}

int64_t ct_unit_layout(const ct_unit *unit, int64_t *offsets) {
    int64_t end = 0;
    for (int i = 0; i < unit->parameter_count; i++) {
        if (!unit->parameters[i]->joined)
            end = ct_round_up(end, CT_BOX_ALIGNMENT);
        if (offsets)
            offsets[i] = end;
        end += ct_box_count(unit->parameters[i]->box);
    }
    return ct_round_up(end, CT_BOX_ALIGNMENT);
}

ct_range ct_parameter_canonical(const ct_plan *plan, const ct_parameter *parameter) {
    int32_t holders = ct_ranks_count(&parameter->duplicated);
    int32_t me = ct_ranks_index(plan, &parameter->duplicated);
    ct_range owned = parameter->owned;
    if (!parameter->local)
        return (ct_range){0, 0};
    if (owned.count < SMALLEST_SHARED_RANGE)
        return (ct_range){owned.first, me == parameter->index % holders ? owned.count : 0};
    ct_range share = ct_share(owned.count, holders, me);
    return (ct_range){owned.first + share.first, share.count};
}

static ct_status claim(const ct_axis **owner, const ct_axis *axis, const char *what) {
    if (*owner)
        return ct_fail(CT_INVALID, "[parallel.%s] and [parallel.%s] both want to own the %s",
                       (*owner)->name, axis->name, what);
    *owner = axis;
    return CT_OK;
}

ct_status ct_plan_own_store(ct_plan *plan, const ct_axis *axis, const ct_store_ops *ops,
                            void *self) {
    ct_rank *rank = ct_rank_of(plan);
    CT_TRY(claim(&rank->store_owner, axis, "parameter store"));
    memcpy(&rank->store, ops, ct_min((int64_t)ops->size, sizeof *ops));
    rank->store_self = self;
    return CT_OK;
}

ct_status ct_plan_own_schedule(ct_plan *plan, const ct_axis *axis, ct_scheduler scheduler,
                               void *self, ct_group *group) {
    ct_rank *rank = ct_rank_of(plan);
    CT_TRY(claim(&rank->schedule_owner, axis, "schedule"));
    rank->scheduler = scheduler;
    rank->scheduler_self = self;
    rank->schedule_group = group;
    return CT_OK;
}
