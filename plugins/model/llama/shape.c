/* Reads a config.json as transformers does, with each family's defaults. The INI's keys are written
 * into the JSON first, and the defaults as they are used, so what is saved says everything. */
#include "plugins/model/llama/shape.h"

#include "lib/common/python_json.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct family {
    const char *name, *architecture;
    int64_t kv_heads, head_size, positions; /* defaults; 0 follows from the other keys */
    bool attention_bias_key, mlp_bias_key, qkv_bias, head_norms, multipliers;
    bool heads_divide_hidden; /* transformers demands it, whatever head_dim is */
    enum { NO_WINDOW, EVERY_LAYER, SOME_LAYERS } window;
} family;

static const family families[] = {
    {"llama", "LlamaForCausalLM", 0, 0, 2048, .attention_bias_key = true, .mlp_bias_key = true,
     .heads_divide_hidden = true},
    {"mistral", "MistralForCausalLM", 8, 0, 131072, .window = EVERY_LAYER},
    {"granite", "GraniteForCausalLM", 0, 0, 2048, true, true, .multipliers = true},
    {"qwen2", "Qwen2ForCausalLM", 32, 0, 32768, .qkv_bias = true, .window = SOME_LAYERS},
    {"qwen3", "Qwen3ForCausalLM", 32, 128, 32768, true, .head_norms = true, .window = SOME_LAYERS},
};

static const char *const rope_keys[] = {"rope_theta",       "rope_type",
                                        "factor",           "low_freq_factor",
                                        "high_freq_factor", "original_max_position_embeddings"};

/* The first failure sticks, so that reading can go on in a straight line. */
typedef struct reader {
    const ct_options *options;
    const char *origin;
    json_t *top, *rope;
    FILE *identity;
    ct_status status;
} reader;

bool llama_is_rope_key(const char *key) {
    for (int i = 0; i < CT_COUNT(rope_keys); i++)
        if (!strcmp(key, rope_keys[i]))
            return true;
    return false;
}

static json_t *home_of(const reader *r, const char *key) {
    return llama_is_rope_key(key) ? r->rope : r->top;
}

static const ct_option *option_of(const char *key) {
    const ct_option *option = llama_options;
    while (option->name && strcmp(option->name, key) != 0)
        option++;
    return option;
}

static void refuse(reader *r, const char *key, const char *reason) {
    if (r->status != CT_OK)
        return;
    const json_t *value = json_object_get(home_of(r, key), key);
    CT_SCOPED char *shown = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) : NULL;
    if (option_of(key)->name && (!r->origin || ct_option_given(r->options, key)))
        r->status = ct_option_fail(r->options, key, "%s", reason);
    else
        r->status = ct_fail(CT_INVALID, "%s: %s%s%.80s %s", r->origin, key, shown ? " = " : "",
                            shown ? shown : "", reason);
}

/* A number or a flag. A `fallback` of NAN makes it required. */
static double number(reader *r, const char *key, double fallback) {
    const ct_option *option = option_of(key);
    const json_t *value = json_object_get(home_of(r, key), key);
    bool flag = option->type == CT_OPTION_BOOL, whole = option->type == CT_OPTION_INT;
    double result = flag ? json_is_true(value) : json_number_value(value);
    if (!value || json_is_null(value)) {
        if (isnan(fallback))
            refuse(r, key, r->origin ? "is required" : "is required without `config` or `weights`");
        result = isnan(fallback) ? 2 : fallback;
        json_object_set_new(home_of(r, key), key,
                            flag    ? json_boolean(result != 0)
                            : whole ? json_integer((json_int_t)result)
                                    : json_real(result));
    } else if (flag ? !json_is_boolean(value)
                    : !json_is_number(value) || (whole && result != floor(result))) {
        refuse(r, key,
               flag    ? "is neither true nor false"
               : whole ? "is not a whole number"
                       : "is not a number");
    }
    if (!flag && (result < option->low || result > option->high)) {
        CT_SCOPED char *reason = ct_format("is not from %.15g to %.15g", option->low, option->high);
        refuse(r, key, reason);
    }
    return r->status == CT_OK ? result : 2;
}

/* The same, for a key that decides the model's function. */
static double deciding(reader *r, const char *key, double fallback) {
    double value = number(r, key, fallback);
    fprintf(r->identity, "%s = %.15g\n", key, value);
    return value;
}

static bool has(const reader *r, const char *key) {
    const json_t *value = json_object_get(home_of(r, key), key);
    return value && !json_is_null(value);
}

static bool text_is(const reader *r, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(home_of(r, key), key));
    return value && !strcmp(value, text);
}

