/* Optimizers: Muon against PyTorch's, whole matrices under any layout, and moments in checkpoints.
 */
#include "core/stored/checkpoint.h"
#include "tests/support/planning.h"
#include "tests/support/strategies.h"

#define ADAMW_KEYS_OFF "optimizer.beta1= optimizer.beta2= optimizer.eps= optimizer.weight_decay="

static const char *lion(void) { return test_built("examples/plugins/.libs/lion.so"); }

START_TEST(conforms) {
    int cases = test_case_count(conformance_optimizer);
    const char *plugins[] = {"adamw", "muon", lion()};
    test_conformance(&conformance_optimizer[_i % cases], CT_KIND_OPTIMIZER, plugins[_i / cases],
                     NULL, NULL);
}
END_TEST

static const char *const layouts[] = {
    "",
    "parallel.tp.size=8",
    "parallel.dp.size=3 parallel.dp.zero=0",
    "parallel.tp.size=2 parallel.dp.size=3 parallel.dp.zero=1",
    "parallel.dp.size=4 parallel.dp.zero=2 parallel.dp.shard_size=2",
    "parallel.pp.size=3 parallel.pp.split=0,3,0 parallel.cp.size=2",
    ("parallel.tp.size=2 parallel.cp.size=2 parallel.pp.size=2 parallel.dp.size=2 "
     "parallel.dp.zero=3"),
    "run.precision=bf16 parallel.tp.size=2 parallel.dp.size=2 parallel.dp.zero=0",
    "run.precision=bf16 optimizer.state=bf16 parallel.dp.size=2 parallel.dp.zero=0",
};

/* The probe checks that every copy of a weight keeps the same bits. */
START_TEST(muon_matches_pytorch) { test_reference("muon", with_probe("replicas", layouts[_i])); }
END_TEST

START_TEST(muon_serves_other_plugins) {
    test_reference("muon",
                   test_format("parallel.seq.plugin=%s parallel.seq.size=2 "
                               "parallel.tp.size=2 parallel.dp.size=2 parallel.dp.zero=2 %s",
                               ulysses_plugin(), lagging(_i ? "side" : "compute")));
}
END_TEST

/* The figures are PyTorch's, in float64. */
START_TEST(lion_matches_its_definition) {
    run_into(
        "out", "train", "llama",
        test_format("optimizer.plugin=%s optimizer.eps= optimizer.beta2=0.99 optimizer.lr=0.003 "
                    "optimizer.schedule=constant optimizer.warmup_steps=0 train.steps=4",
                    lion()));
    ck_assert_double_eq_tol(test_metric("out", "loss").values[3], 4.575028923, 1e-4);
}
END_TEST

/* ---- Whole matrices ---- */

static const char *with_wholes(const char *settings) {
    return test_format("optimizer.plugin=%s " ADAMW_KEYS_OFF " %s",
                       test_built("tests/plugins/.libs/wholes.so"), settings);
}

START_TEST(any_parameter_can_be_whole_with_no_moments) {
    const char *layout =
        "parallel.pp.size=2 parallel.tp.size=2 parallel.dp.size=2 parallel.dp.zero=1";
    run_into("alone", "train", "llama3-tied", with_wholes(""));
    assert_exit(test_ctrain("train", "llama3-tied", with_wholes("train.stop_at_step=3")), 0);
    test_result resumed = test_ctrain("train", "llama3-tied", with_wholes(layout));
    assert_says(resumed, 0, "at step 3");
    ck_assert(!strstr(resumed.err, "warning"));
    assert_same_metric("out", "alone", "loss", 1e-5);
}
END_TEST

START_TEST(each_is_assembled_once_and_the_work_is_even) {
    run_into("out", "train", "llama",
             with_wholes("parallel.tp.size=2 parallel.dp.size=2 train.steps=1"));
    ck_assert_str_eq(test_shell("cat assembled-* | wc -l; sort -u assembled-* | wc -l").out,
                     "48\n48\n");
    char *loads =
        (char *)test_shell("for rank in 0 1 2 3; do awk '{ sum += $1 } END { print sum }' "
                           "assembled-$rank; done | sort -n | sed -n '1p;$p'")
            .out;
    double least = strtod(loads, &loads), most = strtod(loads, NULL);
    ck_assert_double_lt(most / least, 1.05);
}
END_TEST

/* ---- Checkpoints ---- */

static const char *format_of(int index) {
    const char *formats[] = {"sharded", "flat", "hf", test_built("examples/plugins/.libs/npy.so")};
    return formats[index];
}

START_TEST(muon_resumes_under_another_layout) {
    const char *format = test_format("checkpoint.format=%s", format_of(_i));
    assert_exit(test_ctrain("train", "muon",
                            test_format("%s train.stop_at_step=3 %s checkpoint.async=%d", format,
                                        layouts[3], _i % 2)),
                0);
    assert_says(test_ctrain("train", "muon", test_format("%s parallel.pp.size=2", format)), 0,
                "at step 3");
    test_matches_reference("muon", "out", false);
}
END_TEST

static json_int_t manifest_version(const char *folder) {
    json_auto_t *manifest = json_load_file(test_format("%s/ctrain.json", folder), 0, NULL);
    return json_integer_value(json_object_get(manifest, "version"));
}

