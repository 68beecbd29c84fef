/* The comm plugins: the conformance suite on each, and what the shipped ones promise beyond it. */
#include "conformance/comm_exercises.h"
#include "lib/comm/transfer.h"
#include "lib/watch/hub.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void require_built(const char *plugin) {
    const ct_plugin *loaded;
    if (ct_plugin_load(CT_KIND_COMM, plugin, &loaded) == CT_NOT_FOUND)
        test_skip(test_format("%s was not built", plugin));
}

START_TEST(shm_conforms) {
    test_conformance(&conformance_comm[_i], CT_KIND_COMM, "shm", NULL, NULL);
}
END_TEST

START_TEST(shm_conforms_unbuffered) {
    test_conformance(&conformance_comm[_i], CT_KIND_COMM, "shm",
                     (const char *const[]){"buffer=10000", "rendezvous=true", NULL}, NULL);
}
END_TEST

START_TEST(mpi_conforms) {
    require_built("mpi");
    /* Open MPI leaks from modules that it then unloads, which no suppression can name. */
    setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
    test_conformance(&conformance_comm[_i], CT_KIND_COMM, "mpi", NULL, NULL);
}
END_TEST

START_TEST(nccl_conforms) {
    require_built("nccl");
    test_conformance_on_hardware(&conformance_comm[_i], CT_KIND_COMM, "nccl", NULL);
}
END_TEST

START_TEST(sixteen_ranks_share_few_cores) {
    test_result result = test_shell("ctrain check-comm -n 16 collectives types same-bits");
    assert_exit(result, 0);
    ck_assert_str_eq(result.err, "ok  collectives\nok  types\nok  same-bits\n");
}
END_TEST

static const char *const refusals[][2] = {
    {"ctrain check-comm -n 3 --option buffer=1", "buffer = 1"},
    {"ctrain check-comm colectives", "unknown exercise \"colectives\""},
    {"CTRAIN_RANK=0 CTRAIN_RANKS=4 CTRAIN_LOCAL_RANK=0 CTRAIN_LOCAL_RANKS=2 CTRAIN_JOB=j "
     "ctrain check-comm",
     "only 2 of the 4 ranks are on this one (try comm = mpi)"},
};

START_TEST(wrong_input_is_refused_once) {
    test_result result = test_shell("%s", refusals[_i][0]);
    assert_exit(result, 2);
    assert_contains(result.err, refusals[_i][1]);
    ck_assert_str_eq(strchr(result.err, '\n'), "\n");
}
END_TEST

START_TEST(a_missing_rank_is_named_once) {
    test_result result =
        test_shell("for rank in %s; do CTRAIN_RANK=$rank CTRAIN_RANKS=3 CTRAIN_JOB=$PWD "
                   "ctrain check-comm --timeout 1.5 & done; wait $!; status=$?; wait; exit $status",
                   _i ? "0 2" : "1 2");
    assert_exit(result, 1);
    assert_contains(result.err, _i ? "rank 1 never arrived" : "rank 0 never arrived");
    ck_assert_str_eq(strchr(result.err, '\n'), "\n");
}
END_TEST

/* ---- Two shm ranks that break the rules ---- */

static ct_status run_rank(int rank, const char *setting, const comm_exercise *exercises) {
    const ct_plugin *cpu, *shm;
    ct_options *cpu_options, *options;
    ct_comm_setup setup = {sizeof setup, rank, 2, rank, 2, .timeout = 60};
    setup.job = ct_format("test-%d", getppid());
    CT_TRY(ct_plugin_load(CT_KIND_DEVICE, "cpu", &cpu));
    CT_TRY(ct_plugin_load(CT_KIND_COMM, "shm", &shm));
    CT_TRY(ct_options_create(cpu->options, NULL, &cpu_options));
    CT_TRY(ct_options_create(shm->options, (const char *const[]){setting, NULL}, &options));
    CT_TRY(ct_device_open(cpu, cpu_options, CT_ARGS(ct_device_setup, rank, 2), &setup.device));
    return comm_exercise_run(shm, options, &setup, exercises);
}

/* The message of the one rank that reports, or NULL if both pass. */
static const char *run_pair(const char *setting, ct_status (*exercise)(comm_rank *)) {
    for (int rank = 0; rank < 2; rank++)
        if (fork() == 0) {
            ct_status status = run_rank(rank, setting, (comm_exercise[]){{"test", exercise}, {0}});
            if (status == CT_FAILED)
                test_write("message", ct_error());
            _exit(status);
        }
    int first, second;
    ck_assert(wait(&first) > 0 && wait(&second) > 0);
    if (first == 0 && second == 0)
        return NULL;
    ck_assert_int_eq(WEXITSTATUS(first) + WEXITSTATUS(second), CT_FAILED + CT_ABORTED);
    return test_read("message");
}

