/* The pp strategy, in plans and in whole runs. */
#include "tests/support/planning.h"

static const char *const schedules[] = {"afab", "1f1b", "interleaved", "zero-bubble",
                                        "zero-bubble parallel.pp.chunks=2"};

/* Every send waits for its receive, and none fits the transport's buffer. */
static const char *pipeline(int stages, const char *schedule, const char *more) {
    return test_format("run.comm=shm comm.rendezvous=true comm.buffer=4096 run.timeout=60 "
                       "parallel.pp.size=%d parallel.pp.schedule=%s %s",
                       stages, schedule, more);
}

static const char *plugin(const char *name) {
    return test_built(test_format("tests/plugins/.libs/%s.so", name));
}

START_TEST(trains_as_the_reference) {
    test_reference("llama", pipeline(3, schedules[_i], ""));
    test_reference("llama3-tied", pipeline(2, schedules[_i], "train.recompute=full"));
    test_reference("qwen2", pipeline(2, schedules[_i], "run.precision=bf16"));
}
END_TEST

START_TEST(any_number_of_micro_batches_gives_the_same_gradients) {
    static const int counts[] = {1, 2, 3, 8};
    for (int i = 0; i < CT_COUNT(counts); i++)
        test_verify("llama3-tied",
                    pipeline(3, schedules[_i], test_format("train.global_batch=%d", counts[i])));
}
END_TEST

/* Packing fills fewer micro-batches than were planned, and a different number in each step. */
START_TEST(steps_may_have_fewer_micro_batches) {
    test_reference("packed", pipeline(2, schedules[_i], ""));
}
END_TEST

START_TEST(slow_streams_change_nothing) {
    for (int side = 0; side < 2; side++)
        test_verify("llama3-tied", pipeline(2, schedules[_i], lagging(side ? "side" : "compute")));
}
END_TEST

START_TEST(a_stage_may_hold_only_an_end) {
    test_reference("llama3-tied", pipeline(6, "1f1b", ""));
    assert_ok(try_plan("llama3-tied", "parallel.pp.size=3 parallel.pp.split=0,4,0", 0));
    assert_contains(description(), "stage 0   embedding\nstage 1   layer 0-3\nstage 2   head\n");
    test_reference("llama3-tied", pipeline(3, "zero-bubble", "parallel.pp.split=0,4,0"));
}
END_TEST

START_TEST(validation_and_eval_agree_with_one_rank) {
    const char *data = test_format("data.validation=%s train.steps=2 train.validate_every=1",
                                   test_source("tests/cases/llama/corpus"));
    run_into("one", "train", "llama", data);
    run_into("three", "train", "llama", pipeline(3, "interleaved", data));
    assert_same_metric("three", "one", "val_loss", 1e-5);
    run_into("eval-one", "eval", "llama", "");
    run_into("eval-three", "eval", "llama", pipeline(3, "interleaved", ""));
    assert_same_metric("eval-three", "eval-one", "val_loss", 1e-6);
}
END_TEST

START_TEST(schedule_plugins_train) {
    test_reference("llama", pipeline(2, test_built("examples/plugins/.libs/breadth_first.so"),
                                     "parallel.pp.round=3"));
    test_reference("llama3-tied", pipeline(3, plugin("folded"), ""));
    test_reference("llama3-tied",
                   pipeline(2, plugin("folded"), "parallel.dp.size=2 parallel.dp.zero=3"));
}
END_TEST

START_TEST(a_faulty_schedule_is_refused_at_start_up) {
    test_result run =
        test_ctrain("train", "llama", pipeline(2, plugin("folded"), "parallel.pp.fault=reverse"));
    assert_exit(run, 2);
    assert_contains(run.err, "folded.so would deadlock");
    assert_fails(try_plan("llama", pipeline(2, plugin("folded"), "parallel.pp.fault=decline"), 0),
                 CT_INVALID, "cannot serve this pipeline: it needs a prime number of stages");
}
END_TEST

START_TEST(bad_settings_say_what_would_work) {
    static const char *const cases[][2] = {
        {"size=8", "size = 8 is more than the model's 5 layers, embedding and head (try 7"},
        {"size=4 parallel.pp.schedule=interleaved", "needs 6 layers, and the model has 5 (try"},
        {"size=2 parallel.pp.schedule=gpipe", "afab, 1f1b, interleaved and zero-bubble"},
        {"size=2 parallel.pp.split=2,2", "adds up to 4 layers, and the model has 5"},
        {"size=2 parallel.pp.split=2,2,1", "lists 3 counts, but needs 2"},
        {"size=2 parallel.pp.split=,", "lists 0 counts, but needs 2"},
        {"size=3 parallel.pp.split=3,0,2", "leaves a chunk empty"},
        {"size=2 parallel.pp.split=6,-1", "more layers than the model's 5"},
        {"size=2 parallel.pp.split=99999999999999999999,1", "more layers than the model's 5"},
        {"size=2 parallel.pp.split=-1,6", "is not a list of layer counts"},
        {"size=2 parallel.pp.split=2.5,2.5", "is not a list of layer counts"},
        {"size=7 train.global_batch=1M", "raise train.micro_batch"},
        {"size=2 parallel.pp.schedule=afab model.num_hidden_layers=4096 train.micro_batch=1 "
         "train.global_batch=40000",
         "layers' activations at once, and 67108864 is the most (try 1f1b"},
        {"size=2 parallel.again.plugin=pp parallel.again.size=2", "another axis has placed"}};
    for (int i = 0; i < CT_COUNT(cases); i++)
        assert_fails(try_plan("llama", test_format("parallel.pp.%s", cases[i][0]), 0), CT_INVALID,
                     cases[i][1]);
}
END_TEST

