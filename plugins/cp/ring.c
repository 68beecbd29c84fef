/* Ring attention. Queries stay at home, and at turn t a rank holds the keys and values of the rank
 * t places before it. While it attends to them, a side stream passes them on. All that is summed
 * over turns is summed in fp32. */
#include "plugins/cp/cp.h"
#include "plugins/cp/zigzag.h"

#include <stdlib.h>

/* One call of the seam. */
typedef struct ring {
    const context_parallel *cp;
    const ct_seam *inner;
    const ct_attend *attend;
    ct_stream *compute;
    ct_attention_args args; /* for the inner calls, which accumulate */
} ring;

static ring ring_of(const context_parallel *cp, const ct_seam *inner, const ct_attend *attend) {
    ring r = {cp, inner, attend, cp->plan->stream, *attend->args};
    r.args.accumulate = true;
    return r;
}

static ct_matrix block_in(const ring *r, void *memory, ct_dtype dtype) {
    return ct_matrix_of(memory, r->args.k.rows, 2 * r->args.k.columns, dtype);
}

static ct_matrix block_at(const ring *r, int32_t turn) {
    return block_in(r, r->cp->blocks[turn % 2], r->args.k.dtype);
}

static ct_matrix keys_of(ct_matrix block) { return ct_matrix_columns(block, 0, block.columns / 2); }

static ct_matrix values_of(ct_matrix block) {
    return ct_matrix_columns(block, block.columns / 2, block.columns / 2);
}

/* out = x + addend, in out's type. */
static ct_status add(const ring *r, ct_matrix x, ct_matrix addend, ct_matrix out) {
    return ct_combine(r->compute,
                      CT_ARGS(ct_combine_args, .x = x, .addend = addend, .out = out, .scale = 1));
}

static ct_status copy(const ring *r, ct_matrix x, ct_matrix out) {
    return add(r, x, (ct_matrix){0}, out);
}

static ct_status zero(const ring *r, ct_matrix x) {
    return ct_zero(r->compute, x.data, x.rows * x.columns * ct_dtype_size(x.dtype));
}

/* Starts to send `leaving` to the next rank, and to receive its like from the one before. */
static ct_status pass_on(const ring *r, ct_matrix leaving, void *arriving) {
    const context_parallel *cp = r->cp;
    int32_t ranks = cp->axis->ranks, place = cp->axis->place;
    int64_t count = leaving.rows * leaving.columns;
    ct_transfer both[] = {
        {CT_SEND, leaving.dtype, .from = leaving.data, .count = count, .peer = (place + 1) % ranks},
        {CT_RECEIVE, leaving.dtype, .to = arriving, .count = count,
         .peer = (place + ranks - 1) % ranks}};
    CT_TRY(ct_stream_follow(cp->side, r->compute));
    return ct_group_transfer(cp->group, cp->side, both, CT_COUNT(both));
}

static ct_status await_transfers(const ring *r) {
    return ct_stream_follow(r->compute, r->cp->side);
}

/* Selects a turn's block, and starts to fetch the next. Turn 0 is at home, and so is the backward
 * pass's last. */
static ct_status begin_turn(ring *r, int32_t turn) {
    const ct_attention_args *own = r->attend->args;
    int32_t ranks = r->cp->axis->ranks;
    ct_matrix block = block_at(r, turn);
    r->args.k = turn % ranks ? keys_of(block) : own->k;
    r->args.v = turn % ranks ? values_of(block) : own->v;
    if (turn == 0) {
        CT_TRY(copy(r, own->k, keys_of(block)));
        CT_TRY(copy(r, own->v, values_of(block)));
    }
    return turn < ranks - 1 ? pass_on(r, block, block_at(r, turn + 1).data) : CT_OK;
}

typedef ct_status (*seam_call)(const ct_seam *seam, const ct_attend *attend);

