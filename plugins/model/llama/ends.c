/* The model's two ends: the embedding, and the final norm with the head and the loss. */
#include "plugins/model/llama/llama.h"

/* Gemma rounds its scale to the weights' type. */
static float embedding_scale(const llama *model) {
    float scale = (float)model->shape.embedding_scale, rounded;
    if (model->shape.family->scales == GEMMA_SCALES) {
        ct_convert(&rounded, model->plan->dtype, &scale, CT_F32, 1);
        ct_convert(&scale, CT_F32, &rounded, model->plan->dtype, 1);
    }
    return scale;
}

static ct_embed_args lookup(const llama *model, const ct_pass *pass, ct_matrix table, ct_matrix x) {
    return (ct_embed_args){sizeof(ct_embed_args),
                           table,
                           x,
                           pass->batch->tokens,
                           model->embedding->box.rows.first,
                           model->shape.padding_token,
                           embedding_scale(model)};
}

ct_status embedding_forward(const llama *model, const ct_pass *pass) {
    ct_embed_args args = lookup(model, pass, weight_of(model, model->embedding), pass->output);
    return pass->output.data ? ct_seam_embed(ct_plan_seams(model->plan), &args) : CT_OK;
}

ct_status embedding_backward(const llama *model, const ct_pass *pass) {
    ct_embed_args args = lookup(model, pass, gradient_of(model, model->embedding), pass->d_output);
    return ct_seam_embed_backward(ct_plan_seams(model->plan), &args);
}

void head_reserve(const llama *model, ct_unit *unit) {
    int64_t rows = model->plan->token_rows / model->plan->residual_parts;
    unit->saved_bytes = rows * (int64_t)sizeof(float);
}

/* The norm and the loss; with a `d_input`, their gradients too. */
static ct_status score(const llama *model, const ct_pass *pass) {
    const ct_plan *plan = model->plan;
    ct_matrix weight = weight_of(model, model->final_norm);
    ct_matrix normed =
        ct_matrix_of(model->hidden_scratch, pass->input.rows, plan->hidden, plan->dtype);
    float *inverse_rms = (float *)pass->saved;
    CT_TRY(llama_norm(model, false,
                      CT_ARGS(ct_norm_args, .x = pass->input, .weight = weight, .out = normed,
                              .inverse_rms = inverse_rms, .epsilon = (float)model->shape.epsilon)));
    CT_TRY(ct_seam_head(
        ct_plan_seams(plan),
        CT_ARGS(ct_head, .x = normed, .weight = weight_of(model, model->head),
                .first_token = model->head->box.rows.first, .targets = pass->batch->targets,
                .logit_scale = (float)(1 / model->shape.logit_divisor),
                .gradient_scale = pass->gradient_scale, .total = pass->loss, .d_x = pass->d_input,
                .d_weight = gradient_of(model, model->head))));
    if (!pass->d_input.data)
        return CT_OK;
    CT_TRY(clear_gradient_maxima(model));
    return llama_norm_backward(model, false,
                               CT_ARGS(ct_norm_backward_args, .x = pass->input, .weight = weight,
                                       .d_out = pass->d_input, .inverse_rms = inverse_rms,
                                       .d_x = pass->d_input,
                                       .d_weight = gradient_of(model, model->final_norm)),
                               largest_in(model, D_INPUT));
}

/* Logits are too large to keep, so in training the backward pass makes them and the loss. */
ct_status head_forward(const llama *model, const ct_pass *pass) {
    return pass->training ? CT_OK : score(model, pass);
}

ct_status head_backward(const llama *model, const ct_pass *pass) { return score(model, pass); }
