/* Real training runs under each launcher, and what becomes of them when a rank fails. The shell
 * functions are in support/faults.bash. */
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DP(size) " --set parallel.dp.size=" #size " "
#define TRAIN "\"${train[@]}\" "
#define ENDLESS "\"${train[@]}\" \"${endless[@]}\" "

static test_result run(const char *script) {
    setenv("SOURCE", test_source(""), 1);
    return test_shell(". \"$SOURCE/tests/support/faults.bash\"; %s", script);
}

static const char *on_this_host(int rank) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return test_format("rank %d on %s", rank, host);
}

static void assert_one_line(const char *text, const char *part) {
    assert_contains(text, part);
    ck_assert_msg(strchr(text, '\n') == text + strlen(text) - 1, "not one line: %.1500s", text);
}

START_TEST(a_killed_rank_is_named_once) {
    test_result result =
        run(test_format("start" DP(4) "; kill -KILL ${ranks[%d]}; finish", 2 * _i));
    assert_exit(result, 1);
    assert_one_line(result.out, test_format("%s died of signal 9", on_this_host(2 * _i)));
}
END_TEST

START_TEST(a_stopped_rank_is_named_once) {
    test_result result = run("start" DP(3) "--set run.timeout=2; kill -STOP ${ranks[2]}; finish");
    assert_exit(result, 1);
    assert_one_line(result.out, test_format("%s never arrived", on_this_host(2)));
}
END_TEST

/* Saves are waited for patiently, and here the run does little else. */
START_TEST(a_rank_stopped_among_saves_is_named) {
    test_result result = run(test_format(
        "start" DP(2) "--set run.timeout=2 --set checkpoint.every=1 --set checkpoint.async=no; "
                      "await compgen -G 'out/checkpoints/*/unfinished' >/dev/null; "
                      "kill -STOP ${ranks[%d]}; finish",
        _i));
    assert_exit(result, 1);
    assert_one_line(result.out, test_format("%s never arrived", on_this_host(_i)));
}
END_TEST

START_TEST(a_pause_of_the_whole_job_is_no_stall) {
    test_result result = run("start" DP(2) "--set run.timeout=2; kill -TSTP $job; sleep 3; "
                                           "kill -CONT $job; await has_steps $(($(steps) + 3)); "
                                           "kill -TERM $job; finish");
    assert_exit(result, 75);
    ck_assert_str_eq(result.out, "");
}
END_TEST

START_TEST(an_interrupt_saves_and_leaves_nothing) {
    test_result result =
        run(test_format("start" DP(3) "; kill -%s $job; finish", _i ? "HUP" : "INT"));
    assert_exit(result, 75);
    ck_assert_str_eq(result.out, "");
    assert_exit(run("test -d out/checkpoints/step-$(steps)"), 0);
}
END_TEST

START_TEST(a_hangup_under_nohup_stops_nothing) {
    test_result result = run(
        test_format("train=(nohup \"${train[@]}\"); start --set parallel.dp.size=%d </dev/null; "
                    "kill -HUP $job; await has_steps $(($(steps) + 20)); kill -TERM $job; finish",
                    _i));
    assert_exit(result, 75);
    ck_assert_str_eq(result.out, "");
}
END_TEST

/* What has no name in a folder cannot be left there. */
START_TEST(killing_the_launcher_leaves_nothing) {
    test_result result = run("start" DP(3) "; grep -h ' rw-s ' /proc/${ranks[1]}/maps >shared; "
                                           "kill -KILL $job; finish");
    assert_exit(result, 128 + 9);
    assert_contains(test_read("shared"), "/memfd:ctrain (deleted)");
    ck_assert_str_eq(run("grep -v '(deleted)$' shared").out, "");
}
END_TEST

START_TEST(a_restart_loses_nothing) {
    test_result result =
        run("start" DP(2) "--set run.max_restarts=1 --set checkpoint.every=3; "
                          "await has_steps 10; kill -KILL ${ranks[1]}; "
                          "await grep -q ^resuming log; find_ranks; "
                          "await has_steps $(($(steps) + 5)); kill -TERM $job; finish");
    assert_exit(result, 75);
    assert_contains(result.out, "rank 1 on");
    assert_contains(result.out, "(restart 1 of 1)");
    result = run("matches_plain_run" DP(2) "\"${endless[@]}\" --set train.stop_at_step=$(steps)");
    assert_exit(result, 0);
}
END_TEST

static const char *const wrong_runs[][2] = {
    {TRAIN DP(4) "--set data.path=absent", "absent"},
    {TRAIN DP(4) "--set comm.buffer=1", "buffer = 1"},
    {TRAIN DP(4) "--set run.comm=mpi", "comm = mpi"},
    {"tasks 4 " TRAIN DP(4) "--set train.step=3", "unknown key"},
    {"tasks 3 " TRAIN DP(2), "srun started 3 ranks, and the layout (dp"},
    {"workers 2 " TRAIN DP(4), "torchrun started 2 ranks"},
};

START_TEST(a_wrong_input_is_reported_once) {
    test_result result = run(wrong_runs[_i][0]);
    assert_exit(result, 2);
    assert_one_line(result.err, wrong_runs[_i][1]);
}
END_TEST