static ct_status call_inner(const ring *r, seam_call call, const ct_attention_args *args) {
    ct_attend inward = *r->attend;
    inward.args = args;
    return call(r->inner, &inward);
}

static ct_status meet(const ring *r, seam_call call, int32_t turn, zigzag_pairing pairing) {
    const ct_axis *axis = r->cp->axis;
    const ct_batch *batch = r->attend->batch;
    CT_SCOPED ct_segment *segments = ct_allocate(2 * batch->document_count + 1, sizeof *segments);
    zigzag_meeting meeting = {axis->ranks, axis->place,
                              (axis->place + axis->ranks - turn) % axis->ranks, pairing,
                              r->args.window};
    ct_attention_args args = r->args;
    args.segments = segments;
    args.segment_count = zigzag_segments(batch, meeting, segments);
    return args.segment_count ? call_inner(r, call, &args) : CT_OK;
}

ct_status ring_attend(void *self, const ct_seam *inner, const ct_attend *attend) {
    const context_parallel *cp = self;
    ring r = ring_of(cp, inner, attend);
    /* Attention to no keys gives the log-sum-exp of -inf from which merging starts. */
    ct_attention_args to_nothing = *attend->args;
    to_nothing.segment_count = 0;
    CT_TRY(call_inner(&r, ct_seam_attend, &to_nothing));
    r.args.out = ct_matrix_of(cp->merged, r.args.q.rows, r.args.q.columns, CT_F32);
    CT_TRY(zero(&r, r.args.out));
    for (int32_t turn = 0; turn < cp->axis->ranks; turn++) {
        CT_TRY(begin_turn(&r, turn));
        CT_TRY(meet(&r, ct_seam_attend, turn, ZIGZAG_ALIKE));
        CT_TRY(meet(&r, ct_seam_attend, turn, ZIGZAG_ACROSS));
        CT_TRY(await_transfers(&r));
    }
    return copy(&r, r.args.out, attend->args->out);
}

/* A block's gradient follows it one turn behind, and is home after turn n. A rank meets half of its
 * own block at turn 0 and half at turn n, so that there is work to hide every transfer. */
static ct_status backward_turn(ring *r, int32_t turn) {
    const context_parallel *cp = r->cp;
    int32_t ranks = cp->axis->ranks;
    ct_matrix d_block = block_in(r, turn % ranks ? cp->d_blocks[turn % 2] : cp->d_own, CT_F32);
    r->args.d_k = keys_of(d_block);
    r->args.d_v = values_of(d_block);
    CT_TRY(begin_turn(r, turn));
    if (turn > 1)
        CT_TRY(pass_on(r, block_in(r, cp->d_blocks[(turn - 1) % 2], CT_F32), cp->d_arriving));
    if (turn < ranks) {
        CT_TRY(zero(r, d_block));
        CT_TRY(meet(r, ct_seam_attend_backward, turn, ZIGZAG_ALIKE));
    }
    if (turn > 0)
        CT_TRY(meet(r, ct_seam_attend_backward, turn, ZIGZAG_ACROSS));
    CT_TRY(await_transfers(r));
    return turn > 1 ? add(r, block_in(r, cp->d_arriving, CT_F32), d_block, d_block) : CT_OK;
}

ct_status ring_attend_backward(void *self, const ct_seam *inner, const ct_attend *attend) {
    const context_parallel *cp = self;
    ring r = ring_of(cp, inner, attend);
    r.args.d_q = ct_matrix_of(cp->merged, r.args.q.rows, r.args.q.columns, CT_F32);
    CT_TRY(zero(&r, r.args.d_q));
    for (int32_t turn = 0; turn <= cp->axis->ranks; turn++)
        CT_TRY(backward_turn(&r, turn));
    CT_TRY(copy(&r, r.args.d_q, attend->args->d_q));
    CT_TRY(copy(&r, r.args.d_k, attend->args->d_k));
    return copy(&r, r.args.d_v, attend->args->d_v);
}
