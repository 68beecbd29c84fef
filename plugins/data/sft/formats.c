/* Which format a line has. */
#include "plugins/data/sft/formats.h"

#include "lib/ingest/records.h"
#include "plugins/data/sft/lines.h"

enum { MOST_NEEDED = 2, MOST_OPTIONAL = 4 };

static const struct format {
    const char *name; /* as the option has it */
    const char *needed[MOST_NEEDED], *optional[MOST_OPTIONAL];
} formats[] = {
    [FORMAT_TOKENS] = {"input_ids", {"input_ids"}, {"labels"}},
    [FORMAT_MESSAGES] = {"messages", {"messages"}, {"system", "tools"}},
    [FORMAT_ALPACA] = {"alpaca",
                       {"instruction", "output"},
                       {"input", "history", "system", "tools"}},
    [FORMAT_COMPLETION] = {"prompt_completion", {"prompt", "completion"}, {"system", "tools"}},
    [FORMAT_TEXT] = {"text", {"text"}},
};

#define COLUMN_NAMES                                                                            \
    "instruction, input, output and history; prompt and completion; messages; text; input_ids " \
    "and labels; system and tools"

/* ---- The options ---- */

static bool has_column(line_format format, const char *column) {
    const struct format *own = &formats[format];
    for (int i = 0; i < MOST_NEEDED && own->needed[i]; i++)
        if (strcmp(own->needed[i], column) == 0)
            return true;
    for (int i = 0; i < MOST_OPTIONAL && own->optional[i]; i++)
        if (strcmp(own->optional[i], column) == 0)
            return true;
    return false;
}

/* Returns how many formats have the column, and sets `*owner` to one of them. */
static int count_owners(const char *column, line_format *owner) {
    int count = 0;
    for (line_format format = 0; format < FORMAT_AUTO; format++) {
        if (has_column(format, column)) {
            *owner = format;
            count++;
        }
    }
    return count;
}

/* A column that only one format has chooses that format. */
static ct_status check_columns(const ct_options *options, format_rules *rules) {
    const char *column;
    json_t *name;
    json_object_foreach (rules->columns, column, name) {
        line_format owner = FORMAT_AUTO;
        int owners = count_owners(column, &owner);
        if (owners == 0)
            return ct_option_fail(options, "columns",
                                  "has \"%.60s\" before a colon, where one of these goes: %s",
                                  column, COLUMN_NAMES);
        if (owners == 1 && rules->format == FORMAT_AUTO)
            rules->format = owner;
    }
    json_object_foreach (rules->columns, column, name) {
        if (rules->format != FORMAT_AUTO && !has_column(rules->format, column))
            return ct_option_fail(options, "columns",
                                  "has %s, which the format %s lacks; name the columns of one: %s",
                                  column, formats[rules->format].name, COLUMN_NAMES);
    }
    return CT_OK;
}

ct_status format_rules_read(const ct_options *options, format_rules *rules) {
    *rules = (format_rules){.format = FORMAT_AUTO, .field = ct_option_text(options, "field")};
    for (line_format format = 0; format < FORMAT_AUTO; format++)
        if (ct_option_is(options, "format", formats[format].name))
            rules->format = format;
    CT_TRY(columns_read(options, &rules->columns));
    CT_TRY(check_columns(options, rules));
    if (!rules->field)
        return CT_OK;
    if ((rules->format != FORMAT_AUTO && rules->format != FORMAT_MESSAGES) ||
        json_object_get(rules->columns, "messages"))
        return ct_option_fail(options, "field",
                              "names a chat's messages, and format or columns says otherwise; "
                              "remove it");
    rules->format = FORMAT_MESSAGES;
    return CT_OK;
}

void format_rules_free(format_rules *rules) { json_decref(rules->columns); }

char *format_rules_describe(const format_rules *rules) {
    const char *field = rules->field ? rules->field : "";
    if (!rules->columns && (rules->field || rules->format == FORMAT_AUTO))
        return ct_format("%s", field);
    CT_SCOPED char *columns = json_dumps(rules->columns, JSON_SORT_KEYS);
    return ct_format("%s %d %s", field, rules->format, columns ? columns : "");
}

/* ---- A line ---- */

const char *format_chat_key(const format_rules *rules, const json_t *line) {
    if (rules->field || json_object_get(rules->columns, "messages"))
        return rules->field ? rules->field : "messages";
    return chat_line_key(line);
}

/* The key of a column that the format needs, or NULL past the last. */
static const char *needed_key(const format_rules *rules, const json_t *line, line_format format,
                              int index) {
    const char *chat =
        format == FORMAT_MESSAGES && index == 0 ? format_chat_key(rules, line) : NULL;
    return chat ? chat : index < MOST_NEEDED ? formats[format].needed[index] : NULL;
}

