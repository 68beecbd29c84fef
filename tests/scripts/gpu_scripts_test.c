/* The logic of scripts/gpu-check and bench/gpu, over stand-in programs and the cpu device. */
#include "tests/support/support.h"

#include <string.h>

static void write_program(const char *path, const char *body) {
    assert_exit(test_shell("mkdir -p \"$(dirname %s)\"", path), 0);
    test_write(path, test_format("#!/bin/bash\nhere='%s'\n%s\n",
                                 test_shell("printf %%s \"$PWD\"").out, body));
    assert_exit(test_shell("chmod +x %s", path), 0);
}

/* A build in which ctrain and a device suite of three shards do what they are told. */
static void stand_in(const char *ctrain, const char *device_test) {
    write_program("fake/ctrain", ctrain);
    write_program("fake/tests/device_test",
                  test_format("[ -z \"$CTRAIN_TEST_LIST\" ] || exec printf '9 cpu\\n3 cuda\\n'\n"
                              "case $CTRAIN_TEST_SHARD in %s esac\necho fine",
                              device_test));
}

static test_result gpu_check(const char *arguments) {
    return test_shell("PATH=$PWD/bin:$PATH PYTHON=false '%s' --build fake --logs logs %s",
                      test_source("scripts/gpu-check"), arguments);
}

/* It hangs in a process group of its own, as a rank does. */
#define HANG "set -m; sleep 600 & echo $! >\"$here/hung\"; wait"

static void assert_nothing_hangs(void) {
    assert_exit(
        test_shell("pid=$(cat hung) && for try in {1..100}; do "
                   "grep -qs '^State:.[RSD]' /proc/$pid/status || exit 0; sleep 0.1; done; exit 1"),
        0);
}

/* ---- gpu-check ---- */

START_TEST(a_failure_or_a_hang_stops_nothing_else) {
    stand_in("echo it broke; exit 1", "1/3) " HANG ";; 2/3) echo 'skipped: no reason'; exit 77;;");
    test_result checked = gpu_check("--device cpu --jobs 1 --limit 3 device");
    assert_exit(checked, 1);
    assert_contains(checked.out,
                    "start device: device_test cpu 1/3\nFAIL  device: device_test cpu 1/3");
    assert_contains(checked.out, "killed at its limit of 3 s");
    assert_contains(checked.out, "1 passed, 2 failed, 1 skipped, 0 cut off");
    assert_nothing_hangs();

    assert_exit(test_shell("tar -xzf logs/gpu-check.tar.gz && cmp {logs,gpu-check}/summary.txt"),
                0);
    assert_contains(test_read("gpu-check/000-first_step.log"), "it broke");
    assert_contains(test_read("gpu-check/host.txt"), " cores");
    assert_contains(test_read("logs/summary.txt"), " s  device: device_test cpu 2/3: no reason");
}
END_TEST

START_TEST(what_is_cut_off_has_not_passed) {
    stand_in("", _i ? "2/3) kill $(cat \"$here/pid\"); sleep 600;;" : "2/3) " HANG ";;");
    test_result checked =
        _i ? test_shell(
                 "echo $$ >pid; exec '%s' --build fake --logs logs --device cpu --jobs 1 device",
                 test_source("scripts/gpu-check"))
           : gpu_check("--device cpu --jobs 1 --deadline 6 device");
    assert_exit(checked, 1);
    assert_contains(checked.out,
                    _i ? "2/3: cut off by a signal" : "2/3: cut off by the deadline of 6 s");
    assert_contains(checked.out, "3/3: not started");
    assert_contains(test_read("logs/summary.txt"), "2 passed, 0 failed, 0 skipped, 2 cut off");
    if (!_i)
        assert_nothing_hangs();
}
END_TEST

START_TEST(checks_run_side_by_side) {
    stand_in("",
             "1/3) until [ -e \"$here/met\" ]; do sleep 0.05; done;; 3/3) touch \"$here/met\";;");
    test_result checked = gpu_check("--device cpu --jobs 2 device");
    assert_exit(checked, 0);
    assert_contains(checked.out, "4 passed, 0 failed");
}
END_TEST

