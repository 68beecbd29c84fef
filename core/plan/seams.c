/* The chain of wrappers, and the defaults at its end, which are right for one rank. */
#include "core/plan/fp8.h"

#include <string.h>

enum { LEAST_BLOCK_ROWS = 256, LOGITS_ALIGNMENT = 64 };

void ct_plan_wrap(ct_plan *plan, const ct_seam_ops *ops, void *self) {
    ct_rank *rank = ct_rank_of(plan);
    ct_seam *seam = ct_allocate(1, sizeof *seam);
    memcpy(&seam->ops, ops, ct_min((int64_t)ops->size, sizeof *ops));
    seam->self = self;
    seam->inner = rank->seams;
    rank->seams = seam;
}

const ct_seam *ct_plan_seams(const ct_plan *plan) { return ct_rank_of(plan)->seams; }

int64_t ct_plan_save_in_attention(ct_plan *plan, int64_t bytes) {
    int64_t offset = ct_rank_of(plan)->attention_saved_bytes;
    ct_rank_of(plan)->attention_saved_bytes += ct_round_up(bytes, CT_ALIGNMENT);
    return offset;
}

int64_t ct_plan_attention_saved_bytes(const ct_plan *plan) {
    return ct_rank_of(plan)->attention_saved_bytes;
}

/* Calls the first wrapper that has the slot. */
#define SEAM(slot, type)                                              \
    ct_status ct_seam_##slot(const ct_seam *seam, const type *args) { \
        while (!seam->ops.slot)                                       \
            seam = seam->inner;                                       \
        return seam->ops.slot(seam->self, seam->inner, args);         \
    }

SEAM(embed, ct_embed_args)
SEAM(embed_backward, ct_embed_args)
SEAM(fan_out, ct_linear)
SEAM(fan_out_backward, ct_linear)
SEAM(fan_in, ct_linear)
SEAM(fan_in_backward, ct_linear)
SEAM(attend, ct_attend)
SEAM(attend_backward, ct_attend)
SEAM(head, ct_head)
SEAM(loss, ct_loss_args)

ct_status ct_seams_map_tokens(const ct_rank *rank, ct_batch *batch) {
    for (const ct_seam *seam = rank->seams; seam; seam = seam->inner)
        if (seam->ops.map_tokens)
            CT_TRY(seam->ops.map_tokens(seam->self, batch));
    return CT_OK;
}

/* A default that is one kernel. */
#define DEFAULT(slot, type, kernel, arguments)                                  \
    static ct_status slot(void *self, const ct_seam *inner, const type *args) { \
        (void)inner;                                                            \
        return kernel(((ct_rank *)self)->plan.stream, arguments);               \
    }

DEFAULT(embed, ct_embed_args, ct_embed, args)
DEFAULT(embed_backward, ct_embed_args, ct_embed_backward, args)
DEFAULT(attend, ct_attend, ct_attention, args->args)
DEFAULT(attend_backward, ct_attend, ct_attention_backward, args->args)
DEFAULT(loss, ct_loss_args, ct_loss, args)

/* The logits of a few rows become their own gradient, which is used at once, so the whole logits
 * never exist. */
static ct_status head_block(const ct_rank *rank, const ct_head *head, int64_t first, int64_t rows) {
    ct_stream *stream = rank->plan.stream;
    ct_matrix x = ct_matrix_rows(head->x, first, rows);
    ct_matrix logits = {rank->defaults.logits, rows, head->weight.rows,
                        ct_round_up(head->weight.rows, LOGITS_ALIGNMENT), x.dtype};
    CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = x, .b = head->weight, .transpose_b = true,
                                   .out = logits, .scale = head->logit_scale)));
    unsigned steps = CT_LOSS_MEASURE | CT_LOSS_SCORE | (head->d_x.data ? CT_LOSS_GRADIENT : 0);
    CT_TRY(ct_seam_loss(rank->seams,
                        CT_ARGS(ct_loss_args, .logits = logits, .targets = head->targets + first,
                                .first_token = head->first_token, .steps = steps,
                                .statistics = rank->defaults.statistics, .parts = 1,
                                .gradient_scale = head->gradient_scale, .total = head->total)));
    if (!head->d_x.data)
        return CT_OK;
    CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = logits, .b = head->weight,
                                   .out = ct_matrix_rows(head->d_x, first, rows),
                                   .scale = head->logit_scale)));
    return ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = logits, .transpose_a = true, .b = x,
                                   .out = head->d_weight, .addend = head->d_weight,
                                   .scale = head->logit_scale));
}

static ct_status head(void *self, const ct_seam *inner, const ct_head *args) {
    (void)inner;
    const ct_rank *rank = self;
    int64_t block = rank->defaults.block_rows;
    for (int64_t first = 0; first < args->x.rows; first += block)
        CT_TRY(head_block(rank, args, first, ct_min(block, args->x.rows - first)));
    return CT_OK;
}

void ct_seams_install_defaults(ct_rank *rank) {
    ct_plan_wrap(&rank->plan,
                 CT_ARGS(ct_seam_ops, .embed = embed, .embed_backward = embed_backward,
                         .fan_out = ct_linear_forward, .fan_out_backward = ct_linear_backward,
                         .fan_in = ct_linear_forward, .fan_in_backward = ct_linear_backward,
                         .attend = attend, .attend_backward = attend_backward, .head = head,
                         .loss = loss),
                 rank);
}

void ct_seams_reserve(ct_rank *rank) {
    ct_plan *plan = &rank->plan;
    const ct_unit *last = plan->units[plan->unit_count - 1];
    ct_fp8_reserve(rank);
    if (last->chunk < 0)
        return;
    int64_t element = ct_dtype_size(plan->dtype), vocabulary = 0;
    for (int i = 0; i < last->parameter_count; i++)
        if (last->parameters[i]->row_role == CT_ROLE_VOCABULARY)
            vocabulary = ct_round_up(last->parameters[i]->box.rows.count, LOGITS_ALIGNMENT);
    /* From the global vocabulary, so that ranks with unequal parts agree; and in even blocks. */
    const ct_device_ops *device = rank->spec->device;
    int64_t bytes = rank->spec->ample_logits ? device->ample_logits_bytes : device->logits_bytes;
    int64_t most = ct_max(bytes / (plan->vocabulary * element), 1);
    int64_t blocks = ct_divide_up(plan->token_rows, ct_round_up(most, LEAST_BLOCK_ROWS));
    int64_t rows =
        ct_min(plan->token_rows, ct_round_up(ct_divide_up(plan->token_rows, blocks), 64));
    rank->defaults.block_rows = rows;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * vocabulary * element, &rank->defaults.logits);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * (int64_t)sizeof(float),
                    &rank->defaults.statistics);
}