typedef struct fit {
    const char *missing; /* the first needed column that the line lacks, or NULL */
    const char *null;    /* the first that is null, or NULL */
    bool filled;         /* a needed column is not empty; in a CSV file, all are always there */
} fit;

static fit fit_of(const format_rules *rules, const json_t *line, line_format format) {
    fit found = {0};
    const char *key;
    for (int i = 0; (key = needed_key(rules, line, format, i)); i++) {
        const json_t *value = json_object_get(line, key);
        /* In place of a list, a CSV file has an empty cell for a null. */
        bool no_list = (format == FORMAT_TOKENS || format == FORMAT_MESSAGES) &&
                       json_is_string(value) && !has_substance(value);
        if (!found.missing && !value)
            found.missing = key;
        if (!found.null && (json_is_null(value) || no_list))
            found.null = key;
        found.filled |= has_substance(value) || json_is_number(value);
    }
    return found;
}

/* 0 for no fit. A table of several formats has nulls in the columns of all but the row's own. */
static int rank_of(fit found) {
    if (found.missing)
        return 0;
    if (found.filled)
        return found.null ? 3 : 4;
    return found.null ? 1 : 2;
}

static line_format detect(const format_rules *rules, const json_t *line) {
    line_format best = FORMAT_AUTO;
    int best_rank = 0;
    for (line_format format = 0; format < FORMAT_AUTO; format++) {
        int rank = rank_of(fit_of(rules, line, format));
        if (rank > best_rank) {
            best = format;
            best_rank = rank;
        }
    }
    return best;
}

/* Plain text is the last resort, so beside it even half of another format counts. */
static void report_rivals(const format_rules *rules, const json_t *line, line_format chosen,
                          chat_sample *sample) {
    for (line_format format = 0; format < FORMAT_AUTO; format++) {
        fit found = fit_of(rules, line, format);
        if (format == chosen || !found.filled ||
            ((found.missing || found.null) && chosen != FORMAT_TEXT))
            continue;
        CT_SCOPED char *both = ct_format("%s, not %s", formats[chosen].name, formats[format].name);
        chat_sample_report(sample, LINE_TWO_FORMATS, both);
    }
}

/* A "text" is often only a passage that the other columns are about. */
static void report_beside_text(json_t *line, chat_sample *sample) {
    static const char *const harmless[] = {"text", "id", "url", "source", "meta", "metadata"};
    /* The columns of the other formats have been named already. */
    if (sample->findings & LINE_TWO_FORMATS)
        return;
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value) {
        if (has_substance(value) && !chat_is_among(key, harmless, CT_COUNT(harmless)))
            chat_sample_report(sample, LINE_UNUSED_COLUMN, key);
    }
}

ct_status format_refuse_pair(void) {
    return ct_fail(CT_INVALID, "the lines have \"chosen\" and \"rejected\" replies, so they are "
                               "preference pairs; " PAIRS_WAY_OUT);
}

static ct_status refuse(const format_rules *rules, const char *missing, json_t *given) {
    CT_SCOPED char *keys = record_keys(given);
    const char *renamed = json_string_value(json_object_get(rules->columns, missing));
    if (!renamed && !rules->field && line_is_pair(given))
        return format_refuse_pair();
    if (missing)
        return ct_fail(CT_INVALID, "no field \"%s\" among %s%s", renamed ? renamed : missing, keys,
                       renamed || rules->field ? "" : "; name another with [data] columns");
    return ct_fail(CT_INVALID,
                   "no known format among the fields %s; a line needs \"messages\", "
                   "\"instruction\" and \"output\", \"prompt\" and \"completion\", \"text\" or "
                   "\"input_ids\", or name others, as in [data] columns = instruction: question, "
                   "output: answer",
                   keys);
}

ct_status format_find(const format_rules *rules, json_t *line, json_t *given, chat_sample *sample,
                      line_format *format) {
    *format = rules->format == FORMAT_AUTO ? detect(rules, line) : rules->format;
    if (*format == FORMAT_AUTO)
        return refuse(rules, NULL, given);
    fit found = fit_of(rules, line, *format);
    if (found.missing)
        return refuse(rules, found.missing, given);
    if (found.null) {
        chat_sample_report(sample, LINE_NULL_COLUMN, columns_name(rules->columns, found.null));
    } else if (rules->format == FORMAT_AUTO) {
        report_rivals(rules, line, *format, sample);
        if (*format == FORMAT_TEXT)
            report_beside_text(line, sample);
        if (line_is_pair(line) && !rules->columns)
            sample->findings |= PAIR_UNUSED;
    }
    return CT_OK;
}
