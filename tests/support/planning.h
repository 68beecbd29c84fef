/* Planning one rank of a reference case, inside the test's own process. */
#ifndef TESTS_SUPPORT_PLANNING_H
#define TESTS_SUPPORT_PLANNING_H

#include "core/run/rank.h"
#include "tests/support/training.h"

#include <string.h>

/* The plan that `try_plan` made last. */
static ct_rank *planned;

/* `settings` is "a.b=1 c.d=2". */
static inline ct_status try_plan(const char *name, const char *settings, int32_t rank) {
    static ct_spec *spec;
    ct_rank_close(planned);
    ct_spec_close(spec);
    planned = NULL;
    ct_config *config = ct_config_create();
    assert_ok(ct_config_read(config, test_source(test_format("tests/cases/%s/run.ini", name))));
    for (size_t length; *(settings += strspn(settings, " ")); settings += length) {
        length = strcspn(settings, " ");
        assert_ok(ct_config_set(config, "%.*s", (int)length, settings));
    }
    CT_TRY(ct_spec_open(config, CT_FOR_TRAINING, &spec));
    return ct_rank_plan(spec, rank, &planned);
}

static inline const ct_plan *plan_of(const char *name, const char *settings, int32_t rank) {
    assert_ok(try_plan(name, settings, rank));
    return planned->plan;
}

/* What the plan's outermost strategy says of itself. */
static inline const char *description(void) {
    const ct_strategy *strategy = &planned->layout->mesh.strategies[planned->plan->axis_count - 1];
    CT_SCOPED char *text = strategy->ops->describe(strategy->self, planned->plan);
    return test_format("%s", text);
}

/* Settings for a device whose `compute` or `side` streams are slow. */
static inline const char *lagging(const char *streams) {
    return test_format("run.device=%s run.comm=shm device.lags=%s",
                       test_built("tests/plugins/.libs/lagging.so"), streams);
}

/* Asserts that two runs logged the same values of a metric, to a relative tolerance. */
static inline void assert_same_metric(const char *one, const char *other, const char *name,
                                      double tolerance) {
    test_series a = test_metric(one, name), b = test_metric(other, name);
    ck_assert_int_gt(a.count, 0);
    ck_assert_int_eq(a.count, b.count);
    for (int i = 0; i < a.count; i++)
        ck_assert_msg(__builtin_fabs(a.values[i] - b.values[i]) <= tolerance * b.values[i],
                      "%s %d is %.9g in %s and %.9g in %s", name, i + 1, a.values[i], one,
                      b.values[i], other);
}

/* Runs a command on a case, with its results in `output`. */
static inline void run_into(const char *output, const char *command, const char *name,
                            const char *settings) {
    test_result run = test_ctrain(
        command, name, test_format("checkpoint.format=none run.output=%s %s", output, settings));
    assert_exit(run, 0);
}

#endif
