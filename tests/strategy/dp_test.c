/* The dp strategy, in plans and in whole runs. Loop tests run once for each ZeRO stage. */
#include "tests/support/planning.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static const char *ranks(int size, int zero, const char *more) {
    return test_format("run.timeout=60 parallel.dp.size=%d parallel.dp.zero=%d %s", size, zero,
                       more);
}

/* Writes samples of these lengths, all scored, and returns the setting that reads them. */
static const char *samples(const int *lengths, int count) {
    FILE *file = fopen("samples.jsonl", "w");
    for (int i = 0; i < count; i++) {
        const char *tokens = "5";
        for (int t = 1; t < lengths[i]; t++)
            tokens = test_format("%s,%d", tokens, 3 + (t * t + i) % 90);
        fprintf(file, "{\"input_ids\": [%s], \"labels\": [%s]}\n", tokens, tokens);
    }
    fclose(file);
    return "data.path=samples.jsonl";
}

START_TEST(trains_as_the_reference) {
    test_reference("llama", ranks(3, _i, "parallel.dp.bucket_mb=0.01"));
    test_reference("qwen2", ranks(2, _i, "train.recompute=full"));
    test_reference("packed", ranks(2, _i, ""));
    test_reference("llama3-tied", ranks(2, _i, "run.precision=bf16"));
    test_reference("qwen3", ranks(4, _i, "parallel.dp.shard_size=2 parallel.dp.bucket_mb=0"));
}
END_TEST

START_TEST(lean_state_follows_one_rank) {
    const char *lean = "run.precision=bf16 optimizer.state=bf16 train.steps=3";
    run_into("one", "train", "llama3-tied", lean);
    run_into("two", "train", "llama3-tied", ranks(2, _i, lean));
    assert_same_metric("two", "one", "loss", 2e-2);
    assert_same_metric("two", "one", "grad_norm", 2e-2);
}
END_TEST

START_TEST(eval_agrees_with_one_rank) {
    run_into("one", "eval", "llama3-tied", "");
    run_into("three", "eval", "llama3-tied", ranks(3, _i, ""));
    assert_same_metric("three", "one", "val_loss", 1e-6);
}
END_TEST

START_TEST(a_run_resumes_under_another_stage) {
    test_result first = test_ctrain("train", "llama3-tied", ranks(3, _i, "train.stop_at_step=4"));
    assert_exit(first, 0);
    test_result second = test_ctrain("train", "llama3-tied", ranks(2, 3 - _i, ""));
    assert_exit(second, 0);
    test_matches_reference("llama3-tied", "out", false);
}
END_TEST

/* With three ranks, one has no sample at all. */
START_TEST(a_short_sample_weighs_less_than_a_long_one) {
    const char *data =
        test_format("%s train.seq_len=201 train.global_batch=2", samples((int[]){4, 201}, 2));
    test_verify("packed", ranks(2, _i, data));
    test_verify("packed", ranks(3, _i, data));
}
END_TEST

START_TEST(an_epoch_ends_alike_on_any_number_of_ranks) {
    int lengths[37];
    for (unsigned i = 0, seed = 1; i < CT_COUNT(lengths); i++)
        lengths[i] = 2 + rand_r(&seed) % 47;
    const char *data = test_format("%s train.epochs=1", samples(lengths, CT_COUNT(lengths)));
    run_into("one", "train", "packed", data);
    run_into("many", "train", "packed", ranks(_i % 2 ? 3 : 7, _i, data));
    assert_same_metric("many", "one", "tokens", 0);
    assert_same_metric("many", "one", "loss", 3e-5);
}
END_TEST

/* 1,024 copies of a sample have its gradient. A sum in bf16 would stop growing after 256. */
START_TEST(many_small_gradients_add_up) {
    const char *data =
        test_format("%s run.precision=bf16 train.seq_len=4 train.steps=1", samples((int[]){4}, 1));
    run_into("once", "train", "packed", test_format("%s train.global_batch=1", data));
    run_into("often", "train", "packed",
             ranks(2, _i, test_format("%s train.global_batch=1024", data)));
    assert_same_metric("often", "once", "grad_norm", 1e-5);
}
END_TEST

START_TEST(slow_streams_change_no_bit) {
    const char *layout =
        ranks(4, _i, "parallel.dp.shard_size=2 parallel.dp.bucket_mb=0.1 train.steps=3");
    run_into("prompt", "train", "llama3-tied", test_format("%s run.device=cpu", layout));
    for (int side = 0; side < 2; side++) {
        const char *streams = side ? "side" : "compute";
        run_into(streams, "train", "llama3-tied", test_format("%s %s", layout, lagging(streams)));
        assert_same_metric(streams, "prompt", "loss", 0);
        assert_same_metric(streams, "prompt", "grad_norm", 0);
    }
}
END_TEST

