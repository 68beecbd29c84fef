/* DPO's reference is the model before step 1, whatever happens to the run; and is scored once. */
#include "tests/adapter/tuning.h"

#include <math.h>

#define SCORES "the reference scored"

static test_result train(const char *settings) { return test_ctrain("train", "dpo", settings); }

static void assert_resumes_without_scoring(test_result run) {
    assert_says(run, 0, "resuming");
    ck_assert_msg(!strstr(run.err, SCORES), "%s", run.err);
}

START_TEST(a_resume_keeps_the_scores) {
    assert_says(train("train.stop_at_step=3 parallel.pp.size=2"), 0, SCORES " 48 samples");
    assert_resumes_without_scoring(
        train("parallel.tp.size=2 parallel.dp.size=2 checkpoint.writers=rank0"));
    test_matches_reference("dpo", "out", false);
}
END_TEST

START_TEST(later_epochs_are_not_scored_again) {
    assert_says(train("train.steps=1e9 train.stop_at_step=18 data.shuffle=true"), 0,
                SCORES " 48 samples");
}
END_TEST

static const struct {
    const char *command, *message;
} accidents[] = {
    {"rm out/reference.bin", SCORES " 30 samples"},
    {"truncate -s -16 out/reference.bin", "reference.bin is damaged"},
    {"truncate -s 5 out/reference.bin", "reference.bin is damaged"},
    /* Another model's scores of the same pairs. */
    {"ctrain -c $CASES/dpo/run.ini --set run.output=other --set model.weights=out && "
     "cp other/reference.bin out",
     SCORES " 30 samples"},
};

START_TEST(lost_scores_come_from_the_starting_weights) {
    assert_exit(train("train.stop_at_step=3"), 0);
    assert_exit(test_shell("%s", accidents[_i].command), 0);
    assert_says(train(_i ? "" : "parallel.dp.size=2 parallel.dp.zero=3"), 0, accidents[_i].message);
    test_matches_reference("dpo", "out", false);
}
END_TEST

START_TEST(a_longer_run_scores_only_its_new_pairs) {
    run_into("straight", "train", "dpo", "optimizer.schedule=constant");
    assert_says(train("optimizer.schedule=constant train.steps=3"), 0, SCORES " 18 samples");
    assert_says(train("optimizer.schedule=constant"), 0, SCORES " 30 samples");
    assert_same_metric("out", "straight", "loss", 0);
}
END_TEST

START_TEST(scores_under_other_settings_never_mix) {
    assert_exit(train("train.steps=4"), 0);
    assert_says(train(_i ? "run.precision=bf16" : "model.rope_theta=100"), 0, SCORES " 24 samples");
    test_reference("dpo", "");
}
END_TEST

START_TEST(a_seeds_distribution_is_part_of_it) {
    const char *fresh =
        test_format("model.weights= model.config=%s", test_source("tests/cases/dpo/model"));
    const char *wider = test_format("%s model.initializer_range=0.3", fresh);
    assert_exit(train(test_format("%s train.stop_at_step=2", fresh)), 0);
    assert_exit(test_shell("cp -r out copy; rm copy/reference.bin"), 0);
    assert_says(train(test_format("%s run.output=copy", wider)), 2, "it is the model that the run");
    assert_exit(train(test_format("%s checkpoint.resume=never", wider)), 0);
    ck_assert_double_eq_tol(test_metric("out", "loss").values[0], log(2), 1e-12);
}
END_TEST

START_TEST(a_seeded_run_starts_from_its_seed) {
    assert_exit(test_ctrain("seed", "dpo", ""), 0);
    assert_says(train("train.stop_at_step=3"), 0, "at step 0");
    assert_exit(test_shell("rm out/reference.bin"), 0);
    assert_exit(train(""), 0);
    test_matches_reference("dpo", "out", false);
}
END_TEST

START_TEST(losses_of_two_objectives_are_never_compared) {
    const char *patient = "data.validation_split=0.25 train.validate_every=1 train.patience=2";
    assert_exit(train(test_format("%s train.stop_at_step=3", patient)), 0);
    loss_of("dpo", test_format("%s objective.loss=ipo", patient));
    assert_contains(test_shell("tail -n 1 out/metrics.jsonl").out, "\"data\"");
    assert_says(train(test_format("%s objective.loss=ipo", patient)), 0, "or their objective");
    ck_assert_int_gt(test_metric("out", "loss").count, 5);
}
END_TEST

