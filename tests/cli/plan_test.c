/* `ctrain plan`, its search, and the examples and pages that it and the option tables vouch for. */
#include "tests/support/training.h"

#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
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

/* ---- Links ---- */

static test_result plan_8b(const char *settings) {
    return plan_example("llama3-8b",
                        test_format("--json --set parallel.cp.size=1 %s", test_settings(settings)));
}

START_TEST(traffic_within_a_host_ignores_the_network) {
    static const struct {
        const char *settings;
        bool within;
    } layouts[] = {
        {"parallel.dp.size=6", true}, /* less than a host */
        {"parallel.dp.size=16", false},
        {"parallel.dp.size=1 parallel.pp.size=3", true},
        {"parallel.dp.size=1 parallel.pp.size=3 hardware.gpus_per_host=2", false},
        /* The shards are cp's ranks, wherever dp is in the mesh. */
        {"parallel.dp.size=1 parallel.cp.size=8 run.mesh=dp,cp", true},
    };
    const char *settings = layouts[_i].settings;
    test_result fast = plan_8b(settings);
    test_result slow = plan_8b(test_format("%s hardware.network_bandwidth=1GB", settings));
    ck_assert((field(fast, "estimated_network_bytes") == 0) == layouts[_i].within);
    ck_assert((field(fast, "estimated_step_seconds") == field(slow, "estimated_step_seconds")) ==
              layouts[_i].within);
}
END_TEST

START_TEST(shards_within_a_host_send_only_their_sum_across) {
    /* The share is of all parameters' fp32 gradients: 2 (1 - 1 / replicas) / shards. */
    static const struct {
        const char *settings;
        double share;
    } layouts[] = {
        {"parallel.dp.size=32 parallel.dp.shard_size=8 parallel.dp.zero=3", 1.5 / 8},
        {"parallel.dp.size=32 parallel.dp.shard_size=4 parallel.dp.zero=1", 1.75 / 4},
        {"parallel.dp.size=16 parallel.dp.shard_size=4 parallel.cp.size=2", 1.5 / 8},
        {"parallel.dp.size=2 parallel.dp.shard_size=1 parallel.cp.size=8", 1.0 / 8},
        {"parallel.dp.size=32 parallel.dp.zero=0", 2 * 31.0 / 32},
    };
    test_result run = plan_8b(layouts[_i].settings);
    ck_assert_double_eq_tol(field(run, "estimated_network_bytes"),
                            layouts[_i].share * 4 * field(run, "parameters"), 1);
}
END_TEST

START_TEST(shards_over_hosts_take_the_network) {
    test_result run = plan_8b("parallel.dp.size=1 parallel.cp.size=16 run.mesh=dp,cp");
    json_auto_t *plan = json_loads(run.out, 0, NULL);
    double dp, cp;
    ck_assert_int_eq(json_unpack(plan, "{s{sF sF}}", "sent_bytes", "dp", &dp, "cp", &cp), 0);
    ck_assert_double_eq_tol(field(run, "estimated_network_bytes"), dp + cp, 1e3);
}
END_TEST

/* ---- The run and its checkpoints ---- */

START_TEST(a_plan_gives_the_duration) {
    static const struct {
        const char *settings, *text;
        double steps;
    } limits[] = {
        {"", " days for 100000 steps and 105B tokens", 100000},
        {"train.max_tokens=3145729", "for 4 steps", 4}, /* a token more than three steps have */
        {"train.max_tokens=1e12 train.steps=1 train.epochs=2", "may end it sooner", 1},
        {"train.steps= train.epochs=2", "for each billion tokens", 0},
    };
    const char *settings = test_settings(limits[_i].settings);
    test_result run = plan_example("llama3-8b", test_format("--json %s", settings));
    ck_assert(field(run, "steps") == limits[_i].steps);
    ck_assert_double_eq_tol(field(run, "estimated_run_seconds"),
                            limits[_i].steps * field(run, "estimated_step_seconds"), 1e-3);
    if (!limits[_i].steps)
        assert_contains(run.out, "\"estimated_run_seconds\": null");
    assert_contains(plan_example("llama3-8b", settings).out, limits[_i].text);
}
END_TEST

START_TEST(the_checkpoint_is_as_large_as_planned) {
    static const char *const settings[] = {"train.steps=1 parallel.pp.size=2",
                                           "train.steps=1 run.precision=bf16 optimizer.state=bf16"};
    double planned =
        field(test_ctrain("plan --json", "llama3-tied", settings[_i]), "checkpoint_bytes");
    assert_exit(test_ctrain("train", "llama3-tied", settings[_i]), 0);
    double stored = strtod(test_shell("cat out/checkpoints/*/*.safetensors | wc -c").out, NULL);
    ck_assert_double_ge(stored, planned);
    ck_assert_double_le(stored, 1.1 * planned); /* with the files' headers */
}
END_TEST

START_TEST(a_plan_names_its_checkpoints_size) {
    assert_contains(plan_example("llama3-8b", "").out, "Checkpoint: 89.7 GiB");
    ck_assert(field(plan_8b("checkpoint.format=none"), "checkpoint_bytes") == 0);
}
END_TEST

/* ---- The search ---- */

/* A search for a small model's layouts, which is quick. */
static test_result search_small(const char *more_ini, const char *arguments) {
    test_write("more.ini", more_ini);
    return test_shell("ctrain plan -c $CASES/llama/run.ini -c more.ini --search %s", arguments);
}

static double number(const json_t *object, const char *name) {
    return json_number_value(json_object_get(object, name));
}

