/* The nccl plugin's monitor, over stand-ins for CUDA and NCCL in which a transfer never ends. */
#include "plugins/comm/nccl/job.h"
#include "tests/support/support.h"

#include <poll.h>
#include <unistd.h>

enum { PATIENCE = 30 /* seconds */ };

/* With `driver_locked`, CUDA behaves as it does while another thread waits for the GPU. */
static atomic_bool driver_locked, queried, aborted;
static char begun, ended, communicator;

cudaError_t cudaEventQuery(cudaEvent_t event) {
    queried = true;
    while (driver_locked && !aborted)
        poll(NULL, 0, 1);
    return event == (cudaEvent_t)&begun ? cudaSuccess : cudaErrorNotReady;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    aborted = comm == (ncclComm_t)&communicator;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    ck_assert_msg(comm && !aborted, "a communicator was used after its abort");
    return *asyncError = ncclSuccess;
}

/* The rest is never reached, or does nothing. */
cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return event ? cudaSuccess : cudaErrorUnknown; }
const char *cudaGetErrorString(cudaError_t error) { return error ? "an error" : ""; }
const char *ncclGetErrorString(ncclResult_t result) { return result ? "an error" : ""; }
const char *ncclGetLastError(ncclComm_t comm) { return comm ? "an error" : ""; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    (void)event, (void)flags;
    return cudaErrorUnknown;
}

static nccl_flight flight = {(cudaEvent_t)&begun, (cudaEvent_t)&ended};
static nccl_group group = {(ncclComm_t)&communicator};
static nccl_job job = {
    .calls = PTHREAD_MUTEX_INITIALIZER, .lists = PTHREAD_MUTEX_INITIALIZER, .groups = &group};

static void start(double limit) {
    ct_comm_setup setup = {sizeof setup, .ranks = 1, .local_ranks = 1,
                           .job = test_format("monitor-%d", (int)getpid()), .timeout = PATIENCE};
    watch_address address = {0};
    assert_ok(watch_listen(&setup, &address));
    assert_ok(watch_open(&setup, &address, NULL, &job.watch));
    watch_set_timeout(job.watch, limit);
    flight.wait = (watch_wait){job.watch, "all-reduce", "axis dp", limit};
    nccl_flight_launch(&job, &group, &flight);
    assert_ok(nccl_monitor_start(&job));
}

static void await(atomic_bool *flag) {
    for (double since = ct_now(); !*flag; poll(NULL, 0, 1))
        ck_assert_msg(ct_now() - since < PATIENCE, "the monitor did not act");
}

START_TEST(a_failure_aborts_nccl) {
    driver_locked = _i;
    start(10 * PATIENCE);
    await(&queried);
    watch_abort(job.watch);
    await(&aborted);
    ck_assert(nccl_monitor_stop(&job));
    watch_close(job.watch);
}
END_TEST

START_TEST(a_stall_aborts_nccl) {
    driver_locked = _i;
    start(0.1);
    await(&aborted);
    assert_fails(watch_status(job.watch), CT_FAILED, "rank 0 waited 0.1 s in");
    ck_assert(nccl_monitor_stop(&job));
    watch_close(job.watch);
}
END_TEST

START_TEST(a_short_hold_up_aborts_nothing) {
    driver_locked = true;
    start(10 * PATIENCE);
    await(&queried);
    poll(NULL, 0, 700);
    driver_locked = false;
    ck_assert(nccl_monitor_stop(&job));
    assert_ok(watch_status(job.watch));
    ck_assert(!aborted);
    watch_close(job.watch);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda_monitor");
    TCase *tests = test_case(suite, "monitor");
    tcase_add_loop_test(tests, a_failure_aborts_nccl, 0, 2);
    tcase_add_loop_test(tests, a_stall_aborts_nccl, 0, 2);
    tcase_add_test(tests, a_short_hold_up_aborts_nothing);
    return suite;
}
