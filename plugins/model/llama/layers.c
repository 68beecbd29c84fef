/* The keys of config.json that say what each layer has: a window, RoPE, or the delta rule. */
#include "plugins/model/llama/reader.h"

#include <math.h>
#include <string.h>

static const char FULL[] = "full_attention";

/* The layers that do not attend in full have a window, or else the delta rule. */
static bool *mark_of(const reader *r, layer_setting *layer) {
    return r->family->layers == DELTA_LAYERS ? &layer->recurs : &layer->windowed;
}

/* The layers arrive marked by the family's rule, which stands for any that `given` does not list;
 * that may be NULL. Keeps the file's list in step with the number of layers. */
static void read_layer_types(reader *r, const json_t *given, llama_shape *s) {
    bool hybrid = r->family->layers == DELTA_LAYERS;
    const char *other = hybrid ? "linear_attention" : "sliding_attention";
    json_t *types = json_array();
    if (given && !json_is_null(given) && !json_is_array(given))
        config_refuse(r, "layer_types", "is not a list");
    for (int64_t i = 0; i < s->layers; i++) {
        const json_t *entry = json_array_get(given, i);
        const char *type = json_is_string(entry) ? json_string_value(entry) : "";
        bool *mark = mark_of(r, &s->layer[i]);
        if (entry)
            *mark = !strcmp(type, other);
        if (entry && !*mark && strcmp(type, FULL) != 0)
            config_refuse(r, "layer_types", "has a kind of layer that is not implemented");
        *mark &= hybrid || s->window;
        json_array_append_new(types, json_string(*mark ? other : FULL));
    }
    json_object_set_new(r->top, "layer_types", types);
}

/* The same, unless the INI gives a key of the rule; and the identity lists the marked layers. */
static void settle_layer_types(reader *r, bool by_rule, llama_shape *s) {
    read_layer_types(r, by_rule ? NULL : json_object_get(r->top, "layer_types"), s);
    for (int64_t i = 0; i < s->layers; i++)
        if (*mark_of(r, &s->layer[i]))
            fprintf(r->identity, "layer %lld = %s_attention\n", (long long)i,
                    s->layer[i].recurs ? "linear" : "sliding");
}

/* Every so many layers attends in full. */
static void read_interval(reader *r, const char *key, int64_t fallback, llama_shape *s) {
    bool needed = config_has(r, key) || !config_has(r, "layer_types");
    int64_t interval = needed ? (int64_t)config_number(r, key, (double)fallback) : fallback;
    for (int64_t i = 0; i < s->layers; i++)
        *mark_of(r, &s->layer[i]) = (i + 1) % interval != 0;
    settle_layer_types(r, ct_option_given(r->options, key), s);
}

static void read_qwen_layers(reader *r, llama_shape *s) {
    int64_t first = (int64_t)config_number(r, "max_window_layers", 28);
    for (int64_t i = 0; i < s->layers; i++)
        s->layer[i].windowed = i >= first;
    settle_layer_types(r,
                       ct_option_given(r->options, "use_sliding_window") ||
                           ct_option_given(r->options, "max_window_layers"),
                       s);
}

/* transformers loads a Mistral that has layer_types as Ministral. */
static void read_window_exceptions(reader *r, llama_shape *s) {
    const json_t *given = json_object_get(r->top, "layer_types");
    if (given)
        read_layer_types(r, given, s);
    int64_t count = 0;
    for (int64_t i = 0; s->window && i < s->layers; i++)
        if (!s->layer[i].windowed)
            fprintf(r->identity, "%s%lld",
                    count++ ? ", " : LLAMA_WINDOW_EXCEPTIONS " = full_attention in layer ",
                    (long long)i);
    if (count)
        fputc('\n', r->identity);
}

