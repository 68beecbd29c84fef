/* An example strategy: all-to-all sequence parallelism, after DeepSpeed Ulysses.
 *
 *     [parallel.seq]
 *     plugin = ./ulysses.so
 *     size = 2
 *
 * Each rank takes one run of a micro-batch's tokens. Only attention needs the others, so around it
 * the ranks trade "my tokens, all heads" for "all tokens, my heads", and back. */
#include <ctrain/strategy.h>

#include <stdlib.h>

/* The tensors that the backward pass needs again, in their traded form. */
enum { Q, K, V, OUT, LOG_SUM_EXP, SAVED };

typedef struct ulysses {
    const ct_options *options;
    ct_axis *axis;
    const ct_plan *plan;
    ct_group *group;
    int64_t saved[SAVED]; /* offsets in ct_attend.saved */
    void *staging;        /* [ranks, rows, one rank's columns] */
    void *gradients[LOG_SUM_EXP];
} ulysses;

/* ---- Running ---- */

/* Runs are whole multiples of the row multiple, so that, end to end, they have no gaps. */
static ct_status map_tokens(void *self, ct_batch *batch) {
    const ulysses *u = self;
    int64_t tokens = 0;
    for (int32_t d = 0; d < batch->document_count; d++)
        tokens += batch->documents[d];
    batch->token_rows = ct_round_up(ct_divide_up(tokens, u->axis->ranks), u->plan->row_multiple);
    ct_range run = {u->axis->place * batch->token_rows, batch->token_rows};
    for (int32_t d = 0; d < batch->document_count; d++) {
        ct_range mine = ct_range_overlap(run, (ct_range){0, batch->documents[d]});
        batch->spans[d] = (ct_span){d, (int32_t)mine.first, (int32_t)mine.count};
        run.first -= batch->documents[d];
    }
    return CT_OK;
}

/* A rank's share of some heads' columns. Where there are too few heads, ranks get copies. */
static int64_t my_columns(const ulysses *u, int64_t columns) {
    return ct_max(columns / u->axis->ranks, u->plan->head_size);
}

static ct_matrix traded(const ulysses *u, ct_matrix local, void *memory) {
    return ct_matrix_of(memory, local.rows * u->axis->ranks, my_columns(u, local.columns),
                        local.dtype);
}

static ct_status to_heads(const ulysses *u, ct_matrix local, ct_matrix whole) {
    ct_matrix staged = traded(u, local, u->staging);
    int64_t copies = u->axis->ranks * whole.columns / local.columns;
    for (int32_t peer = 0; peer < u->axis->ranks; peer++) {
        ct_matrix heads = ct_matrix_columns(local, peer / copies * whole.columns, whole.columns);
        CT_TRY(ct_combine(u->plan->stream,
                          CT_ARGS(ct_combine_args, .x = heads, .scale = 1,
                                  .out = ct_matrix_rows(staged, peer * local.rows, local.rows))));
    }
    return ct_all_to_all(u->group, u->plan->stream, staged.data, whole.data,
                         whole.rows * whole.columns, whole.dtype);
}

/* The way back, which sums the gradients of a head's copies. */
static ct_status to_tokens(const ulysses *u, ct_matrix whole, ct_matrix local) {
    ct_matrix staged = traded(u, local, u->staging);
    int64_t copies = u->axis->ranks * whole.columns / local.columns;
    CT_TRY(ct_all_to_all(u->group, u->plan->stream, whole.data, staged.data,
                         whole.rows * whole.columns, whole.dtype));
    for (int32_t peer = 0; peer < u->axis->ranks; peer++) {
        ct_matrix heads = ct_matrix_columns(local, peer / copies * whole.columns, whole.columns);
        CT_TRY(ct_combine(u->plan->stream,
                          CT_ARGS(ct_combine_args, .out = heads, .scale = 1,
                                  .x = ct_matrix_rows(staged, peer * local.rows, local.rows),
                                  .addend = peer % copies ? heads : (ct_matrix){0})));
    }
    return CT_OK;
}

/* The arguments for attention over whole documents. `segments` has room for one each. */
static ct_attention_args over_all_tokens(const ulysses *u, const ct_attend *call,
                                         ct_segment *segments) {
    ct_attention_args whole = *call->args;
    whole.q = traded(u, whole.q, call->saved + u->saved[Q]);
    whole.k = traded(u, whole.k, call->saved + u->saved[K]);
    whole.v = traded(u, whole.v, call->saved + u->saved[V]);
    whole.out = traded(u, whole.out, call->saved + u->saved[OUT]);
    whole.log_sum_exp = (float *)(call->saved + u->saved[LOG_SUM_EXP]);
    whole.segments = segments;
    whole.segment_count = call->batch->document_count;
    for (int32_t d = 0, row = 0; d < whole.segment_count; d++) {
        int32_t length = call->batch->documents[d];
        segments[d] = (ct_segment){row, length, 0, row, length, 0};
        row += length;
    }
    return whole;
}

