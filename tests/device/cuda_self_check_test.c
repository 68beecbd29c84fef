/* The cuda device's self-check, with faults planted in the emulator. */
#include "tests/device/cuda_rig.h"
#include "tests/support/training.h"

/* One short step of a model with biases. */
static test_result train(const char *settings) {
    return test_ctrain("train", "qwen2",
                       test_format("run.device=%s device.tuning_cache=cache train.steps=1 "
                                   "train.global_batch=2 checkpoint.format=none %s",
                                   emulator(), settings));
}

START_TEST(a_wrong_kernel_stops_the_run_before_step_1) {
    setenv("EMULATED_FAULT", "kernel:ct_rope_args", 1);
    test_result run = train("");
    assert_exit(run, 1);
    assert_contains(run.err, "the rope kernel in fp32 fails its self-check on GPU 0");
    assert_exit(test_shell("grep -q loss out/metrics.jsonl && exit 1; exit 0"), 0);

    /* It is the check that stands between the fault and a wrong result. */
    assert_exit(train("device.self_check=false run.output=unchecked"), 0);

    unsetenv("EMULATED_FAULT");
    setenv("EMULATED_LOG", "cold", 1);
    run = train("");
    assert_exit(run, 0);
    ck_assert_ptr_null(strstr(run.err, "self-check"));
    ck_assert(test_metric("out", "loss").values[0] != test_metric("unchecked", "loss").values[0]);

    /* Verdicts are kept, so a later run launches just what one without checks does. */
    setenv("EMULATED_LOG", "warm", 1);
    assert_exit(train("run.output=second"), 0);
    setenv("EMULATED_LOG", "none", 1);
    assert_exit(train("run.output=third device.self_check=false"), 0);
    ck_assert_int_gt(lines_in("cold", ""), lines_in("none", ""));
    ck_assert_int_eq(lines_in("warm", ""), lines_in("none", ""));
}
END_TEST

/* The last that a run checks, and only a run that needs it. */
START_TEST(a_kernel_is_checked_where_it_is_needed) {
    setenv("EMULATED_FAULT", "kernel:ct_quantize_args", 1);
    setenv("EMULATED_LOG", "log", 1);
    assert_exit(train("run.precision=bf16"), 0);
    ck_assert_int_eq(lines_in("log", "ct_unpack_args"), 0);
    test_result run = train("run.precision=fp8 run.output=fp8");
    assert_exit(run, 1);
    assert_contains(run.err, "the quantize kernel in bf16 fails its self-check");
}
END_TEST

static void unpack_one_run(rig *r) {
    tensor *run = rig_vector(r, sizeof(ct_nf4_run) / sizeof(float), CT_F32, 1);
    tensor *out = rig_vector(r, CT_NF4_RUN, CT_BF16, 0);
    RIG_KERNEL(r, unpack_nf4, ct_unpack_args, .runs = run->matrix.data, .out = out->matrix);
}

static void measure_one_row(rig *r) {
    ct_loss_args loss = {.size = sizeof loss, .steps = CT_LOSS_MEASURE, .parts = 1};
    loss.logits = rig_vector(r, 8, CT_BF16, 1)->matrix;
    loss.statistics = rig_vector(r, 1, CT_F32, 0)->matrix.data;
    RIG_KERNEL(r, row_loss, ct_row_loss_args, .loss = &loss);
}

static void blend_one_element(rig *r) {
    void *x = rig_vector(r, 1, CT_F32, 1)->matrix.data;
    RIG_KERNEL(r, blend, ct_blend_args, .count = 1, .dtype = CT_F32, .x = x, .out = x, .a = 2);
}

static const struct {
    const char *fault, *message;
    rig_check use;
} optional_kernels[] = {
    {"kernel:ct_unpack_args", "the unpack_nf4 kernel in bf16 fails its self-check", unpack_one_run},
    {"kernel:RowExtras", "the row_loss kernel in bf16 fails its self-check", measure_one_row},
    {"kernel:ct_blend_args", "the blend kernel in fp32 fails its self-check", blend_one_element},
};

START_TEST(an_optional_kernel_is_checked_at_its_first_use) {
    setenv("EMULATED_FAULT", optional_kernels[_i].fault, 1);
    conformance_subject subject = {.settings = (const char *[]){"tuning_cache=cache", NULL}};
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, emulator(), &subject.plugin));
    assert_fails(rig_run(&subject, false, optional_kernels[_i].use), CT_FAILED,
                 optional_kernels[_i].message);
    unsetenv("EMULATED_FAULT");
    assert_ok(rig_run(&subject, false, optional_kernels[_i].use));
}
END_TEST

static const struct {
    const char *fault, *message;
    ct_workload workload;
} announced_kernels[] = {
    /* The plain forms have the same faults, but have passed by then. */
    {"kernel:ct_norm_args", "the centered_norm kernel in bf16 fails", {.centered_norm = true}},
    {"kernel:ct_rope_args", "the partial_rope kernel in bf16 fails", {.partial_rope = true}},
    {"kernel:ct_gate_args", "the gate kernel in bf16 fails its self-check", {.gate = true}},
    {"kernel:delta_job",
     "the delta kernel in bf16 with heads of 12 by 20 and 4 taps fails its self-check",
     {.delta_rows = 64, .delta = {16, 32, 12, 20, 4}}},
};
static ct_workload announced;

static void prepare_to_generate(rig *r) {
    announced.size = sizeof announced;
    announced.dtype = CT_BF16;
    announced.forward_only = true;
    RIG_DO(r, ct_device_prepare(r->device, &announced));
}

