/* The collectives around each projection. There are two, and each is the other's backward:
 *
 *                     with sequence parallelism   without
 *     gather          all-gather of the rows      nothing
 *     sum             reduce-scatter by rows      all-reduce
 */
#include "plugins/tp/tp.h"

/* The shape of a matrix of residual rows once it is gathered, in `memory`. */
static ct_matrix all_rows(const tensor_parallel *tp, ct_matrix residual, void *memory) {
    int64_t parts = tp->sequence_parallel ? tp->axis->ranks : 1;
    return ct_matrix_of(memory, residual.rows * parts, residual.columns, residual.dtype);
}

/* Replaces residual rows with token rows. */
static ct_status gather(const tensor_parallel *tp, ct_stream *stream, ct_matrix *matrix) {
    if (!tp->sequence_parallel)
        return CT_OK;
    const void *mine = matrix->data;
    *matrix = all_rows(tp, *matrix, tp->gathered);
    return ct_all_gather(tp->group, stream, mine, matrix->data, matrix->rows * matrix->columns,
                         matrix->dtype);
}

/* Sets `residual` to its rows of the sum of every rank's `partial`. */
static ct_status sum(const tensor_parallel *tp, ct_stream *stream, ct_matrix partial,
                     ct_matrix residual) {
    ct_transfer transfer = {tp->sequence_parallel ? CT_REDUCE_SCATTER : CT_ALL_REDUCE,
                            partial.dtype, partial.data, residual.data,
                            partial.rows * partial.columns};
    return ct_group_transfer(tp->group, stream, &transfer, 1);
}

/* A rank looks up the tokens that it holds, and leaves zeros for the others. */
static ct_status embed(void *self, const ct_seam *inner, const ct_embed_args *args) {
    const tensor_parallel *tp = self;
    ct_embed_args local = *args;
    local.x = all_rows(tp, args->x, tp->partial);
    CT_TRY(ct_seam_embed(inner, &local));
    return sum(tp, tp->plan->stream, local.x, args->x);
}

static ct_status embed_backward(void *self, const ct_seam *inner, const ct_embed_args *args) {
    const tensor_parallel *tp = self;
    ct_embed_args local = *args;
    CT_TRY(gather(tp, tp->plan->stream, &local.x));
    return ct_seam_embed_backward(inner, &local);
}

static ct_status fan_out(void *self, const ct_seam *inner, const ct_linear *linear) {
    const tensor_parallel *tp = self;
    ct_linear local = *linear;
    CT_TRY(gather(tp, tp->plan->stream, &local.x));
    if (tp->sequence_parallel)
        local.largest = NULL;
    return ct_seam_fan_out(inner, &local);
}

/* Each GEMM hides the collective of the other:
 *
 *     compute   d_x = d_y weight    d_weight += d_y^T x
 *     side      gather x            sum d_x
 */
static ct_status fan_out_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    const tensor_parallel *tp = self;
    ct_stream *compute = tp->plan->stream;
    bool input = linear->parts & CT_INPUT_GRADIENT, weight = linear->parts & CT_WEIGHT_GRADIENT;
    ct_stream *side = input && weight ? tp->side : compute;
    ct_linear local = *linear;
    local.d_x = all_rows(tp, linear->x, tp->partial);
    if (weight) {
        CT_TRY(ct_stream_follow(side, compute));
        CT_TRY(gather(tp, side, &local.x));
    } else {
        local.x = all_rows(tp, linear->x, NULL);
    }
    if (input) {
        local.parts = CT_INPUT_GRADIENT;
        CT_TRY(ct_seam_fan_out_backward(inner, &local));
        CT_TRY(ct_stream_follow(compute, side));
        CT_TRY(ct_stream_follow(side, compute));
        CT_TRY(sum(tp, side, local.d_x, linear->d_x));
    }
    if (weight) {
        local.parts = CT_WEIGHT_GRADIENT;
        CT_TRY(ct_seam_fan_out_backward(inner, &local));
    }
    return ct_stream_follow(compute, side);
}

/* The first rank's term has the bias. The addend comes after the sum, where it is rounded once. */
static ct_status fan_in(void *self, const ct_seam *inner, const ct_linear *linear) {
    const tensor_parallel *tp = self;
    ct_stream *stream = tp->plan->stream;
    ct_linear local = *linear;
    local.y = all_rows(tp, linear->y, tp->partial);
    local.addend.data = NULL;
    if (tp->axis->place > 0)
        local.bias.data = NULL;
    CT_TRY(ct_seam_fan_in(inner, &local));
    if (!linear->addend.data)
        return sum(tp, stream, local.y, linear->y);
    int64_t rows = linear->y.rows;
    ct_matrix mine =
        ct_matrix_rows(local.y, tp->sequence_parallel ? tp->axis->place * rows : 0, rows);
    CT_TRY(sum(tp, stream, local.y, mine));
    return ct_combine(stream, CT_ARGS(ct_combine_args, .x = mine, .addend = linear->addend,
                                      .out = linear->y, .scale = 1));
}

/* Every rank has all of d_y, and so finds the bias's whole gradient. */
static ct_status fan_in_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    const tensor_parallel *tp = self;
    ct_linear local = *linear;
    CT_TRY(gather(tp, tp->plan->stream, &local.d_y));
    if (tp->sequence_parallel)
        local.largest = NULL;
    return ct_seam_fan_in_backward(inner, &local);
}

static ct_status head(void *self, const ct_seam *inner, const ct_head *args) {
    const tensor_parallel *tp = self;
    ct_head local = *args;
    CT_TRY(gather(tp, tp->plan->stream, &local.x));
    local.d_x = all_rows(tp, args->x, args->d_x.data ? tp->partial : NULL);
    CT_TRY(ct_seam_head(inner, &local));
    return args->d_x.data ? sum(tp, tp->plan->stream, local.d_x, args->d_x) : CT_OK;
}

/* The softmax needs one number for each row from each other rank, and none of its logits. */
static ct_status loss(void *self, const ct_seam *inner, const ct_loss_args *args) {
    const tensor_parallel *tp = self;
    int64_t rows = args->logits.rows;
    ct_loss_args local = *args;
    local.steps = CT_LOSS_MEASURE;
    local.statistics = (float *)tp->statistics + tp->axis->place * rows;
    CT_TRY(ct_seam_loss(inner, &local));
    CT_TRY(ct_all_gather(tp->group, tp->plan->stream, local.statistics, tp->statistics,
                         tp->axis->ranks * rows, CT_F32));
    local.steps = args->steps & ~(unsigned)CT_LOSS_MEASURE;
    local.statistics = tp->statistics;
    local.parts = tp->axis->ranks;
    return ct_seam_loss(inner, &local);
}

static ct_status experts(void *self, const ct_seam *inner, const ct_experts_args *args) {
    return routed_forward(&((tensor_parallel *)self)->routed, inner, args);
}

static ct_status experts_backward(void *self, const ct_seam *inner, const ct_experts_args *args) {
    return routed_backward(&((tensor_parallel *)self)->routed, inner, args);
}

const ct_seam_ops tp_seams = {.size = sizeof tp_seams,
                              .embed = embed,
                              .embed_backward = embed_backward,
                              .fan_out = fan_out,
                              .fan_out_backward = fan_out_backward,
                              .fan_in = fan_in,
                              .fan_in_backward = fan_in_backward,
                              .head = head,
                              .loss = loss,
                              .experts = experts,
                              .experts_backward = experts_backward};
