/* The model's units and parameters, under Hugging Face's names. */
#include "plugins/model/llama/llama.h"

#include <math.h>

typedef struct builder {
    llama *model;
    const llama_shape *shape;
    ct_plan *plan;
    ct_unit *unit;
    const char *prefix; /* within the model's body, as in "layers.0." */
    block *block;       /* or NULL */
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

static ct_parameter *add_named(const builder *b, const char *name, ct_parameter declared) {
    declared.size = sizeof declared;
    declared.name = name;
    return ct_plan_add_parameter(b->plan, b->unit, &declared);
}

static ct_parameter *add(const builder *b, const char *name, const char *kind,
                         ct_parameter declared) {
    CT_SCOPED char *full = ct_format("%s%s%s.%s", b->shape->body, b->prefix, name, kind);
    ct_parameter *added = add_named(b, full, declared);
    const wrapper *w = b->shape->wrapper;
    if (w && w->stored_body)
        added->stored_name = ct_format("%s%s%s.%s", w->stored_body, b->prefix, name, kind);
    return added;
}

static ct_parameter vector(dimension rows) {
    return (ct_parameter){.dimensions = 1, .rows = rows.size, .columns = 1, .row_role = rows.role};
}

static ct_parameter matrix(const builder *b, dimension rows, dimension columns) {
    return (ct_parameter){.dimensions = 2,
                          .rows = rows.size,
                          .columns = columns.size,
                          .row_role = rows.role,
                          .column_role = columns.role,
                          .deviation = (float)b->shape->deviation};
}

static dimension hidden_of(const builder *b) {
    return (dimension){b->shape->hidden, CT_ROLE_HIDDEN};
}

static const ct_parameter *list_as_small(const builder *b, const ct_parameter *p) {
    return b->block->small[b->block->small_count++] = p;
}

/* It is over the residual stream, unless `head_size` is above 0. */
static ct_parameter norm(const builder *b, int64_t head_size) {
    ct_parameter declared = vector(head_size ? (dimension){head_size, CT_ROLE_NONE} : hidden_of(b));
    declared.source = head_size ? CT_FROM_HEADS : CT_FROM_RESIDUAL_ROWS;
    declared.mean = b->shape->family->parts.centered_norms ? 0 : 1;
    return declared;
}

static void add_norm(const builder *b, norm_place place, const char *name, ct_parameter declared) {
    b->block->norms[place] = list_as_small(b, add(b, name, "weight", declared));
}

/* ---- Projections ---- */

/* Adds the layers to those that `to` has. */
static void add_weights(const builder *b, const linear_layer *linears, int count, dimension input,
                        projection *to) {
    for (int i = 0; i < count; i++) {
        ct_parameter declared = matrix(b, linears[i].output, input);
        declared.joined = to->weight != NULL;
        /* Every rank has the whole of such a layer, for its own part of some width. */
        if (linears[i].output.role == CT_ROLE_NONE)
            declared.source = CT_FROM_LOCAL_WIDTH;
        to->last = add(b, linears[i].name, "weight", declared);
        if (!to->weight)
            to->weight = to->last;
        b->unit->flops += 2.0 * (double)linears[i].output.size * (double)input.size;
    }
}

static projection add_projection(const builder *b, const linear_layer *linears, int count,
                                 dimension input, bool biased) {
    projection result = {0};
    add_weights(b, linears, count, input, &result);
    for (int i = 0; i < count && biased; i++) {
        ct_parameter declared = vector(linears[i].output);
        declared.joined = i > 0;
        const ct_parameter *bias = add(b, linears[i].name, "bias", declared);
        if (i == 0)
            result.bias = bias;
    }
    return result;
}

/* Says that files have the last `count` parameters as one tensor, which may have a second name. */
static const ct_stack *stack_last(const builder *b, int64_t count, ct_stack shape, const char *name,
                                  const char *second) {
    CT_SCOPED char *first_name = ct_format("%s%s", b->prefix, name);
    CT_SCOPED char *second_name = second ? ct_format("%s%s", b->prefix, second) : NULL;
    const ct_stack *stack =
        llama_add_stack(b->model, shape, (const char *[]){first_name, second_name, NULL});
    for (int64_t i = b->plan->parameter_count - count, row = 0; i < b->plan->parameter_count; i++) {
        ct_parameter *p = b->plan->parameters[i];
        p->stack = stack;
        p->stack_row = row;
        row += p->rows;
    }
    return stack;
}

/* Layers that files have as one. Each is a parameter, so that a strategy can split each. */
static projection add_fused(const builder *b, const char *stored, const linear_layer *linears,
                            int count) {
    projection result = add_projection(b, linears, count, hidden_of(b), false);
    ct_stack shape = {.count = 1, .required = true, .fused = true};
    for (int i = 0; i < count; i++)
        shape.rows += linears[i].output.size;
    stack_last(b, count, shape, stored, NULL);
    return result;
}

/* ---- The mixers ---- */

static void add_attention(const builder *b) {
    const llama_shape *s = b->shape;
    block_parts parts = s->family->parts;
    dimension heads = {s->heads * s->head_size, CT_ROLE_HEADS};
    dimension queries = {(parts.gated_attention ? 2 : 1) * heads.size, CT_ROLE_HEADS};
    dimension kv_heads = {s->kv_heads * s->head_size, CT_ROLE_KV_HEADS};
    linear_layer apart[] = {{"self_attn.q_proj", queries},
                            {"self_attn.k_proj", kv_heads},
                            {"self_attn.v_proj", kv_heads}};
    linear_layer fused[] = {{"self_attn.qkv_proj.q", queries},
                            {"self_attn.qkv_proj.k", kv_heads},
                            {"self_attn.qkv_proj.v", kv_heads}};
    b->block->in = parts.fused ? add_fused(b, "self_attn.qkv_proj.weight", fused, 3)
                               : add_projection(b, apart, 3, hidden_of(b), s->qkv_bias);
    if (parts.head_norms) {
        add_norm(b, Q_NORM, "self_attn.q_norm", norm(b, s->head_size));
        add_norm(b, K_NORM, "self_attn.k_norm", norm(b, s->head_size));
    }
    b->block->out =
        add_projection(b, &(linear_layer){"self_attn.o_proj", hidden_of(b)}, 1, heads, s->out_bias);
    /* Two products in causal attention, each over half the square. */
    b->unit->flops += 2.0 * (double)heads.size * (double)b->plan->sequence;
}

static void add_convolution(const builder *b, const linear_layer *qkv) {
    static const char *const names[] = {"linear_attn.conv1d.q", "linear_attn.conv1d.k",
                                        "linear_attn.conv1d.v"};
    dimension taps = {b->shape->delta.taps, CT_ROLE_TAPS};
    ct_stack shape = {.rows = 1, .required = true};
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++) {
        b->block->taps[i] =
            list_as_small(b, add(b, names[i], "weight", matrix(b, qkv[i].output, taps)));
        shape.count += qkv[i].output.size;
    }
    stack_last(b, CT_DELTA_CONVOLVED, shape, "linear_attn.conv1d.weight", NULL);
}

