/* Ranks that start late, never, or again. The shell functions are in support/faults.bash. */
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

#define TRAIN "\"${train[@]}\" "
#define DP(size) " --set parallel.dp.size=" #size " "

static test_result run(const char *script) {
    setenv("SOURCE", test_source(""), 1);
    return test_shell(". \"$SOURCE/tests/support/faults.bash\"; %s", script);
}

START_TEST(a_stop_before_the_ranks_meet_asks_for_a_requeue) {
    test_result result = run(test_format(
        "task %d 2 " TRAIN DP(2) "& job=$!; await catches_usr1 $job; kill -USR1 $job; wait $job",
        _i));
    assert_exit(result, 75);
    ck_assert_str_eq(result.err, _i == 0 ? "ctrain: stopped during start-up\n" : "");
}
END_TEST

static const struct {
    const char *variables, *setting, *warning;
} restarts[] = {
    {"SLURM_RESTART_COUNT=1", "checkpoint.resume=never", "Slurm has restarted this job"},
    {"TORCHELASTIC_RESTART_COUNT=2", "checkpoint.resume=never", "torchrun has restarted this job"},
    {"TORCHELASTIC_MAX_RESTARTS=2", "train.time_limit=1000", "with a fresh limit"},
    {"SLURM_RESTART_COUNT=1 TORCHELASTIC_MAX_RESTARTS=2", "checkpoint.resume=auto", NULL},
    {"TORCHELASTIC_RESTART_COUNT=0", "checkpoint.resume=never", NULL},
};

START_TEST(a_restart_that_defeats_a_setting_is_warned_of) {
    test_result result = run(test_format("%s " TRAIN "--set train.stop_at_step=1 --set %s",
                                         restarts[_i].variables, restarts[_i].setting));
    assert_exit(result, 0);
    if (restarts[_i].warning)
        assert_contains(result.err, restarts[_i].warning);
    else
        ck_assert_ptr_null(strstr(result.err, "warning"));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("start-up");
    TCase *tests = test_case(suite, "start-up");
    tcase_add_loop_test(tests, a_stop_before_the_ranks_meet_asks_for_a_requeue, 0, 2);
    tcase_add_loop_test(tests, a_restart_that_defeats_a_setting_is_warned_of, 0,
                        CT_COUNT(restarts));
    return suite;
}
