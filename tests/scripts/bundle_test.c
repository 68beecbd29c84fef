/* The bundle, with the cpu device standing in for a GPU. */
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_KIB = 30 * 1024 };

static test_result make_bundle(const char *folder) {
    if (test_shell("command -v patchelf").status != 0)
        test_skip("patchelf is not installed");
    return test_shell("here=$PWD && cd '%s' && '%s' \"$here/%s\" %s", test_built(""),
                      test_source("scripts/bundle"), folder, BUNDLED_TESTS);
}

static long kib_of(const char *path) {
    return strtol(test_shell("du -sk --apparent-size %s", path).out, NULL, 10);
}

/* The limit is for the default two architectures, so with one the cuda plugin counts twice. */
START_TEST(the_bundle_is_small) {
    if (test_shell("ldd '%s' | grep 'lib[a-z]*san'", test_built(".libs/ctrain")).status == 0)
        test_skip("the sanitizers make this build larger");
    assert_exit(make_bundle("made"), 0);
    long plugin = kib_of("made/lib/ctrain/device/cuda.so");
    long kib = kib_of("made") + plugin * 2 / (CUDA_ARCH_COUNT ? CUDA_ARCH_COUNT : 2) - plugin;
    ck_assert_msg(kib < MOST_KIB, "the bundle has %ld KiB, and may have %d", kib, MOST_KIB);
}
END_TEST

START_TEST(a_moved_bundle_checks_a_device) {
    assert_exit(make_bundle("made"), 0);
    assert_exit(test_shell("mv made 'moved here'"), 0);
    unsetenv("LD_LIBRARY_PATH"); /* libtool's wrapper points it at the build */
    test_result linked = test_shell("ldd moved*/ctrain moved*/lib/ctrain/*/*.so | grep libctrain");
    assert_contains(linked.out, "moved here/lib/libctrain");
    assert_exit(test_shell("ldd moved*/ctrain moved*/lib/ctrain/*/*.so | grep -F core/.libs"), 1);
    assert_exit(test_shell("test -e moved*/tests/cuda_monitor_test"), 1); /* it needs no GPU */
    linked = test_shell("LD_LIBRARY_PATH=$(moved*/scripts/gpu-libraries) "
                        "ldd moved*/lib/ctrain/device/cpu.so | grep -E 'openblas|gfortran'");
    assert_contains(linked.out, "libopenblas");
    ck_assert_msg(!strstr(linked.out, "=> /lib") && !strstr(linked.out, "=> /usr"), "%s",
                  linked.out);

    /* One expected loss is made wrong, and only that case's two runs may fail. */
    assert_exit(test_shell("sed -i '0,/\"loss\": /s//&1/' moved*/tests/cases/qwen2/expected.json"),
                0);
    test_result checked = test_shell("TMPDIR=$PWD moved*/scripts/gpu-check --device cpu reference");
    assert_exit(checked, 1);
    assert_contains(checked.out, "FAIL  reference: qwen2 fp32");
    assert_contains(checked.out, "35 passed, 2 failed, 0 skipped");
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

Suite *test_suite(void) {
    Suite *suite = suite_create("bundle");
    TCase *tests = test_case(suite, "bundle");
    tcase_add_test(tests, the_bundle_is_small);
    tcase_add_test(tests, a_moved_bundle_checks_a_device);
    tcase_add_test(tests, another_folder_is_not_replaced);
    return suite;
}