/* Gathers RoPE's keys, under their old or new names, in one object. */
static void gather_rope(reader *r) {
    json_t *old = json_object_get(r->top, "rope_scaling");
    json_t *given = json_object_size(old) ? old : json_object_get(r->top, "rope_parameters");
    r->rope = json_is_object(given) ? json_deep_copy(given) : json_object();
    if (!has(r, "rope_theta") && json_object_get(r->top, "rope_theta"))
        json_object_set(r->rope, "rope_theta", json_object_get(r->top, "rope_theta"));
    json_t *type = json_object_get(r->rope, "type");
    if (!has(r, "rope_type"))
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
            home_of(r, key), key,
            option->type == CT_OPTION_BOOL   ? json_boolean(ct_option_bool(r->options, key))
            : option->type == CT_OPTION_INT  ? json_integer(ct_option_int(r->options, key))
            : option->type == CT_OPTION_REAL ? json_real(ct_option_real(r->options, key))
                                             : json_string(ct_option_text(r->options, key)));
    }
}

static const family *read_family(reader *r) {
    if (!has(r, "model_type"))
        json_object_set_new(r->top, "model_type", json_string("llama"));
    for (const family *f = families; f < families + CT_COUNT(families); f++)
        if (text_is(r, "model_type", f->name)) {
            fprintf(r->identity, "model_type = %s\n", f->name);
            json_object_set_new(r->top, "architectures", json_pack("[s]", f->architecture));
            return f;
        }
    refuse(r, "model_type", "is not implemented (llama, mistral, granite, qwen2 and qwen3 are)");
    return families;
}

static void refuse_other_maths(reader *r) {
    static const char *const absent[] = {
        "quantization_config",    "num_local_experts",       "num_experts",
        "attn_logit_softcapping", "final_logit_softcapping", "no_rope_layers"};
    for (int i = 0; i < CT_COUNT(absent); i++)
        if (has(r, absent[i]))
            refuse(r, absent[i], "is not implemented");
    if (has(r, "hidden_act") && !text_is(r, "hidden_act", "silu") &&
        !text_is(r, "hidden_act", "swish"))
        refuse(r, "hidden_act", "is not implemented (only silu is)");
    if (number(r, "attention_dropout", 0) != 0)
        refuse(r, "attention_dropout", "is not implemented (set attention_dropout = 0 in [model])");
    if (has(r, "partial_rotary_factor") && number(r, "partial_rotary_factor", 1) != 1)
        refuse(r, "partial_rotary_factor", "is not implemented (only 1 is)");
    if (has(r, "rope_interleaved") && number(r, "rope_interleaved", 0) != 0)
        refuse(r, "rope_interleaved", "is not implemented");
    if (has(r, "is_causal") && !json_is_true(json_object_get(r->top, "is_causal")))
        refuse(r, "is_causal",
               "is not implemented (remove the key to train, or resume, with causal attention)");
    if (json_object_size(json_object_get(r->top, "per_layer_config")))
        refuse(r, "per_layer_config",
               "is not implemented (remove the key to train, or resume, with all layers alike)");
    if (json_object_get(r->rope, "full_attention") || json_object_get(r->rope, "sliding_attention"))
        refuse(r, "rope_parameters",
               "is not implemented (all layers share one RoPE; remove its full_attention and "
               "sliding_attention)");
}

static void read_sizes(reader *r, const family *f, llama_shape *s) {
    s->vocabulary = (int64_t)deciding(r, "vocab_size", NAN);
    s->hidden = (int64_t)deciding(r, "hidden_size", NAN);
    s->ffn = (int64_t)deciding(r, "intermediate_size", NAN);
    s->layers = (int64_t)deciding(r, "num_hidden_layers", NAN);
    s->heads = (int64_t)deciding(r, "num_attention_heads", NAN);
    bool by_family = f->kv_heads && !json_object_get(r->top, "num_key_value_heads");
    s->kv_heads =
        (int64_t)deciding(r, "num_key_value_heads", (double)(by_family ? f->kv_heads : s->heads));
    if (s->heads % s->kv_heads) {
        CT_SCOPED char *reason = ct_format("(%lld) does not divide the %lld attention heads",
                                           (long long)s->kv_heads, (long long)s->heads);
        refuse(r, "num_key_value_heads", reason);
    }
    if (!has(r, "head_dim") && !f->head_size && s->hidden % s->heads)
        refuse(r, "num_attention_heads", "does not divide hidden_size");
    s->refused_by_transformers = f->heads_divide_hidden && s->hidden % s->heads;
    int64_t head_size = f->head_size ? f->head_size : s->hidden / s->heads;
    s->head_size = (int64_t)deciding(r, "head_dim", (double)head_size);
    if (s->head_size % 2)
        refuse(r, "head_dim", "is odd (by default it is hidden_size / num_attention_heads)");
    s->positions = (int64_t)number(r, "max_position_embeddings", (double)f->positions);
    s->padding_token = -1;
    if (has(r, "pad_token_id")) {
        int64_t token = (int64_t)number(r, "pad_token_id", 0);
        s->padding_token = token < 0 ? token + s->vocabulary : token;
        if (s->padding_token < 0 || s->padding_token >= s->vocabulary)
            refuse(r, "pad_token_id", "is outside the vocabulary");
    }
}

