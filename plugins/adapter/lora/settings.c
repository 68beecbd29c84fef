/* The INI's keys, and PEFT's adapter_config.json. */
#include "plugins/adapter/lora/lora.h"

#include "lib/common/python_json.h"

#include <string.h>

enum { MOST_RANK = 4096 };

const ct_option lora_options[] = {
    {"rank", CT_OPTION_INT, "16", "The inner width of each pair of matrices.", 1, MOST_RANK},
    {"alpha", CT_OPTION_REAL, NULL,
     "A pair's product is scaled by alpha / rank. By default twice the rank.", 1e-9, 1e9},
    {"rslora", CT_OPTION_BOOL, "false", "Scales by alpha / sqrt(rank) instead."},
    {"targets", CT_OPTION_TEXT, "all-linear",
     "The projections that get a pair: every one in the blocks; or names, as q_proj, v_proj, or "
     "shell patterns over whole ones."},
    {"train", CT_OPTION_TEXT, NULL,
     "Modules that train whole, as embed_tokens, lm_head: PEFT's modules_to_save."},
    {"base", CT_OPTION_CHOICE, "auto",
     "nf4 keeps the blocks' frozen projections in 4 bits (QLoRA); auto, in the run's precision.",
     .choices = "auto|nf4"},
    {"dropout", CT_OPTION_REAL, NULL,
     "Only 0 is implemented. Give it to go on from an adapter that was trained with dropout.", 0,
     1},
    {0}};

/* ---- The stored configuration ---- */

static bool is_among(const char *word, const char *list) {
    CT_SCOPED char *spaced = ct_format(" %s ", word);
    return !strchr(word, ' ') && strstr(list, spaced);
}

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && !strcmp(json_string_value(value), text);
}

