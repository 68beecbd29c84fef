/* The families beyond Llama's block: against PyTorch under each layout, their keys, and their
 * files. */
#include "tests/support/training.h"

#include <jansson.h>
#include <math.h>

static const char *const cases[] = {"yarn",   "smollm3", "phi3",       "phi3-lora",
                                    "gemma3", "qwen3.5", "qwen3.5-moe"};

static const char *const layouts[] = {
    "",
    "run.precision=bf16 train.micro_batch=3 train.recompute=selective",
    "parallel.tp.size=4 train.recompute=full",
    "parallel.tp.size=2 parallel.cp.size=2 parallel.pp.size=2 parallel.dp.size=2 "
    "parallel.dp.zero=3 "
    "parallel.pp.schedule=zero-bubble train.recompute=selective",
};

START_TEST(matches_pytorch) {
    test_reference(cases[_i % CT_COUNT(cases)], layouts[_i / CT_COUNT(cases)]);
}
END_TEST

START_TEST(a_shared_expert_is_split_with_the_others) {
    test_reference("qwen3.5-moe", "parallel.ep.size=2 parallel.cp.size=2 parallel.tp.size=2 "
                                  "parallel.tp.sequence_parallel=false");
}
END_TEST

/* FP8 scales by maxima that other kernels leave. One that was wrong would clip, or lose the small.
 */
START_TEST(fp8_follows_bf16_and_recomputation_keeps_its_bits) {
    static const char *const modes[] = {"none", "selective", "full"};
    const char *name = (const char *[]){"smollm3", "phi3", "gemma3", "qwen3.5", "qwen3.5-moe"}[_i];
    double norms[CT_COUNT(modes)];
    assert_exit(test_ctrain("train", name, "train.steps=1 run.precision=bf16"), 0);
    for (int i = 0; i < CT_COUNT(modes); i++) {
        assert_exit(
            test_ctrain(
                "train", name,
                test_format("train.steps=1 run.precision=fp8 train.recompute=%s run.output=%s",
                            modes[i], modes[i])),
            0);
        norms[i] = test_metric(modes[i], "grad_norm").values[0];
    }
    ck_assert(norms[0] == norms[1] && norms[0] == norms[2]);
    double wide = test_metric("out", "grad_norm").values[0];
    ck_assert(norms[0] != wide);
    ck_assert_double_le(fabs(norms[0] / wide - 1), 5e-2);
}
END_TEST

static const char *const resumed[][2] = {{"phi3", "hf"},
                                         {"phi3-lora", "hf"},
                                         {"qwen3.5", "hf"},
                                         {"qwen3.5", "flat"},
                                         {"qwen3.5-moe", "sharded"}};

START_TEST(fused_matrices_resume_under_another_layout) {
    const char *name = resumed[_i][0],
               *format = test_format("checkpoint.format=%s", resumed[_i][1]);
    assert_exit(test_ctrain("train", name,
                            test_format("%s parallel.tp.size=2 train.stop_at_step=3", format)),
                0);
    assert_exit(test_ctrain("train", name, test_format("%s parallel.pp.size=2", format)), 0);
    test_matches_reference(name, "out", false);
}
END_TEST

START_TEST(a_fused_matrix_is_frozen_by_its_stored_name) {
    test_result run = test_ctrain(
        "train", "phi3", "train.steps=1 train.freeze=*.qkv_proj.weight checkpoint.format=hf");
    assert_exit(run, 0);
    assert_exit(test_shell("cd out/checkpoints/step-1 && ! grep -aq qkv_proj model.safetensors && "
                           "grep -aq gate_up_proj.weight model.safetensors"),
                0);
}
END_TEST

