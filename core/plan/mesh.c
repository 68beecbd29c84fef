#include "core/plan/mesh.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

ct_status ct_mesh_open(ct_mesh *mesh, const ct_spec *spec, int32_t rank) {
    int32_t stride = 1;
    for (int i = 0; i < spec->axis_count; i++) {
        const ct_axis_spec *wanted = &spec->axes[i];
        const ct_strategy_ops *ops = wanted->plugin->ops;
        if (wanted->ranks == 1 && !ops->always)
            continue;
        ct_strategy *strategy = &mesh->strategies[mesh->axis_count];
        strategy->ops = ops;
        strategy->axis = (ct_axis){.size = sizeof(ct_axis),
                                   .name = wanted->name,
                                   .index = mesh->axis_count,
                                   .ranks = wanted->ranks,
                                   .place = rank / stride % wanted->ranks,
                                   .stride = stride};
        CT_TRY(ops->open(wanted->options, &strategy->axis, &strategy->self));
        mesh->axes[mesh->axis_count++] = &strategy->axis;
        stride *= wanted->ranks;
    }
    return CT_OK;
}

void ct_mesh_close(ct_mesh *mesh) {
    for (int i = mesh->axis_count - 1; i >= 0; i--)
        mesh->strategies[i].ops->close(mesh->strategies[i].self);
    for (int i = 0; i < mesh->group_count; i++) {
        free(mesh->groups[i]->name);
        free(mesh->groups[i]);
    }
    free(mesh->groups);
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

ct_group *ct_mesh_group(ct_mesh *mesh, const ct_plan *plan, const char *name,
                        const ct_ranks *ranks) {
    ct_group wanted = {.rank = ct_ranks_index(plan, ranks), .size = ct_ranks_count(ranks)};
    int32_t shape[CT_MAX_AXES][2] = {{0}};
    for (int i = 0; i < plan->axis_count; i++) {
        ct_slice slice = ranks->axes[i];
        shape[i][0] = slice.count;
        shape[i][1] = slice.count > 1 ? slice.stride : 1;
        wanted.leader += slice.first * plan->axes[i]->stride;
    }
    wanted.pattern = (int64_t)(XXH64(shape, sizeof shape, XXH64(name, strlen(name), 0)) >> 2);
    for (int i = 0; i < mesh->group_count; i++)
        if (mesh->groups[i]->pattern == wanted.pattern)
            return mesh->groups[i];
    wanted.name = ct_format("%s", name);
    ct_group *group = memcpy(ct_allocate(1, sizeof wanted), &wanted, sizeof wanted);
    CT_APPEND(mesh->groups, mesh->group_count, group);
    return group;
}