/* Despite its name, no_rope_layers has a 1 for each layer that has RoPE. */
static void read_smollm_layers(reader *r, llama_shape *s) {
    static const char key[] = "no_rope_layers";
    bool by_rule = ct_option_given(r->options, "no_rope_layer_interval");
    int64_t interval = (int64_t)config_number(r, "no_rope_layer_interval", 4);
    const json_t *given = by_rule || !config_has(r, key) ? NULL : json_object_get(r->top, key);
    bool switched_on = config_number(r, "use_sliding_window", 0) != 0;
    json_t *flags = json_array();
    for (int64_t i = 0; i < s->layers; i++) {
        const json_t *flag = json_array_get(given, i);
        if ((given && !json_is_array(given)) || (flag && !json_is_integer(flag)))
            config_refuse(r, key, "is not a list of 0s and 1s");
        bool rotates = flag ? json_integer_value(flag) != 0 : (i + 1) % interval != 0;
        json_array_append_new(flags, json_integer(rotates));
        s->layer[i] = (layer_setting){.rope = rotates ? MAIN_ROPE : NO_ROPE,
                                      .windowed = switched_on && !rotates};
        if (!rotates)
            fprintf(r->identity, "rope %lld = none\n", (long long)i);
    }
    json_object_set_new(r->top, key, flags);
    settle_layer_types(r, by_rule || ct_option_given(r->options, "use_sliding_window"), s);
}

static void read_gemma_layers(reader *r, llama_shape *s) {
    read_interval(r, "sliding_window_pattern", 6, s);
    if (!s->window)
        config_refuse(r, "sliding_window",
                      "must be above 0 (for no windows, set sliding_window_pattern = 1)");
    for (int64_t i = 0; i < s->layers; i++)
        s->layer[i].rope = s->layer[i].windowed ? LOCAL_ROPE : MAIN_ROPE;
}

static void read_delta_shape(reader *r, llama_shape *s) {
    bool has = r->family->layers == DELTA_LAYERS;
    ct_delta_shape *d = &s->delta;
    d->key_heads = (int32_t)config_family_key(r, has, "linear_num_key_heads", 16, 0);
    d->value_heads = (int32_t)config_family_key(r, has, "linear_num_value_heads", 32, 0);
    d->key_size = (int32_t)config_family_key(r, has, "linear_key_head_dim", 128, 0);
    d->value_size = (int32_t)config_family_key(r, has, "linear_value_head_dim", 128, 0);
    d->taps = (int64_t)config_family_key(r, has, "linear_conv_kernel_dim", 4, 0);
    if (has && d->value_heads % d->key_heads)
        config_refuse(r, "linear_num_key_heads", "does not divide linear_num_value_heads");
}

static bool has_window(reader *r) {
    layer_pattern pattern = r->family->layers;
    if (pattern == QWEN_LAYERS || pattern == EVERY_LAYER_IF_ON)
        return config_number(r, "use_sliding_window", 0) != 0;
    if (pattern == EVERY_LAYER_IF_GIVEN || pattern == SMOLLM_LAYERS)
        return config_has(r, "sliding_window");
    return pattern == MISTRAL_LAYERS || pattern == GEMMA_LAYERS;
}

static void read_window(reader *r, llama_shape *s) {
    bool null = json_is_null(json_object_get(r->top, "sliding_window")), on = has_window(r);
    s->window = null ? 0
                     : (int64_t)(on ? config_number(r, "sliding_window", 4096)
                                    : config_family_key(r, false, "sliding_window", 0, 0));
    if (s->window)
        fprintf(r->identity, "sliding_window = %lld\n", (long long)s->window);
    if (on && !s->window)
        json_object_set_new(r->top, "sliding_window", json_null());
    for (int64_t i = 0; i < s->layers; i++)
        s->layer[i].windowed = s->window != 0;
}

void read_layers(reader *r, llama_shape *s) {
    layer_pattern pattern = r->family->layers;
    read_window(r, s);
    read_delta_shape(r, s);
    if (pattern == MISTRAL_LAYERS)
        read_window_exceptions(r, s);
    if (pattern == QWEN_LAYERS)
        read_qwen_layers(r, s);
    if (pattern == SMOLLM_LAYERS) {
        read_smollm_layers(r, s);
    } else {
        config_refuse_unless(r, "no_rope_layers", NAN,
                             "is not implemented in this model_type (smollm3 has it)");
        config_refuse_in_ini(r, "no_rope_layer_interval");
    }
    if (pattern == GEMMA_LAYERS)
        read_gemma_layers(r, s);
    else
        config_refuse_in_ini(r, "sliding_window_pattern");
    if (pattern == DELTA_LAYERS)
        read_interval(r, "full_attention_interval", 4, s);
    else
        config_refuse_in_ini(r, "full_attention_interval");
}
