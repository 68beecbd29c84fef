/* Reads a config.json as transformers does, with each family's defaults. The INI's keys are written
 * into the JSON first, and the defaults as they are used, so what is saved says everything. */
#include "plugins/model/llama/reader.h"

#include "lib/common/buffer.h"
#include "lib/common/python_json.h"

#include <math.h>
#include <string.h>

static const char TIED[] = "tie_word_embeddings";

/* ---- The family ---- */

static void refuse_family(reader *r) {
    text_buffer list = {0};
    for (const family *f = families; f->name; f++) {
        text_add(&list, f == families ? "is not implemented (" : f[1].name ? ", " : " and ");
        text_add(&list, f->name);
    }
    for (const wrapper *w = wrappers; w->name; w++) {
        text_add(&list, w == wrappers ? " are, and the text models of "
                        : w[1].name   ? ", "
                                      : " and ");
        text_add(&list, w->name);
    }
    text_add(&list, ")");
    CT_SCOPED char *reason = list.bytes;
    config_refuse(r, "model_type", reason);
}

/* Moves on to the text model's keys. Whether the head is tied is for the wrapper to say. */
static const wrapper *unwrap(reader *r) {
    const wrapper *w = wrappers;
    while (w->name && !config_text_is(r, "model_type", w->name))
        w++;
    if (!w->name)
        return NULL;
    json_t *text = json_object_get(r->whole, "text_config");
    if (!json_is_object(text)) {
        config_refuse(r, "text_config", "is required, with the text model's keys");
        return NULL;
    }
    config_refuse_unless(r, "quantization_config", NAN, "is not implemented");
    static const char *const misplaced[] = {"rope_scaling", "rope_parameters"};
    for (int i = 0; i < CT_COUNT(misplaced); i++)
        config_refuse_unless(r, misplaced[i], NAN, "has no effect here; move it into text_config");
    if (config_has(r, TIED))
        json_object_set(text, TIED, json_object_get(r->whole, TIED));
    json_object_set_new(r->whole, "architectures", json_pack("[s]", w->architecture));
    r->top = text;
    return w;
}

static const family *read_family(reader *r, const wrapper *w) {
    static const char key[] = "model_type";
    if (ct_option_given(r->options, key))
        json_object_set_new(r->top, key, json_string(ct_option_text(r->options, key)));
    else if (!config_has(r, key))
        json_object_set_new(r->top, key, json_string(w ? w->family : families->name));
    const family *f = families;
    while (f->name && !config_text_is(r, key, f->name))
        f++;
    if (!f->name) {
        refuse_family(r);
        return families;
    }
    if (w && strcmp(w->family, f->name) != 0) {
        CT_SCOPED char *reason = ct_format("is not %s, the text model of %s", w->family, w->name);
        config_refuse(r, key, reason);
    }
    if (!w)
        json_object_set_new(r->top, "architectures", json_pack("[s]", f->architecture));
    fprintf(r->identity, "model_type = %s\n", f->name);
    return f;
}

/* For most keys, null stands for the default too. */
static bool null_has_meaning(const char *key) {
    return !strcmp(key, "num_key_value_heads") || !strcmp(key, "pad_token_id") ||
           !strcmp(key, TIED);
}

/* The default padding token belongs to the family's own vocabulary, and to no smaller one. */
static bool suits(const reader *r, const key_default *d) {
    double vocabulary = ct_option_given(r->options, "vocab_size")
                            ? (double)ct_option_int(r->options, "vocab_size")
                            : json_number_value(json_object_get(r->top, "vocab_size"));
    return strcmp(d->key, "pad_token_id") != 0 || (r->origin && d->value < vocabulary);
}

