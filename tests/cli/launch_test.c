/* The launcher by itself, with shell scripts for ranks, and the reading of other launchers'
 * environments. faults_test.c has the same under a real training run. */
#include "cli/launch/internal.h"
#include "cli/launch/launch.h"
#include "tests/support/support.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The launcher runs this program again for each rank, which then turns into the script. */
__attribute__((constructor)) static void become_script(void) {
    const char *script = getenv("LAUNCH_TEST_SCRIPT");
    if (script)
        execlp("bash", "bash", "-c", script, (char *)NULL);
}

/* Stands in for the C library's. The launcher must not pass the escape on to a terminal. */
int gethostname(char *name, size_t len) {
    stpncpy(name, "node\033[2J", len);
    return 0;
}

#define READY "echo $$ > new.$CTRAIN_RANK; mv new.$CTRAIN_RANK ready.$CTRAIN_RANK; "
#define IDLE "while :; do sleep 0.02; done"

/* With a terminal, the launcher is its foreground job. */
static pid_t start(int ranks, int restarts, const char *terminal, const char *script) {
    pid_t launcher = fork();
    if (launcher != 0)
        return launcher;
    if (terminal && (setsid() < 0 || open(terminal, O_RDWR) < 0))
        _exit(99);
    dup2(open("errors", O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
    setenv("LAUNCH_TEST_SCRIPT", script, 1);
    int status;
    launch_request request = {(char *[]){"rank", NULL}, ranks, restarts};
    _exit(launch_ranks(&request, &status) == CT_OK ? status : 99);
}

static int finish(pid_t launcher) {
    int how;
    ck_assert_int_eq(waitpid(launcher, &how, 0), launcher);
    return WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
}

static const char *await_file(const char *name, int rank) {
    const char *path = test_format("%s.%d", name, rank);
    while (access(path, F_OK) != 0)
        poll(NULL, 0, 5);
    return path;
}

static pid_t await_rank(int rank) {
    return (pid_t)strtol(test_read(await_file("ready", rank)), NULL, 10);
}

/* Waits for a process to reach one of `states`; one that is gone counts as a zombie. */
static void await_state(pid_t process, const char *states) {
    test_result result = test_shell("for i in $(seq 2000); do "
                                    "state=$(cut -d' ' -f3 /proc/%d/stat || echo Z); "
                                    "[[ %s = *${state:-Z}* ]] && exit; sleep 0.01; done; exit 1",
                                    process, states);
    ck_assert_msg(result.status == 0, "process %d never came to state %s", process, states);
}

START_TEST(ranks_learn_their_place) {
    ck_assert_int_eq(
        finish(start(3, 0, NULL,
                     "echo $CTRAIN_RANKS ${CTRAIN_RESTARTS:-first} > place.$CTRAIN_RANK; "
                     "echo $CTRAIN_JOB $CTRAIN_PORT >> jobs")),
        0);
    ck_assert_str_eq(test_shell("cat place.[012]; sort -u jobs | wc -l").out,
                     "3 first\n3 first\n3 first\n1\n");
    ck_assert_str_eq(test_read("errors"), "");
}
END_TEST

START_TEST(cpus_are_divided) {
    cpu_set_t allowed, seen = {0};
    sched_getaffinity(0, sizeof allowed, &allowed);
    int count = CPU_COUNT(&allowed);
    ck_assert_ptr_null(launch_divide_cpus(count + 1));
    if (count < 2)
        test_skip("there is one CPU");
    pid_t launcher = start(2, 0, NULL, READY IDLE);
    for (int rank = 0; rank < 2; rank++) {
        cpu_set_t share;
        sched_getaffinity(await_rank(rank), sizeof share, &share);
        ck_assert_int_eq(CPU_COUNT(&share), (count + 1 - rank) / 2);
        CPU_OR(&seen, &seen, &share);
    }
    ck_assert(CPU_EQUAL(&seen, &allowed));
    kill(launcher, SIGKILL);
    finish(launcher);
}
END_TEST

static const struct {
    const char *ranks;
    int job;
} statuses[] = {{"75 75 75", 75}, {"0 75 0", 75}, {"75 1 0", 1}, {"1 1 2", 2}, {"0 3 0", 1}};

START_TEST(statuses_combine) {
    const char *script = test_format("all=(%s); exit ${all[CTRAIN_RANK]}", statuses[_i].ranks);
    ck_assert_int_eq(finish(start(3, 0, NULL, script)), statuses[_i].job);
}
END_TEST

START_TEST(a_death_is_named_once_and_ends_the_rest) {
    pid_t launcher = start(3, 0, NULL, "sleep 600 & echo $! > child.$CTRAIN_RANK; " READY "wait");
    pid_t ranks[] = {await_rank(0), await_rank(1), await_rank(2)};
    kill(ranks[1], SIGALRM);
    ck_assert_int_eq(finish(launcher), 1);
    ck_assert_str_eq(test_read("errors"),
                     test_format("ctrain: rank 1 on node?[2J died of signal %d (%s)\n", SIGALRM,
                                 strsignal(SIGALRM)));
    for (int rank = 0; rank < 3; rank++) {
        ck_assert_int_eq(kill(ranks[rank], 0), -1);
        await_state((pid_t)strtol(test_read(await_file("child", rank)), NULL, 10), "Z");
    }
}
END_TEST

START_TEST(ranks_that_outstay_a_failure_are_killed) {
    const char *stay = _i ? IDLE : "kill -STOP $$";
    pid_t launcher = start(2, 0, NULL, test_format(READY "((CTRAIN_RANK)) && exit 1; %s", stay));
    pid_t stayer = await_rank(0);
    ck_assert_int_eq(finish(launcher), 1);
    ck_assert_int_eq(kill(stayer, 0), -1);
    ck_assert_str_eq(test_read("errors"), "");
}
END_TEST

START_TEST(ranks_die_with_the_launcher) {
    pid_t launcher = start(2, 0, NULL, READY "exec sleep 600");
    pid_t ranks[] = {await_rank(0), await_rank(1)};
    kill(ranks[1], SIGSTOP);
    kill(launcher, SIGKILL);
    finish(launcher);
    await_state(ranks[0], "Z");
    await_state(ranks[1], "Z");
}
END_TEST

static const int stop_signals[] = {SIGINT, SIGTERM, SIGUSR1};

START_TEST(a_stop_is_passed_on_and_not_restarted) {
    int number = stop_signals[_i];
    pid_t launcher = start(2, 3, NULL, test_format("trap 'exit 75' %d; " READY IDLE, number));
    await_rank(0);
    await_rank(1);
    kill(launcher, number);
    ck_assert_int_eq(finish(launcher), 75);
    ck_assert_str_eq(test_read("errors"), "");
}
END_TEST

START_TEST(a_stop_during_start_up_is_no_death) {
    pid_t launcher = start(1, 3, NULL, READY "exec sleep 600");
    await_rank(0);
    kill(launcher, SIGTERM);
    ck_assert_int_eq(finish(launcher), 75);
    ck_assert_str_eq(test_read("errors"), "ctrain: stopped during start-up\n");
}
END_TEST

START_TEST(a_terminal_reaches_each_rank_once) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0)
        test_skip("there are no pseudo-terminals");
    pid_t launcher =
        start(2, 3, ptsname(terminal), "trap 'echo once >> got.$CTRAIN_RANK' INT; " READY IDLE);
    pid_t ranks[] = {await_rank(0), await_rank(1)};
    ck_assert_int_eq(write(terminal, "\032", 1), 1); /* Ctrl-Z */
    await_state(launcher, "T");
    await_state(ranks[1], "TD"); /* a shell may be in the middle of a vfork */
    kill(launcher, SIGCONT);
    ck_assert_int_eq(write(terminal, "\003", 1), 1); /* Ctrl-C */
    await_file("got", 0);
    await_file("got", 1);
    poll(NULL, 0, 200);
    ck_assert_int_eq(write(terminal, "\003", 1), 1);
    ck_assert_int_eq(finish(launcher), 1);
    ck_assert_str_eq(test_shell("cat got.0 got.1").out, "once\nonce\n");
    ck_assert_str_eq(test_read("errors"), "ctrain: interrupted again: stopping without a save\n");
    ck_assert_int_eq(kill(ranks[0], 0), -1);
}
END_TEST

