/* What the test programs share. Each defines test_suite(); main() is here. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include "conformance/suite.h"

#include <check.h>

Suite *test_suite(void);

/* Adds a case with a generous time limit; each of its tests runs inside a fresh, empty folder. */
TCase *test_case(Suite *suite, const char *name);

/* Ends the test, and has it reported and counted as skipped. */
void test_skip(const char *reason) __attribute__((noreturn));

#define assert_ok(call) ck_assert_msg((call) == CT_OK, "%s: %s", #call, ct_error())
#define assert_contains(text, part) test_assert_contains(__FILE__, __LINE__, text, part)
#define assert_fails(call, status, part)   \
    do {                                   \
        ck_assert_int_eq(call, status);    \
        assert_contains(ct_error(), part); \
    } while (0)
void test_assert_contains(const char *file, int line, const char *text, const char *part);

/* Texts that these return last until the test ends. */
const char *test_format(const char *format, ...) CT_PRINTF(1, 2);
const char *test_source(const char *path); /* under the source tree: "tests/cases/llama" */
const char *test_built(const char *path);  /* under the build tree: "ctrain" */
const char *test_read(const char *path);
void test_write(const char *path, const char *text);

typedef struct {
    int status; /* 128 + the signal, if one ended it */
    const char *out, *err;
} test_result;

/* Runs a shell command in which `ctrain` is the built program and $CASES is tests/cases. */
test_result test_shell(const char *format, ...) CT_PRINTF(1, 2);
#define assert_exit(result, expected) test_assert_exit(__FILE__, __LINE__, result, expected)
void test_assert_exit(const char *file, int line, test_result result, int expected);
/* The same, and its standard error has `part`. */
#define assert_says(result, expected, part) \
    do {                                    \
        test_result said_ = result;         \
        assert_exit(said_, expected);       \
        assert_contains(said_.err, part);   \
    } while (0)

/* Runs one conformance case on a plugin, which must pass it. `settings` and `url` may be NULL. Use
 * it in a loop test from 0 to test_case_count(cases). */
void test_conformance(const conformance_case *one, ct_kind kind, const char *plugin,
                      const char *const *settings, const char *url);
/* The same, but the cases that `left_out` names, up to a NULL, must be left out. */
void test_conformance_except(const conformance_case *one, ct_kind kind, const char *plugin,
                             const char *const *settings, const char *const *left_out);
/* The same for a plugin whose hardware may be missing or limited: any case may be left out. */
void test_conformance_on_hardware(const conformance_case *one, ct_kind kind, const char *plugin,
                                  const char *const *settings);
int test_case_count(const conformance_case *cases);

#endif
