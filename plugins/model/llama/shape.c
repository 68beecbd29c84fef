/* Reads a config.json as transformers does, with each family's defaults. The INI's keys are written
 * into the JSON first, and the defaults as they are used, so what is saved says everything. */
#include "plugins/model/llama/reader.h"

#include "lib/common/python_json.h"

#include <math.h>
#include <string.h>

typedef struct family {
    const char *name, *architecture;
    int64_t kv_heads, head_size, positions; /* defaults; 0 follows from the other keys */
    bool attention_bias_key, mlp_bias_key, qkv_bias, head_norms, multipliers;
    bool heads_divide_hidden; /* transformers demands it, whatever head_dim is */
    /* Mistral's layers may be exceptions; Qwen's windows are behind use_sliding_window. */
    enum { NO_WINDOW, MISTRAL_LAYERS, QWEN_LAYERS, EVERY_LAYER_IF_GIVEN, EVERY_LAYER_IF_ON } window;
    mixture mixture;
    double epsilon, theta; /* defaults, if not Llama's */
} family;

static const family families[] = {
    {"llama", "LlamaForCausalLM", 0, 0, 2048, .attention_bias_key = true, .mlp_bias_key = true,
     .heads_divide_hidden = true},
    {"mistral", "MistralForCausalLM", 8, 0, 131072, .window = MISTRAL_LAYERS},
    {"granite", "GraniteForCausalLM", 0, 0, 2048, true, true, .multipliers = true},
    {"qwen2", "Qwen2ForCausalLM", 32, 0, 32768, .qkv_bias = true, .window = QWEN_LAYERS},
    {"qwen3", "Qwen3ForCausalLM", 32, 128, 32768, true, .head_norms = true, .window = QWEN_LAYERS},
    {"mixtral", "MixtralForCausalLM", 8, 0, 131072, .window = EVERY_LAYER_IF_GIVEN,
     .mixture = LIKE_MIXTRAL, .epsilon = 1e-5, .theta = 1e6},
    {"qwen3_moe", "Qwen3MoeForCausalLM", 4, 0, 32768, true, .head_norms = true,
     .window = EVERY_LAYER_IF_ON, .mixture = LIKE_QWEN},
    {"granitemoe", "GraniteMoeForCausalLM", 0, 0, 2048, true, .multipliers = true,
     .mixture = LIKE_GRANITE},
};

/* Gathers RoPE's keys, under their old or new names, in one object. */
static void gather_rope(reader *r) {
    json_t *old = json_object_get(r->top, "rope_scaling");
    json_t *given = json_object_size(old) ? old : json_object_get(r->top, "rope_parameters");
    r->rope = json_is_object(given) ? json_deep_copy(given) : json_object();
    if (!config_has(r, "rope_theta") && json_object_get(r->top, "rope_theta"))
        json_object_set(r->rope, "rope_theta", json_object_get(r->top, "rope_theta"));
    json_t *type = json_object_get(r->rope, "type");
    if (!config_has(r, "rope_type"))
        json_object_set_new(r->rope, "rope_type",
                            type ? json_incref(type) : json_string("default"));
    json_object_del(r->rope, "type");
    json_t *partial = json_object_get(r->rope, "partial_rotary_factor");
    if (partial)
        json_object_set(r->top, "partial_rotary_factor", partial);
}

static void apply_overrides(reader *r) {
    for (const ct_option *option = llama_options; option->name; option++) {
        const char *key = option->name;
        if (!ct_option_given(r->options, key))
            continue;
        json_object_set_new(
            config_home_of(r, key), key,
            option->type == CT_OPTION_BOOL   ? json_boolean(ct_option_bool(r->options, key))
            : option->type == CT_OPTION_INT  ? json_integer(ct_option_int(r->options, key))
            : option->type == CT_OPTION_REAL ? json_real(ct_option_real(r->options, key))
                                             : json_string(ct_option_text(r->options, key)));
    }
}

