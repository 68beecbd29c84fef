/* The mesh as one rank sees it: a strategy for each axis, and the groups that they asked for. */
#ifndef CORE_PLAN_MESH_H
#define CORE_PLAN_MESH_H

#include "core/plan/spec.h"
#include "core/ports/comm.h"

typedef struct ct_strategy {
    ct_axis axis;
    const ct_strategy_ops *ops;
    void *self;
} ct_strategy;

/* Starts zeroed. */
typedef struct ct_mesh {
    ct_strategy strategies[CT_MAX_AXES];
    ct_axis *axes[CT_MAX_AXES]; /* theirs, for the plan */
    int32_t axis_count;
    ct_group **groups;
    int group_count;
} ct_mesh;

static inline ct_ranks ct_all_ranks(const ct_plan *plan) {
    ct_ranks ranks = ct_plan_self(plan);
    for (int32_t i = 0; i < plan->axis_count; i++)
        ranks.axes[i] = ct_axis_all(plan->axes[i]);
    return ranks;
}

/* Opens the strategies that take part. Close the mesh even after a failure. */
ct_status ct_mesh_open(ct_mesh *mesh, const ct_spec *spec, int32_t rank);
/* As ct_plan_group. */
ct_group *ct_mesh_group(ct_mesh *mesh, const ct_plan *plan, const char *name,
                        const ct_ranks *ranks);
void ct_mesh_close(ct_mesh *mesh);

#endif
