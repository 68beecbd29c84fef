/* The cuda device: on a GPU, where there is one, and on the emulator in tests/cuda_emulator. */
#include "tests/device/cuda_rig.h"
#include "tests/support/training.h"

/* ---- The conformance suite, which device_test runs on a GPU ---- */

START_TEST(conforms_on_the_emulator) {
    /* The first four need the optional slot `call`, and the last a larger card. */
    static const char *const left_out[] = {"side streams advance by themselves",
                                           "events",
                                           "a failure on a side stream",
                                           "a failure on the compute stream",
                                           "more than 2^31 logits",
                                           NULL};
    test_conformance_except(&conformance_device[_i], CT_KIND_DEVICE, emulator(),
                            (const char *[]){"self_check=false", NULL}, left_out);
}
END_TEST

/* The second has frozen and packed weights, an adapter, and samples with unscored rows. The third
 * has the kernels for objectives and optimizers, and the last two those of the recent families. */
static const char *const trained_cases[] = {"qwen3/run.ini", "lora/run.ini --set adapter.base=nf4",
                                            "dpo/run.ini --set optimizer.plugin=muon",
                                            "gemma3/run.ini", "qwen3.5-moe/run.ini"};

START_TEST(a_model_trains_on_the_emulator) {
    for (int emulated = 0; emulated < 2; emulated++)
        assert_exit(test_shell("ctrain -c $CASES/%s --set run.device='%s' "
                               "--set run.output=%d --set train.steps=2 --set train.global_batch=2 "
                               "--set train.micro_batch=2 --set checkpoint.format=none %s",
                               trained_cases[_i], emulated ? emulator() : "cpu", emulated,
                               emulated ? "--set device.self_check=false" : ""),
                    0);
    char *figures = (char *)test_shell("for run in 0 1; do tail -n 1 $run/metrics.jsonl | "
                                       "grep -o '\"grad_norm\": [^,]*' | cut -d: -f2; done")
                        .out;
    double on_cpu = strtod(figures, &figures), on_emulator = strtod(figures, NULL);
    ck_assert_double_eq_tol(on_emulator / on_cpu, 1, 3e-5);
}
END_TEST

/* qwen3 has 3 blocks of 4 projections. */
START_TEST(fp8_quantises_and_scans_no_more_than_it_must) {
    enum {
        PROJECTIONS = 12,
        BLOCKS = 3,
        MICRO_BATCHES = 2,
        STEPS = 2,
        PASSES = MICRO_BATCHES * STEPS
    };
    setenv("EMULATED_LOG", "log", 1);
    assert_exit(
        test_ctrain(
            "train", "qwen3",
            test_format("run.device=%s device.self_check=false run.precision=fp8 train.steps=2 "
                        "train.global_batch=2 train.micro_batch=1 checkpoint.format=none",
                        emulator())),
        0);
    /* Each weight once a step; each input and each gradient once. */
    ck_assert_int_eq(lines_in("log", "ct_quantize_args"), PROJECTIONS * (STEPS + 2 * PASSES));
    /* The weights, attention's output, and v's gradient. Only that kernel takes a matrix and a
     * float *. */
    ck_assert_int_eq(lines_in("log", "v9ct_matrixPfE$"), PROJECTIONS * STEPS + 2 * BLOCKS * PASSES);
    /* Of a projection's three GEMMs, only the forward one has fast sums. */
    ck_assert_int_eq(lines_in("log", "gemm fp8"), 3 * PROJECTIONS * PASSES);
    ck_assert_int_eq(lines_in("log", "gemm fp8.*fast"), PROJECTIONS * PASSES);
}
END_TEST

/* ---- A vocabulary that 8 does not divide: the head's three GEMMs ---- */