static const family *read_family(reader *r) {
    if (!config_has(r, "model_type"))
        json_object_set_new(r->top, "model_type", json_string("llama"));
    for (const family *f = families; f < families + CT_COUNT(families); f++)
        if (config_text_is(r, "model_type", f->name)) {
            fprintf(r->identity, "model_type = %s\n", f->name);
            json_object_set_new(r->top, "architectures", json_pack("[s]", f->architecture));
            return f;
        }
    config_refuse(r, "model_type",
                  "is not implemented (llama, mistral, granite, qwen2, qwen3, mixtral, qwen3_moe "
                  "and granitemoe are)");
    return families;
}

static void refuse_other_maths(reader *r) {
    static const char *const absent[] = {"quantization_config", "attn_logit_softcapping",
                                         "final_logit_softcapping", "no_rope_layers"};
    for (int i = 0; i < CT_COUNT(absent); i++)
        if (config_has(r, absent[i]))
            config_refuse(r, absent[i], "is not implemented");
    if (config_has(r, "hidden_act") && !config_text_is(r, "hidden_act", "silu") &&
        !config_text_is(r, "hidden_act", "swish"))
        config_refuse(r, "hidden_act", "is not implemented (only silu is)");
    if (config_number(r, "attention_dropout", 0) != 0)
        config_refuse(r, "attention_dropout",
                      "is not implemented (set attention_dropout = 0 in [model])");
    if (config_has(r, "partial_rotary_factor") && config_number(r, "partial_rotary_factor", 1) != 1)
        config_refuse(r, "partial_rotary_factor", "is not implemented (only 1 is)");
    if (config_has(r, "rope_interleaved") && config_number(r, "rope_interleaved", 0) != 0)
        config_refuse(r, "rope_interleaved", "is not implemented");
    if (config_has(r, "is_causal") && !json_is_true(json_object_get(r->top, "is_causal")))
        config_refuse(
            r, "is_causal",
            "is not implemented (remove the key to train, or resume, with causal attention)");
    if (json_object_size(json_object_get(r->top, "per_layer_config")))
        config_refuse(
            r, "per_layer_config",
            "is not implemented (remove the key to train, or resume, with all layers alike)");
    if (json_object_get(r->rope, "full_attention") || json_object_get(r->rope, "sliding_attention"))
        config_refuse(
            r, "rope_parameters",
            "is not implemented (all layers share one RoPE; remove its full_attention and "
            "sliding_attention)");
}

static void read_sizes(reader *r, const family *f, llama_shape *s) {
    s->vocabulary = (int64_t)config_deciding(r, "vocab_size", NAN);
    s->hidden = (int64_t)config_deciding(r, "hidden_size", NAN);
    s->ffn = (int64_t)config_deciding(r, "intermediate_size", NAN);
    s->layers = (int64_t)config_deciding(r, "num_hidden_layers", NAN);
    s->heads = (int64_t)config_deciding(r, "num_attention_heads", NAN);
    bool by_family = f->kv_heads && !json_object_get(r->top, "num_key_value_heads");
    s->kv_heads = (int64_t)config_deciding(r, "num_key_value_heads",
                                           (double)(by_family ? f->kv_heads : s->heads));
    if (s->heads % s->kv_heads) {
        CT_SCOPED char *reason = ct_format("(%lld) does not divide the %lld attention heads",
                                           (long long)s->kv_heads, (long long)s->heads);
        config_refuse(r, "num_key_value_heads", reason);
    }
    if (!config_has(r, "head_dim") && !f->head_size && s->hidden % s->heads)
        config_refuse(r, "num_attention_heads", "does not divide hidden_size");
    s->refused_by_transformers = f->heads_divide_hidden && s->hidden % s->heads;
    int64_t head_size = f->head_size ? f->head_size : s->hidden / s->heads;
    s->head_size = (int64_t)config_deciding(r, "head_dim", (double)head_size);
    if (s->head_size % 2)
        config_refuse(r, "head_dim", "is odd (by default it is hidden_size / num_attention_heads)");
    s->positions = (int64_t)config_number(r, "max_position_embeddings", (double)f->positions);
    s->padding_token = -1;
    if (config_has(r, "pad_token_id")) {
        int64_t token = (int64_t)config_number(r, "pad_token_id", 0);
        s->padding_token = token < 0 ? token + s->vocabulary : token;
        if (s->padding_token < 0 || s->padding_token >= s->vocabulary)
            config_refuse(r, "pad_token_id", "is outside the vocabulary");
    }
}

