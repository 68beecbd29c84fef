#include "core/step/linear.h"

static bool in_fp8(const ct_fp8 *fp8, const ct_linear *linear) {
    return ct_fits_fp8(fp8->plan, linear->x.rows, linear->weight.rows, linear->weight.columns);
}

/* Swaps in FP8 operands, which must both have the summed dimension along their rows. */
static void use_fp8(ct_gemm_args *gemm, ct_matrix a, const float *a_scale, ct_matrix b,
                    const float *b_scale) {
    gemm->a = a;
    gemm->b = b;
    gemm->transpose_a = false;
    gemm->transpose_b = true;
    gemm->a_scale = a_scale;
    gemm->b_scale = b_scale;
}

/* y = scale * (x weight^T + bias) + addend. `x` is its FP8 form, or NULL. */
static ct_status multiply(const ct_fp8 *fp8, const ct_linear *linear, const ct_fp8_operand *x,
                          const ct_epilogue *then) {
    ct_gemm_args gemm = {.size = sizeof gemm,
                         .a = linear->x,
                         .b = linear->weight,
                         .transpose_b = true,
                         .out = linear->y,
                         .addend = linear->addend,
                         .bias = linear->bias,
                         .scale = linear->scale};
    if (x) {
        ct_fp8_operand weight;
        CT_TRY(ct_fp8_weight(fp8, linear->weight, CT_PLAIN, &weight));
        use_fp8(&gemm, x->plain, x->scale, weight.plain, weight.scale);
    }
    ct_stream *stream = fp8->plan->stream;
    return then ? ct_gemm_then(stream, &gemm, then) : ct_forward_gemm(stream, &gemm);
}

ct_status ct_linear_forward(const ct_fp8 *fp8, const ct_linear *linear, const ct_epilogue *then,
                            char *saved) {
    if (!in_fp8(fp8, linear))
        return multiply(fp8, linear, NULL, then);
    ct_fp8_operand in_scratch = ct_fp8_left(fp8, linear->x, CT_PLAIN);
    ct_fp8_operand x = saved ? ct_fp8_saved(linear->x, saved) : in_scratch;
    if (linear->y.data)
        x.plain = in_scratch.plain;
    CT_TRY(ct_fp8_fill(fp8, linear->x, linear->largest, x));
    return linear->y.data ? multiply(fp8, linear, &x, then) : CT_OK;
}

/* d_x = scale * d_y weight. `d_y` is its FP8 form, or NULL. */
static ct_status input_gradient(const ct_fp8 *fp8, const ct_linear *linear,
                                const ct_fp8_operand *d_y, const ct_epilogue *then) {
    ct_gemm_args gemm = {.size = sizeof gemm,
                         .a = linear->d_y,
                         .b = linear->weight,
                         .out = linear->d_x,
                         .scale = linear->scale};
    if (d_y) {
        ct_fp8_operand weight;
        CT_TRY(ct_fp8_weight(fp8, linear->weight, CT_TRANSPOSED, &weight));
        use_fp8(&gemm, d_y->plain, d_y->scale, weight.transposed, weight.scale);
    }
    ct_stream *stream = fp8->plan->stream;
    return then ? ct_gemm_then(stream, &gemm, then) : ct_gemm(stream, &gemm);
}

/* d_weight += scale * d_y^T x. `saved` has x's FP8 transpose, or is NULL. */
static ct_status weight_gradient(const ct_fp8 *fp8, const ct_linear *linear,
                                 const ct_fp8_operand *d_y, const char *saved) {
    ct_gemm_args gemm = {.size = sizeof gemm,
                         .a = linear->d_y,
                         .b = linear->x,
                         .transpose_a = true,
                         .out = linear->d_weight,
                         .addend = linear->d_weight,
                         .scale = linear->scale};
    if (d_y) {
        ct_fp8_operand x =
            saved ? ct_fp8_saved(linear->x, saved) : ct_fp8_right(fp8, linear->x, CT_TRANSPOSED);
        if (!saved)
            CT_TRY(ct_fp8_fill(fp8, linear->x, NULL, x));
        use_fp8(&gemm, d_y->transposed, d_y->scale, x.transposed, x.scale);
    }
    CT_TRY(ct_gemm(fp8->plan->stream, &gemm));
    if (!linear->d_bias.data)
        return CT_OK;
    return ct_column_sum(fp8->plan->stream,
                         CT_ARGS(ct_column_sum_args, .x = linear->d_y, .gradient = linear->d_bias,
                                 .scale = linear->scale));
}

