/* The tp strategy: its vtable, memory and traffic. */
#include "plugins/tp/tp.h"

#include <stdlib.h>

static ct_status open_strategy(const ct_options *options, ct_axis *axis, void **self) {
    tensor_parallel *tp = *self = ct_allocate(1, sizeof *tp);
    *tp = (tensor_parallel){options, axis,
                            .sequence_parallel = ct_option_bool(options, "sequence_parallel")};
    return CT_OK;
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    tensor_parallel *tp = self;
    if (phase != CT_PHASE_WIDTH)
        return CT_OK;
    CT_TRY(tp_split(tp, plan));
    if (tp->sequence_parallel) {
        plan->residual_parts *= tp->axis->ranks;
        plan->residual_part = tp->axis->place;
    }
    tp->plan = plan;
    tp->group = ct_plan_axis_group(plan, tp->axis);
    ct_plan_wrap(plan, &tp_seams, tp);
    return CT_OK;
}

/* Gathers and sums in one micro-batch, and how many of them a GEMM hides. */
typedef struct collectives {
    int gathers, sums, hidden_gathers, hidden_sums;
} collectives;

/* An adapter's matrices work inside the model's projections, and send nothing; nor does a router.
 * The experts' transfers are counted apart. */
static bool starts_gemm(const ct_parameter *p) {
    return !p->joined && !p->added &&
           (ct_parameter_is_projection(p) || p->row_role == CT_ROLE_VOCABULARY);
}

/* Adds those of one GEMM or lookup, as seams.c issues them. */
static void count_collectives(const ct_plan *plan, const ct_unit *unit, const ct_parameter *weight,
                              collectives *count) {
    int backward = plan->training && !unit->skips_backward;
    int forward = 1 + (backward && plan->recompute == CT_RECOMPUTE_FULL);
    if (weight->row_role == CT_ROLE_VOCABULARY) {
        bool is_lookup = unit->index == 0;
        count->gathers += is_lookup ? backward : 1;
        count->sums += is_lookup ? 1 : backward;
    } else if (weight->row_role == CT_ROLE_HIDDEN) {
        /* Recomputation stops short of a block's last GEMM. */
        count->sums += weight->column_role == CT_ROLE_FFN ? 1 : forward;
        count->gathers += backward;
    } else {
        count->gathers += forward + backward;
        count->sums += backward;
        count->hidden_gathers += backward;
        count->hidden_sums += backward;
    }
}

static void estimate_traffic(const tensor_parallel *tp, const ct_plan *plan, int64_t matrix_bytes) {
    collectives count = {0};
    for (int32_t u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        for (int32_t i = 0; i < unit->parameter_count && unit->chunk >= 0; i++)
            if (starts_gemm(unit->parameters[i]))
                count_collectives(plan, unit, unit->parameters[i], &count);
    }
    /* An all-reduce sends as much as an all-gather and a reduce-scatter. */
    int per_gather = tp->sequence_parallel, per_sum = 2 - per_gather;
    ct_axis *axis = tp->axis;
    double bytes = (double)matrix_bytes * plan->micro_batches * (axis->ranks - 1) / axis->ranks;
    axis->transfers = (double)plan->micro_batches * (count.gathers * per_gather + count.sums);
    axis->sent_bytes = bytes * (count.gathers * per_gather + count.sums * per_sum);
    axis->exposed_bytes = axis->sent_bytes -
                          bytes * (count.hidden_gathers * per_gather + count.hidden_sums * per_sum);
}

static ct_status reserve(void *self, ct_plan *plan) {
    tensor_parallel *tp = self;
    int64_t matrix_bytes = plan->token_rows * plan->hidden * ct_dtype_size(plan->dtype);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, matrix_bytes, &tp->partial);
    if (tp->sequence_parallel)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, matrix_bytes, &tp->gathered);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH,
                    tp->axis->ranks * plan->token_rows * (int64_t)sizeof(float), &tp->statistics);
    estimate_traffic(tp, plan, matrix_bytes);
    if (plan->experts) {
        routed_reserve(&tp->routed, plan, tp->group, tp->sequence_parallel, plan->token_rows);
        routed_estimate_traffic(&tp->routed, plan->token_rows, tp->axis);
    }
    return CT_OK;
}

static ct_status start(void *self, const ct_plan *plan) {
    tensor_parallel *tp = self;
    return ct_stream_create(plan->device, tp->axis->name, &tp->side);
}

static char *describe(void *self, const ct_plan *plan) {
    const tensor_parallel *tp = self;
    int32_t ranks = tp->axis->ranks;
    return ct_format("a rank has %d of %d heads and %d of %d key and value heads; sequence "
                     "parallelism is %s\n",
                     plan->heads / ranks, plan->heads, (int)ct_max(1, plan->kv_heads / ranks),
                     plan->kv_heads, tp->sequence_parallel ? "on" : "off");
}

/* Its traffic is too heavy to leave a host. */
static void candidates(const ct_search *search, ct_candidate_sink offer, void *context) {
    if (search->ranks > 1 && search->ranks <= search->host_ranks)
        offer(context, CT_ARGS(ct_candidate, .splits = CT_SPLITS_MODEL));
}

static const ct_option options[] = {
    {"sequence_parallel", CT_OPTION_BOOL, "true",
     "Between projections, each rank keeps and normalises only its share of the tokens."},
    {0}};

static const char *const features[] = {CT_FEATURE_FROZEN,  CT_FEATURE_ADAPTER, CT_FEATURE_PACKED,
                                       CT_FEATURE_EXPERTS, CT_FEATURE_DELTA,   NULL};

static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 10,
                                    .open = open_strategy,
                                    .close = free,
                                    .edit = edit,
                                    .reserve = reserve,
                                    .start = start,
                                    .describe = describe,
                                    .handles = features,
                                    .candidates = candidates};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "tp", .version = PACKAGE_VERSION,
          .summary = "Tensor parallelism: splits the heads, the MLP and the vocabulary.",
          .options = options, .ops = &ops)
