#include "lib/samples/columns.h"

/* Cuts the text in place. */
static char *trim(char *text) {
    text += strspn(text, " \t\n");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t\n", text[length - 1]))
        length--;
    text[length] = '\0';
    return text;
}

static bool add_pair(json_t *columns, char *pair) {
    char *colon = strpbrk(pair, ":=");
    if (!colon)
        return !*trim(pair);
    *colon = '\0';
    const char *ours = trim(pair), *theirs = trim(colon + 1);
    return *theirs && !json_object_get(columns, ours) &&
           json_object_set_new(columns, ours, json_string(theirs)) == 0;
}

ct_status columns_read(const ct_options *options, json_t **columns) {
    const char *typed = ct_option_text(options, "columns");
    CT_SCOPED char *copy = ct_format("%s", typed ? typed : "");
    json_auto_t *pairs = json_object();
    char *rest;
    for (char *pair = strtok_r(copy, ",", &rest); pair; pair = strtok_r(NULL, ",", &rest))
        if (!add_pair(pairs, pair))
            return ct_option_fail(options, "columns",
                                  "must name each column once, as in instruction: question, "
                                  "output: answer");
    *columns = json_object_size(pairs) > 0 ? json_incref(pairs) : NULL;
    return CT_OK;
}

/* A column that has one of our names, and is not the one that was chosen, goes unread. */
json_t *columns_rename(json_t *columns, json_t *given) {
    if (!columns)
        return json_incref(given);
    json_t *line = json_copy(given), *theirs;
    const char *ours;
    json_object_foreach (columns, ours, theirs) {
        json_object_del(line, ours);
        json_object_del(line, json_string_value(theirs));
    }
    json_object_foreach (columns, ours, theirs) {
        json_object_set(line, ours, json_object_get(given, json_string_value(theirs)));
    }
    return line;
}

const char *columns_name(const json_t *columns, const char *ours) {
    const char *theirs = json_string_value(json_object_get(columns, ours));
    return theirs ? theirs : ours;
}

void columns_report(json_t *columns, json_t *given, chat_sample *sample) {
    bool lacks_one = false;
    const char *key;
    json_t *value;
    json_object_foreach (columns, key, value) {
        if (json_object_get(given, json_string_value(value)))
            chat_sample_report(sample, LINE_RENAMED_COLUMN, key);
        else
            lacks_one = true;
    }
    if (!lacks_one)
        return;
    json_object_foreach (given, key, value) {
        chat_sample_report(sample, LINE_ANY_COLUMN, key);
    }
}

static bool lists(const json_t *texts, const char *text) {
    for (size_t i = 0; i < json_array_size(texts); i++)
        if (strcmp(json_string_value(json_array_get(texts, i)), text) == 0)
            return true;
    return false;
}

ct_status columns_check(json_t *columns, const json_t *tally, const char *source) {
    const json_t *present = findings_keys(tally, LINE_ANY_COLUMN);
    const char *ours;
    json_t *theirs;
    json_object_foreach (columns, ours, theirs) {
        if (!present || lists(findings_keys(tally, LINE_RENAMED_COLUMN), ours))
            continue;
        CT_SCOPED char *list = json_dumps(present, 0);
        return ct_fail(CT_INVALID,
                       "no line of %s has \"%s\", which [data] columns names as the %s; the "
                       "columns are %.*s",
                       source, json_string_value(theirs), ours, (int)strlen(list) - 2, list + 1);
    }
    return CT_OK;
}
