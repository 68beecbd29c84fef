/* Mixtures of experts under ep, alone and with the other strategies. */
#include "tests/support/strategies.h"

#include <jansson.h>

static const char *const cases[] = {"mixtral", "qwen3-moe", "granite-moe"};
enum { CASES = CT_COUNT(cases) };

#define EP(size) " parallel.ep.size=" #size
#define TP " parallel.tp.size=2"
#define CP " parallel.cp.size=2"
#define PP " parallel.pp.size=2"
#define DP(zero) " parallel.dp.size=2 parallel.dp.zero=" #zero

static const char *const everywhere[] = {"", EP(2) TP, EP(3) CP, EP(2) PP, EP(3) DP(1)};

START_TEST(every_case) { test_reference(cases[_i % CASES], everywhere[_i / CASES]); }
END_TEST

START_TEST(all_five_together) {
    test_reference(cases[_i],
                   test_format(EP(2) TP CP PP " parallel.dp.size=2 parallel.dp.zero=%d", _i + 1));
}
END_TEST

static const char *const in_turn[] = {
    EP(8),
    EP(5) " train.micro_batch=3 train.recompute=full",
    EP(3) DP(0) " parallel.dp.bucket_mb=0.02",
    EP(3) DP(2) " train.recompute=selective",
    EP(3) " parallel.dp.size=1 parallel.dp.zero=3",
    EP(2) " parallel.dp.size=4 parallel.dp.zero=3 parallel.dp.shard_size=2",
    EP(2) TP " parallel.tp.sequence_parallel=false",
    EP(2) PP " parallel.pp.schedule=zero-bubble",
    EP(2) PP " parallel.pp.schedule=interleaved",
    EP(2) PP " parallel.pp.schedule=afab run.mesh=pp,ep",
    TP DP(3),
    "run.precision=bf16",
    EP(2) TP " run.precision=bf16",
};

START_TEST(other_layouts) { test_reference(cases[_i % CASES], in_turn[_i]); }
END_TEST

/* ---- Checkpoints ---- */

static const char *const formats[] = {"sharded", "flat", "hf"};

/* qwen3-moe balances, so its later steps need the saved loads. */
START_TEST(a_run_resumes_under_another_layout) {
    const char *name = cases[_i % CASES], *format = formats[(_i + _i / CASES) % 3];
    const char *first = _i < CASES ? EP(3) DP(1) : TP " checkpoint.writers=rank0";
    assert_exit(
        test_ctrain("train", name,
                    test_format("%s checkpoint.format=%s train.stop_at_step=3", first, format)),
        0);
    assert_exit(test_ctrain("train", name, _i < CASES ? EP(2) TP : EP(3)), 0);
    test_matches_reference(name, "out", false);
}
END_TEST

START_TEST(reshard_takes_ep_and_keeps_the_loads) {
    assert_exit(test_ctrain("train", "qwen3-moe", "run.output=first train.stop_at_step=3"), 0);
    assert_exit(test_shell("mkdir out && cp first/metrics.jsonl out && ctrain reshard first "
                           "out/checkpoints/step-3 --format %s --layout ep=5,tp=2",
                           formats[_i]),
                0);
    assert_exit(test_ctrain("train", "qwen3-moe", EP(2)), 0);
    test_matches_reference("qwen3-moe", "out", false);
}
END_TEST

static void assert_same(const char *metric, const char *output, const char *other) {
    test_series got = test_metric(output, metric), wanted = test_metric(other, metric);
    ck_assert(wanted.count > 0 && got.count == wanted.count);
    for (int i = 0; i < got.count; i++)
        ck_assert_double_eq_tol(got.values[i] / wanted.values[i], 1, 3e-5);
}

/* tests/checkpoints/experts-2 is the output of experts.ini, stopped at step 3. */
START_TEST(the_frozen_sample_resumes) {
    const char *samples = test_source("tests/checkpoints");
    const char *command = test_format("ctrain -c %s/experts.ini --set run.output", samples);
    assert_exit(
        test_shell("cp -r %s/experts-2 out; chmod -R u+w out; %s=straight", samples, command), 0);
    test_result resumed = test_shell("%s=out", command);
    assert_exit(resumed, 0);
    assert_contains(test_format("%s%s", resumed.out, resumed.err), "at step 3");
    assert_same("balance_loss", "out", "straight");
    assert_same("grad_norm", "out", "straight");
}
END_TEST

/* ---- Routing ---- */

START_TEST(no_layout_changes_the_metrics) {
    assert_exit(test_ctrain("train", "granite-moe", "run.output=plain"), 0);
    assert_exit(test_ctrain("train", "granite-moe",
                            _i ? EP(2) PP " train.recompute=full"
                               : CP TP " parallel.tp.sequence_parallel=false"),
                0);
    assert_same("balance_loss", "out", "plain");
    assert_same("expert_load", "out", "plain");
    /* In step 1 all loads are k / E, and the probabilities add up to 1. */
    ck_assert_double_eq_tol(test_metric("out", "balance_loss").values[0], 2, 1e-5);
}
END_TEST