ct_status ct_linear_backward(const ct_fp8 *fp8, const ct_linear *linear, const ct_epilogue *then,
                             const char *saved) {
    bool input = linear->parts & CT_INPUT_GRADIENT, weight = linear->parts & CT_WEIGHT_GRADIENT;
    ct_fp8_operand quantized, *d_y = NULL;
    if (in_fp8(fp8, linear)) {
        ct_fp8_forms forms = (input ? CT_PLAIN : 0) | (weight ? CT_TRANSPOSED : 0);
        quantized = ct_fp8_left(fp8, linear->d_y, forms);
        CT_TRY(ct_fp8_fill(fp8, linear->d_y, linear->largest, quantized));
        d_y = &quantized;
    }
    if (input)
        CT_TRY(input_gradient(fp8, linear, d_y, then));
    return weight ? weight_gradient(fp8, linear, d_y, saved) : CT_OK;
}

/* ---- With frozen parameters ---- */

static bool all_train(ct_joined joined) {
    for (int32_t i = 0; i < joined.count; i++)
        if (joined.parameters[i]->frozen)
            return false;
    return true;
}

/* Their gradients do not lie side by side, so each that trains has a kernel of its own. */
static ct_status add_each_gradient(const ct_fp8 *fp8, const ct_linear *linear, ct_joined joined) {
    const ct_plan *plan = fp8->plan;
    int64_t end = 0;
    for (int32_t i = 0; i < joined.count; i++) {
        const ct_parameter *p = joined.parameters[i];
        int64_t first = end, rows = p->box.rows.count;
        end += rows;
        if (p->frozen)
            continue;
        ct_linear one = {.size = sizeof one,
                         .x = linear->x,
                         .weight = ct_matrix_rows(linear->weight, first, rows),
                         .scale = linear->scale,
                         .parts = CT_WEIGHT_GRADIENT,
                         .d_y = ct_matrix_columns(linear->d_y, first, rows)};
        if (p->dimensions == 1) {
            ct_matrix d_bias = ct_matrix_of(p->gradient, 1, rows, plan->state_dtype);
            CT_TRY(ct_column_sum(plan->stream, CT_ARGS(ct_column_sum_args, .x = one.d_y,
                                                       .gradient = d_bias, .scale = one.scale)));
        } else {
            one.d_weight = ct_matrix_of(p->gradient, rows, one.weight.columns, plan->state_dtype);
            CT_TRY(ct_linear_backward(fp8, &one, NULL, NULL));
        }
    }
    return CT_OK;
}

ct_status ct_linear_backward_of_trained(const ct_fp8 *fp8, const ct_linear *linear) {
    if (!(linear->parts & CT_WEIGHT_GRADIENT))
        return ct_linear_backward(fp8, linear, NULL, NULL);
    ct_joined weights = ct_plan_joined(fp8->plan, linear->weight);
    ct_joined biases = ct_plan_joined(fp8->plan, linear->bias);
    if (!weights.count || (linear->bias.data && !biases.count))
        return ct_fail(CT_FAILED,
                       "a wrapper passed a projection inward with other weights than the "
                       "model's, which cannot be told from frozen ones");
    if (all_train(weights) && all_train(biases))
        return ct_linear_backward(fp8, linear, NULL, NULL);
    ct_linear input = *linear;
    input.parts = CT_INPUT_GRADIENT;
    if (linear->parts & CT_INPUT_GRADIENT)
        CT_TRY(ct_linear_backward(fp8, &input, NULL, NULL));
    CT_TRY(add_each_gradient(fp8, linear, weights));
    return add_each_gradient(fp8, linear, biases);
}
