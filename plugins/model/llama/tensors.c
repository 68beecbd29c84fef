#include "plugins/model/llama/tensors.h"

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

static void lay_out_mlp(tensors *t, int64_t residual, int64_t tokens, cutter *saved,
                        cutter *cheap) {
    const llama *m = t->model;
    const ct_plan *plan = m->plan;
    ct_matrix hidden_scratch = ct_matrix_of(m->hidden_scratch, residual, plan->hidden, plan->dtype);
    ct_matrix inner_scratch = ct_matrix_of(m->inner_scratch, tokens, m->ffn, plan->dtype);
    t->gate_up = cut(saved, tokens, 2 * m->ffn, plan->dtype);
    t->mlp_input = place_input(m, hidden_scratch, 2 * m->ffn, cheap);
    t->activated = place_input(m, inner_scratch, plan->hidden, cheap);
}

static void lay_out_experts(tensors *t, int64_t residual, cutter *saved, cutter *cheap) {
    const ct_plan *plan = t->model->plan;
    const layer_experts *experts = &t->block->experts;
    int64_t width = experts->gate_up.first->box.rows.count;
    t->gate_up = cut(saved, experts->wave_rows, 2 * width, plan->dtype);
    t->logits = cut(saved, residual, plan->experts, CT_F32);
    t->choices = cut(saved, residual, plan->experts_per_token, CT_I32);
    t->shares = cut(saved, residual, plan->experts_per_token, CT_F32);
    t->mlp_input.x = cut(cheap, residual, plan->hidden, plan->dtype);
}

static tensors lay_out(const llama *m, const ct_unit *unit, int64_t residual, int64_t tokens,
                       cutter saved, cutter backward) {
    const ct_plan *plan = m->plan;
    int64_t q = m->q_width, kv = m->kv_width, size = plan->head_size;
    tensors t = {m, &m->blocks[unit->index - 1], .stream = plan->stream,
                 .seams = ct_plan_seams(plan)};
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
    t.attended.x = cut(&saved, tokens, q, plan->dtype);
    int64_t attended_bytes = fp8_bytes(m, t.attended.x, plan->hidden);
    if (attended_bytes)
        t.attended.saved = cut(&saved, 1, attended_bytes, CT_U8).data;
    t.log_sum_exp = cut(&saved, tokens, q / size, CT_F32);
    t.middle = cut(&saved, residual, plan->hidden, plan->dtype);

    cutter *cheap = recomputes(m) ? &backward : &saved;
    ct_matrix hidden_scratch = ct_matrix_of(m->hidden_scratch, residual, plan->hidden, plan->dtype);
    t.attention_input = place_input(m, hidden_scratch, q + 2 * kv, cheap);
    if (unit->routes) {
        lay_out_experts(&t, residual, &saved, cheap);
        t.d_shares = cut(&backward, residual, plan->experts_per_token, CT_F32);
    } else {
        lay_out_mlp(&t, residual, tokens, &saved, cheap);
    }
    t.d_middle = cut(&backward, residual, plan->hidden, plan->dtype);
    t.d_qkv = cut(&backward, tokens, q + 2 * kv, plan->dtype);
    t.d_norms = cut(&backward, 4, ct_round_up(ct_max(plan->hidden, size), 64), CT_F32);
    t.saved_bytes = saved.bytes;
    t.backward_bytes = backward.bytes;
    return t;
}

void block_reserve(llama *model, ct_unit *unit) {
    int64_t rows = model->plan->token_rows;
    tensors t =
        lay_out(model, unit, rows / model->plan->residual_parts, rows, (cutter){0}, (cutter){0});
    unit->saved_bytes = t.saved_bytes;
    unit->backward_bytes = t.backward_bytes;
}

tensors tensors_of(const llama *model, const ct_pass *pass) {
    tensors t = lay_out(model, pass->unit, pass->batch->residual_rows, pass->batch->token_rows,
                        (cutter){pass->saved}, (cutter){pass->backward});
    t.pass = pass;
    return t;
}
