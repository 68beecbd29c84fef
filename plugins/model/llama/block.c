/* One block, forward and backward:
 *
 *     middle = input + norm(out(mixer(norm(input))))
 *     output = middle + norm(feed-forward(norm(middle)))
 *
 * Few families have the outer two norms. attention.c and delta.c have the mixers, and mlp.c and
 * experts.c the feed-forwards. */
#include "plugins/model/llama/tensors.h"

static ct_matrix hidden_scratch(const tensors *t) {
    return shaped_like(t->middle, t->model->hidden_scratch);
}

/* Leaves the branch in `middle`. */
static ct_status mix(const tensors *t) {
    const block *b = t->block;
    CT_TRY(b->setting.recurs ? delta_forward(t) : attention_forward(t));
    if (!b->norms[AFTER_MIXER])
        return project(t, &b->out, t->mixer_output, (projecting){t->middle});
    CT_TRY(project(t, &b->out, t->mixer_output, (projecting){t->mixer_branch}));
    return norm(t, AFTER_MIXER, t->mixer_branch, none, t->middle);
}

static ct_status feed(const tensors *t, ct_matrix y, ct_matrix addend) {
    const block *b = t->block;
    if (b->setting.routes) {
        CT_TRY(experts_forward(t, y, addend));
        addend = y;
    }
    return b->gate_up.weight ? mlp_forward(t, y, addend) : CT_OK;
}

ct_status block_forward(const llama *model, const ct_pass *pass) {
    tensors all = tensors_of(model, pass), *t = &all;
    if (recomputes(model)) {
        t->mixer_input.x.data = t->feed_input.x.data = model->hidden_scratch;
        t->activated.x.data = model->inner_scratch;
    }
    CT_TRY(norm(t, BEFORE_MIXER, pass->input, none, t->mixer_input.x));
    CT_TRY(mix(t));
    CT_TRY(norm(t, BEFORE_FEED, pass->input, t->middle, t->feed_input.x));
    if (!t->block->norms[AFTER_FEED])
        return feed(t, pass->output, t->middle);
    CT_TRY(feed(t, t->feed_branch, none));
    CT_TRY(norm(t, AFTER_FEED, t->feed_branch, none, hidden_scratch(t)));
    return pass->output.data ? add_up(t, hidden_scratch(t), t->middle, pass->output) : CT_OK;
}

static ct_status recompute(const tensors *t) {
    CT_TRY(norm(t, BEFORE_MIXER, t->pass->input, none, t->mixer_input.x));
    CT_TRY(norm(t, BEFORE_FEED, t->middle, none, t->feed_input.x));
    return t->block->gate_up.weight ? mlp_recompute(t) : CT_OK;
}

static ct_status feed_backward(const tensors *t, ct_parts parts) {
    const block *b = t->block;
    ct_matrix d_output = t->pass->d_output, from_experts = b->setting.routes ? t->d_middle : none;
    if (b->norms[AFTER_FEED])
        CT_TRY(norm_backward(t, AFTER_FEED, parts, NULL,
                             (ct_norm_backward_args){
                                 .x = t->feed_branch, .d_out = d_output, .d_x = t->d_feed_branch}));
    if (b->setting.routes)
        CT_TRY(experts_backward(t, from_experts));
    if (b->gate_up.weight)
        CT_TRY(mlp_backward(t, parts, from_experts));
    CT_TRY(clear_gradient_maxima(t->model));
    return norm_backward(
        t, BEFORE_FEED, parts, b->norms[AFTER_MIXER] ? NULL : largest_in(t->model, D_MIDDLE),
        (ct_norm_backward_args){.x = t->middle,
                                .d_out = b->setting.routes ? from_experts : hidden_scratch(t),
                                .d_residual = d_output,
                                .d_x = t->d_middle});
}

static ct_status mix_backward(const tensors *t, ct_parts parts) {
    const llama *model = t->model;
    const block *b = t->block;
    float *largest = largest_in(model, D_MIDDLE);
    if (b->norms[AFTER_MIXER])
        CT_TRY(norm_backward(t, AFTER_MIXER, parts, largest,
                             (ct_norm_backward_args){.x = t->mixer_branch,
                                                     .d_out = t->d_middle,
                                                     .d_x = t->d_mixer_branch}));
    CT_TRY(project_backward(t, &b->out, t->mixer_output, t->d_mixer_branch, largest, parts, NULL));
    CT_TRY(b->setting.recurs ? delta_backward(t, parts) : attention_backward(t, parts));
    CT_TRY(project_backward(t, &b->in, t->mixer_input, t->d_projected,
                            largest_in(model, D_PROJECTED), parts, NULL));
    return norm_backward(t, BEFORE_MIXER, parts, largest_in(model, D_INPUT),
                         (ct_norm_backward_args){.x = t->pass->input,
                                                 .d_out = hidden_scratch(t),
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
    CT_TRY(add_weight_gradient(t, &b->down, t->activated, t->d_feed_branch));
    CT_TRY(add_weight_gradient(t, &b->gate_up, t->feed_input, t->gate_up));
    CT_TRY(add_weight_gradient(t, &b->out, t->mixer_output, t->d_mixer_branch));
    CT_TRY(add_weight_gradient(t, &b->in, t->mixer_input, t->d_projected));
    for (int i = 0; i < b->small_count; i++) {
        ct_matrix sum = gradient_of(t->model, b->small[i]);
        if (!b->small[i]->frozen)
            CT_TRY(add_up(t, held_back(t, b->small[i]), sum, sum));
    }
    return CT_OK;
}

ct_status block_backward(const llama *model, const ct_pass *pass, ct_parts parts) {
    tensors t = tensors_of(model, pass);
    if (parts == CT_WEIGHT_GRADIENT)
        return weights_backward(&t);
    if (parts == CT_INPUT_GRADIENT)
        CT_TRY(ct_zero(t.stream, t.held_back.data, t.held_back.columns * (int64_t)sizeof(float)));
    if (recomputes(model))
        CT_TRY(recompute(&t));
    CT_TRY(feed_backward(&t, parts));
    return mix_backward(&t, parts);
}
