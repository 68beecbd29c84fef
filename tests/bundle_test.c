/* The bundle and its two scripts, with the cpu device standing in for a GPU. */
#include "tests/support/support.h"

#include <stdlib.h>

static void require_program(const char *name) {
    if (test_shell("command -v %s", name).status != 0)
        test_skip(test_format("%s is not installed", name));
}

static test_result make_bundle(const char *folder) {
    require_program("patchelf");
    return test_shell("here=$PWD && cd '%s' && '%s' \"$here/%s\"", test_built(""),
                      test_source("scripts/bundle"), folder);
}

START_TEST(a_moved_bundle_checks_a_device) {
    assert_exit(make_bundle("made"), 0);
    assert_exit(test_shell("mv made 'moved here'"), 0);
    unsetenv("LD_LIBRARY_PATH"); /* libtool's wrapper points it at the build */
    test_result linked = test_shell("ldd moved*/ctrain moved*/lib/ctrain/*/*.so | grep libctrain");
    assert_contains(linked.out, "moved here/lib/libctrain");
    assert_exit(test_shell("ldd moved*/ctrain moved*/lib/ctrain/*/*.so | grep -F core/.libs"), 1);

    /* One expected loss is made wrong, and only that case's two runs may fail. */
    assert_exit(test_shell("sed -i '0,/\"loss\": /s//&1/' moved*/tests/cases/qwen2/expected.json"),
                0);
    test_result checked = test_shell("TMPDIR=$PWD moved*/scripts/gpu-check --device cpu reference");
    assert_exit(checked, 1);
    assert_contains(checked.out, "FAIL  qwen2 fp32");
    assert_contains(checked.out, "13 passed, 2 failed");
}
END_TEST

START_TEST(another_folder_is_not_replaced) {
    assert_exit(test_shell("mkdir mine && touch mine/notes"), 0);
    test_result made = make_bundle("mine");
    assert_exit(made, 2);
    assert_contains(made.err, "is not a bundle");
    assert_exit(test_shell("test -e mine/notes"), 0);
}
END_TEST

START_TEST(a_host_without_a_gpu_does_not_pass) {
    test_result checked = test_shell("CUDA_VISIBLE_DEVICES= '%s' --build '%s'",
                                     test_source("scripts/gpu-check"), test_built(""));
    assert_exit(checked, 2);
    assert_contains(checked.err, "one step on cuda failed");
}
END_TEST

/* The baseline cannot run, which must cost its own row and no other. */
START_TEST(the_benchmark_goes_on_after_a_failure) {
    require_program("python3");
    test_result measured = test_shell(
        "PYTHONDONTWRITEBYTECODE=1 '%s' speed lean --ctrain ctrain --python false --device cpu "
        "--workload cpu-15m --steps 1 --set train.seq_len=8 --set model.num_hidden_layers=1 "
        "--set model.hidden_size=32 --set model.num_attention_heads=2 "
        "--set model.num_key_value_heads=2",
        test_source("bench/gpu"));
    assert_exit(measured, 1);
    assert_contains(measured.out, "cpu-15m: FAILED: torch_baseline.py");
    assert_contains(measured.out, "cpu-15m            lean");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("bundle");
    TCase *tests = test_case(suite, "bundle");
    tcase_add_test(tests, a_moved_bundle_checks_a_device);
    tcase_add_test(tests, another_folder_is_not_replaced);
    tcase_add_test(tests, a_host_without_a_gpu_does_not_pass);
    tcase_add_test(tests, the_benchmark_goes_on_after_a_failure);
    return suite;
}