static ct_status attend(void *self, const ct_seam *inner, const ct_attend *call) {
    const ulysses *u = self;
    CT_SCOPED ct_segment *segments = ct_allocate(call->batch->document_count, sizeof *segments);
    ct_attention_args whole = over_all_tokens(u, call, segments);
    ct_attend inward = *call;
    inward.args = &whole;
    CT_TRY(to_heads(u, call->args->q, whole.q));
    CT_TRY(to_heads(u, call->args->k, whole.k));
    CT_TRY(to_heads(u, call->args->v, whole.v));
    CT_TRY(ct_seam_attend(inner, &inward));
    return to_tokens(u, whole.out, call->args->out);
}

static ct_status attend_backward(void *self, const ct_seam *inner, const ct_attend *call) {
    const ulysses *u = self;
    CT_SCOPED ct_segment *segments = ct_allocate(call->batch->document_count, sizeof *segments);
    ct_attention_args whole = over_all_tokens(u, call, segments);
    whole.d_q = traded(u, whole.d_q, u->gradients[Q]);
    whole.d_k = traded(u, whole.d_k, u->gradients[K]);
    whole.d_v = traded(u, whole.d_v, u->gradients[V]);
    whole.d_out = traded(u, whole.d_out, u->gradients[OUT]);
    ct_attend inward = *call;
    inward.args = &whole;
    CT_TRY(to_heads(u, call->args->d_out, whole.d_out));
    CT_TRY(ct_seam_attend_backward(inner, &inward));
    CT_TRY(to_tokens(u, whole.d_q, call->args->d_q));
    CT_TRY(to_tokens(u, whole.d_k, call->args->d_k));
    return to_tokens(u, whole.d_v, call->args->d_v);
}

/* ---- Planning ---- */

static ct_status open_strategy(const ct_options *options, ct_axis *axis, void **self) {
    ulysses *u = *self = ct_allocate(1, sizeof *u);
    *u = (ulysses){options, axis};
    return CT_OK;
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    ulysses *u = self;
    if (phase != CT_PHASE_POSITIONS)
        return CT_OK;
    if (plan->position_parts > 1)
        return ct_option_fail(u->options, "size", "needs the positions, which another axis splits");
    u->plan = plan;
    u->group = ct_plan_axis_group(plan, u->axis);
    plan->position_parts = u->axis->ranks;
    plan->token_rows = ct_divide_up(plan->token_rows, u->axis->ranks);
    ct_plan_split_tokens(plan, u->axis); /* the core now sums the gradients over this axis */
    ct_plan_wrap(plan,
                 CT_ARGS(ct_seam_ops, .map_tokens = map_tokens, .attend = attend,
                         .attend_backward = attend_backward),
                 u);
    return CT_OK;
}

/* Another axis may have split the heads already; the parameters' boxes tell. */
static int local_heads(const ct_plan *plan, ct_role role) {
    int64_t rows = (int64_t)plan->heads * plan->head_size;
    for (int32_t i = 0; i < plan->parameter_count; i++)
        if (plan->parameters[i]->row_role == role)
            rows = ct_min(rows, plan->parameters[i]->box.rows.count);
    return (int)(rows / plan->head_size);
}

static ct_status reserve(void *self, ct_plan *plan) {
    ulysses *u = self;
    int ranks = u->axis->ranks;
    int heads = local_heads(plan, CT_ROLE_HEADS), kv_heads = local_heads(plan, CT_ROLE_KV_HEADS);
    if (heads % ranks || (kv_heads % ranks && ranks % kv_heads))
        return ct_option_fail(
            u->options, "size",
            "does not split a rank's %d heads and %d key and value heads (try %d)", heads, kv_heads,
            heads);
    int64_t rows = plan->token_rows * ranks, column = rows * ct_dtype_size(plan->dtype);
    int64_t q = column * my_columns(u, (int64_t)heads * plan->head_size);
    int64_t kv = column * my_columns(u, (int64_t)kv_heads * plan->head_size);
    int64_t bytes[SAVED] = {q, kv, kv, q, rows * heads / ranks * (int64_t)sizeof(float)};
    for (int i = 0; i < SAVED; i++)
        u->saved[i] = ct_plan_save_in_attention(plan, bytes[i]);
    for (int i = 0; i < CT_COUNT(u->gradients) && plan->training; i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, bytes[i], &u->gradients[i]);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, q, &u->staging);
    plan->workload->rows = ct_max(plan->workload->rows, rows);
    return CT_OK;
}

static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 15,
                                    .open = open_strategy,
                                    .close = free,
                                    .edit = edit,
                                    .reserve = reserve};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "ulysses", .version = "1.0",
          .summary = "Sequence parallelism that trades tokens for heads around attention.",
          .ops = &ops)
