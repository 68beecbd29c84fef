/* The default for the fan-out and fan-in seams: three GEMMs, in the run's precision or in FP8. */
#include "core/plan/rank.h"

/* An operand in FP8, with its scale on the device. */
typedef struct narrow {
    ct_matrix plain, transposed;
    float *scale;
} narrow;

enum { PLAIN_ROWS, TRANSPOSED_ROWS, OTHER_OPERAND, SCALE_SPACING = 64 };

void ct_linear_reserve(ct_rank *rank) {
    ct_plan *plan = &rank->plan;
    int64_t widest = 0, largest = 0, rows = 0;
    if (!rank->plan.fp8)
        return;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!p->local || p->dimensions != 2 || p->row_role == CT_ROLE_VOCABULARY)
            continue;
        rows = p->box.rows.count + (p->joined ? rows : 0);
        widest = ct_max(widest, ct_max(rows, p->box.columns.count));
        largest = ct_max(largest, rows * p->box.columns.count);
    }
    int64_t activations = plan->token_rows * widest;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, activations, &rank->defaults.narrow[PLAIN_ROWS]);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, activations, &rank->defaults.narrow[TRANSPOSED_ROWS]);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, ct_max(activations, largest),
                    &rank->defaults.narrow[OTHER_OPERAND]);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, 2 * SCALE_SPACING * (int64_t)sizeof(float),
                    &rank->defaults.scales);
}

/* FP8 tensor cores take only extents that are multiples of 16. */
static bool in_fp8(const ct_rank *rank, const ct_linear *linear) {
    ct_matrix weight = linear->weight;
    return rank->plan.fp8 && (weight.rows | weight.columns | linear->x.rows) % 16 == 0;
}

static ct_status quantize(const ct_rank *rank, ct_matrix x, const float *largest, void *plain,
                          void *transposed, int scale, narrow *result) {
    *result = (narrow){ct_matrix_of(plain, x.rows, x.columns, CT_E4M3),
                       ct_matrix_of(transposed, x.columns, x.rows, CT_E4M3),
                       (float *)rank->defaults.scales + scale * SCALE_SPACING};
    return ct_quantize(rank->plan.stream, CT_ARGS(ct_quantize_args, .x = x, .out = result->plain,
                                                  .transposed = result->transposed,
                                                  .largest = largest, .scale = result->scale));
}

/* Swaps in FP8 operands, which must both have the summed dimension along their rows. */
static void use_narrow(ct_gemm_args *gemm, ct_matrix a, const narrow *left, ct_matrix b,
                       const narrow *right) {
    gemm->a = a;
    gemm->b = b;
    gemm->transpose_a = false;
    gemm->transpose_b = true;
    gemm->a_scale = left->scale;
    gemm->b_scale = right->scale;
}

ct_status ct_linear_forward(void *self, const ct_seam *inner, const ct_linear *linear) {
    (void)inner;
    const ct_rank *rank = self;
    void *const *room = rank->defaults.narrow;
    ct_gemm_args gemm = {sizeof gemm,      linear->x,      linear->weight, .transpose_b = true,
                         .out = linear->y, linear->addend, linear->bias,   linear->scale};
    if (in_fp8(rank, linear)) {
        narrow x, weight;
        CT_TRY(quantize(rank, linear->x, linear->largest, room[PLAIN_ROWS], NULL, 0, &x));
        CT_TRY(quantize(rank, linear->weight, NULL, room[OTHER_OPERAND], NULL, 1, &weight));
        use_narrow(&gemm, x.plain, &x, weight.plain, &weight);
    }
    return ct_gemm(rank->plan.stream, &gemm);
}

/* d_x = scale * d_y weight. `d_y` is its FP8 form, or NULL. */
static ct_status input_gradient(const ct_rank *rank, const ct_linear *linear, const narrow *d_y) {
    ct_gemm_args gemm = {sizeof gemm, linear->d_y, linear->weight, .out = linear->d_x,
                         .scale = linear->scale};
    if (d_y) {
        narrow weight;
        CT_TRY(quantize(rank, linear->weight, NULL, NULL, rank->defaults.narrow[OTHER_OPERAND], 1,
                        &weight));
        use_narrow(&gemm, d_y->plain, d_y, weight.transposed, &weight);
    }
    return ct_gemm(rank->plan.stream, &gemm);
}

/* d_weight += scale * d_y^T x */
static ct_status weight_gradient(const ct_rank *rank, const ct_linear *linear, const narrow *d_y) {
    ct_gemm_args gemm = {sizeof gemm,
                         linear->d_y,
                         linear->x,
                         .transpose_a = true,
                         .out = linear->d_weight,
                         .addend = linear->d_weight,
                         .scale = linear->scale};
    if (d_y) {
        narrow x;
        CT_TRY(quantize(rank, linear->x, NULL, NULL, rank->defaults.narrow[OTHER_OPERAND], 1, &x));
        use_narrow(&gemm, d_y->transposed, d_y, x.transposed, &x);
    }
    CT_TRY(ct_gemm(rank->plan.stream, &gemm));
    if (!linear->d_bias.data)
        return CT_OK;
    return ct_column_sum(rank->plan.stream,
                         CT_ARGS(ct_column_sum_args, .x = linear->d_y, .gradient = linear->d_bias,
                                 .scale = linear->scale));
}

ct_status ct_linear_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    (void)inner;
    const ct_rank *rank = self;
    void *const *room = rank->defaults.narrow;
    bool input = linear->parts & CT_INPUT_GRADIENT, weight = linear->parts & CT_WEIGHT_GRADIENT;
    narrow quantized, *d_y = in_fp8(rank, linear) ? &quantized : NULL;
    if (d_y)
        CT_TRY(quantize(rank, linear->d_y, linear->largest, input ? room[PLAIN_ROWS] : NULL,
                        weight ? room[TRANSPOSED_ROWS] : NULL, 0, d_y));
    if (input)
        CT_TRY(input_gradient(rank, linear, d_y));
    return weight ? weight_gradient(rank, linear, d_y) : CT_OK;
}
