/* FP8's savings: kept weights, saved transposes and maxima from the producers change no bit. */
#include "core/run/job.h"
#include "core/run/resume.h"
#include "tests/support/planning.h"

#include <stdlib.h>

enum { STEPS = 3 };

/* With nothing spendable, each use of a weight quantises it anew. */
static void train_in_process(double spendable, ct_outcome *outcomes) {
    ct_config *config = ct_config_create();
    ct_spec *spec;
    ct_job job;
    ct_feed *feed;
    const ct_step_data *data;
    assert_ok(ct_config_read(config, test_source("tests/cases/qwen2/run.ini")));
    assert_ok(ct_config_set(config, "run.precision=fp8"));
    assert_ok(ct_spec_open(config, CT_FOR_TRAINING, &spec));
    spec->spendable = spendable;
    assert_ok(ct_job_join(&job, spec, &(ct_comm_setup){.ranks = 1, .local_ranks = 1}));
    assert_ok(ct_job_plan(&job));
    ck_assert(job.rank->defaults.fp8.keeps_weights == (spendable > 0));
    assert_ok(ct_feed_open(job.rank->layout, CT_FEED_TRAINING, &feed));
    assert_ok(ct_job_start(&job, feed));
    assert_ok(ct_rank_initialize(job.rank, job.comm));
    assert_ok(ct_feed_read(feed, 0, &data));
    for (int step = 0; step < STEPS; step++) {
        assert_ok(ct_job_compute(&job, data, true));
        assert_ok(ct_job_total(&job, &outcomes[step]));
        assert_ok(ct_rank_update(job.rank, outcomes[step].norm, 1e-2, step + 1));
    }
    ct_feed_close(feed);
    assert_ok(ct_job_close(&job, CT_OK));
}

START_TEST(kept_weights_follow_each_update) {
    ct_outcome kept[STEPS] = {0}, fresh[STEPS] = {0};
    train_in_process(0.9, kept);
    train_in_process(0, fresh);
    for (int step = 0; step < STEPS; step++)
        ck_assert(kept[step].loss == fresh[step].loss && kept[step].norm == fresh[step].norm);
    ck_assert_double_lt(kept[STEPS - 1].loss, kept[0].loss);
}
END_TEST

static const char *const layouts[][2] = {
    {"llama", ""},
    {"qwen3", "train.recompute=full"},
    {"llama", "parallel.pp.size=2 parallel.pp.schedule=zero-bubble"},
    {"llama", "parallel.pp.size=2 parallel.pp.schedule=interleaved"},
    {"qwen3", "parallel.tp.size=2 parallel.tp.sequence_parallel=false"},
    {"qwen3", "parallel.tp.size=2 parallel.tp.sequence_parallel=true"},
};

/* The lagging device lacks raise_largest, so each gradient is scanned where it is quantised. */
START_TEST(maxima_from_the_producers_are_the_true_ones) {
    setenv("OMP_NUM_THREADS", "1", 1); /* as that device has */
    const char *common = test_format("run.precision=fp8 train.steps=2 %s", layouts[_i][1]);
    run_into("produced", "train", layouts[_i][0], common);
    run_into("scanned", "train", layouts[_i][0], test_format("%s %s", common, lagging("side")));
    assert_same_metric("produced", "scanned", "grad_norm", 0);
}
END_TEST

START_TEST(saved_transposes_take_less_memory) {
    int64_t wide = plan_of("llama", "run.precision=bf16", 0)->units[1]->saved_bytes;
    ck_assert_int_lt(plan_of("llama", "run.precision=fp8", 0)->units[1]->saved_bytes, wide);
    wide = plan_of("llama", "run.precision=bf16 parallel.tp.size=2", 0)->units[1]->saved_bytes;
    /* A wrapper may want the input itself. */
    ck_assert_int_eq(
        plan_of("llama", "run.precision=fp8 parallel.tp.size=2", 0)->units[1]->saved_bytes, wide);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("fp8");
    TCase *tests = test_case(suite, "fp8");
    tcase_add_test(tests, kept_weights_follow_each_update);
    tcase_add_loop_test(tests, maxima_from_the_producers_are_the_true_ones, 0, CT_COUNT(layouts));
    tcase_add_test(tests, saved_transposes_take_less_memory);
    return suite;
}
