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

typedef struct rendering {
    const jinja_template *parsed;
    const jinja_observer *observer; /* NULL while output is captured */
    text_buffer *output;
    scope *innermost, *top;
    const node **macros;
    json_t *made, *namespaces; /* arrays */
    int macro_count, line, depth;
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
json_t *make_from_buffer(rendering *run, text_buffer *text); /* frees its bytes */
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

/* ---- format.c ---- */

json_t *as_string(rendering *run, json_t *value);
json_t *as_json(rendering *run, json_t *value, const arguments *given);
typedef enum key_order { KEYS_AS_GIVEN, KEYS_SORTED, KEYS_SORTED_IN_ANY_CASE } key_order;
/* A mapping's [key, value] pairs. */
json_t *pairs_of(rendering *run, json_t *mapping, key_order order);

/* ---- operators.c, strings.c and filters.c ---- */

json_t *apply_operator(rendering *run, const char *name, json_t *left, json_t *right);
json_t *apply_test(rendering *run, const char *name, json_t *subject, const arguments *given);
json_t *apply_string_method(rendering *run, const char *name, json_t *text, const arguments *given);
json_t *apply_method(rendering *run, const char *name, json_t *subject, const arguments *given);
json_t *apply_filter(rendering *run, const char *name, json_t *subject, const arguments *given);
json_t *apply_function(rendering *run, const char *name, const arguments *given);

/* ---- evaluate.c and execute.c ---- */

json_t *evaluate(rendering *run, const node *expression);
json_t *call_macro(rendering *run, const node *macro, const arguments *given);

static inline bool named(const char *name, const char *wanted) { return strcmp(name, wanted) == 0; }

#endif
