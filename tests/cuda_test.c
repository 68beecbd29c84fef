/* The cuda device: on a GPU, where there is one, and on the emulator in tests/cuda_emulator. */
#include "conformance/device_rig.h"
#include "core/message.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *messages = "";

static void keep_message(bool warning, const char *text) {
    messages = test_format("%s%s%s\n", messages, warning ? "warning: " : "", text);
}

static const char *emulator(void) { return test_built("tests/cuda_emulator/cuda.so"); }

static void run_rig(const char *plugin, const char *const *settings, bool deterministic,
                    rig_check body) {
    conformance_subject subject = {.path = plugin, .settings = settings};
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, plugin, &subject.plugin));
    ct_messages_to((ct_message_sink){keep_message});
    ct_status status = rig_run(&subject, deterministic, body);
    if (status == CT_NOT_FOUND)
        test_skip(ct_error());
    ck_assert_msg(status == CT_OK, "%s", ct_error());
}

/* ---- The conformance suite, which device_test runs on a GPU ---- */

START_TEST(conforms_on_the_emulator) {
    test_conformance(&conformance_device[_i], CT_KIND_DEVICE, emulator(), NULL, NULL);
}
END_TEST

static void check_bf16_attention(rig *r) {
    r->dtype = CT_BF16;
    r->layout = RIG_STRIDED;
    check_attention(r);
    check_attention_in_parts(r);
}

START_TEST(all_that_cudnn_accepts_conforms_on_a_gpu) {
    run_rig("cuda", (const char *[]){"attention=cudnn", NULL}, _i, check_bf16_attention);
}
END_TEST

START_TEST(all_that_cudnn_accepts_conforms_on_the_emulator) {
    setenv("EMULATED_SMALL", "1", 1); /* the rest then runs in smaller tiles */
    run_rig(emulator(), (const char *[]){"attention=cudnn", NULL}, true, check_bf16_attention);
}
END_TEST

