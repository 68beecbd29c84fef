/* An output belongs to one experiment: its weights, its export, its evaluations and its locks. */
#include "core/stored/manifest.h"
#include "tests/support/planning.h"

#include <stdlib.h>

static test_result train(const char *settings) { return test_ctrain("train", "llama", settings); }
static test_result eval(const char *settings) { return test_ctrain("eval", "llama", settings); }
static const char *saved(void) { return test_shell("ls -v out/checkpoints | xargs").out; }

static const char *manifest_line(const char *folder, const char *key) {
    return test_shell("grep -m1 '^  \"%s\"' %s/ctrain.json", key, folder).out;
}

static void assert_no_warning(test_result run) {
    assert_exit(run, 0);
    ck_assert_msg(!strstr(run.err, "warning"), "%s", run.err);
}

#define FRESH "model.weights= model.config=$CASES/llama/model "
#define VALIDATED "data.validation=$CASES/qwen2/corpus "

START_TEST(weights_are_known_by_their_values) {
    test_shell("cp -r $CASES/llama/model base; chmod -R u+w base; "
               "ctrain reshard base same --format flat --layout tp=2");
    assert_exit(train("model.weights=base train.stop_at_step=2"), 0);
    assert_no_warning(train("model.weights=same train.stop_at_step=4 parallel.dp.size=3"));
    test_shell("truncate -s -1 base/model.safetensors; printf 1 >>base/model.safetensors");
    assert_says(train("model.weights=base"), 2, "step-4 belongs to another experiment");
    assert_says(eval("model.weights=base"), 2, "that started from other weights");
    assert_says(train(FRESH), 2, "and this run from seed 42");
    assert_says(train("model.weights=out train.stop_at_step=5"), 0, "lies in this run's output");
    assert_exit(train("model.weights=base checkpoint.resume=out train.stop_at_step=6"), 0);
    assert_no_warning(train("model.weights=base"));
    test_matches_reference("llama", "out", false);
}
END_TEST

START_TEST(the_name_of_weights_is_frozen) {
    assert_exit(test_ctrain("seed", "llama", "parallel.tp.size=2"), 0);
    assert_contains(test_read("out/checkpoints/step-0/ctrain.json"),
                    "\"weights 8b00b38f32c607fd\"");
    assert_no_warning(train("train.stop_at_step=1"));
}
END_TEST

START_TEST(another_seed_is_another_experiment) {
    const char *command =
        test_format("ctrain -c %s --set data.path=$CASES/llama/corpus --set run.seed=7",
                    test_source("tests/checkpoints/mix.ini"));
    test_shell("cp -r %s/mix-%d out; chmod -R u+w out", test_source("tests/checkpoints"), _i);
    assert_says(test_shell("%s", command), 2,
                "that started from seed 42, and this run from seed 7");
}
END_TEST

START_TEST(an_export_is_of_the_checkpoint_and_type) {
    assert_exit(train("checkpoint.export=hf"), 0);
    assert_says(train("checkpoint.resume=never optimizer.lr=0.01"), 0,
                "export holds step 8 of an earlier run");
    assert_says(train("checkpoint.export=hf"), 0, "exported");
    ck_assert_str_eq(manifest_line("out/export", "run"),
                     manifest_line("out/checkpoints/step-8", "run"));
    test_result again = train("checkpoint.export=hf");
    assert_no_warning(again);
    ck_assert_ptr_null(strstr(again.err, "exported"));
    assert_exit(train("checkpoint.export=hf checkpoint.export_dtype=fp16"), 0);
    assert_contains(test_shell("ctrain inspect out/export").out, "fp16");
    assert_says(train("checkpoint.export=hf checkpoint.export_dtype=fp16 checkpoint.shard_size=8k"),
                0, "exported");
    assert_says(train("checkpoint.export=hf checkpoint.export_dtype=fp16 checkpoint.shard_size=8k "
                      "model.max_position_embeddings=999"),
                0, "exported");
    assert_exit(train("checkpoint.export=flat checkpoint.export_dtype=fp16"), 0);
    assert_contains(manifest_line("out/export", "format"), "flat");
    assert_exit(test_shell("ulimit -f 16; ctrain -c $CASES/llama/run.ini %s",
                           test_settings("run.output=out checkpoint.export=hf")),
                1);
    assert_exit(test_shell("test -e out/export"), 1);
    assert_says(train("train.steps=5"), 0, "step-8 is past train.steps = 5");
}
END_TEST

START_TEST(a_finished_run_needs_no_room) {
    assert_exit(train(VALIDATED "checkpoint.export=hf"), 0);
    const char *listing = "find out -type f -printf '%p %T@\\n' | sort";
    const char *before = test_shell("%s", listing).out;
    assert_says(test_shell("(ulimit -f 0; ctrain -c $CASES/llama/run.ini %s 2>&1) | cat >&2",
                           test_settings(VALIDATED "run.output=out checkpoint.export=hf")),
                0, "nothing to do");
    ck_assert_str_eq(test_shell("%s", listing).out, before);
}
END_TEST

