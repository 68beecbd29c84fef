#include "lib/jinja/run.h"

static const node *find_macro(const rendering *run, const char *name) {
    for (int i = run->macro_count - 1; i >= 0; i--)
        if (named(run->macros[i]->name, name))
            return run->macros[i];
    return NULL;
}

static json_t *look_up(const rendering *run, const char *name) {
    for (const scope *at = run->innermost; at; at = at->outer) {
        json_t *value = json_object_get(at->variables, name);
        if (value)
            return value;
    }
    /* Functions are no values here, but templates ask whether they are defined. */
    bool callable = named(name, "strftime_now") || named(name, "raise_exception");
    return callable || find_macro(run, name) ? json_true() : UNDEFINED;
}

static json_t *evaluate_call(rendering *run, const node *call) {
    bool has_subject = call->kind != NODE_CALL;
    if (call->count - has_subject > MOST_ARGUMENTS)
        return run_fail(run, "over %d arguments are not supported", MOST_ARGUMENTS);
    json_t *subject = has_subject ? evaluate(run, call->children[0]) : UNDEFINED;
    arguments given = {0};
    for (int i = has_subject; i < call->count; i++, given.count++) {
        const node *child = call->children[i];
        bool keyword = child->kind == NODE_KEYWORD;
        given.names[given.count] = keyword ? child->name : NULL;
        given.values[given.count] = evaluate(run, keyword ? child->children[0] : child);
    }
    if (call->kind == NODE_METHOD)
        return apply_method(run, call->name, subject, &given);
    if (call->kind == NODE_FILTER)
        return apply_filter(run, call->name, subject, &given);
    if (call->kind == NODE_TEST)
        return apply_test(run, call->name, subject, &given);
    const node *macro = find_macro(run, call->name);
    return macro ? call_macro(run, macro, &given) : apply_function(run, call->name, &given);
}

static json_t *evaluate_binary(rendering *run, const node *binary) {
    json_t *left = evaluate(run, binary->children[0]);
    if (named(binary->name, "and") || named(binary->name, "or"))
        return is_truthy(left) == named(binary->name, "or") ? left
                                                            : evaluate(run, binary->children[1]);
    return apply_operator(run, binary->name, left, evaluate(run, binary->children[1]));
}

/* The kinds that need all of their children's values. */
static json_t *evaluate_whole(rendering *run, const node *expression) {
    json_t *parts = run_keep(run, json_array());
    for (int i = 0; i < expression->count; i++)
        list_add(run, parts, evaluate(run, expression->children[i]));
    if (run->failed || expression->kind == NODE_LIST)
        return parts;
    if (expression->kind == NODE_SLICE)
        return get_slice(run, json_array_get(parts, 0), json_array_get(parts, 1),
                         json_array_get(parts, 2), json_array_get(parts, 3));
    json_t *mapping = run_keep(run, json_object());
    for (int i = 0; i < expression->count; i += 2) {
        const json_t *key = as_string(run, json_array_get(parts, i));
        if (run_spend(run, 128 + string_length(key)))
            json_object_set(mapping, json_string_value(key), json_array_get(parts, i + 1));
    }
    return mapping;
}

static json_t *evaluate_kind(rendering *run, const node *expression) {
    node *const *children = expression->children;
    switch (expression->kind) {
    case NODE_LITERAL:
        return expression->value;
    case NODE_NAME:
        return look_up(run, expression->name);
    case NODE_ITEM: {
        json_t *owner = evaluate(run, children[0]);
        return get_item(run, owner, evaluate(run, children[1]));
    }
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
