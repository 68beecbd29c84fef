/* One transformer block, forward and backward:
 *
 *     middle = input + out(attention(rope(qkv(norm(input)))))
 *     output = middle + down(swiglu(gate_up(norm(middle))))
 *
 * experts.c has the other form of the second line. */
#include "plugins/model/llama/tensors.h"

static ct_matrix shaped_like(ct_matrix shape, void *memory) {
    return ct_matrix_of(memory, shape.rows, shape.columns, shape.dtype);
}

static ct_matrix q_of(const tensors *t, ct_matrix all) {
    return ct_matrix_columns(all, 0, t->model->q_width);
}

static ct_matrix k_of(const tensors *t, ct_matrix all) {
    return ct_matrix_columns(all, t->model->q_width, t->model->kv_width);
}

static ct_matrix v_of(const tensors *t, ct_matrix all) {
    return ct_matrix_columns(all, t->model->q_width + t->model->kv_width, t->model->kv_width);
}

/* ---- The operations, each with its backward. ---- */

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

/* With `y` absent, it does only what the backward pass needs. `then` may be NULL. */
static ct_status project(const tensors *t, const projection *p, projection_input input, ct_matrix y,
                         const ct_epilogue *then) {
    ct_linear linear = linear_of(t, p, input.x);
    linear.y = y;
    linear.largest = p == &t->block->out ? NULL : t->model->largest;
    if (p == &t->block->down)
        linear.addend = t->middle;
    char *saved = saves(t) ? input.saved : NULL;
    if (!y.data && !saved)
        return CT_OK;
    if (t->model->direct)
        return ct_linear_direct(t->model->plan, &linear, then, saved);
    CT_TRY(p->weight->row_role == CT_ROLE_HIDDEN ? ct_seam_fan_in(t->seams, &linear)
                                                 : ct_seam_fan_out(t->seams, &linear));
    return then ? ct_run_epilogue(t->stream, then) : CT_OK;
}

/* The input's gradient goes to scratch: the inner one behind a fan-in, else the hidden one.
 * `largest` is max|d_y|, or NULL. */
