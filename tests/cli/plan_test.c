/* `ctrain plan`, its search, and the examples and pages that it and the option tables vouch for. */
#include "tests/support/training.h"

#include <glob.h>
#include <jansson.h>
#include <string.h>

static double field(test_result run, const char *name) {
    assert_exit(run, 0);
    json_auto_t *plan = json_loads(run.out, 0, NULL);
    const json_t *value = json_object_get(plan, name);
    ck_assert_msg(value, "no %s in %s", name, run.out);
    return json_is_number(value) ? json_number_value(value) : json_is_true(value);
}

static test_result plan_example(const char *name, const char *arguments) {
    return test_shell("ctrain plan -c %s/%s.ini %s", test_source("examples"), name, arguments);
}

START_TEST(the_plan_is_what_the_run_allocates) {
    static const char *const layouts[] = {
        "", "parallel.pp.size=3 train.recompute=full",
        "parallel.tp.size=2 parallel.dp.size=2 parallel.dp.zero=3"};
    double planned = field(test_ctrain("plan --json", "llama", layouts[_i]), "peak_bytes");
    assert_exit(test_ctrain("train", "llama", layouts[_i]), 0);
    ck_assert(test_metric("out", "memory_bytes").values[0] == planned);
}
END_TEST

START_TEST(sizes_past_32_bits_are_right) {
    test_result run = plan_example(
        "llama3-405b", "--json --set parallel.dp.size=128 --set train.global_batch=2048");
    ck_assert(field(run, "parameters") == 405853388800 && field(run, "world_size") == 16384);
    ck_assert(field(run, "fits") && field(run, "pipeline_idle") > 0 &&
              field(run, "pipeline_idle") < 0.1);
    ck_assert(field(plan_example("llama3-70b", "--json"), "parameters") == 70553706496);
}
END_TEST

START_TEST(what_does_not_fit_says_by_how_much) {
    ck_assert(!field(plan_example("llama3-8b", "--json --memory 20GiB"), "fits"));
    assert_contains(plan_example("llama3-8b", "--memory 20GiB").out,
                    "more than the 20.0 GiB available");
}
END_TEST

START_TEST(auto_recomputes_the_least_that_fits) {
    static const char *const modes[] = {"none", "selective", "full"};
    for (int i = 0; i < 3; i++) {
        double bytes = field(
            plan_example("llama3-8b", test_format("--json --set train.recompute=%s", modes[i])),
            "peak_bytes");
        test_result run = plan_example("llama3-8b", test_format("--json --memory %.0f", bytes));
        assert_contains(run.out, test_format("\"recompute\": \"%s\"", modes[i]));
    }
}
END_TEST

START_TEST(lean_state_fits_8b_on_one_card) {
    const char *alone = "--json --set parallel.cp.size=1 --set parallel.dp.size=1 --memory 78GiB";
    ck_assert(!field(plan_example("llama3-8b", alone), "fits"));
    ck_assert(field(plan_example("llama3-8b", test_format("%s --set optimizer.state=bf16", alone)),
                    "fits"));
}
END_TEST

START_TEST(a_search_prints_a_layout_that_fits) {
    test_shell("sed '/^\\[parallel/,$d; /^micro_batch/d; /^recompute/d' %s >run.ini",
               test_source("examples/llama3-8b.ini"));
    assert_exit(test_shell("ctrain plan -c run.ini --search --gpus 12 --memory 40GiB >best.ini"),
                0);
    test_result run =
        test_shell("cat best.ini >>run.ini; ctrain plan -c run.ini --json --memory 40GiB");
    ck_assert(field(run, "fits") && field(run, "world_size") == 12);
    assert_contains(plan_example("llama3-70b", "--search --gpus 2").out, "No layout fits");
    /* With one sample in a step, only cp's ranks are there to shard over. */
    run =
        plan_example("llama3-8b", "--search --gpus 8 --gpus-per-host 1 --set train.global_batch=1");
    assert_contains(run.out, "[parallel.dp]\nsize = 1\nzero = ");
}
END_TEST

/* The fine-tuning example names a Hub model, so a local one stands in. */
START_TEST(every_example_plans) {
    glob_t found;
    ck_assert_int_eq(glob(test_source("examples/{,*/}*.ini"), GLOB_BRACE, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        /* Sizes by hand leave no model to plan; iobench's own test has that example. */
        if (strstr(test_read(found.gl_pathv[i]), "\nlayer_parameters = "))
            continue;
        bool from_hub = strstr(test_read(found.gl_pathv[i]), "\nweights = hf://");
        test_result run = test_shell("ctrain plan --json -c %s %s", found.gl_pathv[i],
                                     from_hub ? "--set model.weights=$CASES/llama/model" : "");
        ck_assert_double_gt(field(run, "parameters"), 0);
    }
    globfree(&found);
}
END_TEST

START_TEST(the_quickstart_learns) {
    assert_exit(
        test_shell("ctrain -c %s %s", test_source("examples/quickstart.ini"),
                   test_settings(
                       "train.steps=12 train.seq_len=32 optimizer.warmup_steps=2 data.cache=cache "
                       "train.validation_samples=16 run.device=cpu")),
        0);
    test_series losses = test_metric("out", "loss");
    ck_assert_double_lt(losses.values[11], losses.values[0] - 1);
}
END_TEST

/* The page has every plugin's keys, and a build may lack some plugins. */
START_TEST(the_page_of_keys_is_current) {
    test_result missing =
        test_shell("ctrain options --markdown | grep -vxFf %s", test_source("docs/keys.md"));
    ck_assert_msg(!*missing.out, "run `ctrain options --markdown >docs/keys.md`; it lacks: %.1000s",
                  missing.out);
    assert_exit(test_shell("for name in $(ctrain --help | sed -nE 's/^  ([a-z-]+) .*/\\1/p'); do "
                           "tr -d '\\\\' <%s | grep -qE \"^\\.B[IR]? .?$name\" || { echo $name "
                           ">&2; exit 1; }; done",
                           test_source("cli/ctrain.1")),
                0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("plan");
    TCase *tests = test_case(suite, "plan");
    tcase_add_loop_test(tests, the_plan_is_what_the_run_allocates, 0, 3);
    tcase_add_test(tests, sizes_past_32_bits_are_right);
    tcase_add_test(tests, what_does_not_fit_says_by_how_much);
    tcase_add_test(tests, auto_recomputes_the_least_that_fits);
    tcase_add_test(tests, lean_state_fits_8b_on_one_card);
    tcase_add_test(tests, a_search_prints_a_layout_that_fits);
    tcase_add_test(tests, every_example_plans);
    tcase_add_test(tests, the_quickstart_learns);
    tcase_add_test(tests, the_page_of_keys_is_current);
    return suite;
}