START_TEST(evaluations_are_kept_and_named) {
    assert_exit(eval(VALIDATED), 0);
    assert_exit(eval("data.validation=$CASES/qwen3/corpus"), 0);
    assert_exit(eval(VALIDATED FRESH), 0);
    assert_exit(train(VALIDATED "train.stop_at_step=4 train.validate_every=4"), 0);
    assert_exit(eval(VALIDATED), 0);
    assert_exit(eval(VALIDATED "train.validation_samples=3"), 0);
    assert_exit(eval(""), 0);
    assert_says(eval(VALIDATED FRESH "checkpoint.resume=never"), 0, "is not added to the metrics");
    ck_assert_str_eq(
        test_shell(
            "sed -nE 's/.*\"step\": (.), \"val_loss\": [0-9.]*(, \"data\": \".*cases)?/\\1/p' "
            "out/metrics.jsonl | tr -d '\"}' | xargs -d '\\n'")
            .out,
        "0 0/qwen3/corpus 4 4 4/qwen2/corpus 4/llama/corpus\n");
    assert_exit(test_shell("grep -qa other_val_loss out/tensorboard/*"), 0);
    assert_says(train("data.validation=$CASES/qwen3/corpus"), 0, "validation samples have changed");
}
END_TEST

START_TEST(stored_evaluations_are_replayed) {
    const char *stored = test_source("tests/checkpoints/mix-2");
    test_shell("mkdir out; cp %s/evaluations.json out", stored);
    assert_exit(test_shell("ctrain -c %s --set data.path=$CASES/llama/corpus "
                           "--set data.validation=$CASES/qwen2/corpus",
                           test_source("tests/checkpoints/mix.ini")),
                0);
    test_series losses = test_metric("out", "val_loss");
    ck_assert(losses.count == 2 && losses.steps[0] == 0 && test_metric("out", "data").count == 0);
    ck_assert(losses.values[0] == test_metric(stored, "val_loss").values[0]);
}
END_TEST

START_TEST(a_release_1_output_takes_only_its_own_evaluations) {
    const char *command = test_format("ctrain eval -c %s --set data.path=$CASES/llama/corpus",
                                      test_source("tests/checkpoints/mix.ini"));
    test_shell("cp -r %s out; chmod -R u+w out", test_source("tests/checkpoints/mix-1"));
    assert_says(
        test_shell("%s --set data.validation_split=0.1 --set checkpoint.resume=never", command), 0,
        "is not added to the metrics");
    assert_exit(test_shell("%s --set data.validation_split=0.1", command), 0);
    ck_assert(test_metric("out", "val_loss").count == 1 && test_metric("out", "data").count == 1);
}
END_TEST

START_TEST(a_stop_loses_no_validation) {
    const char *common = VALIDATED "train.steps=3 train.validate_every=1";
    run_into("whole", "train", "llama", common);
    const char *hurried = test_format("%s train.time_limit=0.001 parallel.dp.size=%d", common, _i);
    for (int step = 1; step <= 3; step++)
        assert_says(train(hurried), 75, "before its validation");
    assert_exit(train(hurried), 0);
    assert_exit(train(hurried), 0);
    assert_same_metric("out", "whole", "val_loss", 1e-5);
}
END_TEST

START_TEST(wsd_keeps_the_start_of_its_decay) {
    const char *wsd = "optimizer.schedule=wsd optimizer.decay_steps=3 checkpoint.every=2 "
                      "checkpoint.keep=1";
    assert_exit(train(wsd), 0);
    ck_assert_str_eq(saved(), "step-5 step-8\n");
    test_result run = train(test_format("%s train.steps=14", wsd));
    assert_says(run, 0, "had been falling since step 5");
    assert_contains(run.err, "out/checkpoints/step-5\n");
    ck_assert_str_eq(saved(), "step-5 step-11 step-14\n");
    assert_says(
        train(test_format("%s train.steps=20 optimizer.decay_steps=15 train.stop_at_step=15", wsd)),
        0, "had been falling since step 11");
    assert_no_warning(train(test_format(
        "%s train.steps=14 checkpoint.resume=out/checkpoints/step-5 run.output=long", wsd)));
    run_into("direct", "train", "llama", test_format("%s train.steps=14", wsd));
    ck_assert(test_metric("long", "loss").values[8] == test_metric("direct", "loss").values[13]);
}
END_TEST

START_TEST(a_new_rope_resumes_with_a_note) {
    assert_exit(train("train.stop_at_step=4"), 0);
    assert_says(train("model.rope_theta=1e6 train.seq_len=64"), 0,
                "and now run with rope_theta = 1000000");
    assert_contains(test_read("out/checkpoints/step-8/config.json"), "1000000");
    assert_says(train("model.rope_theta=2e6 train.seq_len=64"), 2, "no step is left");
    assert_says(eval("model.rope_theta=2e6"), 0, "is not added to the metrics");
}
END_TEST

