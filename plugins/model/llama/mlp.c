/* The feed-forward that every token meets:
 *
 *     gate, up = gate_up(feed_input)
 *     y = down(activation(gate) * up)
 *
 * Beside experts, the input of `down` is also multiplied by sigmoid(shared_gate(feed_input)). */
#include "plugins/model/llama/tensors.h"

static bool is_shared(const tensors *t) { return t->block->shared_gate.weight != NULL; }
static bool uses_silu(const tensors *t) {
    return t->model->shape.family->parts.activation == CT_SILU;
}

/* Then a device may run it inside the GEMMs, and it finds the largest magnitude for FP8. */
static bool is_only_swiglu(const tensors *t) { return uses_silu(t) && !is_shared(t); }

static ct_swiglu_args swiglu_of(const tensors *t, ct_matrix out) {
    return (ct_swiglu_args){sizeof(ct_swiglu_args), t->gate_up, out, t->model->largest};
}

static ct_gate_args other_activation(const tensors *t, ct_matrix out) {
    int64_t width = t->model->ffn;
    return (ct_gate_args){sizeof(ct_gate_args), t->model->shape.family->parts.activation,
                          .gate = ct_matrix_columns(t->gate_up, 0, width),
                          .x = ct_matrix_columns(t->gate_up, width, width), .out = out};
}

static ct_gate_args shared_gate_of(const tensors *t) {
    return (ct_gate_args){sizeof(ct_gate_args), CT_SIGMOID, t->shared_gate, t->ungated,
                          t->activated.x};
}

static ct_status activate(const tensors *t) {
    ct_matrix out = is_shared(t) ? t->ungated : t->activated.x;
    ct_swiglu_args swiglu = swiglu_of(t, out);
    ct_gate_args other = other_activation(t, out), shared = shared_gate_of(t);
    CT_TRY(uses_silu(t) ? ct_swiglu(t->stream, &swiglu) : ct_gate(t->stream, &other));
    return is_shared(t) ? ct_gate(t->stream, &shared) : CT_OK;
}

ct_status mlp_forward(const tensors *t, ct_matrix y, ct_matrix addend) {
    const block *b = t->block;
    bool fuses = is_only_swiglu(t);
    ct_swiglu_args swiglu = swiglu_of(t, t->activated.x);
    ct_epilogue then = {sizeof then, CT_THEN_SWIGLU, .swiglu = &swiglu};
    CT_TRY(project(t, &b->gate_up, t->feed_input,
                   (projecting){t->gate_up, .measured = true, .then = fuses ? &then : NULL}));
    if (is_shared(t))
        CT_TRY(project(t, &b->shared_gate, t->feed_input, (projecting){t->shared_gate}));
    if (!fuses)
        CT_TRY(activate(t));
    return project(t, &b->down, t->activated, (projecting){y, addend, .measured = fuses});
}

/* With direct projections, SwiGLU's backward makes its forward result again instead. */
ct_status mlp_recompute(const tensors *t) {
    return t->model->direct && is_only_swiglu(t) ? CT_OK : activate(t);
}

/* Takes gate_up, and any shared gate, to their gradients, from that of `activated`. */
static ct_status activate_backward(const tensors *t, ct_matrix d) {
    ct_swiglu_args swiglu = swiglu_of(t, d);
    ct_gate_args other = other_activation(t, none), shared = shared_gate_of(t);
    shared.d_out = shared.d_x = other.d_out = d;
    shared.d_gate = shared.gate;
    other.d_gate = other.gate;
    other.d_x = other.x;
    if (is_shared(t))
        CT_TRY(ct_gate_backward(t->stream, &shared));
    return uses_silu(t) ? ct_swiglu_backward(t->stream, &swiglu)
                        : ct_gate_backward(t->stream, &other);
}

ct_status mlp_backward(const tensors *t, ct_parts parts, ct_matrix sum) {
    const llama *model = t->model;
    const block *b = t->block;
    bool fuses = is_only_swiglu(t);
    ct_matrix d_activated = shaped_like(t->activated.x, model->inner_scratch);
    ct_matrix d_input = shaped_like(t->middle, model->hidden_scratch);
    ct_swiglu_args swiglu = swiglu_of(t, d_activated);
    ct_epilogue then = {sizeof then, CT_THEN_SWIGLU_BACKWARD, .swiglu = &swiglu};
    if (recomputes(model) && model->direct)
        then.activated = t->activated.x;
    const float *largest = b->norms[AFTER_FEED] ? NULL : largest_in_d_output(model, t->pass);
    CT_TRY(project_backward(t, &b->down, t->activated, t->d_feed_branch, largest, parts,
                            fuses ? &then : NULL));
    if (!fuses)
        CT_TRY(activate_backward(t, d_activated));
    CT_TRY(project_backward(t, &b->gate_up, t->feed_input, t->gate_up,
                            uses_silu(t) ? model->largest : NULL, parts, NULL));
    if (!sum.data)
        return CT_OK;
    CT_TRY(add_up(t, d_input, sum, sum));
    CT_TRY(project_backward(t, &b->shared_gate, t->feed_input, t->shared_gate, NULL, parts, NULL));
    return add_up(t, d_input, sum, sum);
}
