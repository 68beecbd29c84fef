/* The cp strategy: its vtable, memory and traffic. */
#include "plugins/cp/cp.h"
#include "plugins/cp/zigzag.h"

#include <stdlib.h>

static ct_status open_strategy(const ct_options *options, ct_axis *axis, void **self) {
    context_parallel *cp = *self = ct_allocate(1, sizeof *cp);
    *cp = (context_parallel){options, axis};
    return CT_OK;
}

static ct_status map_tokens(void *self, ct_batch *batch) {
    context_parallel *cp = self;
    cp->ordered = NULL;
    zigzag_map(batch, cp->axis->ranks, cp->axis->place);
    return CT_OK;
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    context_parallel *cp = self;
    if (phase != CT_PHASE_POSITIONS)
        return CT_OK;
    if (plan->position_parts > 1)
        return ct_option_fail(cp->options, "size",
                              "splits positions that another axis has split; keep one of the two");
    plan->position_parts = cp->axis->ranks;
    plan->token_rows = ct_divide_up(plan->token_rows, cp->axis->ranks);
    ct_plan_split_tokens(plan, cp->axis);
    cp->plan = plan;
    cp->group = ct_plan_axis_group(plan, cp->axis);
    ct_plan_wrap(plan,
                 CT_ARGS(ct_seam_ops, .map_tokens = map_tokens, .attend = ring_attend,
                         .attend_backward = ring_attend_backward, .recur = trade_recur,
                         .recur_backward = trade_recur_backward),
                 cp);
    return CT_OK;
}

/* The local columns of a unit's queries, or of its keys; 0 if it does not attend on this rank. */
static int64_t width_of(const ct_unit *unit, ct_role role) {
    for (int32_t i = 0; i < unit->parameter_count && unit->chunk >= 0; i++)
        if (unit->parameters[i]->row_role == role)
            return unit->parameters[i]->box.rows.count;
    return 0;
}

/* Every transfer has attention to hide behind, so none counts as exposed. */
static void estimate_traffic(ct_axis *axis, const ct_plan *plan, const ct_unit *unit,
                             int64_t block_elements) {
    bool backward = plan->training && !unit->skips_backward;
    int passes = !backward ? 1 : plan->recompute == CT_RECOMPUTE_FULL ? 3 : 2;
    double hops = (double)plan->micro_batches * (axis->ranks - 1);
    int64_t bytes = passes * ct_dtype_size(plan->dtype) + backward * (int64_t)sizeof(float);
    axis->transfers += hops * (passes + backward);
    axis->sent_bytes += hops * (double)(block_elements * bytes);
}

static ct_status reserve(void *self, ct_plan *plan) {
    context_parallel *cp = self;
    int64_t queries = 0, block = 0, wide = sizeof(float); /* the first two in elements */
    for (int32_t u = 0; u < plan->unit_count; u++) {
        int64_t keys = plan->token_rows * width_of(plan->units[u], CT_ROLE_KV_HEADS);
        queries = ct_max(queries, plan->token_rows * width_of(plan->units[u], CT_ROLE_HEADS));
        block = ct_max(block, 2 * keys);
        if (keys)
            estimate_traffic(cp->axis, plan, plan->units[u], 2 * keys);
    }
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, queries * wide, &cp->merged);
    for (int i = 0; i < CT_COUNT(cp->blocks); i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, block * ct_dtype_size(plan->dtype),
                        &cp->blocks[i]);
    void **gradients[] = {&cp->d_blocks[0], &cp->d_blocks[1], &cp->d_arriving, &cp->d_own};
    for (int i = 0; i < CT_COUNT(gradients) && plan->training; i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, block * wide, gradients[i]);
    plan->workload->accumulates_attention = true;
    trade_reserve(cp, plan);
    return CT_OK;
}

static ct_status start(void *self, const ct_plan *plan) {
    context_parallel *cp = self;
    return ct_stream_create(plan->device, cp->axis->name, &cp->side);
}

static char *describe(void *self, const ct_plan *plan) {
    const context_parallel *cp = self;
    return ct_format("a rank has 2 of each document's %d pieces, and at most %lld rows of a "
                     "micro-batch\n",
                     2 * cp->axis->ranks, (long long)plan->token_rows);
}

static void candidates(const ct_search *search, ct_candidate_sink offer, void *context) {
    enum { LEAST_POSITIONS = 512, MOST_RANKS = 64 };
    int32_t ranks = search->ranks;
    bool is_power_of_two = !(ranks & (ranks - 1));
    if (ranks > 1 && is_power_of_two &&
        ranks <= ct_min(MOST_RANKS, search->plan->sequence / LEAST_POSITIONS))
        offer(context, CT_ARGS(ct_candidate, .splits = CT_SPLITS_POSITIONS));
}

static const char *const features[] = {CT_FEATURE_DELTA, NULL};

static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 20,
                                    .open = open_strategy,
                                    .close = free,
                                    .edit = edit,
                                    .reserve = reserve,
                                    .start = start,
                                    .describe = describe,
                                    .handles = features,
                                    .candidates = candidates};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "cp", .version = PACKAGE_VERSION,
          .summary = "Context parallelism: splits each document's positions, with ring attention.",
          .ops = &ops)
