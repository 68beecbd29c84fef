/* Which format a line has. */
#include "plugins/data/preference/pair.h"

const char *const reply_keys[SIDES] = {"chosen", "rejected"};
const char *const reply_id_keys[SIDES] = {"chosen_ids", "rejected_ids"};

static const struct format {
    const char *name;   /* as the option has it */
    const char *prompt; /* the column that holds it */
} formats[] = {
    [FORMAT_IDS] = {"ids", "prompt_ids"},         [FORMAT_PROMPT] = {"prompt", "prompt"},
    [FORMAT_MESSAGES] = {"messages", "messages"}, [FORMAT_ALPACA] = {"alpaca", "instruction"},
    [FORMAT_IMPLICIT] = {"implicit", NULL},
};

typedef struct pair_settings {
    pair_format format;
} pair_settings;

/* ---- The options ---- */

static const struct column {
    const char *name;
    pair_format owner; /* FORMAT_AUTO if it has several */
} columns[] = {
    {"chosen", FORMAT_AUTO},        {"rejected", FORMAT_AUTO},  {"system", FORMAT_AUTO},
    {"tools", FORMAT_AUTO},         {"prompt", FORMAT_PROMPT},  {"messages", FORMAT_MESSAGES},
    {"instruction", FORMAT_ALPACA}, {"input", FORMAT_ALPACA},   {"history", FORMAT_ALPACA},
    {"prompt_ids", FORMAT_IDS},     {"chosen_ids", FORMAT_IDS}, {"rejected_ids", FORMAT_IDS},
};

#define COLUMN_NAMES                                                                            \
    "chosen and rejected; prompt; messages; instruction, input and history; system and tools; " \
    "prompt_ids, chosen_ids and rejected_ids"

static const struct column *find_column(const char *name) {
    for (int i = 0; i < CT_COUNT(columns); i++)
        if (strcmp(columns[i].name, name) == 0)
            return &columns[i];
    return NULL;
}

/* A column that only one format has chooses that format. */
static ct_status check_columns(const ct_options *options, json_t *renamed, pair_format *format) {
    const char *ours;
    json_t *theirs;
    json_object_foreach (renamed, ours, theirs) {
        const struct column *column = find_column(ours);
        if (!column)
            return ct_option_fail(options, "columns",
                                  "has \"%.60s\" before a colon, where one of these goes: %s", ours,
                                  COLUMN_NAMES);
        if (*format == FORMAT_AUTO)
            *format = column->owner;
        if (column->owner != FORMAT_AUTO && column->owner != *format)
            return ct_option_fail(options, "columns", "has %s, which the format %s lacks", ours,
                                  formats[*format].name);
    }
    return CT_OK;
}

ct_status pair_settings_read(const ct_options *options, sample_rules *rules) {
    pair_settings *settings = rules->settings = ct_allocate(1, sizeof *settings);
    settings->format = FORMAT_AUTO;
    for (pair_format format = 0; format < FORMAT_AUTO; format++)
        if (ct_option_is(options, "format", formats[format].name))
            settings->format = format;
    CT_TRY(columns_read(options, &rules->columns));
    CT_TRY(check_columns(options, rules->columns, &settings->format));
    CT_SCOPED char *renamed = json_dumps(rules->columns, JSON_SORT_KEYS);
    rules->settings_summary = ct_format("%d %s", settings->format, renamed ? renamed : "");
    return CT_OK;
}

void pair_settings_free(sample_rules *rules) {
    json_decref(rules->columns);
    free(rules->settings);
}

/* ---- A line ---- */

static const json_t *prompt_of(const json_t *line, pair_format format) {
    const char *key = format == FORMAT_MESSAGES ? chat_line_key(line) : formats[format].prompt;
    return key ? json_object_get(line, key) : NULL;
}

static bool is_filled(const json_t *value) { return has_substance(value) || json_is_number(value); }

/* A table of several formats has nulls, or empty cells, in the columns of all but the row's own. */
static pair_format detect(const json_t *line) {
    if (has_substance(json_object_get(line, "chosen_ids")) ||
        (json_object_get(line, "chosen_ids") && !json_object_get(line, "chosen")))
        return FORMAT_IDS;
    if (starts_with_prompt(json_object_get(line, "chosen")) && !json_object_get(line, "prompt"))
        return FORMAT_IMPLICIT;
    for (pair_format format = FORMAT_PROMPT; format < FORMAT_IMPLICIT; format++)
        if (is_filled(prompt_of(line, format)))
            return format;
    for (pair_format format = FORMAT_PROMPT; format < FORMAT_IMPLICIT; format++)
        if (prompt_of(line, format))
            return format;
    return FORMAT_IMPLICIT;
}