static const struct {
    const char *script;
    int status;
    const char *starts;
} restarts[] = {
    {"[ \"$CTRAIN_RESTARTS\" ] || kill -9 $$", 0, "0\n1\n"},
    {"exit 1", 1, "0\n1\n2\n"},
    {"exit 2", 2, "0\n"},
    {"exit 75", 75, "0\n"},
};

START_TEST(only_failures_restart) {
    const char *script = test_format(
        "((CTRAIN_RANK)) && exit; echo ${CTRAIN_RESTARTS:-0} >> starts; %s", restarts[_i].script);
    ck_assert_int_eq(finish(start(2, 2, NULL, script)), restarts[_i].status);
    ck_assert_str_eq(test_read("starts"), restarts[_i].starts);
}
END_TEST

/* `variables` is "NAME=value" texts between spaces. */
static ct_status find_place(const char *variables, launch_place *place) {
    char *rest = (char *)test_format("%s", variables);
    clearenv();
    for (char *one; (one = strsep(&rest, " "));)
        if (*one)
            putenv(one);
    return launch_find_place(place);
}

#define SBATCH "SLURM_JOB_ID=812 SLURM_NTASKS=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 "
#define SRUN                                                                           \
    SBATCH "SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=7 SLURM_STEP_TASKS_PER_NODE=2(x2),3 " \
           "SLURM_STEP_NODELIST=gpu[08-09,12] SLURM_PROCID=6 SLURM_LOCALID=2 SLURM_NODEID=2 "