static ct_status both_send_first(comm_rank *rank) {
    char byte = 0;
    int32_t peer = 1 - rank->world.rank;
    CT_TRY(comm_run(rank, rank->world, &(ct_transfer){CT_SEND, CT_U8, &byte, NULL, 1, 0, peer}, 1));
    return comm_run(rank, rank->world, &(ct_transfer){CT_RECEIVE, CT_U8, NULL, &byte, 1, 0, peer},
                    1);
}

static ct_status both_send_first_impatiently(comm_rank *rank) {
    rank->ops->set_timeout(rank->self, 1);
    return both_send_first(rank);
}

START_TEST(rendezvous_exposes_a_deadlock) {
    ck_assert_ptr_null(run_pair("rendezvous=false", both_send_first));
    assert_contains(run_pair("rendezvous=true", both_send_first_impatiently),
                    "waited 1 s in send on all ranks; every rank is in a transfer");
}
END_TEST

static ct_status reduce_different_counts(comm_rank *rank) {
    float values[2] = {0};
    ct_transfer sum = {CT_ALL_REDUCE, CT_F32, values, values, 1 + rank->world.rank};
    return comm_run(rank, rank->world, &sum, 1);
}

static ct_status send_too_much(comm_rank *rank) {
    char bytes[9] = {0};
    ct_transfer send = {CT_SEND, CT_U8, bytes, NULL, 9, .peer = 1};
    ct_transfer receive = {CT_RECEIVE, CT_U8, NULL, bytes, 4, .peer = 0};
    return comm_run(rank, rank->world, rank->world.rank ? &receive : &send, 1);
}

START_TEST(disagreements_are_errors) {
    assert_contains(run_pair(NULL, reduce_different_counts),
                    "fp32 on all ranks does not match rank");
    assert_contains(run_pair("rendezvous=true", send_too_much),
                    "receive of 4 bytes on all ranks does not match rank 0's send of 9");
}
END_TEST

/* ---- The parts that the plugins share ---- */

START_TEST(bf16_is_summed_in_fp32) {
    enum { RANKS = 9, COUNT = 700 };
    static uint16_t values[RANKS][COUNT];
    const void *sources[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        /* 256 + 1 rounds back to 256 in bf16. */
        for (int i = 0; i < COUNT; i++)
            ct_convert(&values[rank][i], CT_BF16, &(float){rank ? 1 : 256}, CT_F32, 1);
        sources[rank] = values[rank];
    }
    transfer_reduce(values[3], sources, RANKS, COUNT, CT_BF16, CT_SUM);
    float sums[COUNT];
    ct_convert(sums, CT_F32, values[3], CT_BF16, COUNT);
    ck_assert(sums[0] == 264 && sums[COUNT - 1] == 264);
}
END_TEST

START_TEST(sums_follow_rank_order_and_nan_shows) {
    float result, terms[] = {1e8f, 1, -1e8f, 1};
    const void *sources[] = {&terms[0], &terms[1], &terms[2], &terms[3]};
    transfer_reduce(&result, sources, 4, 1, CT_F32, CT_SUM);
    ck_assert_float_eq(result, 1);
    terms[1] = NAN;
    for (ct_reduction reduction = CT_SUM; reduction <= CT_MIN; reduction++) {
        transfer_reduce(&result, sources, 4, 1, CT_F32, reduction);
        ck_assert_float_nan(result);
    }
}
END_TEST

static const struct {
    ct_transfer batch[2];
    const char *message;
} wrong_batches[] = {
    {{{CT_SEND, .peer = 1}, {CT_SEND}}, "send on axis pp: a rank cannot be its own peer"},
    {{{CT_BROADCAST, .peer = 3}}, "there is no peer 3 among 3 ranks"},
    {{{CT_ALL_REDUCE, CT_U8}}, "cannot be reduced"},
    {{{CT_ALL_TO_ALL, .count = 4}}, "3 ranks do not divide 4 elements"},
    {{{CT_ALL_GATHER, .count = -1}}, "its count is -1"},
    {{{CT_ALL_GATHER}, {CT_SEND, .peer = 1}}, "cannot mix"},
    {{{0}}, "its kind is 0"},
};

START_TEST(wrong_batches_are_refused) {
    assert_fails(transfer_check(wrong_batches[_i].batch, 2, 0, 3, "axis pp"), CT_FAILED,
                 wrong_batches[_i].message);
}
END_TEST