static const struct {
    const char *ctrain, *check, *said;
    int status;
} verdicts[] = {
    {"echo 'warning: norm fails its self-check'; echo ok", "shapes: odd", "0 passed, 2 failed", 1},
    {"[ $1 != verify ] || { echo 'needs FP8, which A100 lacks'; exit 2; }", "shapes: fp8",
     "this card has no FP8", 0},
    {"[ $1 != verify ]", "shapes: fp8", "FAIL  shapes: fp8", 1},
    {"echo 'it agrees with it'", "shapes: dense", "cuDNN did not run it", 0},
    {"echo 'it agrees with it'; echo 'attention backward, cuDNN'", "shapes: dense", "2 passed", 0},
    {"mkdir -p out; yes '{\"loss\": NaN, \"grad_norm\": null}' | head -n 8 >out/metrics.jsonl",
     "llama fp32", "only 0 of 16 figures", 1},
};

START_TEST(what_ctrain_says_is_judged) {
    stand_in(test_format("[ $1 != --version ] || exit\n%s", verdicts[_i].ctrain), "");
    test_result checked = gpu_check(test_format("--quick --only '%s'", verdicts[_i].check));
    assert_exit(checked, verdicts[_i].status);
    assert_contains(checked.out, verdicts[_i].said);
}
END_TEST

START_TEST(new_test_programs_are_found) {
    stand_in("", "");
    write_program("fake/tests/cuda_new_test", "printf '4 gpu\\n1 gpu-more\\n1 emulator\\n'");
    write_program("fake/tests/cuda_broken_test", "echo no library; exit 127");
    const char *quick = gpu_check("--list --quick device").out;
    ck_assert_str_eq(quick, "first step\ndevice: device_test cuda 1/1\ndevice: cuda_broken_test\n"
                            "device: cuda_new_test gpu 1/2\ndevice: cuda_new_test gpu 2/2\n");
    assert_contains(gpu_check("--list device").out, "cuda_new_test gpu-more 1/1");
    test_result checked = gpu_check("--quick --only broken");
    assert_exit(checked, 1);
    assert_contains(checked.out, "cannot list its tests: no library");
}
END_TEST

static const char *const sanitizers[][2] = {
    {"echo '========= ERROR SUMMARY: 0 errors'", "2 passed"},
    {"echo '========= ERROR SUMMARY: 2 errors'", "FAIL  sanitizer: memcheck"},
    {"echo '========= Error: Device not supported.'; exit 1", "does not support this device"}};

START_TEST(the_sanitizer_is_judged) {
    stand_in("", "");
    assert_exit(test_shell("mkdir -p fake/lib/ctrain/device && printf '\\0_Z4normIfEv\\0' "
                           ">fake/lib/ctrain/device/cuda.so"),
                0);
    write_program("bin/compute-sanitizer",
                  test_format("[[ $* == *kns=_Z4norm\\ * ]] || exit\n%s", sanitizers[_i][0]));
    test_result checked = gpu_check("--only memcheck sanitizer");
    assert_exit(checked, _i == 1);
    assert_contains(checked.out, sanitizers[_i][1]);
}
END_TEST

START_TEST(a_host_without_a_gpu_does_not_pass) {
    test_result checked = test_shell("CUDA_VISIBLE_DEVICES= '%s' --quick --build '%s' reference",
                                     test_source("scripts/gpu-check"), test_built(""));
    assert_exit(checked, 2);
    assert_contains(checked.err, "there is no GPU to check");
    assert_exit(test_shell("tar -tzf gpu-check-logs/gpu-check.tar.gz | grep first_step"), 0);
}
END_TEST

/* Each line's settings must be ones that ctrain takes. */
START_TEST(the_quick_checks_pass_on_the_cpu) {
    test_result checked = test_shell("'%s' --quick --build '%s' --device cpu resume shapes "
                                     "--set model.intermediate_size=16 --set model.hidden_size=48 "
                                     "--set model.num_attention_heads=3 "
                                     "--set model.num_hidden_layers=1",
                                     test_source("scripts/gpu-check"), test_built(""));
    ck_assert_msg(checked.status == 0, "%.3000s", checked.out);
    assert_contains(checked.out, "14 passed, 0 failed, 0 skipped");
}
END_TEST

START_TEST(shards_take_each_test_once) {
    const char *program = test_built("tests/gpu_scripts_test");
    assert_contains(test_shell("CTRAIN_TEST_LIST=1 '%s'", program).out, "\n3 arguments\n");
    test_result first = test_shell("CK_RUN_CASE=arguments CTRAIN_TEST_SHARD=1/2 '%s'", program);
    test_result second = test_shell("CK_RUN_CASE=arguments CTRAIN_TEST_SHARD=2/2 '%s'", program);
    ck_assert_str_eq(first.err, "starting test 1\nstarting test 3\n");
    ck_assert_str_eq(second.err, "starting test 2\n");
    assert_contains(first.out, "2 passed, 0 failed");
    assert_contains(second.out, "1 passed, 0 failed");
}
END_TEST