static void multiply_like_a_head(rig *r) {
    enum { ROWS = 16, HIDDEN = 24, VOCABULARY = 1027 };
    r->dtype = CT_BF16;
    r->layout = RIG_STRIDED;
    try_gemm(r, (gemm_case){ROWS, VOCABULARY, HIDDEN, .transpose_b = true}, CT_BF16, CT_BF16);
    try_gemm(r,
             (gemm_case){VOCABULARY, HIDDEN, ROWS, .transpose_a = true, .wide = true,
                         .addend = ADD_TO_OUT},
             CT_BF16, CT_BF16);
    /* Whole numbers, so that rounding the last terms by themselves changes nothing. */
    rig_next(r, "the input's gradient");
    tensor *a = rig_tensor(r, ROWS, VOCABULARY, CT_BF16, 0),
           *out = rig_tensor(r, ROWS, HIDDEN, CT_BF16, NAN);
    tensor *b = rig_tensor(r, VOCABULARY, HIDDEN, CT_BF16, 0);
    for (int64_t i = 0; i < count_of(a); i++)
        a->values[i] = (double)(rig_below(r, 3) - 1);
    for (int64_t i = 0; i < count_of(b); i++)
        b->values[i] = (double)(rig_below(r, 3) - 1);
    rig_upload(r, a);
    rig_upload(r, b);
    RIG_KERNEL(r, gemm, ct_gemm_args, .a = a->matrix, .b = b->matrix, .out = out->matrix,
               .scale = 0.5F);
    double *expected = rig_doubles(r, count_of(out));
    for (int i = 0; i < ROWS * HIDDEN; i++)
        for (int k = 0; k < VOCABULARY; k++)
            expected[i] +=
                0.5 * a->values[i / HIDDEN * VOCABULARY + k] * b->values[k * HIDDEN + i % HIDDEN];
    rig_expect_within(r, "out", out, expected, 0);
}

START_TEST(an_odd_vocabulary_is_split) {
    setenv("EMULATED_LOG", "log", 1);
    run_rig(emulator(), (const char *[]){"self_check=false", NULL}, false, multiply_like_a_head);
    ck_assert_int_eq(lines_in("log", "^gemm.* 1027"), 0);
    ck_assert_int_eq(lines_in("log", "^gemm.* 1024"), 3);
}
END_TEST

START_TEST(an_odd_vocabulary_on_a_gpu) {
    run_rig("cuda", (const char *[]){"self_check=false", NULL}, false, multiply_like_a_head);
}
END_TEST

/* ---- The embedding's gradient, over more rows than are sorted at once ---- */

static void add_many_rows(rig *r) {
    enum { ROWS = 16384 + 300, ENTRIES = 7, WIDTH = 4 };
    r->dtype = CT_F32;
    r->layout = RIG_STRIDED;
    rig_next(r, "two slabs");
    tensor *table = rig_tensor(r, ENTRIES, WIDTH, CT_F32, 0),
           *x = rig_tensor(r, ROWS, WIDTH, CT_F32, 0);
    tensor *tokens = rig_vector(r, ROWS, CT_I32, 0);
    double *expected = rig_doubles(r, count_of(table));
    for (int64_t row = 0; row < ROWS; row++) {
        int64_t token = rig_below(r, ENTRIES);
        tokens->values[row] = (double)token;
        for (int i = 0; i < WIDTH; i++)
            expected[token * WIDTH + i] += x->values[row * WIDTH + i] = (double)rig_below(r, 5);
    }
    rig_upload(r, x);
    rig_upload(r, tokens);
    RIG_KERNEL(r, embed_backward, ct_embed_args, .table = table->matrix, .x = x->matrix,
               .tokens = tokens->matrix.data, .frozen_token = -1, .scale = 1);
    rig_expect_within(r, "the table's gradient", table, expected, 0);
}

START_TEST(an_embeddings_rows_are_sorted_in_slabs) {
    run_rig(_i ? "cuda" : emulator(), (const char *[]){"self_check=false", NULL}, false,
            add_many_rows);
}
END_TEST

/* ---- What cuBLASLt's manual does not list goes to the plain kernel ---- */

