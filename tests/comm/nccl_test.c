/* The nccl plugin's own code, over the stand-ins for CUDA and NCCL in tests/cuda_emulator. */
#include "tests/support/training.h"

#include <stdlib.h>
#include <string.h>

static const char *emulated_nccl(void) { return test_built("tests/cuda_emulator/nccl.so"); }

/* From here on, the names cuda and nccl mean the emulated plugins. */
static void emulate(void) {
    setenv("CTRAIN_PLUGIN_PATH", test_built("tests/cuda_emulator"), 1);
    unsetenv("CTRAIN_TEST_DEVICE");
    setenv("CTRAIN_TEST_OMIT", "2^31", 1); /* the emulated card has 512 MiB */
}

static const char *on_gpus(const char *settings) {
    return test_format("run.device=cuda run.comm=%s device.self_check=false %s", emulated_nccl(),
                       settings);
}

static test_result check_comm(const char *variables, const char *exercises) {
    return test_shell("EMULATED_LOG=log %s ctrain check-comm --device cuda --share-gpu "
                      "--timeout 20 %s",
                      variables, exercises);
}

/* The stand-in's lines in the emulator's log, each kind once with its count. */
static const char *nccl_calls(void) {
    return test_shell("grep '^nccl' log | sort | uniq -c | sed 's/^ *//'").out;
}

START_TEST(conforms) {
    test_conformance(&conformance_comm[_i], CT_KIND_COMM, emulated_nccl(), NULL, NULL);
}
END_TEST

/* ---- Start-up ---- */

static const char USUAL_CALLS[] = "1 nccl id\n"
                                  "2 nccl split, polled, all channels\n"
                                  "2 nccl start, polled, 1 channels\n";

START_TEST(one_rank_makes_the_id_and_only_the_world_is_narrow) {
    test_result run = check_comm("", "bandwidth");
    assert_exit(run, 0);
    ck_assert_str_eq(nccl_calls(), USUAL_CALLS);
    ck_assert_ptr_null(strstr(run.err, "warning"));
}
END_TEST

START_TEST(harmful_variables_are_ignored_aloud) {
    test_result run =
        check_comm("NCCL_COMM_ID=127.0.0.1:1 NCCL_COMM_SPLIT_SHARE_RESOURCES=1", "side-streams");
    assert_exit(run, 0);
    assert_contains(run.err, "NCCL_COMM_ID is ignored");
    assert_contains(run.err, "NCCL_COMM_SPLIT_SHARE_RESOURCES is ignored");
    assert_contains(nccl_calls(), "4 nccl split, polled, all channels");
}
END_TEST

START_TEST(a_failure_to_make_the_id_is_reported_once) {
    test_result run = check_comm("EMULATED_FAULT=nccl-id", "-n 3 types");
    assert_exit(run, 1);
    assert_contains(run.err, "rank 0 on ");
    assert_contains(run.err, "start-up: NCCL: an emulated error");
    ck_assert_str_eq(strchr(run.err, '\n'), "\n");
}
END_TEST

START_TEST(an_old_nccl_is_warned_of_with_two_groups) {
    static const char warning[] = "NCCL 2.25.1 may deadlock";
    test_result two = check_comm("EMULATED_NCCL=22501", "side-streams");
    assert_exit(two, 0);
    assert_contains(two.err, warning);
    ck_assert_str_eq(check_comm("EMULATED_NCCL=22600", "side-streams").err, "ok  side-streams\n");
    test_result one = check_comm("EMULATED_NCCL=22501", "bandwidth");
    assert_exit(one, 0);
    ck_assert_ptr_null(strstr(one.err, warning));
}
END_TEST

START_TEST(blocking_mode_works_and_still_names_a_stalled_rank) {
    assert_exit(check_comm("NCCL_COMM_BLOCKING=1", "-n 3 collectives ring groups"), 0);
    assert_contains(nccl_calls(), "3 nccl start, blocking");
    test_result stalled = check_comm("NCCL_COMM_BLOCKING=1", "stall");
    assert_exit(stalled, 1);
    assert_contains(stalled.err, "; rank 1 on ");
}
END_TEST

/* ---- Memory ---- */

/* The emulated card offers 448 MiB. */
static const struct {
    const char *capability, *settings;
    const char *available; /* in the refusal */
} rooms[] = {
    {"90", "", "the 0 B available"},                             /* NVLink: 46 + 576 MiB */
    {"89", "", "the 334 MiB available"},                         /* PCIe: 42 + 72 */
    {"90", "comm.group_memory=100MiB", "the 302 MiB available"}, /* 46 + 100 */
    {"90", "run.share_gpu=true", "the 430 MiB available"},       /* 6 + 12 */
};

