/* The cuda device's delta rule, where its chunks meet runs in ways that the device suite lacks. */
#include "tests/device/cuda_rig.h"

static void run_unchecked(bool on_gpu, rig_check body) {
    run_rig(on_gpu ? "cuda" : emulator(), (const char *[]){"self_check=false", NULL}, false, body);
}

static void try_edges(rig *r) {
    static const delta_case cases[] = {
        /* Runs that end with a chunk, and a chunk with no run. */
        {257, {1, 1, 8, 8, 4}, {{0, 64}, {64, 64}, {255, 2}}, -5},
        /* A state that starts within a later chunk; and a chunk that two scans share. */
        {260, {1, 1, 65, 33, 4}, {{70, 66}, {136, 124}}, -5, .in_parts = true},
    };
    r->dtype = CT_F32;
    for (int i = 0; i < CT_COUNT(cases) && rig_next(r, "case %d", i); i++)
        try_delta(r, &cases[i]);
}

START_TEST(runs_meet_the_edges_of_chunks) { run_unchecked(_i, try_edges); }
END_TEST

/* ---- More runs than one launch carries, with NaN in the rows between them ---- */

enum { RUNS = 460, SIZE = 4, RESULTS = CT_DELTA_INPUTS + 1 };

static double *on_cpu[RESULTS];

static tensor *with_gaps(rig *r, const ct_range *runs, int64_t columns) {
    tensor *t = rig_tensor(r, runs[RUNS - 1].first + runs[RUNS - 1].count, columns, CT_F32, NAN);
    for (const ct_range *run = runs; run < runs + RUNS; run++)
        for (int64_t i = 0; i < run->count * columns; i++)
            t->values[run->first * columns + i] = 2 * rig_uniform(r);
    rig_upload(r, t);
    return t;
}

/* The first call keeps its results, and the second must match them. */
static void try_many_runs(rig *r) {
    ct_range runs[RUNS];
    for (int64_t i = 0, next = 0; i < RUNS; i++) {
        runs[i] = (ct_range){next, i == 7 ? 0 : 1 + i % 3};
        next += runs[i].count + (i % 50 == 0);
    }
    ct_delta_args args = {
        .size = sizeof args, .key_size = SIZE, .value_size = SIZE, .runs = runs, .run_count = RUNS};
    tensor *results[RESULTS];
    for (int i = 0; i < CT_DELTA_INPUTS; i++) {
        ct_matrix input = with_gaps(r, runs, i < CT_DELTA_CONVOLVED ? SIZE : 1)->matrix;
        results[i] = rig_tensor(r, input.rows, input.columns, CT_F32, NAN);
        args.operands.inputs[i] = input;
        args.gradients.inputs[i] = results[i]->matrix;
    }
    for (int i = 0; i < CT_DELTA_CONVOLVED; i++)
        args.operands.taps[i] = rig_tensor(r, SIZE, 4, CT_F32, 1)->matrix;
    args.operands.a_log = args.operands.dt_bias = rig_vector(r, 1, CT_F32, 1)->matrix;
    args.d_out = with_gaps(r, runs, SIZE)->matrix;
    results[CT_DELTA_INPUTS] = rig_tensor(r, args.d_out.rows, SIZE, CT_F32, NAN);
    args.out = results[CT_DELTA_INPUTS]->matrix;
    RIG_DO(r, ct_delta(r->stream, &args));
    RIG_DO(r, ct_delta_backward(r->stream, &args));
    for (int i = 0; i < RESULTS; i++) {
        if (!on_cpu[i])
            on_cpu[i] =
                memcpy(ct_allocate(count_of(results[i]), sizeof(double)), rig_read(r, results[i]),
                       (size_t)count_of(results[i]) * sizeof(double));
        rig_expect(r, test_format("result %d", i), results[i], on_cpu[i], SUMMED);
    }
}

START_TEST(many_runs_match_the_cpu) {
    run_rig("cpu", NULL, false, try_many_runs);
    run_unchecked(_i, try_many_runs);
}
END_TEST

/* ---- The plan ---- */

static int64_t planned_bytes(int64_t rows, bool forward_only) {
    const ct_plugin *plugin;
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, emulator(), &plugin));
    const ct_device_ops *ops = plugin->ops;
    return ops->workspace_bytes(CT_ARGS(ct_workload, .forward_only = forward_only,
                                        .delta_rows = rows, .delta = {16, 32, 128, 128, 4}));
}

/* docs/gpu.md quotes these. */
START_TEST(the_workspace_is_linear_in_the_rows) {
    for (int64_t rows = 4096; rows <= 32768; rows *= 8) {
        ck_assert_int_eq(planned_bytes(rows, true) / rows / 1024, 88);
        ck_assert_int_eq(planned_bytes(rows, false) / rows / 1024, 186);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda delta");
    TCase *tests = test_case(suite, "gpu");
    tcase_add_loop_test(tests, runs_meet_the_edges_of_chunks, 1, 2);
    tcase_add_loop_test(tests, many_runs_match_the_cpu, 1, 2);

    tests = test_case(suite, "emulator");
    tcase_add_loop_test(tests, runs_meet_the_edges_of_chunks, 0, 1);
    tcase_add_loop_test(tests, many_runs_match_the_cpu, 0, 1);
    tcase_add_test(tests, the_workspace_is_linear_in_the_rows);
    return suite;
}