static const struct unlisted {
    gemm_case gemm;
    ct_dtype a, b;
    const char *capability;
    int library_calls;
} unlisted[] = {
    {{32, 48, 64, .transpose_b = true}, CT_E4M3, CT_E5M2, "89", 1},
    {{32, 48, 64, .transpose_b = true}, CT_E5M2, CT_E5M2, "90", 0},
    {{32, 48, 64, .transpose_b = true}, CT_E4M3, CT_E4M3, "80", 0},
    {{32, 48, 64, .transpose_b = true}, CT_E4M3, CT_BF16, "90", 0},
    {{32, 48, 64}, CT_E4M3, CT_E4M3, "90", 0},
    {{32, 48, 64, .transpose_a = true, .transpose_b = true}, CT_E4M3, CT_E4M3, "90", 0},
    {{32, 48, 72, .transpose_b = true}, CT_E4M3, CT_E4M3, "90", 0},
};
static const struct unlisted *asked;

static void multiply_as_asked(rig *r) {
    r->dtype = CT_BF16;
    try_gemm(r, asked->gemm, asked->a, asked->b);
}

START_TEST(the_emulator_refuses_what_the_manual_does) {
    asked = &unlisted[_i];
    setenv("EMULATED_LOG", "log", 1);
    setenv("EMULATED_CAPABILITY", asked->capability, 1);
    run_rig(emulator(), (const char *[]){"self_check=false", NULL}, false, multiply_as_asked);
    ck_assert_int_eq(lines_in("log", "^gemm"), asked->library_calls);
}
END_TEST

/* Their scale has no finite reciprocal. */
static void quantize_tiny_values(rig *r) {
    const double expected[] = {448, -224, 0, 7};
    tensor *x = rig_vector(r, 4, CT_F32, 0), *out = rig_vector(r, 4, CT_E4M3, NAN);
    for (int i = 0; i < 4; i++)
        x->values[i] = ldexp(expected[i], -132);
    rig_upload(r, x);
    RIG_KERNEL(r, quantize, ct_quantize_args, .x = x->matrix, .out = out->matrix,
               .scale = rig_vector(r, 1, CT_F32, NAN)->matrix.data);
    rig_expect_within(r, "out", out, expected, 0);
}

START_TEST(tiny_values_are_quantized) { run_rig(emulator(), NULL, false, quantize_tiny_values); }
END_TEST

/* ---- Tuning ---- */

/* Adds a product often enough to try every algorithm; all sums are exact. */
static void accumulate_often(rig *r) {
    enum { SIZE = 1024, TIMES = 26 };
    tensor *a = rig_tensor(r, SIZE, SIZE, CT_BF16, 0), *b = rig_tensor(r, SIZE, SIZE, CT_BF16, 0);
    tensor *out = rig_tensor(r, SIZE, SIZE, CT_F32, 0);
    for (int i = 0; i < SIZE * SIZE; i++) {
        a->values[i] = i / SIZE == i % SIZE;
        b->values[i] = i % 7;
        out->values[i] = TIMES * (i % 7);
    }
    rig_upload(r, a);
    rig_upload(r, b);
    for (int i = 0; i < TIMES; i++) {
        RIG_KERNEL(r, gemm, ct_gemm_args, .a = a->matrix, .b = b->matrix, .out = out->matrix,
                   .addend = out->matrix, .scale = 1);
        RIG_DO(r, ct_stream_finish(r->stream));
    }
    rig_expect_within(r, "the sum", out, out->values, 0);
}

static void tune(const char *plugin) {
    const char *const settings[] = {"tuning_cache=new/folder", "self_check=false", NULL};
    run_rig(plugin, settings, true, accumulate_often);
    assert_exit(test_shell("test ! -e new"), 0);
    for (int run = 0; run < 2; run++) {
        run_rig(plugin, settings, false, accumulate_often);
        ck_assert_str_eq(test_shell("cat new/folder/gemm-v2-*.txt | grep -c 1024").out, "1\n");
        assert_exit(test_shell("printf 'damaged\\n 9\\nx y' >> new/folder/gemm-v2-*.txt"), 0);
    }
}

START_TEST(tuning_keeps_sums_and_is_remembered_on_a_gpu) { tune("cuda"); }
END_TEST

START_TEST(tuning_keeps_sums_and_is_remembered) { tune(emulator()); }
END_TEST

