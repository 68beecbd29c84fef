#include "plugins/model/llama/reader.h"

#include <math.h>
#include <string.h>

static const char *const rope_keys[] = {
    "rope_theta",       "rope_type",        "factor",
    "low_freq_factor",  "high_freq_factor", "original_max_position_embeddings",
    "attention_factor", "beta_fast",        "beta_slow",
    "mscale",           "mscale_all_dim",   "truncate",
    "short_factor",     "long_factor",      "short_mscale",
    "long_mscale"};

bool llama_is_rope_key(const char *key) {
    for (int i = 0; i < CT_COUNT(rope_keys); i++)
        if (!strcmp(key, rope_keys[i]))
            return true;
    return false;
}

json_t *config_home_of(const reader *r, const char *key) {
    return llama_is_rope_key(key) ? r->rope : r->top;
}

static const ct_option *option_of(const char *key) {
    const ct_option *option = llama_options;
    while (option->name && strcmp(option->name, key) != 0)
        option++;
    return option;
}

void config_refuse(reader *r, const char *key, const char *reason) {
    if (r->status != CT_OK)
        return;
    const json_t *value = json_object_get(config_home_of(r, key), key);
    CT_SCOPED char *shown =
        value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15)) : NULL;
    if (option_of(key)->name && (!r->origin || ct_option_given(r->options, key)))
        r->status = ct_option_fail(r->options, key, "%s", reason);
    else
        r->status = ct_fail(CT_INVALID, "%s: %s%s%.80s %s", r->origin, key, shown ? " = " : "",
                            shown ? shown : "", reason);
}

json_t *config_json_of(const char *key, double value) {
    ct_option_type type = option_of(key)->type;
    return type == CT_OPTION_BOOL  ? json_boolean(value != 0)
           : type == CT_OPTION_INT ? json_integer((json_int_t)value)
                                   : json_real(value);
}

double config_number(reader *r, const char *key, double fallback) {
    const ct_option *option = option_of(key);
    const json_t *value = json_object_get(config_home_of(r, key), key);
    bool flag = option->type == CT_OPTION_BOOL, whole = option->type == CT_OPTION_INT;
    double result = flag ? json_is_true(value) : json_number_value(value);
    if (!value || json_is_null(value)) {
        if (isnan(fallback))
            config_refuse(r, key,
                          r->origin ? "is required" : "is required without `config` or `weights`");
        result = isnan(fallback) ? 2 : fallback;
        json_object_set_new(config_home_of(r, key), key, config_json_of(key, result));
    } else if (flag ? !json_is_boolean(value)
                    : !json_is_number(value) || (whole && result != floor(result))) {
        config_refuse(r, key,
                      flag    ? "is neither true nor false"
                      : whole ? "is not a whole number"
                              : "is not a number");
    }
    if (!flag && (result < option->low || result > option->high)) {
        CT_SCOPED char *reason = ct_format("is not from %.15g to %.15g", option->low, option->high);
        config_refuse(r, key, reason);
    }
    return r->status == CT_OK ? result : 2;
}

double config_deciding(reader *r, const char *key, double fallback) {
    double value = config_number(r, key, fallback);
    fprintf(r->identity, "%s = %.15g\n", key, value);
    return value;
}

bool config_has(const reader *r, const char *key) {
    const json_t *value = json_object_get(config_home_of(r, key), key);
    return value && !json_is_null(value);
}

bool config_text_is(const reader *r, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(config_home_of(r, key), key));
    return value && !strcmp(value, text);
}

double config_family_key(reader *r, bool applies, const char *key, double fallback, double other) {
    if (!applies && ct_option_given(r->options, key) && config_number(r, key, other) != other)
        config_refuse(r, key,
                      "has no effect in this model_type, or without the key that turns it on");
    return applies ? config_deciding(r, key, fallback) : other;
}

void config_refuse_unless(reader *r, const char *key, double neutral, const char *reason) {
    const json_t *value = json_object_get(config_home_of(r, key), key);
    bool same = json_is_boolean(value)
                    ? json_is_true(value) == (neutral != 0)
                    : json_is_number(value) && json_number_value(value) == neutral;
    if (config_has(r, key) && !same)
        config_refuse(r, key, reason);
}

void config_refuse_unless_text(reader *r, const char *key, const char *text, const char *alias) {
    if (!config_has(r, key) || config_text_is(r, key, text) ||
        (alias && config_text_is(r, key, alias)))
        return;
    CT_SCOPED char *reason = ct_format("is not implemented (only %s is)", text);
    config_refuse(r, key, reason);
}

void config_refuse_in_ini(reader *r, const char *key) {
    if (ct_option_given(r->options, key))
        config_refuse(r, key, "has no effect in this model_type");
}

const json_t *config_list(reader *r, const char *key) {
    json_t *home = config_home_of(r, key);
    const char *text = json_string_value(json_object_get(home, key));
    if (text && ct_option_given(r->options, key)) {
        CT_SCOPED char *list = ct_format(*text == '[' ? "%s" : "[%s]", text);
        json_t *parsed = json_loads(list, 0, NULL);
        if (parsed)
            json_object_set_new(home, key, parsed);
    }
    return config_has(r, key) ? json_object_get(home, key) : NULL;
}
