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
static bool is_among(const char *character, const json_t *set) {
    if (!json_is_string(set))
        return is_space(character);
    return memmem(json_string_value(set), json_string_length(set), character,
                  utf8_width(*character));
}

static int64_t length_without(const char *text, int64_t length, const json_t *set) {
    while (length > 0 && is_among(text + utf8_before(text, length), set))
        length = utf8_before(text, length);
    return length;
}

int64_t jinja_trimmed_length(const char *text, int64_t length) {
    return length_without(text, length, NULL);
}

static json_t *strip(rendering *run, char side, const json_t *subject, const json_t *set) {
    const char *text = json_string_value(subject);
    int64_t start = 0, end = string_length(subject);
    if (side != 'l')
        end = length_without(text, end, set);
    while (side != 'r' && start < end && is_among(text + start, set))
        start += utf8_width(text[start]);
    return make_string(run, text + start, end - start);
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
    const char *at = json_string_value(subject), *end = at + string_length(subject);
    for (int64_t done = 0, length = 0; !run->failed && !(on_spaces && at == end); done++) {
        bool last = is_whole(most) && done == whole_value(most);
        const char *separator = last ? end : find_separator(at, end, mark, &length);
        list_add(run, parts, make_string(run, at, separator - at));
        if (separator == end)
            break;
        at = separator + length;
    }
    return parts;
}

static json_t *replace(rendering *run, json_t *subject, const arguments *given) {
    json_t *old = as_string(run, argument(given, 0, "old"));
    json_t *parts = split(run, subject, old, argument(given, 2, "count"));
    return apply_filter(run, "join", parts, &(arguments){{argument(given, 1, "new")}, .count = 1});
}

/* `wanted` is a string, or a list of them. */
static bool has_end(const json_t *subject, const json_t *wanted, bool at_start) {
    for (size_t i = 0; i < json_array_size(wanted); i++)
        if (json_is_string(json_array_get(wanted, i)) &&
            has_end(subject, json_array_get(wanted, i), at_start))
            return true;
    int64_t spare = string_length(subject) - string_length(wanted);
    return json_is_string(wanted) && spare >= 0 &&
           memcmp(json_string_value(subject) + (at_start ? 0 : spare), json_string_value(wanted),
                  json_string_length(wanted)) == 0;
}

static json_t *change_case(rendering *run, const char *name, const json_t *subject) {
    const char *text = json_string_value(subject);
    bool upper = named(name, "upper"), title = named(name, "title");
    bool starts_word = !named(name, "lower");
    text_buffer changed = {0};
    for (int64_t at = 0; at < string_length(subject); at += utf8_width(text[at])) {
        int32_t point = utf8_point(text + at);
        point = upper || starts_word ? utf8proc_toupper(point) : utf8proc_tolower(point);
        changed.length += utf8proc_encode_char(point, (uint8_t *)text_reserve(&changed, 4));
        starts_word = title && utf8proc_toupper(point) == utf8proc_tolower(point);
    }
    return make_from_buffer(run, &changed);
}

json_t *apply_string_method(rendering *run, const char *name, json_t *text,
                            const arguments *given) {
    if (!run_spend(run, string_length(text)))
        return UNDEFINED;
    if (named(name, "strip") || named(name, "lstrip") || named(name, "rstrip"))
        return strip(run, name[0], text, argument(given, 0, "chars"));
    if (named(name, "split"))
        return split(run, text, argument(given, 0, "sep"), argument(given, 1, "maxsplit"));
    if (named(name, "replace"))
        return replace(run, text, given);
    if ((named(name, "startswith") || named(name, "endswith")) && given->count == 1)
        return json_boolean(has_end(text, given->values[0], name[0] == 's'));
    if (named(name, "upper") || named(name, "lower") || named(name, "capitalize") ||
        named(name, "title"))
        return change_case(run, name, text);
    if (named(name, "join"))
        return apply_filter(run, name, argument(given, 0, ""), &(arguments){{text}, .count = 1});
    return run_fail(run, "the string method %.40s is not supported", name);
}
