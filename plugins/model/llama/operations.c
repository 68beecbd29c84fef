/* The projections and norms that a block's parts are made of, each with its backward. */
#include "plugins/model/llama/tensors.h"

static ct_linear linear_of(const tensors *t, const projection *p, ct_matrix x) {
    const ct_plan *plan = t->model->plan;
    int64_t columns = p->weight->box.columns.count;
    bool fans_in = p->weight->row_role == CT_ROLE_HIDDEN;
    return (ct_linear){
        sizeof(ct_linear),
        .x = x,
        .weight = ct_matrix_of(p->weight->weight, p->rows, columns, plan->dtype),
        .bias = ct_matrix_of(p->bias ? p->bias->weight : NULL, 1, p->rows, plan->dtype),
        .scale = fans_in ? (float)t->model->shape.residual_scale : 1,
        .d_weight = ct_matrix_of(p->weight->gradient, p->rows, columns, plan->state_dtype),
        .d_bias = ct_matrix_of(p->bias ? p->bias->gradient : NULL, 1, p->rows, plan->state_dtype)};
}

/* False where no backward pass will read what this one saves. */
static bool saves(const tensors *t) {
    bool rerun_follows = t->model->plan->recompute == CT_RECOMPUTE_FULL && t->pass->output.data;
    return t->pass->training && !rerun_follows;
}

ct_status project(const tensors *t, const projection *p, projection_input input, projecting how) {
    ct_linear linear = linear_of(t, p, input.x);
    linear.y = how.y;
    linear.addend = how.addend;
    linear.largest = how.measured ? t->model->largest : NULL;
    char *saved = saves(t) ? input.saved : NULL;
    if (!how.y.data && !saved)
        return CT_OK;
    if (t->model->direct)
        return ct_linear_direct(t->model->plan, &linear, how.then, saved);
    CT_TRY(p->weight->row_role == CT_ROLE_HIDDEN ? ct_seam_fan_in(t->seams, &linear)
                                                 : ct_seam_fan_out(t->seams, &linear));
    return how.then ? ct_run_epilogue(t->stream, how.then) : CT_OK;
}

ct_status project_backward(const tensors *t, const projection *p, projection_input input,
                           ct_matrix d_y, const float *largest, ct_parts parts,
                           const ct_epilogue *then) {
    bool fans_in = p->weight->row_role == CT_ROLE_HIDDEN;
    ct_linear linear = linear_of(t, p, input.x);
    linear.parts = p->needs_weight_part ? parts : parts & CT_INPUT_GRADIENT;
    if (!linear.parts)
        return CT_OK;
    linear.d_y = d_y;
    linear.d_x = shaped_like(input.x, fans_in ? t->model->inner_scratch : t->model->hidden_scratch);
    linear.largest = largest;
    if (t->model->direct)
        return ct_linear_direct_backward(t->model->plan, &linear, then, input.saved);
    CT_TRY(fans_in ? ct_seam_fan_in_backward(t->seams, &linear)
                   : ct_seam_fan_out_backward(t->seams, &linear));
    return then ? ct_run_epilogue(t->stream, then) : CT_OK;
}

ct_status llama_norm(const llama *model, bool plain, const ct_norm_args *args) {
    bool centered = model->shape.family->parts.centered_norms && !plain;
    return (centered ? ct_centered_norm : ct_norm)(model->plan->stream, args);
}

ct_status llama_norm_backward(const llama *model, bool plain, const ct_norm_backward_args *args,
                              float *largest) {
    ct_stream *stream = model->plan->stream;
    if (plain || !model->shape.family->parts.centered_norms)
        return ct_norm_backward_largest(stream, args, largest);
    CT_TRY(ct_centered_norm_backward(stream, args));
    return ct_raise_largest(stream, &args->d_x, largest);
}

ct_status norm(const tensors *t, norm_place place, ct_matrix x, ct_matrix sum, ct_matrix out) {
    return llama_norm(
        t->model, place == DELTA_NORM,
        CT_ARGS(ct_norm_args, .x = x, .weight = weight_of(t->model, t->block->norms[place]),
                .out = out, .branch = sum, .sum = sum, .inverse_rms = t->rms[place].data,
                .epsilon = (float)t->model->shape.epsilon, .largest = t->model->largest));
}

ct_status norm_backward(const tensors *t, norm_place place, ct_parts parts, float *largest,
                        ct_norm_backward_args args) {
    const ct_parameter *weight = t->block->norms[place];
    args.size = sizeof args;
    args.weight = weight_of(t->model, weight);
    args.inverse_rms = t->rms[place].data;
    args.d_weight = small_gradient(t, weight, parts);
    return llama_norm_backward(t->model, place == DELTA_NORM, &args, largest);
}

ct_matrix small_gradient(const tensors *t, const ct_parameter *small, ct_parts parts) {
    if (small->frozen)
        return none;
    return parts & CT_WEIGHT_GRADIENT ? gradient_of(t->model, small) : held_back(t, small);
}

ct_status add_up(const tensors *t, ct_matrix x, ct_matrix addend, ct_matrix out) {
    return ct_combine(t->stream,
                      CT_ARGS(ct_combine_args, .x = x, .addend = addend, .out = out, .scale = 1));
}
