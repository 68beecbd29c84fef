/* The cuda device's own GEMMs, which end in RoPE or SwiGLU: on a GPU, and on the emulator. */
#include "tests/device/cuda_rig.h"
#include "tests/support/training.h"

static const char *const always[] = {"fusion=always", "self_check=false", NULL};

/* Each line of the emulator's log for a launch of one. */
#define FUSED "^kernel .*7Product"

static void in_bf16(rig *r) {
    r->dtype = CT_BF16;
    r->layout = RIG_STRIDED;
}

static void check_every_form(rig *r) {
    in_bf16(r);
    check_epilogues(r);
}

START_TEST(every_form_conforms) {
    setenv("EMULATED_LOG", "log", 1);
    run_rig(emulator(), always, false, check_every_form);
    /* Two shapes in eight forms, and on a third SwiGLU's two bf16 forms without a bias. */
    ck_assert_int_eq(lines_in("log", FUSED), 2 * 8 + 2);
}
END_TEST

START_TEST(every_form_conforms_on_a_gpu) { run_rig("cuda", always, false, check_every_form); }
END_TEST

static epilogue_case asked;

static void check_asked(rig *r) {
    in_bf16(r);
    try_epilogue(r, asked);
}

/* More tiles than the card has places, and more slices than the ring has stages. */
START_TEST(a_block_takes_many_tiles) {
    asked = (epilogue_case){(ct_epilogue_kind)_i, 264, 512, 200, 256, .extras = true};
    run_rig(emulator(), always, false, check_asked);
}
END_TEST

START_TEST(a_block_takes_many_tiles_on_a_gpu) {
    asked = (epilogue_case){(ct_epilogue_kind)_i, 2600, 2304, 200, 256, .extras = true};
    run_rig("cuda", always, false, check_asked);
}
END_TEST

static const struct {
    const char *capability, *settings[2];
    int64_t rows;
    bool fp8;
    int launches;
} choices[] = {
    {"90", {"fusion=auto"}, 256, false, 1},
    {"90", {"fusion=auto"}, 128, false, 0},
    {"90", {NULL}, 256, false, 0},
    {"80", {"fusion=always"}, 256, false, 0},
    {"100", {"fusion=always"}, 256, false, 0},
    {"90", {"fusion=auto", "fast_fp8=true"}, 256, true, 1},
    {"90", {"fusion=auto", "fast_fp8=false"}, 256, true, 0},
};

START_TEST(only_hopper_fuses_and_only_what_fills_it) {
    setenv("EMULATED_LOG", "log", 1);
    setenv("EMULATED_CAPABILITY", choices[_i].capability, 1);
    asked = (epilogue_case){CT_THEN_SWIGLU, choices[_i].rows, 128, 32, .fp8 = choices[_i].fp8};
    const char *const *settings = choices[_i].settings;
    run_rig(emulator(), (const char *[]){"self_check=false", settings[0], settings[1], NULL}, false,
            check_asked);
    ck_assert_int_eq(lines_in("log", FUSED), choices[_i].launches);
}
END_TEST

START_TEST(a_wrong_one_gives_way_to_separate_kernels) {
    setenv("EMULATED_FAULT", "kernel:14SwigluBackward", 1);
    ct_messages_to((ct_message_sink){keep_message});
    asked = (epilogue_case){CT_THEN_SWIGLU_BACKWARD, 16, 16, 16};
    run_rig(emulator(), (const char *[]){"fusion=always", "tuning_cache=.", NULL}, false,
            check_asked);
    assert_contains(messages, "the GEMM with swiglu backward in bf16 fails its self-check");
}
END_TEST

static const char *train(const char *settings) {
    assert_exit(test_shell("rm -rf out log"), 0);
    assert_exit(test_ctrain("train", "qwen2",
                            test_format("run.device=%s device.self_check=false run.precision=bf16 "
                                        "run.output=out model.weights= model.num_hidden_layers=1 "
                                        "model.config=$CASES/qwen2/model model.head_dim=16 "
                                        "model.intermediate_size=96 train.steps=1 "
                                        "train.global_batch=2 train.micro_batch=2 "
                                        "checkpoint.format=none %s",
                                        emulator(), settings)),
                0);
    return test_shell("grep -o '\"grad_norm\": [^,]*' out/metrics.jsonl | cut -d: -f2").out;
}

START_TEST(a_model_trains_through_them) {
    setenv("EMULATED_LOG", "log", 1);
    const char *apart = train("device.fusion=never"), *fused = train("device.fusion=always");
    ck_assert_int_eq(lines_in("log", FUSED), 3);
    ck_assert_double_eq_tol(strtod(fused, NULL) / strtod(apart, NULL), 1, 1e-3);
    ck_assert_str_eq(train("device.fusion=always train.recompute=selective"), fused);
    ck_assert_int_eq(lines_in("log", "^kernel PFv14ct_swiglu_argsE"), 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda fusion");
    TCase *tests = test_case(suite, "gpu");
    tcase_add_test(tests, every_form_conforms_on_a_gpu);
    tcase_add_loop_test(tests, a_block_takes_many_tiles_on_a_gpu, 0, 3);

    tests = test_case(suite, "emulator");
    tcase_add_test(tests, every_form_conforms);
    tcase_add_loop_test(tests, a_block_takes_many_tiles, 0, 3);
    tcase_add_loop_test(tests, only_hopper_fuses_and_only_what_fills_it, 0, CT_COUNT(choices));
    tcase_add_test(tests, a_wrong_one_gives_way_to_separate_kernels);
    tcase_add_test(tests, a_model_trains_through_them);
    return suite;
}
