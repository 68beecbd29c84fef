#include "plugins/model/llama/tensors.h"

/* ---- The local shape ---- */

static void read_projection(const ct_plan *plan, projection *p) {
    for (int32_t i = 0; p->weight && i <= p->last->index - p->weight->index; i++) {
        const ct_parameter *weight = plan->parameters[p->weight->index + i];
        bool bias_trains = p->bias && !plan->parameters[p->bias->index + i]->frozen;
        p->rows += weight->box.rows.count;
        p->needs_weight_part |= !weight->frozen || weight->adapted || bias_trains;
    }
}

/* Strategies need only cut the parameters that are local, so those have the last word. */
static void read_widths(llama *model, const block *b) {
    bool local = b->norms[BEFORE_MIXER]->local;
    if (b->setting.recurs && (local || !model->delta.taps)) {
        model->delta = model->shape.delta;
        model->delta.key_heads = (int32_t)(b->in.weight->box.rows.count / model->delta.key_size);
        model->delta.value_heads = (int32_t)b->a_log->box.rows.count;
    }
    if (!b->setting.recurs && (local || !model->q_width)) {
        model->q_width = b->out.weight->box.columns.count;
        model->kv_width = b->in.last->box.rows.count;
    }
    if (b->gate_up.weight && (local || !model->ffn))
        model->ffn = b->gate_up.weight->box.rows.count;
}

void llama_read_local_shape(llama *model) {
    for (block *b = model->blocks; b < model->blocks + model->shape.layers; b++) {
        projection *all[] = {&b->in, &b->out, &b->gate_up, &b->down, &b->shared_gate};
        for (int i = 0; i < CT_COUNT(all); i++)
            read_projection(model->plan, all[i]);
        read_widths(model, b);
    }
}

/* ---- The memory of a micro-batch ---- */

typedef struct memory {
    int64_t residual, tokens; /* rows */
    cutter saved, backward;
    cutter *cheap; /* for what selective recomputation makes again */
} memory;

/* What a projection into `width` columns would save of an input of this shape; or 0. */
static int64_t fp8_bytes(const llama *model, ct_matrix x, int64_t width) {
    return recomputes(model) ? 0 : ct_linear_saved_bytes(model->plan, x.rows, width, x.columns);
}

/* `scratch` is the input's shape, in the place that it has if it is not kept itself. */
static projection_input place_input(const llama *model, ct_matrix scratch, int64_t width,
                                    cutter *kept) {
    int64_t bytes = fp8_bytes(model, scratch, width);
    if (bytes)
        return (projection_input){.x = scratch, .saved = cut(kept, 1, bytes, CT_U8).data};
    return (projection_input){.x = cut(kept, scratch.rows, scratch.columns, scratch.dtype)};
}

static ct_matrix token_rows(const tensors *t, const memory *m, cutter *from, int64_t columns) {
    return cut(from, m->tokens, columns, t->model->plan->dtype);
}

static ct_matrix residual_rows(const tensors *t, const memory *m, cutter *from) {
    return cut(from, m->residual, t->model->plan->hidden, t->model->plan->dtype);
}

static projection_input place_residual_input(const tensors *t, const memory *m, int64_t width) {
    const ct_plan *plan = t->model->plan;
    return place_input(
        t->model, ct_matrix_of(t->model->hidden_scratch, m->residual, plan->hidden, plan->dtype),
        width, m->cheap);
}

/* The gradient of gated attention's output needs the ungated one too. */
static void lay_out_mixer(tensors *t, memory *m, int64_t projected, int64_t mixed, bool gated) {
    t->mixer_input = place_residual_input(t, m, projected);
    t->projected = token_rows(t, m, &m->saved, projected);
    t->d_projected = token_rows(t, m, &m->backward, projected);
    t->mixed = token_rows(t, m, &m->saved, mixed);
    t->mixer_output.x = gated ? token_rows(t, m, &m->saved, mixed) : t->mixed;
    int64_t bytes = fp8_bytes(t->model, t->mixed, t->model->plan->hidden);
    if (bytes)
        t->mixer_output.saved = cut(&m->saved, 1, bytes, CT_U8).data;
}

static void lay_out_attention(tensors *t, memory *m) {
    const ct_plan *plan = t->model->plan;
    bool gated = t->model->shape.family->parts.gated_attention;
    int64_t q = t->model->q_width, kv = t->model->kv_width, size = plan->head_size;
    int64_t queries = gated ? 2 * q : q;
    lay_out_mixer(t, m, queries + 2 * kv, q, gated);
    t->for_wrappers = cut(&m->saved, 1, ct_plan_attention_saved_bytes(plan), CT_U8).data;
    t->log_sum_exp = cut(&m->saved, m->tokens, q / size, CT_F32);
    t->v = ct_matrix_columns(t->projected, queries + kv, kv);
    if (t->block->norms[Q_NORM]) {
        t->rms[Q_NORM] = cut(&m->saved, m->tokens, q / size, CT_F32);
        t->rms[K_NORM] = cut(&m->saved, m->tokens, kv / size, CT_F32);
    }
    if (gated) {
        t->q = token_rows(t, m, &m->saved, q);
        t->k = token_rows(t, m, &m->saved, kv);
        t->d_q = token_rows(t, m, &m->backward, q);
        t->gated_heads = cut(&m->saved, m->tokens * (q / size), 2 * size, plan->dtype);
        t->d_gated_heads = cut(&m->backward, m->tokens * (q / size), 2 * size, plan->dtype);
        return;
    }
    ct_matrix both = t->block->norms[Q_NORM] ? token_rows(t, m, &m->saved, q + kv) : t->projected;
    t->q = ct_matrix_columns(both, 0, q);
    t->k = ct_matrix_columns(both, q, kv);
    t->d_q = ct_matrix_columns(t->d_projected, 0, q);
}

