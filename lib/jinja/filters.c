/* Filters, the methods of mappings, and functions. */
#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

static arguments after(const arguments *given, int skipped) {
    arguments rest = {0};
    for (int i = skipped; i < given->count; i++, rest.count++) {
        rest.values[rest.count] = given->values[i];
        rest.names[rest.count] = given->names[i];
    }
    return rest;
}

/* `path` is a key, or several with dots between. */
static json_t *get_path(rendering *run, json_t *owner, json_t *path) {
    if (!json_is_string(path))
        return path == UNDEFINED ? owner : get_item(run, owner, path);
    arguments dot = {{make_string(run, ".", 1)}, .count = 1};
    json_t *keys = apply_string_method(run, "split", path, &dot);
    for (size_t i = 0; i < json_array_size(keys); i++)
        owner = get_item(run, owner, json_array_get(keys, i));
    return owner;
}

static json_t *join(rendering *run, json_t *items, const arguments *given) {
    const json_t *between = as_string(run, argument(given, 0, "d"));
    text_buffer all = {0};
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = get_path(run, json_array_get(items, i), argument(given, 1, "attribute"));
        const json_t *text = as_string(run, item);
        if (!run_spend(run, 1 + string_length(text) + string_length(between)))
            break;
        text_append(&all, json_string_value(between), i > 0 ? string_length(between) : 0);
        text_append(&all, json_string_value(text), string_length(text));
    }
    return make_from_buffer(run, &all);
}

/* select, reject, selectattr and rejectattr. */
static json_t *sift(rendering *run, const char *name, json_t *items, const arguments *given) {
    int by_attribute = strstr(name, "attr") != NULL;
    const char *test = json_string_value(argument(given, by_attribute, ""));
    arguments rest = after(given, by_attribute + 1);
    json_t *kept = run_keep(run, json_array());
    for (size_t i = 0; i < json_array_size(items) && run_spend(run, 16); i++) {
        json_t *item = json_array_get(items, i);
        json_t *value = by_attribute ? get_path(run, item, argument(given, 0, "")) : item;
        if (is_truthy(test ? apply_test(run, test, value, &rest) : value) == (name[0] == 's'))
            list_add(run, kept, item);
    }
    return kept;
}

static json_t *map(rendering *run, json_t *items, const arguments *given) {
    const char *filter = json_string_value(argument(given, 0, ""));
    arguments rest = after(given, 1);
    json_t *mapped = run_keep(run, json_array());
    for (size_t i = 0; i < json_array_size(items) && run_descend(run); i++, run->depth--) {
        json_t *item = json_array_get(items, i);
        item = filter ? apply_filter(run, filter, item, &rest)
                      : get_path(run, item, argument(given, -1, "attribute"));
        list_add(run, mapped, item == UNDEFINED ? argument(given, -1, "default") : item);
    }
    return mapped;
}

static json_t *length_of(rendering *run, json_t *value) {
    if (!json_is_string(value))
        return make_integer(run, (int64_t)json_array_size(as_list(run, value)));
    int64_t characters = 0;
    for (int64_t at = 0; at < string_length(value) && run_spend(run, 1); at++)
        characters += !utf8_continues(json_string_value(value)[at]);
    return make_integer(run, characters);
}

static json_t *extreme(rendering *run, const char *comparison, json_t *items) {
    json_t *best = or_undefined(json_array_get(items, 0));
    for (size_t i = 1; i < json_array_size(items) && run_spend(run, 16); i++)
        if (is_truthy(apply_operator(run, comparison, json_array_get(items, i), best)))
            best = json_array_get(items, i);
    return best;
}

/* NULL if there is no such filter. */
static json_t *filter_items(rendering *run, const char *name, json_t *subject,
                            const arguments *given) {
    if (named(name, "length") || named(name, "count"))
        return length_of(run, subject);
    if (named(name, "list"))
        return as_list(run, subject);
    if (named(name, "first") || named(name, "last"))
        return get_item(run, as_list(run, subject), make_integer(run, name[0] == 'f' ? 0 : -1));
    if (named(name, "reverse"))
        return get_slice(run, subject, UNDEFINED, UNDEFINED, make_integer(run, -1));
    if (named(name, "join"))
        return join(run, as_list(run, subject), given);
    if (named(name, "min") || named(name, "max"))
        return extreme(run, named(name, "min") ? "<" : ">", as_list(run, subject));
    /* These take none for an empty list. */
    json_t *items = is_truthy(subject) ? subject : UNDEFINED;
    if (named(name, "map"))
        return map(run, as_list(run, items), given);
    if (named(name, "select") || named(name, "reject") || named(name, "selectattr") ||
        named(name, "rejectattr"))
        return sift(run, name, as_list(run, items), given);
    return NULL;
}

