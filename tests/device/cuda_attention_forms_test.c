/* Which form of cuDNN's attention the cuda device takes on each card and version, and what it does
 * when one is wrong. The emulator has the real library's known bugs, and more can be planted. */
#include "conformance/device_attention.h"
#include "tests/device/cuda_rig.h"

/* clang-format off */
static const attention_case
    batch = {"a batch", 128, 128, 2, 1, 16, 0, 1, {SELF(0, 128)}},
    odd_batch = {"an odd batch", 100, 100, 2, 1, 16, 0, 1, {SELF(0, 100)}},
    packed = {"packed", 128, 128, 2, 1, 16, 0, 2, {SELF(0, 70), SELF(75, 50)}},
    windowed = {"windowed", 128, 128, 1, 1, 16, 20, 2, {SELF(0, 70), SELF(75, 50)}},
    half_tile = {"a half tile", 64, 64, 2, 1, 16, 0, 1, {{0, 64, 64, 0, 64, 0}}, .low_scores = true},
    unequal = {"unequal", 70, 100, 1, 1, 16, 0, 1, {{0, 70, 100, 0, 100, 0}}},
    bottom_right = {"bottom right", 70, 100, 1, 1, 16, 0, 1, {{0, 70, 30, 0, 100, 0}}},
    cut = {"cut", 100, 100, 1, 1, 16, 120, 1, {{0, 100, 100, 0, 100, 0}}},
    wide = {"wide heads", 64, 64, 1, 1, 256, 0, 1, {SELF(0, 64)}},
    brief = {"brief", 32, 32, 1, 1, 16, 0, 1, {SELF(0, 32)}},
    mixed = {"mixed", 1024, 1024, 1, 1, 8, 0, 6,
             {SELF(0, 9), SELF(9, 300), SELF(309, 140), SELF(449, 100), SELF(549, 90), SELF(639, 200)}};
/* clang-format on */

static const attention_case *problem;

static void solve(rig *r) {
    r->dtype = CT_BF16;
    try_attention(r, problem, (attention_calls){.forward = true, .backward = true});
}

/* Returns the graphs that ran, one a line. The results have been held against the oracle. */
static const char *graphs_run(const attention_case *c, bool deterministic, const char *setting) {
    problem = c;
    messages = "";
    test_write("log", "");
    setenv("EMULATED_LOG", "log", 1);
    run_rig(emulator(), (const char *[]){"tuning_cache=cache", setting, NULL}, deterministic,
            solve);
    return test_shell("sed -n 's/^cudnn //p' log").out;
}

#define BOTH(layout, places) layout " forward " places "\n" layout " backward " places "\n"

static const struct {
    const attention_case *problem;
    const char *capability, *version, *graphs;
    bool deterministic;
} routes[] = {
    {&batch, "80", "91900", BOTH("dense", "1 x 128")},
    {&odd_batch, "90", "91900", BOTH("dense", "1 x 100")},
    {&odd_batch, "80", "91500", "dense forward 1 x 100\npadded backward 1 x 128\n"},
    {&half_tile, "90", "91900", "dense forward 1 x 64\nragged backward 8 x 128\n"},
    {&half_tile, "90", "92600", BOTH("dense", "1 x 64")},
    {&packed, "90", "91400", BOTH("ragged", "8 x 128")},
    {&packed, "80", "91900",
     "padded forward 1 x 128\npadded forward 1 x 128\n"
     "padded backward 1 x 128\npadded backward 1 x 128\n"},
    {&windowed, "90", "91900", BOTH("ragged", "8 x 128")},
    {&unequal, "86", "91400", BOTH("padded", "1 x 128")},
    {&unequal, "90", "91900", "ragged forward 8 x 128\npadded backward 1 x 128\n", true},
    {&bottom_right, "90", "91900", BOTH("padded", "1 x 128")},
    {&cut, "89", "91900", BOTH("padded", "1 x 128")},
    {&wide, "90", "91900", BOTH("dense", "1 x 64")},
    {&wide, "89", "91900", "dense forward 1 x 64\n"},
    {&batch, "100", "91900", "dense forward 1 x 128\n", true},
    {&brief, "90", "91900", ""},
    {&mixed, "89", "91900",
     "padded forward 1 x 512\npadded forward 2 x 256\npadded forward 4 x 128\n"
     "padded backward 1 x 512\npadded backward 2 x 256\npadded backward 4 x 128\n"},
};

START_TEST(a_job_takes_the_fastest_form_that_has_no_known_bug) {
    setenv("EMULATED_CAPABILITY", routes[_i].capability, 1);
    setenv("EMULATED_CUDNN", routes[_i].version, 1);
    ck_assert_str_eq(graphs_run(routes[_i].problem, routes[_i].deterministic, "self_check=false"),
                     routes[_i].graphs);
}
END_TEST

START_TEST(a_form_without_an_engine_is_passed_over) {
    setenv("EMULATED_FAULT", "cudnn:no-ragged-engine", 1);
    ck_assert_str_eq(graphs_run(&unequal, false, "self_check=false"), BOTH("padded", "1 x 128"));
    ck_assert_str_eq(messages, "");
}
END_TEST