static void apply_defaults(reader *r) {
    for (const key_default *d = r->family->defaults; d->key; d++) {
        const json_t *given = json_object_get(r->top, d->key);
        if (!given || (json_is_null(given) && !null_has_meaning(d->key)))
            json_object_set_new(r->top, d->key,
                                suits(r, d) ? config_json_of(d->key, d->value) : json_null());
    }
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

/* ---- Its keys ---- */

static void check_activation(reader *r) {
    if (r->family->parts.activation != CT_GELU_TANH) {
        config_refuse_unless_text(r, "hidden_act", "silu", "swish");
        return;
    }
    config_refuse_unless_text(r, "hidden_activation", "gelu_pytorch_tanh", "gelu_new");
    config_refuse_in_ini(r, "hidden_act");
}

static void refuse_other_maths(reader *r) {
    static const char *const absent[] = {"quantization_config", "attn_logit_softcapping",
                                         "final_logit_softcapping"};
    for (int i = 0; i < CT_COUNT(absent); i++)
        config_refuse_unless(r, absent[i], NAN, "is not implemented");
    check_activation(r);
    if (config_number(r, "attention_dropout", 0) != 0)
        config_refuse(r, "attention_dropout",
                      "is not implemented (set attention_dropout = 0 in [model])");
    for (const key_default *fixed = r->family->fixed; fixed->key; fixed++) {
        bool is_flag = json_is_boolean(json_object_get(r->top, fixed->key));
        CT_SCOPED char *reason = ct_format("is not implemented (only %s is)",
                                           is_flag ? (fixed->value ? "true" : "false") : "0");
        config_refuse_unless(r, fixed->key, fixed->value, reason);
    }
    config_refuse_unless_text(r, "output_gate_type", "silu", "swish");
    config_refuse_unless(r, "rope_interleaved", false, "is not implemented");
    config_refuse_unless(
        r, "is_causal", true,
        "is not implemented (remove the key to train, or resume, with causal attention)");
    if (json_object_size(json_object_get(r->top, "per_layer_config")))
        config_refuse(
            r, "per_layer_config",
            "is not implemented (remove the key to train, or resume, with all layers alike)");
}

static void read_sizes(reader *r, llama_shape *s) {
    s->vocabulary = (int64_t)config_deciding(r, "vocab_size", NAN);
    s->hidden = (int64_t)config_deciding(r, "hidden_size", NAN);
    /* With a shared expert, that is the MLP. */
    s->shared_expert = r->family->mixture == LIKE_QWEN3_5;
    s->ffn = (int64_t)config_family_key(r, !s->shared_expert, "intermediate_size", NAN, 0);
    s->ffn = (int64_t)config_family_key(r, s->shared_expert, "shared_expert_intermediate_size", 512,
                                        (double)s->ffn);
    s->layers = (int64_t)config_deciding(r, "num_hidden_layers", NAN);
    s->heads = (int64_t)config_deciding(r, "num_attention_heads", NAN);
    s->kv_heads = (int64_t)config_deciding(r, "num_key_value_heads", (double)s->heads);
    if (s->heads % s->kv_heads) {
        CT_SCOPED char *reason = ct_format("(%lld) does not divide the %lld attention heads",
                                           (long long)s->kv_heads, (long long)s->heads);
        config_refuse(r, "num_key_value_heads", reason);
    }
    if (!config_has(r, "head_dim") && s->hidden % s->heads)
        config_refuse(r, "num_attention_heads", "does not divide hidden_size");
    int64_t head_size = s->hidden / s->heads;
    s->head_size = (int64_t)config_deciding(r, "head_dim", (double)head_size);
    if (s->head_size % 2)
        config_refuse(r, "head_dim", "is odd (by default it is hidden_size / num_attention_heads)");
    s->positions = (int64_t)config_number(r, "max_position_embeddings", 2048);
    s->padding_token = -1;
    if (config_has(r, "pad_token_id")) {
        int64_t token = (int64_t)config_number(r, "pad_token_id", 0);
        s->padding_token = token < 0 ? token + s->vocabulary : token;
        if (s->padding_token < 0 || s->padding_token >= s->vocabulary)
            config_refuse(r, "pad_token_id", "is outside the vocabulary");
    }
}

static void read_scales(reader *r, llama_shape *s) {
    bool granite = r->family->scales == GRANITE_SCALES, gemma = r->family->scales == GEMMA_SCALES;
    double width = config_family_key(r, gemma, "query_pre_attn_scalar", 256, (double)s->head_size);
    s->embedding_scale = config_family_key(r, granite, "embedding_multiplier", 1,
                                           gemma ? sqrt((double)s->hidden) : 1);
    s->residual_scale = config_family_key(r, granite, "residual_multiplier", 1, 1);
    s->logit_divisor = config_family_key(r, granite, "logits_scaling", 1, 1);
    s->attention_scale = config_family_key(r, granite, "attention_multiplier", 1, 1 / sqrt(width));
}

static void read_features(reader *r, llama_shape *s) {
    const family *f = r->family;
    s->tied = config_deciding(r, TIED, 0) != 0;
    json_object_set_new(r->whole, TIED, json_boolean(s->tied));
    s->epsilon = config_deciding(r, "rms_norm_eps", 1e-6);
    s->deviation = config_number(r, "initializer_range", 0.02);
    s->out_bias = config_family_key(r, f->attention_bias_key, "attention_bias", 0, 0) != 0;
    s->qkv_bias = s->out_bias || f->parts.qkv_bias;
    s->mlp_bias = config_family_key(r, f->mlp_bias_key, "mlp_bias", 0, 0) != 0;
    read_scales(r, s);
}

static void read_all(reader *r, llama_shape *s) {
    /* These name files that no save has. */
    json_object_del(r->whole, "transformers_weights");
    json_object_del(r->whole, "auto_map");
    s->wrapper = unwrap(r);
    s->body = s->wrapper ? WRAPPED_BODY : body_names[0];
    s->family = r->family = read_family(r, s->wrapper);
    apply_defaults(r);
    gather_rope(r);
    bool file_unties = r->origin && !json_is_true(json_object_get(r->top, TIED));
    apply_overrides(r);
    refuse_other_maths(r);
    read_sizes(r, s);
    read_features(r, s);
    s->drops_head = s->tied && file_unties;
    read_layers(r, s);
    read_rope(r, s);
    read_mixture(r, s);
}

ct_status llama_shape_read(const ct_options *options, const char *config, const char *origin,
                           llama_shape *shape) {
    json_error_t error;
    CT_SCOPED char *standard = python_json_standardize(config ? config : "{}");
    json_auto_t *whole = json_loads(standard, 0, &error);
    if (!json_is_object(whole))
        return ct_fail(CT_INVALID, "%s:%d: %s", origin, whole ? 1 : error.line,
                       whole ? "this is not a JSON object" : error.text);
    size_t length;
    reader r = {options, config ? origin : NULL, .whole = whole, .top = whole,
                .identity = open_memstream(&shape->identity, &length)};
    read_all(&r, shape);
    fclose(r.identity);
    shape->config = json_dumps(whole, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    json_decref(r.rope);
    json_decref(r.local_rope);
    return r.status;
}
