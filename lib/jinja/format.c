/* Values as text: as Python's str() and json.dumps() write them. */
#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

#include <utf8proc.h>

typedef struct formatter {
    rendering *run;
    string_builder out;
    bool json, ascii, sorted;
    int64_t indent; /* -1 for one line */
    const char *comma, *colon;
} formatter;

static void add_number(formatter *self, const char *format, long long number) {
    self->out.text.length += snprintf(text_reserve(&self->out.text, 32), 32, format, number);
}

/* The fewest digits that read back the same, with an exponent outside 1e-4 to 1e16. */
static void add_real(formatter *self, double value) {
    char text[40];
    int decimals = 0;
    run_spend(self->run, 1024);
    for (; decimals < 17; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, value);
        if (strtod(text, NULL) == value)
            break;
    }
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", (int)ct_min(20, ct_max(1, decimals - exponent)), value);
    text_add(&self->out.text, text);
}

static bool needs_escape(const formatter *self, int32_t point) {
    if (self->json)
        return point < ' ' || (self->ascii && point > '~');
    utf8proc_category_t kind = utf8proc_category(point);
    return point != ' ' && (kind == UTF8PROC_CATEGORY_CN || kind >= UTF8PROC_CATEGORY_ZS);
}

static void add_escape(formatter *self, int32_t point) {
    static const char controls[] = "\n\r\t\b\f", letters[] = "nrtbf";
    const char *control = point < ' ' ? memchr(controls, point, self->json ? 5 : 3) : NULL;
    if (control) {
        text_append(&self->out.text, (char[]){'\\', letters[control - controls]}, 2);
    } else if (point > 0xFFFF && self->json) {
        add_number(self, "\\u%04llx", 0xD800 + ((point - 0x10000) >> 10));
        add_number(self, "\\u%04llx", 0xDC00 + (point & 0x3FF));
    } else {
        bool byte = point <= 0xFF && !self->json;
        add_number(self, byte ? "\\x%02llx" : point > 0xFFFF ? "\\U%08llx" : "\\u%04llx", point);
    }
}

static void add_quoted(formatter *self, const json_t *string) {
    const char *text = json_string_value(string);
    const char *quote = self->json || (strchr(text, '\'') && !strchr(text, '"')) ? "\"" : "'";
    text_add(&self->out.text, quote);
    int64_t start = self->out.text.length;
    for (int64_t at = 0; at < string_length(string); at += utf8_width(text[at])) {
        if (text[at] == *quote || text[at] == '\\')
            text_add(&self->out.text, "\\");
        if (needs_escape(self, utf8_point(text + at)))
            add_escape(self, utf8_point(text + at));
        else
            text_append(&self->out.text, text + at, utf8_width(text[at]));
    }
    builder_credit(self->run, &self->out, string, start);
    text_add(&self->out.text, quote);
}

static void break_line(formatter *self, int level) {
    if (self->indent < 0)
        return;
    int64_t spaces = self->indent * level;
    text_add(&self->out.text, "\n");
    memset(text_reserve(&self->out.text, spaces), ' ', spaces);
    self->out.text.length += spaces;
    run_spend(self->run, spaces);
}

static void add_value(formatter *self, json_t *value, int level);

/* JSON's keys are all strings. */
static void add_key(formatter *self, json_t *key) {
    const char *quote = self->json && !json_is_string(key) ? "\"" : "";
    text_add(&self->out.text, quote);
    add_value(self, key, 0);
    text_add(&self->out.text, quote);
}

static void add_container(formatter *self, json_t *value, int level) {
    bool mapping = json_is_object(value);
    json_t *members = value;
    if (mapping)
        members = self->sorted ? pairs_by_key(self->run, value) : pairs_of(self->run, value);
    text_add(&self->out.text, mapping ? "{" : "[");
    for (size_t i = 0; i < json_array_size(members) && !self->run->failed; i++) {
        json_t *member = json_array_get(members, i);
        text_add(&self->out.text, i > 0 ? self->comma : "");
        run_spend(self->run, (int64_t)(strlen(self->comma) + strlen(self->colon)));
        break_line(self, level + 1);
        if (mapping) {
            add_key(self, json_array_get(member, 0));
            text_add(&self->out.text, self->colon);
        }
        add_value(self, mapping ? json_array_get(member, 1) : member, level + 1);
    }
    if (json_array_size(members) > 0)
        break_line(self, level);
    text_add(&self->out.text, mapping ? "}" : "]");
}

static void add_value(formatter *self, json_t *value, int level) {
    if (!run_spend(self->run, 8 * string_length(value)) || !run_descend(self->run))
        return;
    int64_t start = self->out.text.length;
    if (json_is_object(value) || json_is_array(value))
        add_container(self, value, level);
    else if (json_is_string(value))
        add_quoted(self, value);
    else if (json_is_integer(value))
        add_number(self, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        add_real(self, json_real_value(value));
    else if (json_is_boolean(value) && self->json)
        text_add(&self->out.text, json_is_true(value) ? "true" : "false");
    else if (json_is_boolean(value))
        text_add(&self->out.text, json_is_true(value) ? "True" : "False");
    else if (value != UNDEFINED)
        text_add(&self->out.text, self->json ? "null" : "None");
    else if (self->json)
        run_fail(self->run, "tojson got an undefined value");
    if (json_is_number(value))
        builder_credit(self->run, &self->out, value, start);
    self->run->depth--;
}

json_t *as_string(rendering *run, json_t *value) {
    if (json_is_string(value))
        return value;
    formatter self = {run, .indent = -1, .comma = ", ", .colon = ": "};
    add_value(&self, value, 0);
    if (!json_is_number(value))
        builder_credit(run, &self.out, value, 0);
    return builder_finish(run, &self.out);
}

json_t *as_json(rendering *run, json_t *value, const arguments *given) {
    const json_t *indent = argument(given, 1, "indent"), *marks = argument(given, 2, "separators");
    const char *comma = json_string_value(json_array_get(marks, 0));
    const char *colon = json_string_value(json_array_get(marks, 1));
    const char *usual_comma = is_whole(indent) ? "," : ", ";
    formatter self = {run,
                      .json = true,
                      .ascii = is_truthy(argument(given, 0, "ensure_ascii")),
                      .sorted = is_truthy(argument(given, 3, "sort_keys")),
                      .indent = is_whole(indent) ? ct_max(0, ct_min(whole_value(indent), 256)) : -1,
                      .comma = comma ? comma : usual_comma,
                      .colon = colon ? colon : ": "};
    add_value(&self, value, 0);
    return builder_finish(run, &self.out);
}
