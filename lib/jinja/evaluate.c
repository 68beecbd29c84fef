#include "lib/jinja/run.h"

static json_t *look_up(rendering *run, const char *name) {
    for (const scope *at = run->innermost; at && run_spend(run, 4); at = at->outer) {
        json_t *value = json_object_get(at->variables, name);
        if (value)
            return value;
    }
    /* Functions are no values here, but templates ask whether they are defined. */
    return named(name, "strftime_now") || named(name, "raise_exception") ? json_true() : UNDEFINED;
}

static void add_argument(rendering *run, arguments *given, const char *name, json_t *value) {
    if (given->count == MOST_ARGUMENTS) {
        run_fail(run, "over %d arguments are not supported", MOST_ARGUMENTS);
        return;
    }
    given->names[given->count] = name;
    given->values[given->count++] = value;
}

static void spread_arguments(rendering *run, arguments *given, const node *spread) {
    json_t *value = evaluate(run, spread->children[0]);
    bool with_names = named(spread->name, "**");
    const json_t *items = with_names ? pairs_of(run, value) : as_list(run, value);
    for (size_t i = 0; i < json_array_size(items) && !run->failed; i++) {
        json_t *item = json_array_get(items, i);
        if (with_names)
            add_argument(run, given, json_string_value(as_string(run, json_array_get(item, 0))),
                         json_array_get(item, 1));
        else
            add_argument(run, given, NULL, item);
    }
}

static json_t *evaluate_call(rendering *run, const node *call) {
    const node *first = call->children[0];
    json_t *subject = evaluate(run, first);
    arguments given = {0};
    for (int i = 1; i < call->count && !run->failed; i++) {
        const node *child = call->children[i];
        if (child->kind == NODE_SPREAD)
            spread_arguments(run, &given, child);
        else if (child->kind == NODE_KEYWORD)
            add_argument(run, &given, child->name, evaluate(run, child->children[0]));
        else
            add_argument(run, &given, NULL, evaluate(run, child));
    }
    if (call->kind == NODE_FILTER)
        return apply_filter(run, call->name, subject, &given);
    if (call->kind == NODE_TEST)
        return apply_test(run, call->name, subject, &given);
    if (call->kind == NODE_METHOD)
        return apply_method(run, call->name, subject, &given);
    if (note_of(run, subject).macro)
        return call_macro(run, subject, &given);
    if (first->kind == NODE_NAME)
        return apply_function(run, first->name, &given);
    return run_fail(run, "cannot call %s", type_name(subject));
}

static json_t *evaluate_binary(rendering *run, const node *binary) {
    json_t *left = evaluate(run, binary->children[0]);
    if (named(binary->name, "and") || named(binary->name, "or"))
        return is_truthy(left) == named(binary->name, "or") ? left
                                                            : evaluate(run, binary->children[1]);
    return apply_operator(run, binary->name, left, evaluate(run, binary->children[1]));
}

/* As in Python, schema.items is the method even if there is such a key, and schema['items'] is the
 * method if there is none. Like a function, it is just true. */
static json_t *evaluate_item(rendering *run, const node *item) {
    json_t *owner = evaluate(run, item->children[0]), *key = evaluate(run, item->children[1]);
    json_t *value = get_item(run, owner, key);
    bool dotted = item->name != NULL;
    return (dotted || value == UNDEFINED) && names_method(run, owner, key) ? json_true() : value;
}

/* The kinds that need all of their children's values. */
static json_t *evaluate_whole(rendering *run, const node *expression) {
    json_t *parts = run_keep(run, json_array());
    for (int i = 0; i < expression->count && !run->failed; i++)
        list_add(run, parts, evaluate(run, expression->children[i]));
    if (run->failed || expression->kind == NODE_LIST)
        return parts;
    if (expression->kind == NODE_SLICE)
        return get_slice(run, json_array_get(parts, 0), json_array_get(parts, 1),
                         json_array_get(parts, 2), json_array_get(parts, 3));
    json_t *mapping = run_keep(run, json_object());
    for (int i = 0; i < expression->count; i += 2)
        mapping_set(run, mapping, json_array_get(parts, i), json_array_get(parts, i + 1));
    return mapping;
}

static json_t *evaluate_kind(rendering *run, const node *expression) {
    node *const *children = expression->children;
    switch (expression->kind) {
    case NODE_LITERAL:
        return expression->value;
    case NODE_NAME:
        return look_up(run, expression->name);
    case NODE_ITEM:
        return evaluate_item(run, expression);
    case NODE_CAPTURE:
        return capture(run, children[0]);
    case NODE_NOT:
        return json_boolean(!is_truthy(evaluate(run, children[0])));
    case NODE_BINARY:
        return evaluate_binary(run, expression);
    case NODE_CHOICE:
        return evaluate(run, children[is_truthy(evaluate(run, children[0])) ? 1 : 2]);
    case NODE_LIST:
    case NODE_DICTIONARY:
    case NODE_SLICE:
        return evaluate_whole(run, expression);
    default:
        return evaluate_call(run, expression);
    }
}

json_t *evaluate(rendering *run, const node *expression) {
    if (!expression || !run_descend(run))
        return UNDEFINED;
    run->line = expression->line;
    json_t *value = evaluate_kind(run, expression);
    run->depth--;
    return run->failed ? UNDEFINED : value;
}
