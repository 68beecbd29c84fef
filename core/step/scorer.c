#include "core/step/scorer.h"

enum { LEAST_BLOCK_ROWS = 256, LOGITS_ALIGNMENT = 64 };

void ct_scorer_reserve(ct_scorer *scorer, ct_layout *layout, const ct_batches *batches) {
    ct_plan *plan = &layout->plan;
    const ct_spec *spec = layout->spec;
    const ct_unit *last = plan->units[plan->unit_count - 1];
    *scorer = (ct_scorer){.plan = plan, .batches = batches, .z = (float)spec->objective.info.z};
    if (last->chunk < 0)
        return;
    int64_t element = ct_dtype_size(plan->dtype), vocabulary = 0;
    for (int i = 0; i < last->parameter_count; i++)
        if (last->parameters[i]->row_role == CT_ROLE_VOCABULARY)
            vocabulary = ct_round_up(last->parameters[i]->box.rows.count, LOGITS_ALIGNMENT);
    /* From the global vocabulary, so that ranks with unequal parts agree; and in even blocks. */
    const ct_device_ops *device = spec->device;
    int64_t bytes = spec->ample_logits ? device->ample_logits_bytes : device->logits_bytes;
    int64_t most = ct_max(bytes / (plan->vocabulary * element), 1);
    int64_t blocks = ct_divide_up(plan->token_rows, ct_round_up(most, LEAST_BLOCK_ROWS));
    int64_t rows =
        ct_min(plan->token_rows, ct_round_up(ct_divide_up(plan->token_rows, blocks), 64));
    scorer->block_rows = rows;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * vocabulary * element, &scorer->logits);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * (int64_t)sizeof(float), &scorer->statistics);
    if (ct_spec_has_unscored(spec))
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, plan->token_rows * plan->hidden * element,
                        &scorer->gathered);
}

/* The logits of a few rows become their own gradient, which is used at once, so the whole logits
 * never exist. d_x comes last, so it may be x itself. */
static ct_status score_block(const ct_scorer *scorer, const ct_head *head, int64_t first,
                             int64_t rows) {
    ct_stream *stream = scorer->plan->stream;
    ct_matrix x = ct_matrix_rows(head->x, first, rows);
    ct_matrix logits = {scorer->logits, rows, head->weight.rows,
                        ct_round_up(head->weight.rows, LOGITS_ALIGNMENT), x.dtype};
    CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = x, .b = head->weight, .transpose_b = true,
                                   .out = logits, .scale = head->logit_scale)));
    unsigned steps = CT_LOSS_MEASURE | CT_LOSS_SCORE | (head->d_x.data ? CT_LOSS_GRADIENT : 0);
    CT_TRY(ct_seam_loss(ct_plan_seams(scorer->plan),
                        CT_ARGS(ct_loss_args, .logits = logits, .targets = head->targets + first,
                                .first_token = head->first_token, .steps = steps,
                                .statistics = scorer->statistics, .parts = 1,
                                .gradient_scale = head->gradient_scale, .total = head->total)));
    if (!head->d_x.data)
        return CT_OK;
    if (head->d_weight.data)
        CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = logits, .transpose_a = true, .b = x,
                                       .out = head->d_weight, .addend = head->d_weight,
                                       .scale = head->logit_scale)));
    return ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = logits, .b = head->weight,
                                   .out = ct_matrix_rows(head->d_x, first, rows),
                                   .scale = head->logit_scale));
}

static ct_status score_all(const ct_scorer *scorer, const ct_head *head) {
    int64_t block = scorer->block_rows;
    for (int64_t first = 0; first < head->x.rows; first += block)
        CT_TRY(score_block(scorer, head, first, ct_min(block, head->x.rows - first)));
    return CT_OK;
}

/* to[r] = from[rows[r]], or zeros where that is negative: a lookup like the embedding's. */
static ct_status gather(const ct_scorer *scorer, ct_matrix from, const int32_t *rows,
                        ct_matrix to) {
    return ct_embed(scorer->plan->stream, CT_ARGS(ct_embed_args, .table = from, .x = to,
                                                  .tokens = rows, .frozen_token = -1, .scale = 1));
}

ct_status ct_scorer_loss(const ct_scorer *scorer, const ct_loss_args *args) {
    ct_stream *stream = scorer->plan->stream;
    const ct_scored_rows *scored = ct_batches_scored(scorer->batches);
    if (scorer->z != 0)
        return ct_row_loss(stream, CT_ARGS(ct_row_loss_args, .loss = args, .z = scorer->z,
                                           .squares = scorer->squares));
    if (!scored || !scored->judged)
        return ct_loss(stream, args);
    uintptr_t first = ((uintptr_t)args->targets - (uintptr_t)scored->targets) / sizeof(int32_t);
    if (first > (uintptr_t)scored->count || (int64_t)first + args->logits.rows > scored->count)
        return ct_fail(CT_INVALID, "a strategy moves the rows on their way to the loss, so the "
                                   "objective cannot tell their documents; use another layout");
    return ct_row_loss(stream,
                       CT_ARGS(ct_row_loss_args, .loss = args, .weights = scored->weights + first,
                               .losses = scored->losses + first));
}

ct_status ct_scorer_run(const ct_scorer *scorer, const ct_head *head) {
    const ct_scored_rows *scored = ct_batches_scored(scorer->batches);
    /* A wrapper may have passed other rows inward than the micro-batch's. */
    if (!scored || head->targets != scored->batch->targets ||
        head->x.rows != scored->batch->token_rows)
        return score_all(scorer, head);
    if (scored->count >= head->x.rows && !scored->judged)
        return score_all(scorer, head);
    ct_head few = *head;
    few.x = ct_matrix_of(scorer->gathered, scored->count, head->x.columns, head->x.dtype);
    few.targets = scored->targets;
    if (head->d_x.data)
        few.d_x = few.x;
    CT_TRY(gather(scorer, head->x, scored->rows, few.x));
    CT_TRY(score_all(scorer, &few));
    return head->d_x.data ? gather(scorer, few.d_x, scored->places, head->d_x) : CT_OK;
}
