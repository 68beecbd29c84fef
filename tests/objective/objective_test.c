/* Objectives: DPO and the z-loss against PyTorch, under any layout, and data that does not fit. */
#include "tests/support/planning.h"
#include "tests/support/strategies.h"

#include <math.h>

START_TEST(conforms) {
    int cases = test_case_count(conformance_objective);
    const char *ipo[] = {"loss=ipo", "cross_entropy=0.3", NULL};
    const char *plugins[] = {"dpo", "dpo", test_built("examples/plugins/.libs/simpo.so")};
    test_conformance(&conformance_objective[_i % cases], CT_KIND_OBJECTIVE, plugins[_i / cases],
                     _i / cases == 1 ? ipo : NULL, NULL);
}
END_TEST

static const char *const layouts[] = {
    "",
    "train.micro_batch=4 train.recompute=full",
    "parallel.tp.size=4 parallel.tp.sequence_parallel=false",
    "parallel.cp.size=3 train.micro_batch=2",
    "parallel.dp.size=8 parallel.dp.zero=2", /* more ranks than pairs */
    "parallel.pp.size=2 parallel.pp.schedule=afab parallel.tp.size=2",
    "parallel.pp.size=2 parallel.pp.schedule=interleaved parallel.dp.size=2",
    "parallel.pp.size=2 parallel.pp.schedule=zero-bubble parallel.pp.chunks=2 parallel.cp.size=2",
    ("parallel.tp.size=2 parallel.cp.size=2 parallel.pp.size=2 parallel.dp.size=2 "
     "parallel.dp.zero=3"),
    "run.precision=bf16 parallel.tp.size=2",
};

START_TEST(dpo_matches_pytorch) { test_reference("dpo", layouts[_i]); }
END_TEST

START_TEST(dpo_serves_other_plugins) {
    test_reference("dpo",
                   test_format("parallel.seq.plugin=%s parallel.seq.size=2 parallel.pp.size=2 "
                               "parallel.dp.size=2 parallel.dp.zero=3 %s",
                               ulysses_plugin(), lagging(_i ? "side" : "compute")));
}
END_TEST

/* With one pair in a step, the loss follows from the margin. */
START_TEST(the_metrics_are_the_rewards) {
    run_into("out", "train", "dpo", "train.global_batch=1 parallel.tp.size=2 parallel.pp.size=2");
    test_series loss = test_metric("out", "loss"), margin = test_metric("out", "reward_margin");
    test_series accuracy = test_metric("out", "reward_accuracy");
    test_series chosen = test_metric("out", "reward_chosen");
    test_series rejected = test_metric("out", "reward_rejected");
    assert_contains(test_shell("ctrain report out && cat out/report.html").out, "Reward margin");
    ck_assert_int_eq(margin.count, 8);
    ck_assert(margin.values[0] == 0 && margin.values[7] != 0);
    for (int i = 0; i < margin.count; i++) {
        ck_assert_double_eq_tol(loss.values[i], log1p(exp(-margin.values[i])), 1e-12);
        ck_assert_double_eq_tol(chosen.values[i] - rejected.values[i], margin.values[i], 1e-12);
        ck_assert(accuracy.values[i] == (margin.values[i] > 0));
    }
}
END_TEST

START_TEST(the_share_of_cross_entropy_is_sfts_loss) {
    assert_exit(
        test_shell("jq -c '{input_ids: (.prompt_ids + .chosen_ids), labels: ((.prompt_ids | "
                   "map(-100)) + .chosen_ids)}' $CASES/dpo/data.jsonl >chosen.jsonl"),
        0);
    run_into(
        "sft", "train", "dpo",
        "objective.plugin= objective.beta= data.plugin=sft data.path=chosen.jsonl train.steps=1");
    run_into("out", "train", "dpo",
             "objective.cross_entropy=0.25 parallel.dp.size=2 train.steps=1");
    ck_assert_double_eq_tol(test_metric("out", "loss").values[0],
                            log(2) + 0.25 * test_metric("sft", "loss").values[0], 1e-6);
}
END_TEST

/* The figures are PyTorch's, in float64. */
START_TEST(the_z_loss_matches_pytorch) {
    run_into("out", "train", "llama",
             test_format("objective.z_loss=0.05 train.steps=1 %s", _i ? layouts[8] : ""));
    ck_assert_double_eq_tol(test_metric("out", "loss").values[0], 5.826162370, 1e-5);
    ck_assert_double_eq_tol(test_metric("out", "z_loss").values[0], 1.730961128, 1e-5);
    ck_assert_double_eq_tol(test_metric("out", "grad_norm").values[0], 3.254489581, 1e-5);
}
END_TEST

static const struct {
    const char *name, *settings, *message;
} mismatches[] = {
    {"dpo", "objective.plugin= objective.beta=",
     "preference gives pairs, and [objective] plugin = cross-entropy takes single samples"},
    {"llama", "objective.plugin=dpo",
     "tokens gives single samples, and [objective] plugin = dpo takes pairs"},
    {"dpo", "objective.z_loss=1e-4", "unknown key \"z_loss\""},
    {"dpo", "objective.plugin=", "unknown key \"beta\""},
    {"dpo", "objective.bata=", "unknown key \"bata\""},
};

START_TEST(a_mismatch_is_named_before_training) {
    assert_says(test_ctrain("train", mismatches[_i].name, mismatches[_i].settings), 2,
                mismatches[_i].message);
    assert_exit(test_shell("test ! -e out/metrics.jsonl"), 0);
}
END_TEST

/* The data and log examples, in one run that is resumed from before its last step. */
START_TEST(the_examples_train_and_log) {
    const char *settings =
        test_format("data.plugin=%s data.path= log.plugins=jsonl,%s checkpoint.every=4",
                    test_built("examples/plugins/.libs/copying.so"),
                    test_built("examples/plugins/.libs/csv.so"));
    assert_exit(test_ctrain("train", "llama", settings), 0);
    assert_exit(test_shell("rm -r out/checkpoints/step-8"), 0);
    assert_says(test_ctrain("train", "llama", settings), 0, "at step 4");
    ck_assert_str_eq(
        test_shell("grep -e ^step -e '\"loss' out/metrics.csv | cut -d, -f1 | xargs").out,
        "step 1 2 3 4 5 6 7 8\n");
    assert_contains(test_read("out/metrics.csv"),
                    test_format("8,\"val_loss\",%.9g\n", test_metric("out", "val_loss").values[1]));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("objective");
    tcase_add_loop_test(test_case(suite, "conformance"), conforms, 0,
                        3 * test_case_count(conformance_objective));
    TCase *steps = test_case(suite, "steps");
    tcase_add_loop_test(steps, dpo_matches_pytorch, 0, CT_COUNT(layouts));
    tcase_add_loop_test(steps, dpo_serves_other_plugins, 0, 2);
    tcase_add_test(steps, the_metrics_are_the_rewards);
    tcase_add_test(steps, the_share_of_cross_entropy_is_sfts_loss);
    tcase_add_loop_test(steps, the_z_loss_matches_pytorch, 0, 2);
    tcase_add_loop_test(steps, a_mismatch_is_named_before_training, 0, CT_COUNT(mismatches));
    tcase_add_test(steps, the_examples_train_and_log);
    return suite;
}
