/* Ranks that start late, never, or again. The shell functions are in support/faults.bash. */
#include "lib/common/wait.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

START_TEST(a_wait_is_quiet_for_ten_seconds) {
    unsetenv("CTRAIN_QUIET_WAIT");
    ck_assert_double_eq(wait_quiet_seconds(), 10);
}
END_TEST

/* Runs `ranks` in the background with their messages in "log", until it has `notice`. */
static void assert_announced(const char *ranks, const char *notice) {
    setenv("NOTICE", notice, 1);
    assert_exit(run(test_format(
                    "export CTRAIN_QUIET_WAIT=0.3; trap 'kill $(jobs -p); wait; cat log >&2' EXIT; "
                    "{ %s } 2>>log; await grep -qE \"^waiting for $NOTICE\" log",
                    ranks)),
                0);
}

START_TEST(a_rank_says_that_it_cannot_reach_rank_0) {
    assert_announced("task 2 3 " TRAIN DP(3) "&",
                     "rank 0, which rank 2 on .* cannot reach \\(the socket of job .*\\)$");
}
END_TEST

/* Rank 0 alone, and then with a rank whose messages go elsewhere. */
START_TEST(the_missing_ranks_are_named) {
    if (_i == 0)
        assert_announced("task 0 2 " TRAIN DP(2) "&", "rank 1 to reach rank 0 on .* \\(1 of 2 ");
    else
        assert_announced("task 0 6 " TRAIN DP(6) "2>other & task 2 6 " TRAIN DP(6) "&",
                         "ranks 1, 3-5 to reach rank 0 on .* \\(2 of 6 ranks have arrived\\)");
}
END_TEST

/* Rank 1 has a cache of its own, whose lock the script holds. */
START_TEST(a_cache_lock_and_the_rank_behind_it_are_named) {
    if (access(test_built("plugins/data/text/.libs/text.so"), F_OK) != 0)
        test_skip("text was not built");
    test_write("text.ini", "[run]\ndevice = cpu\n[model]\nvocab_size = 4096\nhidden_size = 8\n"
                           "intermediate_size = 8\nnum_hidden_layers = 1\nnum_attention_heads = 2\n"
                           "[data]\nplugin = text\npath = text.ini\ncache = held\ntokenizer = .\n"
                           "[train]\nsteps = 1\nseq_len = 8\nglobal_batch = 2\n");
    assert_exit(run("cp \"$SOURCE\"/tests/tokenizers/smollm/tokenizer*.json . && "
                    "ctrain -c text.ini --set run.output=first && rm held/*.idx"),
                0);
    assert_announced("exec 9<held/*.lock; flock 9; "
                     "task 0 2 ctrain -c text.ini --set parallel.dp.size=2 --set data.cache=free & "
                     "task 1 2 ctrain -c text.ini --set parallel.dp.size=2 & "
                     "await grep -q '^waiting for rank 1 on .*, which is still starting' log;",
                     "another process that is tokenizing the same data \\(it holds .*held/");
}
END_TEST

START_TEST(a_limit_on_open_files_is_named) {
    test_result result = run("ulimit -n 20; ctrain check-comm -n 16");
    assert_exit(result, 1);
    assert_contains(result.err, "each of the 16 ranks, but `ulimit -n` allows only 20 open files");
}
END_TEST

START_TEST(ranks_save_and_stop_when_torchrun_dies) {
    test_result result =
        run("workers 2 " TRAIN
            "\"${endless[@]}\"" DP(2) "2>log & job=$!; await has_steps 2; "
                                      "ranks=($(pgrep -P $job)); kill -KILL $job; finish; "
                                      "test -f out/checkpoints/step-$(steps)/ctrain.json");
    assert_exit(result, 0);
}
END_TEST

START_TEST(a_rank_outlives_a_script_that_only_imitates_torchrun) {
    assert_exit(run("(RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 " TRAIN
                    "\"${endless[@]}\" 2>log & echo $! >pid; await has_steps 2); "
                    "await has_steps $(($(steps) + 20)); kill -KILL $(cat pid)"),
                0);
}
END_TEST

START_TEST(ranks_with_different_commits_stop) {
    if (access(test_built("plugins/storage/hf/.libs/hf.so"), F_OK) != 0)
        test_skip("hf storage was not built");
    test_result result =
        run("export HF_HUB_OFFLINE=1; for rank in 0 1; do "
            "folder=$rank/models--owner--name commit=$(printf %040d $rank); "
            "mkdir -p $folder/{refs,snapshots}; printf $commit >$folder/refs/main; "
            "cp -r --no-preserve=mode $CASES/llama/model $folder/snapshots/$commit; "
            "HF_HUB_CACHE=$rank task $rank 2 " TRAIN DP(
                2) "--set model.weights=hf://owner/name & "
                   "done; wait -n; status=$?; wait; exit $status");
    assert_exit(result, 2);
    assert_contains(result.err, "the ranks read different versions of hf://owner/name@main");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("start-up");
    TCase *tests = test_case(suite, "start-up");
    tcase_add_loop_test(tests, a_stop_before_the_ranks_meet_asks_for_a_requeue, 0, 2);
    tcase_add_test(tests, a_rank_outlives_a_script_that_only_imitates_torchrun);
    tcase_add_test(tests, ranks_with_different_commits_stop);
    tcase_add_loop_test(tests, a_restart_that_defeats_a_setting_is_warned_of, 0,
                        CT_COUNT(restarts));
    tcase_add_test(tests, a_wait_is_quiet_for_ten_seconds);
    tcase_add_test(tests, a_rank_says_that_it_cannot_reach_rank_0);
    tcase_add_loop_test(tests, the_missing_ranks_are_named, 0, 2);
    tcase_add_test(tests, a_cache_lock_and_the_rank_behind_it_are_named);
    tcase_add_test(tests, a_limit_on_open_files_is_named);
    tcase_add_test(tests, ranks_save_and_stop_when_torchrun_dies);
    return suite;
}
