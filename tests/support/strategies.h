/* What the tests of strategies share. */
#ifndef TESTS_SUPPORT_STRATEGIES_H
#define TESTS_SUPPORT_STRATEGIES_H

#include "conformance/trial.h"
#include "tests/support/training.h"

#include <stdlib.h>
#include <string.h>

static const char *const reference_cases[] = {"llama",   "llama3-tied", "qwen2", "qwen3",
                                              "mistral", "granite",     "packed"};

static inline const char *ulysses_plugin(void) {
    return test_built("examples/plugins/.libs/ulysses.so");
}

/* `settings`, with probe_strategy.c watching the run. */
static inline const char *with_probe(const char *check, const char *settings) {
    return test_format("run.device=cpu parallel.probe.plugin=%s parallel.probe.check=%s %s",
                       test_built("tests/plugins/.libs/probe.so"), check, settings);
}

/* A trial in the test's folder. */
static inline trial trial_here(trial_data data, int32_t sequence, int32_t samples) {
    return (trial){test_built("ctrain"), ".", data, 67, sequence, samples, .seed = 7};
}

/* trial_verify, on the device that CTRAIN_TEST_DEVICE names. */
static inline ct_status verify_on_test_device(trial *run) {
    const char *device = getenv("CTRAIN_TEST_DEVICE");
    if (device)
        trial_set_all(run,
                      test_format("run.device=%s run.share_gpu=true run.precision=fp32", device));
    return trial_verify(run);
}

static inline void assert_parity(trial run, const char *settings) {
    trial_set_all(&run, settings);
    ck_assert_msg(verify_on_test_device(&run) == CT_OK, "%s: %s", settings, ct_error());
}

/* Trains what trial_write left here, for one step unless the settings say otherwise. */
static inline void train_trial(const char *output, const char *settings) {
    test_result run = test_shell("ctrain -c run.ini --set checkpoint.format=none "
                                 "--set run.output=%s %s",
                                 output, test_settings(settings));
    assert_exit(run, 0);
}

/* How many transfers the first rank puts on its first side stream in a step of the llama case. */
static inline long transfers_on_the_side(const char *settings) {
    test_reference("llama", test_format("log.trace=1 %s", settings));
    test_result counted = test_shell("grep -c '\"ph\":\"B\".*\"pid\":0,\"tid\":1,' out/trace.json");
    return strtol(counted.out, NULL, 10);
}

#endif
