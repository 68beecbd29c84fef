/* RoPE's keys in config.json, and the frequencies that follow from them. */
#include "plugins/model/llama/reader.h"

#include "lib/common/rope_magnitude.h"

#include <math.h>
#include <string.h>

static const char ORIGINAL[] = "original_max_position_embeddings",
                  PARTIAL[] = "partial_rotary_factor";
static const char FULL[] = "full_attention", SLIDING[] = "sliding_attention";
static const char LOCAL_THETA[] = "rope_local_base_freq";

/* ---- The file's spellings ---- */

static json_t *copy_of(const json_t *object) {
    return json_is_object(object) ? json_deep_copy(object) : json_object();
}

/* Gemma has parameters for each type of layer, and its rope_scaling is for the full ones. */
static void gather_for_layer_types(reader *r, json_t *scaling, const json_t *parameters) {
    r->rope = copy_of(json_object_get(parameters, FULL));
    json_object_update(r->rope, scaling);
    if (json_object_get(scaling, "type") && !json_object_get(scaling, "rope_type"))
        json_object_del(r->rope, "rope_type");
    r->local_rope = copy_of(json_object_get(parameters, SLIDING));
    json_t *theta = json_object_get(r->local_rope, "rope_theta");
    if (theta)
        json_object_set(r->top, LOCAL_THETA, theta);
    bool by_type = json_object_get(parameters, FULL) || json_object_get(parameters, SLIDING);
    if (json_object_size(parameters) && !by_type)
        config_refuse(r, "rope_parameters", "has neither full_attention nor sliding_attention");
}

void gather_rope(reader *r) {
    json_t *scaling = json_object_get(r->top, "rope_scaling");
    json_t *parameters = json_object_get(r->top, "rope_parameters");
    if (r->family->local_rope)
        gather_for_layer_types(r, scaling, parameters);
    else
        r->rope = copy_of(json_object_size(scaling) ? scaling : parameters);
    if (!config_has(r, "rope_theta") && json_object_get(r->top, "rope_theta"))
        json_object_set(r->rope, "rope_theta", json_object_get(r->top, "rope_theta"));
    json_t *type = json_object_get(r->rope, "type");
    if (!config_has(r, "rope_type"))
        json_object_set_new(r->rope, "rope_type",
                            type ? json_incref(type) : json_string("default"));
    json_object_del(r->rope, "type");
    json_t *partial = json_object_get(r->rope, PARTIAL);
    if (partial)
        json_object_set(r->top, PARTIAL, partial);
}

/* Phi's older classes take exactly these keys, and the others from the top level. */
static void spell_for_phi(reader *r, json_t *scaling) {
    json_object_set(scaling, "type", json_object_get(r->rope, "rope_type"));
    json_object_del(scaling, "rope_type");
    json_object_del(scaling, ORIGINAL);
    json_object_del(scaling, PARTIAL);
}

/* transformers 5 reads rope_parameters, and older readers the others. */
static void write_spellings(reader *r) {
    bool in_part = config_has(r, PARTIAL) && config_number(r, PARTIAL, NAN) < 1;
    if (in_part || json_object_get(r->rope, PARTIAL))
        json_object_set(r->rope, PARTIAL, json_object_get(r->top, PARTIAL));
    json_t *scaling = config_text_is(r, "rope_type", "default") ? json_null() : json_copy(r->rope);
    json_object_del(scaling, "rope_theta");
    if (r->family->only_longrope)
        spell_for_phi(r, scaling);
    json_object_set_new(r->top, "rope_scaling", scaling);
    json_object_set_new(r->top, "rope_theta", json_real(config_number(r, "rope_theta", NAN)));
    json_object_set_new(r->top, "rope_parameters",
                        r->local_rope ? json_pack("{sO sO}", FULL, r->rope, SLIDING, r->local_rope)
                                      : json_incref(r->rope));
}

/* transformers prefers this key at the top level to RoPE's own, so the two are kept equal. */
static double read_original_context(reader *r, const llama_shape *s) {
    json_t *outer = json_object_get(r->top, ORIGINAL);
    if (outer && !json_is_null(outer) && !ct_option_given(r->options, ORIGINAL))
        json_object_set(r->rope, ORIGINAL, outer);
    double context = config_deciding(r, ORIGINAL, (double)s->positions);
    if (outer)
        json_object_set(r->top, ORIGINAL, json_object_get(r->rope, ORIGINAL));
    return context;
}

/* A key that a scaling can do without. It stays out of the file unless it is given. */
static double read_optional(reader *r, const char *key, double fallback) {
    return config_has(r, key) ? config_deciding(r, key, NAN) : fallback;
}

