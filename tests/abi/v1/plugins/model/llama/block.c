/* One transformer block, forward and backward:
 *
 *     middle = input + out(attention(rope(qkv(norm(input)))))
 *     output = middle + down(swiglu(gate_up(norm(middle))))
 */
#include "plugins/model/llama/llama.h"

/* A block's tensors for one micro-batch. R is its residual rows, and T its token rows. */
typedef struct tensors {
    const llama *model;
    const block *block;
    const ct_pass *pass;
    ct_stream *stream;
    const ct_seam *seams;

    /* Saved by the forward pass. */
    ct_matrix attention_rms, mlp_rms; /* [R, 1] */
    ct_matrix qkv;                    /* [T, q + 2 kv] */
    ct_matrix rotated;                /* [T, q + kv]; part of qkv, unless heads are normalised */
    ct_matrix q_rms, k_rms;           /* [T, heads] */
    ct_matrix attended, log_sum_exp;  /* [T, q], [T, heads] */
    ct_matrix middle;                 /* [R, hidden] */
    ct_matrix gate_up;                /* [T, 2 ffn]; the backward pass leaves its gradient here */
    char *for_wrappers;
    /* Saved too, or with selective recomputation made again by the backward pass. */
    ct_matrix attention_input, mlp_input; /* [R, hidden] */
    ct_matrix activated;                  /* [T, ffn] */

    /* Kept from the input part of the backward pass to the weight part. */
    ct_matrix d_middle, d_qkv;
    ct_matrix d_norms; /* F32 [4, hidden or head_size]: the norms' gradients, held back */
    int64_t saved_bytes, backward_bytes;
} tensors;

static bool recomputes(const llama *model) {
    return model->plan->recompute == CT_RECOMPUTE_SELECTIVE;
}

static tensors lay_out(const llama *m, int64_t residual, int64_t tokens, cutter saved,
                       cutter backward) {
    const ct_plan *plan = m->plan;
    int64_t q = m->q_width, kv = m->kv_width, size = plan->head_size;
    tensors t = {m, .stream = plan->stream, .seams = ct_plan_seams(plan)};
    t.for_wrappers = cut(&saved, 1, ct_plan_attention_saved_bytes(plan), CT_U8).data;
    t.attention_rms = cut(&saved, residual, 1, CT_F32);
    t.mlp_rms = cut(&saved, residual, 1, CT_F32);
    t.qkv = cut(&saved, tokens, q + 2 * kv, plan->dtype);
    t.rotated = ct_matrix_columns(t.qkv, 0, q + kv);
    if (m->shape.head_norms) {
        t.rotated = cut(&saved, tokens, q + kv, plan->dtype);
        t.q_rms = cut(&saved, tokens, q / size, CT_F32);
        t.k_rms = cut(&saved, tokens, kv / size, CT_F32);
    }
    t.attended = cut(&saved, tokens, q, plan->dtype);
    t.log_sum_exp = cut(&saved, tokens, q / size, CT_F32);
    t.middle = cut(&saved, residual, plan->hidden, plan->dtype);
    t.gate_up = cut(&saved, tokens, 2 * m->ffn, plan->dtype);

    cutter *cheap = recomputes(m) ? &backward : &saved;
    t.attention_input = cut(cheap, residual, plan->hidden, plan->dtype);
    t.mlp_input = cut(cheap, residual, plan->hidden, plan->dtype);
    t.activated = cut(cheap, tokens, m->ffn, plan->dtype);
    t.d_middle = cut(&backward, residual, plan->hidden, plan->dtype);
    t.d_qkv = cut(&backward, tokens, q + 2 * kv, plan->dtype);
    t.d_norms = cut(&backward, 4, ct_round_up(ct_max(plan->hidden, size), 64), CT_F32);
    t.saved_bytes = saved.bytes;
    t.backward_bytes = backward.bytes;
    return t;
}

void block_reserve(llama *model, ct_unit *unit) {
    int64_t rows = model->plan->token_rows;
    tensors t = lay_out(model, rows / model->plan->residual_parts, rows, (cutter){0}, (cutter){0});
    unit->saved_bytes = t.saved_bytes;
    unit->backward_bytes = t.backward_bytes;
}

static tensors tensors_of(const llama *model, const ct_pass *pass) {
    tensors t = lay_out(model, pass->batch->residual_rows, pass->batch->token_rows,
                        (cutter){pass->saved}, (cutter){pass->backward});
    t.block = &model->blocks[pass->unit->index - 1];
    t.pass = pass;
    return t;
}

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