START_TEST(chunks_on_a_schedule_without_them_get_a_warning) {
    test_result run =
        test_ctrain("train", "llama", pipeline(2, "1f1b", "parallel.pp.chunks=2 train.steps=1"));
    assert_exit(run, 0);
    assert_contains(run.err, "chunks has no effect on the 1f1b schedule");
}
END_TEST

START_TEST(each_layer_is_on_one_stage) {
    int owners[32] = {0};
    for (int stage = 0; stage < 4; stage++) {
        const ct_plan *plan =
            plan_of("llama", pipeline(4, schedules[_i], "model.num_hidden_layers=30"), stage);
        ck_assert_int_eq(plan->unit_count, CT_COUNT(owners));
        for (int u = 0; u < plan->unit_count; u++)
            owners[u] += plan->units[u]->chunk >= 0;
    }
    for (int u = 0; u < CT_COUNT(owners); u++)
        ck_assert_int_eq(owners[u], 1);
}
END_TEST

static int64_t activations(const char *schedule, int micro_batches, int stage) {
    plan_of("llama", pipeline(3, schedule, test_format("train.global_batch=%d", micro_batches)),
            stage);
    return planned->layout->arena.bytes[CT_MEMORY_ACTIVATIONS];
}

START_TEST(only_afab_holds_more_with_more_micro_batches) {
    for (int stage = 0; stage < 3; stage++) {
        int64_t few = activations(schedules[_i], 24, stage);
        int64_t many = activations(schedules[_i], 240, stage);
        ck_assert_msg(_i == 0 ? many > 5 * few : many == few, "stage %d: %lld, then %lld bytes",
                      stage, (long long)few, (long long)many);
    }
}
END_TEST

static const char *equal_stages(int stages, const char *schedule, int micro_batches) {
    return pipeline(stages, schedule,
                    test_format("model.plugin=%s model.layers=%d train.global_batch=%d",
                                test_built("bench/.libs/sleeper.so"), 2 * stages, micro_batches));
}

START_TEST(the_plan_has_the_idle_share_traffic_and_a_chart) {
    const ct_plan *plan = plan_of("llama", equal_stages(2, "zero-bubble", 4), 0);
    ck_assert_double_eq_tol(plan->idle_share, 1.0 / 13, 1e-6);
    ck_assert_double_eq(plan->axes[0]->transfers, 4);
    ck_assert_double_eq(plan->axes[0]->sent_bytes, 4.0 * plan->token_rows * plan->hidden * 4);
    assert_contains(description(), "stage 0   0011..aaaa22bbbb33ccccdddd\n"
                                   "stage 1   ..00aa11bbAA22ccBB33ddCCDD\n");
}
END_TEST

START_TEST(a_large_chart_fits_the_screen) {
    plan_of("llama", equal_stages(64, "interleaved", 256), 0);
    const char *text = description();
    assert_contains(text, "stage 63  ..");
    assert_contains(text, "########");
    for (size_t length; *text; text += length + 1)
        ck_assert_uint_le(length = strcspn(text, "\n"), 100);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pp");
    TCase *runs = test_case(suite, "runs"), *plans = test_case(suite, "plans");
    tcase_add_loop_test(runs, trains_as_the_reference, 0, CT_COUNT(schedules));
    tcase_add_loop_test(runs, any_number_of_micro_batches_gives_the_same_gradients, 0,
                        CT_COUNT(schedules));
    tcase_add_loop_test(runs, steps_may_have_fewer_micro_batches, 0, CT_COUNT(schedules));
    tcase_add_loop_test(runs, slow_streams_change_nothing, 0, CT_COUNT(schedules));
    tcase_add_test(runs, a_stage_may_hold_only_an_end);
    tcase_add_test(runs, validation_and_eval_agree_with_one_rank);
    tcase_add_test(runs, schedule_plugins_train);
    tcase_add_test(runs, a_faulty_schedule_is_refused_at_start_up);
    tcase_add_test(runs, chunks_on_a_schedule_without_them_get_a_warning);
    tcase_add_test(plans, bad_settings_say_what_would_work);
    tcase_add_loop_test(plans, each_layer_is_on_one_stage, 0, CT_COUNT(schedules));
    tcase_add_loop_test(plans, only_afab_holds_more_with_more_micro_batches, 0,
                        CT_COUNT(schedules));
    tcase_add_test(plans, the_plan_has_the_idle_share_traffic_and_a_chart);
    tcase_add_test(plans, a_large_chart_fits_the_screen);
    return suite;
}