START_TEST(long_segments_on_the_builtin_kernel_get_a_warning) {
    setenv("EMULATED_FAULT", "cudnn:no-padded-engine", 1);
    ck_assert_str_eq(graphs_run(&mixed, false, "self_check=false"), "");
    assert_contains(messages, "ten times slower than cuDNN or worse: cuDNN cannot plan 1 padded");
}
END_TEST

static const struct {
    const char *fault;
    const attention_case *problem;
    const char *form, *replacement, *graphs; /* the last: those of the calls, not the checks */
} faults[] = {
    {"cudnn:dense-backward", &odd_batch,
     "cuDNN's dense attention backward (causal, grouped heads of 16, partial last tile) fails",
     "so its ragged form runs", "dense forward 1 x 100\nragged backward 8 x 128\n"},
    {"cudnn:ragged-forward", &unequal, "cuDNN's ragged attention forward (unmasked, heads of 16)",
     "so its padded form runs", "padded forward 1 x 128\nragged backward 8 x 128\n"},
    {"cudnn:padded-backward", &cut, "cuDNN's padded attention backward (cut by a window, heads",
     "so the built-in kernel runs", "padded forward 1 x 128\n"},
    {"cudnn:forward", &bottom_right, "cuDNN's padded attention forward (shifted causal, heads",
     "so the built-in kernel runs", "padded backward 1 x 128\n"},
};

START_TEST(a_wrong_form_is_replaced) {
    setenv("EMULATED_FAULT", faults[_i].fault, 1);
    const char *graphs = graphs_run(faults[_i].problem, false, NULL);
    assert_contains(messages, faults[_i].form);
    assert_contains(messages, faults[_i].replacement);
    ck_assert_msg(count_in(messages, "warning") == 1, "%s", messages);
    char *rest, *expected = (char *)test_format("%s", faults[_i].graphs);
    for (char *line = strtok_r(expected, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        assert_contains(graphs, line);
}
END_TEST

static void solve_in_parts(rig *r) {
    r->dtype = CT_BF16;
    try_attention(r, problem, (attention_calls){.forward = true, .backward = true, .parts = 1});
}

START_TEST(an_accumulating_form_has_its_own_verdict) {
    setenv("EMULATED_FAULT", "cudnn:ragged-backward", 1);
    problem = &windowed;
    run_rig(emulator(), (const char *[]){"tuning_cache=cache", NULL}, false, solve_in_parts);
    assert_contains(messages, "backward (causal, windowed, heads of 16, accumulating) fails");
    ck_assert_msg(count_in(messages, "warning") == 1, "%s", messages);
}
END_TEST

/* Fine-tuning on an A100. A check has two problems, each of two runs. */
START_TEST(right_forms_pass_in_silence) {
    static const attention_case c = {"", 128, 128, 1, 1, 128, 0, 2, {SELF(0, 70), SELF(70, 9)}};
    setenv("EMULATED_CAPABILITY", "80", 1);
    const char *graphs = graphs_run(&c, false, NULL);
    ck_assert_str_eq(messages, "");
    ck_assert_int_eq(count_in(graphs, "padded backward 2 x 256"), 4);
    assert_contains(graphs, "padded backward 1 x 128");
    ck_assert_int_eq(count_in(graphs_run(&c, false, NULL), "2 x 256"), 0); /* and are remembered */
}
END_TEST

/* Random segments reach every mask, and every way in which one can lose rows. */
static void solve_random_segments(rig *r) {
    r->dtype = CT_BF16;
    for (int i = 0; i < 40 && rig_next(r, "problem %d", i); i++) {
        attention_case c = {"", 60, 60, 1, 1, 8, (int)rig_below(r, 3) * (1 + i), 2};
        for (int j = 0; j < c.segment_count; j++) {
            c.segments[j] = (ct_segment){.query_row = 30 * j, .key_row = 30 * j};
            c.segments[j].query_count = (int32_t)rig_below(r, 31);
            c.segments[j].key_count = (int32_t)rig_below(r, 31);
            c.segments[j].query_position = (int32_t)rig_below(r, 50);
            c.segments[j].key_position = (int32_t)rig_below(r, 20);
        }
        try_attention(r, &c, (attention_calls){.forward = true, .backward = true, .parts = i % 2});
    }
}

START_TEST(any_segment_can_be_padded) {
    setenv("EMULATED_CAPABILITY", "80", 1);
    run_rig(emulator(), (const char *[]){"attention=cudnn", "self_check=false", NULL}, false,
            solve_random_segments);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda attention forms");
    TCase *tests = test_case(suite, "emulator");
    tcase_add_loop_test(tests, a_job_takes_the_fastest_form_that_has_no_known_bug, 0,
                        CT_COUNT(routes));
    tcase_add_test(tests, a_form_without_an_engine_is_passed_over);
    tcase_add_test(tests, long_segments_on_the_builtin_kernel_get_a_warning);
    tcase_add_loop_test(tests, a_wrong_form_is_replaced, 0, CT_COUNT(faults));
    tcase_add_test(tests, an_accumulating_form_has_its_own_verdict);
    tcase_add_test(tests, right_forms_pass_in_silence);
    tcase_add_test(tests, any_segment_can_be_padded);
    return suite;
}