static bool is_message(const json_t *value) {
    return has_field(value, "role") || has_field(value, "from");
}

/* A CSV file holds messages as JSON within a string. */
static ct_status unquote_messages(json_t *line, const char *key) {
    unquote(line, key);
    if (json_is_string(json_object_get(line, key)))
        return ct_fail(CT_INVALID, "\"%s\" looks like a list of messages, but is not JSON", key);
    return CT_OK;
}

/* ShareGPT's reply is one message, and no list. Only beside a chat is a string taken to quote one,
 * as a model may well be taught to write such JSON. */
static ct_status settle_reply(json_t *line, const char *key) {
    const char *text = json_string_value(json_object_get(line, key));
    json_auto_t *quoted = text && chat_line_key(line) ? json_loads(text, 0, NULL) : NULL;
    if (is_message(quoted))
        json_object_set(line, key, quoted);
    else if (quotes_reply(json_object_get(line, key)))
        CT_TRY(unquote_messages(line, key));
    json_t *reply = json_object_get(line, key);
    if (json_object_size(reply) > 0)
        json_object_set_new(line, key, json_pack("[O]", reply));
    return CT_OK;
}

static bool is_sft_data(const json_t *line) {
    static const char *const columns_of_sft[] = {"output", "completion", "text", "input_ids"};
    for (int side = 0; side < SIDES; side++)
        if (json_object_get(line, reply_keys[side]) || json_object_get(line, reply_id_keys[side]))
            return false;
    for (int i = 0; i < CT_COUNT(columns_of_sft); i++)
        if (json_object_get(line, columns_of_sft[i]))
            return true;
    return chat_line_key(line) != NULL;
}

static ct_status refuse_missing(const sample_rules *rules, const char *missing, json_t *given) {
    CT_SCOPED char *keys = record_keys(given);
    const char *name = columns_name(rules->columns, missing);
    if (name == missing && is_sft_data(given))
        return ct_fail(CT_INVALID,
                       "no \"chosen\" and \"rejected\" among the fields %s, so this is no "
                       "preference pair; fine-tune on it with [data] plugin = sft",
                       keys);
    return ct_fail(CT_INVALID, "no field \"%s\" among %s%s", name, keys,
                   name == missing ? "; name another with [data] columns" : "");
}

/* Two bare replies often start with the same words, which would pass for their prompt. */
static ct_status refuse_unread_prompt(json_t *line) {
    static const char *const names[] = {"question", "query",   "input",       "context", "problem",
                                        "prompt",   "prompts", "instruction", "user"};
    const json_t *chosen = json_object_get(line, "chosen");
    const char *key, *text = json_string_value(chosen);
    json_t *value;
    json_object_foreach (line, key, value) {
        if (!has_substance(value) || !has_substance(chosen) || starts_with_prompt(chosen) ||
            (text && json_is_string(value) && strstr(text, json_string_value(value))))
            continue;
        for (int i = 0; i < CT_COUNT(names); i++)
            if (strcasecmp(key, names[i]) == 0)
                return ct_fail(
                    CT_INVALID,
                    "no field \"prompt\", and \"%s\" looks like one; set [data] columns "
                    "= %s: %s, or format = implicit if both replies start with the prompt",
                    key, json_is_string(value) ? "instruction" : "prompt", key);
    }
    return CT_OK;
}

ct_status pair_format_find(const sample_rules *rules, json_t *line, json_t *given,
                           pair_format *format) {
    pair_format wanted = ((const pair_settings *)rules->settings)->format;
    for (int side = 0; side < SIDES; side++)
        CT_TRY(settle_reply(line, reply_keys[side]));
    if (quotes_messages(json_object_get(line, "prompt")))
        CT_TRY(unquote_messages(line, "prompt"));
    *format = wanted == FORMAT_AUTO ? detect(line) : wanted;
    for (int side = 0; side < SIDES; side++) {
        const char *key = *format == FORMAT_IDS ? reply_id_keys[side] : reply_keys[side];
        if (!json_object_get(line, key))
            return refuse_missing(rules, key, given);
    }
    if (*format != FORMAT_IMPLICIT && !prompt_of(line, *format))
        return refuse_missing(rules, formats[*format].prompt, given);
    return wanted == FORMAT_AUTO && *format == FORMAT_IMPLICIT ? refuse_unread_prompt(line) : CT_OK;
}
