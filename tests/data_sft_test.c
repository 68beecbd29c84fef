#include "tests/support/data.h"

START_TEST(conforms) {
    const char *path = test_format("path=%s", test_source("tests/cases/packed/data.jsonl"));
    test_conformance(&conformance_data[_i], CT_KIND_DATA, "sft",
                     SETTINGS(path, "validation_split=0.2"), NULL);
}
END_TEST

START_TEST(labels_shift_once) {
    test_write("a.jsonl", "{\"input_ids\": [5, 9, 7, 2], \"labels\": [5, -100, 8, 2]}");
    assert_ok(data_open((test_data){"sft", SETTINGS("path=a.jsonl")}));
    ck_assert_str_eq(data_sample(0), "5 9 7 2 > - 8 2 -");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("sft");
    TCase *tests = test_case(suite, "sft");
    tcase_add_loop_test(tests, conforms, 0, test_case_count(conformance_data));
    tcase_add_test(tests, labels_shift_once);
    return suite;
}