/* Up to the original context of 16, the long factors must make no difference. */
START_TEST(longrope_is_chosen_by_the_sequence) {
    for (int length = 16; length <= 17; length++) {
        const char *common = test_format("train.steps=1 train.seq_len=%d", length);
        assert_exit(
            test_ctrain("train", "phi3-lora", test_format("%s run.output=a%d", common, length)), 0);
        assert_exit(
            test_ctrain("train", "phi3-lora",
                        test_format("%s run.output=b%d model.long_factor=1,1,1,1", common, length)),
            0);
        ck_assert_int_eq(test_metric(test_format("a%d", length), "loss").values[0] ==
                             test_metric(test_format("b%d", length), "loss").values[0],
                         length == 16);
    }
}
END_TEST

START_TEST(the_inis_yarn_replaces_longrope_and_no_remote_code_is_named) {
    assert_exit(
        test_shell(
            "sed '1s/{/{\"auto_map\": {},/' $CASES/phi3-lora/model/config.json >config.json"),
        0);
    assert_says(test_ctrain("train", "phi3-lora",
                            "train.steps=1 model.config=config.json model.rope_type=yarn "
                            "model.factor=2 checkpoint.export=hf"),
                0, "does not implement this rope_type");
    assert_exit(test_shell("grep -q yarn out/export/config.json && ! grep -E 'long|auto_map' "
                           "out/export/config.json"),
                0);
}
END_TEST

START_TEST(iobench_reads_fused_matrices_back) {
    assert_exit(test_ctrain("iobench", "phi3", "checkpoint.format=hf"), 0);
}
END_TEST

/* ---- Keys ---- */

/* Each is a change to a case's config.json, by sed, or to its INI. */
static const struct {
    const char *name, *edit, *settings, *message;
} refusals[] = {
    {"gemma3", "s/gemma3_text/gemma4_text/", "",
     "\"gemma4_text\" is not implemented (llama, mistral, granite, qwen2, qwen3, smollm3, phi3, "
     "gemma3_text, qwen3_5_text, mixtral, qwen3_moe, granitemoe and qwen3_5_moe_text are, and the "
     "text models of qwen3_5, qwen3_5_moe, gemma3 and mistral3)"},
    {"gemma3", "s/final_logit_softcapping\": null/final_logit_softcapping\": 30/", "",
     "final_logit_softcapping = 30 is not"},
    {"gemma3", "s/attention\": false/attention\": true/", "", "use_bidirectional_attention = true"},
    {"gemma3", "s/gelu_pytorch_tanh/gelu/", "", "hidden_activation = \"gelu\" is not implemented"},
    {"gemma3", "s/\"default\"/\"yarn\"/", "", "sliding_attention takes only a rope_theta"},
    {"phi3", "s/resid_pdrop\": 0.0/resid_pdrop\": 0.1/", "",
     "resid_pdrop = 0.1 is not implemented (only 0 is)"},
    {"phi3", "", "model.rope_type=longrope model.long_factor=1,2",
     "long_factor = 1,2 must list 6 numbers"},
    {"phi3", "", "model.beta_fast=8", "beta_fast = 8 has no effect with this rope_type"},
    {"smollm3", "s/\"smollm3\"/\"llama\"/", "", "no_rope_layers = [1,0,1,0] is not implemented"},
    {"yarn", "", "model.linear_num_key_heads=2", "has no effect in this model_type"},
    {"qwen3.5", "s/\"linear_attention/\"sliding_attention/", "", "has a kind of layer that is not"},
    {"qwen3.5", "1s/{/{\"quantization_config\": {},/", "", "quantization_config = {} is not"},
    {"qwen3.5", "s/\"attention_bias\"/\"attn_output_gate\"/", "",
     "attn_output_gate = false is not"},
    {"qwen3.5", "1s/{/{\"rope_scaling\": {},/", "", "move it into text_config"},
    {"qwen3.5", "s/\"hidden_act\": \"silu/\"output_gate_type\": \"sigmoid/", "",
     "output_gate_type"},
    {"qwen3.5", "s/text_config/other_config/", "", "text_config is required"},
    {"qwen3.5", "", "model.model_type=qwen3", "is not qwen3_5_text, the text model of qwen3_5"},
    {"qwen3.5", "", "model.linear_num_key_heads=3", "does not divide linear_num_value_heads"},
    {"qwen3.5", "", "model.linear_num_value_heads=6 parallel.tp.size=4",
     "does not split the delta rule's 2 key heads and 6 value heads evenly (try 2)"},
    {"qwen3.5", "", "adapter.train=linear_attn checkpoint.export=peft",
     "PEFT cannot run a delta layer"},
    {"qwen3.5-moe", "", "model.norm_topk_prob=false", "norm_topk_prob = false"},
};