/* Fresh rates of decay lie between 1 and 16, evenly in their logarithm. */
static void add_decays(const builder *b, dimension heads) {
    ct_parameter bias = vector(heads), logarithm = vector(heads);
    bias.mean = 1;
    logarithm.mean = (float)(log(16) / 2);
    logarithm.deviation = (float)(log(16) / sqrt(12));
    ct_parameter *a_log = add(b, "linear_attn", "A_log", logarithm);
    a_log->uniform = true;
    b->block->a_log = list_as_small(b, a_log);
    b->block->dt_bias = list_as_small(b, add(b, "linear_attn", "dt_bias", bias));
}

static void add_delta_rule(const builder *b) {
    ct_delta_shape d = b->plan->delta = b->shape->delta;
    dimension keys = {(int64_t)d.key_heads * d.key_size, CT_ROLE_DELTA_KEYS};
    dimension values = {(int64_t)d.value_heads * d.value_size, CT_ROLE_DELTA_VALUES};
    dimension heads = {d.value_heads, CT_ROLE_DELTA_VALUES};
    linear_layer qkv[] = {{"linear_attn.in_proj_qkv.q", keys},
                          {"linear_attn.in_proj_qkv.k", keys},
                          {"linear_attn.in_proj_qkv.v", values}};
    linear_layer gates[] = {{"linear_attn.in_proj_z", values},
                            {"linear_attn.in_proj_b", heads},
                            {"linear_attn.in_proj_a", heads}};
    b->block->in = add_fused(b, "linear_attn.in_proj_qkv.weight", qkv, 3);
    add_weights(b, gates, 3, hidden_of(b), &b->block->in);
    add_convolution(b, qkv);
    add_decays(b, heads);
    ct_parameter plain_norm = norm(b, d.value_size);
    plain_norm.mean = 1;
    add_norm(b, DELTA_NORM, "linear_attn.norm", plain_norm);
    b->block->out =
        add_projection(b, &(linear_layer){"linear_attn.out_proj", hidden_of(b)}, 1, values, false);
    /* The state is read twice, and added to once. */
    b->unit->flops += 6.0 * (double)values.size * d.key_size;
    b->unit->recurs = true;
}