static void read_features(reader *r, const family *f, llama_shape *s) {
    s->tied = config_deciding(r, "tie_word_embeddings", 0) != 0;
    s->epsilon = config_deciding(r, "rms_norm_eps", f->epsilon ? f->epsilon : 1e-6);
    s->deviation = config_number(r, "initializer_range", 0.02);
    s->out_bias = config_family_key(r, f->attention_bias_key, "attention_bias", 0, 0) != 0;
    s->qkv_bias = s->out_bias || f->qkv_bias;
    s->mlp_bias = config_family_key(r, f->mlp_bias_key, "mlp_bias", 0, 0) != 0;
    s->head_norms = f->head_norms;
    s->embedding_scale = config_family_key(r, f->multipliers, "embedding_multiplier", 1, 1);
    s->residual_scale = config_family_key(r, f->multipliers, "residual_multiplier", 1, 1);
    s->logit_divisor = config_family_key(r, f->multipliers, "logits_scaling", 1, 1);
    s->attention_scale = config_family_key(r, f->multipliers, "attention_multiplier", 1,
                                           1 / sqrt((double)s->head_size));
}

/* Keeps the layers' types in step with their number. `given` may be NULL, and a layer that it does
 * not list has a window from layer `first` on. */
static void read_layer_types(reader *r, const json_t *given, int64_t first, llama_shape *s) {
    json_t *types = json_array();
    for (int64_t i = 0; i < s->layers; i++) {
        const char *type = json_string_value(json_array_get(given, i));
        bool sliding = type ? !strcmp(type, "sliding_attention") : i >= first;
        if (type && !sliding && strcmp(type, "full_attention") != 0)
            config_refuse(r, "layer_types", "has a kind of layer that is not implemented");
        s->windowed[i] = sliding && s->window;
        json_array_append_new(types,
                              json_string(s->windowed[i] ? "sliding_attention" : "full_attention"));
    }
    json_object_set_new(r->top, "layer_types", types);
}

static void read_some_windows(reader *r, llama_shape *s) {
    bool overridden = ct_option_given(r->options, "use_sliding_window") ||
                      ct_option_given(r->options, "max_window_layers");
    const json_t *given = overridden ? NULL : json_object_get(r->top, "layer_types");
    read_layer_types(r, given, (int64_t)config_number(r, "max_window_layers", 28), s);
    for (int64_t i = 0; i < s->layers; i++)
        if (s->windowed[i])
            fprintf(r->identity, "layer %lld = sliding_attention\n", (long long)i);
}

/* transformers loads a Mistral that has layer_types as Ministral. */
static void read_window_exceptions(reader *r, llama_shape *s) {
    const json_t *given = json_object_get(r->top, "layer_types");
    if (given)
        read_layer_types(r, given, 0, s);
    int64_t count = 0;
    for (int64_t i = 0; s->window && i < s->layers; i++)
        if (!s->windowed[i])
            fprintf(r->identity, "%s%lld",
                    count++ ? ", " : LLAMA_WINDOW_EXCEPTIONS " = full_attention in layer ",
                    (long long)i);
    if (count)
        fputc('\n', r->identity);
}

static void read_window(reader *r, const family *f, llama_shape *s) {
    bool null = json_is_null(json_object_get(r->top, "sliding_window"));
    bool has_switch = f->window == QWEN_LAYERS || f->window == EVERY_LAYER_IF_ON;
    bool on = f->window == MISTRAL_LAYERS ||
              (f->window == EVERY_LAYER_IF_GIVEN && config_has(r, "sliding_window")) ||
              (has_switch && config_number(r, "use_sliding_window", 0) != 0);
    s->window = null ? 0
                     : (int64_t)(on ? config_number(r, "sliding_window", 4096)
                                    : config_family_key(r, false, "sliding_window", 0, 0));
    if (s->window)
        fprintf(r->identity, "sliding_window = %lld\n", (long long)s->window);
    if (on && !s->window)
        json_object_set_new(r->top, "sliding_window", json_null());
    memset(s->windowed, s->window != 0, sizeof s->windowed);
    if (f->window == QWEN_LAYERS)
        read_some_windows(r, s);
    else if (f->window == MISTRAL_LAYERS)
        read_window_exceptions(r, s);
}

