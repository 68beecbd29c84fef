/* libctrain exports the public headers' functions under public versions, and plugins use no others.
 * Lists of names are sorted files in the test's folder. */
#include "tests/support/support.h"

#include <unistd.h>

#define PUBLIC_VERSIONS "CTRAIN_[0-9]+"

static const char *library(void) { return test_built("core/.libs/libctrain.so"); }

static void list_declared(const char *headers) {
    assert_exit(test_shell("python3 %s %s >declared", test_source("tests/abi/headers.py"),
                           test_source(headers)),
                0);
}

static void list_exported(const char *versions) {
    assert_exit(test_shell("nm -D --defined-only %s | sed -nE 's/.* ([^@]*)@@?%s$/\\1/p' | "
                           "LC_ALL=C sort -u >exported; test -s exported",
                           library(), versions),
                0);
}

static void assert_declared_are_exported(void) {
    test_result changes = test_shell("diff declared exported");
    ck_assert_msg(changes.status == 0,
                  "only in the headers (<), or only in core/libctrain.map (>):\n%.1500s",
                  changes.out);
}

START_TEST(version_1_is_the_frozen_headers) {
    list_declared("tests/abi/v1");
    list_exported("CTRAIN_1");
    assert_declared_are_exported();
    ck_assert_str_eq(test_shell("wc -l <exported").out, "126\n");
}
END_TEST

START_TEST(the_public_versions_are_todays_headers) {
    list_declared("core/include");
    list_exported(PUBLIC_VERSIONS);
    assert_declared_are_exported();
}
END_TEST

START_TEST(the_library_has_the_name_that_released_plugins_ask_for) {
    assert_contains(test_shell("readelf -d %s | grep SONAME", library()).out, "[libctrain.so.1]");
}
END_TEST

/* "FILE: SYMBOL" for each ct_ symbol that the files of a shell pattern import and that is not
 * public. It goes by names, as a plugin that was linked without the library asks for no versions.
 */
static const char *private_imports(const char *pattern) {
    list_exported(PUBLIC_VERSIONS);
    assert_exit(test_shell("nm -A -D --undefined-only %s >imports", pattern), 0);
    assert_contains(test_read("imports"), " U ct_");
    return test_shell("sed -nE 's/: +[Uw] (ct_[^@]*).*/: \\1/p' imports | "
                      "awk 'NR == FNR { public[$1]; next } !($NF in public)' exported -")
        .out;
}

static void assert_only_public_imports(const char *pattern) {
    const char *found = private_imports(pattern);
    ck_assert_msg(!*found, "private to the core: %.1500s", found);
}

START_TEST(shipped_plugins_import_nothing_private) {
    assert_only_public_imports(test_built("core/.libs/ctrain/*/*.so"));
}
END_TEST

START_TEST(examples_import_nothing_private) {
    assert_exit(test_shell("for source in %s; do gcc -shared -fPIC -I%s $source "
                           "-o $(basename $source .c).so || exit; done",
                           test_source("examples/plugins/*.c"), test_source("core/include")),
                0);
    assert_only_public_imports("*.so");
}
END_TEST

static const char *const emulated[] = {"tests/cuda_emulator/cuda.so",
                                       "tests/cuda_emulator/nccl.so"};

START_TEST(emulated_plugins_import_nothing_private) {
    if (access(test_built(emulated[_i]), F_OK) != 0)
        test_skip(test_format("%s is not built", emulated[_i]));
    assert_only_public_imports(test_built(emulated[_i]));
}
END_TEST

START_TEST(a_private_import_is_found) {
    assert_contains(private_imports(test_built("tests/plugins/.libs/faulty_file.so")),
                    "faulty_file.so: ct_");
}
END_TEST

START_TEST(a_private_import_without_a_version_is_found) {
    test_write("unlinked.c", "void ct_now(void), ct_secret(void);\n"
                             "void call(void) { ct_now(); ct_secret(); }\n");
    assert_exit(test_shell("gcc -shared -fPIC -o unlinked.so unlinked.c"), 0);
    ck_assert_str_eq(private_imports("unlinked.so"), "unlinked.so: ct_secret\n");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("exports");
    TCase *exports = test_case(suite, "exports");
    tcase_add_test(exports, version_1_is_the_frozen_headers);
    tcase_add_test(exports, the_public_versions_are_todays_headers);
    tcase_add_test(exports, the_library_has_the_name_that_released_plugins_ask_for);
    TCase *imports = test_case(suite, "imports");
    tcase_add_test(imports, shipped_plugins_import_nothing_private);
    tcase_add_test(imports, examples_import_nothing_private);
    tcase_add_loop_test(imports, emulated_plugins_import_nothing_private, 0, CT_COUNT(emulated));
    tcase_add_test(imports, a_private_import_is_found);
    tcase_add_test(imports, a_private_import_without_a_version_is_found);
    return suite;
}