/* ---- The scalings. Each changes the plain frequencies. ---- */

static void set_plain(rope_setting *rope, double theta, int64_t rotated) {
    rope->magnitude = 1;
    for (int64_t i = 0; 2 * i < rotated; i++)
        rope->frequencies[i] = pow(theta, -2.0 * (double)i / (double)rotated);
}

/* A frequency keeps so much of itself, and the rest is divided by the factor. */
static void slow_down(double *frequency, double kept, double factor) {
    kept = fmax(0, fmin(1, kept));
    *frequency *= kept + (1 - kept) / factor;
}

static void scale_linearly(reader *r, const llama_shape *s, rope_setting *rope) {
    double factor = config_deciding(r, "factor", NAN);
    for (int64_t i = 0; 2 * i < s->rotated; i++)
        slow_down(&rope->frequencies[i], 0, factor);
}

static void scale_as_llama3(reader *r, const llama_shape *s, rope_setting *rope) {
    double factor = config_deciding(r, "factor", NAN);
    double low = config_deciding(r, "low_freq_factor", NAN);
    double high = config_deciding(r, "high_freq_factor", NAN);
    double context = read_original_context(r, s);
    if (high <= low)
        config_refuse(r, "high_freq_factor", "is not above low_freq_factor");
    for (int64_t i = 0; 2 * i < s->rotated; i++) {
        double turns = context * rope->frequencies[i] / (2 * M_PI);
        slow_down(&rope->frequencies[i], (turns - low) / (high - low), factor);
    }
}

/* The pair that turns so many times within the original context; 0 turns means `fallback`. */
static double pair_with_turns(reader *r, const llama_shape *s, double context, const char *key,
                              double fallback) {
    double turns = read_optional(r, key, 0), theta = config_number(r, "rope_theta", NAN);
    return (double)s->rotated * log(context / (2 * M_PI * (turns ? turns : fallback))) /
           (2 * log(theta));
}

static void scale_as_yarn(reader *r, const llama_shape *s, rope_setting *rope) {
    double context = read_original_context(r, s);
    bool implied = json_is_null(json_object_get(r->rope, "factor"));
    double factor = config_deciding(r, "factor", implied ? (double)s->positions / context : NAN);
    double low = pair_with_turns(r, s, context, "beta_fast", 32);
    double high = pair_with_turns(r, s, context, "beta_slow", 1);
    bool truncates = read_optional(r, "truncate", true) != 0;
    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, (double)s->rotated - 1);
    for (int64_t i = 0; 2 * i < s->rotated; i++)
        slow_down(&rope->frequencies[i], 1 - ((double)i - low) / (high == low ? 0.001 : high - low),
                  factor);
    double scale = read_optional(r, "mscale", 0), divisor = read_optional(r, "mscale_all_dim", 0);
    double usual = yarn_magnitude(factor, scale, divisor);
    rope->magnitude = read_optional(r, "attention_factor", usual);
}

static void divide_by_list(reader *r, const char *key, int64_t pairs, const double *plain,
                           double *scaled) {
    const json_t *list = config_list(r, key);
    bool sound = json_is_array(list) && (int64_t)json_array_size(list) == pairs;
    fprintf(r->identity, "%s =", key);
    for (int64_t i = 0; i < pairs && sound; i++) {
        double divisor = json_number_value(json_array_get(list, i));
        sound = divisor > 0;
        scaled[i] = sound ? plain[i] / divisor : 0;
        fprintf(r->identity, " %.15g", divisor);
    }
    fputc('\n', r->identity);
    CT_SCOPED char *reason =
        ct_format("must list %lld numbers above 0, one for each rotated pair", (long long)pairs);
    if (!sound)
        config_refuse(r, key, reason);
}

static void scale_as_longrope(reader *r, const llama_shape *s, rope_setting *rope) {
    double context = read_original_context(r, s);
    double factor = read_optional(r, "factor", (double)s->positions / context);
    config_refuse_unless(r, "short_mscale", NAN, "is not implemented");
    config_refuse_unless(r, "long_mscale", NAN, "is not implemented");
    if (context < 2)
        config_refuse(r, ORIGINAL, "must be above 1");
    rope->long_after = (int64_t)context;
    divide_by_list(r, "long_factor", s->rotated / 2, rope->frequencies, rope->long_frequencies);
    divide_by_list(r, "short_factor", s->rotated / 2, rope->frequencies, rope->frequencies);
    double usual = longrope_magnitude(factor, context);
    rope->magnitude =
        config_has(r, "attention_factor") ? config_number(r, "attention_factor", NAN) : usual;
    fprintf(r->identity, "attention_factor = %.15g\n", rope->magnitude);
}

