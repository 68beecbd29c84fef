/* Binary operators and tests. */
#include "lib/jinja/run.h"

static json_t *mismatch(rendering *run, const char *name, const json_t *left, const json_t *right) {
    return run_fail(run, "cannot apply %s to %s and %s", name, type_name(left), type_name(right));
}

/* Python rounds quotients down, so a remainder has the divisor's sign. */
static json_t *whole_arithmetic(rendering *run, const char *name, int64_t a, int64_t b) {
    int64_t result;
    if (name[0] == '/' || name[0] == '%') {
        if (b == 0 || a == INT64_MIN)
            return run_fail(run, "cannot divide %lld by %lld", (long long)a, (long long)b);
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        return make_integer(run, name[0] == '/' ? a / b - rounded_up : a % b + rounded_up * b);
    }
    bool overflowed = name[0] == '+'   ? __builtin_add_overflow(a, b, &result)
                      : name[0] == '-' ? __builtin_sub_overflow(a, b, &result)
                                       : __builtin_mul_overflow(a, b, &result);
    return overflowed ? run_fail(run, "a number is out of range") : make_integer(run, result);
}

static json_t *arithmetic(rendering *run, const char *name, json_t *left, json_t *right) {
    if (is_whole(left) && is_whole(right) && !named(name, "/"))
        return whole_arithmetic(run, name, whole_value(left), whole_value(right));
    if (!is_numeric(left) || !is_numeric(right) || named(name, "//") || named(name, "%"))
        return mismatch(run, name, left, right);
    double a = numeric_value(left), b = numeric_value(right);
    double sum = name[0] == '+' ? a + b : a - b, product = name[0] == '*' ? a * b : a / b;
    return run_keep(run, json_real(name[0] == '+' || name[0] == '-' ? sum : product));
}

static json_t *concatenate(rendering *run, json_t *left, json_t *right) {
    if (json_is_array(left)) {
        json_t *both = run_keep(run, json_array());
        if (run_spend(run, 16 * (int64_t)(json_array_size(left) + json_array_size(right)))) {
            json_array_extend(both, left);
            json_array_extend(both, right);
        }
        return both;
    }
    text_buffer both = {0};
    text_append(&both, json_string_value(left), string_length(left));
    text_append(&both, json_string_value(right), string_length(right));
    return make_from_buffer(run, &both);
}

static json_t *repeat(rendering *run, const json_t *text, int64_t times) {
    text_buffer all = {0};
    for (int64_t i = 0; i < times && run_spend(run, string_length(text) + 16); i++)
        text_append(&all, json_string_value(text), string_length(text));
    return make_from_buffer(run, &all);
}

static json_t *contains(rendering *run, json_t *part, json_t *whole) {
    if (json_is_string(whole) && !json_is_string(part))
        return mismatch(run, "in", part, whole);
    if (json_is_string(whole))
        return json_boolean(run_spend(run, string_length(whole) / 16) &&
                            memmem(json_string_value(whole), json_string_length(whole),
                                   json_string_value(part), json_string_length(part)));
    if (json_is_object(whole))
        return json_boolean(get_item(run, whole, part) != UNDEFINED);
    json_t *items = as_list(run, whole);
    for (size_t i = 0; i < json_array_size(items) && run_spend(run, 1); i++)
        if (are_equal(run, part, json_array_get(items, i)))
            return json_true();
    return json_false();
}

static json_t *compare(rendering *run, const char *name, const json_t *left, const json_t *right) {
    int order;
    if (json_is_string(left) && json_is_string(right))
        order = strcmp(json_string_value(left), json_string_value(right));
    else if (is_numeric(left) && is_numeric(right))
        order = (numeric_value(left) > numeric_value(right)) -
                (numeric_value(left) < numeric_value(right));
    else
        return mismatch(run, name, left, right);
    return json_boolean(order == 0 ? name[1] == '=' : (order < 0) == (name[0] == '<'));
}

json_t *apply_operator(rendering *run, const char *name, json_t *left, json_t *right) {
    if (named(name, "==") || named(name, "!="))
        return json_boolean(are_equal(run, left, right) == (name[0] == '='));
    if (name[0] == '<' || name[0] == '>')
        return compare(run, name, left, right);
    if (named(name, "in"))
        return contains(run, left, right);
    if (named(name, "~"))
        return concatenate(run, as_string(run, left), as_string(run, right));
    if (named(name, "+") && json_typeof(left) == json_typeof(right) &&
        (json_is_string(left) || json_is_array(left)))
        return concatenate(run, left, right);
    if (named(name, "*") && json_is_string(left) && is_whole(right))
        return repeat(run, left, whole_value(right));
    return arithmetic(run, name, left, right);
}

/* The operator that a test is another name for, or NULL. */
static const char *operator_of(const char *test) {
    static const char *const aliases[][2] = {
        {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},
        {"lt", "<"},       {"le", "<="}, {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
    for (int i = 0; i < CT_COUNT(aliases); i++)
        if (named(test, aliases[i][0]))
            return aliases[i][1];
    return NULL;
}

json_t *apply_test(rendering *run, const char *name, json_t *subject, const arguments *given) {
    bool container = json_is_string(subject) || json_is_array(subject) || json_is_object(subject) ||
                     subject == UNDEFINED;
    const struct {
        const char *name;
        bool holds;
    } tests[] = {
        {"defined", subject != UNDEFINED},
        {"undefined", subject == UNDEFINED},
        {"none", subject == json_null()},
        {"string", json_is_string(subject)},
        {"mapping", json_is_object(subject)},
        {"iterable", container},
        {"sequence", container},
        {"number", is_numeric(subject)},
        {"integer", json_is_integer(subject)},
        {"float", json_is_real(subject)},
        {"boolean", json_is_boolean(subject)},
        {"true", json_is_true(subject)},
        {"false", json_is_false(subject)},
        {"odd", whole_value(subject) % 2 != 0},
        {"even", whole_value(subject) % 2 == 0},
        {"sameas", subject == argument(given, 0, "other")},
    };
    for (int i = 0; i < CT_COUNT(tests); i++)
        if (named(name, tests[i].name))
            return json_boolean(tests[i].holds);
    if (!operator_of(name))
        return run_fail(run, "the test %.40s is not supported", name);
    return apply_operator(run, operator_of(name), subject, argument(given, 0, "other"));
}
