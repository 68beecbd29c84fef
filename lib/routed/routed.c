#include "lib/routed/routed.h"

void routed_reserve(routed_exchange *exchange, ct_plan *plan, ct_group *group, bool gathers,
                    int64_t rows) {
    *exchange = (routed_exchange){plan, group, gathers};
    int64_t matrix = routed_matrix_bytes(plan, rows), list = routed_list_bytes(plan, rows);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, matrix, &exchange->term);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, list, &exchange->d_shares);
    if (!gathers)
        return;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, matrix, &exchange->x);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, list, &exchange->choices);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, list, &exchange->shares);
    if (plan->training)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, matrix, &exchange->d_y);
}

/* Replaces the inputs with all ranks'. Choices travel as the bits of floats. */
static ct_status gather(const routed_exchange *exchange, ct_experts_args *args) {
    if (!exchange->gathers)
        return CT_OK;
    ct_dtype dtype = args->x.dtype;
    int64_t rows = args->x.rows * ct_group_size(exchange->group), hidden = args->x.columns;
    ct_transfer transfers[] = {
        {CT_ALL_GATHER, dtype, args->x.data, exchange->x, rows * hidden},
        {CT_ALL_GATHER, CT_F32, args->choices, exchange->choices, rows * args->count},
        {CT_ALL_GATHER, CT_F32, args->shares, exchange->shares, rows * args->count},
        {CT_ALL_GATHER, dtype, args->d_y.data, exchange->d_y, rows * hidden}};
    int32_t count = CT_COUNT(transfers) - !args->d_y.data;
    args->x = ct_matrix_of(exchange->x, rows, hidden, dtype);
    args->choices = exchange->choices;
    args->shares = exchange->shares;
    args->d_y = ct_matrix_of(args->d_y.data ? exchange->d_y : NULL, rows, hidden, dtype);
    return ct_group_transfer(exchange->group, exchange->plan->stream, transfers, count);
}

static ct_transfer sum(const routed_exchange *exchange, ct_matrix term, void *to) {
    return (ct_transfer){exchange->gathers ? CT_REDUCE_SCATTER : CT_ALL_REDUCE, term.dtype,
                         term.data, to, term.rows * term.columns};
}

ct_status routed_forward(const routed_exchange *exchange, const ct_seam *inner,
                         const ct_experts_args *args) {
    ct_experts_args all = *args;
    CT_TRY(gather(exchange, &all));
    all.y =
        ct_matrix_of(args->y.data ? exchange->term : NULL, all.x.rows, all.x.columns, all.x.dtype);
    CT_TRY(ct_seam_experts(inner, &all));
    ct_transfer transfer = sum(exchange, all.y, args->y.data);
    return args->y.data ? ct_group_transfer(exchange->group, exchange->plan->stream, &transfer, 1)
                        : CT_OK;
}

ct_status routed_backward(const routed_exchange *exchange, const ct_seam *inner,
                          const ct_experts_args *args) {
    ct_experts_args all = *args;
    CT_TRY(gather(exchange, &all));
    all.d_x = ct_matrix_of(exchange->term, all.x.rows, all.x.columns, all.x.dtype);
    all.d_shares = exchange->d_shares;
    CT_TRY(ct_seam_experts_backward(inner, &all));
    ct_transfer transfers[] = {
        sum(exchange, all.d_x, args->d_x.data),
        sum(exchange, ct_matrix_of(all.d_shares, all.x.rows, all.count, CT_F32), args->d_shares)};
    return ct_group_transfer(exchange->group, exchange->plan->stream, transfers,
                             CT_COUNT(transfers));
}

void routed_estimate_traffic(const routed_exchange *exchange, int64_t rows, ct_axis *axis) {
    const ct_plan *plan = exchange->plan;
    double matrix = (double)routed_matrix_bytes(plan, rows),
           list = (double)routed_list_bytes(plan, rows);
    double bytes = 0, transfers = 0;
    /* An all-reduce sends as much as an all-gather and a reduce-scatter. */
    int per_gather = exchange->gathers, per_sum = 2 - per_gather;
    for (int32_t u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        if (unit->chunk < 0 || !unit->routes)
            continue;
        int backward = plan->training && !unit->skips_backward;
        int gathers = 1 + backward * (plan->recompute == CT_RECOMPUTE_FULL ? 2 : 1);
        bytes += per_gather * (gathers * (matrix + 2 * list) + backward * matrix) +
                 per_sum * (matrix + backward * (matrix + list));
        transfers += per_gather * gathers + 1 + backward;
    }
    bytes *= plan->micro_batches * (1 - 1.0 / axis->ranks);
    axis->sent_bytes += bytes;
    axis->exposed_bytes += bytes;
    axis->transfers += plan->micro_batches * transfers;
}
