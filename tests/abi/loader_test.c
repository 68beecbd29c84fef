/* The loader refuses what it cannot run, and looks for plugins only where it is told to. */
#include "tests/support/support.h"

#include <ctrain/log.h>

static const char *const oddities[][2] = {
    {"later_version", "is built for plugin ABI version 2"},
    {"unknown_slot", "needs a newer ctrain"},
    {"missing_slot", "lacks the required log slot \"close\""},
    {"unused_slot", NULL},
};

START_TEST(the_loader_checks_the_table) {
    const ct_plugin *plugin;
    const char *path = test_built(test_format("tests/abi/.libs/%s.so", oddities[_i][0]));
    if (oddities[_i][1]) {
        assert_fails(ct_plugin_load(CT_KIND_LOG, path, &plugin), CT_INVALID, oddities[_i][1]);
        return;
    }
    assert_ok(ct_plugin_load(CT_KIND_LOG, path, &plugin));
    ck_assert_uint_eq(((const ct_log_ops *)plugin->ops)->size, sizeof(ct_log_ops));
    assert_fails(ct_plugin_load(CT_KIND_DATA, path, &plugin), CT_INVALID,
                 "is a log plugin, not a data");
}
END_TEST

START_TEST(names_are_never_found_in_the_working_directory) {
    test_shell("cp %s npy.so; echo text >text.so", test_built("tests/abi/frozen/npy.so"));
    assert_exit(test_shell("CTRAIN_PLUGIN_PATH=: ctrain plugins npy"), 2);
    assert_exit(test_shell("CTRAIN_PLUGIN_PATH=/nowhere:$PWD ctrain plugins npy"), 0);
    assert_contains(test_shell("ctrain plugins ./text.so").err, "does not load");
    assert_contains(test_shell("ctrain plugins --check ./npy.so").out, " passed, 0 failed");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("loader");
    TCase *tests = test_case(suite, "loader");
    tcase_add_loop_test(tests, the_loader_checks_the_table, 0, CT_COUNT(oddities));
    tcase_add_test(tests, names_are_never_found_in_the_working_directory);
    return suite;
}