/* The embedding and the head, which follow each other between micro-batches, do not both fit. */
START_TEST(units_that_overflow_the_windows_take_turns) {
    const char *model = test_format("model.weights= model.config=%s model.vocab_size=2000",
                                    test_source("tests/cases/llama3-tied/model"));
    test_verify("llama3-tied", test_format("%s %s", ranks(2, _i, model), lagging("side")));
    run_into("one", "eval", "llama3-tied", model);
    run_into("two", "eval", "llama3-tied", ranks(2, _i, model));
    assert_same_metric("two", "one", "val_loss", 1e-6);
}
END_TEST

START_TEST(buckets_are_summed_in_the_last_backward_pass_only) {
    run_into("out", "train", "llama",
             ranks(2, 0, "parallel.dp.bucket_mb=0 train.steps=1 log.trace=1"));
    json_auto_t *trace = json_load_file("out/trace.json", 0, NULL);
    double last_backward = 1e18;
    int sums = 0, index;
    const json_t *event, *events = json_object_get(trace, "traceEvents");
    for (index = 0; (event = json_array_get(events, index)); index++) {
        const char *name = json_string_value(json_object_get(event, "name"));
        double time = json_number_value(json_object_get(event, "ts"));
        if (!name || json_integer_value(json_object_get(event, "pid")) != 0)
            continue;
        if (!strcmp(name, "backward, micro-batch 3"))
            last_backward = time;
        if (!strcmp(name, "all-reduce") && json_integer_value(json_object_get(event, "tid")) > 0) {
            ck_assert_double_gt(time, last_backward);
            sums++;
        }
    }
    ck_assert_int_eq(sums, 7);
    ck_assert_double_eq(
        plan_of("llama", ranks(2, 0, "parallel.dp.bucket_mb=0"), 0)->axes[0]->transfers, sums);
}
END_TEST

START_TEST(tied_weights_stay_equal_on_both_end_stages) {
    const char *layout = ranks(2, _i, "parallel.pp.size=2");
    test_verify("llama3-tied", layout);
    run_into("out", "train", "llama3-tied",
             test_format("%s train.steps=11 parallel.watcher.plugin=%s", layout,
                         test_built("tests/plugins/.libs/watcher.so")));
    ck_assert_str_eq(test_shell("uniq weights-0 | wc -l").out, "11\n");
    for (int rank = 1; rank < 4; rank++)
        ck_assert_str_eq(test_read(test_format("weights-%d", rank)), test_read("weights-0"));
}
END_TEST

/* The shm plugin fails any collective that its ranks do not all issue alike. */
START_TEST(composes_with_pipelines) {
    test_reference("llama3-tied", ranks(2, _i, "parallel.pp.size=3 parallel.pp.split=0,4,0"));
    test_reference("llama3-tied", ranks(2, _i,
                                        "parallel.pp.size=2 parallel.pp.chunks=3 "
                                        "parallel.pp.schedule=zero-bubble"));
}
END_TEST

START_TEST(covers_other_axes_that_split_tokens) {
    test_reference("llama3-tied", ranks(2, _i, "parallel.cp.size=2"));
    test_reference("llama3-tied", ranks(1, _i, "parallel.cp.size=2"));
    const ct_parameter *first =
        plan_of("llama", ranks(1, _i, "parallel.cp.size=2"), 0)->parameters[1];
    ck_assert_int_eq(first->owned.count, ct_box_count(first->box) / (_i ? 2 : 1));
}
END_TEST

/* So if every gradient were 1, the norm would be the root of the number of parameters. */
START_TEST(the_norm_counts_each_element_once) {
    const char *layout = ranks(6, _i, "parallel.dp.shard_size=3 parallel.pp.size=3");
    int64_t counted = 0;
    for (int rank = 0; rank < 18; rank++) {
        const ct_plan *plan = plan_of("llama3-tied", layout, rank);
        for (int i = 0; i < plan->parameter_count; i++)
            counted += ct_parameter_canonical(plan, plan->parameters[i]).count;
    }
    ck_assert_int_eq(counted, ct_plan_parameter_total(planned->plan));
}
END_TEST

START_TEST(sharded_state_falls_with_the_ranks) {
    static const double whole[] = {18, 6, 2, 0}; /* of a parameter's 18 bytes */
    const char *model = "run.precision=bf16 model.num_hidden_layers=400 model.hidden_size=1024";
    for (int size = 2; size <= 16; size *= 2) {
        const ct_plan *plan = plan_of("llama", ranks(size, _i, model), 0);
        double count = (double)ct_plan_parameter_total(plan);
        int64_t windows = 2 * ct_unit_layout(plan->units[1], NULL) *
                          (_i == 3   ? 6
                           : _i == 2 ? 4
                                     : 0);
        int64_t state = planned->layout->arena.bytes[CT_MEMORY_WEIGHTS] +
                        planned->layout->arena.bytes[CT_MEMORY_GRADIENTS] +
                        planned->layout->arena.bytes[CT_MEMORY_OPTIMIZER];
        double expected = count * (whole[_i] + (18 - whole[_i]) / size);
        ck_assert_double_ge(state, expected);
        ck_assert_double_le(state, 1.001 * expected + windows);
    }
}
END_TEST

