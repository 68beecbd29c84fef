/* Chooses llama.cpp's architecture for a model, and turns config.json into its keys. */
#include "plugins/ckpt/gguf/model.h"

#include "lib/common/model_config.h"

/* A number of config.json that is copied as it is. */
typedef struct setting {
    const char *from, *to;
    gguf_value_type type;
    const char *otherwise; /* where config.json has it, if not at `from`; or NULL */
} setting;

/* put_shape adds this to config.json's keys. */
#define ROTATED "rotated dimensions"

static const setting common_settings[] = {
    {"vocab_size", "vocab_size", GGUF_U32},
    {"num_hidden_layers", "block_count", GGUF_U32},
    {"max_position_embeddings", "context_length", GGUF_U32},
    {"hidden_size", "embedding_length", GGUF_U32},
    {"intermediate_size", "feed_forward_length", GGUF_U32, "shared_expert_intermediate_size"},
    {"num_attention_heads", "attention.head_count", GGUF_U32},
    {"num_key_value_heads", "attention.head_count_kv", GGUF_U32},
    {"head_dim", "attention.key_length", GGUF_U32},
    {"head_dim", "attention.value_length", GGUF_U32},
    {ROTATED, "rope.dimension_count", GGUF_U32},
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

static const setting qwen35_moe_settings[] = {
    {"moe_intermediate_size", "expert_feed_forward_length", GGUF_U32},
    {"shared_expert_intermediate_size", "expert_shared_feed_forward_length", GGUF_U32},
    {NULL},
};

static const setting gemma3_settings[] = {
    {"rope_local_base_freq", "rope.freq_base_swa", GGUF_F32},
    {"rope_local_base_freq", "rope.local.freq_base", GGUF_F32}, /* as Ollama spells it */
    {NULL},
};

/* What only some of llama.cpp's architectures can compute. */
enum {
    BIASES = 1 << 0,
    ANY_HEAD_SIZE = 1 << 1,
    LLAMA3_ROPE = 1 << 2,
    LONGROPE = 1 << 3,
    PARTIAL_ROPE = 1 << 4,
    MLP_BIASES = 1 << 5,
    AS_LLAMA = BIASES | ANY_HEAD_SIZE | LLAMA3_ROPE | LONGROPE | MLP_BIASES,
};
static const char *const feature_names[] = {
    "attention_bias",
    "a head_dim other than hidden_size / num_attention_heads",
    "rope_type llama3",
    "rope_type longrope",
    "a partial_rotary_factor below 1",
    "mlp_bias"};

typedef struct family {
    const char *model_type, *architecture;
    int features;
    gguf_layout layout;
    const setting *settings;                        /* beyond the common ones; or NULL */
    ct_status (*describe)(const gguf_model *model); /* whatever else sets it apart; or NULL */
} family;

#define INTERLEAVED .layout.interleaves = true
#define CENTERED .layout = {.shifts_norms = true, .has_post_norms = true}

/* A model takes the first row of its type that has all its features. */
static const family families[] = {
    {"llama", "llama", AS_LLAMA, INTERLEAVED},
    {"mistral", "llama", AS_LLAMA, INTERLEAVED, .describe = gguf_check_listed_window},
    {"granite", "granite", AS_LLAMA, INTERLEAVED, .settings = granite_settings},
    {"qwen2", "qwen2", BIASES, .describe = gguf_check_listed_window},
    /* Qwen2 is a Llama with biases. */
    {"qwen2", "llama", AS_LLAMA, INTERLEAVED, .describe = gguf_check_listed_window},
    {"qwen3", "qwen3", ANY_HEAD_SIZE, .describe = gguf_check_listed_window},
    {"smollm3", "smollm3", ANY_HEAD_SIZE, INTERLEAVED, .describe = gguf_check_smollm3},
    {"phi3", "phi3", LONGROPE | PARTIAL_ROPE, .describe = gguf_check_window},
    {"gemma3_text", "gemma3", ANY_HEAD_SIZE, CENTERED, .settings = gemma3_settings,
     .describe = gguf_put_gemma3},
    {"qwen3_5_text", "qwen35", ANY_HEAD_SIZE | PARTIAL_ROPE, CENTERED, .describe = gguf_put_qwen35},

    {"mixtral", "llama", AS_LLAMA, INTERLEAVED, .describe = gguf_check_window},
    {"granitemoe", "granitemoe", AS_LLAMA, INTERLEAVED, .settings = granite_settings},
    {"qwen3_moe", "qwen3moe", ANY_HEAD_SIZE, .settings = qwen3_moe_settings,
     .describe = gguf_check_qwen3_moe},
    {"qwen3_5_moe_text", "qwen35moe", ANY_HEAD_SIZE | PARTIAL_ROPE, CENTERED,
     .settings = qwen35_moe_settings, .describe = gguf_put_qwen35},
};

static bool has_parameter(const ct_plan *plan, const char *part_of_name) {
    for (int32_t i = 0; i < plan->parameter_count; i++)
        if (strstr(plan->parameters[i]->name, part_of_name))
            return true;
    return false;
}

static int features_of(const gguf_model *model) {
    const ct_plan *plan = model->plan;
    const char *rope_type = gguf_text(gguf_rope(model), "rope_type");
    int features = 0;
    if (has_parameter(plan, ".q_proj.bias"))
        features |= BIASES;
    if (has_parameter(plan, ".up_proj.bias"))
        features |= MLP_BIASES;
    if ((int64_t)plan->heads * plan->head_size != plan->hidden)
        features |= ANY_HEAD_SIZE;
    if (!strcmp(rope_type, "llama3"))
        features |= LLAMA3_ROPE;
    if (!strcmp(rope_type, "longrope"))
        features |= LONGROPE;
    if (gguf_rotated(model) < plan->head_size)
        features |= PARTIAL_ROPE;
    return features;
}

static ct_status choose_family(const gguf_model *model, const family **chosen) {
    int needed = features_of(model);
    const family *nearest = NULL;
    for (const family *row = families; row < families + CT_COUNT(families); row++) {
        if (strcmp(row->model_type, model->type) != 0)
            continue;
        nearest = row;
        if (!(needed & ~row->features))
            break;
    }
    if (!nearest)
        return ct_fail(CT_INVALID, "there is no GGUF architecture here for model_type \"%.40s\"",
                       model->type);
    for (int i = 0; i < CT_COUNT(feature_names); i++)
        if (needed & ~nearest->features & 1 << i)
            return gguf_refuse(model, "%s", feature_names[i]);
    if (needed & BIASES && needed & ANY_HEAD_SIZE)
        return ct_fail(CT_INVALID,
                       "not every build of llama.cpp loads a model with biases on attention and %s",
                       feature_names[1]);
    *chosen = nearest;
    return CT_OK;
}

static ct_status put_settings(gguf_header *header, const json_t *config, const setting *settings) {
    for (const setting *one = settings; one && one->from; one++) {
        const json_t *given = json_object_get(config, one->from);
        if (!json_is_number(given) && one->otherwise)
            given = json_object_get(config, one->otherwise);
        if (!json_is_number(given))
            return ct_fail(CT_INVALID, "the model's config.json has no number %s", one->from);
        double value = json_number_value(given);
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

static ct_status put_shape(const gguf_model *model, const family *row) {
    gguf_header *header = &model->export->header;
    json_object_set_new(model->config, ROTATED, json_integer(gguf_rotated(model)));
    CT_TRY(put_settings(header, model->config, common_settings));
    CT_TRY(put_settings(header, model->config, row->settings));
    if (model->plan->experts) {
        gguf_put_u32(header, "expert_count", model->plan->experts);
        gguf_put_u32(header, "expert_used_count", model->plan->experts_per_token);
    }
    CT_TRY(gguf_put_rope_scaling(model));
    return row->describe ? row->describe(model) : CT_OK;
}

ct_status gguf_describe_model(gguf_export *export) {
    json_auto_t *whole = json_loads(export->save->model_config, 0, NULL);
    json_t *config = model_config_text(whole);
    gguf_model model = {export, export->save->plan, config, gguf_text(config, "model_type")};
    const family *row;
    CT_TRY(choose_family(&model, &row));
    if (config != whole)
        gguf_warn(export, "the file has only the text model of this %.40s, and no vision tower",
                  gguf_text(whole, "model_type"));
    export->layout = row->layout;
    gguf_put_string(&export->header, "general.architecture", row->architecture);
    gguf_put_string(&export->header, "general.type", "model");
    CT_SCOPED char *prefix = ct_format("%s.", row->architecture);
    export->header.prefix = prefix;
    ct_status status = put_shape(&model, row);
    export->header.prefix = NULL;
    return status;
}
