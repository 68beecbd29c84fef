/* The cuda device's attention: on a GPU, where there is one, and on the emulator. */
#include "tests/device/cuda_rig.h"

static void check_bf16_attention(rig *r) {
    r->dtype = CT_BF16;
    r->layout = RIG_STRIDED;
    check_attention(r);
    check_attention_in_parts(r);
}

START_TEST(all_that_cudnn_accepts_conforms_on_a_gpu) {
    run_rig("cuda", (const char *[]){"attention=cudnn", "self_check=false", NULL}, _i,
            check_bf16_attention);
}
END_TEST

/* An H100 takes ragged graphs, and an RTX 4090 padded ones. */
START_TEST(all_that_cudnn_accepts_conforms_on_the_emulator) {
    setenv("EMULATED_CAPABILITY", _i ? "89" : "90", 1);
    setenv("EMULATED_SMALL", "1", 1); /* the rest then runs in smaller tiles */
    run_rig(emulator(), (const char *[]){"attention=cudnn", "self_check=false", NULL}, _i,
            check_bf16_attention);
}
END_TEST

/* ---- cuDNN against the built-in kernel, in the shapes that training has ---- */

typedef struct shape {
    int count, length, heads, kv_heads, head_size, window;
    bool ragged;        /* lengths are random, up to `length` */
    bool ring;          /* earlier keys and accumulating, in every other run of rows */
    bool deterministic; /* cuDNN then takes the heads or segments in parts, if they are large */
} shape;

/* A shape costs two plans of 1 to 3 s; where it is padded, two for each length of place. */
static const shape training_shapes[] = {
    {4, 2048, 9, 3, 64},
    {4, 1024, 12, 2, 128},
    {2, 2048, 8, 2, 128, .window = 500},
    {4, 512, 12, 2, 128, .ring = true},
    {20, 512, 12, 2, 128, .ragged = true},
    {6, 512, 8, 2, 128, .window = 100, .ragged = true},
    {4, 512, 12, 2, 128, .window = 1500, .ring = true},
    {4, 1024, 12, 2, 128, .deterministic = true},
    {12, 512, 12, 2, 128, .ragged = true, .deterministic = true},
};

static const shape more_shapes[] = {
    {2, 1024, 32, 32, 64},
    {1, 8192, 8, 2, 128},
    {2, 1000, 8, 2, 64},
    {5, 2048, 9, 3, 64, .ragged = true},
    {150, 128, 4, 4, 64, .ragged = true},
    {4, 192, 14, 2, 64, .ring = true},
    {10, 512, 12, 2, 128, .ragged = true, .ring = true},
    {2, 8192, 16, 4, 64, .deterministic = true},
    {2, 1024, 8, 4, 256},
    {6, 512, 4, 1, 256, .ragged = true},
};

static const shape small_shapes[] = {
    {2, 64, 4, 2, 16},
    {2, 64, 2, 2, 8, .window = 20},
    {2, 64, 4, 2, 16, .ring = true},
    {2, 64, 4, 2, 16, .window = 200, .ring = true},
    {9, 96, 4, 2, 16, .ragged = true},
    {12, 300, 2, 1, 16, .window = 50, .ragged = true},
    {5, 96, 2, 1, 16, .ragged = true, .ring = true},
    {2, 64, 4, 2, 16, .deterministic = true},
    {5, 96, 2, 1, 16, .ragged = true, .deterministic = true},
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
    run_rig(plugin, (const char *[]){"attention=builtin", "self_check=false", NULL}, false,
            attend_and_compare);
    run_rig(plugin, (const char *[]){"profile=true", "self_check=false", NULL}, s.deterministic,
            attend_and_compare);
    assert_contains(messages, "attention, cuDNN");
    if (s.head_size > 128 && strstr(messages, "docs/gpu-attention.md"))
        test_skip("this card has cuDNN's forward pass for such heads, but not its backward");
    if (s.deterministic && strstr(messages, "docs/gpu-attention.md"))
        test_skip("cuDNN's backward is not known to be deterministic on this card");
    ck_assert_msg(!strstr(messages, "built-in"), "%s", messages);
    assert_contains(messages, "attention backward, cuDNN");
}

START_TEST(cudnn_agrees_on_a_gpu) { compare_kernels("cuda", training_shapes[_i]); }
END_TEST

START_TEST(cudnn_agrees_on_more_shapes_on_a_gpu) { compare_kernels("cuda", more_shapes[_i]); }
END_TEST

START_TEST(cudnn_agrees_on_the_emulator) {
    setenv("EMULATED_CAPABILITY", _i % 2 ? "80" : "90", 1);
    compare_kernels(emulator(), small_shapes[_i / 2]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda attention");
    TCase *tests = test_case(suite, "gpu");
    tcase_add_loop_test(tests, cudnn_agrees_on_a_gpu, 0, CT_COUNT(training_shapes));

    tests = test_case(suite, "gpu-more");
    tcase_add_loop_test(tests, cudnn_agrees_on_more_shapes_on_a_gpu, 0, CT_COUNT(more_shapes));
    tcase_add_loop_test(tests, all_that_cudnn_accepts_conforms_on_a_gpu, 0, 2);

    tests = test_case(suite, "emulator");
    tcase_add_loop_test(tests, all_that_cudnn_accepts_conforms_on_the_emulator, 0, 2);
    tcase_add_loop_test(tests, cudnn_agrees_on_the_emulator, 0, 2 * CT_COUNT(small_shapes));
    return suite;
}
