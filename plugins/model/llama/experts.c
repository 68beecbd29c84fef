/* A block's feed-forward as a mixture of experts:
 *
 *     the sum over the router's choices of share * expert(feed_input)
 */
#include "plugins/model/llama/tensors.h"

/* Where other ranks' rows come here too, a wave holds this much more than an even share of them. */
static const double HEADROOM = 1.25;

/* Their gradients are one matrix, so all of a bank trains or none does. */
static ct_status check_frozen(const ct_plan *plan, const layer_experts *experts) {
    ct_parameter *const *all = plan->parameters + experts->router->index + 1;
    for (int32_t i = 1; i < 3 * plan->experts; i++)
        if (all[i]->stack == all[i - 1]->stack && all[i]->frozen != all[i - 1]->frozen)
            return ct_fail(CT_INVALID,
                           "only one of \"%s\" and \"%s\" is frozen, and they share a GEMM; freeze "
                           "all or none of a layer's experts' gate and up matrices, and likewise "
                           "of their down matrices",
                           all[i - 1]->name, all[i]->name);
    return CT_OK;
}

ct_status experts_reserve(const llama *model, const ct_unit *unit, layer_experts *experts) {
    const ct_plan *plan = model->plan;
    CT_TRY(check_frozen(plan, experts));
    for (int32_t i = 0; i < unit->parameter_count; i++) {
        const ct_parameter *p = unit->parameters[i];
        bank *own = p->stack == experts->down.stack ? &experts->down : &experts->gate_up;
        if (p->expert && !own->first)
            own->first = p;
        experts->held.count += own == &experts->down;
    }
    experts->held.first = experts->down.first->expert - 1;

    int64_t rows = plan->token_rows * plan->routed_parts, held = experts->held.count;
    double even = (double)(rows * plan->experts_per_token * held) / plan->experts;
    experts->wave_rows =
        ct_min((int64_t)(HEADROOM * even) + 1, rows * ct_min(plan->experts_per_token, held));
    if (unit->chunk < 0)
        return CT_OK;
    ct_workload *work = plan->workload;
    work->experts = plan->experts;
    work->experts_per_token = plan->experts_per_token;
    work->routed_rows = rows;
    work->wave_rows = ct_max(work->wave_rows, experts->wave_rows);
    work->expert_width = experts->gate_up.first->box.rows.count;
    return CT_OK;
}

static ct_route_args route_of(const tensors *t) {
    const ct_plan *plan = t->model->plan;
    const ct_batch *batch = t->pass->batch;
    return (ct_route_args){.size = sizeof(ct_route_args),
                           .x = t->feed_input.x,
                           .weight = weight_of(t->model, t->block->experts.router),
                           .tokens = batch->tokens + plan->residual_part * batch->residual_rows,
                           .count = plan->experts_per_token,
                           .normalize = t->model->shape.normalizes_shares,
                           .pinned = t->pass->unit->balancing->pinned,
                           .logits = t->logits.data,
                           .choices = t->choices.data,
                           .shares = t->shares.data};
}

/* The first expert's matrix, run on over `count` of them. */
static ct_matrix run_of(ct_matrix first, int64_t count) {
    return ct_matrix_rows(first, 0, count * first.rows);
}

static ct_experts_args experts_of(const tensors *t) {
    const llama *model = t->model;
    const layer_experts *experts = &t->block->experts;
    int64_t held = experts->held.count;
    return (ct_experts_args){.size = sizeof(ct_experts_args),
                             .x = t->feed_input.x,
                             .choices = t->choices.data,
                             .shares = t->shares.data,
                             .count = model->plan->experts_per_token,
                             .held = experts->held,
                             .gate_up = run_of(weight_of(model, experts->gate_up.first), 2 * held),
                             .down = run_of(weight_of(model, experts->down.first), held),
                             .kept = t->first_wave,
                             .scale = (float)model->shape.residual_scale};
}

ct_status experts_forward(const tensors *t, ct_matrix y, ct_matrix addend) {
    ct_route_args route = route_of(t);
    /* A pass that is run again must not count twice. */
    route.totals = t->pass->output.data ? t->pass->unit->balancing->totals : NULL;
    CT_TRY(ct_route(t->stream, &route));
    ct_experts_args experts = experts_of(t);
    experts.y = y;
    CT_TRY(ct_seam_experts(t->seams, &experts));
    return y.data ? add_up(t, y, addend, y) : CT_OK;
}

ct_status experts_backward(const tensors *t, ct_matrix d_x) {
    const llama *model = t->model;
    const layer_experts *own = &t->block->experts;
    ct_experts_args experts = experts_of(t);
    experts.d_y = t->d_feed_branch;
    experts.d_x = d_x;
    experts.d_shares = t->d_shares.data;
    experts.d_gate_up = run_of(gradient_of(model, own->gate_up.first), 2 * own->held.count);
    experts.d_down = run_of(gradient_of(model, own->down.first), own->held.count);
    CT_TRY(ct_seam_experts_backward(t->seams, &experts));

    ct_route_args route = route_of(t);
    route.d_shares = t->d_shares.data;
    route.loads = t->pass->unit->balancing->loads;
    route.balance = t->pass->unit->balancing->balance;
    route.d_x = d_x;
    route.d_weight = gradient_of(model, own->router);
    return ct_route_backward(t->stream, &route);
}
