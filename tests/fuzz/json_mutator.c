/* Mutates an input that is JSON as a tree. Jansson is not compiled with coverage, so changes to the
 * bytes alone would seldom get past it. Keys and texts come from the file FUZZ_WORDS. */
#include <ctrain/base.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_TEXT = 4096, KEPT = 256 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static const char EDGES[] =
    "[null, true, false, \"\", \" \", \"\\n\", \"a\\u0000b\", \"\\u00e9\", [], {}, [[]], [{}], "
    "[null], 0, 1, -1, 2, 3, 7, -100, 255, 256, 1024, 4096, 65536, 1048576, 16777216, 2147483647, "
    "2147483648, -2147483649, 4294967296, 4611686018427387903, 4611686018427387904, "
    "9223372036854775807, -9223372036854775808, 0.0, 0.5, 1.0, -0.5, 1e-300, 1e12, 1e300, -1e300]";

static json_t *edges, *words;
static json_t *kept; /* members of earlier inputs, each as [key, value] */
static unsigned state;

static size_t below(size_t count) { return count ? (size_t)rand_r(&state) % count : 0; }
static json_t *any_of(json_t *array) {
    return json_array_get(array, below(json_array_size(array)));
}

static void start(void) {
    edges = json_loads(EDGES, JSON_ALLOW_NUL, NULL);
    words = json_array();
    kept = json_array();
    FILE *file = fopen(FUZZ_WORDS, "r");
    if (!file)
        abort();
    for (char line[LONGEST_TEXT]; fgets(line, sizeof line, file);)
        json_array_append_new(words, json_loads(line, JSON_DECODE_ANY, NULL));
    fclose(file);
}

static json_t *mutated_text(const json_t *old) {
    char text[LONGEST_TEXT];
    size_t length = (size_t)ct_min((int64_t)json_string_length(old), LONGEST_TEXT / 2);
    memcpy(text, json_string_value(old), length);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, length, 2 * length + 16));
}

/* A new reference, or NULL, which Jansson's setters ignore. */
static json_t *value_for(const json_t *old) {
    if (json_is_string(old) && below(2))
        return mutated_text(old);
    size_t choice = json_is_number(old) && below(2) ? 0 : below(4);
    if (choice == 2)
        return json_copy(any_of(words));
    return json_deep_copy(choice == 3 ? json_array_get(any_of(kept), 1) : any_of(edges));
}

static void mutate_array(json_t *array) {
    size_t index = below(json_array_size(array)), choice = below(5);
    json_t *child = json_array_get(array, index);
    if (choice == 0)
        json_array_remove(array, index);
    else if (choice == 1)
        json_array_insert_new(array, below(json_array_size(array) + 1), json_deep_copy(child));
    else if (choice == 2)
        json_array_append_new(array, value_for(child));
    else
        json_array_set_new(array, index, value_for(child));
}

static void keep(const char *key, const json_t *value) {
    if (json_array_size(kept) == KEPT)
        json_array_remove(kept, below(KEPT));
    json_array_append_new(kept, json_pack("[so]", key, json_deep_copy(value)));
}

static void mutate_object(json_t *object) {
    void *at = json_object_iter(object);
    for (size_t skipped = below(json_object_size(object)); skipped > 0; skipped--)
        at = json_object_iter_next(object, at);
    json_t *child = json_object_iter_value(at), *graft = any_of(kept);
    size_t choice = below(6);
    if (choice == 0 || !at) {
        json_object_set_new(object, json_string_value(any_of(words)), value_for(child));
    } else if (choice == 1) {
        json_object_set_new(object, json_string_value(json_array_get(graft, 0)),
                            json_deep_copy(json_array_get(graft, 1)));
    } else if (choice == 2) {
        keep(json_object_iter_key(at), child);
        json_object_del(object, json_object_iter_key(at));
    } else {
        json_object_iter_set_new(object, at, value_for(child));
    }
}

/* One of the arrays and objects directly within `parent`, or NULL. */
static json_t *any_branch(json_t *parent) {
    json_t *chosen = NULL;
    void *at = json_object_iter(parent);
    for (size_t i = 0, seen = 0; at || i < json_array_size(parent); i++) {
        json_t *child = at ? json_object_iter_value(at) : json_array_get(parent, i);
        if ((json_is_object(child) || json_is_array(child)) && below(++seen) == 0)
            chosen = child;
        at = json_object_iter_next(parent, at);
    }
    return chosen;
}

static void mutate(json_t *value) {
    for (json_t *branch; below(3) && (branch = any_branch(value));)
        value = branch;
    if (json_is_array(value))
        mutate_array(value);
    else
        mutate_object(value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    if (!edges)
        start();
    state = seed;
    json_auto_t *root = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!root || below(16) == 0)
        return LLVMFuzzerMutate(data, size, most);
    mutate(root);
    /* With lines, and a last newline, as a manifest ends. */
    CT_SCOPED char *text = json_dumps(root, JSON_INDENT(1));
    size_t length = text ? strlen(text) : most;
    if (length >= most)
        return LLVMFuzzerMutate(data, size, most);
    memcpy(data, text, length);
    data[length] = '\n';
    return length + 1;
}