static ct_status project_backward(const tensors *t, const projection *p, projection_input input,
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

/* With a `sum`, which arrives holding a branch, x is added to it and the sum is normalised. */
static ct_status norm(const tensors *t, const ct_parameter *weight, ct_matrix x, ct_matrix sum,
                      ct_matrix rms, ct_matrix out) {
    return ct_norm(t->stream,
                   CT_ARGS(ct_norm_args, .x = x, .weight = weight_of(t->model, weight), .out = out,
                           .branch = sum, .sum = sum, .inverse_rms = rms.data,
                           .epsilon = (float)t->model->shape.epsilon,
                           .largest = t->model->largest));
}

static const ct_parameter *norm_at(const tensors *t, int index) {
    const block *b = t->block;
    return (const ct_parameter *[]){b->attention_norm, b->mlp_norm, b->q_norm, b->k_norm}[index];
}

static ct_matrix held_back(const tensors *t, int index) {
    return ct_matrix_columns(ct_matrix_rows(t->d_norms, index, 1), 0, norm_at(t, index)->rows);
}

enum { ATTENTION_NORM, MLP_NORM, Q_NORM, K_NORM };

static ct_status norm_backward(const tensors *t, int index, ct_parts parts, gradient which,
                               ct_norm_backward_args args) {
    args.size = sizeof args;
    args.weight = weight_of(t->model, norm_at(t, index));
    if (!norm_at(t, index)->frozen)
        args.d_weight = parts & CT_WEIGHT_GRADIENT ? gradient_of(t->model, norm_at(t, index))
                                                   : held_back(t, index);
    return ct_norm_backward_largest(t->stream, &args, largest_in(t->model, which));
}

static ct_rope_args rope_of(const tensors *t, ct_matrix x, bool inverse) {
    const ct_plan *plan = t->model->plan;
    ct_matrix table = ct_matrix_of(t->model->rope_table, plan->sequence, plan->head_size, CT_F32);
    return (ct_rope_args){sizeof(ct_rope_args), .x = x, .table = table,
                          .positions = t->pass->batch->positions, .inverse = inverse};
}

static ct_swiglu_args swiglu_of(const tensors *t, ct_matrix out) {
    return (ct_swiglu_args){sizeof(ct_swiglu_args), t->gate_up, out, t->model->largest};
}

static ct_status attend(const tensors *t, bool backward) {
    const llama_shape *shape = &t->model->shape;
    const ct_pass *pass = t->pass;
    ct_attention_args args = {
        sizeof args,
        .q = q_of(t, t->rotated),
        .k = k_of(t, t->rotated),
        .v = v_of(t, t->qkv),
        .out = t->attended.x,
        .log_sum_exp = t->log_sum_exp.data,
        .segments = pass->batch->segments,
        .segment_count = pass->batch->segment_count,
        .head_size = (int32_t)shape->head_size,
        .window = shape->windowed[pass->unit->index - 1] ? (int32_t)shape->window : 0,
        .scale = (float)shape->attention_scale};
    ct_attend call = {sizeof call, &args, pass->batch, pass->unit->index, t->for_wrappers};
    if (!backward)
        return ct_seam_attend(t->seams, &call);
    args.d_out = shaped_like(t->attended.x, t->model->inner_scratch);
    args.d_q = q_of(t, t->d_qkv);
    args.d_k = k_of(t, t->d_qkv);
    args.d_v = v_of(t, t->d_qkv);
    return ct_seam_attend_backward(t->seams, &call);
}

/* ---- The block ---- */

static const ct_matrix none;

static ct_status heads_forward(const tensors *t) {
    const block *b = t->block;
    ct_rope_args rope = rope_of(t, t->rotated, false);
    if (!b->q_norm)
        return project(t, &b->qkv, t->attention_input, t->qkv,
                       CT_ARGS(ct_epilogue, .kind = CT_THEN_ROPE, .rope = &rope));
    CT_TRY(project(t, &b->qkv, t->attention_input, t->qkv, NULL));
    CT_TRY(norm(t, b->q_norm, q_of(t, t->qkv), none, t->q_rms, q_of(t, t->rotated)));
    CT_TRY(norm(t, b->k_norm, k_of(t, t->qkv), none, t->k_rms, k_of(t, t->rotated)));
    return ct_rope(t->stream, &rope);
}

ct_status block_forward(const llama *model, const ct_pass *pass) {
    tensors all = tensors_of(model, pass), *t = &all;
    const block *b = t->block;
    if (recomputes(model)) {
        t->attention_input.x.data = t->mlp_input.x.data = model->hidden_scratch;
        t->activated.x.data = model->inner_scratch;
    }
    CT_TRY(norm(t, b->attention_norm, pass->input, none, t->attention_rms, t->attention_input.x));
    CT_TRY(heads_forward(t));
    CT_TRY(attend(t, false));
    CT_TRY(project(t, &b->out, t->attended, t->middle, NULL));

    CT_TRY(norm(t, b->mlp_norm, pass->input, t->middle, t->mlp_rms, t->mlp_input.x));
    if (pass->unit->routes)
        return experts_forward(t);
    ct_swiglu_args swiglu = swiglu_of(t, t->activated.x);
    CT_TRY(project(t, &b->gate_up, t->mlp_input, t->gate_up,
                   CT_ARGS(ct_epilogue, .kind = CT_THEN_SWIGLU, .swiglu = &swiglu)));
    return project(t, &b->down, t->activated, pass->output, NULL);
}

/* With direct projections, SwiGLU's backward makes its forward result again instead. */
static ct_status recompute(const tensors *t) {
    const block *b = t->block;
    CT_TRY(
        norm(t, b->attention_norm, t->pass->input, none, t->attention_rms, t->attention_input.x));
    CT_TRY(norm(t, b->mlp_norm, t->middle, none, t->mlp_rms, t->mlp_input.x));
    ct_swiglu_args swiglu = swiglu_of(t, t->activated.x);
    return t->model->direct || t->pass->unit->routes ? CT_OK : ct_swiglu(t->stream, &swiglu);
}

static ct_status mlp_backward(const tensors *t, ct_parts parts) {
    const llama *model = t->model;
    const block *b = t->block;
    ct_swiglu_args swiglu = swiglu_of(t, shaped_like(t->activated.x, model->inner_scratch));
    ct_epilogue then = {sizeof then, CT_THEN_SWIGLU_BACKWARD, .swiglu = &swiglu};
    if (recomputes(model) && model->direct)
        then.activated = t->activated.x;
    CT_TRY(project_backward(t, &b->down, t->activated, t->pass->d_output,
                            largest_in_d_output(model, t->pass), parts, &then));
    return project_backward(t, &b->gate_up, t->mlp_input, t->gate_up, model->largest, parts, NULL);
}

static ct_status feed_forward_backward(const tensors *t, ct_parts parts) {
    ct_matrix d_normed = shaped_like(t->middle, t->model->hidden_scratch);
    CT_TRY(t->pass->unit->routes ? experts_backward(t, d_normed) : mlp_backward(t, parts));
    CT_TRY(clear_gradient_maxima(t->model));
    return norm_backward(t, MLP_NORM, parts, D_MIDDLE,
                         (ct_norm_backward_args){.x = t->middle,
                                                 .inverse_rms = t->mlp_rms.data,
                                                 .d_out = d_normed,
                                                 .d_residual = t->pass->d_output,
                                                 .d_x = t->d_middle});
}

/* Takes d_qkv, in place, from attention's inputs back to the projection's output. The last kernel
 * to write d_q or d_k finds its maximum; v has none of ours. */
static ct_status heads_backward(const tensors *t, ct_parts parts) {
    float *largest = largest_in(t->model, D_QKV);
    ct_matrix d_q = q_of(t, t->d_qkv), d_k = k_of(t, t->d_qkv), d_v = v_of(t, t->d_qkv);
    ct_rope_args rope = rope_of(t, ct_matrix_columns(t->d_qkv, 0, t->rotated.columns), true);
    CT_TRY(ct_raise_largest(t->stream, &d_v, largest));
    if (!t->block->q_norm)
        return ct_rope_largest(t->stream, &rope, largest);
    CT_TRY(ct_rope(t->stream, &rope));
    CT_TRY(norm_backward(
        t, Q_NORM, parts, D_QKV,
        (ct_norm_backward_args){
            .x = q_of(t, t->qkv), .inverse_rms = t->q_rms.data, .d_out = d_q, .d_x = d_q}));
    return norm_backward(
        t, K_NORM, parts, D_QKV,
        (ct_norm_backward_args){
            .x = k_of(t, t->qkv), .inverse_rms = t->k_rms.data, .d_out = d_k, .d_x = d_k});
}

static ct_status attention_backward(const tensors *t, ct_parts parts) {
    const llama *model = t->model;
    const block *b = t->block;
    CT_TRY(project_backward(t, &b->out, t->attended, t->d_middle, largest_in(model, D_MIDDLE),
                            parts, NULL));
    CT_TRY(attend(t, true));
    CT_TRY(heads_backward(t, parts));
    CT_TRY(project_backward(t, &b->qkv, t->attention_input, t->d_qkv, largest_in(model, D_QKV),
                            parts, NULL));
    return norm_backward(
        t, ATTENTION_NORM, parts, D_INPUT,
        (ct_norm_backward_args){.x = t->pass->input,
                                .inverse_rms = t->attention_rms.data,
                                .d_out = shaped_like(t->middle, model->hidden_scratch),
                                .d_residual = t->d_middle,
                                .d_x = t->pass->d_input});
}

static ct_status add_weight_gradient(const tensors *t, const projection *p, projection_input input,
                                     ct_matrix d_y) {
    return project_backward(t, p, input, d_y, NULL, CT_WEIGHT_GRADIENT, NULL);
}

/* What the input part put off. */
static ct_status weights_backward(const tensors *t) {
    const block *b = t->block;
    CT_TRY(add_weight_gradient(t, &b->down, t->activated, t->pass->d_output));
    CT_TRY(add_weight_gradient(t, &b->gate_up, t->mlp_input, t->gate_up));
    CT_TRY(add_weight_gradient(t, &b->out, t->attended, t->d_middle));
    CT_TRY(add_weight_gradient(t, &b->qkv, t->attention_input, t->d_qkv));
    for (int index = ATTENTION_NORM; index <= K_NORM && norm_at(t, index); index++) {
        if (norm_at(t, index)->frozen)
            continue;
        ct_matrix sum = gradient_of(t->model, norm_at(t, index));
        CT_TRY(ct_combine(t->stream, CT_ARGS(ct_combine_args, .x = held_back(t, index),
                                             .addend = sum, .out = sum, .scale = 1)));
    }
    return CT_OK;
}

ct_status block_backward(const llama *model, const ct_pass *pass, ct_parts parts) {
    tensors t = tensors_of(model, pass);
    if (parts == CT_WEIGHT_GRADIENT)
        return weights_backward(&t);
    if (parts == CT_INPUT_GRADIENT)
        CT_TRY(ct_zero(t.stream, t.d_norms.data,
                       t.d_norms.rows * t.d_norms.columns * (int64_t)sizeof(float)));
    if (recomputes(model))
        CT_TRY(recompute(&t));
    CT_TRY(feed_forward_backward(&t, parts));
    return attention_backward(&t, parts);
}
