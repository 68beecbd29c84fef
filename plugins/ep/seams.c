/* The ranks' micro-batches may differ in length, and a gather takes as many rows from each. So a
 * short one is padded to the plan's length, with rows that choose no expert. */
#include "plugins/ep/ep.h"

#include <string.h>

void ep_reserve_padding(expert_parallel *ep, ct_plan *plan) {
    void **matrices[] = {&ep->x, &ep->d_y, &ep->result};
    void **lists[] = {&ep->choices, &ep->shares, &ep->d_shares, &ep->no_choices};
    for (int i = 0; i < CT_COUNT(matrices); i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, routed_matrix_bytes(plan, plan->token_rows),
                        matrices[i]);
    for (int i = 0; i < CT_COUNT(lists); i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, routed_list_bytes(plan, plan->token_rows),
                        lists[i]);
}

ct_status ep_start(void *self, const ct_plan *plan) {
    const expert_parallel *ep = self;
    int64_t bytes = routed_list_bytes(plan, plan->token_rows);
    CT_SCOPED void *none = memset(ct_allocate(bytes, 1), -1, (size_t)bytes);
    CT_TRY(ct_copy(plan->stream, ep->no_choices, none, bytes));
    return ct_stream_finish(plan->stream);
}

static ct_matrix in_place_of(const ct_plan *plan, ct_matrix matrix, void *memory) {
    return ct_matrix_of(matrix.data ? memory : NULL, plan->token_rows, plan->hidden, plan->dtype);
}

/* Copies the inputs, and points the outputs at the padded ones. */
static ct_status pad(const expert_parallel *ep, const ct_experts_args *args,
                     ct_experts_args *padded) {
    const ct_plan *plan = ep->plan;
    int64_t matrix = routed_matrix_bytes(plan, args->x.rows),
            list = routed_list_bytes(plan, args->x.rows);
    *padded = *args;
    padded->x = in_place_of(plan, args->x, ep->x);
    padded->y = in_place_of(plan, args->y, ep->result);
    padded->d_y = in_place_of(plan, args->d_y, ep->d_y);
    padded->d_x = in_place_of(plan, args->d_x, ep->result);
    padded->choices = ep->choices;
    padded->shares = ep->shares;
    padded->d_shares = args->d_shares ? ep->d_shares : NULL;
    CT_TRY(ct_copy(plan->stream, ep->x, args->x.data, matrix));
    CT_TRY(ct_copy(plan->stream, ep->d_y, args->d_y.data, args->d_y.data ? matrix : 0));
    CT_TRY(ct_copy(plan->stream, ep->shares, args->shares, list));
    CT_TRY(ct_copy(plan->stream, ep->choices, args->choices, list));
    return ct_copy(plan->stream, (char *)ep->choices + list, ep->no_choices,
                   routed_list_bytes(plan, plan->token_rows) - list);
}

static ct_status experts(void *self, const ct_seam *inner, const ct_experts_args *args) {
    const expert_parallel *ep = self;
    const ct_plan *plan = ep->plan;
    if (args->x.rows == plan->token_rows)
        return routed_forward(&ep->exchange, inner, args);
    ct_experts_args padded;
    CT_TRY(pad(ep, args, &padded));
    CT_TRY(routed_forward(&ep->exchange, inner, &padded));
    return ct_copy(plan->stream, args->y.data, ep->result,
                   args->y.data ? routed_matrix_bytes(plan, args->x.rows) : 0);
}

static ct_status experts_backward(void *self, const ct_seam *inner, const ct_experts_args *args) {
    const expert_parallel *ep = self;
    const ct_plan *plan = ep->plan;
    if (args->x.rows == plan->token_rows)
        return routed_backward(&ep->exchange, inner, args);
    ct_experts_args padded;
    CT_TRY(pad(ep, args, &padded));
    CT_TRY(routed_backward(&ep->exchange, inner, &padded));
    CT_TRY(
        ct_copy(plan->stream, args->d_x.data, ep->result, routed_matrix_bytes(plan, args->x.rows)));
    return ct_copy(plan->stream, args->d_shares, ep->d_shares,
                   routed_list_bytes(plan, args->x.rows));
}

const ct_seam_ops ep_seams = {
    .size = sizeof ep_seams, .experts = experts, .experts_backward = experts_backward};
