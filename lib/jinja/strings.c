/* The methods of Python's strings. */
#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

#include <utf8proc.h>

static bool is_space(const char *character) {
    int32_t point = utf8_point(character);
    utf8proc_category_t kind = utf8proc_category(point);
    return (point >= '\t' && point <= '\r') || (point >= 0x1C && point <= 0x1F) || point == 0x85 ||
           (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

/* `set` is a string of characters, or anything else for white space. */
static bool is_among(rendering *run, const char *character, const json_t *set) {
    if (!json_is_string(set))
        return run_spend(run, 4) && is_space(character);
    return run_spend(run, 4 + string_length(set)) &&
           memmem(json_string_value(set), json_string_length(set), character,
                  utf8_width(*character));
}

int64_t jinja_trimmed_length(const char *text, int64_t length) {
    while (length > 0 && is_space(text + utf8_before(text, length)))
        length = utf8_before(text, length);
    return length;
}

static json_t *strip(rendering *run, char side, const json_t *subject, const json_t *set) {
    const char *text = json_string_value(subject);
    int64_t start = 0, end = string_length(subject);
    while (side != 'l' && end > 0 && is_among(run, text + utf8_before(text, end), set))
        end = utf8_before(text, end);
    while (side != 'r' && start < end && is_among(run, text + start, set))
        start += utf8_width(text[start]);
    return make_part(run, subject, start, end);
}

/* The next separator from `at` on, or `end`. Without `mark` it is a run of white space. */
static const char *find_separator(const char *at, const char *end, const json_t *mark,
                                  int64_t *length) {
    *length = string_length(mark);
    if (*length > 0) {
        const char *found = memmem(at, end - at, json_string_value(mark), *length);
        return found ? found : end;
    }
    while (at < end && !is_space(at))
        at += utf8_width(*at);
    while (at + *length < end && is_space(at + *length))
        *length += utf8_width(at[*length]);
    return at;
}

static json_t *split(rendering *run, json_t *subject, const json_t *mark, const json_t *most) {
    bool on_spaces = !json_is_string(mark);
    if (!on_spaces && string_length(mark) == 0)
        return run_fail(run, "cannot split at an empty string");
    if (on_spaces)
        subject = strip(run, 'l', subject, NULL);
    json_t *parts = run_keep(run, json_array());
    const char *text = json_string_value(subject), *at = text, *end = at + string_length(subject);
    for (int64_t done = 0, length = 0; !run->failed && !(on_spaces && at == end); done++) {
        bool last = is_whole(most) && done == whole_value(most);
        const char *separator = last ? end : find_separator(at, end, mark, &length);
        list_add(run, parts, make_part(run, subject, at - text, separator - text));
        if (separator == end)
            break;
        at = separator + length;
    }
    return parts;
}

static json_t *reversed(rendering *run, json_t *value) {
    return get_slice(run, value, UNDEFINED, UNDEFINED, make_integer(run, -1));
}

static json_t *split_from_end(rendering *run, json_t *subject, json_t *mark, const json_t *most) {
    json_t *parts =
        split(run, reversed(run, subject), json_is_string(mark) ? reversed(run, mark) : mark, most);
    return apply_filter(run, "map", reversed(run, parts),
                        &(arguments){{make_text(run, "reverse")}, .count = 1});
}

static json_t *replace(rendering *run, json_t *subject, const arguments *given) {
    json_t *old = as_string(run, argument(given, 0, "old"));
    json_t *parts = split(run, subject, old, argument(given, 2, "count"));
    return apply_filter(run, "join", parts, &(arguments){{argument(given, 1, "new")}, .count = 1});
}

/* In characters, or -1. */
static json_t *find(rendering *run, const json_t *subject, const json_t *wanted) {
    const char *text = json_string_value(subject);
    const char *found = memmem(text, json_string_length(subject), json_string_value(wanted),
                               json_string_length(wanted));
    if (!found)
        return make_integer(run, -1);
    return apply_filter(run, "length", make_part(run, subject, 0, found - text), &(arguments){0});
}

/* `wanted` is a string, or a list of them. */
static bool has_end(rendering *run, const json_t *subject, const json_t *wanted, bool at_start) {
    for (size_t i = 0; i < json_array_size(wanted) && run_spend(run, 4); i++)
        if (json_is_string(json_array_get(wanted, i)) &&
            has_end(run, subject, json_array_get(wanted, i), at_start))
            return true;
    int64_t spare = string_length(subject) - string_length(wanted);
    return json_is_string(wanted) && spare >= 0 && run_spend(run, string_length(wanted)) &&
           memcmp(json_string_value(subject) + (at_start ? 0 : spare), json_string_value(wanted),
                  json_string_length(wanted)) == 0;
}

static json_t *remove_end(rendering *run, json_t *subject, const json_t *end, bool at_start) {
    if (!has_end(run, subject, end, at_start))
        return subject;
    int64_t start = at_start ? string_length(end) : 0;
    return make_part(run, subject, start, start + string_length(subject) - string_length(end));
}

static json_t *change_case(rendering *run, const char *name, const json_t *subject) {
    const char *text = json_string_value(subject);
    bool upper = named(name, "upper"), title = named(name, "title");
    bool starts_word = !named(name, "lower");
    string_builder changed = {0};
    for (int64_t at = 0; at < string_length(subject) && run_spend(run, 8);
         at += utf8_width(text[at])) {
        int32_t point = utf8_point(text + at);
        point = upper || starts_word ? utf8proc_toupper(point) : utf8proc_tolower(point);
        uint8_t encoded[4];
        text_append(&changed.text, (char *)encoded, utf8proc_encode_char(point, encoded));
        starts_word = title && utf8proc_toupper(point) == utf8proc_tolower(point);
    }
    builder_credit(run, &changed, subject, 0);
    return builder_finish(run, &changed);
}

/* The methods that yield a changed string; NULL for any other. */
static json_t *edit(rendering *run, const char *name, json_t *text, const arguments *given) {
    if (named(name, "strip") || named(name, "lstrip") || named(name, "rstrip"))
        return strip(run, name[0], text, argument(given, 0, "chars"));
    if (named(name, "removeprefix") || named(name, "removesuffix"))
        return remove_end(run, text, argument(given, 0, ""), named(name, "removeprefix"));
    if (named(name, "upper") || named(name, "lower") || named(name, "capitalize") ||
        named(name, "title"))
        return change_case(run, name, text);
    return NULL;
}

json_t *apply_string_method(rendering *run, const char *name, json_t *text,
                            const arguments *given) {
    if (!run_spend(run, string_length(text)))
        return UNDEFINED;
    json_t *edited = edit(run, name, text, given), *first = argument(given, 0, "sep");
    if (edited)
        return note_of(run, text).safe ? make_safe(run, edited) : edited;
    if (named(name, "split"))
        return split(run, text, first, argument(given, 1, "maxsplit"));
    if (named(name, "rsplit"))
        return split_from_end(run, text, first, argument(given, 1, "maxsplit"));
    if (named(name, "splitlines") && given->count == 0)
        return split_lines(run, text);
    if (named(name, "replace"))
        return replace(run, text, given);
    if (named(name, "format"))
        return fill_braces(run, text, given);
    if (named(name, "join"))
        return apply_filter(run, name, first, &(arguments){{text}, .count = 1});
    if ((named(name, "startswith") || named(name, "endswith")) && given->count == 1)
        return json_boolean(has_end(run, text, first, name[0] == 's'));
    if (named(name, "find") && given->count == 1 && json_is_string(first))
        return find(run, text, first);
    if (named(name, "count") && given->count == 1 && json_is_string(first))
        return make_integer(run, (int64_t)json_array_size(split(run, text, first, UNDEFINED)) - 1);
    return run_fail(run, "the string method %.40s is not supported", name);
}
