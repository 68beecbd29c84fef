/* Release 1's plugins, built from tests/abi/v1, train under today's core and beside today's
 * plugins. */
#include "tests/support/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

START_TEST(the_frozen_files_are_as_released) {
    test_result changes = test_shell(
        "cd %s && find . -type f | LC_ALL=C sort | xargs sha256sum | diff ../v1.sha256 -",
        test_source("tests/abi/v1"));
    ck_assert_msg(changes.status == 0, "tests/abi/v1 must never change: %.1500s", changes.out);
}
END_TEST

/* The compiler lists the files that it read in a .d file beside each object. */
START_TEST(nothing_of_today_is_compiled_in) {
    assert_exit(test_shell("here=$PWD; cd %s && find tests/abi/frozen -name '*.d' | xargs cat | "
                           "grep -oE '[^ ]+\\.h\\b' | sort -u | xargs realpath >$here/headers",
                           test_built("")),
                0);
    assert_contains(test_read("headers"), "/tests/abi/v1/ctrain/base.h\n");
    test_result others = test_shell("grep -v /tests/abi/v1/ headers | "
                                    "grep -F -e /ctrain/ -e $(realpath %s)/ -e $(realpath %s)/",
                                    test_source(""), test_built(""));
    ck_assert_str_eq(others.out, "");
}
END_TEST

/* ---- Choosing the plugins ---- */

static const struct {
    const char *name, *kind;
} plugins[] = {{"llama", "model"},       {"cpu", "device"},
               {"tp", "strategy"},       {"dp", "strategy"},
               {"replicas", "strategy"}, {"ulysses", "strategy"},
               {"npy", "checkpoint"},    {"breadth_first", "schedule"}};

static bool lists(const char *names, const char *name) {
    return strstr(test_format(" %s ", names), test_format(" %s ", name));
}

/* Later runs find release 1's plugins under these names, and today's under the rest. The dynamic
 * linker logs what they load. */
static void use_frozen(const char *names) {
    assert_exit(test_shell("rm -rf frozen linker.*"), 0);
    for (int i = 0; i < CT_COUNT(plugins); i++) {
        if (!lists(names, plugins[i].name))
            continue;
        const char *file = test_built(test_format("tests/abi/frozen/%s.so", plugins[i].name));
        const char *kind = plugins[i].kind;
        assert_exit(test_shell("mkdir -p frozen/%s && ln -s %s frozen/%s", kind, file, kind), 0);
    }
    setenv("CTRAIN_PLUGIN_PATH", "frozen", 1);
    setenv("LD_DEBUG", "files", 1);
    setenv("LD_DEBUG_OUTPUT", "linker", 1);
    unsetenv("CTRAIN_TEST_DEVICE");
}

/* Since use_frozen, each of these was loaded from release 1, and no rank loaded today's. */
static void assert_loaded_frozen(const char *names) {
    unsetenv("LD_DEBUG");
    const char *loaded = test_shell("sed -n 's/.*calling init: //p' linker.* | sort -u").out;
    for (int i = 0; i < CT_COUNT(plugins); i++) {
        if (!lists(names, plugins[i].name))
            continue;
        const char *file = test_format("%s/%s.so\n", plugins[i].kind, plugins[i].name);
        assert_contains(loaded, test_format("frozen/%s", file));
        ck_assert_msg(!strstr(loaded, test_format("/ctrain/%s", file)), "today's %s", file);
    }
}

/* ---- Training ---- */

#define ALL "llama cpu tp dp"
#define TP " parallel.tp.size=2"
#define DP " parallel.dp.size=2"
#define ZERO_3 DP " parallel.dp.zero=3"
#define BF16 " run.precision=bf16"

static const char *const cases[] = {"llama",   "llama3-tied", "qwen2", "qwen3",
                                    "mistral", "granite",     "packed"};

START_TEST(all_together_match_every_case) {
    use_frozen(ALL);
    test_reference(cases[_i], test_format(TP DP " parallel.dp.zero=%d", _i % 4));
    assert_loaded_frozen(ALL);
}
END_TEST

