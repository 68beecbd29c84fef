/* Today's public headers differ from release 1's only as the ABI's rules allow. */
#include "tests/support/support.h"

#include <string.h>

static test_result compare_with_release_1(const char *headers) {
    return test_shell("python3 -B %s %s %s", test_source("tests/abi/compare.py"),
                      test_source("tests/abi/v1"), headers);
}

static void assert_allowed(const char *headers) {
    test_result compared = compare_with_release_1(headers);
    ck_assert_msg(compared.status == 0, "%.1500s%.1500s", compared.out, compared.err);
}

START_TEST(todays_headers_keep_the_rules) { assert_allowed(test_source("core/include")); }
END_TEST

/* ---- The comparison itself, on changes planted in a copy of release 1's headers ---- */

typedef struct change {
    const char *header, *old_text, *new_text;
    const char *complaint; /* part of what the comparison says, if the change is forbidden */
} change;

static void plant(const change *changes, int count) {
    assert_exit(test_shell("cp -r %s . && chmod -R u+w ctrain", test_source("tests/abi/v1/ctrain")),
                0);
    for (const change *one = changes; one < changes + count; one++) {
        const char *path = test_format("ctrain/%s", one->header);
        const char *text = test_read(path);
        const char *found = strstr(text, one->old_text);
        ck_assert_msg(found, "%s lacks \"%s\"", path, one->old_text);
        test_write(path, test_format("%.*s%s%s", (int)(found - text), text, one->new_text,
                                     found + strlen(one->old_text)));
    }
}

static const change allowed[] = {
    {"base.h", "double ct_now(void);", "double ct_now(void); double ct_later(void);"},
    {"base.h", "(const char *label,", "(const char *title,"},
    {"schedule.h", "} ct_action_kind;", "CT_REST = 9 } ct_action_kind;"},
    {"schedule.h", "} ct_pipeline;", "int64_t rounds; bool late; } ct_pipeline;"},
    {"log.h", "} ct_log_ops;", "void (*flush)(void *self); } ct_log_ops;"},
    {"log.h", "} ct_log_setup;", "_Alignas(8) bool quiet; } ct_log_setup;"},
    {"log.h", "CT_END_DECLARATIONS", "typedef struct ct_new_args { size_t size; } ct_new_args;"},
};

START_TEST(growth_is_allowed) {
    plant(allowed, CT_COUNT(allowed));
    assert_allowed(".");
}
END_TEST

static const change forbidden[] = {
    /* Functions */
    {"base.h", "void ct_warn(", "void ct_warning(", "ct_warn is gone"},
    {"base.h", "double ct_now(", "float ct_now(", "ct_now was double (), and is now float ()"},
    {"base.h", "int64_t done,", "int32_t done,", "ct_progress was "},
    /* Slots and callbacks */
    {"log.h", "(*write)(void *self, int64_t", "(*write)(void *self, double",
     "ct_log_ops.write was "},
    {"log.h", "const ct_log_setup *setup", "const ct_metric *setup", "ct_log_ops.open was "},
    {"schedule.h", "void (*ct_action_sink)", "int (*ct_action_sink)", "ct_action_sink was "},
    /* Constants */
    {"schedule.h", "CT_SEND_OUTPUT = 5", "CT_SEND_OUTPUT = 9",
     "CT_SEND_OUTPUT was 5, and is now 9"},
    {"data.h", "(-100)", "(-1)", "CT_NO_TARGET was -100, and is now -1"},
    /* Fields; the last two are in one struct, so that growth must not hide the other change */
    {"seams.h", "int32_t position, count;", "int32_t count, position;",
     "ct_span.position was int at byte 4, and is now int at byte 8"},
    {"log.h", "const char *run;", "", "ct_log_setup.run is gone"},
    {"schedule.h", "int32_t stages;", "float stages;", "ct_pipeline.stages was int at "},
    {"schedule.h", "} ct_pipeline;", "bool late; } ct_pipeline;", "where CT_HAS cannot see it"},
    /* Frozen structs and arguments, at their ends and in their padding */
    {"log.h", "} ct_setting;", "char *help; } ct_setting;", "ct_setting is frozen at "},
    {"log.h", "} ct_metric;", "bool rare; } ct_metric;",
     "ct_metric is frozen, and has gained rare"},
    {"kernels.h", "} ct_rope_args;", "double base; } ct_rope_args;", "ct_rope_args is frozen"},
    {"seams.h", "} ct_linear;", "double cap; } ct_linear;", "ct_linear is frozen"},
    {"seams.h", "} ct_attend;", "double cap; } ct_attend;", "ct_attend is frozen"},
    {"seams.h", "} ct_head;", "double cap; } ct_head;", "ct_head is frozen"},
};

START_TEST(each_forbidden_change_is_named) {
    plant(forbidden, CT_COUNT(forbidden));
    test_result compared = compare_with_release_1(".");
    assert_exit(compared, 1);
    for (int i = 0; i < CT_COUNT(forbidden); i++)
        assert_contains(compared.out, forbidden[i].complaint);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("headers");
    TCase *tests = test_case(suite, "headers");
    tcase_add_test(tests, todays_headers_keep_the_rules);
    tcase_add_test(tests, growth_is_allowed);
    tcase_add_test(tests, each_forbidden_change_is_named);
    return suite;
}