START_TEST(room_is_left_for_nccl) {
    setenv("EMULATED_GPUS", "2", 1);
    setenv("EMULATED_CAPABILITY", rooms[_i].capability, 1);
    const char *large = "parallel.dp.size=2 train.micro_batch=4096 train.global_batch=8192";
    test_result run =
        test_ctrain("train", "llama", on_gpus(test_format("%s %s", large, rooms[_i].settings)));
    assert_exit(run, 2);
    assert_contains(run.err, rooms[_i].available);
}
END_TEST

/* ---- Training ---- */

START_TEST(tensor_parallelism_trains_as_the_reference) {
    test_reference("llama", on_gpus("run.share_gpu=true parallel.tp.size=2 train.micro_batch=8"));
}
END_TEST

START_TEST(the_delta_rule_trades_heads_as_the_reference) {
    test_reference("qwen3.5-moe",
                   on_gpus("run.share_gpu=true parallel.cp.size=2 train.micro_batch=4"));
}
END_TEST

START_TEST(zero_saves_and_resumes_as_the_reference) {
    const char *layout =
        on_gpus("run.share_gpu=true parallel.dp.size=2 parallel.dp.zero=1 train.micro_batch=4");
    assert_exit(test_ctrain("train", "llama3-tied", test_format("%s train.stop_at_step=4", layout)),
                0);
    ck_assert_int_eq(test_metric("out", "loss").count, 4);
    assert_exit(test_ctrain("train", "llama3-tied", layout), 0);
    test_matches_reference("llama3-tied", "out", false);
}
END_TEST

/* Under NCCL's launch order, a tp transfer waits for the gathers queued before it. G is one of
 * those, and t the tp transfers of the embedding, of one of the four layers, or of the rest of the
 * step. The last update's weights are gathered no further than the first unit. In this layout
 * the second split makes tp's groups, and the third dp's. */
START_TEST(zero_gathers_weights_one_unit_ahead) {
    setenv("EMULATED_LOG", "log", 1);
    const char *layout = test_format("run.share_gpu=true parallel.tp.size=2 parallel.dp.size=2 "
                                     "parallel.dp.zero=%d train.steps=2 train.global_batch=2 "
                                     "train.seq_len=4 checkpoint.format=none",
                                     _i);
    assert_exit(test_ctrain("train", "llama3-tied", on_gpus(layout)), 0);
    for (int rank = 0; rank < 4; rank++) {
        test_result order = test_shell("grep '^rank %d,' log | sed -n 's/.*group 2: .*/t/p; "
                                       "s/.*group 3: gather/G/p' | tr -d '\\n' | tr -s t",
                                       rank);
        ck_assert_str_eq(order.out, "GGtGtGtGtGtGGtGtGtGtGtG");
    }
}
END_TEST

static TCase *emulated_case(Suite *suite, const char *name) {
    TCase *tests = test_case(suite, name);
    tcase_add_checked_fixture(tests, emulate, NULL);
    return tests;
}

Suite *test_suite(void) {
    Suite *suite = suite_create("nccl");
    TCase *conformance = emulated_case(suite, "conformance"),
          *start = emulated_case(suite, "start");
    TCase *training = emulated_case(suite, "training");
    tcase_add_loop_test(conformance, conforms, 0, test_case_count(conformance_comm));
    tcase_add_test(start, one_rank_makes_the_id_and_only_the_world_is_narrow);
    tcase_add_test(start, harmful_variables_are_ignored_aloud);
    tcase_add_test(start, a_failure_to_make_the_id_is_reported_once);
    tcase_add_test(start, an_old_nccl_is_warned_of_with_two_groups);
    tcase_add_test(start, blocking_mode_works_and_still_names_a_stalled_rank);
    tcase_add_loop_test(start, room_is_left_for_nccl, 0, CT_COUNT(rooms));
    tcase_add_test(training, tensor_parallelism_trains_as_the_reference);
    tcase_add_test(training, the_delta_rule_trades_heads_as_the_reference);
    tcase_add_test(training, zero_saves_and_resumes_as_the_reference);
    tcase_add_loop_test(emulated_case(suite, "order"), zero_gathers_weights_one_unit_ahead, 1, 3);
    return suite;
}