/* transformers prefers this key at the top level to RoPE's own, so the two are kept equal. */
static double read_original_context(reader *r, const llama_shape *s) {
    static const char key[] = "original_max_position_embeddings";
    json_t *outer = json_object_get(r->top, key);
    if (outer && !json_is_null(outer) && !ct_option_given(r->options, key))
        json_object_set(r->rope, key, outer);
    double context = config_deciding(r, key, (double)s->positions);
    if (outer)
        json_object_set(r->top, key, json_object_get(r->rope, key));
    return context;
}

static void read_rope(reader *r, const family *f, llama_shape *s) {
    bool linear = config_text_is(r, "rope_type", "linear"),
         llama3 = config_text_is(r, "rope_type", "llama3");
    if (!linear && !llama3 && !config_text_is(r, "rope_type", "default"))
        config_refuse(r, "rope_type", "is not implemented (default, linear and llama3 are)");
    double theta = config_deciding(r, "rope_theta", f->theta ? f->theta : 10000);
    double factor = config_family_key(r, linear || llama3, "factor", NAN, 1);
    double low = llama3 ? config_deciding(r, "low_freq_factor", NAN) : 0;
    double high = llama3 ? config_deciding(r, "high_freq_factor", NAN) : 1;
    double context = llama3 ? read_original_context(r, s) : 0;
    if (high <= low)
        config_refuse(r, "high_freq_factor", "is not above low_freq_factor");
    for (int64_t i = 0; 2 * i < s->head_size; i++) {
        double frequency = pow(theta, -2.0 * (double)i / (double)s->head_size);
        double kept = fmax(0, fmin(1, (context * frequency / (2 * M_PI) - low) / (high - low)));
        s->frequencies[i] = frequency * (kept + (1 - kept) / factor);
    }
    /* transformers 5 reads the first spelling, and older readers the others. */
    json_object_set(r->top, "rope_parameters", r->rope);
    json_object_set_new(r->top, "rope_theta", json_real(theta));
    json_t *scaling = linear || llama3 ? json_copy(r->rope) : json_null();
    json_object_del(scaling, "rope_theta");
    json_object_set_new(r->top, "rope_scaling", scaling);
}

ct_status llama_shape_read(const ct_options *options, const char *config, const char *origin,
                           llama_shape *shape) {
    json_error_t error;
    CT_SCOPED char *standard = python_json_standardize(config ? config : "{}");
    reader r = {options, config ? origin : NULL, json_loads(standard, 0, &error)};
    if (!json_is_object(r.top)) {
        ct_error_set("%s:%d: %s", origin, r.top ? 1 : error.line,
                     r.top ? "this is not a JSON object" : error.text);
        json_decref(r.top);
        return CT_INVALID;
    }
    size_t length;
    r.identity = open_memstream(&shape->identity, &length);
    json_object_del(r.top, "transformers_weights"); /* it names a file that no save has */
    gather_rope(&r);
    bool file_unties = config && !json_is_true(json_object_get(r.top, "tie_word_embeddings"));
    apply_overrides(&r);
    const family *f = read_family(&r);
    refuse_other_maths(&r);
    read_sizes(&r, f, shape);
    read_features(&r, f, shape);
    shape->drops_head = shape->tied && file_unties;
    read_window(&r, f, shape);
    read_rope(&r, f, shape);
    read_mixture(&r, f->mixture, shape);
    fclose(r.identity);
    shape->config = json_dumps(r.top, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    json_decref(r.rope);
    json_decref(r.top);
    return r.status;
}
