/* One rendering. Values are Jansson's, behave as Python's do, and last until it ends. After a
 * fault, everything yields UNDEFINED and does no more work, so callers need not check. */
#ifndef LIB_JINJA_RUN_H
#define LIB_JINJA_RUN_H

#include "lib/jinja/syntax.h"

extern json_t jinja_undefined; /* a null that is not json_null() */
#define UNDEFINED (&jinja_undefined)

typedef struct scope {
    json_t *variables;
    struct scope *outer;
} scope;

/* What is known of a value beyond its JSON. */
typedef struct value_note {
    const json_t *value;
    jinja_span *spans; /* its bytes that came from traced values */
    int64_t span_count;
    bool safe;          /* a string that HTML-escapes what is added to it, as Markup does */
    const node *macro;  /* the value stands for this */
    const json_t *home; /* the variables of the scope that defined the macro */
} value_note;

/* Start one as {0}. */
typedef struct string_builder {
    text_buffer text;
    jinja_span *spans;
    int64_t span_count;
} string_builder;

typedef struct rendering {
    const jinja_template *parsed;
    string_builder *output; /* the result, or what a macro or block captures */
    const string_builder *result;
    int64_t loop_end; /* as in jinja_trace */
    scope *innermost, *top;
    json_t *made, *namespaces; /* arrays */
    value_note *notes;
    int64_t note_count, note_capacity;
    int line, depth;
    int64_t spent;
    bool failed;
} rendering;

enum { MOST_ARGUMENTS = 32 };

/* For a filter, test or method, the subject is not among them. */
typedef struct arguments {
    json_t *values[MOST_ARGUMENTS];
    const char *names[MOST_ARGUMENTS]; /* NULL for one given by position */
    int count;
} arguments;

/* ---- values.c ---- */

json_t *run_fail(rendering *run, const char *format, ...) CT_PRINTF(2, 3);
/* Counts work or memory against the budget; false once the rendering has failed. */
bool run_spend(rendering *run, int64_t bytes);
/* Enter one level deeper, unless that fails; the caller then lowers `depth`. */
bool run_descend(rendering *run);
json_t *run_keep(rendering *run, json_t *made);
json_t *make_string(rendering *run, const char *text, int64_t length);
json_t *make_text(rendering *run, const char *text);
json_t *make_integer(rendering *run, int64_t value);
void list_add(rendering *run, json_t *list, json_t *item);

static inline json_t *or_undefined(json_t *value) { return value ? value : UNDEFINED; }
static inline bool is_whole(const json_t *value) {
    return json_is_integer(value) || json_is_boolean(value);
}
static inline bool is_numeric(const json_t *value) {
    return is_whole(value) || json_is_real(value);
}
static inline int64_t whole_value(const json_t *value) {
    return json_is_true(value) ? 1 : json_integer_value(value);
}
static inline double numeric_value(const json_t *value) {
    return json_is_true(value) ? 1 : json_number_value(value);
}
static inline int64_t string_length(const json_t *value) {
    return (int64_t)json_string_length(value);
}

const char *type_name(const json_t *value);
bool is_truthy(const json_t *value);
bool are_equal(rendering *run, json_t *a, json_t *b);
/* What a loop sees: a list's items, a mapping's keys, a string's characters. */
json_t *as_list(rendering *run, json_t *value);
json_t *get_item(rendering *run, json_t *owner, json_t *key);
json_t *get_slice(rendering *run, json_t *owner, json_t *start, json_t *stop, json_t *step);
/* The argument at `position` or of that name, else UNDEFINED. */
json_t *argument(const arguments *given, int position, const char *name);

/* The arguments that follow the first few. */
arguments arguments_after(const arguments *given, int skipped);

/* ---- text.c ---- */

value_note note_of(const rendering *run, const json_t *value); /* zeros if there is none */
value_note *note_for(rendering *run, const json_t *value);     /* lasts until the next call */
void notes_free(rendering *run);
void trace_sources(rendering *run, const json_t *sources);

void builder_add(rendering *run, string_builder *builder, const json_t *string);
void builder_add_part(rendering *run, string_builder *builder, const json_t *string, ct_range part);
/* Records that the bytes from `start` on are a rewriting of `value`. */
void builder_credit(rendering *run, string_builder *builder, const json_t *value, int64_t start);
void builder_mark(rendering *run, string_builder *builder, jinja_span span);
json_t *builder_finish(rendering *run, string_builder *builder);
json_t *make_part(rendering *run, const json_t *string, int64_t start, int64_t end); /* bytes */
json_t *make_safe(rendering *run, const json_t *string);
json_t *make_escaped(rendering *run, json_t *string);

/* ---- mappings.c ---- */

json_t *mapping_get(rendering *run, const json_t *mapping, json_t *key);
void mapping_set(rendering *run, json_t *mapping, json_t *key, json_t *value);
bool is_namespace(rendering *run, const json_t *value);
/* Whether `key` is the name of a method of `owner`, which is a mapping. */
bool names_method(rendering *run, const json_t *owner, const json_t *key);
json_t *keys_of(rendering *run, json_t *mapping);
json_t *pairs_of(rendering *run, json_t *mapping);            /* [key, value] for each */
json_t *make_mapping(rendering *run, const arguments *given); /* Python's dict() */
json_t *apply_mapping_method(rendering *run, const char *name, json_t *mapping,
                             const arguments *given);

/* ---- format.c and layout.c ---- */

json_t *as_string(rendering *run, json_t *value);
json_t *as_json(rendering *run, json_t *value, const arguments *given);
json_t *fill_braces(rendering *run, const json_t *pattern, const arguments *given); /* str.format */
json_t *fill_percents(rendering *run, const json_t *pattern, const json_t *values);
json_t *split_lines(rendering *run, const json_t *text);
json_t *indent_lines(rendering *run, const json_t *text, const arguments *given);

/* ---- lists.c ---- */

/* NULL if there is no such filter. */
json_t *apply_list_filter(rendering *run, const char *name, json_t *subject,
                          const arguments *given);
json_t *pairs_by_key(rendering *run, json_t *mapping);

/* ---- operators.c, strings.c and filters.c ---- */

/* Below, at or above 0, as `left` sorts before, with or after `right`. */
int order_of(rendering *run, const json_t *left, const json_t *right);
json_t *apply_operator(rendering *run, const char *name, json_t *left, json_t *right);
json_t *apply_test(rendering *run, const char *name, json_t *subject, const arguments *given);
json_t *apply_string_method(rendering *run, const char *name, json_t *text, const arguments *given);
json_t *apply_method(rendering *run, const char *name, json_t *subject, const arguments *given);
json_t *apply_filter(rendering *run, const char *name, json_t *subject, const arguments *given);
json_t *apply_function(rendering *run, const char *name, const arguments *given);

/* ---- evaluate.c and execute.c ---- */

json_t *evaluate(rendering *run, const node *expression);
json_t *capture(rendering *run, const node *block); /* what it prints, as a string */
json_t *call_macro(rendering *run, const json_t *callee, const arguments *given);

static inline bool named(const char *name, const char *wanted) { return strcmp(name, wanted) == 0; }

#endif