static const struct {
    const char *frozen, *name, *settings;
} mixtures[] = {
    {"llama cpu", "qwen3", "train.micro_batch=3 train.recompute=selective"},
    {ALL, "qwen2", TP ZERO_3 BF16 " optimizer.state=bf16"},
    {"tp", "qwen3", TP},
    {"tp", "granite", TP BF16 " parallel.tp.sequence_parallel=false"},
    {"dp", "llama3-tied", ZERO_3 " parallel.pp.size=2 parallel.pp.schedule=zero-bubble"},
    {"llama", "qwen2", TP ZERO_3 " train.recompute=full"},
    {"llama", "packed", "parallel.cp.size=2 parallel.pp.size=2" BF16},
    {"cpu", "mistral", TP ZERO_3},
    {"cpu", "packed", "parallel.cp.size=2" BF16},
    {"replicas", "llama", "parallel.replicas.size=2"},
    {"ulysses", "mistral", "parallel.ulysses.size=2"},
    {"breadth_first", "llama", "parallel.pp.size=2 parallel.pp.schedule=breadth_first"},
};

START_TEST(mixtures_match_the_reference) {
    use_frozen(mixtures[_i].frozen);
    test_reference(mixtures[_i].name, mixtures[_i].settings);
    assert_loaded_frozen(mixtures[_i].frozen);
}
END_TEST

static const struct {
    const char *frozen, *settings;
} in_fp8[] = {{ALL, TP ZERO_3}, {"tp", TP}, {"llama", ""}, {"cpu", ""}};

static void assert_near(const char *metric, int step, double tolerance) {
    double wide = test_metric("bf16", metric).values[step - 1];
    double narrow = test_metric("out", metric).values[step - 1];
    ck_assert_msg(narrow != wide && fabs(narrow / wide - 1) <= tolerance,
                  "step %d has %s %.9g in fp8, and %.9g in bf16", step, metric, narrow, wide);
}

/* The cases have no reference for FP8. */
START_TEST(fp8_follows_todays_bf16) {
    const char *common = "train.stop_at_step=3 checkpoint.format=none";
    assert_exit(test_ctrain("train", "qwen3", test_format("%s run.output=bf16" BF16, common)), 0);
    use_frozen(in_fp8[_i].frozen);
    const char *settings = test_format("%s run.precision=fp8 %s", common, in_fp8[_i].settings);
    assert_exit(test_ctrain("train", "qwen3", settings), 0);
    assert_loaded_frozen(in_fp8[_i].frozen);
    assert_near("grad_norm", 1, 5e-2);
    assert_near("loss", 3, 2e-2);
}
END_TEST

static const struct {
    const char *saving, *resuming, *settings;
} resumes[] = {
    {ALL, "", TP ZERO_3},
    {"", ALL, TP ZERO_3},
    {"npy ulysses", "npy ulysses", "checkpoint.format=npy parallel.ulysses.size=2"},
};

START_TEST(a_run_resumes) {
    const char *settings = resumes[_i].settings;
    use_frozen(resumes[_i].saving);
    assert_exit(test_ctrain("train", "llama", test_format("%s train.stop_at_step=3", settings)), 0);
    assert_loaded_frozen(resumes[_i].saving);

    use_frozen(resumes[_i].resuming);
    test_result resumed = test_ctrain("train", "llama", settings);
    assert_exit(resumed, 0);
    assert_contains(resumed.err, "step-3 at step 3");
    assert_loaded_frozen(resumes[_i].resuming);
    test_matches_reference("llama", "out", false);
}
END_TEST

static const struct {
    const char *frozen, *settings, *refusal;
} with_lora[] = {
    {"llama", "", "the llama model's plugin cannot freeze any"},
    {"tp", "parallel.tp.size=2", "its plugin does not handle"},
    {"dp", "parallel.dp.size=2", "its plugin does not handle"},
    {"cpu replicas ulysses npy",
     "parallel.replicas.size=2 parallel.ulysses.size=2 checkpoint.format=npy", NULL},
};

/* Those that could get an adapter wrong are refused by name, and the others serve it. */
START_TEST(an_adapter_runs_or_is_refused) {
    use_frozen(with_lora[_i].frozen);
    const char *settings = with_lora[_i].settings;
    test_result run =
        test_ctrain("train", "lora", test_format("%s train.stop_at_step=3", settings));
    assert_exit(run, with_lora[_i].refusal ? 2 : 0);
    if (with_lora[_i].refusal) {
        assert_contains(run.err, with_lora[_i].refusal);
        return;
    }
    assert_exit(test_ctrain("train", "lora", settings), 0);
    test_matches_reference("lora", "out", false);
}
END_TEST

