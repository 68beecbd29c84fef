#include "lib/jinja/jinja.h"
#include "tests/support/support.h"

#include <ctype.h>

/* The output, or the message of a failure. */
static const char *render(const char *source) {
    jinja_template *parsed;
    if (jinja_parse(source, &parsed) != CT_OK)
        return ct_error();
    json_auto_t *variables = json_pack("{s{}}", "given");
    text_buffer text = {0};
    ct_status status = jinja_render(parsed, variables, NULL, &text);
    CT_SCOPED char *output = text.bytes;
    jinja_free(parsed);
    return status == CT_OK ? test_format("%s", output) : ct_error();
}

/* tests/interop/chat.py holds the same file against transformers. */
START_TEST(renders_as_jinja_does) {
    json_auto_t *cases = json_load_file(test_source("tests/templates/language.json"), 0, NULL);
    ck_assert_uint_gt(json_array_size(cases), 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *pair = json_array_get(cases, i);
        ck_assert_str_eq(render(json_string_value(json_array_get(pair, 0))),
                         json_string_value(json_array_get(pair, 1)));
    }
}
END_TEST

START_TEST(the_date_can_be_fixed) {
    setenv("SOURCE_DATE_EPOCH", "1722000000", 1);
    ck_assert_str_eq(render("{{ strftime_now('%d %b %Y') }}"), "26 Jul 2024");
}
END_TEST

static const char *const faults[][2] = {
    {"\n{% if x %}", "line 2: expected endif"},
    {"{% for x in y %}{% endif %}", "expected endfor, and found endif"},
    {"{% endif %}", "found endif"},
    {"{{ 'open }}", "a string never ends"},
    {"{{ 1 + }}", "expected a value"},
    {"{# open", "has no #}"},
    {"\xff", "not UTF-8"},
    {"{% include 'other' %}", "a supported statement, and found include"},
    {"{{ 1 | wordwrap }}", "the filter wordwrap is not supported"},
    {"{{ 1 is escaped }}", "the test escaped is not supported"},
    {"{{ [].append(1) }}", "the method append of a list is not supported"},
    {"{{ lipsum() }}", "the function lipsum is not supported"},
    {"{{ 'a' + none }}", "cannot apply + to a string and none"},
    {"{{ nothing.role }}", "an undefined value has no \"role\""},
    {"{{ 1 // 0 }}", "cannot divide"},
    {"{% set given.x = 1 %}", "only a namespace's members"},
    {"\n\n{{ raise_exception('no\nway') }}", "no way"},
    {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursing"},
    {"{% set n = namespace() %}{% set n.me = [n] %}{{ n }}", "recursing"},
    {"{% raw %}{{", "raw has no endraw"},
    {"{{ [1](2) }}", "cannot call a list"},
    {"{{ dict(*range(33)) }}", "over 32 arguments"},
    {"{{ [1, 'a'] | sort }}", "cannot compare"},
    {"{{ '{:>3}'.format(1) }}", "does not support it"},
    {"{{ '%5.2f' % 1 }}", "supports only %s and %d"},
    {"{% set b = 'b' * 1000 * 1000 %}{{ ('a' * 9000).strip(b + 'a') }}", "too much time or memory"},
    {"{% set a = 'a' * 1000 * 1000 %}{{ a.endswith([a[1:] + 'b'] * 9000) }}",
     "too much time or memory"},
    {"{{ [[0] * 1000] * 9000000000000 }}", "too much time or memory"},
    {"{{ '' * 9000000000000 }}", "too much time or memory"},
};

START_TEST(faults_are_named) { assert_contains(render(faults[_i][0]), faults[_i][1]); }
END_TEST

/* The output, with the bytes that came from `x` in capitals. */
static const char *const traced[][2] = {
    {"<{{ x }}>", "< AB CD>"},
    {"{{ ('a' + x | trim ~ 'a')[:4] }}", "aAB "},
    {"{{ x.split()[-1] }} cd {{ x.replace('b', 'b') }}", "CD cd  Ab CD"},
    {"{% macro f(y) %}a{{ y }}{% endmacro %}{{ f({'a': x} | tojson) }}", "a{\"a\": \" AB CD\"}"},
    {"{% for c in x %}{{ c }}a{% endfor %}{{ 'a{}'.format(x | lower) }}", " aAaBa aCaDaa AB CD"},
};

START_TEST(strings_are_followed_into_the_output) {
    json_auto_t *variables = json_pack("{ss}", "x", " ab cd");
    json_auto_t *sources = json_pack("[O]", json_object_get(variables, "x"));
    jinja_template *parsed;
    jinja_trace trace = {sources};
    text_buffer text = {0};
    assert_ok(jinja_parse(traced[_i][0], &parsed));
    assert_ok(jinja_render(parsed, variables, &trace, &text));
    for (int64_t i = 0; i < trace.count; i++) {
        jinja_span span = trace.spans[i];
        char *copy = text.bytes + span.bytes.first;
        ck_assert_mem_eq(copy, &" ab cd"[span.from.first], span.from.count);
        for (int64_t at = 0; at < span.bytes.count; at++)
            copy[at] = (char)toupper(copy[at]);
    }
    ck_assert_str_eq(text.bytes, traced[_i][1]);
    free(trace.spans);
    free(text.bytes);
    jinja_free(parsed);
}
END_TEST

START_TEST(depth_is_bounded) {
    static const char *const repeated[] = {"(", "not ", "[", "1 + ", "x|f(", "1 if 1 else "};
    text_buffer source = {0};
    text_add(&source, "{{ ");
    for (int i = 0; i < 20000; i++)
        text_add(&source, repeated[_i]);
    text_add(&source, "1 }}");
    assert_contains(render(source.bytes), "nested over");
    free(source.bytes);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("jinja");
    TCase *tests = test_case(suite, "jinja");
    tcase_add_test(tests, renders_as_jinja_does);
    tcase_add_test(tests, the_date_can_be_fixed);
    tcase_add_loop_test(tests, faults_are_named, 0, CT_COUNT(faults));
    tcase_add_loop_test(tests, depth_is_bounded, 0, 6);
    tcase_add_loop_test(tests, strings_are_followed_into_the_output, 0, CT_COUNT(traced));
    return suite;
}
