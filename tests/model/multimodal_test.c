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
                "whole folder with --model");
    assert_exit(
        test_shell("ctrain export out whole --model moved && grep -q 321 whole/config.json"), 0);
    assert_whole("whole");
    assert_says(
        test_ctrain("train", "qwen3.5", "model.weights=out run.output=second checkpoint.export=hf"),
        2, "export = hf cannot be done");
}
END_TEST

START_TEST(another_release_is_refused) {
    train("");
    assert_says(test_shell("cp -r release other && chmod u+w other/* && sed -i 's/\"depth\": "
                           "1/\"depth\": 2/' other/config.json "
                           "&& ctrain export out whole --model other"),
                2, "other is another model");
}
END_TEST

START_TEST(resharding_keeps_the_other_tensors_or_says_so) {
    assert_exit(test_shell("ctrain reshard $CASES/qwen3.5/model whole --format hf --layout tp=2"),
                0);
    assert_whole("whole");
    assert_says(test_shell("ctrain reshard whole text --format sharded"), 0, "only the text model");
}
END_TEST

/* Mistral Small has its template only in the processor's file. */
START_TEST(the_processors_template_is_read_and_follows_the_trained_one) {
    assert_exit(
        test_shell("mkdir release && cp $CASES/qwen3.5/model/* '%s'/tokenizer*.json release",
                   test_source("tests/tokenizers/qwen")),
        0);
    test_write(
        "release/chat_template.json",
        "{\"chat_template\": \"{% for m in messages %}{{ m.role }} says {{ m.content }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant says {% endif %}\"}");
    test_write("a.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}, {\"role\": "
                          "\"assistant\", \"content\": \"b\"}]}\n");
    const char *chats = "data.path=a.jsonl train.global_batch=1 checkpoint.export=hf";
    assert_contains(
        test_ctrain("preview", "qwen3.5", test_format("model.weights=release %s", chats)).out,
        "user says a");
    train(chats);
    assert_contains(test_read("out/export/tokenizer_config.json"), " says ");
    train(test_format("%s data.chat_template=chatml run.output=changed", chats));
    assert_contains(test_read("changed/export/chat_template.json"), "<|im_start|>");
}
END_TEST

/* As Gemma 3 1B's has its token for an image. */
START_TEST(a_special_token_past_the_vocabulary_does_not_grow_it) {
    assert_exit(
        test_shell(
            "mkdir release && cp $CASES/gemma3/model/config.json '%s'/tokenizer*.json release && "
            "seq 200 >a.txt",
            test_source("tests/tokenizers/qwen")),
        0);
    json_auto_t *tokenizer = json_load_file("release/tokenizer.json", 0, NULL);
    json_t *added = json_object_get(tokenizer, "added_tokens");
    json_int_t size = 1 + json_integer_value(json_object_get(
                              json_array_get(added, json_array_size(added) - 1), "id"));
    json_array_append_new(
        added, json_pack("{sI ss sb}", "id", size, "content", "<image>", "special", true));
    assert_exit(
        test_shell("rm -f release/tokenizer.json && sed -i 's/259/%lld/' release/config.json",
                   size),
        0);
    ck_assert_int_eq(json_dump_file(tokenizer, "release/tokenizer.json", 0), 0);
    assert_exit(test_ctrain("train", "gemma3",
                            "model.weights= model.config=release data.plugin=text data.path=a.txt "
                            "data.cache=cache train.steps=1 checkpoint.export=hf"),
                0);
    assert_contains(test_read("out/export/config.json"), test_format("\"vocab_size\": %lld", size));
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
    tcase_add_test(tests, another_release_is_refused);
    tcase_add_test(tests, resharding_keeps_the_other_tensors_or_says_so);
    tcase_add_test(tests, the_processors_template_is_read_and_follows_the_trained_one);
    tcase_add_test(tests, a_special_token_past_the_vocabulary_does_not_grow_it);
    tcase_add_test(tests, fresh_weights_export_with_a_warning);
    return suite;
}