static const struct {
    const char *name, *settings, *slot;
} newer_maths[] = {{"muon", "", "\"blend\""},
                   {"dpo", "", "\"row_loss\""},
                   {"llama", "objective.z_loss=1e-4", "\"row_loss\""}};

START_TEST(the_device_is_refused_for_newer_maths) {
    use_frozen("cpu");
    assert_says(test_ctrain("train", newer_maths[_i].name, newer_maths[_i].settings), 2,
                newer_maths[_i].slot);
    assert_exit(test_shell("test ! -e out"), 0);
}
END_TEST

START_TEST(the_others_serve_muon_and_dpo) {
    const char *name = _i ? "dpo" : "muon";
    const char *settings =
        "parallel.tp.size=2 parallel.dp.size=2 parallel.dp.zero=3 checkpoint.format=npy";
    use_frozen("llama tp dp npy");
    assert_exit(test_ctrain("train", name, test_format("%s train.stop_at_step=3", settings)), 0);
    assert_exit(test_ctrain("train", name, settings), 0);
    test_matches_reference(name, "out", false);
}
END_TEST

static const struct {
    const char *frozen, *settings, *refusal;
} with_experts[] = {
    {"llama", "", "model_type = \"mixtral\" is not implemented"},
    {"cpu", "", "needs the slot \"route\""},
    {"tp", TP, "[parallel.tp] splits weights, and its plugin does not handle \"experts\""},
    {"dp", DP " parallel.ep.size=2", "its plugin does not handle \"experts\""},
    {"replicas ulysses npy",
     "parallel.replicas.size=2 parallel.ulysses.size=2 parallel.ep.size=2 checkpoint.format=npy",
     NULL},
};

START_TEST(experts_run_or_are_refused) {
    use_frozen(with_experts[_i].frozen);
    if (with_experts[_i].refusal)
        assert_says(test_ctrain("train", "mixtral", with_experts[_i].settings), 2,
                    with_experts[_i].refusal);
    else
        test_reference("mixtral", with_experts[_i].settings);
}
END_TEST

static const struct {
    const char *name, *frozen, *settings, *refusal;
} with_new_families[] = {
    {"qwen3.5", "cpu", "", "needs the slot \"delta\""},
    {"gemma3", "cpu", "", "needs the slot \"gate\""},
    {"phi3", "cpu", "", "needs the slot \"partial_rope\""},
    {"qwen3.5", "tp", TP,
     "splits weights, and its plugin does not handle \"the gated delta rule\""},
    {"qwen3.5", "ulysses", "parallel.ulysses.size=2", "splits positions, and its plugin does not"},
    {"qwen3.5", "replicas npy", "parallel.replicas.size=2 checkpoint.format=npy", NULL},
    {"phi3", "tp dp", TP " " DP, NULL},
    {"yarn", "cpu", "", NULL},
};

START_TEST(new_families_run_or_are_refused) {
    const char *name = with_new_families[_i].name, *settings = with_new_families[_i].settings;
    use_frozen(with_new_families[_i].frozen);
    if (with_new_families[_i].refusal)
        assert_says(test_ctrain("train", name, settings), 2, with_new_families[_i].refusal);
    else
        test_reference(name, settings);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("frozen");
    TCase *sources = test_case(suite, "sources");
    tcase_add_test(sources, the_frozen_files_are_as_released);
    tcase_add_test(sources, nothing_of_today_is_compiled_in);
    TCase *training = test_case(suite, "training");
    tcase_add_loop_test(training, all_together_match_every_case, 0, CT_COUNT(cases));
    tcase_add_loop_test(training, mixtures_match_the_reference, 0, CT_COUNT(mixtures));
    tcase_add_loop_test(training, fp8_follows_todays_bf16, 0, CT_COUNT(in_fp8));
    tcase_add_loop_test(training, a_run_resumes, 0, CT_COUNT(resumes));
    tcase_add_loop_test(training, an_adapter_runs_or_is_refused, 0, CT_COUNT(with_lora));
    tcase_add_loop_test(training, experts_run_or_are_refused, 0, CT_COUNT(with_experts));
    tcase_add_loop_test(training, new_families_run_or_are_refused, 0, CT_COUNT(with_new_families));
    tcase_add_loop_test(training, the_device_is_refused_for_newer_maths, 0, CT_COUNT(newer_maths));
    tcase_add_loop_test(training, the_others_serve_muon_and_dpo, 0, 2);
    return suite;
}
