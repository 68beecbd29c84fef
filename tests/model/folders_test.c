/* Model folders as other tools leave them: each gives transformers' model, or is refused. The
 * losses are those of transformers 5.17 on the case's first batch. */
#include "tests/support/data.h"
#include "tests/support/training.h"

#include <string.h>

#define LLAMA_LOSS 5.826162
#define TIED_LOSS 5.992320

#define CONFIG(members) "sed -i '1s/{/{" members ",/' config.json"
/* The new text has the old one's length. */
#define RENAME(from, to) "LC_ALL=C sed -i 's/" from "/" to "/g' model*"
#define NAME_WEIGHTS(file) CONFIG("\"transformers_weights\": \"" file "\"")
#define MIXED_LAYERS \
    CONFIG("\"layer_types\": [\"full_attention\", \"sliding_attention\", \"full_attention\"]")
#define TIE "sed -i '/tie_word/s/false/true/' config.json"
#define INDEX "model.safetensors.index.json"
#define EMBEDDING "\"model.embed_tokens.weight\""

/* Trains for a step on a copy of a case's model, which `edit` has changed. */
static test_result train_edited(const char *name, const char *edit, const char *settings) {
    assert_exit(
        test_shell("cp -r $CASES/%s/model . && chmod -R u+w model && cd model && %s", name, edit),
        0);
    return test_ctrain("train", name,
                       test_format("model.weights=model train.stop_at_step=1 %s", settings));
}

static const struct {
    const char *name, *edit;
    double loss;
} accepted[] = {
    {"mistral", MIXED_LAYERS, 5.775416},
    {"llama3-tied", CONFIG("\"original_max_position_embeddings\": 64"), 5.960279},
    {"llama",
     CONFIG(
         "\"a\": [Infinity, -Infinity, NaN, \"NaN\", 1000000000000000000000], \"is_causal\": true"),
     LLAMA_LOSS},
    {"llama3-tied", RENAME(EMBEDDING, "\"lm_head.weight\"           "), TIED_LOSS},
    {"llama", RENAME("\"model\\.", "      \""), LLAMA_LOSS},
    {"llama",
     "mv model.safetensors b.safetensors; touch {a,model}.safetensors pytorch_model.bin " INDEX
     ";" NAME_WEIGHTS("b.safetensors"),
     LLAMA_LOSS},
};

START_TEST(gives_the_model_of_transformers) {
    test_result result = train_edited(accepted[_i].name, accepted[_i].edit, "checkpoint.format=hf");
    ck_assert_msg(!strstr(result.err, "warning"), "%s", result.err);
    ck_assert_double_eq_tol(test_metric("out", "loss").values[0], accepted[_i].loss, 1e-5);
    /* The checkpoint has the usual names, and a config.json that means the same. */
    assert_exit(
        test_shell("cd out/checkpoints/step-1 && grep -q '" EMBEDDING "' model.safetensors"), 0);
    assert_exit(test_shell("grep transformers_weights out/checkpoints/step-1/config.json"), 1);
    assert_exit(test_ctrain("train", accepted[_i].name,
                            "model.weights=model train.steps=2 "
                            "model.config=out/checkpoints/step-1/config.json"),
                0);
}
END_TEST

static const char *const refused[][2] = {
    {TIE, "\"lm_head.weight\" differs from " EMBEDDING},
    {NAME_WEIGHTS("gone.safetensors"), "transformers_weights = \"gone.safetensors\" is not"},
    {"touch b.safetensors.index.json;" NAME_WEIGHTS("b.safetensors.index.json"),
     "transformers_weights"},
    {"echo {} >" INDEX ";" NAME_WEIGHTS(INDEX), "it has no weight_map"},
    {CONFIG("\"is_causal\": false"), "is_causal = false is not implemented"},
    {CONFIG("\"per_layer_config\": {\"1\": {}}"), "per_layer_config"},
    {"sed -i '/rope_parameters/s/{/{\"full_attention\": {},/' config.json", "share one RoPE"},
    {"sed -i '/rms_norm_eps/s/:.*/: Infinity,/' config.json", "is not a number"},
};

START_TEST(refuses_another_model) {
    test_result result = train_edited("llama", refused[_i][0], "");
    assert_exit(result, 2);
    assert_contains(result.err, refused[_i][1]);
}
END_TEST

/* Release 1 ignored a Mistral's layer_types, so its checkpoints are those of a model with none. */
START_TEST(a_mistral_resumes_with_layer_types) {
    assert_exit(train_edited("mistral", ":", ""), 0);
    assert_exit(test_shell("cd model && %s", MIXED_LAYERS), 0);
    test_result result =
        test_ctrain("train", "mistral", "model.weights=model train.stop_at_step=2");
    assert_exit(result, 0);
    assert_contains(result.err, "trained without layer_types = full_attention in layer 0, 2");
}
END_TEST

