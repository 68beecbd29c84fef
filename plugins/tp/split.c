/* Which part of each parameter a rank holds. */
#include "plugins/tp/tp.h"

#include <stdlib.h>

/* Key heads may be copied, where there are more ranks than those. */
static bool splits(int32_t heads, int32_t key_heads, int32_t ranks) {
    return heads % ranks == 0 && (key_heads % ranks == 0 || ranks % key_heads == 0);
}

static bool splits_heads(const ct_plan *plan, int32_t ranks) {
    return splits(plan->heads, plan->kv_heads, ranks) &&
           splits(plan->delta.value_heads, plan->delta.key_heads, ranks);
}

/* How many heads a dimension counts, or 0. */
static int32_t heads_in(const ct_plan *plan, ct_role role) {
    switch (role) {
    case CT_ROLE_HEADS:
        return plan->heads;
    case CT_ROLE_KV_HEADS:
        return plan->kv_heads;
    case CT_ROLE_DELTA_KEYS:
        return plan->delta.key_heads;
    case CT_ROLE_DELTA_VALUES:
        return plan->delta.value_heads;
    default:
        return 0;
    }
}

static bool is_split_unevenly(ct_role role) {
    return role == CT_ROLE_FFN || role == CT_ROLE_VOCABULARY;
}

/* Every rank needs at least one row of the MLP and of the vocabulary. */
static int64_t most_ranks(const ct_plan *plan) {
    int64_t most = plan->heads;
    for (int32_t i = 0; i < plan->parameter_count; i++)
        if (is_split_unevenly(plan->parameters[i]->row_role))
            most = ct_min(most, plan->parameters[i]->rows);
    return most;
}

/* "2, 4 or 8"; the caller frees it. */
static char *sizes_that_work(const ct_plan *plan) {
    char *list = NULL;
    int listed = 0;
    for (int32_t ranks = (int32_t)most_ranks(plan); ranks > 1; ranks--) {
        if (!splits_heads(plan, ranks))
            continue;
        CT_SCOPED char *larger = list;
        list = larger ? ct_format("%d%s%s", ranks, listed == 1 ? " or " : ", ", larger)
                      : ct_format("%d", ranks);
        listed++;
    }
    return list ? list : ct_format("1");
}

static ct_status check_size(const tensor_parallel *tp, const ct_plan *plan) {
    int32_t ranks = tp->axis->ranks;
    if (splits_heads(plan, ranks) && ranks <= most_ranks(plan))
        return CT_OK;
    CT_SCOPED char *sizes = sizes_that_work(plan);
    if (plan->heads % ranks)
        return ct_option_fail(tp->options, "size",
                              "does not divide the model's %d attention heads (try %s)",
                              plan->heads, sizes);
    if (!splits(plan->delta.value_heads, plan->delta.key_heads, ranks))
        return ct_option_fail(
            tp->options, "size",
            "does not split the delta rule's %d key heads and %d value heads evenly (try %s)",
            plan->delta.key_heads, plan->delta.value_heads, sizes);
    if (!splits_heads(plan, ranks))
        return ct_option_fail(
            tp->options, "size",
            "is neither a divisor nor a multiple of the model's %d key and value heads (try %s)",
            plan->kv_heads, sizes);
    return ct_option_fail(tp->options, "size",
                          "is more than the %lld rows of the model's MLP or vocabulary (try %s)",
                          (long long)most_ranks(plan), sizes);
}

/* GEMMs are fastest on multiples of 64, FP8 needs 16, and tensor cores want at least 8. The first
 * two are worth a sixty-fourth more work on the busiest rank, and the last is worth any. */
static int64_t choose_grain(int64_t count, int64_t ranks) {
    int64_t even = ct_divide_up(count, ranks);
    for (int64_t grain = 64; grain >= 16; grain /= 4)
        if (ct_round_up(even, grain) - even <= even / 64 && count >= grain * ranks)
            return grain;
    return count >= 8 * ranks ? 8 : 1;
}

/* Whole grains, the spare ones to the first ranks. The last part ends where the rows do, so there
 * is no padding to keep out of the softmax or the checkpoints. */
static ct_range uneven_part(int64_t count, int64_t ranks, int64_t place) {
    int64_t grain = choose_grain(count, ranks), grains = ct_divide_up(count, grain);
    int64_t each = grains / ranks, spare = grains % ranks;
    int64_t first = (place * each + ct_min(place, spare)) * grain;
    return (ct_range){first, ct_min((each + (place < spare)) * grain, count - first)};
}

/* Narrows one dimension of a box. Returns how many neighbouring ranks hold the same range. */
static int32_t cut(const ct_plan *plan, const ct_axis *axis, ct_role role, ct_range *range) {
    if (is_split_unevenly(role)) {
        *range = uneven_part(range->count, axis->ranks, axis->place);
        return 1;
    }
    int32_t heads = heads_in(plan, role);
    if (!heads)
        return axis->ranks;
    int32_t copies = (int32_t)ct_max(1, axis->ranks / heads);
    *range = ct_share(range->count, axis->ranks / copies, axis->place / copies);
    return copies;
}

/* Whether the ranks that hold the same elements each see only some of what flows through them. */
static bool has_partial_gradient(const tensor_parallel *tp, const ct_parameter *parameter) {
    return parameter->row_role == CT_ROLE_KV_HEADS || parameter->row_role == CT_ROLE_DELTA_KEYS ||
           parameter->source == CT_FROM_HEADS ||
           (parameter->source == CT_FROM_RESIDUAL_ROWS && tp->sequence_parallel);
}

ct_status tp_split(const tensor_parallel *tp, ct_plan *plan) {
    const ct_axis *axis = tp->axis;
    CT_TRY(check_size(tp, plan));
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        ct_parameter *parameter = plan->parameters[i];
        if (ct_box_count(parameter->box) != parameter->rows * parameter->columns)
            return ct_option_fail(
                tp->options, "size",
                "splits weights that another axis has split; keep one of the two");
        int32_t copies =
            (int32_t)ct_min(cut(plan, axis, parameter->row_role, &parameter->box.rows),
                            cut(plan, axis, parameter->column_role, &parameter->box.columns));
        ct_slice holders = {axis->place / copies * copies, copies, 1};
        parameter->duplicated.axes[axis->index] = holders;
        if (has_partial_gradient(tp, parameter))
            parameter->partial.axes[axis->index] = holders;
    }
    return CT_OK;
}