START_TEST(a_branch_goes_on_under_another_layout) {
    const char *named = "checkpoint.resume=out/checkpoints/step-2";
    assert_exit(train("train.stop_at_step=2"), 0);
    assert_exit(train(test_format("%s train.stop_at_step=4", named)), 0);
    assert_says(train(test_format("%s train.stop_at_step=6 parallel.dp.size=2", named)), 0,
                "step-4 at step 4");
    test_result run = train(test_format("%s optimizer.lr=0.01", named));
    assert_says(run, 0, "step-2 at step 2");
    assert_contains(run.err, "out/checkpoints/step-6; to go on from there");
}
END_TEST

/* Runs `meanwhile` while a long run is under way, and then stops that. */
static test_result during_a_run(const char *settings, const char *meanwhile) {
    return test_shell(
        "run() { exec ctrain -c $CASES/llama/run.ini \"$@\"; }; run %s & first=$!; "
        "until grep -qs '\"step\": 2' out/metrics.jsonl; do sleep 0.05; done; kill -STOP $first; "
        "%s; kill -CONT $first; kill -USR1 $first; wait $first",
        test_settings(test_format("run.output=out train.steps=1B %s", settings)), meanwhile);
}

START_TEST(the_default_checkpoint_directory_is_locked) {
    assert_exit(during_a_run("", "(run --set run.output=other "
                                 "--set checkpoint.directory=out/checkpoints) 2>second"),
                75);
    assert_contains(test_read("second"), "is in use by another run");
}
END_TEST

START_TEST(a_deleted_output_is_noticed) {
    assert_says(during_a_run("", "rm -r out"), 1, "out was deleted or moved during the run");
    assert_exit(test_shell("ctrain inspect out --verify && test -e out/metrics.jsonl"), 0);
}
END_TEST

START_TEST(a_run_that_lost_its_output_writes_no_more) {
    test_result run = during_a_run("", "rm -r out; mkdir out; exec 9>out/.lock; flock 9");
    assert_says(run, 1, "is in use by another run");
    ck_assert_str_eq(test_shell("ls out").out, "");
}
END_TEST

START_TEST(the_later_run_has_a_remote_directory) {
    test_shell("mkdir plugins; ln -s %s plugins/far.so",
               test_built("tests/plugins/.libs/far_writable.so"));
    setenv("CTRAIN_PLUGIN_PATH", "plugins", 1);
    const char *remote = "checkpoint.directory=far://$PWD/remote";
    test_result run =
        during_a_run(remote, test_format("(run --set run.output=other --set %s) 2>second", remote));
    assert_says(run, 1, "another run has claimed the checkpoint directory");
    assert_contains(test_read("second"), "was claimed by another run");
    ck_assert_str_eq(test_shell("ls -A remote").out, "step-8\n");
}
END_TEST

START_TEST(a_later_record_of_progress_is_refused) {
    assert_exit(train("train.stop_at_step=2"), 0);
    ct_manifest manifest;
    assert_ok(ct_manifest_read("out/checkpoints/step-2", &manifest));
    json_object_set_new(manifest.progress, "version", json_integer(CT_PROGRESS_VERSION + 1));
    assert_ok(ct_manifest_write("out/checkpoints/step-2", &manifest));
    ct_manifest_free(&manifest);
    assert_says(train(""), 2, "use a newer ctrain");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("experiment");
    TCase *tests = test_case(suite, "experiment");
    tcase_add_test(tests, weights_are_known_by_their_values);
    tcase_add_test(tests, the_name_of_weights_is_frozen);
    tcase_add_loop_test(tests, another_seed_is_another_experiment, 1, 3);
    tcase_add_test(tests, an_export_is_of_the_checkpoint_and_type);
    tcase_add_test(tests, a_finished_run_needs_no_room);
    tcase_add_test(tests, evaluations_are_kept_and_named);
    tcase_add_test(tests, stored_evaluations_are_replayed);
    tcase_add_test(tests, a_release_1_output_takes_only_its_own_evaluations);
    tcase_add_loop_test(tests, a_stop_loses_no_validation, 1, 3);
    tcase_add_test(tests, wsd_keeps_the_start_of_its_decay);
    tcase_add_test(tests, a_new_rope_resumes_with_a_note);
    tcase_add_test(tests, a_branch_goes_on_under_another_layout);
    tcase_add_test(tests, the_default_checkpoint_directory_is_locked);
    tcase_add_test(tests, a_deleted_output_is_noticed);
    tcase_add_test(tests, a_run_that_lost_its_output_writes_no_more);
    tcase_add_test(tests, the_later_run_has_a_remote_directory);
    tcase_add_test(tests, a_later_record_of_progress_is_refused);
    return suite;
}
