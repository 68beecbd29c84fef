/* The delta rule needs each document whole and in order, but its heads are independent. So each
 * rank takes some of the key heads, with their value heads, for all positions:
 *
 *     inputs -> by_owner -> the other ranks -> by_sender -> in_order -> the rule -> results
 *
 * and the results go back the same way. With T token rows, by_owner has a block [T, its heads'
 * columns] for each rank, and the other three are [ranks * T, this rank's heads' columns]. Nothing
 * is saved: the backward pass trades the inputs again, with the output's gradient. */
#include "plugins/cp/cp.h"
#include "plugins/cp/zigzag.h"

#include <stdlib.h>

enum { MOST_MATRICES = CT_DELTA_INPUTS + 1 };

/* Matrices of token rows that travel together. Each has equally many columns for each key head. */
typedef struct cargo {
    ct_matrix matrices[MOST_MATRICES];
    int count;
} cargo;

/* One call of the seam. */
typedef struct trade {
    context_parallel *cp;
    const ct_batch *batch;
    ct_stream *stream;
    int64_t key_heads;
    ct_range own; /* of them; empty where there are more ranks than heads */
} trade;

typedef enum direction { TO_OWNERS, TO_SENDERS } direction;

static ct_range heads_of(const trade *t, int32_t place) {
    return ct_share(t->key_heads, t->cp->axis->ranks, place);
}

static ct_matrix columns_for(const trade *t, ct_matrix matrix, ct_range heads) {
    int64_t each = matrix.columns / t->key_heads;
    return ct_matrix_columns(matrix, heads.first * each, heads.count * each);
}

static int64_t columns_per_head(const trade *t, const cargo *c) {
    int64_t columns = 0;
    for (int i = 0; i < c->count; i++)
        columns += c->matrices[i].columns / t->key_heads;
    return columns;
}

/* All ranks' rows of this rank's heads, in one of the three buffers. */
static ct_matrix all_rows(const trade *t, const cargo *c, void *memory) {
    return ct_matrix_of(memory, t->cp->axis->ranks * t->batch->token_rows,
                        t->own.count * columns_per_head(t, c), t->cp->plan->dtype);
}

/* Each matrix's columns in a block that has them side by side, for so many heads. */
static cargo unpacked(const trade *t, const cargo *c, ct_matrix block, int64_t heads) {
    cargo parts = {.count = c->count};
    for (int64_t i = 0, first = 0; i < c->count; first += parts.matrices[i++].columns)
        parts.matrices[i] =
            ct_matrix_columns(block, first, heads * c->matrices[i].columns / t->key_heads);
    return parts;
}

/* ---- Between the ranks ---- */

static ct_matrix senders_block(const trade *t, const cargo *c, int32_t place) {
    int64_t rows = t->batch->token_rows;
    return ct_matrix_rows(all_rows(t, c, t->cp->by_sender), place * rows, rows);
}

/* This rank's own need not travel, and so is its block of by_sender. */
static ct_matrix owners_block(const trade *t, const cargo *c, int32_t place) {
    if (place == t->cp->axis->place)
        return senders_block(t, c, place);
    ct_range heads = heads_of(t, place);
    ct_dtype dtype = t->cp->plan->dtype;
    int64_t rows = t->batch->token_rows, each = columns_per_head(t, c);
    return ct_matrix_of(ct_element(t->cp->by_owner, dtype, rows * heads.first * each), rows,
                        heads.count * each, dtype);
}

static ct_status copy_blocks(const trade *t, const cargo *c, direction way) {
    for (int32_t place = 0; place < t->cp->axis->ranks; place++) {
        ct_range heads = heads_of(t, place);
        cargo packed = unpacked(t, c, owners_block(t, c, place), heads.count);
        for (int i = 0; i < c->count && heads.count; i++) {
            ct_matrix home = columns_for(t, c->matrices[i], heads), away = packed.matrices[i];
            CT_TRY(
                ct_combine(t->stream, CT_ARGS(ct_combine_args, .x = way == TO_OWNERS ? home : away,
                                              .out = way == TO_OWNERS ? away : home, .scale = 1)));
        }
    }
    return CT_OK;
}

