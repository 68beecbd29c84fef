/* The mixer that attends:
 *
 *     q, k, v = in(mixer_input)
 *     mixer_output = attention(rope(norm(q)), rope(norm(k)), v) * sigmoid(gate)
 *
 * The norms, RoPE and the gate are each optional. */
#include "plugins/model/llama/tensors.h"

/* Of `projected`, or of its gradient. With a gate, the queries' columns have that too. */
static ct_matrix queries_of(const tensors *t, ct_matrix all) {
    return ct_matrix_columns(all, 0, all.columns - 2 * t->model->kv_width);
}

static ct_matrix keys_of(const tensors *t, ct_matrix all) {
    return ct_matrix_columns(all, all.columns - 2 * t->model->kv_width, t->model->kv_width);
}

static ct_matrix values_of(const tensors *t, ct_matrix all) {
    return ct_matrix_columns(all, all.columns - t->model->kv_width, t->model->kv_width);
}

/* ---- The gate. Its kernels see a row for each head. ---- */

static bool is_gated(const tensors *t) { return t->model->shape.family->parts.gated_attention; }

/* For a contiguous matrix. */
static ct_matrix head_by_head(const tensors *t, void *data) {
    return ct_matrix_of(data, t->gated_heads.rows, t->model->shape.head_size, t->gated_heads.dtype);
}

static ct_matrix query_half(ct_matrix heads) {
    return ct_matrix_columns(heads, 0, heads.columns / 2);
}

static ct_matrix gate_half(ct_matrix heads) {
    return ct_matrix_columns(heads, heads.columns / 2, heads.columns / 2);
}

static ct_gate_args gate_of(const tensors *t) {
    return (ct_gate_args){sizeof(ct_gate_args), CT_SIGMOID, .gate = gate_half(t->gated_heads),
                          .x = head_by_head(t, t->mixed.data)};
}

/* ---- RoPE ---- */

static bool rotates_whole_heads(const tensors *t) {
    return t->block->setting.rope != NO_ROPE &&
           t->model->shape.rotated == t->model->shape.head_size;
}

/* q and k, where they lie side by side. */
static ct_matrix side_by_side(ct_matrix q, ct_matrix k) {
    return ct_matrix_columns(q, 0, q.columns + k.columns);
}

static ct_rope_args rope_of(const tensors *t, ct_matrix x, bool inverse) {
    const llama *model = t->model;
    ct_matrix table = ct_matrix_of(model->rope_tables[t->block->setting.rope],
                                   model->plan->sequence, model->shape.rotated, CT_F32);
    return (ct_rope_args){sizeof(ct_rope_args), .x = x, .table = table,
                          .positions = t->pass->batch->positions, .inverse = inverse};
}

static ct_status rotate_heads(const tensors *t, ct_matrix x, bool inverse) {
    ct_rope_args rope = rope_of(t, x, inverse);
    if (rotates_whole_heads(t))
        return ct_rope(t->stream, &rope);
    return ct_partial_rope(t->stream, CT_ARGS(ct_partial_rope_args, .rope = &rope,
                                              .head_size = t->model->shape.head_size));
}

static ct_status rotate(const tensors *t, ct_matrix q, ct_matrix k, bool inverse) {
    if (t->block->setting.rope == NO_ROPE)
        return CT_OK;
    if (!is_gated(t))
        return rotate_heads(t, side_by_side(q, k), inverse);
    CT_TRY(rotate_heads(t, q, inverse));
    return rotate_heads(t, k, inverse);
}

/* Then RoPE is all that lies between the projection and attention, and has faster forms. */
static bool only_rotates(const tensors *t) {
    return rotates_whole_heads(t) && !t->block->norms[Q_NORM];
}

/* ---- The mixer ---- */

static ct_status attend(const tensors *t, bool backward) {
    const llama_shape *shape = &t->model->shape;
    const ct_pass *pass = t->pass;
    ct_attention_args args = {sizeof args,
                              .q = t->q,
                              .k = t->k,
                              .v = t->v,
                              .out = t->mixed,
                              .log_sum_exp = t->log_sum_exp.data,
                              .segments = pass->batch->segments,
                              .segment_count = pass->batch->segment_count,
                              .head_size = (int32_t)shape->head_size,
                              .window = t->block->setting.windowed ? (int32_t)shape->window : 0,
                              .scale = (float)shape->attention_scale};
    ct_attend call = {sizeof call, &args, pass->batch, pass->unit->index, t->for_wrappers};
    if (!backward)
        return ct_seam_attend(t->seams, &call);
    args.d_out = shaped_like(t->mixed, t->model->inner_scratch);
    args.d_q = t->d_q;
    args.d_k = keys_of(t, t->d_projected);
    args.d_v = values_of(t, t->d_projected);
    return ct_seam_attend_backward(t->seams, &call);
}

