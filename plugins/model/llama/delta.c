/* The mixer that recurs:
 *
 *     q, k, v, z, b, a = in(mixer_input)
 *     mixer_output = norm(delta rule(q, k, v, b, a)) * silu(z)
 */
#include "plugins/model/llama/tensors.h"

/* Cuts up `projected`, or its gradient, and returns z. */
static ct_matrix split(const tensors *t, ct_matrix all, ct_matrix *inputs) {
    ct_delta_shape d = t->model->delta;
    int64_t keys = (int64_t)d.key_heads * d.key_size, values = t->mixed.columns;
    inputs[CT_DELTA_Q] = ct_matrix_columns(all, 0, keys);
    inputs[CT_DELTA_K] = ct_matrix_columns(all, keys, keys);
    inputs[CT_DELTA_V] = ct_matrix_columns(all, 2 * keys, values);
    inputs[CT_DELTA_B] = ct_matrix_columns(all, 2 * (keys + values), d.value_heads);
    inputs[CT_DELTA_A] = ct_matrix_columns(all, all.columns - d.value_heads, d.value_heads);
    return ct_matrix_columns(all, 2 * keys + values, values);
}

/* Fills in the rest of `args`, whose inputs are set, and sends it through the seam. */
static ct_status recur(const tensors *t, ct_delta_args args) {
    const block *b = t->block;
    const ct_batch *batch = t->pass->batch;
    CT_SCOPED ct_range *runs = ct_allocate(batch->segment_count + 1, sizeof *runs);
    for (int32_t i = 0; i < batch->segment_count; i++)
        runs[i] = (ct_range){batch->segments[i].query_row, batch->segments[i].query_count};
    args.size = sizeof args;
    args.key_size = t->model->delta.key_size;
    args.value_size = t->model->delta.value_size;
    args.runs = runs;
    args.run_count = batch->segment_count;
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++)
        args.operands.taps[i] = weight_of(t->model, b->taps[i]);
    args.operands.a_log = weight_of(t->model, b->a_log);
    args.operands.dt_bias = weight_of(t->model, b->dt_bias);
    ct_recur call = {sizeof call, &args, batch, t->pass->unit->index};
    return args.d_out.data ? ct_seam_recur_backward(t->seams, &call)
                           : ct_seam_recur(t->seams, &call);
}

ct_status delta_forward(const tensors *t) {
    ct_matrix output = t->mixer_output.x;
    ct_delta_args args = {.out = t->mixed};
    ct_matrix z = split(t, t->projected, args.operands.inputs);
    CT_TRY(project(t, &t->block->in, t->mixer_input, (projecting){t->projected, .measured = true}));
    CT_TRY(recur(t, args));
    CT_TRY(norm(t, DELTA_NORM, t->mixed, none, output));
    return ct_gate(t->stream, CT_ARGS(ct_gate_args, .activation = CT_SILU, .gate = z, .x = output,
                                      .out = output));
}

ct_status delta_backward(const tensors *t, ct_parts parts) {
    const block *b = t->block;
    ct_matrix d = shaped_like(t->mixed, t->model->inner_scratch);
    ct_delta_args args = {.d_out = d};
    ct_matrix z = split(t, t->projected, args.operands.inputs);
    ct_matrix d_z = split(t, t->d_projected, args.gradients.inputs);
    CT_TRY(norm(t, DELTA_NORM, t->mixed, none, t->normed_values));
    CT_TRY(ct_gate_backward(t->stream,
                            CT_ARGS(ct_gate_args, .activation = CT_SILU, .gate = z,
                                    .x = t->normed_values, .d_out = d, .d_gate = d_z, .d_x = d)));
    CT_TRY(norm_backward(t, DELTA_NORM, parts, NULL,
                         (ct_norm_backward_args){.x = t->mixed, .d_out = d, .d_x = d}));
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++)
        args.gradients.taps[i] = small_gradient(t, b->taps[i], parts);
    args.gradients.a_log = small_gradient(t, b->a_log, parts);
    args.gradients.dt_bias = small_gradient(t, b->dt_bias, parts);
    CT_TRY(recur(t, args));
    return ct_raise_largest(t->stream, &t->d_projected, largest_in(t->model, D_PROJECTED));
}