START_TEST(what_we_lack_is_refused) {
    assert_exit(test_shell("sed '%s' $CASES/%s/model/config.json >config.json", refusals[_i].edit,
                           refusals[_i].name),
                0);
    assert_says(test_ctrain("train", refusals[_i].name,
                            test_format("model.weights= model.config=config.json %s",
                                        refusals[_i].settings)),
                2, refusals[_i].message);
}
END_TEST

START_TEST(a_rope_that_transformers_lacks_gets_a_warning) {
    assert_says(test_ctrain("train", "llama", "train.steps=1 model.partial_rotary_factor=0.5"), 0,
                "transformers does not implement this partial_rotary_factor for a llama");
    ck_assert_double_gt(fabs(test_metric("out", "loss").values[0] - 5.8262), 1e-3);
}
END_TEST

/* Gemma 3 4B's file leaves out all that has its default, and spells RoPE in the old way. */
START_TEST(a_sparse_file_takes_its_familys_defaults) {
    test_write("config.json",
               "{\"model_type\": \"gemma3\", \"text_config\": {\"hidden_size\": 2560, "
               "\"intermediate_size\": 10240, \"num_hidden_layers\": 34, \"sliding_window\": 1024, "
               "\"rope_scaling\": {\"factor\": 8.0, \"rope_type\": \"linear\"}}}");
    test_result run = test_shell("ctrain plan --json -c $CASES/gemma3/run.ini --set model.weights= "
                                 "--set model.config=config.json");
    assert_exit(run, 0);
    json_auto_t *plan = json_loads(run.out, 0, NULL);
    ck_assert_int_eq(json_integer_value(json_object_get(plan, "parameters")), 3880263168);
}
END_TEST

START_TEST(gemmas_old_spelling_means_the_same) {
    json_auto_t *config =
        json_load_file(test_source("tests/cases/gemma3/model/config.json"), 0, NULL);
    json_object_del(config, "rope_parameters");
    json_object_update_new(config,
                           json_pack("{si si s{ss si}}", "rope_theta", 5000, "rope_local_base_freq",
                                     100, "rope_scaling", "type", "linear", "factor", 8));
    ck_assert_int_eq(json_dump_file(config, "config.json", 0), 0);
    test_reference("gemma3", "model.config=config.json");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("families");
    TCase *tests = test_case(suite, "reference");
    tcase_add_loop_test(tests, matches_pytorch, 0, CT_COUNT(cases) * CT_COUNT(layouts));
    tcase_add_test(tests, a_shared_expert_is_split_with_the_others);
    tcase_add_loop_test(tests, fp8_follows_bf16_and_recomputation_keeps_its_bits, 0, 5);
    tcase_add_loop_test(tests, fused_matrices_resume_under_another_layout, 0, CT_COUNT(resumed));
    tcase_add_test(tests, a_fused_matrix_is_frozen_by_its_stored_name);
    tcase_add_test(tests, iobench_reads_fused_matrices_back);
    TCase *keys = test_case(suite, "keys");
    tcase_add_test(keys, the_inis_yarn_replaces_longrope_and_no_remote_code_is_named);
    tcase_add_test(keys, longrope_is_chosen_by_the_sequence);
    tcase_add_loop_test(keys, what_we_lack_is_refused, 0, CT_COUNT(refusals));
    tcase_add_test(keys, a_rope_that_transformers_lacks_gets_a_warning);
    tcase_add_test(keys, a_sparse_file_takes_its_familys_defaults);
    tcase_add_test(keys, gemmas_old_spelling_means_the_same);
    return suite;
}