START_TEST(other_launchers_give_the_same_run) {
    test_result result = run(test_format("%s 3 " TRAIN DP(3), _i ? "workers" : "tasks"));
    assert_exit(result, 0);
    assert_exit(run("matches_plain_run" DP(3)), 0);
}
END_TEST

/* With no launcher that kills, the ranks must notice and leave by themselves. */
START_TEST(ranks_under_srun_name_a_dead_one_once) {
    test_result result =
        run("tasks 4 " ENDLESS DP(4) "2>log & job=$!; await has_steps 2; "
                                     "ranks=($(pgrep -P $job)); kill -KILL ${ranks[2]}; finish");
    assert_exit(result, 128 + 9);
    assert_one_line(result.out, " died\n");
}
END_TEST

START_TEST(the_slurm_script_requeues_until_done) {
    assert_exit(run("mkdir bin; cd bin; echo 'echo \"$@\" >>requests' >scontrol; "
                    "echo '. \"$SOURCE/tests/support/faults.bash\"; "
                    "while [[ $1 = -* ]]; do shift; done; tasks 2 \"$@\"' >srun; "
                    "sed -i '1i #!/bin/bash' *; chmod +x *"),
                0);
    const char *submit = "PATH=$PWD/bin:$PATH SLURM_JOB_ID=7 bash "
                         "\"$SOURCE/examples/slurm/train.sbatch\" \"$CASES/llama/run.ini\" "
                         "--set run.output=out \"${endless[@]}\"" DP(2);
    test_result result = run(test_format("TIME_RUNS_OUT=1 %s", submit));
    assert_exit(result, 0);
    result = run(test_format("%s --set train.stop_at_step=$(($(steps) + 2))", submit));
    assert_exit(result, 0);
    assert_contains(result.err, "resuming");
    ck_assert_str_eq(test_read("requests"), "requeue 7\n");
}
END_TEST

static test_result run_on_two_hosts(const char *script) {
    if (access(test_built("plugins/comm/mpi/.libs/mpi.so"), F_OK) != 0)
        test_skip("mpi was not built");
    setenv("SCRIPT", script, 1);
    /* Open MPI leaks from modules that it then unloads, which no suppression can name. */
    test_result result = run("LSAN_OPTIONS=detect_leaks=0 \"$SOURCE/tests/support/two-hosts\" "
                             "'. \"$SOURCE/tests/support/faults.bash\"; eval \"$SCRIPT\"'");
    if (result.status == 77)
        test_skip("network namespaces are not permitted here, or iproute2 is missing");
    return result;
}

START_TEST(two_hosts_give_the_same_run) {
    test_result result =
        run_on_two_hosts("mpirun -n 3 hostname | sort | xargs && mpirun -n 3 " TRAIN DP(3));
    assert_exit(result, 0);
    ck_assert_str_eq(result.out, "alpha alpha beta\n");
    assert_contains(result.err, "3 ranks over mpi");
    assert_exit(run("matches_plain_run" DP(3)), 0);
}
END_TEST

START_TEST(tp_across_hosts_is_warned_of) {
    test_result result = run_on_two_hosts("mpirun -n 2 " TRAIN "--set parallel.tp.size=2");
    assert_exit(result, 0);
    assert_contains(result.err, "[parallel.tp] spans hosts");
}
END_TEST

/* Slurm's name for a node need not be a host's, nor its first node be rank 0's. */
START_TEST(mpi_meets_despite_a_wrong_host) {
    assert_exit(run_on_two_hosts("mpirun -n 2 -x CTRAIN_HOST=192.0.2.2 " TRAIN DP(2)), 0);
}
END_TEST

/* mpirun would wait for the lost host for minutes, so the test does not wait for mpirun. */
START_TEST(a_lost_host_is_named) {
    test_result result = run_on_two_hosts(
        "mpirun -n 2 " ENDLESS DP(2) "2>log & await has_steps 2; "
                                     "ip link set cable down; await grep '^ctrain: ' log");
    assert_exit(result, 0);
    assert_one_line(result.out, "rank 1 on beta died, or the network to it failed");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("faults");
    TCase *own = test_case(suite, "own"), *others = test_case(suite, "others");
    tcase_add_loop_test(own, a_killed_rank_is_named_once, 0, 2);
    tcase_add_test(own, a_stopped_rank_is_named_once);
    tcase_add_loop_test(own, a_rank_stopped_among_saves_is_named, 0, 2);
    tcase_add_test(own, a_pause_of_the_whole_job_is_no_stall);
    tcase_add_loop_test(own, an_interrupt_saves_and_leaves_nothing, 0, 2);
    tcase_add_loop_test(own, a_hangup_under_nohup_stops_nothing, 1, 3);
    tcase_add_test(own, killing_the_launcher_leaves_nothing);
    tcase_add_test(own, a_restart_loses_nothing);
    tcase_add_loop_test(own, a_wrong_input_is_reported_once, 0, CT_COUNT(wrong_runs));
    tcase_add_loop_test(others, other_launchers_give_the_same_run, 0, 2);
    tcase_add_test(others, ranks_under_srun_name_a_dead_one_once);
    tcase_add_test(others, the_slurm_script_requeues_until_done);
    tcase_add_test(others, two_hosts_give_the_same_run);
    tcase_add_test(others, tp_across_hosts_is_warned_of);
    tcase_add_test(others, mpi_meets_despite_a_wrong_host);
    tcase_add_test(others, a_lost_host_is_named);
    return suite;
}