START_TEST(traffic_grows_with_the_stage) {
    static const double bytes[] = {8, 8, 4 + 4 * 4, 8 * 4 + 4 * 4}; /* with 4 micro-batches */
    const ct_plan *plan = plan_of("llama", ranks(2, _i, ""), 0);
    const ct_axis *axis = plan->axes[0];
    ck_assert_double_eq(axis->sent_bytes, bytes[_i] / 2 * ct_plan_parameter_total(plan));
    ck_assert(axis->exposed_bytes > 0 && axis->exposed_bytes <= axis->sent_bytes);
    assert_contains(description(), _i ? "sharded over 2 ranks" : "summed over 2 ranks");
}
END_TEST

START_TEST(one_rank_costs_nothing) {
    plan_of("llama", "", 0);
    int64_t plain = ct_rank_bytes(planned);
    plan_of("llama", ranks(1, _i, ""), 0);
    ck_assert_int_eq(ct_rank_bytes(planned), plain);
    ck_assert_ptr_null(planned->layout->store.owner);
}
END_TEST

START_TEST(shard_size_must_divide_the_size) {
    assert_fails(try_plan("llama", ranks(6, 3, "parallel.dp.shard_size=4"), 0), CT_INVALID,
                 "shard_size = 4 does not divide size = 6 (try 3)");
}
END_TEST

START_TEST(a_stage_may_hold_only_a_tied_end) {
    test_reference("llama3-tied", ranks(2, _i, "parallel.pp.size=3 parallel.pp.split=0,4,0"));
}
END_TEST

START_TEST(slow_streams_change_nothing_under_tp_and_cp) {
    const char *layout =
        test_format("parallel.tp.size=2 parallel.cp.size=2 %s", lagging(_i ? "side" : "compute"));
    test_verify("llama3-tied", ranks(1, 3 * _i, layout));
}
END_TEST

START_TEST(verify_rejects_a_wrong_strategy) {
    setenv("WATCHER_MEDDLES", "1", 1);
    test_result run = test_ctrain(
        "verify", "llama",
        test_format("parallel.watcher.plugin=%s", test_built("tests/plugins/.libs/watcher.so")));
    assert_exit(run, 1);
    assert_contains(run.err, "is off by 1.0e-02 (allowed 1e-04)");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("dp");
    TCase *runs = test_case(suite, "runs"), *plans = test_case(suite, "plans");
    tcase_add_loop_test(runs, trains_as_the_reference, 0, 4);
    tcase_add_loop_test(runs, lean_state_follows_one_rank, 0, 4);
    tcase_add_loop_test(runs, eval_agrees_with_one_rank, 0, 4);
    tcase_add_loop_test(runs, a_run_resumes_under_another_stage, 0, 4);
    tcase_add_loop_test(runs, a_short_sample_weighs_less_than_a_long_one, 0, 4);
    tcase_add_loop_test(runs, an_epoch_ends_alike_on_any_number_of_ranks, 0, 4);
    tcase_add_loop_test(runs, many_small_gradients_add_up, 1, 3);
    tcase_add_loop_test(runs, slow_streams_change_no_bit, 0, 4);
    tcase_add_loop_test(runs, units_that_overflow_the_windows_take_turns, 2, 4);
    tcase_add_test(runs, buckets_are_summed_in_the_last_backward_pass_only);
    tcase_add_loop_test(runs, tied_weights_stay_equal_on_both_end_stages, 0, 4);
    tcase_add_loop_test(runs, a_stage_may_hold_only_a_tied_end, 0, 4);
    tcase_add_loop_test(runs, slow_streams_change_nothing_under_tp_and_cp, 0, 2);
    tcase_add_test(runs, verify_rejects_a_wrong_strategy);
    tcase_add_loop_test(runs, composes_with_pipelines, 0, 4);
    tcase_add_loop_test(runs, covers_other_axes_that_split_tokens, 0, 4);
    tcase_add_loop_test(plans, the_norm_counts_each_element_once, 0, 4);
    tcase_add_loop_test(plans, sharded_state_falls_with_the_ranks, 0, 4);
    tcase_add_loop_test(plans, traffic_grows_with_the_stage, 0, 4);
    tcase_add_loop_test(plans, one_rank_costs_nothing, 0, 4);
    tcase_add_test(plans, shard_size_must_divide_the_size);
    return suite;
}
