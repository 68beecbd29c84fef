#include "cli/commands/picotron_config.h"

#include "lib/common/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum field_type {
    SIZE,  /* from 1 to a limit that keeps the product of three in range */
    COUNT, /* from 0 */
    RATE,
    FLAG,
    TEXT,
    SECRET, /* only whether it is there */
    UNUSED, /* has no effect on what picotron computes */
} field_type;

#define FIELD(name) offsetof(picotron_config, name)

static const struct field {
    const char *section, *key;
    field_type type;
    size_t offset;
    bool required;
} fields[] = {
    {"distributed", "tp_size", SIZE, FIELD(tp)},
    {"distributed", "cp_size", SIZE, FIELD(cp)},
    {"distributed", "pp_size", SIZE, FIELD(pp)},
    {"distributed", "dp_size", SIZE, FIELD(dp)},
    {"distributed", "pp_engine", TEXT, FIELD(pipeline)},
    {"distributed", "use_cpu", FLAG, FIELD(use_cpu)},
    {"distributed", "backend", UNUSED},
    {"model", "name", TEXT, FIELD(model), .required = true},
    {"model", "num_hidden_layers", SIZE, FIELD(layers)},
    {"model", "num_attention_heads", SIZE, FIELD(heads)},
    {"model", "num_key_value_heads", SIZE, FIELD(kv_heads)},
    {"model", "dtype", UNUSED},
    {"model", "use_flash_attention", UNUSED},
    {"model", "use_fused_adam", UNUSED},
    {"training", "seed", COUNT, FIELD(seed)},
    {"training", "learning_rate", RATE, FIELD(learning_rate), .required = true},
    {"training", "total_train_steps", COUNT, FIELD(steps), .required = true},
    {"training", "seq_length", COUNT, FIELD(sequence), .required = true},
    {"training", "micro_batch_size", SIZE, FIELD(micro_batch), .required = true},
    {"training", "gradient_accumulation_steps", SIZE, FIELD(accumulation)},
    {"training", "num_samples", COUNT, FIELD(samples)},
    {"training", "max_tokens", COUNT, FIELD(max_tokens)},
    {"dataset", "name", TEXT, FIELD(dataset), .required = true},
    {"dataset", "subset_name", TEXT, FIELD(subset)},
    {"dataset", "split", TEXT, FIELD(split)},
    {"dataset", "num_workers", UNUSED},
    {"dataset", "num_proc", UNUSED},
    {"checkpoint", "save_dir", TEXT, FIELD(save_folder)},
    {"checkpoint", "save_frequency", COUNT, FIELD(save_every)},
    {"checkpoint", "load_path", TEXT, FIELD(load_path)},
    {"logging", "use_wandb", FLAG, FIELD(use_wandb)},
    {"logging", "project_name", TEXT, FIELD(project)},
    {"logging", "run_name", TEXT, FIELD(run_name)},
    {"environment", "HF_TOKEN", SECRET, FIELD(has_hub_token)},
    {"environment", "OMP_NUM_THREADS", UNUSED},
    {"environment", "TOKENIZERS_PARALLELISM", UNUSED},
    {"environment", "FLASH_ATTEN", UNUSED},
};

/* A count may be written as a real, such as 1e9. */
static ct_status parse_whole(const json_t *value, double low, double high, int64_t *whole) {
    double number = json_number_value(value);
    if (!json_is_number(value) || number != floor(number) || number < low || number > high)
        return ct_fail(CT_INVALID, "is not a whole number from %.0f to %.0f", low, high);
    *whole = (int64_t)number;
    return CT_OK;
}

static ct_status parse_text(const json_t *value, const char **text) {
    if (!json_is_string(value))
        return ct_fail(CT_INVALID, "is not a string");
    for (const char *c = json_string_value(value); *c; c++)
        if (text_is_control(*c))
            return ct_fail(CT_INVALID, "has a control character");
    *text = json_string_value(value);
    return CT_OK;
}

/* A failure's message lacks its subject, the field: "is missing". */
static ct_status parse_field(const struct field *field, const json_t *value, void *to) {
    bool blank = json_is_string(value) && json_string_length(value) == 0;
    bool takes_text = field->type == TEXT || field->type == SECRET;
    if (!value || json_is_null(value) || (blank && takes_text))
        return field->required ? ct_fail(CT_INVALID, "is missing") : CT_OK;
    switch (field->type) {
    case SIZE:
        return parse_whole(value, 1, 1e6, to);
    case COUNT:
        return parse_whole(value, field->required ? 1 : 0, 1e15, to);
    case RATE:
        if (!json_is_number(value) || json_number_value(value) < 0)
            return ct_fail(CT_INVALID, "is not a number of 0 or more");
        *(double *)to = json_number_value(value);
        return CT_OK;
    case FLAG:
        if (!json_is_boolean(value))
            return ct_fail(CT_INVALID, "is not true or false");
        *(bool *)to = json_is_true(value);
        return CT_OK;
    case TEXT:
        return parse_text(value, to);
    case SECRET:
        *(bool *)to = true;
        return CT_OK;
    default:
        return CT_OK;
    }
}