/* ---- Choosing a card ---- */

static const struct {
    const char *cards, *variable;
    int rank, ranks;
    bool share;
    ct_status status;
    const char *text; /* in the description, or the message */
} choices[] = {
    {"8", NULL, 5, 8, false, CT_OK, "number 5"},
    {"2", NULL, 3, 4, true, CT_OK, "number 1"},
    {"1", "SLURM_STEP_NUM_TASKS", 3, 4, false, CT_OK, "number 0"},
    {"1", "CUDA_VISIBLE_DEVICES", 3, 4, false, CT_OK, "number 0"},
    {"1", NULL, 0, 2, false, CT_INVALID, "2 ranks are on a host with 1 GPU (use fewer"},
    {"2", "CUDA_VISIBLE_DEVICES", 0, 4, false, CT_INVALID, "run.share_gpu"},
    {"0", NULL, 0, 1, false, CT_NOT_FOUND, "no GPU"},
};

static ct_status open_card(const char *name, ct_device_setup setup, const char **description) {
    const ct_plugin *plugin;
    ct_options *options;
    ct_device *device;
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, name, &plugin));
    assert_ok(ct_options_create(plugin->options, NULL, &options));
    ct_status status = ct_device_open(plugin, options, &setup, &device);
    *description = test_format("%s", device ? ct_device_describe(device)->description : ct_error());
    ck_assert(!device || ct_device_describe(device)->peak_flops == 989.5e12);
    ct_device_close(device);
    ct_options_destroy(options);
    return status;
}

START_TEST(a_rank_gets_its_card) {
    unsetenv("SLURM_STEP_NUM_TASKS");
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("EMULATED_GPUS", choices[_i].cards, 1);
    if (choices[_i].variable)
        setenv(choices[_i].variable, "4", 1);
    ct_device_setup setup = {sizeof setup, choices[_i].rank, choices[_i].ranks, choices[_i].share};
    const char *text;
    ct_messages_to((ct_message_sink){keep_message});
    ck_assert_int_eq(open_card(emulator(), setup, &text), choices[_i].status);
    assert_contains(text, choices[_i].text);
    bool sees_only_its_own = choices[_i].variable && choices[_i].status == CT_OK;
    ck_assert(sees_only_its_own == (strstr(messages, "--gpus-per-node") != NULL));
}
END_TEST

START_TEST(no_card_is_not_found) {
    const char *text;
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    ck_assert_int_eq(open_card("cuda", (ct_device_setup){sizeof(ct_device_setup), 0, 1}, &text),
                     CT_NOT_FOUND);
    ck_assert_msg(strstr(text, "no NVIDIA driver") || strstr(text, "no GPU"), "%s", text);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda");
    int cases = test_case_count(conformance_device);
    TCase *tests = test_case(suite, "gpu");
    tcase_add_test(tests, an_odd_vocabulary_on_a_gpu);
    tcase_add_loop_test(tests, an_embeddings_rows_are_sorted_in_slabs, 1, 2);
    tcase_add_test(tests, no_card_is_not_found);
    tcase_add_test(tests, tuning_keeps_sums_and_is_remembered_on_a_gpu);

    tests = test_case(suite, "emulator");
    tcase_add_loop_test(tests, conforms_on_the_emulator, 0, cases);
    tcase_add_loop_test(tests, a_model_trains_on_the_emulator, 0, CT_COUNT(trained_cases));
    tcase_add_test(tests, fp8_quantises_and_scans_no_more_than_it_must);
    tcase_add_test(tests, an_odd_vocabulary_is_split);
    tcase_add_loop_test(tests, the_emulator_refuses_what_the_manual_does, 0, CT_COUNT(unlisted));
    tcase_add_loop_test(tests, an_embeddings_rows_are_sorted_in_slabs, 0, 1);
    tcase_add_test(tests, tiny_values_are_quantized);
    tcase_add_test(tests, tuning_keeps_sums_and_is_remembered);
    tcase_add_loop_test(tests, a_rank_gets_its_card, 0, CT_COUNT(choices));
    return suite;
}