START_TEST(a_kernel_is_checked_if_the_workload_has_it) {
    conformance_subject subject = {.settings = (const char *[]){"tuning_cache=cache", NULL}};
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, emulator(), &subject.plugin));
    assert_ok(rig_run(&subject, false, prepare_to_generate));
    for (int i = 0; i < CT_COUNT(announced_kernels); i++) {
        setenv("EMULATED_FAULT", announced_kernels[i].fault, 1);
        announced = (ct_workload){0};
        assert_ok(rig_run(&subject, false, prepare_to_generate));
        announced = announced_kernels[i].workload;
        assert_fails(rig_run(&subject, false, prepare_to_generate), CT_FAILED,
                     announced_kernels[i].message);
        unsetenv("EMULATED_FAULT");
        assert_ok(rig_run(&subject, false, prepare_to_generate));
    }
}
END_TEST

static const struct fault {
    const char *name, *warning;
    gemm_case gemm;
    ct_dtype operands;
} faults[] = {
    {"gemm:in-place",
     "GEMM of transposed bf16 by bf16 into fp32 added in place fails its self-check on Emulated "
     "H100 number 0, so the plain GEMM runs instead",
     {32, 48, 64, .transpose_a = true, .wide = true, .addend = ADD_TO_OUT},
     CT_BF16},
    {"gemm:bias",
     "with a bias fails its self-check on Emulated H100 number 0, so a separate addition",
     {32, 48, 64, .transpose_b = true, .bias = true, .unscaled = true},
     CT_BF16},
    {"gemm:fast",
     "with fast sums fails its self-check on Emulated H100 number 0, so the form with exact sums",
     {32, 48, 64, .transpose_b = true, .forward = true},
     CT_E4M3},
};

static const struct fault *planted;

static void multiply_twice(rig *r) {
    r->dtype = CT_BF16;
    gemm_case larger = planted->gemm;
    larger.m *= 2;
    try_gemm(r, planted->gemm, planted->operands, planted->operands);
    try_gemm(r, larger, planted->operands, planted->operands);
}

START_TEST(a_wrong_gemm_is_replaced) {
    const char *const settings[] = {"tuning_cache=cache", NULL};
    planted = &faults[_i];
    setenv("EMULATED_FAULT", planted->name, 1);
    conformance_subject unchecked = {.settings = (const char *[]){"self_check=false", NULL}};
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, emulator(), &unchecked.plugin));
    assert_fails(rig_run(&unchecked, false, multiply_twice), CT_FAILED, "out[");

    run_rig(emulator(), settings, false, multiply_twice);
    ck_assert_msg(count_in(messages, planted->warning) == 1, "%s", messages);

    /* A fault that has passed slows no later run. */
    unsetenv("EMULATED_FAULT");
    run_rig(emulator(), settings, false, multiply_twice);
    ck_assert_int_eq(count_in(messages, planted->warning), 1);

    /* That pass says nothing of another card. */
    setenv("EMULATED_FAULT", planted->name, 1);
    setenv("EMULATED_CAPABILITY", "89", 1);
    run_rig(emulator(), settings, false, multiply_twice);
    ck_assert_int_eq(count_in(messages, planted->warning), 2);
}
END_TEST

START_TEST(a_form_that_crashes_the_card_is_not_tried_again) {
    setenv("EMULATED_FAULT", "gemm:crash", 1);
    test_result run = train("");
    assert_exit(run, 1);
    assert_contains(run.err, "added in place crashed GPU 0 in its self-check");
    run = train("");
    assert_exit(run, 0);
    assert_contains(run.err, "it crashed an earlier run (delete ");
}
END_TEST

START_TEST(a_cache_that_cannot_be_written_costs_only_time) {
    planted = &faults[0];
    setenv("EMULATED_FAULT", planted->name, 1);
    test_write("file", "");
    run_rig(emulator(), (const char *[]){"tuning_cache=file/cache", NULL}, false, multiply_twice);
    assert_contains(messages, planted->warning);
}
END_TEST

START_TEST(verify_sees_a_wrong_device_against_the_cpu) {
    const char *verify = test_format(
        "ctrain verify -c $CASES/qwen2/run.ini --set run.device=%s --set train.global_batch=2 "
        "--set device.self_check=false",
        emulator());
    test_result run = test_shell("%s --against cpu", verify);
    assert_exit(run, 0);
    assert_contains(run.out, "on cuda agrees with one plain rank on cpu");
    setenv("EMULATED_FAULT", "gemm:in-place", 1);
    assert_exit(test_shell("%s", verify), 0);
    run = test_shell("%s --against cpu", verify);
    assert_exit(run, 1);
    assert_contains(run.err, "on cuda differs from one plain rank on cpu");
    run = test_shell("%s --against cpus", verify);
    assert_exit(run, 2);
    assert_contains(run.err, "--against: there is no device plugin \"cpus\"");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda self-check");
    TCase *tests = test_case(suite, "emulator");
    tcase_add_test(tests, a_wrong_kernel_stops_the_run_before_step_1);
    tcase_add_test(tests, a_kernel_is_checked_where_it_is_needed);
    tcase_add_loop_test(tests, an_optional_kernel_is_checked_at_its_first_use, 0,
                        CT_COUNT(optional_kernels));
    tcase_add_test(tests, a_kernel_is_checked_if_the_workload_has_it);
    tcase_add_loop_test(tests, a_wrong_gemm_is_replaced, 0, CT_COUNT(faults));
    tcase_add_test(tests, a_form_that_crashes_the_card_is_not_tried_again);
    tcase_add_test(tests, a_cache_that_cannot_be_written_costs_only_time);
    tcase_add_test(tests, verify_sees_a_wrong_device_against_the_cpu);
    return suite;
}