/* Writes a file with a tied matrix of 4 x 2: the embedding in bf16, and the head in fp16. The first
 * value of the head is `factor` times the embedding's. */
static void write_two_halves(const char *path, float factor) {
    float values[8] = {0.3337f, -1.0039f, 1e-7f, -3e-9f, 0, 5e-5f, 250.4f, 0.01f};
    uint16_t halves[2][8];
    ct_convert(halves[0], CT_BF16, values, CT_F32, 8);
    values[0] *= factor;
    ct_convert(halves[1], CT_F16, values, CT_F32, 8);
    static const char header[] =
        "{" EMBEDDING ": {\"dtype\": \"BF16\", \"shape\": [4, 2], \"data_offsets\": [0, 16]}, "
        "\"lm_head.weight\": {\"dtype\": \"F16\", \"shape\": [4, 2], \"data_offsets\": [16, 32]}}";
    int64_t length = sizeof header - 1;
    patch_bytes(path, 0, &length, 8);
    patch_bytes(path, 8, header, length);
    patch_bytes(path, 8 + length, halves, sizeof halves);
}

/* The copies are compared before anything else is missed. */
START_TEST(a_tied_matrix_may_be_rounded_in_two_ways) {
    write_two_halves("tied.safetensors", _i ? 1.02f : 1);
    test_result result = test_ctrain("train", "llama3-tied",
                                     test_format("model.weights=tied.safetensors model.config=%s",
                                                 test_source("tests/cases/llama3-tied/model")));
    assert_contains(result.err, _i ? "differs from" : "is 4 x 2, and the model's");
}
END_TEST

START_TEST(a_head_that_differs_can_be_untied) {
    train_edited("llama", TIE, "model.tie_word_embeddings=false");
    ck_assert_double_eq_tol(test_metric("out", "loss").values[0], LLAMA_LOSS, 1e-5);
}
END_TEST

START_TEST(tying_in_the_ini_drops_the_head_aloud) {
    test_result result = train_edited("llama", ":", "model.tie_word_embeddings=true");
    assert_contains(result.err, "does not use, such as \"lm_head.weight\"");
    ck_assert_int_eq(test_metric("out", "loss").count, 1);
}
END_TEST

START_TEST(warns_of_a_llama_that_transformers_refuses) {
    test_write("run.ini",
               "[run]\ndevice=cpu\n[model]\nvocab_size=256\nhidden_size=8\nhead_dim=2\n"
               "intermediate_size=4\nnum_hidden_layers=1\nnum_attention_heads=3\n"
               "[data]\nplugin=text\npath=run.ini\n[train]\nsteps=1\nseq_len=4\nglobal_batch=1\n");
    test_result result = test_shell("ctrain -c run.ini");
    assert_exit(result, 0);
    assert_contains(result.err, "transformers will not load this model");
}
END_TEST

/* torch.save wrote the tied matrix under both names, and three buffers that are not floats. */
START_TEST(reads_a_pickle_with_buffers_beside_an_adapter) {
    if (ct_plugin_load(CT_KIND_CHECKPOINT, "torch", &(const ct_plugin *){NULL}) != CT_OK)
        test_skip("the torch format is not built");
    test_result result = test_shell(
        "mkdir model && cp %s/* model && touch model/adapter_{config.json,model.safetensors} && "
        "ctrain reshard model out",
        test_source("tests/checkpoints/pickle-with-buffers"));
    assert_exit(result, 0);
    assert_contains(result.err, "also holds an adapter");
    ck_assert_ptr_null(strstr(result.err, "does not use"));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("model folders");
    TCase *tests = test_case(suite, "folders");
    tcase_add_loop_test(tests, gives_the_model_of_transformers, 0, CT_COUNT(accepted));
    tcase_add_loop_test(tests, refuses_another_model, 0, CT_COUNT(refused));
    tcase_add_test(tests, a_mistral_resumes_with_layer_types);
    tcase_add_loop_test(tests, a_tied_matrix_may_be_rounded_in_two_ways, 0, 2);
    tcase_add_test(tests, a_head_that_differs_can_be_untied);
    tcase_add_test(tests, tying_in_the_ini_drops_the_head_aloud);
    tcase_add_test(tests, warns_of_a_llama_that_transformers_refuses);
    tcase_add_test(tests, reads_a_pickle_with_buffers_beside_an_adapter);
    return suite;
}
