#include "lib/jinja/run.h"

typedef enum flow { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow execute(rendering *run, const node *statement);

json_t *capture(rendering *run, const node *block) {
    string_builder *output = run->output, captured = {0};
    run->output = &captured;
    execute(run, block);
    run->output = output;
    return builder_finish(run, &captured);
}

static void define_macro(rendering *run, const node *macro) {
    CT_SCOPED char *shown = ct_format("<Macro '%s'>", macro->name);
    json_t *value = make_text(run, shown);
    value_note *note = note_for(run, value);
    note->macro = macro;
    note->home = run->innermost->variables;
    json_object_set(run->innermost->variables, macro->name, value);
}

/* A macro sees the scope that defined it, or the top one if that is out of the caller's sight. */
static scope *scope_holding(rendering *run, const json_t *variables) {
    for (scope *at = run->innermost; at; at = at->outer)
        if (at->variables == variables)
            return at;
    return run->top;
}

json_t *call_macro(rendering *run, const json_t *callee, const arguments *given) {
    value_note note = note_of(run, callee);
    const node *macro = note.macro;
    scope *caller = run->innermost,
          own = {run_keep(run, json_object()), scope_holding(run, note.home)};
    run->innermost = &own;
    for (int i = 1; i < macro->count && run_spend(run, 128); i++) {
        const node *parameter = macro->children[i];
        json_t *value = argument(given, i - 1, parameter->name);
        if (value == UNDEFINED && parameter->kind == NODE_KEYWORD)
            value = evaluate(run, parameter->children[0]);
        json_object_set(own.variables, parameter->name, value);
    }
    json_t *printed = capture(run, macro->children[0]);
    run->innermost = caller;
    return printed;
}

static void assign_member(rendering *run, const node *target, json_t *value) {
    json_t *owner = evaluate(run, target->children[0]);
    if (is_namespace(run, owner))
        json_object_set(owner, target->children[1]->name, value);
    else
        run_fail(run, "only a namespace's members can be set");
}

static void assign(rendering *run, const node *target, json_t *value) {
    if (!run_spend(run, 16))
        return;
    if (target->kind == NODE_NAME) {
        json_object_set(run->innermost->variables, target->name, value);
    } else if (target->kind == NODE_ITEM) {
        assign_member(run, target, value);
    } else if (json_array_size(value) == (size_t)target->count) {
        for (int i = 0; i < target->count; i++)
            assign(run, target->children[i], json_array_get(value, i));
    } else {
        run_fail(run, "cannot unpack %s into %d names", type_name(value), target->count);
    }
}

static json_t *loop_state(rendering *run, const json_t *items, json_int_t index) {
    json_int_t count = (json_int_t)json_array_size(items);
    run_spend(run, 1024);
    return run_keep(run, json_pack("{sIsIsIsIsIsbsbsO*sO*}", "index0", index, "index", index + 1,
                                   "revindex0", count - index - 1, "revindex", count - index,
                                   "length", count, "first", index == 0, "last", index == count - 1,
                                   "previtem", json_array_get(items, index - 1), "nextitem",
                                   json_array_get(items, index + 1)));
}

static json_t *wanted_items(rendering *run, const node *loop, json_t *items) {
    json_t *wanted = run_keep(run, json_array());
    for (size_t i = 0; i < json_array_size(items) && !run->failed; i++) {
        assign(run, loop->children[0], json_array_get(items, i));
        if (is_truthy(evaluate(run, loop->children[2])))
            list_add(run, wanted, json_array_get(items, i));
    }
    return wanted;
}

/* Each pass starts with no variables of its own. */
static flow execute_for(rendering *run, const node *loop) {
    json_t *items = as_list(run, evaluate(run, loop->children[1]));
    scope own = {run_keep(run, json_object()), run->innermost};
    run->innermost = &own;
    if (loop->children[2])
        items = wanted_items(run, loop, items);
    flow next = FLOW_NEXT;
    int64_t spans_before = run->result->span_count;
    for (size_t i = 0; i < json_array_size(items) && next != FLOW_BREAK && !run->failed; i++) {
        json_object_clear(own.variables);
        json_object_set(own.variables, "loop", loop_state(run, items, (json_int_t)i));
        assign(run, loop->children[0], json_array_get(items, i));
        next = execute(run, loop->children[3]);
    }
    run->innermost = own.outer;
    if (run->result->span_count > spans_before)
        run->loop_end = run->result->text.length;
    return json_array_size(items) == 0 ? execute(run, loop->children[4]) : FLOW_NEXT;
}

static flow execute_generation(rendering *run, const node *block) {
    int64_t start = run->output->text.length;
    flow next = execute(run, block);
    ct_range written = {start, run->output->text.length - start};
    builder_mark(run, run->output, (jinja_span){.source = JINJA_GENERATED, .bytes = written});
    return next;
}

static flow execute_kind(rendering *run, const node *statement) {
    node *const *children = statement->children;
    flow next = FLOW_NEXT;
    switch (statement->kind) {
    case NODE_BLOCK:
        for (int i = 0; i < statement->count && next == FLOW_NEXT && !run->failed; i++)
            next = execute(run, children[i]);
        return next;
    case NODE_PRINT:
        builder_add(run, run->output, as_string(run, evaluate(run, children[0])));
        return next;
    case NODE_IF:
        return execute(run, children[is_truthy(evaluate(run, children[0])) ? 1 : 2]);
    case NODE_FOR:
        return execute_for(run, statement);
    case NODE_SET:
        assign(run, children[0], evaluate(run, children[1]));
        return next;
    case NODE_MACRO:
        define_macro(run, statement);
        return next;
    case NODE_GENERATION:
        return execute_generation(run, children[0]);
    default:
        return statement->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow execute(rendering *run, const node *statement) {
    if (!statement || !run_descend(run))
        return FLOW_NEXT;
    flow next = execute_kind(run, statement);
    run->depth--;
    return next;
}

/* Namespaces may hold themselves. The rest go newest first, so no release recurses deeply. */
static void release_values(rendering *run) {
    for (size_t i = 0; i < json_array_size(run->namespaces); i++)
        json_object_clear(json_array_get(run->namespaces, i));
    json_decref(run->namespaces);
    json_decref(run->top->variables);
    for (size_t i = json_array_size(run->made); i-- > 0;)
        json_array_remove(run->made, i);
    json_decref(run->made);
}

ct_status jinja_render(const jinja_template *parsed, json_t *variables, jinja_trace *trace,
                       text_buffer *output) {
    scope given = {variables}, top = {json_object(), &given};
    string_builder printed = {.text = *output};
    rendering run = {.parsed = parsed,
                     .output = &printed,
                     .result = &printed,
                     .innermost = &top,
                     .top = &top,
                     .made = json_array(),
                     .namespaces = json_array()};
    text_add(&printed.text, "");
    if (trace)
        trace_sources(&run, trace->sources);
    execute(&run, parsed->root);
    release_values(&run);
    notes_free(&run);
    *output = printed.text;
    if (trace) {
        trace->spans = printed.spans;
        trace->count = printed.span_count;
        trace->loop_end = run.loop_end;
    } else {
        free(printed.spans);
    }
    return run.failed ? CT_INVALID : CT_OK;
}