/* ---- The feed-forwards ---- */

static void add_mlp(const builder *b, const char *module) {
    const llama_shape *s = b->shape;
    CT_SCOPED char *prefix = ct_format("%s%s.", b->prefix, module);
    builder inside = *b;
    inside.prefix = prefix;
    dimension ffn = {s->ffn, CT_ROLE_FFN};
    linear_layer apart[] = {{"gate_proj", ffn}, {"up_proj", ffn}};
    linear_layer fused[] = {{"gate_up_proj.gate", ffn}, {"gate_up_proj.up", ffn}};
    b->block->gate_up = s->family->parts.fused
                            ? add_fused(&inside, "gate_up_proj.weight", fused, 2)
                            : add_projection(&inside, apart, 2, hidden_of(b), s->mlp_bias);
    b->block->down =
        add_projection(&inside, &(linear_layer){"down_proj", hidden_of(b)}, 1, ffn, s->mlp_bias);
}

/* Adds these matrices of each expert in turn. `loaded` and `stacked` name their stack. */
static bank add_bank(const builder *b, const linear_layer *linears, int count, dimension input,
                     const char *loaded, const char *stacked) {
    const llama_shape *s = b->shape;
    int64_t rows = linears->output.size;
    for (int32_t i = 0; i < s->experts * count; i++) {
        CT_SCOPED char *name =
            ct_format("%s.%d.%s", s->expert_names->experts, i / count, linears[i % count].name);
        ct_parameter declared = matrix(b, linears->output, input);
        declared.joined = i > 0;
        add(b, name, "weight", declared)->expert = 1 + i / count;
    }
    b->unit->flops += 2.0 * (double)(s->experts_per_token * count * rows) * (double)input.size;
    const char *module = s->expert_names->loaded_experts;
    CT_SCOPED char *in_memory = module ? ct_format("%s.%s", module, loaded) : NULL;
    ct_stack shape = {.count = s->experts, .rows = count * rows, .required = stacked != NULL};
    return (bank){.stack = stack_last(b, s->experts * count, shape, stacked ? stacked : in_memory,
                                      stacked ? in_memory : NULL)};
}