START_TEST(a_model_trains_on_the_emulator) {
    for (int emulated = 0; emulated < 2; emulated++)
        assert_exit(test_shell("ctrain -c $CASES/qwen3/run.ini --set run.device='%s' "
                               "--set run.output=%d --set train.steps=2 --set train.global_batch=2 "
                               "--set train.micro_batch=2 --set checkpoint.format=none",
                               emulated ? emulator() : "cpu", emulated),
                    0);
    char *figures = (char *)test_shell("for run in 0 1; do tail -n 1 $run/metrics.jsonl | "
                                       "grep -o '\"grad_norm\": [^,]*' | cut -d: -f2; done")
                        .out;
    double on_cpu = strtod(figures, &figures), on_emulator = strtod(figures, NULL);
    ck_assert_double_eq_tol(on_emulator / on_cpu, 1, 3e-5);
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

/* ---- cuDNN against the built-in kernel, in the shapes that training has ---- */

typedef struct shape {
    int count, length, heads, kv_heads, head_size, window;
    bool ragged;        /* lengths are random, up to `length` */
    bool ring;          /* unmasked and accumulating, in every other run of rows */
    bool deterministic; /* cuDNN then takes the heads or segments in parts, if they are large */
} shape;

static const shape training_shapes[] = {
    {4, 2048, 9, 3, 64},
    {2, 1024, 32, 32, 64},
    {4, 1024, 12, 2, 128},
    {1, 8192, 8, 2, 128},
    {2, 2048, 8, 2, 128, .window = 500},
    {2, 1000, 8, 2, 64},
    {4, 512, 12, 2, 128, .ring = true},
    {5, 2048, 9, 3, 64, .ragged = true},
    {20, 512, 12, 2, 128, .ragged = true},
    {150, 128, 4, 4, 64, .ragged = true},
    {4, 1024, 12, 2, 128, .deterministic = true},
    {2, 8192, 16, 4, 64, .deterministic = true},
};

static const shape small_shapes[] = {
    {2, 64, 4, 2, 16},
    {2, 64, 2, 2, 8, .window = 20},
    {2, 64, 4, 2, 16, .ring = true},
    {9, 96, 4, 2, 16, .ragged = true},
    {2, 64, 4, 2, 16, .deterministic = true},
};

static struct {
    shape shape;
    double *expected[3]; /* out, log_sum_exp, and the gradient; from the first run */
} comparison;

static ct_segment *make_segments(rig *r, shape s, int *rows) {
    ct_segment *segments = ct_allocate(s.count, sizeof *segments);
    *rows = 0;
    for (int i = 0; i < s.count; i++) {
        int length = s.ragged && i ? 1 + (int)rig_below(r, s.length) : s.length;
        segments[i] = (ct_segment){*rows, length, 0, *rows, length, 0};
        if (s.ring)
            segments[i] = (ct_segment){*rows + length, length, 3 * length, *rows, length, 0};
        *rows += s.ring ? 2 * length : length;
    }
    *rows += 5; /* inert */
    return segments;
}

static void compare(rig *r, int which, const char *name, const tensor *t) {
    const double *found = rig_read(r, t);
    double *expected = comparison.expected[which], error = 0, size = 0;
    if (!expected) {
        expected = comparison.expected[which] = ct_allocate(count_of(t), sizeof *expected);
        memcpy(expected, found, count_of(t) * sizeof *expected);
        return;
    }
    for (int64_t i = 0; i < count_of(t); i++) {
        error += found[i] == expected[i] ? 0 : pow(found[i] - expected[i], 2);
        size += isfinite(expected[i]) ? pow(expected[i], 2) : 0;
    }
    RIG_REQUIRE(r, sqrt(error / size) < 1e-2, "%s differs by %.1e of its norm", name,
                sqrt(error / size));
    free(expected);
}

static void slice(const tensor *packed, shape s, ct_matrix *q, ct_matrix *k, ct_matrix *v) {
    int64_t queries = s.heads * s.head_size, keys = s.kv_heads * s.head_size;
    *q = ct_matrix_columns(packed->matrix, 0, queries);
    *k = ct_matrix_columns(packed->matrix, queries, keys);
    *v = ct_matrix_columns(packed->matrix, queries + keys, keys);
}

static void attend_and_compare(rig *r) {
    shape s = comparison.shape;
    int rows, width = s.heads * s.head_size, packed = width + 2 * s.kv_heads * s.head_size;
    CT_SCOPED ct_segment *segments = make_segments(r, s, &rows);
    RIG_DO(r, ct_device_prepare(r->device,
                                CT_ARGS(ct_workload, CT_BF16, rows, s.length, width, s.heads,
                                        s.kv_heads, s.head_size, s.ring, s.deterministic)));
    ct_dtype result = s.ring ? CT_F32 : CT_BF16;
    tensor *out = rig_tensor(r, rows, width, result, s.ring ? 0.1 : NAN);
    tensor *statistics = rig_vector(r, rows * s.heads, CT_F32, s.ring ? 5 : NAN);
    tensor *gradient = rig_tensor(r, rows, packed, result, s.ring ? 0.01 : NAN);
    ct_attention_args args = {
        sizeof args, .out = out->matrix, .log_sum_exp = statistics->matrix.data, segments, s.count,
        s.head_size, s.window,           1 / sqrtf((float)s.head_size),          s.ring};
    slice(rig_tensor(r, rows, packed, CT_BF16, 2), s, &args.q, &args.k, &args.v);
    RIG_DO(r, ct_attention(r->stream, &args));
    compare(r, 0, "out", out);
    compare(r, 1, "log_sum_exp", statistics);

    if (s.ring)
        args.out = rig_tensor(r, rows, width, CT_BF16, 0.1)->matrix;
    args.d_out = rig_tensor(r, rows, width, CT_BF16, 1)->matrix;
    slice(gradient, s, &args.d_q, &args.d_k, &args.d_v);
    RIG_DO(r, ct_attention_backward(r->stream, &args));
    compare(r, 2, "the gradient", gradient);
}

static void compare_kernels(const char *plugin, shape s) {
    comparison.shape = s;
    run_rig(plugin, (const char *[]){"attention=builtin", NULL}, false, attend_and_compare);
    run_rig(plugin, (const char *[]){"profile=true", NULL}, s.deterministic, attend_and_compare);
    if (strstr(messages, "docs/gpu.md") || !strstr(messages, "cuDNN"))
        test_skip("cuDNN is not used for this shape, on this card or in this build");
    ck_assert_msg(!strstr(messages, "built-in"), "%s", messages);
    assert_contains(messages, "attention backward, cuDNN");
}

START_TEST(cudnn_agrees_on_a_gpu) { compare_kernels("cuda", training_shapes[_i]); }
END_TEST

START_TEST(cudnn_agrees_on_the_emulator) { compare_kernels(emulator(), small_shapes[_i]); }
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
    const char *const settings[] = {"tuning_cache=new/folder", NULL};
    run_rig(plugin, settings, true, accumulate_often);
    assert_exit(test_shell("test ! -e new"), 0);
    for (int run = 0; run < 2; run++) {
        run_rig(plugin, settings, false, accumulate_often);
        ck_assert_str_eq(test_shell("cat new/folder/gemm-v1-*.txt | grep -c 1024").out, "1\n");
        assert_exit(test_shell("printf 'damaged\\n 9\\nx y' >> new/folder/gemm-v1-*.txt"), 0);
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
    ck_assert_int_eq(open_card(emulator(), setup, &text), choices[_i].status);
    assert_contains(text, choices[_i].text);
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
    tcase_add_test(tests, no_card_is_not_found);
    tcase_add_loop_test(tests, cudnn_agrees_on_a_gpu, 0, CT_COUNT(training_shapes));
    tcase_add_test(tests, tuning_keeps_sums_and_is_remembered_on_a_gpu);

    /* What device.attention = cudnn adds to auto. */
    tcase_add_loop_test(test_case(suite, "gpu-cudnn"), all_that_cudnn_accepts_conforms_on_a_gpu, 0,
                        2);

    tests = test_case(suite, "emulator");
    tcase_add_loop_test(tests, conforms_on_the_emulator, 0, cases);
    tcase_add_test(tests, all_that_cudnn_accepts_conforms_on_the_emulator);
    tcase_add_test(tests, a_model_trains_on_the_emulator);
    tcase_add_test(tests, tiny_values_are_quantized);
    tcase_add_loop_test(tests, cudnn_agrees_on_the_emulator, 0, CT_COUNT(small_shapes));
    tcase_add_test(tests, tuning_keeps_sums_and_is_remembered);
    tcase_add_loop_test(tests, a_rank_gets_its_card, 0, CT_COUNT(choices));
    return suite;
}