static void lay_out_delta(tensors *t, memory *m) {
    ct_delta_shape d = t->model->delta;
    int64_t keys = (int64_t)d.key_heads * d.key_size,
            values = (int64_t)d.value_heads * d.value_size;
    lay_out_mixer(t, m, 2 * (keys + values + d.value_heads), values, true);
    t->rms[DELTA_NORM] = cut(&m->saved, m->tokens, d.value_heads, CT_F32);
    t->normed_values = token_rows(t, m, &m->backward, values);
}

static void lay_out_mlp(tensors *t, memory *m) {
    const llama *model = t->model;
    ct_matrix scratch =
        ct_matrix_of(model->inner_scratch, m->tokens, model->ffn, model->plan->dtype);
    t->gate_up = token_rows(t, m, &m->saved, 2 * model->ffn);
    t->activated = place_input(model, scratch, model->plan->hidden, m->cheap);
    if (t->block->shared_gate.weight) {
        t->shared_gate = token_rows(t, m, &m->saved, 1);
        t->ungated = token_rows(t, m, &m->saved, model->ffn);
    }
}

static void lay_out_experts(tensors *t, memory *m) {
    const ct_plan *plan = t->model->plan;
    const layer_experts *experts = &t->block->experts;
    int64_t width = experts->gate_up.first->box.rows.count;
    t->first_wave = cut(&m->saved, experts->wave_rows, 2 * width, plan->dtype);
    t->logits = cut(&m->saved, m->residual, plan->experts, CT_F32);
    t->choices = cut(&m->saved, m->residual, plan->experts_per_token, CT_I32);
    t->shares = cut(&m->saved, m->residual, plan->experts_per_token, CT_F32);
    t->d_shares = cut(&m->backward, m->residual, plan->experts_per_token, CT_F32);
}

/* The elements of the block's small parameters before this one; with NULL, of them all. */
static int64_t small_elements_before(const block *b, const ct_parameter *p) {
    int64_t elements = 0;
    for (int i = 0; i < b->small_count && b->small[i] != p; i++)
        elements += ct_round_up(ct_box_count(b->small[i]->box), 64);
    return elements;
}

ct_matrix held_back(const tensors *t, const ct_parameter *small) {
    return matrix_of(small, (float *)t->held_back.data + small_elements_before(t->block, small),
                     CT_F32);
}

static void lay_out_residual_stream(tensors *t, memory *m) {
    for (norm_place place = BEFORE_MIXER; place <= AFTER_FEED; place++)
        if (t->block->norms[place])
            t->rms[place] = cut(&m->saved, m->residual, 1, CT_F32);
    t->middle = residual_rows(t, m, &m->saved);
    t->d_middle = t->d_mixer_branch = residual_rows(t, m, &m->backward);
    if (t->block->norms[AFTER_MIXER]) {
        t->mixer_branch = residual_rows(t, m, &m->saved);
        t->d_mixer_branch = residual_rows(t, m, &m->backward);
    }
    if (t->block->norms[AFTER_FEED]) {
        t->feed_branch = residual_rows(t, m, &m->saved);
        t->d_feed_branch = residual_rows(t, m, &m->backward);
    }
    t->held_back = cut(&m->backward, 1, small_elements_before(t->block, NULL), CT_F32);
}

static tensors lay_out(const llama *model, const ct_unit *unit, memory m) {
    const block *b = &model->blocks[unit->index - 1];
    tensors t = {model, b, .stream = model->plan->stream, .seams = ct_plan_seams(model->plan)};
    m.cheap = recomputes(model) ? &m.backward : &m.saved;
    lay_out_residual_stream(&t, &m);
    if (unit->recurs)
        lay_out_delta(&t, &m);
    else
        lay_out_attention(&t, &m);
    if (b->gate_up.weight)
        lay_out_mlp(&t, &m);
    if (unit->routes) {
        lay_out_experts(&t, &m);
        t.feed_input.x = residual_rows(&t, &m, m.cheap);
    } else {
        t.feed_input = place_residual_input(&t, &m, 2 * model->ffn);
    }
    t.saved_bytes = m.saved.bytes;
    t.backward_bytes = m.backward.bytes;
    return t;
}

void block_reserve(llama *model, ct_unit *unit) {
    int64_t rows = model->plan->token_rows;
    tensors t = lay_out(model, unit, (memory){rows / model->plan->residual_parts, rows});
    unit->saved_bytes = t.saved_bytes;
    unit->backward_bytes = t.backward_bytes;
}

tensors tensors_of(const llama *model, const ct_pass *pass) {
    const ct_batch *batch = pass->batch;
    tensors t =
        lay_out(model, pass->unit,
                (memory){batch->residual_rows, batch->token_rows, {pass->saved}, {pass->backward}});
    t.pass = pass;
    if (!t.block->norms[AFTER_FEED])
        t.d_feed_branch = pass->d_output;
    return t;
}
