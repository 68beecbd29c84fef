#include "tests/support/support.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void make_run(const char *folder, const char *metrics, const char *config) {
    ck_assert_int_eq(mkdir(folder, 0777), 0);
    test_write(test_format("%s/metrics.jsonl", folder), metrics);
    if (config)
        test_write(test_format("%s/config.ini", folder), config);
}

static const char *report(const char *operands) {
    test_result result = test_shell("ctrain report -o page.html %s", operands);
    assert_exit(result, 0);
    return test_read("page.html");
}

static const char TWO_STEPS[] =
    "{\"step\": 1, \"loss\": 4, \"grad_norm\": 3, \"lr\": 0.1, \"tokens\": 1000, "
    "\"tokens_per_s\": 9, \"mfu\": 0.5, \"memory_bytes\": 1048576}\n"
    "{\"step\": 2, \"loss\": 1, \"tokens\": 2000}\n{\"step\": 2, \"val_loss\": 2.25}\n";

START_TEST(one_run_gets_every_chart) {
    make_run("out", TWO_STEPS, "[train]\nsteps = 2\n");
    ck_assert_str_eq(test_shell("ctrain report out/").out, "out/report.html\n");
    ck_assert_str_eq(test_shell("grep -c '<svg' out/report.html").out, "7\n");
    const char *page = test_read("out/report.html");
    assert_contains(page, "<td>2</td><td>2k</td><td>1</td><td>2.25</td>");
    assert_contains(page, "points=\"302.0,10.0 540.0,244.0 \""); /* the top, then the bottom */
    assert_contains(page, ">1 MiB<");
    assert_contains(page, "<td>train.steps</td><td>2</td>");
}
END_TEST

START_TEST(runs_are_overlaid_with_their_differences) {
    make_run("a", TWO_STEPS, "[optimizer]\nlr = 0.1\nclip = 1\n");
    make_run("b", TWO_STEPS, "[optimizer]\nlr = 0.2\nclip = 1\n[parallel.tp]\nsize = 2\n");
    const char *page = report("a b"), *common = strstr(page, "Settings in common");
    assert_contains(page, "<g class=\"run-1\"><polyline");
    assert_contains(page, "<td>optimizer.lr</td><td>0.1</td><td>0.2</td>");
    assert_contains(page, "<td>parallel.tp.size</td><td>–</td><td>2</td>");
    ck_assert(common && strstr(page, "optimizer.clip") > common && !strstr(common, "optimizer.lr"));
}
END_TEST

START_TEST(users_text_stays_text) {
    make_run("<u>&", TWO_STEPS, "[<u>]\n<u> = \"<u> ; </table>\"\n");
    const char *page = report("'<u>&'");
    ck_assert_ptr_null(strstr(page, "<u>"));
    assert_contains(page, "&#60;u&#62;&#38;</title>");
    assert_contains(page, "<td>&#60;u&#62; ; &#60;/table&#62;</td>");
}
END_TEST

START_TEST(a_long_run_stays_small_and_keeps_its_spike) {
    make_run("out", "", "");
    FILE *file = fopen("out/metrics.jsonl", "w");
    for (int step = 1; step <= 100000; step++)
        fprintf(file, "{\"step\": %d, \"loss\": %d}\n", step, step == 54321 ? 7 : 1 + step % 2);
    fclose(file);
    const char *page = report("out");
    ck_assert_uint_lt(strlen(page), 20000);
    assert_contains(page, ",10.0 ");
}
END_TEST

START_TEST(odd_metrics_still_plot) {
    static const char *const cases[][2] = {
        {"", "<td>0</td>"},
        {"\xEF\xBB\xBF{\"step\": 1, \"loss\": 0, \"lr\": 0}\r\n\r\n{\"step\": 2, \"lo",
         "step 1: 0<"},
        {"{\"step\": 1, \"loss\": 2}\n{\"step\": 2, \"loss\": null}\n", "not finite at step 2"},
        {"{\"step\": 1, \"loss\": 1e-29}\n{\"step\": 2, \"loss\": 1e38}\n", "log scale"},
        {"{\"step\": 1, \"loss\": -3, \"lr\": 5e-324}\n{\"step\": 2, \"loss\": 1e308}\n", ">-3<"},
    };
    make_run("out", cases[_i][0], NULL);
    const char *page = report("out");
    assert_contains(page, cases[_i][1]);
    ck_assert_str_eq(test_shell("grep -cwE 'nan|inf' page.html").out, "0\n");
}
END_TEST

START_TEST(a_wrong_folder_is_named) {
    make_run("garbled", "loss,step\n", "");
    test_result result = test_shell("ctrain report garbled");
    assert_exit(result, 2);
    assert_contains(result.err, "garbled/metrics.jsonl has no line of JSON");
    result = test_shell("ctrain report absent");
    assert_exit(result, 2);
    assert_contains(result.err, "absent has no metrics.jsonl");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("report");
    TCase *tests = test_case(suite, "report");
    tcase_add_test(tests, one_run_gets_every_chart);
    tcase_add_test(tests, runs_are_overlaid_with_their_differences);
    tcase_add_test(tests, users_text_stays_text);
    tcase_add_test(tests, a_long_run_stays_small_and_keeps_its_spike);
    tcase_add_loop_test(tests, odd_metrics_still_plot, 0, 5);
    tcase_add_test(tests, a_wrong_folder_is_named);
    return suite;
}
