/* The keys of config.json that describe a mixture of experts. */
#include "plugins/model/llama/reader.h"

#include <math.h>

static const expert_names names[] = {
    [LIKE_MIXTRAL] = {"block_sparse_moe.gate", "block_sparse_moe.experts", "w1", "w3", "w2",
                      .loaded_router = "mlp.gate", .loaded_experts = "mlp.experts"},
    [LIKE_QWEN] = {"mlp.gate", "mlp.experts", "gate_proj", "up_proj", "down_proj",
                   .loaded_experts = "mlp.experts"},
    [LIKE_GRANITE] = {"block_sparse_moe.router.layer", "block_sparse_moe.experts", "gate_proj",
                      "up_proj", "down_proj", .loaded_router = "block_sparse_moe.router",
                      .loaded_experts = "block_sparse_moe.experts",
                      .stacked_gate_up = "block_sparse_moe.input_linear.weight",
                      .stacked_down = "block_sparse_moe.output_linear.weight"},
    [LIKE_QWEN3_5] = {"mlp.gate", "mlp.experts", "gate_proj", "up_proj", "down_proj",
                      .stacked_gate_up = "mlp.experts.gate_up_proj",
                      .stacked_down = "mlp.experts.down_proj"},
};

static void refuse_experts(reader *r) {
    static const char *const in_files[] = {"num_local_experts", "num_experts"};
    static const char *const in_ini[] = {"num_experts_per_tok",  "moe_intermediate_size",
                                         "norm_topk_prob",       "decoder_sparse_step",
                                         "router_aux_loss_coef", "mlp_only_layers"};
    static const char reason[] = "is not implemented in this model_type (mixtral, qwen3_moe, "
                                 "granitemoe and qwen3_5_moe_text have experts)";
    for (int i = 0; i < CT_COUNT(in_files); i++)
        if (config_has(r, in_files[i]))
            config_refuse(r, in_files[i], reason);
    for (int i = 0; i < CT_COUNT(in_ini); i++)
        if (ct_option_given(r->options, in_ini[i]))
            config_refuse(r, in_ini[i], reason);
}

/* The keys with which other families route, and the value of each that changes nothing. */
static void refuse_other_routing(reader *r) {
    static const struct {
        const char *key;
        double neutral;
    } numbers[] = {{"router_jitter_noise", 0},  {"input_jitter_noise", 0},
                   {"router_z_loss_coef", 0},   {"shared_intermediate_size", 0},
                   {"n_shared_experts", 0},     {"n_group", 1},
                   {"routed_scaling_factor", 1}};
    for (int i = 0; i < CT_COUNT(numbers); i++) {
        CT_SCOPED char *reason = ct_format("is not implemented (only %g is)", numbers[i].neutral);
        config_refuse_unless(r, numbers[i].key, numbers[i].neutral, reason);
    }
    if (r->family->mixture == LIKE_QWEN3_5)
        config_refuse_unless(r, "norm_topk_prob", true,
                             "is not implemented in this model_type (only true is)");
    else
        config_refuse_unless(r, "shared_expert_intermediate_size", 0,
                             "is not implemented in this model_type (only 0 is)");
    config_refuse_unless_text(r, "scoring_func", "softmax", NULL);
    config_refuse_unless_text(r, "topk_method", "greedy", NULL);
}

/* The count has two spellings. Older releases of transformers read only their family's own. */
static int64_t read_count(reader *r, bool qwen, double fallback) {
    const char *own = qwen ? "num_experts" : "num_local_experts";
    const char *other = qwen ? "num_local_experts" : "num_experts";
    bool overridden = ct_option_given(r->options, own) != ct_option_given(r->options, other);
    if (config_has(r, other) && !(overridden && ct_option_given(r->options, own))) {
        double count = config_number(r, other, NAN);
        if (!overridden && config_has(r, own) && config_number(r, own, NAN) != count)
            config_refuse(r, other, qwen ? "is not num_experts" : "is not num_local_experts");
        json_object_set(r->top, own, json_object_get(r->top, other));
    }
    json_object_del(r->top, other);
    return (int64_t)config_deciding(r, own, fallback);
}

static void read_dense_layers(reader *r, llama_shape *s) {
    const json_t *dense = config_list(r, "mlp_only_layers");
    bool is_list = !dense || json_is_array(dense);
    for (size_t i = 0; i < json_array_size(dense); i++) {
        const json_t *layer = json_array_get(dense, i);
        is_list &= json_is_integer(layer) && json_integer_value(layer) >= 0;
        if (is_list && json_integer_value(layer) < s->layers)
            s->layer[json_integer_value(layer)].routes = false;
    }
    if (!is_list)
        config_refuse(r, "mlp_only_layers", "is not a list of layers' numbers");
}

static void read_routing_layers(reader *r, mixture kind, llama_shape *s) {
    int64_t step = (int64_t)config_family_key(r, kind == LIKE_QWEN, "decoder_sparse_step", 1, 1);
    for (int64_t i = 0; i < s->layers; i++)
        s->layer[i].routes = (i + 1) % step == 0;
    if (kind == LIKE_QWEN)
        read_dense_layers(r, s);
    else
        config_refuse_in_ini(r, "mlp_only_layers");
    bool any = false;
    for (int64_t i = 0; i < s->layers; i++) {
        any |= s->layer[i].routes;
        if (!s->layer[i].routes)
            fprintf(r->identity, "mlp %lld = dense\n", (long long)i);
    }
    if (!any)
        s->experts = s->experts_per_token = 0;
}

void read_mixture(reader *r, llama_shape *s) {
    mixture kind = r->family->mixture;
    if (kind == DENSE) {
        refuse_experts(r);
        return;
    }
    bool qwen = kind == LIKE_QWEN || kind == LIKE_QWEN3_5;
    refuse_other_routing(r);
    s->expert_names = &names[kind];
    s->experts = read_count(r, qwen, s->shared_expert ? 256 : qwen ? 128 : 8);
    s->experts_per_token = (int64_t)config_deciding(r, "num_experts_per_tok", qwen ? 8 : 2);
    if (s->experts_per_token > s->experts) {
        CT_SCOPED char *reason = ct_format("is more than the %lld experts", (long long)s->experts);
        config_refuse(r, "num_experts_per_tok", reason);
    }
    s->expert_width = (int64_t)config_family_key(r, qwen, "moe_intermediate_size",
                                                 s->shared_expert ? 512 : 768, (double)s->ffn);
    s->normalizes_shares = config_family_key(r, kind == LIKE_QWEN, "norm_topk_prob", 0, 1) != 0;
    s->balance_coefficient = config_number(r, "router_aux_loss_coef", 0.001);
    read_routing_layers(r, kind, s);
}