START_TEST(the_likeliest_culprit_is_named) {
    hub_rank ranks[4];
    for (int rank = 0; rank < 4; rank++)
        ranks[rank] = (hub_rank){HUB_PRESENT, "h", true, {.value = 1, .seconds = 100 + rank % 2}};
    wire_message stall = {.rank = 1, .text = "waited"};
    CT_SCOPED char *deadlock = hub_explain_stall(ranks, 4, 0, &stall);
    assert_contains(deadlock, "waited; every rank is in a transfer, and rank 1 on h");
    ranks[2].presence = HUB_LEFT;
    CT_SCOPED char *left = hub_explain_stall(ranks, 4, 0, &stall);
    assert_contains(left, "rank 2 on h never arrived (it had already finished)");
    ranks[3].ping = (wire_message){.text = "backward"};
    CT_SCOPED char *busy = hub_explain_stall(ranks, 4, 0, &stall);
    assert_contains(busy, "rank 3 on h never arrived (its last action: backward)");
    ranks[1].heard = false;
    CT_SCOPED char *frozen = hub_explain_stall(ranks, 4, 0, &stall);
    assert_contains(frozen, "rank 1 on h never arrived (it does not respond");
}
END_TEST

START_TEST(a_delay_at_start_up_is_explained) {
    hub_rank ranks[3];
    for (int rank = 0; rank < 3; rank++)
        ranks[rank] = (hub_rank){HUB_PRESENT, "h", .ping = {.value = 1}, .pinged_at = 100};
    CT_SCOPED char *blocked = hub_explain_delay(ranks, 3, 100, "start-up on all ranks");
    assert_contains(blocked, "start-up on all ranks, which every rank has entered");
    ranks[1].ping = (wire_message){.text = "loading"};
    CT_SCOPED char *busy = hub_explain_delay(ranks, 3, 100, "");
    ck_assert_str_eq(busy,
                     "rank 1 on h, which is still starting: loading (2 of 3 ranks are ready)");
    ranks[2].pinged_at = 90;
    CT_SCOPED char *frozen = hub_explain_delay(ranks, 3, 100, "");
    ck_assert_str_eq(frozen, "rank 2 on h, which does not respond");
}
END_TEST

static void *join_and_leave(void *address) {
    ct_comm_setup setup = {sizeof setup, 0, 2, 0, 2, "ours", .timeout = 60};
    watch *watcher;
    if (watch_open(&setup, address, NULL, &watcher) != CT_OK)
        return NULL;
    watch_close(watcher);
    return address;
}

START_TEST(the_watch_ignores_strangers) {
    ct_comm_setup setup = {sizeof setup, 1, 2, 1, 2, "theirs", .timeout = 0.2};
    watch_address address = {"127.0.0.1"};
    assert_ok(watch_listen(&setup, &address));
    watch_address taken = address;
    assert_fails(watch_listen(&setup, &taken), CT_FAILED, "CTRAIN_PORT picks another");
    pthread_t first;
    assert_ok(watch_start_thread(&first, join_and_leave, &address));
    int silent = wire_connect("", address.hosts, address.port);
    int browser = wire_connect("", address.hosts, address.port);
    ck_assert_int_eq(send(browser, "GET / HTTP/1.0\r\n\r\n", 18, 0), 18);
    watch *watcher;
    assert_fails(watch_open(&setup, &address, NULL, &watcher), CT_FAILED, "belongs to another job");
    setup.local_ranks = 1;
    assert_fails(watch_open(&setup, &address, NULL, &watcher), CT_FAILED, "set CTRAIN_HOST");
    setup.job = "ours";
    setup.timeout = 60;
    assert_ok(watch_open(&setup, &address, NULL, &watcher));
    assert_ok(watch_status(watcher));
    watch_close(watcher);
    void *joined;
    pthread_join(first, &joined);
    ck_assert_ptr_nonnull(joined);
    close(silent);
    close(browser);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("comm");
    int cases = test_case_count(conformance_comm);
    TCase *shm = test_case(suite, "shm"), *parts = test_case(suite, "parts");
    tcase_add_loop_test(shm, shm_conforms, 0, cases);
    tcase_add_loop_test(shm, shm_conforms_unbuffered, 0, 3);
    tcase_add_test(shm, sixteen_ranks_share_few_cores);
    tcase_add_loop_test(shm, wrong_input_is_refused_once, 0, CT_COUNT(refusals));
    tcase_add_loop_test(shm, a_missing_rank_is_named_once, 0, 2);
    tcase_add_test(shm, rendezvous_exposes_a_deadlock);
    tcase_add_test(shm, disagreements_are_errors);
    tcase_add_loop_test(test_case(suite, "mpi"), mpi_conforms, 0, cases);
    tcase_add_loop_test(test_case(suite, "nccl"), nccl_conforms, 0, cases);
    tcase_add_test(parts, bf16_is_summed_in_fp32);
    tcase_add_test(parts, sums_follow_rank_order_and_nan_shows);
    tcase_add_loop_test(parts, wrong_batches_are_refused, 0, CT_COUNT(wrong_batches));
    tcase_add_test(parts, the_likeliest_culprit_is_named);
    tcase_add_test(parts, a_delay_at_start_up_is_explained);
    tcase_add_test(parts, the_watch_ignores_strangers);
    return suite;
}
