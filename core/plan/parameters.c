#include "core/plan/parameters.h"

#include "core/plan/mesh.h"

#include <stdlib.h>
#include <string.h>

/* A smaller range goes whole to one of its holders, which spares checkpoints many tiny pieces. */
enum { SMALLEST_SHARED_RANGE = 1 << 16 };

typedef struct own_parameter {
    ct_parameter public; /* first, so that it leads back here */
    const ct_plan *plan;
} own_parameter;

ct_unit *ct_plan_add_unit(ct_plan *plan, const char *name) {
    ct_unit *unit = ct_allocate(1, sizeof *unit);
    *unit = (ct_unit){sizeof *unit, plan->unit_count, ct_format("%s", name)};
    CT_APPEND(plan->units, plan->unit_count, unit);
    return unit;
}

ct_parameter *ct_plan_add_parameter(ct_plan *plan, ct_unit *unit, const ct_parameter *declared) {
    own_parameter *own = ct_allocate(1, sizeof *own);
    own->plan = plan;
    ct_parameter *parameter = &own->public;
    memcpy(parameter, declared, offsetof(ct_parameter, index));
    parameter->size = sizeof *parameter;
    parameter->name = ct_format("%s", declared->name);
    parameter->index = plan->parameter_count;
    parameter->box = (ct_box){{0, parameter->rows}, {0, parameter->columns}};
    parameter->duplicated = ct_all_ranks(plan);
    parameter->partial = ct_plan_self(plan);
    CT_APPEND(plan->parameters, plan->parameter_count, parameter);
    ct_plan_tie_parameter(unit, parameter);
    return parameter;
}

void ct_plan_tie_parameter(ct_unit *unit, ct_parameter *parameter) {
    CT_APPEND(unit->parameters, unit->parameter_count, parameter);
}

void ct_plan_free_declarations(ct_plan *plan) {
    for (int i = 0; i < plan->unit_count; i++) {
        free((char *)plan->units[i]->name);
        free(plan->units[i]->parameters);
        free(plan->units[i]);
    }
    for (int i = 0; i < plan->parameter_count; i++) {
        free((char *)plan->parameters[i]->name);
        free(plan->parameters[i]->stored_name);
        free(plan->parameters[i]);
    }
    for (int i = 0; i < plan->feature_count; i++)
        free((char *)plan->features[i]);
    free(plan->features);
    free(plan->units);
    free(plan->parameters);
}

ct_range ct_packed_runs(const ct_parameter *p) {
    ct_range columns = p->box.columns;
    int64_t first = columns.first / CT_NF4_RUN;
    return (ct_range){first, ct_divide_up(columns.first + columns.count, CT_NF4_RUN) - first};
}

int64_t ct_parameter_extent(const ct_parameter *p) {
    if (!p->packing)
        return ct_box_count(p->box);
    int64_t element = ct_dtype_size(((const own_parameter *)p)->plan->dtype);
    return p->box.rows.count * ct_packed_runs(p).count * (int64_t)sizeof(ct_nf4_run) / element;
}

int64_t ct_unit_layout(const ct_unit *unit, int64_t *offsets) {
    int64_t end = 0;
    for (int i = 0; i < unit->parameter_count; i++) {
        if (!unit->parameters[i]->joined)
            end = ct_round_up(end, CT_BOX_ALIGNMENT);
        if (offsets)
            offsets[i] = end;
        end += ct_parameter_extent(unit->parameters[i]);
    }
    return ct_round_up(end, CT_BOX_ALIGNMENT);
}

int64_t ct_unit_gradient_layout(const ct_unit *unit, int64_t *offsets) {
    int64_t end = 0;
    for (int i = 0; i < unit->parameter_count; i++) {
        const ct_parameter *p = unit->parameters[i];
        if (!p->joined || p->frozen)
            end = ct_round_up(end, CT_BOX_ALIGNMENT);
        if (offsets)
            offsets[i] = end;
        end += p->frozen ? 0 : ct_box_count(p->box);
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

int64_t ct_plan_parameter_total(const ct_plan *plan) {
    int64_t total = 0;
    for (int i = 0; i < plan->parameter_count; i++)
        total += plan->parameters[i]->rows * plan->parameters[i]->columns;
    return total;
}

int64_t ct_plan_trained_total(const ct_plan *plan) {
    int64_t total = 0;
    for (int i = 0; i < plan->parameter_count; i++)
        if (!plan->parameters[i]->frozen)
            total += plan->parameters[i]->rows * plan->parameters[i]->columns;
    return total;
}

/* Each part of the backward pass costs as much as the forward, but a frozen matrix has only one.
 * The experts that are here stand for all, of which a token meets only its choices. */
double ct_unit_token_flops(const ct_unit *unit) {
    if (unit->skips_backward || unit->flops == 0)
        return unit->flops;
    double common = 0, in_experts = 0; /* frozen elements */
    int32_t held = 0, latest = 0, chosen = 0;
    for (int i = 0; i < unit->parameter_count; i++) {
        const ct_parameter *p = unit->parameters[i];
        double frozen = p->frozen && p->dimensions == 2 && p->column_role != CT_ROLE_TAPS
                            ? (double)(p->rows * p->columns)
                            : 0;
        *(p->expert ? &in_experts : &common) += frozen;
        if (p->expert > latest) {
            held++;
            latest = p->expert;
            chosen = ((const own_parameter *)p)->plan->experts_per_token;
        }
    }
    return 3 * unit->flops - 2 * (common + (held ? in_experts * chosen / held : 0));
}

double ct_plan_token_flops(const ct_plan *plan) {
    double flops = 0;
    for (int i = 0; i < plan->unit_count; i++)
        flops += ct_unit_token_flops(plan->units[i]);
    return flops;
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(const ct_parameter *const *)a)->name, (*(const ct_parameter *const *)b)->name);
}

ct_parameter_index ct_parameter_index_of(const ct_plan *plan) {
    const ct_parameter **sorted = ct_allocate(plan->parameter_count, sizeof *sorted);
    for (int i = 0; i < plan->parameter_count; i++)
        sorted[i] = plan->parameters[i];
    qsort(sorted, plan->parameter_count, sizeof *sorted, by_name);
    return (ct_parameter_index){sorted, plan->parameter_count};
}

const ct_parameter *ct_parameter_index_find(const ct_parameter_index *index, const char *name) {
    const ct_parameter *wanted = &(ct_parameter){.name = name};
    const ct_parameter **found =
        index->count ? bsearch(&wanted, index->sorted, index->count, sizeof wanted, by_name) : NULL;
    return found ? *found : NULL;
}

void ct_parameter_index_free(ct_parameter_index *index) { free(index->sorted); }
