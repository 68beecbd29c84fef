/* The plugin ABI: version 1's layout and functions stay, and the loader refuses what it cannot run.
 */
#include "tests/abi/layout.h"
#include "tests/support/training.h"

#include <ctrain/log.h>

#include <dlfcn.h>
#include <string.h>

START_TEST(nothing_has_moved) {
    int count = 0;
    for (; abi_frozen[count].name; count++)
        ck_assert_msg(abi_frozen[count].place == abi_current[count].place &&
                          abi_frozen[count].size == abi_current[count].size,
                      "%s has changed since version 1", abi_frozen[count].name);
    ck_assert_int_gt(count, 400);
}
END_TEST

START_TEST(every_function_is_still_exported) {
    const char *names = test_shell("grep -hE '^[a-z]' %s/*.h | grep -vE '^(static|typedef)' | "
                                   "grep -oE '\\bct_[a-z_]+\\(' | tr -d '('",
                                   test_source("tests/abi/v1/ctrain"))
                            .out;
    int count = 0;
    for (size_t length; *names; names += length + 1, count++) {
        length = strcspn(names, "\n");
        const char *name = test_format("%.*s", (int)length, names);
        ck_assert_msg(dlsym(RTLD_DEFAULT, name), "%s is gone", name);
    }
    ck_assert_int_gt(count, 100);
}
END_TEST

START_TEST(plugins_built_for_version_1_work) {
    const char *settings =
        test_format("checkpoint.format=%s parallel.seq.plugin=%s parallel.seq.size=2",
                    test_built("tests/abi/.libs/npy.so"), test_built("tests/abi/.libs/ulysses.so"));
    assert_exit(test_ctrain("train", "llama", test_format("%s train.stop_at_step=3", settings)), 0);
    assert_contains(test_ctrain("train", "llama", settings).err, "step-3 at step 3");
    test_matches_reference("llama", "out", false);
}
END_TEST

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
    test_shell("cp %s npy.so; echo text >text.so", test_built("tests/abi/.libs/npy.so"));
    assert_exit(test_shell("CTRAIN_PLUGIN_PATH=: ctrain plugins npy"), 2);
    assert_exit(test_shell("CTRAIN_PLUGIN_PATH=/nowhere:$PWD ctrain plugins npy"), 0);
    assert_contains(test_shell("ctrain plugins ./text.so").err, "does not load");
    assert_contains(test_shell("ctrain plugins --check ./npy.so").out, " passed, 0 failed");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("abi");
    TCase *tests = test_case(suite, "abi");
    tcase_add_test(tests, nothing_has_moved);
    tcase_add_test(tests, every_function_is_still_exported);
    tcase_add_test(tests, plugins_built_for_version_1_work);
    tcase_add_loop_test(tests, the_loader_checks_the_table, 0, CT_COUNT(oddities));
    tcase_add_test(tests, names_are_never_found_in_the_working_directory);
    return suite;
}
