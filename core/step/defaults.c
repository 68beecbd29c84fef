#include "core/step/defaults.h"

#include "core/step/linear.h"

enum { LEAST_BLOCK_ROWS = 256, LOGITS_ALIGNMENT = 64 };

/* A default that is one kernel. */
#define DEFAULT(slot, type, kernel, arguments)                                  \
    static ct_status slot(void *self, const ct_seam *inner, const type *args) { \
        (void)inner;                                                            \
        return kernel(((ct_defaults *)self)->plan->stream, arguments);          \
    }

DEFAULT(embed, ct_embed_args, ct_embed, args)
DEFAULT(embed_backward, ct_embed_args, ct_embed_backward, args)
DEFAULT(attend, ct_attend, ct_attention, args->args)
DEFAULT(attend_backward, ct_attend, ct_attention_backward, args->args)
DEFAULT(loss, ct_loss_args, ct_loss, args)

static ct_status project(void *self, const ct_seam *inner, const ct_linear *linear) {
    (void)inner;
    return ct_linear_forward(&((ct_defaults *)self)->fp8, linear);
}

static ct_status project_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    (void)inner;
    return ct_linear_backward(&((ct_defaults *)self)->fp8, linear, NULL);
}

/* The logits of a few rows become their own gradient, which is used at once, so the whole logits
 * never exist. */
static ct_status head_block(const ct_defaults *defaults, const ct_head *head, int64_t first,
                            int64_t rows) {
    ct_stream *stream = defaults->plan->stream;
    ct_matrix x = ct_matrix_rows(head->x, first, rows);
    ct_matrix logits = {defaults->logits, rows, head->weight.rows,
                        ct_round_up(head->weight.rows, LOGITS_ALIGNMENT), x.dtype};
    CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = x, .b = head->weight, .transpose_b = true,
                                   .out = logits, .scale = head->logit_scale)));
    unsigned steps = CT_LOSS_MEASURE | CT_LOSS_SCORE | (head->d_x.data ? CT_LOSS_GRADIENT : 0);
    CT_TRY(ct_seam_loss(ct_plan_seams(defaults->plan),
                        CT_ARGS(ct_loss_args, .logits = logits, .targets = head->targets + first,
                                .first_token = head->first_token, .steps = steps,
                                .statistics = defaults->statistics, .parts = 1,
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
    const ct_defaults *defaults = self;
    int64_t block = defaults->block_rows;
    for (int64_t first = 0; first < args->x.rows; first += block)
        CT_TRY(head_block(defaults, args, first, ct_min(block, args->x.rows - first)));
    return CT_OK;
}

static void reserve_head(ct_defaults *defaults, ct_plan *plan, const ct_spec *spec) {
    const ct_unit *last = plan->units[plan->unit_count - 1];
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
    defaults->block_rows = rows;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * vocabulary * element, &defaults->logits);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * (int64_t)sizeof(float), &defaults->statistics);
}

void ct_defaults_install(ct_defaults *defaults, ct_layout *layout) {
    defaults->plan = &layout->plan;
    layout->chain.innermost = (ct_seam){.ops = {.size = sizeof(ct_seam_ops),
                                                .embed = embed,
                                                .embed_backward = embed_backward,
                                                .fan_out = project,
                                                .fan_out_backward = project_backward,
                                                .fan_in = project,
                                                .fan_in_backward = project_backward,
                                                .attend = attend,
                                                .attend_backward = attend_backward,
                                                .head = head,
                                                .loss = loss},
                                        .self = defaults};
    ct_fp8_reserve(&defaults->fp8, &layout->plan, layout->spec->keeps_fp8_weights);
    reserve_head(defaults, &layout->plan, layout->spec);
}

void ct_defaults_free(ct_defaults *defaults) { ct_fp8_free(&defaults->fp8); }

/* ---- A model's shortcut past the seams, which saves the input in FP8 ---- */

static const ct_fp8 *fp8_of(const ct_plan *plan) {
    const ct_defaults *defaults = ct_layout_of(plan)->chain.innermost.self;
    return &defaults->fp8;
}

int64_t ct_linear_saved_bytes(const ct_plan *plan, int64_t rows, int64_t weight_rows,
                              int64_t weight_columns) {
    if (!plan->training || !ct_fits_fp8(plan, rows, weight_rows, weight_columns) ||
        ct_chain_wraps_projections(&ct_layout_of(plan)->chain))
        return 0;
    return ct_fp8_saved_bytes(rows, weight_columns);
}

ct_status ct_linear_and_save(const ct_plan *plan, const ct_linear *linear, char *saved) {
    return ct_linear_forward_saving(fp8_of(plan), linear, saved);
}

ct_status ct_linear_backward_from(const ct_plan *plan, const ct_linear *linear, const char *saved) {
    return ct_linear_backward(fp8_of(plan), linear, saved);
}