#define MPIRUN                                                                    \
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 " \
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=77 "
#define TORCHRUN \
    "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500 "

static const char *const places[][2] = {
    {"", "none 0/1 0/1 127.0.0.1"},
    {"RANK=3 WORLD_SIZE=4", "none 0/1 0/1 127.0.0.1"},
    {SBATCH, "none 0/1 0/1 127.0.0.1"},
    {SBATCH "SLURM_STEP_ID=4294967290", "none 0/1 0/1 127.0.0.1"},
    {SRUN "SLURM_PTY_PORT=4000", "none 0/1 0/1 127.0.0.1"},
    {SBATCH "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1", "none 0/1 0/1 127.0.0.1"},
    {SRUN, "srun 6/7 2/3 gpu08"},
    {SRUN "CTRAIN_HOST=gpu08-ib", "srun 6/7 2/3 gpu08-ib"},
    {MPIRUN, "mpirun 3/4 1/2 unnamed"},
    {SRUN MPIRUN "MASTER_ADDR=head", "mpirun 3/4 1/2 head"},
    {SRUN TORCHRUN, "torchrun 5/8 1/4 head"},
    {TORCHRUN "CTRAIN_RANK=1 CTRAIN_RANKS=2 CTRAIN_JOB=j", "ctrain 1/2 1/2 127.0.0.1"},
    {"CTRAIN_RANK=3 CTRAIN_RANKS=4 CTRAIN_LOCAL_RANK=0 CTRAIN_LOCAL_RANKS=1 CTRAIN_JOB=j "
     "CTRAIN_HOST=head",
     "ctrain 3/4 0/1 head"},
};

START_TEST(places_are_read) {
    launch_place place;
    assert_ok(find_place(places[_i][0], &place));
    const ct_comm_setup *setup = &place.setup;
    ck_assert_str_eq(test_format("%s %d/%d %d/%d %s", place.launcher ? place.launcher : "none",
                                 setup->rank, setup->ranks, setup->local_rank, setup->local_ranks,
                                 setup->host ? setup->host : "unnamed"),
                     places[_i][1]);
    ck_assert(setup->job[0] && setup->port > 1024);
}
END_TEST

START_TEST(only_a_name_that_never_recurs_names_a_launch) {
    launch_place place;
    assert_ok(find_place(SRUN, &place));
    ck_assert_pstr_eq(getenv("CTRAIN_LAUNCH_ID"), "srun-812.1-0");
    assert_ok(find_place(TORCHRUN, &place));
    ck_assert_ptr_null(getenv("CTRAIN_LAUNCH_ID"));
}
END_TEST

START_TEST(a_job_has_one_name_and_port_of_its_own) {
    launch_place first, other;
    assert_ok(find_place(SRUN, &first));
    const char *job = test_format("%s", first.setup.job);
    assert_ok(find_place(SRUN "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0", &other));
    ck_assert(strcmp(other.setup.job, job) == 0 && other.setup.port == first.setup.port);
    assert_ok(find_place(SRUN "SLURM_STEP_ID=2", &other));
    ck_assert(strcmp(other.setup.job, job) != 0 && abs(other.setup.port - first.setup.port) > 1);
    assert_ok(find_place(SRUN "CTRAIN_PORT=5000", &other));
    ck_assert_int_eq(other.setup.port, 5000);
    for (int store = 20000; store < 30000; store++) {
        CT_SCOPED char *variables = ct_format(TORCHRUN "MASTER_PORT=%d", store);
        if (find_place(variables, &other) != CT_OK || other.setup.port == store ||
            other.setup.port + 1 == store)
            ck_abort_msg("torchrun's store on port %d is in the way", store);
    }
}
END_TEST