static ct_status exchange(const trade *t, const cargo *c, direction way) {
    const ct_axis *axis = t->cp->axis;
    CT_SCOPED ct_transfer *transfers = NULL;
    int32_t count = 0;
    for (int32_t peer = 0; peer < axis->ranks; peer++) {
        ct_matrix owners = owners_block(t, c, peer), senders = senders_block(t, c, peer);
        ct_matrix leaving = way == TO_OWNERS ? owners : senders,
                  arriving = way == TO_OWNERS ? senders : owners;
        if (peer != axis->place && leaving.columns)
            CT_APPEND(transfers, count,
                      (ct_transfer){CT_SEND, leaving.dtype, .from = leaving.data,
                                    .count = leaving.rows * leaving.columns, .peer = peer});
        if (peer != axis->place && arriving.columns)
            CT_APPEND(transfers, count,
                      (ct_transfer){CT_RECEIVE, arriving.dtype, .to = arriving.data,
                                    .count = arriving.rows * arriving.columns, .peer = peer});
    }
    return ct_group_transfer(t->cp->group, t->stream, transfers, count);
}

/* ---- Between by_sender and the documents' order ---- */

static ct_status release(void *memory) {
    free(memory);
    return CT_OK;
}

/* `orders` has the row of by_sender for each token, and then the token for each of those rows. */
static ct_status send_orders(const trade *t) {
    context_parallel *cp = t->cp;
    int64_t rows = t->batch->token_rows, all = cp->axis->ranks * rows;
    int32_t *rows_of_tokens = ct_allocate(2 * all, sizeof *rows_of_tokens),
            *tokens = rows_of_tokens + all;
    for (int64_t i = 0; i < 2 * all; i++)
        rows_of_tokens[i] = -1;
    for (int32_t place = 0; place < cp->axis->ranks; place++)
        zigzag_tokens(t->batch, cp->axis->ranks, place, tokens + place * rows);
    for (int32_t row = 0; row < all; row++)
        if (tokens[row] >= 0)
            rows_of_tokens[tokens[row]] = row;
    cp->ordered = t->batch;
    ct_status copied =
        ct_copy(t->stream, cp->orders, rows_of_tokens, 2 * all * (int64_t)sizeof *tokens);
    ct_status queued = ct_stream_call(t->stream, release, rows_of_tokens);
    return copied == CT_OK ? queued : copied;
}

static ct_status reorder(const trade *t, ct_matrix from, ct_matrix to, direction way) {
    if (!t->own.count)
        return CT_OK;
    if (t->cp->ordered != t->batch)
        CT_TRY(send_orders(t));
    const int32_t *order = (const int32_t *)t->cp->orders + (way == TO_OWNERS ? 0 : from.rows);
    return ct_embed(t->stream, CT_ARGS(ct_embed_args, .table = from, .x = to, .tokens = order,
                                       .frozen_token = -1, .scale = 1));
}

/* ---- The seam ---- */

static ct_status fetch(const trade *t, const cargo *c, cargo *fetched) {
    ct_matrix in_order = all_rows(t, c, t->cp->in_order);
    *fetched = unpacked(t, c, in_order, t->own.count);
    CT_TRY(copy_blocks(t, c, TO_OWNERS));
    CT_TRY(exchange(t, c, TO_OWNERS));
    return reorder(t, all_rows(t, c, t->cp->by_sender), in_order, TO_OWNERS);
}

/* Where the rule leaves what `give_back` takes to the cargo's matrices. */
static cargo results_for(const trade *t, const cargo *c) {
    return unpacked(t, c, all_rows(t, c, t->cp->results), t->own.count);
}

static ct_status give_back(const trade *t, const cargo *c) {
    CT_TRY(
        reorder(t, all_rows(t, c, t->cp->results), all_rows(t, c, t->cp->by_sender), TO_SENDERS));
    CT_TRY(exchange(t, c, TO_SENDERS));
    return copy_blocks(t, c, TO_SENDERS);
}

/* Gives the operands these inputs, and narrows their weights to this rank's heads. The other heads'
 * gradients come from the other ranks, in the sum over the axis. */
static void narrow(const trade *t, const cargo *inputs, ct_delta_operands *operands) {
    for (int i = 0; i < CT_DELTA_INPUTS; i++)
        operands->inputs[i] = inputs->matrices[i];
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++) {
        int64_t each = operands->taps[i].rows / t->key_heads;
        operands->taps[i] =
            ct_matrix_rows(operands->taps[i], t->own.first * each, t->own.count * each);
    }
    operands->a_log = columns_for(t, operands->a_log, t->own);
    operands->dt_bias = columns_for(t, operands->dt_bias, t->own);
}

typedef ct_status (*seam_call)(const ct_seam *seam, const ct_recur *recur);

static ct_status call_inner(const trade *t, seam_call call, const ct_seam *inner, ct_recur recur,
                            ct_delta_args args) {
    CT_SCOPED ct_range *runs = ct_allocate(t->batch->document_count + 1, sizeof *runs);
    for (int64_t d = 0, first = 0; d < t->batch->document_count; first += runs[d++].count)
        runs[d] = (ct_range){first, t->batch->documents[d]};
    args.runs = runs;
    args.run_count = t->batch->document_count;
    recur.args = &args;
    return t->own.count ? call(inner, &recur) : CT_OK;
}