START_TEST(a_reshard_keeps_just_the_moments_that_there_are) {
    const char *matrix = "model.layers.1.mlp.up_proj.weight";
    assert_exit(test_ctrain("train", "muon", "train.stop_at_step=3"), 0);
    assert_exit(
        test_shell("ctrain reshard out moved --format %s --layout tp=2,dp=3", format_of(_i)), 0);
    ck_assert_int_eq(manifest_version("moved"), 2);
    assert_contains(test_shell("ctrain inspect moved").out, "yes, muon");
    ct_checkpoint *moved;
    assert_ok(ct_checkpoint_open("moved", NULL, NULL, &moved));
    ck_assert(ct_checkpoint_find(moved, matrix, CT_FIRST_MOMENT));
    ck_assert(!ct_checkpoint_find(moved, matrix, CT_SECOND_MOMENT));
    ck_assert(ct_checkpoint_find(moved, "lm_head.weight", CT_SECOND_MOMENT));
    ct_checkpoint_close(moved);
    assert_exit(test_ctrain("train", "muon", "checkpoint.resume=moved"), 0);
    test_matches_reference("muon", "out", false);
}
END_TEST

START_TEST(another_optimizer_keeps_only_the_weights) {
    const char *first = _i ? "muon" : "adamw", *second = _i ? "adamw" : "muon";
    assert_exit(test_ctrain("train", "muon",
                            test_format("optimizer.plugin=%s train.stop_at_step=2", first)),
                0);
    ck_assert_int_eq(manifest_version("out/checkpoints/step-2"), 1 + _i);
    const char *other = test_format("optimizer.plugin=%s", second);
    test_result refused = test_ctrain("train", "muon", other);
    assert_says(refused, 2,
                test_format("the state of the %s optimizer, and this run has %s", first, second));
    assert_contains(refused.err, "to keep only its weights, name it in model.weights");
    assert_exit(test_ctrain("eval", "muon", other), 0);

    run_into("fresh", "train", "muon", test_format("%s model.weights=out train.steps=1", other));
    assert_exit(test_shell("ctrain reshard out bare --no-optimizer"), 0);
    ck_assert_int_eq(manifest_version("bare"), 1);
    assert_says(test_ctrain("train", "muon", test_format("%s checkpoint.resume=bare", other)), 0,
                "the moments start from zero");
}
END_TEST

START_TEST(picotrons_moments_are_adamws) {
    const char *folder = test_source("tests/cases/picotron-checkpoint");
    assert_says(test_ctrain("train", "muon",
                            test_format("model.weights= model.config=%s checkpoint.resume=%s/3",
                                        folder, folder)),
                2, "the state of the adamw optimizer");
}
END_TEST

/* ---- Plans ---- */

static double planned_figure(const char *settings, const char *section, const char *key) {
    test_result run =
        test_shell("ctrain plan --json -c %s %s", test_source("examples/llama3-8b.ini"),
                   test_settings(test_format("parallel.cp.size=1 %s", settings)));
    assert_exit(run, 0);
    json_auto_t *plan = json_loads(run.out, 0, NULL);
    return json_number_value(json_object_get(json_object_get(plan, section), key));
}

START_TEST(the_plan_counts_muon) {
    const char *adamw = "parallel.dp.size=8 parallel.dp.zero=3";
    const char *muon = test_format("%s optimizer.plugin=muon", adamw);
    /* Llama 3 8B's 224 projections, of which the largest are 14336 x 4096. */
    double elements = 32 * 218103808.0, largest = 14336 * 4096.0, flops = 6.7e14;
    double scratch = largest * (2 + 2 + 4) + 2 * 2 * 4096.0 * 4096;
    ck_assert_double_eq_tol(planned_figure(muon, "memory", "optimizer") -
                                planned_figure(adamw, "memory", "optimizer"),
                            scratch - 4 * elements / 8, 1e4);
    ck_assert_double_eq_tol(planned_figure(muon, "optimizer", "flops") / (flops / 8), 1, 0.01);
    ck_assert_double_eq_tol(planned_figure(muon, "optimizer", "sent_bytes"),
                            2 * 4 * elements / 8 * 7 / 8, 1e4);
    ck_assert(planned_figure(adamw, "optimizer", "sent_bytes") == 0);
    ck_assert_double_gt(planned_figure(muon, "optimizer", "estimated_seconds"),
                        flops / 8 / 989.5e12);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("optimizer");
    tcase_add_loop_test(test_case(suite, "conformance"), conforms, 0,
                        3 * test_case_count(conformance_optimizer));
    TCase *steps = test_case(suite, "steps");
    tcase_add_loop_test(steps, muon_matches_pytorch, 0, CT_COUNT(layouts));
    tcase_add_loop_test(steps, muon_serves_other_plugins, 0, 2);
    tcase_add_test(steps, lion_matches_its_definition);
    tcase_add_test(steps, any_parameter_can_be_whole_with_no_moments);
    tcase_add_test(steps, each_is_assembled_once_and_the_work_is_even);
    tcase_add_test(steps, the_plan_counts_muon);
    TCase *checkpoints = test_case(suite, "checkpoints");
    tcase_add_loop_test(checkpoints, muon_resumes_under_another_layout, 0, 4);
    tcase_add_loop_test(checkpoints, a_reshard_keeps_just_the_moments_that_there_are, 0, 3);
    tcase_add_loop_test(checkpoints, another_optimizer_keeps_only_the_weights, 0, 2);
    tcase_add_test(checkpoints, picotrons_moments_are_adamws);
    return suite;
}
