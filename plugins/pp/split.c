/* Cuts the model into runs of units, and keeps a stage's own in its plan. */
#include "plugins/pp/pp.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* The lightest run of the lightest stage. Ties go to the later, which holds fewer activations. */
static int32_t lightest(const pipeline_split *split, const int64_t *stage_loads,
                        const int64_t *run_loads) {
    int32_t stage = 0;
    for (int32_t s = 1; s < split->stages; s++)
        stage = stage_loads[s] <= stage_loads[stage] ? s : stage;
    int32_t best = pipeline_index(split, stage, 0);
    for (int32_t chunk = 1; chunk < split->chunks; chunk++)
        if (run_loads[pipeline_index(split, stage, chunk)] <= run_loads[best])
            best = pipeline_index(split, stage, chunk);
    return best;
}

/* Deals out the units between the two ends as if they cost the same, which is the best split when
 * they do. */
static void deal(pipeline_split *split, const int64_t *costs, int32_t unit_count) {
    CT_SCOPED int64_t *stage_loads = ct_allocate(split->stages, sizeof *stage_loads);
    CT_SCOPED int64_t *run_loads = ct_allocate(split->count, sizeof *run_loads);
    int64_t middle = 0;
    for (int32_t u = 1; u < unit_count - 1; u++)
        middle += costs[u];
    middle = ct_max(1, middle / ct_max(1, unit_count - 2));
    for (int32_t dealt = 0; dealt < unit_count; dealt++) {
        int32_t index = dealt < split->count ? dealt : lightest(split, stage_loads, run_loads);
        int64_t cost = dealt == 0                  ? costs[0]
                       : dealt == split->count - 1 ? costs[unit_count - 1]
                                                   : middle;
        split->runs[index].units.count++;
        run_loads[index] += cost;
        stage_loads[split->runs[index].stage] += cost;
    }
    for (int32_t index = 1; index < split->count; index++)
        split->runs[index].units.first =
            split->runs[index - 1].units.first + split->runs[index - 1].units.count;
}

/* Hands a neighbouring run the unit at their border, if that makes their stages more even. */
static bool hand_over(pipeline_run *from, pipeline_run *to, const int64_t *costs, int64_t *loads) {
    int64_t cost = costs[to > from ? to->units.first - 1 : from->units.first];
    if (from->units.count == 1 || cost == 0 || loads[to->stage] + cost >= loads[from->stage])
        return false;
    loads[from->stage] -= cost;
    loads[to->stage] += cost;
    from->units.count--;
    to->units.count++;
    if (to > from)
        to->units.first--;
    else
        from->units.first++;
    return true;
}

void pp_split_balance(pipeline_split *split, const int64_t *costs, int32_t unit_count) {
    deal(split, costs, unit_count);
    CT_SCOPED int64_t *loads = ct_allocate(split->stages, sizeof *loads);
    for (const pipeline_run *run = split->runs; run < split->runs + split->count; run++)
        for (int64_t i = 0; i < run->units.count; i++)
            loads[run->stage] += costs[run->units.first + i];
    /* Every move lowers the sum of the loads' squares, so this ends. */
    for (bool moved = true; moved;) {
        moved = false;
        for (pipeline_run *run = split->runs + 1; run < split->runs + split->count; run++)
            moved |= hand_over(run - 1, run, costs, loads) || hand_over(run, run - 1, costs, loads);
    }
}

ct_status pp_split_by_hand(pipeline_split *split, const char *text, int32_t unit_count) {
    int32_t count = 0;
    int64_t next = 0;
    for (char *end; *(text += strspn(text, ", \t")); text = end, count++) {
        long layers = strtol(text, &end, 10);
        if (!isdigit((unsigned char)*text) || (*end && !strchr(", \t", *end)))
            return ct_fail(CT_INVALID, "is not a list of layer counts, such as 7,9,9,7");
        if (layers > unit_count - 2)
            return ct_fail(CT_INVALID, "has more layers than the model's %d", unit_count - 2);
        if (count >= split->count)
            continue;
        split->runs[count].units =
            (ct_range){next, layers + (count == 0) + (count == split->count - 1)};
        next += split->runs[count].units.count;
    }
    if (count != split->count)
        return ct_fail(CT_INVALID, "lists %d counts, but needs %d: %d for each of %d stages", count,
                       split->count, split->chunks, split->stages);
    if (next != unit_count)
        return ct_fail(CT_INVALID, "adds up to %lld layers, and the model has %d",
                       (long long)next - 2, unit_count - 2);
    for (int32_t index = 0; index < count; index++)
        if (!split->runs[index].units.count)
            return ct_fail(CT_INVALID, "leaves a chunk empty; only the first and the last, with "
                                       "the embedding and the head, can do without a layer");
    return CT_OK;
}

/* Adds a stage to the one or two that use a parameter. */
static ct_status add_user(ct_slice *users, int32_t stage, const ct_parameter *parameter) {
    if (!users->count)
        *users = (ct_slice){stage, 1, 1};
    if (stage == users->first || stage == users->first + (users->count - 1) * users->stride)
        return CT_OK;
    if (users->count == 2)
        return ct_fail(CT_INVALID, "%s is used on three stages of the pipeline; two is the most",
                       parameter->name);
    *users = (ct_slice){(int32_t)ct_min(stage, users->first), 2, abs(stage - users->first)};
    return CT_OK;
}

ct_status pp_split_apply(const pipeline_split *split, ct_plan *plan, const ct_axis *axis) {
    CT_SCOPED ct_slice *users = ct_allocate(plan->parameter_count, sizeof *users);
    for (const pipeline_run *run = split->runs; run < split->runs + split->count; run++)
        for (int64_t u = run->units.first; u < run->units.first + run->units.count; u++) {
            ct_unit *unit = plan->units[u];
            if (unit->chunk != 0)
                return ct_fail(CT_INVALID,
                               "[parallel.%s] cannot place layers that another axis has "
                               "placed",
                               axis->name);
            unit->chunk = run->stage == axis->place ? run->chunk : -1;
            for (int32_t i = 0; i < unit->parameter_count; i++)
                CT_TRY(
                    add_user(&users[unit->parameters[i]->index], run->stage, unit->parameters[i]));
        }
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        ct_slice both = users[i];
        bool shared = both.count == 2 &&
                      (axis->place == both.first || axis->place == both.first + both.stride);
        ct_parameter *parameter = plan->parameters[i];
        parameter->duplicated.axes[axis->index] = parameter->partial.axes[axis->index] =
            shared ? both : ct_axis_self(axis);
    }
    return CT_OK;
}
