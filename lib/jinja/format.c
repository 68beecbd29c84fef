/* Values as text: as Python's str() and json.dumps() write them. */
#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

#include <utf8proc.h>

typedef struct formatter {
    rendering *run;
    text_buffer text;
    bool json, ascii, sorted;
    int64_t indent; /* -1 for one line */
    const char *comma, *colon;
} formatter;

static void add_number(formatter *self, const char *format, long long number) {
    self->text.length += snprintf(text_reserve(&self->text, 32), 32, format, number);
}

/* The fewest digits that read back the same, with an exponent outside 1e-4 to 1e16. */
static void add_real(formatter *self, double value) {
    char text[40];
    int decimals = 0;
    for (; decimals < 17; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, value);
        if (strtod(text, NULL) == value)
            break;
    }
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", (int)ct_min(20, ct_max(1, decimals - exponent)), value);
    text_add(&self->text, text);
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
        text_append(&self->text, (char[]){'\\', letters[control - controls]}, 2);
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
    text_add(&self->text, quote);
    for (int64_t at = 0; at < string_length(string); at += utf8_width(text[at])) {
        if (text[at] == *quote || text[at] == '\\')
            text_add(&self->text, "\\");
        if (needs_escape(self, utf8_point(text + at)))
            add_escape(self, utf8_point(text + at));
        else
            text_append(&self->text, text + at, utf8_width(text[at]));
    }
    text_add(&self->text, quote);
}

static void break_line(formatter *self, int level) {
    if (self->indent < 0)
        return;
    int64_t spaces = self->indent * level;
    text_add(&self->text, "\n");
    memset(text_reserve(&self->text, spaces), ' ', spaces);
    self->text.length += spaces;
    run_spend(self->run, spaces);
}

static void add_value(formatter *self, json_t *value, int level);

static void add_container(formatter *self, json_t *value, int level) {
    bool mapping = json_is_object(value);
    json_t *members =
        mapping ? pairs_of(self->run, value, self->sorted ? KEYS_SORTED : KEYS_AS_GIVEN) : value;
    text_add(&self->text, mapping ? "{" : "[");
    for (size_t i = 0; i < json_array_size(members) && !self->run->failed; i++) {
        json_t *member = json_array_get(members, i);
        text_add(&self->text, i > 0 ? self->comma : "");
        run_spend(self->run, (int64_t)(strlen(self->comma) + strlen(self->colon)));
        break_line(self, level + 1);
        if (mapping) {
            add_value(self, json_array_get(member, 0), level + 1);
            text_add(&self->text, self->colon);
        }
        add_value(self, mapping ? json_array_get(member, 1) : member, level + 1);
    }
    if (json_array_size(members) > 0)
        break_line(self, level);
    text_add(&self->text, mapping ? "}" : "]");
}

static void add_value(formatter *self, json_t *value, int level) {
    if (!run_spend(self->run, string_length(value)) || !run_descend(self->run))
        return;
    if (json_is_object(value) || json_is_array(value))
        add_container(self, value, level);
    else if (json_is_string(value))
        add_quoted(self, value);
    else if (json_is_integer(value))
        add_number(self, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        add_real(self, json_real_value(value));
    else if (json_is_boolean(value) && self->json)
        text_add(&self->text, json_is_true(value) ? "true" : "false");
    else if (json_is_boolean(value))
        text_add(&self->text, json_is_true(value) ? "True" : "False");
    else if (value != UNDEFINED)
        text_add(&self->text, self->json ? "null" : "None");
    else if (self->json)
        run_fail(self->run, "tojson got an undefined value");
    self->run->depth--;
}

json_t *as_string(rendering *run, json_t *value) {
    if (json_is_string(value))
        return value;
    formatter self = {run, .indent = -1, .comma = ", ", .colon = ": "};
    add_value(&self, value, 0);
    return make_from_buffer(run, &self.text);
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
    return make_from_buffer(run, &self.text);
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int by_text_in_any_case(const void *a, const void *b) {
    int order = strcasecmp(*(const char *const *)a, *(const char *const *)b);
    return order ? order : by_text(a, b);
}

json_t *pairs_of(rendering *run, json_t *mapping, key_order order) {
    if (!json_is_object(mapping) && mapping != UNDEFINED)
        run_fail(run, "%s has no keys and values", type_name(mapping));
    CT_SCOPED const char **keys = ct_allocate((int64_t)json_object_size(mapping) + 1, sizeof *keys);
    size_t count = 0;
    for (void *at = json_object_iter(mapping); at; at = json_object_iter_next(mapping, at))
        keys[count++] = json_object_iter_key(at);
    if (order != KEYS_AS_GIVEN)
        qsort(keys, count, sizeof *keys, order == KEYS_SORTED ? by_text : by_text_in_any_case);
    json_t *pairs = run_keep(run, json_array());
    for (size_t i = 0; i < count; i++) {
        json_t *key = run_keep(run, json_string_nocheck(keys[i]));
        list_add(run, pairs,
                 run_keep(run, json_pack("[OO]", key, json_object_get(mapping, keys[i]))));
    }
    return pairs;
}