static trade trade_of(context_parallel *cp, const ct_recur *recur) {
    int64_t key_heads = recur->args->operands.inputs[CT_DELTA_K].columns / recur->args->key_size;
    return (trade){cp, recur->batch, cp->plan->stream, key_heads,
                   ct_share(key_heads, cp->axis->ranks, cp->axis->place)};
}

static cargo inputs_of(const ct_delta_operands *operands) {
    cargo inputs = {.count = CT_DELTA_INPUTS};
    for (int i = 0; i < CT_DELTA_INPUTS; i++)
        inputs.matrices[i] = operands->inputs[i];
    return inputs;
}

ct_status trade_recur(void *self, const ct_seam *inner, const ct_recur *recur) {
    trade t = trade_of(self, recur);
    ct_delta_args args = *recur->args;
    cargo inputs = inputs_of(&args.operands), output = {{args.out}, 1}, fetched;
    CT_TRY(fetch(&t, &inputs, &fetched));
    narrow(&t, &fetched, &args.operands);
    args.out = results_for(&t, &output).matrices[0];
    CT_TRY(call_inner(&t, ct_seam_recur, inner, *recur, args));
    return give_back(&t, &output);
}

ct_status trade_recur_backward(void *self, const ct_seam *inner, const ct_recur *recur) {
    trade t = trade_of(self, recur);
    ct_delta_args args = *recur->args;
    cargo inputs = inputs_of(&args.operands), gradients = inputs_of(&args.gradients), fetched;
    inputs.matrices[inputs.count++] = args.d_out;
    CT_TRY(fetch(&t, &inputs, &fetched));
    cargo results = results_for(&t, &gradients);
    narrow(&t, &fetched, &args.operands);
    narrow(&t, &results, &args.gradients);
    args.d_out = fetched.matrices[CT_DELTA_INPUTS];
    CT_TRY(call_inner(&t, ct_seam_recur_backward, inner, *recur, args));
    return give_back(&t, &gradients);
}

/* ---- Planning ---- */

/* What is left of the shape after any split of the width. It has no heads if no local unit recurs.
 */
static ct_delta_shape local_shape(const ct_plan *plan) {
    ct_delta_shape shape = plan->delta;
    shape.key_heads = shape.value_heads = 0;
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (p->local && p->row_role == CT_ROLE_DELTA_KEYS)
            shape.key_heads = (int32_t)(p->box.rows.count * plan->delta.key_heads / p->rows);
        if (p->local && p->row_role == CT_ROLE_DELTA_VALUES)
            shape.value_heads = (int32_t)(p->box.rows.count * plan->delta.value_heads / p->rows);
    }
    return shape;
}

/* Each exchange holds up the computation. `bytes` are those of a micro-batch's inputs and output.
 */
static void estimate_traffic(ct_axis *axis, const ct_plan *plan, int64_t bytes) {
    for (int32_t u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        if (!unit->recurs || unit->chunk < 0)
            continue;
        bool backward = plan->training && !unit->skips_backward;
        int forwards = backward && plan->recompute == CT_RECOMPUTE_FULL ? 2 : 1;
        double each = (double)plan->micro_batches * (double)bytes * (axis->ranks - 1) / axis->ranks;
        axis->transfers += 2.0 * plan->micro_batches * (forwards + backward);
        axis->sent_bytes += each * (forwards + 2 * backward);
        axis->exposed_bytes += each * (forwards + 2 * backward);
    }
}

void trade_reserve(context_parallel *cp, ct_plan *plan) {
    ct_delta_shape shape = local_shape(plan);
    if (!shape.key_heads)
        return;
    int32_t group = shape.value_heads / shape.key_heads, ranks = cp->axis->ranks;
    int32_t most = (int32_t)ct_divide_up(shape.key_heads, ranks);
    int64_t head_bytes =
        2 * (shape.key_size + (int64_t)group * (shape.value_size + 1)) * ct_dtype_size(plan->dtype);
    int64_t rows = plan->token_rows, all = ranks * rows;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * shape.key_heads * head_bytes, &cp->by_owner);
    void **own[] = {&cp->by_sender, &cp->in_order, &cp->results};
    for (int i = 0; i < CT_COUNT(own); i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, all * most * head_bytes, own[i]);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, 2 * all * (int64_t)sizeof(int32_t), &cp->orders);
    estimate_traffic(cp->axis, plan, rows * shape.key_heads * head_bytes);
    shape.key_heads = most;
    shape.value_heads = most * group;
    plan->workload->delta_rows = all;
    plan->workload->delta = shape;
}
