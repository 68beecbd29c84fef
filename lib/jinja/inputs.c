/* Which variables a template expects to be given. */
#include "lib/jinja/syntax.h"

/* The names that the template has set so far, in one loop or macro and in those around it. */
typedef struct bound_names {
    json_t *own;
    const struct bound_names *outer;
} bound_names;

static bool is_bound(const bound_names *bound, const char *name) {
    return bound && (json_object_get(bound->own, name) || is_bound(bound->outer, name));
}

static void bind_target(const node *target, const bound_names *bound) {
    if (target->kind == NODE_NAME || target->kind == NODE_KEYWORD)
        json_object_set(bound->own, target->name, json_true());
    for (int i = 0; target->kind == NODE_LIST && i < target->count; i++)
        bind_target(target->children[i], bound);
}

static void visit(const node *one, const bound_names *bound, json_t *inputs);

static void visit_from(const node *one, int first, const bound_names *bound, json_t *inputs) {
    for (int i = first; i < one->count; i++)
        visit(one->children[i], bound, inputs);
}

static void visit_loop(const node *loop, const bound_names *outer, json_t *inputs) {
    json_auto_t *own = json_pack("{sb}", "loop", true);
    bound_names bound = {own, outer};
    visit(loop->children[1], outer, inputs);
    bind_target(loop->children[0], &bound);
    visit_from(loop, 2, &bound, inputs);
}

static void visit_macro(const node *macro, const bound_names *outer, json_t *inputs) {
    json_auto_t *own = json_object();
    bound_names bound = {own, outer};
    for (int i = 1; i < macro->count; i++)
        bind_target(macro->children[i], &bound);
    visit(macro->children[0], &bound, inputs);
}

static void visit(const node *one, const bound_names *bound, json_t *inputs) {
    if (!one)
        return;
    switch (one->kind) {
    case NODE_NAME:
        if (!is_bound(bound, one->name))
            json_object_set(inputs, one->name, json_true());
        break;
    case NODE_SET:
        visit(one->children[1], bound, inputs);
        bind_target(one->children[0], bound);
        break;
    case NODE_FOR:
        visit_loop(one, bound, inputs);
        break;
    case NODE_MACRO:
        visit_macro(one, bound, inputs);
        break;
    case NODE_CALL: /* what is called is no data */
        visit_from(one, 1, bound, inputs);
        break;
    default:
        visit_from(one, 0, bound, inputs);
    }
}

json_t *jinja_inputs(const jinja_template *parsed) {
    json_t *inputs = json_object();
    json_auto_t *own = json_object();
    visit(parsed->root, &(bound_names){own}, inputs);
    return inputs;
}