/* Every layout that is listed must replace the user's, whatever that is. */
START_TEST(a_search_prints_a_second_configuration) {
    static const char *const users[] = {
        "",
        "[run]\nmesh = pp, dp\n[parallel.tp]\nsize = 2\nsequence_parallel = false\n"
        "[parallel.cp]\nsize = 2\n[parallel.dp]\nsize = 6\nzero = 3\nshard_size = 3\n"
        "[parallel.pp]\nsize = 2\nschedule = interleaved\nchunks = 2\nsplit = 1,1,1,1\n",
        "[parallel.data]\nplugin = dp\nsize = 3\nzero = 2\nshard_size = 3\n"
        "[parallel.tp]\nplugin = cp\nsize = 2\n",
    };
    test_result search = search_small(users[_i], "--gpus 4 --json");
    json_auto_t *all = json_loads(search.out, 0, NULL);
    const json_t *layouts = json_object_get(all, "layouts");
    ck_assert_uint_gt(json_array_size(layouts), 3);
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *layout = json_array_get(layouts, i);
        test_write("best.ini", json_string_value(json_object_get(layout, "ini")));
        test_result run = test_shell("ctrain plan -c $CASES/llama/run.ini -c more.ini -c best.ini "
                                     "--json --set hardware.gpus_per_host=8");
        ck_assert(field(run, "world_size") == 4);
        ck_assert(field(run, "peak_bytes") == number(layout, "peak_bytes"));
        ck_assert(field(run, "estimated_run_seconds") == number(layout, "estimated_run_seconds"));
    }
}
END_TEST

START_TEST(a_search_prints_a_layout_that_trains) {
    assert_exit(
        search_small("[parallel.tp]\nsize = 2\n[parallel.cp]\nsize = 3\n", "--gpus 2 >best.ini"),
        0);
    assert_exit(test_ctrain("train -c more.ini -c best.ini", "llama", "checkpoint.format=none"), 0);
    test_matches_reference("llama", "out", false);
}
END_TEST

START_TEST(a_search_names_the_keys_that_it_cannot_take_back) {
    test_result run =
        search_small("[parallel.tp]\nplugin = dp\nsize = 2\nbucket_mb = 1\n", "--gpus 2 --json");
    assert_exit(run, 0);
    assert_contains(run.out, "; First remove \\\"bucket_mb\\\" from [parallel.tp]");
}
END_TEST

START_TEST(a_search_shards_within_hosts_on_a_slow_network) {
    test_result run =
        plan_example("llama3-8b", "--search --gpus 16 --set hardware.network_bandwidth=5GB "
                                  "--set model.num_hidden_layers=8 --set train.seq_len=512 "
                                  "--set train.global_batch=1024 --memory 20GiB");
    assert_contains(run.out, "\nshard_size = ");
}
END_TEST

static json_t *search_two_gpus(const char *host_bandwidth) {
    const char *settings = test_settings(test_format(
        "model.num_hidden_layers=8 train.seq_len=512 hardware.host_bandwidth=%s", host_bandwidth));
    test_result run =
        plan_example("llama3-8b", test_format("--search --json --gpus 2 %s", settings));
    assert_exit(run, 0);
    return json_loads(run.out, 0, NULL);
}

START_TEST(a_search_prefers_headroom_to_a_little_speed) {
    json_auto_t *all = search_two_gpus("1e18");
    const json_t *tp = json_array_get(json_object_get(all, "layouts"), 0);
    const json_t *dp = json_array_get(json_object_get(all, "layouts"), 1);
    double ratio = number(tp, "estimated_tokens_per_s") / number(dp, "estimated_tokens_per_s");
    ck_assert(ratio >= 0.98 && ratio < 1);
    ck_assert(number(tp, "peak_bytes") < number(dp, "peak_bytes"));
    /* Stage 1 fits too, and on these links is hardly faster. */
    assert_contains(json_string_value(json_object_get(dp, "ini")), "size = 2\nzero = 3");
}
END_TEST

START_TEST(a_search_prefers_more_speed_to_headroom) {
    json_auto_t *all = search_two_gpus("20GB");
    const json_t *dp = json_array_get(json_object_get(all, "layouts"), 0);
    const json_t *tp = json_array_get(json_object_get(all, "layouts"), 2);
    ck_assert(number(tp, "peak_bytes") < number(dp, "peak_bytes"));
    assert_contains(json_string_value(json_object_get(dp, "ini")), "size = 2\nzero = 1");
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
    tcase_add_loop_test(tests, traffic_within_a_host_ignores_the_network, 0, 5);
    tcase_add_loop_test(tests, shards_within_a_host_send_only_their_sum_across, 0, 5);
    tcase_add_test(tests, shards_over_hosts_take_the_network);
    tcase_add_loop_test(tests, a_plan_gives_the_duration, 0, 4);
    tcase_add_loop_test(tests, the_checkpoint_is_as_large_as_planned, 0, 2);
    tcase_add_test(tests, a_plan_names_its_checkpoints_size);
    tcase_add_loop_test(tests, a_search_prints_a_second_configuration, 0, 3);
    tcase_add_test(tests, a_search_prints_a_layout_that_trains);
    tcase_add_test(tests, a_search_names_the_keys_that_it_cannot_take_back);
    tcase_add_test(tests, a_search_shards_within_hosts_on_a_slow_network);
    tcase_add_test(tests, a_search_prefers_headroom_to_a_little_speed);
    tcase_add_test(tests, a_search_prefers_more_speed_to_headroom);
    tcase_add_test(tests, every_example_plans);
    tcase_add_test(tests, the_quickstart_learns);
    tcase_add_test(tests, the_page_of_keys_is_current);
    return suite;
}
