#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

#include <stdarg.h>

enum { BUDGET = 1 << 30, VALUE_COST = 64 };

json_t jinja_undefined = {JSON_NULL, (size_t)-1}; /* Jansson never frees that count */

json_t *run_fail(rendering *run, const char *format, ...) {
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    for (char *at = text; *at; at++)
        *at = (uint8_t)*at < ' ' ? ' ' : *at;
    if (!run->failed)
        ct_error_set("line %d: %s", run->line, text);
    run->failed = true;
    return UNDEFINED;
}

bool run_spend(rendering *run, int64_t bytes) {
    if ((run->spent += bytes) > BUDGET)
        run_fail(run, "needs too much time or memory");
    return !run->failed;
}

bool run_descend(rendering *run) {
    if (run->depth >= 2 * DEEPEST_NESTING)
        run_fail(run, "nested or recursing over %d deep", run->depth);
    if (!run_spend(run, VALUE_COST / 4))
        return false;
    run->depth++;
    return true;
}

json_t *run_keep(rendering *run, json_t *made) {
    if (!made)
        return run_fail(run, "a number is out of range");
    json_array_append_new(run->made, made);
    run_spend(run, (json_is_object(made) ? 8 : 2) * VALUE_COST + string_length(made));
    return made;
}

json_t *make_string(rendering *run, const char *text, int64_t length) {
    return run_keep(run, json_stringn_nocheck(text, length));
}

json_t *make_text(rendering *run, const char *text) {
    return make_string(run, text, (int64_t)strlen(text));
}

json_t *make_integer(rendering *run, int64_t value) { return run_keep(run, json_integer(value)); }

void list_add(rendering *run, json_t *list, json_t *item) {
    if (run_spend(run, 2 * sizeof item))
        json_array_append(list, item);
}

const char *type_name(const json_t *value) {
    static const char *const names[] = {
        [JSON_OBJECT] = "a mapping", [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number", [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",      [JSON_NULL] = "none"};
    return value == UNDEFINED ? "an undefined value" : names[json_typeof(value)];
}

bool is_truthy(const json_t *value) {
    return numeric_value(value) != 0 || json_string_length(value) || json_array_size(value) ||
           json_object_size(value);
}

static bool members_equal(rendering *run, json_t *a, json_t *b) {
    bool equal =
        json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; equal && i < json_array_size(a); i++)
        equal = are_equal(run, json_array_get(a, i), json_array_get(b, i));
    for (void *at = json_object_iter(a); equal && at; at = json_object_iter_next(a, at))
        equal = run_spend(run, (int64_t)strlen(json_object_iter_key(at))) &&
                are_equal(run, json_object_iter_value(at),
                          or_undefined(json_object_get(b, json_object_iter_key(at))));
    return equal;
}

bool are_equal(rendering *run, json_t *a, json_t *b) {
    if (!run_spend(run, 4))
        return false;
    if (is_numeric(a) && is_numeric(b))
        return numeric_value(a) == numeric_value(b);
    if (a == b || json_typeof(a) != json_typeof(b) || json_is_null(a))
        return a == b;
    if (json_is_string(a))
        return run_spend(run, ct_min(string_length(a), string_length(b))) && json_equal(a, b);
    if (!run_descend(run))
        return false;
    bool equal = members_equal(run, a, b);
    run->depth--;
    return equal;
}

json_t *as_list(rendering *run, json_t *value) {
    if (json_is_array(value))
        return value;
    if (json_is_object(value))
        return keys_of(run, value);
    if (!json_is_string(value) && value != UNDEFINED)
        run_fail(run, "cannot go through %s", type_name(value));
    json_t *list = run_keep(run, json_array());
    const char *text = json_string_value(value);
    for (int64_t at = 0; at < string_length(value) && !run->failed; at += utf8_width(text[at]))
        list_add(run, list, make_part(run, value, at, at + utf8_width(text[at])));
    return list;
}

/* Where a character starts; a negative index counts from the end. One out of range is an end. */
static int64_t character_offset(rendering *run, const json_t *string, int64_t index) {
    const char *text = json_string_value(string);
    int64_t length = string_length(string), at = index < 0 ? length : 0;
    for (; index > 0 && at < length && run_spend(run, 1); index--)
        at += utf8_width(text[at]);
    for (; index < 0 && at > 0 && run_spend(run, 1); index++)
        at = utf8_before(text, at);
    return at;
}

json_t *get_item(rendering *run, json_t *owner, json_t *key) {
    if (owner == UNDEFINED)
        return run_fail(run, "an undefined value has no \"%.40s\"",
                        json_is_string(key) ? json_string_value(key) : "items");
    if (json_is_object(owner))
        return mapping_get(run, owner, key);
    if (!is_whole(key) || !(json_is_array(owner) || json_is_string(owner)))
        return UNDEFINED;
    json_t *list = as_list(run, owner);
    int64_t index = whole_value(key);
    return or_undefined(
        json_array_get(list, index < 0 ? index + json_array_size(list) : (size_t)index));
}

static int64_t slice_bound(const json_t *given, int64_t count, int64_t stride, bool is_start) {
    int64_t lowest = stride > 0 ? 0 : -1, highest = count + lowest, bound = whole_value(given);
    if (!is_whole(given))
        return is_start == (stride > 0) ? lowest : highest;
    return ct_max(lowest, ct_min(highest, bound < 0 ? bound + count : bound));
}

json_t *get_slice(rendering *run, json_t *owner, json_t *start, json_t *stop, json_t *step) {
    int64_t stride = is_whole(step) ? ct_min(whole_value(step), INT32_MAX) : 1;
    if (stride == 0 || !(json_is_array(owner) || json_is_string(owner)))
        return run_fail(run, "cannot slice %s%s", type_name(owner), stride ? "" : " by 0");
    if (json_is_string(owner) && stride == 1) {
        int64_t from = character_offset(run, owner, whole_value(start));
        int64_t to =
            is_whole(stop) ? character_offset(run, owner, whole_value(stop)) : string_length(owner);
        return make_part(run, owner, from, ct_max(from, to));
    }
    json_t *items = as_list(run, owner), *part = run_keep(run, json_array());
    int64_t count = (int64_t)json_array_size(items), end = slice_bound(stop, count, stride, false);
    for (int64_t i = slice_bound(start, count, stride, true); stride > 0 ? i < end : i > end;
         i += stride)
        list_add(run, part, json_array_get(items, i));
    return json_is_array(owner) ? part : apply_filter(run, "join", part, &(arguments){0});
}

json_t *argument(const arguments *given, int position, const char *name) {
    for (int i = 0; i < given->count; i++)
        if (given->names[i] ? named(given->names[i], name) : i == position)
            return given->values[i];
    return UNDEFINED;
}

arguments arguments_after(const arguments *given, int skipped) {
    arguments rest = {0};
    for (int i = skipped; i < given->count; i++, rest.count++) {
        rest.values[rest.count] = given->values[i];
        rest.names[rest.count] = given->names[i];
    }
    return rest;
}