static ct_status project(const tensors *t, const projection *p, ct_matrix x, ct_matrix y) {
    ct_linear linear = linear_of(t, p, x);
    linear.y = y;
    linear.largest = p == &t->block->out ? NULL : t->model->largest;
    if (p == &t->block->down)
        linear.addend = t->middle;
    return p->weight->row_role == CT_ROLE_HIDDEN ? ct_seam_fan_in(t->seams, &linear)
                                                 : ct_seam_fan_out(t->seams, &linear);
}

/* The input's gradient goes to scratch: the wide one behind a fan-in, else the narrow one. */
static ct_status project_backward(const tensors *t, const projection *p, ct_matrix x, ct_matrix d_y,
                                  ct_parts parts) {
    bool fans_in = p->weight->row_role == CT_ROLE_HIDDEN;
    ct_linear linear = linear_of(t, p, x);
    linear.parts = parts;
    linear.d_y = d_y;
    linear.d_x = shaped_like(x, fans_in ? t->model->wide : t->model->narrow);
    if (p == &t->block->gate_up && parts & CT_INPUT_GRADIENT)
        linear.largest = t->model->largest;
    return fans_in ? ct_seam_fan_in_backward(t->seams, &linear)
                   : ct_seam_fan_out_backward(t->seams, &linear);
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

static ct_status norm_backward(const tensors *t, int index, ct_parts parts,
                               ct_norm_backward_args args) {
    args.size = sizeof args;
    args.weight = weight_of(t->model, norm_at(t, index));
    args.d_weight =
        parts & CT_WEIGHT_GRADIENT ? gradient_of(t->model, norm_at(t, index)) : held_back(t, index);
    return ct_norm_backward(t->stream, &args);
}

static ct_status rope(const tensors *t, ct_matrix x, bool inverse) {
    const ct_plan *plan = t->model->plan;
    ct_matrix table = ct_matrix_of(t->model->rope_table, plan->sequence, plan->head_size, CT_F32);
    return ct_rope(t->stream, CT_ARGS(ct_rope_args, .x = x, .table = table,
                                      .positions = t->pass->batch->positions, .inverse = inverse));
}

static ct_status attend(const tensors *t, bool backward) {
    const llama_shape *shape = &t->model->shape;
    const ct_pass *pass = t->pass;
    ct_attention_args args = {
        sizeof args,
        .q = q_of(t, t->rotated),
        .k = k_of(t, t->rotated),
        .v = v_of(t, t->qkv),
        .out = t->attended,
        .log_sum_exp = t->log_sum_exp.data,
        .segments = pass->batch->segments,
        .segment_count = pass->batch->segment_count,
        .head_size = (int32_t)shape->head_size,
        .window = shape->windowed[pass->unit->index - 1] ? (int32_t)shape->window : 0,
        .scale = (float)shape->attention_scale};
    ct_attend call = {sizeof call, &args, pass->batch, pass->unit->index, t->for_wrappers};
    if (!backward)
        return ct_seam_attend(t->seams, &call);
    args.d_out = shaped_like(t->attended, t->model->wide);
    args.d_q = q_of(t, t->d_qkv);
    args.d_k = k_of(t, t->d_qkv);
    args.d_v = v_of(t, t->d_qkv);
    return ct_seam_attend_backward(t->seams, &call);
}

static ct_status activate(const tensors *t) {
    return ct_swiglu(t->stream, CT_ARGS(ct_swiglu_args, .gate_up = t->gate_up, .out = t->activated,
                                        .largest = t->model->largest));
}

/* ---- The block ---- */

static const ct_matrix none;

ct_status block_forward(const llama *model, const ct_pass *pass) {
    tensors all = tensors_of(model, pass), *t = &all;
    const block *b = t->block;
    if (recomputes(model)) {
        t->attention_input.data = t->mlp_input.data = model->narrow;
        t->activated.data = model->wide;
    }
    CT_TRY(norm(t, b->attention_norm, pass->input, none, t->attention_rms, t->attention_input));
    CT_TRY(project(t, &b->qkv, t->attention_input, t->qkv));
    if (b->q_norm) {
        CT_TRY(norm(t, b->q_norm, q_of(t, t->qkv), none, t->q_rms, q_of(t, t->rotated)));
        CT_TRY(norm(t, b->k_norm, k_of(t, t->qkv), none, t->k_rms, k_of(t, t->rotated)));
    }
    CT_TRY(rope(t, t->rotated, false));
    CT_TRY(attend(t, false));
    CT_TRY(project(t, &b->out, t->attended, t->middle));

    CT_TRY(norm(t, b->mlp_norm, pass->input, t->middle, t->mlp_rms, t->mlp_input));
    CT_TRY(project(t, &b->gate_up, t->mlp_input, t->gate_up));
    CT_TRY(activate(t));
    return pass->output.data ? project(t, &b->down, t->activated, pass->output) : CT_OK;
}

static ct_status recompute(const tensors *t) {
    const block *b = t->block;
    CT_TRY(norm(t, b->attention_norm, t->pass->input, none, t->attention_rms, t->attention_input));
    CT_TRY(norm(t, b->mlp_norm, t->middle, none, t->mlp_rms, t->mlp_input));
    return activate(t);
}

static ct_status mlp_backward(const tensors *t, ct_parts parts) {
    const llama *model = t->model;
    CT_TRY(project_backward(t, &t->block->down, t->activated, t->pass->d_output, parts));
    CT_TRY(ct_swiglu_backward(t->stream, CT_ARGS(ct_swiglu_args, .gate_up = t->gate_up,
                                                 .out = shaped_like(t->activated, model->wide),
                                                 .largest = model->largest)));
    CT_TRY(project_backward(t, &t->block->gate_up, t->mlp_input, t->gate_up, parts));
    return norm_backward(t, MLP_NORM, parts,
                         (ct_norm_backward_args){.x = t->middle,
                                                 .inverse_rms = t->mlp_rms.data,
                                                 .d_out = shaped_like(t->middle, model->narrow),
                                                 .d_residual = t->pass->d_output,
                                                 .d_x = t->d_middle});
}

static ct_status attention_backward(const tensors *t, ct_parts parts) {
    CT_TRY(project_backward(t, &t->block->out, t->attended, t->d_middle, parts));
    CT_TRY(attend(t, true));
    CT_TRY(rope(t, ct_matrix_columns(t->d_qkv, 0, t->rotated.columns), true));
    for (int index = Q_NORM; index <= K_NORM && t->block->q_norm; index++) {
        ct_matrix (*part_of)(const tensors *, ct_matrix) = index == Q_NORM ? q_of : k_of;
        CT_TRY(norm_backward(
            t, index, parts,
            (ct_norm_backward_args){.x = part_of(t, t->qkv),
                                    .inverse_rms = (index == Q_NORM ? t->q_rms : t->k_rms).data,
                                    .d_out = part_of(t, t->d_qkv),
                                    .d_x = part_of(t, t->d_qkv)}));
    }
    CT_TRY(project_backward(t, &t->block->qkv, t->attention_input, t->d_qkv, parts));
    return norm_backward(t, ATTENTION_NORM, parts,
                         (ct_norm_backward_args){.x = t->pass->input,
                                                 .inverse_rms = t->attention_rms.data,
                                                 .d_out = shaped_like(t->middle, t->model->narrow),
                                                 .d_residual = t->d_middle,
                                                 .d_x = t->pass->d_input});
}

/* What the input part put off. */
static ct_status weights_backward(const tensors *t) {
    const block *b = t->block;
    CT_TRY(project_backward(t, &b->down, t->activated, t->pass->d_output, CT_WEIGHT_GRADIENT));
    CT_TRY(project_backward(t, &b->gate_up, t->mlp_input, t->gate_up, CT_WEIGHT_GRADIENT));
    CT_TRY(project_backward(t, &b->out, t->attended, t->d_middle, CT_WEIGHT_GRADIENT));
    CT_TRY(project_backward(t, &b->qkv, t->attention_input, t->d_qkv, CT_WEIGHT_GRADIENT));
    for (int index = ATTENTION_NORM; index <= K_NORM && norm_at(t, index); index++) {
        ct_matrix gradient = gradient_of(t->model, norm_at(t, index));
        CT_TRY(ct_combine(t->stream, CT_ARGS(ct_combine_args, .x = held_back(t, index),
                                             .addend = gradient, .out = gradient, .scale = 1)));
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
    CT_TRY(mlp_backward(&t, parts));
    return attention_backward(&t, parts);
}
