/* `ctrain plugins --check` fails broken plugins, and passes honest ones that do less than most. */
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

static const char *path_of(const char *plugin) {
    return strchr(plugin, '/') ? test_built(plugin) : plugin;
}

static const char BROKEN[] = "tests/plugins/.libs/broken.so";
static const char REPLICAS[] = "examples/plugins/.libs/replicas.so";

static const struct fault {
    const char *plugin, *name, *printed;
} faults[] = {
    {REPLICAS, "refuse-most-at-start", "FAILED   beside tp: verify ended with status 2"},
    {REPLICAS, "refuse-on-one-rank", "FAILED   three ranks: only 1 of 3 ranks refuse"},
    {REPLICAS, "refuse-in-a-step", "FAILED   three ranks: verify ended with status"},
    {"llama", "negate-deferred-part", "FAILED   the backward pass splits in two: "},
    {"sharded", "find-no-piece", "FAILED   loads under any layout: "},
    {"tokens", "open-exclusively", "FAILED   ranks see the same samples: a second open fails"},
    {"file", "find-no-store", "FAILED   files of any size read back: no such store"},
    {"jsonl", "stay-off-on-resuming", "off for a resumed one"},
    {"cpu", "find-no-memory", "FAILED   memory: "},
    {"adamw", "count-own-steps", "FAILED   it lowers the loss, and resumes"},
    {"adamw", "scale-by-shard", "FAILED   under ZeRO 3"},
    {"dpo", "halve-a-slope", "FAILED   its slopes are its loss's derivatives: slopes[1]"},
    {"dpo", "overflow", "FAILED   it stays finite"},
};

static test_result check_broken(const char *plugin, const char *fault) {
    return test_shell("BROKEN_PLUGIN=%s BROKEN_FAULT=%s ctrain plugins --check %s --url $PWD",
                      path_of(plugin), fault, test_built(BROKEN));
}

START_TEST(a_broken_plugin_fails) {
    test_result checked = check_broken(faults[_i].plugin, faults[_i].name);
    assert_contains(checked.out, faults[_i].printed);
    assert_contains(checked.err, "does not conform");
    assert_exit(checked, 1);
}
END_TEST

/* One case stands for the suite, in which each failing job takes half a second to end. */
START_TEST(a_comm_plugin_may_refuse_only_as_it_opens) {
    setenv("BROKEN_PLUGIN", "shm", 1);
    setenv("BROKEN_FAULT", "refuse-transfers", 1);
    conformance_subject subject = {.path = test_built(BROKEN), .scratch = ".", .program = "ctrain"};
    assert_ok(ct_plugin_load(CT_KIND_COMM, subject.path, &subject.plugin));
    assert_fails(conformance_comm[0].run(&subject), CT_FAILED, "no such transfer");
}
END_TEST

START_TEST(a_strategy_that_refuses_most_layouts_does_not_pass) {
    test_result checked = check_broken(REPLICAS, "refuse-most");
    assert_contains(checked.out, "skipped  beside tp: the schedule repeats an action");
    assert_contains(checked.out, " 0 failed");
    assert_contains(checked.err, "does not pass: most of its checks were skipped");
    assert_exit(checked, 2);
}
END_TEST

START_TEST(a_wrong_setting_is_no_skip) {
    test_result checked =
        test_shell("ctrain plugins --check %s --set colour=red", _i ? "shm" : "cp");
    assert_contains(checked.out, "unknown key \"colour\"");
    assert_contains(checked.err, "does not conform");
    assert_exit(checked, 1);
}
END_TEST

/* dp refuses this on one rank and on three as it opens. */
START_TEST(a_setting_may_rule_out_some_layouts) {
    test_result checked = test_shell("ctrain plugins --check dp --set shard_size=2");
    assert_contains(checked.out, "skipped  three ranks: ");
    assert_exit(checked, 0);
}
END_TEST

START_TEST(a_read_only_format_passes) {
    test_result checked = test_shell("ctrain plugins --check torch");
    assert_contains(checked.out, "1 passed, 0 failed, 0 skipped, 7 not applicable");
    assert_exit(checked, 0);
}
END_TEST

START_TEST(read_only_storage_passes_once_it_has_a_url) {
    const char *far = test_built("tests/plugins/.libs/far.so");
    test_result checked = test_shell("ctrain plugins --check %s", far);
    assert_contains(checked.out, "(give --url)");
    assert_exit(checked, 2);
    test_write("file", "text");
    checked = test_shell("ctrain plugins --check %s --url far://$PWD", far);
    assert_contains(checked.out, "1 passed, 0 failed, 0 skipped, 8 not applicable");
    assert_exit(checked, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("plugins");
    TCase *broken = test_case(suite, "broken"), *honest = test_case(suite, "honest");
    tcase_add_loop_test(broken, a_broken_plugin_fails, 0, CT_COUNT(faults));
    tcase_add_test(broken, a_comm_plugin_may_refuse_only_as_it_opens);
    tcase_add_test(broken, a_strategy_that_refuses_most_layouts_does_not_pass);
    tcase_add_loop_test(broken, a_wrong_setting_is_no_skip, 0, 2);
    tcase_add_test(honest, a_setting_may_rule_out_some_layouts);
    tcase_add_test(honest, a_read_only_format_passes);
    tcase_add_test(honest, read_only_storage_passes_once_it_has_a_url);
    return suite;
}
