/* The model's units and parameters, under Hugging Face's names. */
#include "plugins/model/llama/llama.h"

typedef struct builder {
    const llama_shape *shape;
    ct_plan *plan;
    ct_unit *unit;
    const char *prefix;
} builder;

/* The rows or the columns of a weight. */
typedef struct dimension {
    int64_t size;
    ct_role role;
} dimension;

/* One of the linear layers that a projection computes side by side, such as q, k or v. */
typedef struct linear_layer {
    const char *name;
    dimension output;
} linear_layer;

static ct_parameter *add(const builder *b, const char *name, const char *kind,
                         ct_parameter declared) {
    CT_SCOPED char *full = ct_format("%s%s.%s", b->prefix, name, kind);
    declared.size = sizeof declared;
    declared.name = full;
    return ct_plan_add_parameter(b->plan, b->unit, &declared);
}

static ct_parameter *add_norm(const builder *b, const char *name, ct_source source) {
    bool per_head = source == CT_FROM_HEADS;
    return add(b, name, "weight",
               (ct_parameter){.dimensions = 1,
                              .rows = per_head ? b->shape->head_size : b->shape->hidden,
                              .columns = 1,
                              .row_role = per_head ? CT_ROLE_NONE : CT_ROLE_HIDDEN,
                              .source = source,
                              .mean = 1});
}

static ct_parameter matrix(const builder *b, dimension rows, dimension columns) {
    return (ct_parameter){.dimensions = 2,
                          .rows = rows.size,
                          .columns = columns.size,
                          .row_role = rows.role,
                          .column_role = columns.role,
                          .deviation = (float)b->shape->deviation};
}

static projection add_projection(const builder *b, const linear_layer *linears, int count,
                                 dimension input, bool biased) {
    projection result = {0};
    for (int i = 0; i < count; i++) {
        ct_parameter declared = matrix(b, linears[i].output, input);
        declared.joined = i > 0;
        result.last = add(b, linears[i].name, "weight", declared);
        if (i == 0)
            result.weight = result.last;
        b->unit->flops += 2.0 * (double)linears[i].output.size * (double)input.size;
    }
    if (!biased)
        return result;
    for (int i = 0; i < count; i++) {
        const ct_parameter *bias = add(b, linears[i].name, "bias",
                                       (ct_parameter){.dimensions = 1,
                                                      .rows = linears[i].output.size,
                                                      .columns = 1,
                                                      .row_role = linears[i].output.role,
                                                      .joined = i > 0});
        if (i == 0)
            result.bias = bias;
    }
    return result;
}

/* Adds these matrices of each expert in turn. `loaded` and `stacked` name their stack. */
static void add_bank(const builder *b, const linear_layer *linears, int count, dimension input,
                     const char *loaded, const char *stacked, bank *added) {
    const llama_shape *s = b->shape;
    int name_count = 0;
    if (stacked)
        added->names[name_count++] = ct_format("%s%s", b->prefix, stacked);
    added->names[name_count] =
        ct_format("%s%s.%s", b->prefix, s->expert_names->loaded_experts, loaded);
    int64_t rows = linears->output.size;
    added->stack = (ct_stack){sizeof(ct_stack), (const char *const *)added->names, s->experts,
                              count * rows, .required = stacked != NULL};
    for (int32_t i = 0; i < s->experts * count; i++) {
        CT_SCOPED char *name =
            ct_format("%s.%d.%s", s->expert_names->experts, i / count, linears[i % count].name);
        ct_parameter declared = matrix(b, linears->output, input);
        declared.joined = i > 0;
        ct_parameter *p = add(b, name, "weight", declared);
        p->expert = 1 + i / count;
        p->stack = &added->stack;
        p->stack_row = i * rows;
    }
    b->unit->flops += 2.0 * (double)(s->experts_per_token * count * rows) * (double)input.size;
}

static void add_experts(const builder *b, layer_experts *added) {
    const llama_shape *s = b->shape;
    const expert_names *names = s->expert_names;
    dimension hidden = {s->hidden, CT_ROLE_HIDDEN}, width = {s->expert_width, CT_ROLE_FFN};
    ct_parameter router = matrix(b, (dimension){s->experts, CT_ROLE_EXPERTS}, hidden);
    router.source = CT_FROM_RESIDUAL_ROWS;
    added->router = add(b, names->router, "weight", router);
    b->unit->flops += 2.0 * (double)s->experts * (double)s->hidden;
    linear_layer gate_up[] = {{names->gate, width}, {names->up, width}};
    linear_layer down = {names->down, hidden};
    add_bank(b, gate_up, 2, hidden, "gate_up_proj", names->stacked_gate_up, &added->gate_up);
    add_bank(b, &down, 1, width, "down_proj", names->stacked_down, &added->down);
    b->unit->routes = true;
}

