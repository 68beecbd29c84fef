/* Laying text out: filling in patterns, and lines. */
#include "lib/jinja/run.h"

/* `field` is empty for the next argument, or a position, or a name. */
static json_t *field_value(rendering *run, const char *field, const arguments *given, int *next) {
    bool position = field[strspn(field, "0123456789")] == '\0' && strlen(field) < 4;
    int index = !*field ? (*next)++ : position ? (int)strtol(field, NULL, 10) : -1;
    for (int i = 0; i < given->count; i++)
        if (given->names[i] ? named(given->names[i], field) : i == index)
            return given->values[i];
    return run_fail(run, "format has no value for {%.40s}, or does not support it", field);
}

json_t *fill_braces(rendering *run, const json_t *pattern, const arguments *given) {
    const char *text = json_string_value(pattern);
    string_builder filled = {0};
    int next = 0;
    for (int64_t at = 0; at < string_length(pattern) && run_spend(run, 16);) {
        const char *closing =
            text[at] == '{' && text[at + 1] != '{' ? strchr(text + at, '}') : NULL;
        if (closing) {
            CT_SCOPED char *field = strndup(text + at + 1, closing - text - at - 1);
            builder_add(run, &filled, as_string(run, field_value(run, field, given, &next)));
            at = closing + 1 - text;
            continue;
        }
        bool brace = text[at] == '{' || text[at] == '}';
        if (brace && text[at + 1] != text[at])
            run_fail(run, "format found a single %c", text[at]);
        builder_add_part(run, &filled, pattern, (ct_range){at, 1});
        at += brace ? 2 : 1;
    }
    return builder_finish(run, &filled);
}

json_t *fill_percents(rendering *run, const json_t *pattern, const json_t *values) {
    const char *text = json_string_value(pattern);
    string_builder filled = {0};
    size_t used = 0;
    for (int64_t at = 0; at < string_length(pattern) && run_spend(run, 16); at++) {
        if (text[at] != '%' || text[++at] == '%') {
            builder_add_part(run, &filled, pattern, (ct_range){at, 1});
            continue;
        }
        json_t *value = json_array_get(values, used++);
        if (value && (text[at] == 's' || (text[at] == 'd' && json_is_integer(value))))
            builder_add(run, &filled, as_string(run, value));
        else
            run_fail(run, "a pattern supports only %%s and %%d, with a value for each");
    }
    if (used < json_array_size(values))
        run_fail(run, "a pattern has no place for value %zu", used + 1);
    return builder_finish(run, &filled);
}

/* The length of the line end at `text`, as Python counts them, or 0. */
static int line_end_length(const char *text) {
    static const char *const ends[] = {"\r\n",     "\n",           "\r",          "\v",
                                       "\f",       "\x1c",         "\x1d",        "\x1e",
                                       "\xc2\x85", "\xe2\x80\xa8", "\xe2\x80\xa9"};
    for (int i = 0; i < CT_COUNT(ends); i++)
        if (text[0] == ends[i][0] && strncmp(text, ends[i], strlen(ends[i])) == 0)
            return (int)strlen(ends[i]);
    return 0;
}

json_t *split_lines(rendering *run, const json_t *text) {
    json_t *lines = run_keep(run, json_array());
    const char *bytes = json_string_value(text);
    for (int64_t start = 0, end = 0; start < string_length(text) && !run->failed; end = start) {
        while (end < string_length(text) && !line_end_length(bytes + end) && run_spend(run, 4))
            end++;
        list_add(run, lines, make_part(run, text, start, end));
        start = end + line_end_length(bytes + end);
    }
    return lines;
}

json_t *indent_lines(rendering *run, const json_t *text, const arguments *given) {
    json_t *margin = argument(given, 0, "width");
    if (!json_is_string(margin))
        margin = apply_operator(run, "*", make_text(run, " "),
                                margin == UNDEFINED ? make_integer(run, 4) : margin);
    bool first = is_truthy(argument(given, 1, "first")),
         blank = is_truthy(argument(given, 2, "blank"));
    string_builder ended = {0}, indented = {0};
    builder_add(run, &ended, text);
    text_add(&ended.text, "\n");
    const json_t *lines = split_lines(run, builder_finish(run, &ended));
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        text_add(&indented.text, i > 0 ? "\n" : "");
        if (i == 0 ? first : blank || string_length(line) > 0)
            builder_add(run, &indented, margin);
        builder_add(run, &indented, line);
    }
    return builder_finish(run, &indented);
}