static bool is_off(const json_t *value) {
    return json_is_null(value) || json_is_false(value) || is_text(value, "none") ||
           (json_is_object(value) && !json_object_size(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

/* Any key that is not known here must be off, as those of a later PEFT's variants are. */
static bool is_implemented(const char *key, const json_t *value) {
    static const char read_here[] = " r lora_alpha use_rslora target_modules exclude_modules "
                                    "layers_to_transform modules_to_save ensure_weight_tying "
                                    "lora_dropout ";
    static const char without_effect[] = " auto_mapping base_model_name_or_path revision "
                                         "inference_mode peft_version layers_pattern megatron_core "
                                         "qalora_group_size runtime_config eva_config ";
    if (!strcmp(key, "peft_type"))
        return is_text(value, "LORA");
    if (!strcmp(key, "task_type"))
        return json_is_null(value) || is_text(value, "CAUSAL_LM");
    /* The others, such as pissa and loftq, change the base's weights. */
    if (!strcmp(key, "init_lora_weights"))
        return !json_is_string(value) ||
               is_among(json_string_value(value), " gaussian eva orthogonal ");
    return is_among(key, read_here) || is_among(key, without_effect) || is_off(value);
}

static ct_status refuse_key(const lora_settings *s, const char *key, const char *reason) {
    CT_SCOPED char *value =
        json_dumps(json_object_get(s->stored, key), JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return ct_fail(CT_INVALID, "the adapter in %s has %.80s = %.200s, %s", s->origin, key,
                   value ? value : "nothing", reason);
}

static ct_status check_key(const lora_settings *s, const char *key) {
    const json_t *value = json_object_get(s->stored, key);
    if (!value || is_implemented(key, value))
        return CT_OK;
    return refuse_key(s, key,
                      "which is not implemented (plain LoRA and rsLoRA are, with modules_to_save); "
                      "merge it with PEFT, and start from that model");
}

static bool is_list_of(const json_t *list, json_type type) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_typeof(json_array_get(list, i)) != type)
            return false;
    return !list || json_is_null(list) || json_is_array(list);
}

static ct_status check_lists(const lora_settings *s) {
    static const char *const modules[] = {"target_modules", "exclude_modules"};
    for (int i = 0; i < CT_COUNT(modules); i++) {
        const json_t *value = json_object_get(s->stored, modules[i]);
        if (!json_is_string(value) && !is_list_of(value, JSON_STRING))
            return refuse_key(s, modules[i], "which is neither a text nor a list of names");
        if (json_is_string(value) && !ct_option_given(s->options, "targets") &&
            !lora_expression_is_understood(json_string_value(value)))
            return refuse_key(s, modules[i],
                              "which is more than a POSIX regular expression can say, or too "
                              "intricate; put a list of the modules in its place in "
                              "adapter_config.json");
    }
    if (!is_list_of(json_object_get(s->stored, "modules_to_save"), JSON_STRING))
        return refuse_key(s, "modules_to_save", "which is not a list of names");
    const json_t *layers = json_object_get(s->stored, "layers_to_transform");
    if (!json_is_integer(layers) && !is_list_of(layers, JSON_INTEGER))
        return refuse_key(s, "layers_to_transform", "which is not a list of numbers");
    return CT_OK;
}

static ct_status parse_stored(lora_settings *s, const char *config) {
    json_error_t error;
    CT_SCOPED char *standard = python_json_standardize(config);
    s->stored = json_loads(standard, 0, &error);
    if (!json_is_object(s->stored))
        return ct_fail(CT_INVALID, "the adapter's configuration in %s: line %d: %s", s->origin,
                       s->stored ? 1 : error.line,
                       s->stored ? "this is not a JSON object" : error.text);
    CT_TRY(check_key(s, "peft_type")); /* first, as another method's keys would hide it */
    const char *key;
    json_t *unused;
    json_object_foreach (s->stored, key, unused) {
        CT_TRY(check_key(s, key));
    }
    return check_lists(s);
}

static ct_status check_agrees(const lora_settings *s, const char *key, double own, double stored) {
    if (!ct_option_given(s->options, key) || own == stored)
        return CT_OK;
    return ct_option_fail(
        s->options, key,
        "is not the %.15g of the adapter in %s, which supplies this key; leave it "
        "out",
        stored, s->origin);
}

/* The defaults here are PEFT's. */
static ct_status take_stored(lora_settings *s) {
    const json_t *rank = json_object_get(s->stored, "r");
    const json_t *alpha = json_object_get(s->stored, "lora_alpha");
    lora_settings own = *s;
    s->rank = rank ? json_integer_value(rank) : 8;
    s->alpha = alpha ? json_number_value(alpha) : 8;
    s->rslora = json_is_true(json_object_get(s->stored, "use_rslora"));
    if (s->rank < 1 || s->rank > MOST_RANK)
        return refuse_key(s, "r", "which is not a whole number from 1 to 4096");
    if (s->alpha < 1e-9 || s->alpha > 1e9)
        return refuse_key(s, "lora_alpha", "which is not a number from 1e-9 to 1e9");
    CT_TRY(check_agrees(s, "rank", (double)own.rank, (double)s->rank));
    CT_TRY(check_agrees(s, "alpha", own.alpha, s->alpha));
    CT_TRY(check_agrees(s, "rslora", own.rslora, s->rslora));

    s->targets_stored = !ct_option_given(s->options, "targets");
    s->whole_stored = !ct_option_given(s->options, "train");
    json_t *targets = json_object_get(s->stored, "target_modules");
    if (s->targets_stored)
        s->targets = targets && !json_is_null(targets) ? json_incref(targets)
                                                       : json_pack("[ss]", "q_proj", "v_proj");
    if (s->whole_stored)
        s->whole = json_incref(json_object_get(s->stored, "modules_to_save"));
    return CT_OK;
}

/* ---- The INI ---- */

/* A list that was copied from Python or YAML has quotes, and brackets at its ends. */
static ct_status read_names(const ct_options *options, const char *key, json_t **names) {
    const char *given = ct_option_text(options, key);
    CT_SCOPED char *list = ct_format("%s", given ? given : "");
    char *start = list, *rest;
    if (*list == '[' && list[strlen(list) - 1] == ']') {
        list[strlen(list) - 1] = 0;
        start++;
    }
    *names = json_array();
    for (char *name = strtok_r(start, ", \t\"'", &rest); name;
         name = strtok_r(NULL, ", \t\"'", &rest))
        if (json_array_append_new(*names, json_string(name)) != 0)
            return ct_option_fail(options, key, "is not UTF-8");
    return CT_OK;
}

ct_status lora_settings_read(const ct_options *options, const char *config, const char *origin,
                             lora_settings *s) {
    *s = (lora_settings){.options = options,
                         .origin = origin,
                         .rank = ct_option_int(options, "rank"),
                         .alpha = ct_option_real(options, "alpha"),
                         .rslora = ct_option_bool(options, "rslora"),
                         .nf4 = ct_option_is(options, "base", "nf4")};
    if (s->alpha == 0)
        s->alpha = 2.0 * (double)s->rank;
    if (ct_option_real(options, "dropout") > 0)
        return ct_option_fail(options, "dropout", "is not implemented; only 0 is");
    if (config) {
        CT_TRY(parse_stored(s, config));
        CT_TRY(take_stored(s));
    }
    if (!s->targets_stored)
        CT_TRY(read_names(options, "targets", &s->targets));
    return s->whole_stored ? CT_OK : read_names(options, "train", &s->whole);
}

ct_status lora_settings_check_training(const lora_settings *s) {
    if (json_number_value(json_object_get(s->stored, "lora_dropout")) == 0 ||
        ct_option_given(s->options, "dropout"))
        return CT_OK;
    return refuse_key(s, "lora_dropout",
                      "and dropout is not implemented; to train on without it, set dropout = 0 in "
                      "[adapter]");
}

void lora_settings_free(lora_settings *s) {
    json_decref(s->stored);
    json_decref(s->targets);
    json_decref(s->whole);
}