START_TEST(a_wrong_argument_is_refused) {
    static const char *const cases[][2] = {{"--limit 0", "a whole number"},
                                           {"devise", "unknown argument"},
                                           {"--only absent resume", "no check to run"}};
    stand_in("", "");
    test_result checked = gpu_check(cases[_i][0]);
    assert_exit(checked, 2);
    assert_contains(checked.err, cases[_i][1]);
}
END_TEST

/* ---- bench/gpu ---- */

static test_result benchmark(const char *baseline, const char *arguments) {
    if (test_shell("command -v python3").status != 0)
        test_skip("python3 is not installed");
    write_program("bin/python",
                  test_format("[[ $1 == *torch_baseline.py ]] || exit 1\n%s", baseline));
    return test_shell(
        "PYTHONDONTWRITEBYTECODE=1 '%s' --ctrain ctrain --python bin/python --device cpu "
        "--workload cpu-15m --steps 1 --set train.seq_len=8 --set model.num_hidden_layers=1 "
        "--set model.hidden_size=32 --set model.intermediate_size=32 --set "
        "model.num_attention_heads=2 "
        "--set model.num_key_value_heads=2 %s",
        test_source("bench/gpu"), arguments);
}

#define BASELINE "echo '{\"tokens_per_s\": 100, \"first_step_s\": 1, \"loss\": 1.25}'"

START_TEST(the_quick_benchmark_gives_ratios) {
    test_result measured = benchmark(BASELINE, "--quick");
    assert_exit(measured, 0);
    assert_contains(measured.out, "1.250\ncpu-15m            bf16 over PyTorch");
    assert_contains(measured.out, "fp8 over PyTorch");
    ck_assert_ptr_null(strstr(measured.out, "own micro-batch"));
}
END_TEST

START_TEST(a_side_that_fails_costs_only_its_own_rows) {
    test_result measured = benchmark(BASELINE, "--quick --set train.steps=none");
    assert_exit(measured, 1);
    assert_contains(measured.out, "ctrain fp8               FAILED: exit status 2");
    assert_contains(measured.out, "1.250\n");

    measured = benchmark("echo no torch >&2; exit 1", "speed vocabulary");
    assert_exit(measured, 1);
    assert_contains(measured.out, "FAILED: exit status 1: no torch");
    assert_contains(measured.out, "bf16, own micro-batch");
    ck_assert_ptr_null(strstr(strstr(measured.out, "FAILED") + 1, "FAILED"));
    assert_contains(measured.out, "cpu-15m            vocabulary ");
    assert_exit(benchmark("exit 1", "--quick --no-baseline"), 0);
}
END_TEST

START_TEST(a_benchmark_that_hangs_is_killed) {
    write_program("bin/ctrain", "sleep 600 & echo $! >\"$here/hung\"; wait");
    test_result measured = benchmark(BASELINE, _i ? "--quick --ctrain bin/ctrain --deadline 4"
                                                  : "--quick --ctrain bin/ctrain --limit 2");
    assert_exit(measured, 1);
    assert_contains(measured.out, _i ? "cut off by the deadline" : "killed at its limit of 2 s");
    assert_contains(measured.out, _i ? "not started, because of the deadline" : "1.250\n");
    assert_nothing_hangs();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("gpu scripts");
    TCase *tests = test_case(suite, "gpu-check");
    tcase_add_test(tests, a_failure_or_a_hang_stops_nothing_else);
    tcase_add_loop_test(tests, what_is_cut_off_has_not_passed, 0, 2);
    tcase_add_test(tests, checks_run_side_by_side);
    tcase_add_loop_test(tests, what_ctrain_says_is_judged, 0, CT_COUNT(verdicts));
    tcase_add_test(tests, new_test_programs_are_found);
    tcase_add_loop_test(tests, the_sanitizer_is_judged, 0, CT_COUNT(sanitizers));
    tcase_add_test(tests, a_host_without_a_gpu_does_not_pass);
    tcase_add_test(tests, the_quick_checks_pass_on_the_cpu);
    tcase_add_test(tests, shards_take_each_test_once);
    tcase_add_loop_test(test_case(suite, "arguments"), a_wrong_argument_is_refused, 0, 3);

    tests = test_case(suite, "bench");
    tcase_add_test(tests, the_quick_benchmark_gives_ratios);
    tcase_add_test(tests, a_side_that_fails_costs_only_its_own_rows);
    tcase_add_loop_test(tests, a_benchmark_that_hangs_is_killed, 0, 2);
    return suite;
}
