/* Mappings. Jansson's keys are strings, so any other key is kept as its JSON, after a byte that no
 * UTF-8 has. */
#include "lib/jinja/run.h"

#define OTHER_KEY "\xff"

/* The text lasts until the rendering ends. */
static const char *stored_key(rendering *run, json_t *key) {
    if (json_is_string(key))
        return run_spend(run, string_length(key)) ? json_string_value(key) : "";
    json_t *plain = is_whole(key) ? make_integer(run, whole_value(key)) : key;
    string_builder stored = {0};
    text_add(&stored.text, OTHER_KEY);
    if (key != UNDEFINED)
        builder_add(run, &stored, as_json(run, plain, &(arguments){0}));
    return json_string_value(builder_finish(run, &stored));
}

static json_t *key_at(rendering *run, void *place) {
    const char *stored = json_object_iter_key(place);
    if (stored[0] != OTHER_KEY[0])
        return make_string(run, stored, (int64_t)strlen(stored));
    run_spend(run, 128 * (int64_t)strlen(stored));
    json_t *key = json_loads(stored + 1, JSON_DECODE_ANY, NULL);
    return key ? run_keep(run, key) : UNDEFINED;
}

json_t *mapping_get(rendering *run, const json_t *mapping, json_t *key) {
    return or_undefined(json_object_get(mapping, stored_key(run, key)));
}

bool is_namespace(rendering *run, const json_t *value) {
    for (size_t i = json_array_size(run->namespaces); i-- > 0 && run_spend(run, 1);)
        if (json_array_get(run->namespaces, i) == value)
            return true;
    return false;
}

bool names_method(rendering *run, const json_t *owner, const json_t *key) {
    const char *name = json_string_value(key);
    return name && json_is_object(owner) &&
           (named(name, "items") || named(name, "keys") || named(name, "values") ||
            named(name, "get")) &&
           !is_namespace(run, owner);
}

void mapping_set(rendering *run, json_t *mapping, json_t *key, json_t *value) {
    const char *stored = stored_key(run, key);
    if (run_spend(run, 128))
        json_object_set_nocheck(mapping, stored, value);
}

json_t *keys_of(rendering *run, json_t *mapping) {
    json_t *keys = run_keep(run, json_array());
    for (void *at = json_object_iter(mapping); at && !run->failed;
         at = json_object_iter_next(mapping, at))
        list_add(run, keys, key_at(run, at));
    return keys;
}

json_t *pairs_of(rendering *run, json_t *mapping) {
    if (!json_is_object(mapping) && mapping != UNDEFINED)
        run_fail(run, "%s has no keys and values", type_name(mapping));
    json_t *pairs = run_keep(run, json_array());
    for (void *at = json_object_iter(mapping); at && !run->failed;
         at = json_object_iter_next(mapping, at)) {
        json_t *key = key_at(run, at);
        list_add(run, pairs, run_keep(run, json_pack("[OO]", key, json_object_iter_value(at))));
    }
    return pairs;
}

json_t *make_mapping(rendering *run, const arguments *given) {
    json_t *mapping = run_keep(run, json_object());
    for (int i = 0; i < given->count; i++) {
        json_t *value = given->values[i];
        if (given->names[i]) {
            mapping_set(run, mapping, make_text(run, given->names[i]), value);
            continue;
        }
        const json_t *pairs = json_is_array(value) ? value : pairs_of(run, value);
        for (size_t p = 0; p < json_array_size(pairs) && !run->failed; p++) {
            const json_t *pair = json_array_get(pairs, p);
            if (json_array_size(pair) != 2)
                return run_fail(run, "cannot take %s for a key and a value", type_name(pair));
            mapping_set(run, mapping, json_array_get(pair, 0), json_array_get(pair, 1));
        }
    }
    return mapping;
}

json_t *apply_mapping_method(rendering *run, const char *name, json_t *mapping,
                             const arguments *given) {
    if (named(name, "get")) {
        json_t *value = mapping_get(run, mapping, argument(given, 0, ""));
        return value != UNDEFINED ? value : given->count > 1 ? given->values[1] : json_null();
    }
    if (named(name, "items"))
        return pairs_of(run, mapping);
    if (named(name, "keys"))
        return keys_of(run, mapping);
    if (named(name, "values"))
        return apply_filter(run, "map", pairs_of(run, mapping),
                            &(arguments){{make_integer(run, 1)}, {"attribute"}, 1});
    return run_fail(run, "the method %.40s of a mapping is not supported", name);
}
