/* The filters of single values, and functions. */
#include "lib/common/utf8.h"
#include "lib/jinja/run.h"

#include <math.h>

/* False unless the value is a number, or a string that holds one. */
static bool read_number(rendering *run, const json_t *value, double *number) {
    *number = numeric_value(value);
    if (!json_is_string(value) || !run_spend(run, 8 * string_length(value)))
        return is_numeric(value);
    const char *text = json_string_value(value);
    char *end;
    *number = strtod(text, &end);
    return end > text && end == text + jinja_trimmed_length(text, string_length(value)) &&
           isfinite(*number) && !strpbrk(text, "xX");
}

static json_t *to_integer(rendering *run, json_t *value, json_t *fallback) {
    double number;
    if (json_is_integer(value))
        return value;
    if (read_number(run, value, &number) && number > -9e18 && number < 9e18)
        return make_integer(run, (int64_t)number);
    return fallback != UNDEFINED ? fallback : make_integer(run, 0);
}

static json_t *to_real(rendering *run, const json_t *value, json_t *fallback) {
    double number;
    if (read_number(run, value, &number))
        return run_keep(run, json_real(number));
    return fallback != UNDEFINED ? fallback : run_keep(run, json_real(0));
}

/* NULL if there is no such filter. */
static json_t *apply_text_filter(rendering *run, const char *name, json_t *subject,
                                 const arguments *given) {
    static const char *const as_methods[] = {"upper", "lower", "capitalize", "title", "replace"};
    for (int i = 0; i < CT_COUNT(as_methods); i++)
        if (named(name, as_methods[i]))
            return apply_string_method(run, name, as_string(run, subject), given);
    if (named(name, "trim"))
        return apply_string_method(run, "strip", as_string(run, subject), given);
    if (named(name, "string"))
        return as_string(run, subject);
    if (named(name, "safe"))
        return make_safe(run, as_string(run, subject));
    if (named(name, "escape") || named(name, "e"))
        return make_escaped(run, as_string(run, subject));
    if (named(name, "indent"))
        return indent_lines(run, as_string(run, subject), given);
    if (!named(name, "format"))
        return NULL;
    json_t *values = run_keep(run, json_array());
    for (int i = 0; i < given->count; i++)
        list_add(run, values, given->values[i]);
    return fill_percents(run, as_string(run, subject), values);
}

json_t *apply_filter(rendering *run, const char *name, json_t *subject, const arguments *given) {
    if (named(name, "tojson"))
        return as_json(run, subject, given);
    if (named(name, "int") && given->count <= 1)
        return to_integer(run, subject, argument(given, 0, "default"));
    if (named(name, "float"))
        return to_real(run, subject, argument(given, 0, "default"));
    if (named(name, "abs"))
        return order_of(run, subject, json_false()) < 0
                   ? apply_operator(run, "-", json_false(), subject)
                   : subject;
    if (named(name, "items"))
        return pairs_of(run, subject);
    if (named(name, "default") || named(name, "d")) {
        bool absent =
            is_truthy(argument(given, 1, "boolean")) ? !is_truthy(subject) : subject == UNDEFINED;
        json_t *fallback = argument(given, 0, "default_value");
        return !absent ? subject : given->count > 0 ? fallback : make_string(run, "", 0);
    }
    json_t *result = apply_text_filter(run, name, subject, given);
    if (!result)
        result = apply_list_filter(run, name, subject, given);
    return result ? result : run_fail(run, "the filter %.40s is not supported", name);
}

json_t *apply_method(rendering *run, const char *name, json_t *subject, const arguments *given) {
    if (json_is_string(subject))
        return apply_string_method(run, name, subject, given);
    if (json_is_object(subject))
        return apply_mapping_method(run, name, subject, given);
    return run_fail(run, "the method %.40s of %s is not supported", name, type_name(subject));
}

static json_t *make_range(rendering *run, const arguments *given) {
    int64_t start = given->count > 1 ? whole_value(given->values[0]) : 0;
    int64_t stop = whole_value(argument(given, given->count > 1, ""));
    int64_t step = given->count > 2 ? whole_value(given->values[2]) : 1;
    json_t *numbers = run_keep(run, json_array());
    for (__int128 i = start; (step > 0 ? i < stop : i > stop) && !run->failed; i += step)
        list_add(run, numbers, make_integer(run, (int64_t)i));
    return numbers;
}

static json_t *format_time(rendering *run, const char *format) {
    char text[256];
    int64_t length = (int64_t)strftime(text, sizeof text, format, &run->parsed->now);
    return make_string(run, text, utf8_valid_length(text, length));
}

json_t *apply_function(rendering *run, const char *name, const arguments *given) {
    if (named(name, "range"))
        return make_range(run, given);
    if (named(name, "dict") || named(name, "namespace")) {
        json_t *mapping = make_mapping(run, given);
        if (named(name, "namespace"))
            list_add(run, run->namespaces, mapping);
        return mapping;
    }
    const char *text = json_string_value(as_string(run, argument(given, 0, "")));
    if (named(name, "strftime_now") && run_spend(run, 1024 + (int64_t)strlen(text)))
        return format_time(run, text);
    if (named(name, "raise_exception"))
        return run_fail(run, "%s", text);
    return run_fail(run, "the function %.40s is not supported", name);
}