static void add_experts(const builder *b) {
    const llama_shape *s = b->shape;
    const expert_names *names = s->expert_names;
    layer_experts *added = &b->block->experts;
    dimension hidden = hidden_of(b), width = {s->expert_width, CT_ROLE_FFN};
    ct_parameter router = matrix(b, (dimension){s->experts, CT_ROLE_EXPERTS}, hidden);
    router.source = CT_FROM_RESIDUAL_ROWS;
    added->router = add(b, names->router, "weight", router);
    b->unit->flops += 2.0 * (double)s->experts * (double)s->hidden;
    linear_layer gate_up[] = {{names->gate, width}, {names->up, width}};
    linear_layer down = {names->down, hidden};
    added->gate_up = add_bank(b, gate_up, 2, hidden, "gate_up_proj", names->stacked_gate_up);
    added->down = add_bank(b, &down, 1, width, "down_proj", names->stacked_down);
    b->unit->routes = true;
    if (!s->shared_expert)
        return;
    add_mlp(b, "mlp.shared_expert");
    linear_layer gate = {"mlp.shared_expert_gate", {1, CT_ROLE_NONE}};
    b->block->shared_gate = add_projection(b, &gate, 1, hidden, false);
}

/* ---- The model ---- */

static void add_block(llama *model, ct_plan *plan, int64_t layer) {
    CT_SCOPED char *prefix = ct_format("layers.%lld.", (long long)layer);
    CT_SCOPED char *name = ct_format("layer %lld", (long long)layer);
    builder b = {model,  &model->shape,        plan, ct_plan_add_unit(plan, name),
                 prefix, &model->blocks[layer]};
    layer_setting setting = b.block->setting = model->shape.layer[layer];
    bool norms_after = model->shape.family->parts.norms_after;

    add_norm(&b, BEFORE_MIXER, "input_layernorm", norm(&b, 0));
    if (setting.recurs)
        add_delta_rule(&b);
    else
        add_attention(&b);
    add_norm(&b, norms_after ? AFTER_MIXER : BEFORE_FEED, "post_attention_layernorm", norm(&b, 0));
    if (norms_after)
        add_norm(&b, BEFORE_FEED, "pre_feedforward_layernorm", norm(&b, 0));
    if (setting.routes)
        add_experts(&b);
    else
        add_mlp(&b, "mlp");
    if (norms_after)
        add_norm(&b, AFTER_FEED, "post_feedforward_layernorm", norm(&b, 0));
    /* To put off the experts' gradients, every routed row would have to be kept. */
    b.unit->defers_weights = !setting.routes;
}

static ct_parameter *add_head(const builder *b, ct_parameter declared) {
    ct_parameter *added = add_named(b, "lm_head.weight", declared);
    const wrapper *w = b->shape->wrapper;
    if (w && w->stored_head)
        added->stored_name = ct_format("%s.weight", w->stored_head);
    return added;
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
    plan->carried = s->wrapper ? s->wrapper->carried : NULL;

    builder b = {model, s, plan, ct_plan_add_unit(plan, "embedding"), ""};
    ct_parameter table = matrix(&b, (dimension){s->vocabulary, CT_ROLE_VOCABULARY}, hidden_of(&b));
    ct_parameter padded = table;
    padded.zero_row = s->padding_token + 1;
    ct_parameter *embedding = add(&b, "embed_tokens", "weight", padded);
    b.unit->defers_weights = true;

    model->blocks = ct_allocate(s->layers, sizeof *model->blocks);
    for (int64_t layer = 0; layer < s->layers; layer++)
        add_block(model, plan, layer);

    b.unit = ct_plan_add_unit(plan, "head");
    b.unit->flops = 2.0 * (double)s->vocabulary * (double)s->hidden;
    model->final_norm = add(&b, "norm", "weight", norm(&b, 0));
    model->embedding = embedding;
    model->head = s->tied ? embedding : add_head(&b, table);
    if (s->tied)
        ct_plan_tie_parameter(b.unit, embedding);
    return CT_OK;
}