static ct_status normalize_heads(const tensors *t) {
    ct_matrix queries = queries_of(t, t->projected);
    CT_TRY(norm(t, K_NORM, keys_of(t, t->projected), none, t->k));
    if (!is_gated(t))
        return norm(t, Q_NORM, queries, none, t->q);
    CT_TRY(add_up(t, queries, none, shaped_like(queries, t->gated_heads.data)));
    return norm(t, Q_NORM, query_half(t->gated_heads), none, head_by_head(t, t->q.data));
}

static ct_status make_heads(const tensors *t) {
    projecting how = {t->projected, .measured = true};
    if (only_rotates(t)) {
        ct_rope_args rope = rope_of(t, side_by_side(t->q, t->k), false);
        ct_epilogue then = {sizeof then, CT_THEN_ROPE, .rope = &rope};
        how.then = &then;
        return project(t, &t->block->in, t->mixer_input, how);
    }
    CT_TRY(project(t, &t->block->in, t->mixer_input, how));
    if (t->block->norms[Q_NORM])
        CT_TRY(normalize_heads(t));
    return rotate(t, t->q, t->k, false);
}

ct_status attention_forward(const tensors *t) {
    CT_TRY(make_heads(t));
    CT_TRY(attend(t, false));
    if (!is_gated(t))
        return CT_OK;
    ct_gate_args gate = gate_of(t);
    gate.out = head_by_head(t, t->mixer_output.x.data);
    return ct_gate(t->stream, &gate);
}

static ct_status normalize_heads_backward(const tensors *t, ct_parts parts, float *largest) {
    ct_matrix d_k = keys_of(t, t->d_projected), d_queries = queries_of(t, t->d_projected);
    CT_TRY(norm_backward(
        t, K_NORM, parts, largest,
        (ct_norm_backward_args){.x = keys_of(t, t->projected), .d_out = d_k, .d_x = d_k}));
    if (!is_gated(t))
        return norm_backward(t, Q_NORM, parts, largest,
                             (ct_norm_backward_args){
                                 .x = queries_of(t, t->projected), .d_out = t->d_q, .d_x = t->d_q});
    CT_TRY(norm_backward(t, Q_NORM, parts, NULL,
                         (ct_norm_backward_args){.x = query_half(t->gated_heads),
                                                 .d_out = head_by_head(t, t->d_q.data),
                                                 .d_x = query_half(t->d_gated_heads)}));
    CT_TRY(add_up(t, shaped_like(d_queries, t->d_gated_heads.data), none, d_queries));
    return ct_raise_largest(t->stream, &d_queries, largest);
}

/* Where it can, the last kernel to write d_q or d_k finds its maximum. */
static ct_status make_heads_backward(const tensors *t, ct_parts parts) {
    float *largest = largest_in(t->model, D_PROJECTED);
    ct_matrix d_k = keys_of(t, t->d_projected), d_v = values_of(t, t->d_projected);
    ct_matrix d_both = side_by_side(t->d_q, d_k);
    CT_TRY(ct_raise_largest(t->stream, &d_v, largest));
    if (only_rotates(t)) {
        ct_rope_args rope = rope_of(t, d_both, true);
        return ct_rope_largest(t->stream, &rope, largest);
    }
    CT_TRY(rotate(t, t->d_q, d_k, true));
    return t->block->norms[Q_NORM] ? normalize_heads_backward(t, parts, largest)
                                   : ct_raise_largest(t->stream, &d_both, largest);
}

ct_status attention_backward(const tensors *t, ct_parts parts) {
    if (is_gated(t)) {
        ct_gate_args gate = gate_of(t);
        gate.d_out = gate.d_x = head_by_head(t, t->model->inner_scratch);
        gate.d_gate = gate_half(t->d_gated_heads);
        CT_TRY(ct_gate_backward(t->stream, &gate));
    }
    CT_TRY(attend(t, true));
    return make_heads_backward(t, parts);
}
