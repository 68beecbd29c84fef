/* Chooses llama.cpp's architecture for a model, and turns config.json into its keys. The model
 * plugin has already written every default into that JSON. */
#include "plugins/ckpt/gguf/gguf.h"

#include <math.h>

/* A number of config.json that is copied as it is. */
typedef struct setting {
    const char *from, *to;
    gguf_value_type type;
} setting;

static const setting common_settings[] = {
    {"vocab_size", "vocab_size", GGUF_U32},
    {"num_hidden_layers", "block_count", GGUF_U32},
    {"max_position_embeddings", "context_length", GGUF_U32},
    {"hidden_size", "embedding_length", GGUF_U32},
    {"intermediate_size", "feed_forward_length", GGUF_U32},
    {"num_attention_heads", "attention.head_count", GGUF_U32},
    {"num_key_value_heads", "attention.head_count_kv", GGUF_U32},
    {"head_dim", "attention.key_length", GGUF_U32},
    {"head_dim", "attention.value_length", GGUF_U32},
    {"head_dim", "rope.dimension_count", GGUF_U32},
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", GGUF_F32},
    {"rope_theta", "rope.freq_base", GGUF_F32},
    {NULL},
};

static const setting granite_settings[] = {
    {"attention_multiplier", "attention.scale", GGUF_F32},
    {"embedding_multiplier", "embedding_scale", GGUF_F32},
    {"residual_multiplier", "residual_scale", GGUF_F32},
    {"logits_scaling", "logit_scale", GGUF_F32},
    {NULL},
};

static const setting qwen3_moe_settings[] = {
    {"moe_intermediate_size", "expert_feed_forward_length", GGUF_U32},
    {NULL},
};

/* What only some of llama.cpp's architectures can compute. */
enum { BIASES = 1 << 0, ANY_HEAD_SIZE = 1 << 1, ROPE_FACTORS = 1 << 2 };
enum { ALL_FEATURES = BIASES | ANY_HEAD_SIZE | ROPE_FACTORS };
static const char *const feature_names[] = {
    "attention_bias", "a head_dim other than hidden_size / num_attention_heads",
    "rope_type llama3"};

typedef struct family {
    const char *model_type, *architecture;
    int features;
    bool interleaves;
    const setting *settings; /* beyond the common ones; or NULL */
} family;

/* A model takes the first row of its type that has all its features. */
static const family families[] = {
    {"llama", "llama", ALL_FEATURES, .interleaves = true},
    {"mistral", "llama", ALL_FEATURES, .interleaves = true},
    {"granite", "granite", ALL_FEATURES, .interleaves = true, .settings = granite_settings},
    {"qwen2", "qwen2", BIASES},
    {"qwen2", "llama", ALL_FEATURES, .interleaves = true}, /* Qwen2 is a Llama with biases */
    {"qwen3", "qwen3", ANY_HEAD_SIZE},
    {"mixtral", "llama", ALL_FEATURES, .interleaves = true},
    {"granitemoe", "granitemoe", ALL_FEATURES, .interleaves = true, .settings = granite_settings},
    {"qwen3_moe", "qwen3moe", ANY_HEAD_SIZE, .settings = qwen3_moe_settings},
};

static double number_of(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static const char *text_of(const json_t *object, const char *key, const char *fallback) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

static const json_t *rope_of(const json_t *config) {
    return json_object_get(config, "rope_parameters");
}

static int features_of(const ct_plan *plan, const json_t *config) {
    int features = 0;
    if (ct_plan_find(plan, "model.layers.0.self_attn.q_proj.bias"))
        features |= BIASES;
    if ((int64_t)plan->heads * plan->head_size != plan->hidden)
        features |= ANY_HEAD_SIZE;
    if (!strcmp(text_of(rope_of(config), "rope_type", ""), "llama3"))
        features |= ROPE_FACTORS;
    return features;
}

static ct_status choose_family(const ct_plan *plan, const json_t *config, const family **chosen) {
    const char *type = text_of(config, "model_type", "");
    int needed = features_of(plan, config);
    const family *nearest = NULL;
    for (const family *row = families; row < families + CT_COUNT(families); row++) {
        if (strcmp(row->model_type, type) != 0)
            continue;
        nearest = row;
        if (!(needed & ~row->features))
            break;
    }
    if (!nearest)
        return ct_fail(CT_INVALID, "there is no GGUF architecture here for model_type \"%.40s\"",
                       type);
    for (int i = 0; i < CT_COUNT(feature_names); i++)
        if (needed & ~nearest->features & 1 << i)
            return ct_fail(CT_INVALID, "llama.cpp cannot run a %s model with %s", type,
                           feature_names[i]);
    if (needed & BIASES && needed & ANY_HEAD_SIZE)
        return ct_fail(CT_INVALID,
                       "not every build of llama.cpp loads a model with biases on attention and %s",
                       feature_names[1]);
    *chosen = nearest;
    return CT_OK;
}

static bool has_sliding_layer(const json_t *config) {
    const json_t *layers = json_object_get(config, "layer_types");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *type = json_string_value(json_array_get(layers, i));
        if (type && !strcmp(type, "sliding_attention"))
            return true;
    }
    return !layers && !strcmp(text_of(config, "model_type", ""), "mistral");
}