/* An agent that restarts because another has does not count it, and a new host starts from 0. */
START_TEST(torchrun_agents_that_count_differently_meet) {
    launch_place first, other;
    assert_ok(find_place(TORCHRUN "TORCHELASTIC_RESTART_COUNT=0", &first));
    const char *job = test_format("%s", first.setup.job);
    assert_ok(find_place(TORCHRUN "TORCHELASTIC_RESTART_COUNT=1", &other));
    ck_assert_str_eq(other.setup.job, job);
    ck_assert_int_eq(other.setup.port, first.setup.port);
}
END_TEST

static const char *const wrong_places[][2] = {
    {TORCHRUN "RANK=8", "RANK=8 in the environment is not a number from 0 to 7"},
    {TORCHRUN "WORLD_SIZE=eight", "WORLD_SIZE=eight"},
    {TORCHRUN "CTRAIN_PORT=70000", "CTRAIN_PORT=70000"},
    {"OMPI_COMM_WORLD_RANK=0", "lacks OMPI_COMM_WORLD_SIZE"},
    {"CTRAIN_RANK=0 CTRAIN_RANKS=2", "CTRAIN_JOB must name the job"},
    {SRUN "SLURM_NODEID=3", "does not say how many of the 7 tasks node 3 has"},
    {SRUN "SLURM_STEP_TASKS_PER_NODE=2(x", "SLURM_STEP_TASKS_PER_NODE=2(x "},
    {SRUN "SLURM_STEP_NODELIST=gpu[1-2", "is not a list of hosts"},
};

START_TEST(wrong_places_are_refused) {
    launch_place place;
    assert_fails(find_place(wrong_places[_i][0], &place), CT_INVALID, wrong_places[_i][1]);
}
END_TEST

START_TEST(host_lists_give_their_first) {
    static const char *const lists[][2] = {{"a", "a"},
                                           {"b-1,a", "b-1"},
                                           {"n[007,9]", "n007"},
                                           {"r[1-2]-gpu[07-09,12].x,login", "r1-gpu07.x"}};
    char host[12];
    for (int i = 0; i < CT_COUNT(lists); i++) {
        ck_assert(launch_slurm_first_host(lists[i][0], host, sizeof host));
        ck_assert_str_eq(host, lists[i][1]);
    }
    ck_assert(!launch_slurm_first_host("", host, sizeof host));
    ck_assert(!launch_slurm_first_host("n[]", host, sizeof host));
    ck_assert(!launch_slurm_first_host("twelve-chars", host, sizeof host));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("launch");
    TCase *ranks = test_case(suite, "ranks"), *place = test_case(suite, "place");
    tcase_add_test(ranks, ranks_learn_their_place);
    tcase_add_test(ranks, cpus_are_divided);
    tcase_add_loop_test(ranks, statuses_combine, 0, CT_COUNT(statuses));
    tcase_add_test(ranks, a_death_is_named_once_and_ends_the_rest);
    tcase_add_loop_test(ranks, ranks_that_outstay_a_failure_are_killed, 0, 2);
    tcase_add_test(ranks, ranks_die_with_the_launcher);
    tcase_add_loop_test(ranks, a_stop_is_passed_on_and_not_restarted, 0, CT_COUNT(stop_signals));
    tcase_add_test(ranks, a_stop_during_start_up_is_no_death);
    tcase_add_test(ranks, a_terminal_reaches_each_rank_once);
    tcase_add_loop_test(ranks, only_failures_restart, 0, CT_COUNT(restarts));
    tcase_add_loop_test(place, places_are_read, 0, CT_COUNT(places));
    tcase_add_test(place, only_a_name_that_never_recurs_names_a_launch);
    tcase_add_test(place, a_job_has_one_name_and_port_of_its_own);
    tcase_add_test(place, torchrun_agents_that_count_differently_meet);
    tcase_add_loop_test(place, wrong_places_are_refused, 0, CT_COUNT(wrong_places));
    tcase_add_test(place, host_lists_give_their_first);
    return suite;
}
