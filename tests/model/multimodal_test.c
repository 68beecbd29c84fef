/* A multimodal release trains as its text model, and an export has its other tensors too. */
#include "core/stored/checkpoint.h"
#include "tests/support/training.h"

#include <string.h>

static const char patches[] = "model.visual.patch_embed.proj.weight"; /* [8, 3, 2, 2, 2] */
enum { PATCH_ELEMENTS = 192 };

static void read_patches(const char *url, uint16_t *to, int64_t *tensors) {
    ct_checkpoint *model;
    assert_ok(ct_checkpoint_open(url, NULL, NULL, &model));
    const ct_stored_tensor *tensor = ct_checkpoint_find(model, patches, CT_WEIGHT);
    ck_assert_msg(tensor && tensor->pieces->piece.dtype == CT_BF16, "%s lacks %s", url, patches);
    assert_ok(ct_checkpoint_read(model, &tensor->pieces->piece, to));
    *tensors = model->tensor_count;
    ct_checkpoint_close(model);
}

static void assert_whole(const char *export) {
    uint16_t original[PATCH_ELEMENTS], exported[PATCH_ELEMENTS];
    int64_t expected, found;
    read_patches(test_source("tests/cases/qwen3.5/model"), original, &expected);
    read_patches(export, exported, &found);
    ck_assert_int_eq(found, expected);
    ck_assert_mem_eq(original, exported, sizeof original);
    assert_contains(test_read(test_format("%s/config.json", export)),
                    "Qwen3_5ForConditionalGeneration");
}

static test_result train(const char *settings) {
    assert_exit(
        test_shell("[ -e release ] || { cp -r $CASES/qwen3.5/model release; chmod u+w release; "
                   "echo {} >release/preprocessor_config.json; }"),
        0);
    test_result run = test_ctrain("train", "qwen3.5",
                                  test_format("train.steps=1 model.weights=release %s", settings));
    assert_exit(run, 0);
    return run;
}

static const char *const runs[] = {
    "", "parallel.tp.size=2 checkpoint.format=none checkpoint.shard_size=100KB", "adapter.rank=2"};

START_TEST(an_export_is_whole) {
    test_result run = train(test_format("checkpoint.export=hf %s", runs[_i]));
    ck_assert_ptr_null(strstr(run.err, "does not use"));
    assert_whole("out/export");
    ck_assert_str_eq(test_read("out/export/preprocessor_config.json"), "{}\n");
}
END_TEST

START_TEST(a_later_export_finds_the_release_through_earlier_runs) {
    train("");
    train("model.weights=out run.output=second");
    assert_exit(
        test_shell(
            "! grep -aq visual second/checkpoints/*/*.safetensors && ctrain export second whole"),
        0);
    assert_whole("whole");
}
END_TEST

START_TEST(a_release_that_has_moved_is_asked_for) {
    train("model.rope_theta=321");
    assert_says(test_shell("mv release moved && ctrain export out whole"), 2,
                "the release with --model");
    assert_exit(
        test_shell("ctrain export out whole --model moved && grep -q 321 whole/config.json"), 0);
    assert_whole("whole");
    assert_says(
        test_ctrain("train", "qwen3.5", "model.weights=out run.output=second checkpoint.export=hf"),
        2, "export = hf cannot be done");
}
END_TEST

START_TEST(fresh_weights_export_with_a_warning) {
    assert_contains(train("model.weights= model.config=release checkpoint.export=hf").err,
                    "the export has only the text model");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("multimodal");
    TCase *tests = test_case(suite, "multimodal");
    tcase_add_loop_test(tests, an_export_is_whole, 0, CT_COUNT(runs));
    tcase_add_test(tests, a_later_export_finds_the_release_through_earlier_runs);
    tcase_add_test(tests, a_release_that_has_moved_is_asked_for);
    tcase_add_test(tests, fresh_weights_export_with_a_warning);
    return suite;
}
