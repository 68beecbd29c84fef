/* RoPE's scalings, as llama.cpp's keys and tensors. */
#include "plugins/ckpt/gguf/model.h"

#include "lib/common/rope_magnitude.h"

#include <math.h>

static const char ORIGINAL[] = "original_max_position_embeddings";

static double number_or(const json_t *object, const char *key, double fallback) {
    return json_is_number(json_object_get(object, key)) ? gguf_number(object, key) : fallback;
}

const json_t *gguf_rope(const gguf_model *model) {
    const json_t *all = json_object_get(model->config, "rope_parameters");
    const json_t *full = json_object_get(all, "full_attention");
    return full ? full : all;
}

int64_t gguf_rotated(const gguf_model *model) {
    return (int64_t)(model->plan->head_size * number_or(model->config, "partial_rotary_factor", 1));
}

/* Lists a tensor with a value for each rotated pair, for the caller to fill. */
static gguf_factors add_factors(const gguf_model *model, const char *name) {
    int64_t pairs = gguf_rotated(model) / 2;
    gguf_factors added = {name, ct_allocate(pairs, sizeof(float)), pairs};
    model->export->factors[model->export->factor_count++] = added;
    return added;
}

static ct_status put_original_context(const gguf_model *model, const json_t *rope) {
    double context = gguf_number(rope, ORIGINAL);
    if (context > INT32_MAX)
        return gguf_refuse(model, "%s = %.0f", ORIGINAL, context);
    gguf_put_u32(&model->export->header, "rope.scaling.original_context_length", (int64_t)context);
    return CT_OK;
}

static ct_status put_linear(const gguf_model *model, const json_t *rope) {
    gguf_put_string(&model->export->header, "rope.scaling.type", "linear");
    gguf_put_f32(&model->export->header, "rope.scaling.factor", gguf_number(rope, "factor"));
    return CT_OK;
}

/* Llama 3 slows a pair by `factor` if it turns fewer than `low` times over the original context,
 * keeps its speed if it turns more than `high` times, and blends the two speeds in between. */
static ct_status put_llama3(const gguf_model *model, const json_t *rope) {
    double low = gguf_number(rope, "low_freq_factor"), high = gguf_number(rope, "high_freq_factor");
    gguf_factors factors = add_factors(model, "rope_freqs.weight");
    for (int64_t pair = 0; pair < factors.count; pair++) {
        double frequency =
            pow(gguf_number(rope, "rope_theta"), -(double)pair / (double)factors.count);
        double turns = gguf_number(rope, ORIGINAL) * frequency / (2 * M_PI);
        double kept = fmax(0, fmin(1, (turns - low) / (high - low)));
        factors.values[pair] = (float)(1 / (kept + (1 - kept) / gguf_number(rope, "factor")));
    }
    return CT_OK;
}

/* ---- YaRN ---- */

double gguf_yarn_correction(const gguf_model *model) {
    const json_t *rope = gguf_rope(model);
    if (strcmp(gguf_text(rope, "rope_type"), "yarn") != 0)
        return 1;
    double factor = gguf_number(rope, "factor");
    double usual =
        yarn_magnitude(factor, gguf_number(rope, "mscale"), gguf_number(rope, "mscale_all_dim"));
    return number_or(rope, "attention_factor", usual) / yarn_magnitude(factor, 0, 0);
}

/* GGUF has keys for the betas, but these architectures do not read them. A 0 means the default. */
static ct_status check_yarn_ramp(const gguf_model *model, const json_t *rope) {
    static const struct {
        const char *key;
        double fixed;
    } betas[] = {{"beta_fast", 32}, {"beta_slow", 1}};
    for (int i = 0; i < CT_COUNT(betas); i++) {
        double beta = gguf_number(rope, betas[i].key);
        if (beta != 0 && beta != betas[i].fixed)
            return gguf_refuse(model, "YaRN's %s = %g, as it always takes %g", betas[i].key, beta,
                               betas[i].fixed);
    }
    if (json_is_false(json_object_get(rope, "truncate")))
        return gguf_refuse(model, "YaRN's %s = false", "truncate");
    return CT_OK;
}

static ct_status put_yarn(const gguf_model *model, const json_t *rope) {
    gguf_header *header = &model->export->header;
    CT_TRY(check_yarn_ramp(model, rope));
    gguf_put_string(header, "rope.scaling.type", "yarn");
    gguf_put_f32(header, "rope.scaling.factor", gguf_number(rope, "factor"));
    if (gguf_yarn_correction(model) != 1)
        gguf_put_f32(header, "rope.scaling.attn_factor", gguf_yarn_correction(model));
    return put_original_context(model, rope);
}

/* ---- longrope ---- */

static void copy_factors(const gguf_model *model, const json_t *list, const char *name) {
    gguf_factors factors = add_factors(model, name);
    for (int64_t pair = 0; pair < factors.count; pair++)
        factors.values[pair] = (float)json_number_value(json_array_get(list, pair));
}

/* `factor` only sets the magnitude here. As a key it would slow every pair once more. */
static ct_status put_longrope(const gguf_model *model, const json_t *rope) {
    gguf_header *header = &model->export->header;
    double context = gguf_number(rope, ORIGINAL);
    double factor =
        number_or(rope, "factor", gguf_number(model->config, "max_position_embeddings") / context);
    double usual = longrope_magnitude(factor, context);
    gguf_put_string(header, "rope.scaling.type", "longrope");
    gguf_put_f32(header, "rope.scaling.attn_factor", number_or(rope, "attention_factor", usual));
    copy_factors(model, json_object_get(rope, "long_factor"), "rope_factors_long.weight");
    copy_factors(model, json_object_get(rope, "short_factor"), "rope_factors_short.weight");
    gguf_warn(model->export,
              "llama.cpp takes longrope's long_factor for every text if its context is over %.0f; "
              "if the model was trained on no more than that, serve it with -c %.0f",
              context, context);
    return put_original_context(model, rope);
}

ct_status gguf_put_rope_scaling(const gguf_model *model) {
    static const struct {
        const char *type;
        ct_status (*put)(const gguf_model *model, const json_t *rope);
    } scalings[] = {{"linear", put_linear},
                    {"llama3", put_llama3},
                    {"yarn", put_yarn},
                    {"longrope", put_longrope}};
    const json_t *rope = gguf_rope(model);
    const char *type = gguf_text(rope, "rope_type");
    for (int i = 0; i < CT_COUNT(scalings); i++)
        if (!strcmp(type, scalings[i].type))
            return scalings[i].put(model, rope);
    if (*type && strcmp(type, "default") != 0)
        return ct_fail(CT_INVALID, "rope_type \"%.40s\" has no GGUF keys here", type);
    return CT_OK;
}