static json_t *to_integer(rendering *run, json_t *value) {
    double number =
        json_is_string(value) ? strtod(json_string_value(value), NULL) : numeric_value(value);
    return make_integer(run, number > -9e18 && number < 9e18 ? (int64_t)number : 0);
}

json_t *apply_filter(rendering *run, const char *name, json_t *subject, const arguments *given) {
    static const char *const as_methods[] = {"upper", "lower", "capitalize", "title", "replace"};
    for (int i = 0; i < CT_COUNT(as_methods); i++)
        if (named(name, as_methods[i]))
            return apply_string_method(run, name, as_string(run, subject), given);
    if (named(name, "trim"))
        return apply_string_method(run, "strip", as_string(run, subject), given);
    if (named(name, "string") || named(name, "safe"))
        return as_string(run, subject);
    if (named(name, "tojson"))
        return as_json(run, subject, given);
    if (named(name, "int"))
        return to_integer(run, subject);
    if (named(name, "items") || named(name, "dictsort"))
        return pairs_of(run, subject,
                        named(name, "dictsort") ? KEYS_SORTED_IN_ANY_CASE : KEYS_AS_GIVEN);
    if (named(name, "default") || named(name, "d")) {
        bool absent =
            is_truthy(argument(given, 1, "boolean")) ? !is_truthy(subject) : subject == UNDEFINED;
        json_t *fallback = argument(given, 0, "default_value");
        return !absent ? subject : given->count > 0 ? fallback : make_string(run, "", 0);
    }
    json_t *result = filter_items(run, name, subject, given);
    return result ? result : run_fail(run, "the filter %.40s is not supported", name);
}

json_t *apply_method(rendering *run, const char *name, json_t *subject, const arguments *given) {
    if (json_is_string(subject))
        return apply_string_method(run, name, subject, given);
    if (json_is_object(subject) && named(name, "get")) {
        json_t *value = get_item(run, subject, argument(given, 0, ""));
        return value != UNDEFINED ? value : given->count > 1 ? given->values[1] : json_null();
    }
    if (json_is_object(subject) && named(name, "items"))
        return pairs_of(run, subject, KEYS_AS_GIVEN);
    if (json_is_object(subject) && named(name, "keys"))
        return as_list(run, subject);
    if (json_is_object(subject) && named(name, "values"))
        return map(run, pairs_of(run, subject, KEYS_AS_GIVEN),
                   &(arguments){{make_integer(run, 1)}, {"attribute"}, 1});
    return run_fail(run, "the method %.40s of %s is not supported", name, type_name(subject));
}

static json_t *make_range(rendering *run, const arguments *given) {
    int64_t start = given->count > 1 ? whole_value(given->values[0]) : 0;
    int64_t stop = whole_value(argument(given, given->count > 1, ""));
    int64_t step = given->count > 2 ? whole_value(given->values[2]) : 1;
    json_t *numbers = run_keep(run, json_array());
    for (__int128 i = start; (step > 0 ? i < stop : i > stop) && !run->failed; i += step)
        list_add(run, numbers, make_integer(run, (int64_t)i));
    return numbers;
}

static json_t *make_mapping(rendering *run, const arguments *given) {
    json_t *mapping = run_keep(run, json_object());
    for (int i = 0; i < given->count; i++) {
        if (given->names[i])
            json_object_set(mapping, given->names[i], given->values[i]);
        else if (run_spend(run, 128 * (int64_t)json_object_size(given->values[i])))
            json_object_update(mapping, given->values[i]);
    }
    return mapping;
}

static json_t *format_time(rendering *run, const char *format) {
    char text[256];
    int64_t length = (int64_t)strftime(text, sizeof text, format, &run->parsed->now);
    return make_string(run, text, utf8_valid_length(text, length));
}

json_t *apply_function(rendering *run, const char *name, const arguments *given) {
    if (named(name, "range"))
        return make_range(run, given);
    if (named(name, "dict") || named(name, "namespace")) {
        json_t *mapping = make_mapping(run, given);
        if (named(name, "namespace"))
            list_add(run, run->namespaces, mapping);
        return mapping;
    }
    const char *text = json_string_value(as_string(run, argument(given, 0, "")));
    if (named(name, "strftime_now"))
        return format_time(run, text);
    if (named(name, "raise_exception"))
        return run_fail(run, "%s", text);
    return run_fail(run, "the function %.40s is not supported", name);
}