/* A key that only some families have. The others ignore it in a file, as transformers does. */
static double family_key(reader *r, bool applies, const char *key, double fallback, double other) {
    if (!applies && ct_option_given(r->options, key) && number(r, key, other) != other)
        refuse(r, key, "has no effect in this model_type, or without the key that turns it on");
    return applies ? deciding(r, key, fallback) : other;
}

static void read_features(reader *r, const family *f, llama_shape *s) {
    s->tied = deciding(r, "tie_word_embeddings", 0) != 0;
    s->epsilon = deciding(r, "rms_norm_eps", 1e-6);
    s->deviation = number(r, "initializer_range", 0.02);
    s->out_bias = family_key(r, f->attention_bias_key, "attention_bias", 0, 0) != 0;
    s->qkv_bias = s->out_bias || f->qkv_bias;
    s->mlp_bias = family_key(r, f->mlp_bias_key, "mlp_bias", 0, 0) != 0;
    s->head_norms = f->head_norms;
    s->embedding_scale = family_key(r, f->multipliers, "embedding_multiplier", 1, 1);
    s->residual_scale = family_key(r, f->multipliers, "residual_multiplier", 1, 1);
    s->logit_divisor = family_key(r, f->multipliers, "logits_scaling", 1, 1);
    s->attention_scale =
        family_key(r, f->multipliers, "attention_multiplier", 1, 1 / sqrt((double)s->head_size));
}

/* Keeps the layers' types in step with their number. `given` may be NULL, and a layer that it does
 * not list has a window from layer `first` on. */
static void read_layer_types(reader *r, const json_t *given, int64_t first, llama_shape *s) {
    json_t *types = json_array();
    for (int64_t i = 0; i < s->layers; i++) {
        const char *type = json_string_value(json_array_get(given, i));
        bool sliding = type ? !strcmp(type, "sliding_attention") : i >= first;
        if (type && !sliding && strcmp(type, "full_attention") != 0)
            refuse(r, "layer_types", "has a kind of layer that is not implemented");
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
    read_layer_types(r, given, (int64_t)number(r, "max_window_layers", 28), s);
    for (int64_t i = 0; i < s->layers; i++)
        if (s->windowed[i])
            fprintf(r->identity, "layer %lld = sliding_attention\n", (long long)i);
}

/* transformers loads a Mistral that has layer_types as Ministral. */
static void read_window_exceptions(reader *r, llama_shape *s) {
    const json_t *given = json_object_get(r->top, "layer_types");
    memset(s->windowed, s->window != 0, sizeof s->windowed);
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
    bool on = f->window == EVERY_LAYER ||
              (f->window == SOME_LAYERS && number(r, "use_sliding_window", 0) != 0);
    s->window = null ? 0
                     : (int64_t)(on ? number(r, "sliding_window", 4096)
                                    : family_key(r, false, "sliding_window", 0, 0));
    if (s->window)
        fprintf(r->identity, "sliding_window = %lld\n", (long long)s->window);
    if (on && !s->window)
        json_object_set_new(r->top, "sliding_window", json_null());
    memset(s->windowed, 0, sizeof s->windowed);
    if (f->window == SOME_LAYERS)
        read_some_windows(r, s);
    else if (f->window == EVERY_LAYER)
        read_window_exceptions(r, s);
}

/* transformers prefers this key at the top level to RoPE's own, so the two are kept equal. */
static double read_original_context(reader *r, const llama_shape *s) {
    static const char key[] = "original_max_position_embeddings";
    json_t *outer = json_object_get(r->top, key);
    if (outer && !json_is_null(outer) && !ct_option_given(r->options, key))
        json_object_set(r->rope, key, outer);
    double context = deciding(r, key, (double)s->positions);
    if (outer)
        json_object_set(r->top, key, json_object_get(r->rope, key));
    return context;
}

static void read_rope(reader *r, llama_shape *s) {
    bool linear = text_is(r, "rope_type", "linear"), llama3 = text_is(r, "rope_type", "llama3");
    if (!linear && !llama3 && !text_is(r, "rope_type", "default"))
        refuse(r, "rope_type", "is not implemented (default, linear and llama3 are)");
    double theta = deciding(r, "rope_theta", 10000);
    double factor = family_key(r, linear || llama3, "factor", NAN, 1);
    double low = llama3 ? deciding(r, "low_freq_factor", NAN) : 0;
    double high = llama3 ? deciding(r, "high_freq_factor", NAN) : 1;
    double context = llama3 ? read_original_context(r, s) : 0;
    if (high <= low)
        refuse(r, "high_freq_factor", "is not above low_freq_factor");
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
    read_rope(&r, shape);
    fclose(r.identity);
    shape->config = json_dumps(r.top, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    json_decref(r.rope);
    json_decref(r.top);
    return r.status;
}
