/* The filters that go through a list. */
#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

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
    string_builder all = {0};
    for (size_t i = 0; i < json_array_size(items) && run_spend(run, 4); i++) {
        json_t *item = get_path(run, json_array_get(items, i), argument(given, 1, "attribute"));
        if (i > 0)
            builder_add(run, &all, between);
        builder_add(run, &all, as_string(run, item));
    }
    return builder_finish(run, &all);
}

/* select, reject, selectattr and rejectattr. */
static json_t *sift(rendering *run, const char *name, json_t *items, const arguments *given) {
    int by_attribute = strstr(name, "attr") != NULL;
    const char *test = json_string_value(argument(given, by_attribute, ""));
    arguments rest = arguments_after(given, by_attribute + 1);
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
    arguments rest = arguments_after(given, 1);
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

/* What items are compared by: an attribute or the whole, in lower case unless case matters. */
static json_t *sort_keys(rendering *run, json_t *items, json_t *attribute,
                         const json_t *case_sensitive) {
    json_t *keys = run_keep(run, json_array());
    for (size_t i = 0; i < json_array_size(items) && !run->failed; i++) {
        json_t *key = get_path(run, json_array_get(items, i), attribute);
        if (json_is_string(key) && !is_truthy(case_sensitive))
            key = apply_string_method(run, "lower", key, &(arguments){0});
        list_add(run, keys, key);
    }
    return keys;
}

typedef struct sort_entry {
    rendering *run;
    json_t *item, *key;
    int64_t place; /* equal keys keep their order */
    int direction;
} sort_entry;

static int by_key(const void *left, const void *right) {
    const sort_entry *a = left, *b = right;
    int order = are_equal(a->run, a->key, b->key) ? 0 : order_of(a->run, a->key, b->key);
    if (order == 0)
        return (a->place > b->place) - (a->place < b->place);
    return order < 0 ? -a->direction : a->direction;
}

static json_t *sorted(rendering *run, const json_t *items, const json_t *keys, bool reverse) {
    int64_t count = (int64_t)json_array_size(items);
    if (!run_spend(run, 2 * count * (int64_t)sizeof(sort_entry)))
        return UNDEFINED;
    CT_SCOPED sort_entry *entries = ct_allocate(count + 1, sizeof *entries);
    for (int64_t i = 0; i < count; i++)
        entries[i] = (sort_entry){.run = run,
                                  .item = json_array_get(items, i),
                                  .key = json_array_get(keys, i),
                                  .place = i,
                                  .direction = reverse ? -1 : 1};
    qsort(entries, count, sizeof *entries, by_key);
    json_t *list = run_keep(run, json_array());
    for (int64_t i = 0; i < count; i++)
        list_add(run, list, entries[i].item);
    return list;
}

static json_t *sort(rendering *run, json_t *items, const arguments *given) {
    json_t *keys = sort_keys(run, items, argument(given, 2, "attribute"),
                             argument(given, 1, "case_sensitive"));
    return sorted(run, items, keys, is_truthy(argument(given, 0, "reverse")));
}

static json_t *dictsort(rendering *run, json_t *mapping, const arguments *given) {
    json_t *pairs = pairs_of(run, mapping);
    bool by_value = are_equal(run, argument(given, 1, "by"), make_text(run, "value"));
    json_t *keys =
        sort_keys(run, pairs, make_integer(run, by_value), argument(given, 0, "case_sensitive"));
    return sorted(run, pairs, keys, is_truthy(argument(given, 2, "reverse")));
}

json_t *pairs_by_key(rendering *run, json_t *mapping) {
    return dictsort(run, mapping, &(arguments){{json_true()}, .count = 1});
}

/* min, max and unique. */
static json_t *choose(rendering *run, const char *name, json_t *items, const arguments *given) {
    json_t *keys = sort_keys(run, items, argument(given, 1, "attribute"),
                             argument(given, 0, "case_sensitive"));
    if (!named(name, "unique"))
        return or_undefined(json_array_get(sorted(run, items, keys, named(name, "max")), 0));
    json_t *seen = run_keep(run, json_object()), *kept = run_keep(run, json_array());
    for (size_t i = 0; i < json_array_size(items) && !run->failed; i++) {
        if (mapping_get(run, seen, json_array_get(keys, i)) == UNDEFINED)
            list_add(run, kept, json_array_get(items, i));
        mapping_set(run, seen, json_array_get(keys, i), json_true());
    }
    return kept;
}

static json_t *sum(rendering *run, json_t *items, const arguments *given) {
    json_t *total = argument(given, 1, "start"), *attribute = argument(given, 0, "attribute");
    if (total == UNDEFINED)
        total = make_integer(run, 0);
    for (size_t i = 0; i < json_array_size(items) && !run->failed; i++)
        total = apply_operator(run, "+", total, get_path(run, json_array_get(items, i), attribute));
    return total;
}

json_t *apply_list_filter(rendering *run, const char *name, json_t *subject,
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
    if (named(name, "min") || named(name, "max") || named(name, "unique"))
        return choose(run, name, as_list(run, subject), given);
    if (named(name, "sort"))
        return sort(run, as_list(run, subject), given);
    if (named(name, "dictsort"))
        return dictsort(run, subject, given);
    if (named(name, "sum"))
        return sum(run, as_list(run, subject), given);
    /* These take none for an empty list. */
    json_t *items = is_truthy(subject) ? subject : UNDEFINED;
    if (named(name, "map"))
        return map(run, as_list(run, items), given);
    if (named(name, "select") || named(name, "reject") || named(name, "selectattr") ||
        named(name, "rejectattr"))
        return sift(run, name, as_list(run, items), given);
    return NULL;
}