static void add_block(const llama_shape *s, ct_plan *plan, int64_t layer, block *made) {
    CT_SCOPED char *prefix = ct_format("model.layers.%lld.", (long long)layer);
    CT_SCOPED char *name = ct_format("layer %lld", (long long)layer);
    builder b = {s, plan, ct_plan_add_unit(plan, name), prefix};
    dimension hidden = {s->hidden, CT_ROLE_HIDDEN}, ffn = {s->ffn, CT_ROLE_FFN};
    dimension heads = {s->heads * s->head_size, CT_ROLE_HEADS};
    dimension kv_heads = {s->kv_heads * s->head_size, CT_ROLE_KV_HEADS};
    linear_layer qkv[] = {{"self_attn.q_proj", heads},
                          {"self_attn.k_proj", kv_heads},
                          {"self_attn.v_proj", kv_heads}};
    linear_layer out = {"self_attn.o_proj", hidden};
    linear_layer gate_up[] = {{"mlp.gate_proj", ffn}, {"mlp.up_proj", ffn}};
    linear_layer down = {"mlp.down_proj", hidden};

    made->attention_norm = add_norm(&b, "input_layernorm", CT_FROM_RESIDUAL_ROWS);
    made->qkv = add_projection(&b, qkv, 3, hidden, s->qkv_bias);
    if (s->head_norms) {
        made->q_norm = add_norm(&b, "self_attn.q_norm", CT_FROM_HEADS);
        made->k_norm = add_norm(&b, "self_attn.k_norm", CT_FROM_HEADS);
    }
    made->out = add_projection(&b, &out, 1, heads, s->out_bias);
    made->mlp_norm = add_norm(&b, "post_attention_layernorm", CT_FROM_RESIDUAL_ROWS);
    if (s->routes[layer]) {
        add_experts(&b, &made->experts);
    } else {
        made->gate_up = add_projection(&b, gate_up, 2, hidden, s->mlp_bias);
        made->down = add_projection(&b, &down, 1, ffn, s->mlp_bias);
    }
    /* Two products in causal attention, each over half the square. */
    b.unit->flops += 2.0 * (double)heads.size * (double)plan->sequence;
    /* To put off the experts' gradients, every routed row would have to be kept. */
    b.unit->defers_weights = !s->routes[layer];
}

ct_status llama_declare(void *self, ct_plan *plan) {
    llama *model = self;
    const llama_shape *s = &model->shape;
    model->plan = plan;
    plan->hidden = s->hidden;
    plan->vocabulary = s->vocabulary;
    plan->heads = (int32_t)s->heads;
    plan->kv_heads = (int32_t)s->kv_heads;
    plan->head_size = (int32_t)s->head_size;
    plan->experts = (int32_t)s->experts;
    plan->experts_per_token = (int32_t)s->experts_per_token;
    plan->balance_coefficient = s->balance_coefficient;

    builder b = {s, plan, ct_plan_add_unit(plan, "embedding"), ""};
    ct_parameter table = matrix(&b, (dimension){s->vocabulary, CT_ROLE_VOCABULARY},
                                (dimension){s->hidden, CT_ROLE_HIDDEN});
    ct_parameter padded = table;
    padded.zero_row = s->padding_token + 1;
    ct_parameter *embedding = add(&b, "model.embed_tokens", "weight", padded);
    b.unit->defers_weights = true;

    model->blocks = ct_allocate(s->layers, sizeof *model->blocks);
    for (int64_t layer = 0; layer < s->layers; layer++)
        add_block(s, plan, layer, &model->blocks[layer]);

    b.unit = ct_plan_add_unit(plan, "head");
    b.unit->flops = 2.0 * (double)s->vocabulary * (double)s->hidden;
    model->final_norm = add_norm(&b, "model.norm", CT_FROM_RESIDUAL_ROWS);
    model->embedding = embedding;
    model->head = s->tied ? embedding : add(&b, "lm_head", "weight", table);
    if (s->tied)
        ct_plan_tie_parameter(b.unit, embedding);
    return CT_OK;
}

static void read_projection(const ct_plan *plan, projection *p) {
    for (int32_t i = 0; i <= p->last->index - p->weight->index; i++) {
        const ct_parameter *weight = plan->parameters[p->weight->index + i];
        bool bias_trains = p->bias && !plan->parameters[p->bias->index + i]->frozen;
        p->rows += weight->box.rows.count;
        p->needs_weight_part |= !weight->frozen || weight->adapted || bias_trains;
    }
}

void llama_read_local_shape(llama *model) {
    for (int64_t layer = 0; layer < model->shape.layers; layer++) {
        block *b = &model->blocks[layer];
        read_projection(model->plan, &b->qkv);
        read_projection(model->plan, &b->out);
        if (b->gate_up.weight) {
            read_projection(model->plan, &b->gate_up);
            read_projection(model->plan, &b->down);
        }
        /* Strategies need only cut the parameters that are local. */
        if (layer > 0 && !b->attention_norm->local)
            continue;
        model->q_width = b->qkv.weight->box.rows.count;
        model->kv_width = b->qkv.last->box.rows.count;
        if (b->gate_up.weight)
            model->ffn = b->gate_up.weight->box.rows.count;
    }
}
