/* A rank's device memory: where its parameters' state lies, and the one allocation. */
#include "core/plan/rank.h"

#include <ctrain/checkpoint.h>

#include <stdlib.h>

enum { OWNED_ALIGNMENT = 64 }; /* elements */

/* Extents in elements: of the local boxes end to end, and of the owned ranges. */
typedef struct extents {
    int64_t boxes, owned;
} extents;

static void point(ct_rank *rank, ct_parameter *parameter, extents at) {
    const ct_plan *plan = &rank->plan;
    ct_holding *holding = &rank->holdings[parameter->index];
    int64_t inside = at.boxes + parameter->owned.first;
    if (plan->resident_weights)
        parameter->weight = ct_element(rank->weights, plan->dtype, at.boxes);
    parameter->owned_weight =
        ct_element(rank->weights, plan->dtype, plan->resident_weights ? inside : at.owned);
    holding->state[CT_WEIGHT] = plan->state_dtype == plan->dtype
                                    ? parameter->owned_weight
                                    : ct_element(rank->masters, plan->state_dtype, at.owned);
    if (!plan->training)
        return;
    if (plan->resident_gradients)
        parameter->gradient = ct_element(rank->gradients, plan->state_dtype, at.boxes);
    parameter->owned_gradient = ct_element(rank->gradients, plan->state_dtype,
                                           plan->resident_gradients ? inside : at.owned);
    holding->state[CT_FIRST_MOMENT] = ct_element(rank->moments[0], plan->state_dtype, at.owned);
    holding->state[CT_SECOND_MOMENT] = ct_element(rank->moments[1], plan->state_dtype, at.owned);
}

/* Measures the local parameters and, once there is memory, points them at it. */
static extents lay_out(ct_rank *rank) {
    extents at = {0, 0};
    for (int i = 0; i < rank->plan.parameter_count; i++) {
        ct_parameter *parameter = rank->plan.parameters[i];
        if (!parameter->local)
            continue;
        if (!parameter->joined)
            at.boxes = ct_round_up(at.boxes, CT_BOX_ALIGNMENT);
        if (rank->memory)
            point(rank, parameter, at);
        at.boxes += ct_box_count(parameter->box);
        at.owned += ct_round_up(parameter->owned.count, OWNED_ALIGNMENT);
    }
    return at;
}

void ct_state_reserve(ct_rank *rank) {
    ct_plan *plan = &rank->plan;
    extents all = lay_out(rank);
    int64_t state = ct_dtype_size(plan->state_dtype);
    rank->holdings = ct_allocate(plan->parameter_count, sizeof *rank->holdings);
    ct_plan_reserve(plan, CT_MEMORY_WEIGHTS,
                    (plan->resident_weights ? all.boxes : all.owned) * ct_dtype_size(plan->dtype),
                    &rank->weights);
    if (!plan->training)
        return;
    rank->gradient_bytes = (plan->resident_gradients ? all.boxes : all.owned) * state;
    ct_plan_reserve(plan, CT_MEMORY_GRADIENTS, rank->gradient_bytes, &rank->gradients);
    if (plan->state_dtype != plan->dtype)
        ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, all.owned * state, &rank->masters);
    for (int i = 0; i < 2; i++)
        ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, all.owned * state, &rank->moments[i]);
    for (int i = 0; i < plan->parameter_count; i++)
        if (plan->parameters[i]->local)
            rank->holdings[i].partial = ct_plan_group(plan, "the ranks that share a gradient",
                                                      &plan->parameters[i]->partial);
}

int64_t ct_rank_bytes(const ct_rank *rank) {
    int64_t total = 0;
    for (int kind = 0; kind < CT_MEMORY_KINDS; kind++)
        total += rank->bytes[kind];
    return total;
}

ct_status ct_rank_too_large(const ct_rank *rank, int64_t available) {
    int64_t total = ct_rank_bytes(rank);
    int64_t working = rank->bytes[CT_MEMORY_ACTIVATIONS] + rank->bytes[CT_MEMORY_SCRATCH];
    const char *advice =
        total - working > available
            ? "spread the model over more ranks (`ctrain plan --search` lists layouts), or set "
              "optimizer.state = bf16"
        : rank->plan.recompute == CT_RECOMPUTE_FULL
            ? "lower train.micro_batch or train.seq_len, or use more ranks (`ctrain plan --search`)"
            : "set train.recompute = auto, or lower train.micro_batch";
    return ct_fail(CT_INVALID,
                   "the run does not fit in memory: a rank needs %s (%s of it for activations and "
                   "scratch), which is %s more than the %s available; %s",
                   ct_figure_bytes((double)total).text, ct_figure_bytes((double)working).text,
                   ct_figure_bytes((double)(total - available)).text,
                   ct_figure_bytes((double)available).text, advice);
}

ct_status ct_rank_allocate(ct_rank *rank, ct_device *device) {
    int64_t bytes = 0;
    for (int i = 0; i < rank->reservation_count; i++)
        bytes += rank->reservations[i].bytes;
    rank->plan.device = device;
    rank->plan.stream = ct_device_stream(device);
    CT_TRY(ct_device_allocate(device, bytes, false, &rank->memory));
    char *next = rank->memory;
    for (int i = 0; i < rank->reservation_count; i++) {
        *rank->reservations[i].memory = next;
        next += rank->reservations[i].bytes;
    }
    lay_out(rank);
    CT_TRY(ct_zero(rank->plan.stream, rank->memory, bytes));
    return ct_stream_finish(rank->plan.stream);
}