/* The routers are zeros and stay so, so every token ties, and takes the first experts. */
START_TEST(every_token_may_choose_the_same_experts) {
    const char *same = "train.freeze=*.gate.weight model.router_aux_loss_coef=0 model.weights=flat";
    assert_exit(
        test_shell("cp -r $CASES/mixtral/model flat && chmod -R u+w flat && python3 - <<'END'\n"
                   "import json, struct\n"
                   "with open('flat/model.safetensors', 'r+b') as file:\n"
                   "    length, = struct.unpack('<Q', file.read(8))\n"
                   "    for name, entry in json.loads(file.read(length)).items():\n"
                   "        if name.endswith('.gate.weight'):\n"
                   "            start, end = entry['data_offsets']\n"
                   "            file.seek(8 + length + start)\n"
                   "            file.write(bytes(end - start))\n"
                   "END"),
        0);
    assert_exit(test_ctrain("train", "mixtral", test_format("%s run.output=plain", same)), 0);
    test_result split =
        test_ctrain("train", "mixtral",
                    test_format("%s %s", same, _i ? EP(4) : EP(3) TP " train.recompute=full"));
    assert_exit(split, 0);
    assert_same("grad_norm", "out", "plain");
    ck_assert_double_eq(test_metric("out", "expert_load").values[7], 8.0 / 2);
    const char *warning =
        strstr(split.err, "the experts have collapsed: for 5 steps, 2 of a layer's 8");
    ck_assert_msg(warning && !strstr(warning + 1, "the experts have collapsed"), "%s", split.err);
}
END_TEST

/* ---- verify ---- */

static const char flipped[] = "choices of an expert differ, as rounding makes them at a near tie";

START_TEST(verify_sees_through_near_ties) {
    test_result run = test_ctrain("verify", "qwen3-moe", EP(2) TP " run.precision=bf16");
    assert_exit(run, 0);
    assert_contains(run.out, flipped);
}
END_TEST

START_TEST(near_ties_hide_no_wrong_gradient) {
    setenv("BROKEN_PLUGIN", "ep", 1);
    setenv("BROKEN_FAULT", "leave-routers-unsummed", 1);
    test_result run = test_ctrain("verify", "qwen3-moe",
                                  test_format(EP(2) TP " run.precision=bf16 parallel.ep.plugin=%s",
                                              test_built("tests/plugins/.libs/broken.so")));
    assert_says(run, 1, "mlp.gate.weight is off by");
    assert_contains(run.out, flipped);
}
END_TEST

/* ---- Planning ---- */

static const struct {
    const char *name, *settings, *message;
} refusals[] = {
    {"llama", EP(2), "size = 2 splits experts, and this model has none"},
    {"mixtral", EP(9), "size = 9 is more than the model's 8 experts"},
    {"mixtral", EP(2) " parallel.more.plugin=ep parallel.more.size=2", "another axis has split"},
};

START_TEST(a_layout_that_cannot_be_is_refused) {
    assert_says(test_ctrain("train", refusals[_i].name, refusals[_i].settings), 2,
                refusals[_i].message);
}
END_TEST

static json_t *plan_example(const char *arguments) {
    test_result run = test_shell("ctrain plan -c %s --json %s",
                                 test_source("examples/qwen3-30b-a3b.ini"), arguments);
    assert_exit(run, 0);
    return json_loads(run.out, 0, NULL);
}

START_TEST(the_example_fits) {
    json_auto_t *plan = plan_example("");
    ck_assert(json_is_true(json_object_get(plan, "fits")));
    ck_assert_int_eq(json_integer_value(json_object_get(plan, "parameters")), 30532122624);
}
END_TEST

START_TEST(a_search_tries_ep_where_there_are_experts) {
    for (int dense = 0; dense < 2; dense++) {
        test_result run = test_shell("ctrain plan -c $CASES/%s/run.ini --search --gpus 2 --json",
                                     dense ? "llama" : "mixtral");
        assert_exit(run, 0);
        ck_assert_int_eq(strstr(run.out, "[parallel.ep]\\nsize = 2") != NULL, !dense);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("ep");
    TCase *tests = test_case(suite, "reference");
    tcase_add_loop_test(tests, every_case, 0, CASES * CT_COUNT(everywhere));
    tcase_add_loop_test(tests, all_five_together, 0, CASES);
    tcase_add_loop_test(tests, other_layouts, 0, CT_COUNT(in_turn));
    tests = test_case(suite, "checkpoints");
    tcase_add_loop_test(tests, a_run_resumes_under_another_layout, 0, 2 * CASES);
    tcase_add_loop_test(tests, reshard_takes_ep_and_keeps_the_loads, 0, CT_COUNT(formats));
    tcase_add_test(tests, the_frozen_sample_resumes);
    tests = test_case(suite, "routing");
    tcase_add_loop_test(tests, no_layout_changes_the_metrics, 0, 2);
    tcase_add_loop_test(tests, every_token_may_choose_the_same_experts, 0, 2);
    tcase_add_test(tests, verify_sees_through_near_ties);
    tcase_add_test(tests, near_ties_hide_no_wrong_gradient);
    tests = test_case(suite, "planning");
    tcase_add_loop_test(tests, a_layout_that_cannot_be_is_refused, 0, CT_COUNT(refusals));
    tcase_add_test(tests, the_example_fits);
    tcase_add_test(tests, a_search_tries_ep_where_there_are_experts);
    return suite;
}