START_TEST(trained_weights_never_stand_in) {
    assert_exit(train("train.stop_at_step=3"), 0);
    assert_exit(test_shell("rm out/reference.bin"), 0);
    const char *message = "it is the model that the run of";
    assert_says(train("model.weights=out"), 2, message);
    assert_says(train("model.weights=out checkpoint.resume=out run.output=branch"), 2, message);
    assert_says(test_ctrain("eval", "dpo", "model.weights=out"), 2, "would be its own reference");
}
END_TEST

START_TEST(a_checkpoint_with_no_reference_is_refused) {
    assert_exit(train(test_format("objective.plugin=%s objective.beta= train.stop_at_step=2",
                                  test_built("examples/plugins/.libs/simpo.so"))),
                0);
    assert_exit(test_shell("test ! -e out/reference.bin"), 0);
    assert_says(train(""), 2, "was not trained against a reference");
}
END_TEST

/* The lora case's adapter is far from zero, so a first loss of ln 2 shows that the reference has
 * it. */
START_TEST(a_starting_adapter_is_part_of_the_reference) {
    const char *lora = test_source("tests/cases/lora");
    const char *settings =
        test_format("model.weights=%s/model adapter.weights=%s/adapter", lora, lora);
    run_into("straight", "train", "dpo", settings);
    ck_assert_double_eq_tol(test_metric("straight", "loss").values[0], log(2), 1e-12);
    assert_exit(train(test_format("%s train.stop_at_step=3", settings)), 0);
    assert_exit(test_shell("rm out/reference.bin"), 0);
    assert_says(train(test_format("%s parallel.tp.size=2", settings)), 0, SCORES);
    assert_same_metric("out", "straight", "loss", 3e-5);
}
END_TEST

START_TEST(a_time_limit_keeps_what_was_scored) {
    assert_says(train("train.time_limit=0.001"), 75, "stopped while the reference scored");
    assert_says(train(""), 0, SCORES " 42 samples");
    test_matches_reference("dpo", "out", false);
}
END_TEST

START_TEST(validation_and_eval_use_it) {
    const char *split = "data.validation_split=0.25";
    assert_exit(train(split), 0);
    test_series loss = test_metric("out", "val_loss");
    ck_assert_double_eq_tol(loss.values[0], log(2), 1e-12);
    ck_assert_double_lt(loss.values[1], 0.5);
    ck_assert_double_gt(test_metric("out", "val_reward_accuracy").values[1], 0.5);
    ck_assert_double_eq_tol(loss_of("dpo", split), loss.values[1], 1e-6);
    assert_exit(test_shell("rm out/reference.bin"), 0);
    ck_assert_double_eq_tol(loss_of("dpo", test_format("%s parallel.pp.size=2", split)),
                            loss.values[1], 1e-5);
}
END_TEST

/* tests/checkpoints/muon-dpo-2 is the output of muon-dpo.ini, stopped at step 3. */
START_TEST(the_frozen_sample_resumes) {
    const char *samples = test_source("tests/checkpoints");
    const char *command = test_format("ctrain -c %s/muon-dpo.ini --set run.output", samples);
    assert_exit(
        test_shell("cp -r %s/muon-dpo-2 out; chmod -R u+w out; %s=straight", samples, command), 0);
    assert_resumes_without_scoring(test_shell("%s=out", command));
    assert_same_metric("out", "straight", "loss", 3e-5);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("dpo_reference");
    TCase *tests = test_case(suite, "reference");
    tcase_add_test(tests, a_resume_keeps_the_scores);
    tcase_add_test(tests, later_epochs_are_not_scored_again);
    tcase_add_loop_test(tests, lost_scores_come_from_the_starting_weights, 0, CT_COUNT(accidents));
    tcase_add_test(tests, a_longer_run_scores_only_its_new_pairs);
    tcase_add_loop_test(tests, scores_under_other_settings_never_mix, 0, 2);
    tcase_add_test(tests, a_seeds_distribution_is_part_of_it);
    tcase_add_test(tests, a_seeded_run_starts_from_its_seed);
    tcase_add_test(tests, losses_of_two_objectives_are_never_compared);
    tcase_add_test(tests, trained_weights_never_stand_in);
    tcase_add_test(tests, a_checkpoint_with_no_reference_is_refused);
    tcase_add_test(tests, a_starting_adapter_is_part_of_the_reference);
    tcase_add_test(tests, a_time_limit_keeps_what_was_scored);
    tcase_add_test(tests, validation_and_eval_use_it);
    tcase_add_test(tests, the_frozen_sample_resumes);
    return suite;
}