static bool is_known(const char *section, const char *key) {
    for (int i = 0; i < CT_COUNT(fields); i++)
        if (strcmp(fields[i].section, section) == 0 && strcmp(fields[i].key, key) == 0)
            return true;
    return false;
}

/* Takes `name` over. */
static void note_unknown(picotron_config *config, char *name) {
    CT_APPEND(config->unknown, config->unknown_count, text_make_printable(name, '?'));
}

static void find_unknown(picotron_config *config) {
    const char *name;
    json_t *section;
    json_object_foreach (config->document, name, section) {
        if (!json_is_object(section))
            note_unknown(config, ct_format("%s", name));
        for (void *at = json_object_iter(section); at; at = json_object_iter_next(section, at))
            if (!is_known(name, json_object_iter_key(at)))
                note_unknown(config, ct_format("%s.%s", name, json_object_iter_key(at)));
    }
}

/* Moves past a UTF-8 byte order mark, if there is one. Returns the file's first byte. */
static int skip_mark(FILE *file) {
    int first = fgetc(file);
    if (first != 0xef || fgetc(file) != 0xbb || fgetc(file) != 0xbf)
        ungetc(first, file);
    return first;
}

static ct_status load(const char *path, json_t **document) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return ct_fail_errno(CT_INVALID, "%s", path);
    int first = skip_mark(file);
    json_error_t error;
    *document = json_loadf(file, 0, &error);
    ct_status status = ferror(file) ? ct_fail_errno(CT_INVALID, "%s", path) : CT_OK;
    fclose(file);
    if (status != CT_OK || *document)
        return status;
    if (first == 0xff || first == 0xfe)
        return ct_fail(CT_INVALID, "%s is UTF-16; save it as UTF-8", path);
    /* Jansson goes on to quote the text, which could be the Hub token. */
    const char *quotation = strstr(error.text, " near ");
    return ct_fail(CT_INVALID, "%s:%d:%d: not JSON: %.*s", path, error.line, error.column,
                   quotation ? (int)(quotation - error.text) : JSON_ERROR_TEXT_LENGTH, error.text);
}

ct_status picotron_config_read(const char *path, picotron_config *config) {
    *config = (picotron_config){.tp = 1,
                                .cp = 1,
                                .pp = 1,
                                .dp = 1,
                                .pipeline = "1f1b",
                                .seed = 42,
                                .accumulation = 1,
                                .subset = "",
                                .split = "train",
                                .save_folder = "ckpt",
                                .load_path = "",
                                .project = "picotron",
                                .run_name = ""};
    CT_TRY(load(path, &config->document));
    if (!json_is_object(json_object_get(config->document, "training")))
        return ct_fail(CT_INVALID, "%s is not a picotron config: it has no \"training\" section%s",
                       path,
                       json_object_get(config->document, "hidden_size")
                           ? " (give a model's config.json as [model] config)"
                           : "");
    for (const struct field *field = fields; field < fields + CT_COUNT(fields); field++) {
        json_t *value =
            json_object_get(json_object_get(config->document, field->section), field->key);
        if (parse_field(field, value, (char *)config + field->offset) == CT_OK)
            continue;
        CT_SCOPED char *shown = json_is_null(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        return ct_fail(CT_INVALID, "%s: %s.%s%s%.60s %s", path, field->section, field->key,
                       shown ? " = " : "", shown ? shown : "", ct_error());
    }
    if (config->pp > 1 && strcmp(config->pipeline, "1f1b") != 0 &&
        strcmp(config->pipeline, "afab") != 0)
        return ct_fail(CT_INVALID, "%s: distributed.pp_engine = \"%s\" is neither 1f1b nor afab",
                       path, config->pipeline);
    find_unknown(config);
    return CT_OK;
}

void picotron_config_free(picotron_config *config) {
    for (int i = 0; i < config->unknown_count; i++)
        free(config->unknown[i]);
    free(config->unknown);
    json_decref(config->document);
}
