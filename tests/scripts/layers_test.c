/* scripts/layers, on a small tree of its own. */
#include "tests/support/support.h"

static void put(const char *path, const char *text) {
    assert_exit(test_shell("mkdir -p \"$(dirname %s)\"", path), 0);
    test_write(path, text);
}

static void make_tree(void) {
    static const char *const headers[] = {"core/include/ctrain/a.h", "core/low/a.h",
                                          "core/high/a.h",           "lib/common/a.h",
                                          "lib/tokenizer/a.h",       "plugins/pp/a.h",
                                          "plugins/ckpt/flat/a.h",   "plugins/ckpt/hf/a.h"};
    for (int i = 0; i < CT_COUNT(headers); i++)
        put(headers[i], "");
    put("core/Makefile.inc", "include core/low/Makefile.inc\ninclude core/high/Makefile.inc\n");
    put("plugins/pp/Makefile.inc", "");
}

static const struct {
    const char *source, *included;
    bool allowed;
} includes[] = {
    {"core/high/b.c", "core/low/a.h", true},
    {"core/low/b.c", "lib/common/a.h", true},
    {"plugins/pp/b.c", "a.h", true},
    {"plugins/ckpt/hf/b.c", "lib/tokenizer/a.h", true},
    {"core/low/b.c", "core/high/a.h", false},
    {"core/low/b.h", "../high/a.h", false},
    {"core/unlisted/b.c", "core/low/a.h", false},
    {"core/include/ctrain/b.h", "core/low/a.h", false},
    {"core/high/b.c", "lib/tokenizer/a.h", false},
    {"lib/common/b.c", "lib/tokenizer/a.h", false},
    {"lib/tokenizer/b.c", "core/low/a.h", false},
    {"conformance/b.c", "plugins/pp/a.h", false},
    {"plugins/pp/b.c", "core/low/a.h", false},
    {"plugins/ckpt/hf/b.c", "plugins/ckpt/flat/a.h", false},
};

START_TEST(includes_follow_the_order) {
    make_tree();
    put(includes[_i].source, test_format("#include \"%s\"\n", includes[_i].included));
    test_result result = test_shell("'%s'", test_source("scripts/layers"));
    assert_exit(result, includes[_i].allowed ? 0 : 1);
    if (!includes[_i].allowed)
        assert_contains(result.out, test_format("%s may not include", includes[_i].source));
}
END_TEST

START_TEST(a_call_through_a_public_header_counts) {
    make_tree();
    put("core/low/b.c", "void high(void); void low(void) { high(); }\n");
    put("core/high/b.c", "void low(void); void high(void) { low(); }\n");
    test_result result =
        test_shell("for layer in core/low core/high; do mkdir -p built/$layer/.libs; "
                   "cc -c $layer/b.c -o built/$layer/.libs/libctrain_la-b.o; "
                   "done; '%s' built",
                   test_source("scripts/layers"));
    assert_exit(result, 1);
    ck_assert_str_eq(result.out, "core/low may not use high, which is in core/high\n");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("layers");
    TCase *tests = test_case(suite, "layers");
    tcase_add_loop_test(tests, includes_follow_the_order, 0, CT_COUNT(includes));
    tcase_add_test(tests, a_call_through_a_public_header_counts);
    return suite;
}