/* Where experts have a window, every layer has it. */
static bool has_window(const ct_plan *plan, const json_t *config) {
    const char *type = text_of(config, "model_type", "");
    if (!plan->experts)
        return has_sliding_layer(config);
    return !strcmp(type, "mixtral") ||
           (!strcmp(type, "qwen3_moe") &&
            json_is_true(json_object_get(config, "use_sliding_window")));
}

/* None of these architectures has a window, which is harmless only while it hides nothing. */
static ct_status check_window(const ct_plan *plan, const json_t *config) {
    double window = number_of(config, "sliding_window");
    double context = number_of(config, "max_position_embeddings");
    if (window > 0 && window < context && has_window(plan, config))
        return ct_fail(CT_INVALID,
                       "llama.cpp would ignore sliding_window = %.0f, and be wrong from there up "
                       "to the model's %.0f positions (to serve no more than the window, set "
                       "max_position_embeddings = %.0f in [model])",
                       window, context, window);
    return CT_OK;
}

static ct_status check_experts(const ct_plan *plan, const json_t *config) {
    if (strcmp(text_of(config, "model_type", ""), "qwen3_moe") != 0)
        return CT_OK;
    if (!json_is_true(json_object_get(config, "norm_topk_prob")))
        return ct_fail(CT_INVALID,
                       "llama.cpp cannot run a qwen3_moe model with norm_topk_prob = false");
    for (int32_t u = 1; u < plan->unit_count - 1; u++)
        if (!plan->units[u]->routes)
            return ct_fail(
                CT_INVALID,
                "llama.cpp cannot run a qwen3_moe model with a dense layer, as its %s is",
                plan->units[u]->name);
    return CT_OK;
}

static ct_status put_settings(gguf_header *header, const json_t *config, const setting *settings) {
    for (const setting *one = settings; one && one->from; one++) {
        if (!json_is_number(json_object_get(config, one->from)))
            return ct_fail(CT_INVALID, "the model's config.json has no number %s", one->from);
        double value = number_of(config, one->from);
        if (one->type == GGUF_U32 && value > INT32_MAX)
            return ct_fail(CT_INVALID, "%s = %.0f is over llama.cpp's limit of %d", one->from,
                           value, INT32_MAX);
        if (one->type == GGUF_U32)
            gguf_put_u32(header, one->to, (int64_t)value);
        else
            gguf_put_f32(header, one->to, value);
    }
    return CT_OK;
}

/* Llama 3 slows a pair by `factor` if it turns fewer than `low` times over the original context,
 * keeps its speed if it turns more than `high` times, and blends the two speeds in between. */
static float *llama3_factors(const json_t *rope, int32_t head_size) {
    double low = number_of(rope, "low_freq_factor"), high = number_of(rope, "high_freq_factor");
    float *factors = ct_allocate(head_size / 2, sizeof *factors);
    for (int32_t pair = 0; pair < head_size / 2; pair++) {
        double frequency = pow(number_of(rope, "rope_theta"), -2.0 * pair / head_size);
        double turns = number_of(rope, "original_max_position_embeddings") * frequency / (2 * M_PI);
        double kept = fmax(0, fmin(1, (turns - low) / (high - low)));
        factors[pair] = (float)(1 / (kept + (1 - kept) / number_of(rope, "factor")));
    }
    return factors;
}

static ct_status put_rope_scaling(gguf_export *export, const json_t *rope) {
    const char *type = text_of(rope, "rope_type", "default");
    if (!strcmp(type, "linear")) {
        gguf_put_string(&export->header, "rope.scaling.type", "linear");
        gguf_put_f32(&export->header, "rope.scaling.factor", number_of(rope, "factor"));
    } else if (!strcmp(type, "llama3")) {
        export->rope_factors = llama3_factors(rope, export->save->plan->head_size);
    } else if (strcmp(type, "default") != 0) {
        return ct_fail(CT_INVALID, "rope_type \"%.40s\" has no GGUF keys here", type);
    }
    return CT_OK;
}

static ct_status put_shape(gguf_export *export, const json_t *config, const family *row) {
    CT_TRY(put_settings(&export->header, config, common_settings));
    CT_TRY(put_settings(&export->header, config, row->settings));
    const ct_plan *plan = export->save->plan;
    if (plan->experts) {
        gguf_put_u32(&export->header, "expert_count", plan->experts);
        gguf_put_u32(&export->header, "expert_used_count", plan->experts_per_token);
    }
    return put_rope_scaling(export, rope_of(config));
}

ct_status gguf_describe_model(gguf_export *export) {
    json_auto_t *config = json_loads(export->save->model_config, 0, NULL);
    const family *row;
    CT_TRY(choose_family(export->save->plan, config, &row));
    CT_TRY(check_window(export->save->plan, config));
    CT_TRY(check_experts(export->save->plan, config));
    export->interleaves = row->interleaves;
    gguf_put_string(&export->header, "general.architecture", row->architecture);
    gguf_put_string(&export->header, "general.type", "model");
    CT_SCOPED char *prefix = ct_format("%s.", row->architecture);
    export->header.prefix = prefix;
    ct_status status = put_shape(export, config, row);
    export->header.prefix = NULL;
    return status;
}
