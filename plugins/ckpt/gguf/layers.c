/* config.json can list what each layer has. llama.cpp has at most an interval, and often no key. */
#include "plugins/ckpt/gguf/model.h"

static bool layer_is(const gguf_model *model, int64_t layer, const char *type) {
    const json_t *entry = json_array_get(json_object_get(model->config, "layer_types"), layer);
    return json_is_string(entry) && !strcmp(json_string_value(entry), type);
}

static int64_t layers_of(const gguf_model *model) {
    return (int64_t)gguf_number(model->config, "num_hidden_layers");
}

/* Every so many layers attends in full. llama.cpp aborts if none does. */
static ct_status find_interval(const gguf_model *model, int64_t *interval) {
    *interval = 1;
    while (*interval <= layers_of(model) && !layer_is(model, *interval - 1, "full_attention"))
        ++*interval;
    if (*interval > layers_of(model))
        return gguf_refuse(model, "layer_types that has no %s", "full_attention");
    for (int64_t i = 0; i < layers_of(model); i++)
        if (layer_is(model, i, "full_attention") != ((i + 1) % *interval == 0))
            return gguf_refuse(model,
                               "layer_types that has full_attention at no fixed interval (layer "
                               "%lld is the first to have it, and layer %lld breaks the pattern)",
                               (long long)*interval - 1, (long long)i);
    return CT_OK;
}

/* ---- Windows ---- */

/* Only Gemma's architecture has a window. Losing one is harmless only while it hides nothing. */
ct_status gguf_check_window(const gguf_model *model) {
    double window = gguf_number(model->config, "sliding_window");
    double context = gguf_number(model->config, "max_position_embeddings");
    if (window > 0 && window < context)
        return ct_fail(CT_INVALID,
                       "llama.cpp would ignore sliding_window = %.0f, and be wrong from there up "
                       "to the model's %.0f positions (to serve no more than the window, set "
                       "max_position_embeddings = %.0f in [model])",
                       window, context, window);
    return CT_OK;
}

ct_status gguf_check_listed_window(const gguf_model *model) {
    bool any = !json_object_get(model->config, "layer_types");
    for (int64_t i = 0; i < layers_of(model); i++)
        any |= layer_is(model, i, "sliding_attention");
    return any ? gguf_check_window(model) : CT_OK;
}

/* ---- The families ---- */

ct_status gguf_check_qwen3_moe(const gguf_model *model) {
    const ct_plan *plan = model->plan;
    if (json_is_true(json_object_get(model->config, "use_sliding_window")))
        CT_TRY(gguf_check_window(model));
    if (!json_is_true(json_object_get(model->config, "norm_topk_prob")))
        return gguf_refuse(model, "%s = false", "norm_topk_prob");
    for (int32_t u = 1; u < plan->unit_count - 1; u++)
        if (!plan->units[u]->routes)
            return gguf_refuse(model, "a dense layer, as its %s is", plan->units[u]->name);
    return CT_OK;
}

ct_status gguf_check_smollm3(const gguf_model *model) {
    enum { THEIR_INTERVAL = 4 };
    const json_t *flags = json_object_get(model->config, "no_rope_layers");
    for (int64_t i = 0; i < layers_of(model); i++) {
        bool rotates = json_integer_value(json_array_get(flags, i)) != 0;
        if (rotates != ((i + 1) % THEIR_INTERVAL != 0))
            return gguf_refuse(model,
                               "no_rope_layers that gives layer %lld %s, as it always takes "
                               "no_rope_layer_interval = %d",
                               (long long)i, rotates ? "RoPE" : "no RoPE", THEIR_INTERVAL);
    }
    return gguf_check_listed_window(model);
}

/* llama.cpp has no key for the scale of the scores. It knows the 27B model by its depth. */
static ct_status check_gemma3_scale(const gguf_model *model) {
    enum { LAYERS_OF_27B = 62 };
    const ct_plan *plan = model->plan;
    int64_t theirs =
        layers_of(model) == LAYERS_OF_27B ? plan->hidden / plan->heads : plan->head_size;
    double ours = gguf_number(model->config, "query_pre_attn_scalar");
    if (ours != (double)theirs)
        return gguf_refuse(model, "query_pre_attn_scalar = %g, as it takes %lld for this shape",
                           ours, (long long)theirs);
    return CT_OK;
}

ct_status gguf_put_gemma3(const gguf_model *model) {
    enum { OLLAMAS_INTERVAL = 6 };
    gguf_header *header = &model->export->header;
    int64_t interval;
    CT_TRY(check_gemma3_scale(model));
    CT_TRY(find_interval(model, &interval));
    if (interval == 1)
        return CT_OK;
    if (gguf_yarn_correction(model) != 1)
        return gguf_refuse(model, "YaRN's %s, which it would apply to the layers with a window too",
                           "attention_factor or mscale");
    if (interval != OLLAMAS_INTERVAL)
        gguf_warn(model->export,
                  "Ollama ignores sliding_window_pattern = %lld and takes %d, so serve this model "
                  "with llama.cpp",
                  (long long)interval, OLLAMAS_INTERVAL);
    double window = gguf_number(model->config, "sliding_window");
    gguf_put_u32(header, "attention.sliding_window",
                 window < INT32_MAX ? (int64_t)window : INT32_MAX);
    gguf_put_u32(header, "attention.sliding_window_pattern", interval);
    return CT_OK;
}

/* llama.cpp deals RoPE's pairs out in turn to time, height and width, which in text are all the
 * position. A pair that no section has room for would not turn. */
static void put_rope_sections(const gguf_model *model) {
    int32_t pairs = (int32_t)gguf_rotated(model) / 2;
    int32_t sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    gguf_put_numbers(&model->export->header, "rope.dimension_sections", GGUF_I32, sections,
                     CT_COUNT(sections));
}

ct_status gguf_put_qwen35(const gguf_model *model) {
    gguf_header *header = &model->export->header;
    ct_delta_shape delta = model->plan->delta;
    int64_t interval;
    CT_TRY(find_interval(model, &interval));
    if (interval == 1)
        return gguf_refuse(model, "layer_types that has no %s", "linear_attention");
    if (delta.key_size != delta.value_size)
        return gguf_refuse(
            model, "linear_key_head_dim = %d and linear_value_head_dim = %d, which must be equal",
            delta.key_size, delta.value_size);
    gguf_put_u32(header, "full_attention_interval", interval);
    gguf_put_u32(header, "ssm.conv_kernel", delta.taps);
    gguf_put_u32(header, "ssm.state_size", delta.key_size);
    gguf_put_u32(header, "ssm.group_count", delta.key_heads);
    gguf_put_u32(header, "ssm.time_step_rank", delta.value_heads);
    gguf_put_u32(header, "ssm.inner_size", (int64_t)delta.value_heads * delta.value_size);
    put_rope_sections(model);
    return CT_OK;
}