typedef struct scaling {
    const char *name;
    void (*apply)(reader *r, const llama_shape *s, rope_setting *rope);
    const char *keys[7]; /* that it reads beside `factor`, up to a NULL */
} scaling;

/* llama3's own keys are not listed, as release 1 let them stand in the INI beside any scaling. */
static const scaling scalings[] = {
    {"default"},
    {"linear", scale_linearly},
    {"llama3", scale_as_llama3},
    {"yarn",
     scale_as_yarn,
     {"attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"}},
    {"longrope", scale_as_longrope, {"attention_factor", "short_factor", "long_factor"}},
};

/* ---- The whole ---- */

static bool reads(const scaling *one, const char *key) {
    for (const char *const *own = one->keys; *own; own++)
        if (!strcmp(*own, key))
            return true;
    return false;
}

/* The file's keys for another scaling go, so that no later reader takes them for this one's. */
static void drop_idle_keys(reader *r, const scaling *chosen) {
    if (!chosen->apply)
        config_family_key(r, false, "factor", NAN, 1);
    for (const scaling *other = scalings; other < scalings + CT_COUNT(scalings); other++)
        for (const char *const *key = other->keys; *key; key++) {
            if (reads(chosen, *key))
                continue;
            if (ct_option_given(r->options, *key))
                config_refuse(r, *key, "has no effect with this rope_type");
            json_object_del(r->rope, *key);
        }
}

static const scaling *choose_scaling(reader *r) {
    bool old_name =
        !ct_option_given(r->options, "rope_type") &&
        (config_text_is(r, "rope_type", "su") || config_text_is(r, "rope_type", "yarn"));
    if (r->family->only_longrope && old_name && config_has(r, "long_factor"))
        json_object_set_new(r->rope, "rope_type", json_string("longrope"));
    for (const scaling *each = scalings; each < scalings + CT_COUNT(scalings); each++)
        if (config_text_is(r, "rope_type", each->name))
            return each;
    config_refuse(r, "rope_type",
                  "is not implemented (default, linear, llama3, yarn and longrope are)");
    return scalings;
}

static void read_rotated_part(reader *r, llama_shape *s) {
    double part = config_has(r, PARTIAL) ? config_number(r, PARTIAL, NAN) : 1;
    s->rotated = r->status == CT_OK ? (int64_t)((double)s->head_size * part) : 2;
    CT_SCOPED char *reason = ct_format(
        "leaves %lld of a head's %lld dimensions to rotate, which must be even and above 0",
        (long long)s->rotated, (long long)s->head_size);
    if (s->rotated % 2 || !s->rotated)
        config_refuse(r, PARTIAL, reason);
    if (part < 1)
        fprintf(r->identity, "%s = %.15g\n", PARTIAL, part);
}

static void read_local_rope(reader *r, llama_shape *s) {
    double theta = config_family_key(r, r->local_rope != NULL, LOCAL_THETA, 10000, 0);
    if (!r->local_rope)
        return;
    json_object_set_new(r->local_rope, "rope_theta", json_real(theta));
    json_auto_t *plain = json_pack("{sf ss}", "rope_theta", theta, "rope_type", "default");
    json_object_update_missing(r->local_rope, plain);
    json_object_set(plain, PARTIAL,
                    json_object_get(r->local_rope, PARTIAL) ? json_object_get(r->top, PARTIAL)
                                                            : NULL);
    if (!json_equal(r->local_rope, plain))
        config_refuse(r, "rope_parameters",
                      "is not implemented (sliding_attention takes only a rope_theta)");
    set_plain(&s->ropes[LOCAL_ROPE], theta, s->rotated);
}

void read_rope(reader *r, llama_shape *s) {
    if (json_object_get(r->rope, FULL) || json_object_get(r->rope, SLIDING))
        config_refuse(
            r, "rope_parameters",
            "is not implemented (all layers share one RoPE; remove its full_attention and "
            "sliding_attention)");
    const scaling *chosen = choose_scaling(r);
    drop_idle_keys(r, chosen);
    read_rotated_part(r, s);
    set_plain(&s->ropes[MAIN_ROPE], config_deciding(r, "rope_theta", 10000), s->rotated);
    if (chosen->apply)
        chosen->apply(r, s, &s->ropes[MAIN_ROPE]);
    read_local_rope(r, s);
    if (s->rotated < s->head_size && !r->family->rotates_in_part)
        s->foreign_rope_key = PARTIAL;
    if (r->family->only_longrope && chosen->apply && chosen->apply != scale_as_longrope)
        s->foreign_rope_key = "rope_type";
    write_spellings(r);
}
