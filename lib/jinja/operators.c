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
    string_builder both = {0};
    builder_add(run, &both, left);
    builder_add(run, &both, right);
    return builder_finish(run, &both);
}

static json_t *add_sequences(rendering *run, json_t *left, json_t *right) {
    if (!note_of(run, left).safe && !note_of(run, right).safe)
        return concatenate(run, left, right);
    return make_safe(run, concatenate(run, make_escaped(run, left), make_escaped(run, right)));
}

static json_t *repeat_text(rendering *run, const json_t *text, int64_t times) {
    string_builder all = {0};
    for (int64_t i = 0; i < times && run_spend(run, 16); i++)
        builder_add(run, &all, text);
    return builder_finish(run, &all);
}

static json_t *repeat(rendering *run, json_t *sequence, int64_t times) {
    if (json_is_string(sequence))
        return repeat_text(run, sequence, times);
    json_t *all = run_keep(run, json_array());
    int64_t cost = 16 + 16 * (int64_t)json_array_size(sequence);
    for (int64_t i = 0; i < times && run_spend(run, cost); i++)
        json_array_extend(all, sequence);
    return all;
}

static json_t *contains(rendering *run, json_t *part, json_t *whole) {
    if (json_is_string(whole) && !json_is_string(part))
        return mismatch(run, "in", part, whole);
    if (json_is_string(whole))
        return json_boolean(run_spend(run, string_length(whole) / 4) &&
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

static int order_of_lists(rendering *run, const json_t *left, const json_t *right) {
    size_t lefts = json_array_size(left), rights = json_array_size(right);
    int order = 0;
    for (size_t i = 0; order == 0 && i < lefts && i < rights && run_descend(run); i++, run->depth--)
        order = order_of(run, json_array_get(left, i), json_array_get(right, i));
    return order ? order : (lefts > rights) - (lefts < rights);
}

int order_of(rendering *run, const json_t *left, const json_t *right) {
    if (!run_spend(run, 16 + ct_min(string_length(left), string_length(right))))
        return 0;
    if (json_is_string(left) && json_is_string(right))
        return strcmp(json_string_value(left), json_string_value(right));
    if (json_is_array(left) && json_is_array(right))
        return order_of_lists(run, left, right);
    if (!is_numeric(left) || !is_numeric(right))
        run_fail(run, "cannot compare %s with %s", type_name(left), type_name(right));
    double a = numeric_value(left), b = numeric_value(right);
    return (a > b) - (a < b);
}

static json_t *compare(rendering *run, const char *name, const json_t *left, const json_t *right) {
    int order = order_of(run, left, right);
    return json_boolean(order == 0 ? name[1] == '=' : (order < 0) == (name[0] == '<'));
}

static bool is_sequence(const json_t *value) {
    return json_is_string(value) || json_is_array(value);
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
    if (named(name, "+") && json_typeof(left) == json_typeof(right) && is_sequence(left))
        return add_sequences(run, left, right);
    if (named(name, "*") && is_sequence(left) && is_whole(right))
        return repeat(run, left, whole_value(right));
    if (named(name, "*") && is_whole(left) && is_sequence(right))
        return repeat(run, right, whole_value(left));
    if (named(name, "%") && json_is_string(left))
        return fill_percents(run, left,
                             json_is_array(right) ? right : run_keep(run, json_pack("[O]", right)));
    return arithmetic(run, name, left, right);
}

/* The operator that a test is another name for, or NULL. */
static const char *operator_of(const char *test) {
    static const char *const aliases[][2] = {
        {"equalto", "=="}, {"eq", "=="}, {"==", "=="},      {"ne", "!="},
        {"!=", "!="},      {"lt", "<"},  {"le", "<="},      {"gt", ">"},
        {"ge", ">="},      {"in", "in"}, {"<", "<"},        {"<=", "<="},
        {">", ">"},        {">=", ">="}, {"lessthan", "<"}, {"greaterthan", ">"}};
    for (int i = 0; i < CT_COUNT(aliases); i++)
        if (named(test, aliases[i][0]))
            return aliases[i][1];
    return NULL;
}

json_t *apply_test(rendering *run, const char *name, json_t *subject, const arguments *given) {
    bool container = is_sequence(subject) || json_is_object(subject) || subject == UNDEFINED;
    bool macro = note_of(run, subject).macro != NULL;
    const struct {
        const char *name;
        bool holds;
    } tests[] = {
        {"defined", subject != UNDEFINED},
        {"undefined", subject == UNDEFINED},
        {"none", subject == json_null()},
        {"string", json_is_string(subject) && !macro},
        {"callable", macro},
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
    if (named(name, "divisibleby"))
        return json_boolean(!is_truthy(arithmetic(run, "%", subject, argument(given, 0, "num"))));
    if (!operator_of(name))
        return run_fail(run, "the test %.40s is not supported", name);
    return apply_operator(run, operator_of(name), subject, argument(given, 0, "other"));
}
