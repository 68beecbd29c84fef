/* The gguf format: its architectures, tensors and files. tests/interop/gguf.py runs them. */
#include "tests/ckpt/gguf_rig.h"

#include "core/stored/checkpoint.h"
#include "tests/support/training.h"

#include <math.h>
#include <string.h>

#define WIDE "hidden_size=32 intermediate_size=24 head_dim=8 "
#define LLAMA3_ROPE                                                   \
    "rope_type=llama3 factor=8 low_freq_factor=1 high_freq_factor=4 " \
    "original_max_position_embeddings=128 "

START_TEST(conforms) {
    static const char *const about_reading[] = {"keeps each type, with and without moments",
                                                "loads under any layout",
                                                "keeps tied weights",
                                                "has more ranks than work",
                                                "names a damaged file",
                                                "distrusts its files",
                                                NULL};
    test_conformance_except(&conformance_checkpoint[_i], CT_KIND_CHECKPOINT, "gguf", NULL,
                            about_reading);
}
END_TEST

/* ---- Tensors ---- */

static const char *const modules[][2] = {
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"model.layers.1.input_layernorm", "blk.1.attn_norm"},
    {"model.layers.1.self_attn.q_proj", "blk.1.attn_q"},
    {"model.layers.0.self_attn.k_proj", "blk.0.attn_k"},
    {"model.layers.1.self_attn.v_proj", "blk.1.attn_v"},
    {"model.layers.1.self_attn.o_proj", "blk.1.attn_output"},
    {"model.layers.1.self_attn.q_norm", "blk.1.attn_q_norm"},
    {"model.layers.1.self_attn.k_norm", "blk.1.attn_k_norm"},
    {"model.layers.1.post_attention_layernorm", "blk.1.ffn_norm"},
    {"model.layers.1.mlp.gate_proj", "blk.1.ffn_gate"},
    {"model.layers.1.mlp.up_proj", "blk.1.ffn_up"},
    {"model.layers.1.mlp.down_proj", "blk.1.ffn_down"},
};

/* `head` is the size of the heads whose halves must be interleaved, or 0. */
static void compare_tensor(gguf_file file, const char *name, ct_checkpoint *model, ct_piece whole,
                           int64_t head, float tolerance) {
    ck_assert_str_eq(rig_show(json_object_get(json_object_get(file.tensors, name), "extents")),
                     whole.dimensions == 1
                         ? test_format("[%d]", (int)whole.rows)
                         : test_format("[%d,%d]", (int)whole.columns, (int)whole.rows));
    CT_SCOPED float *values = ct_allocate(whole.range.count, sizeof *values);
    assert_ok(ct_checkpoint_read(model, &whole, values));
    for (int64_t i = 0; i < whole.range.count; i++) {
        int64_t row = i / whole.columns, within = head ? row % head : 0;
        int64_t moved =
            row - within + (2 * within >= head && head ? 2 * within - head + 1 : 2 * within);
        float got = rig_value(file, name, moved * whole.columns + i % whole.columns);
        /* The indices rise, so a block's largest value is at most 31 above this one. */
        if (!(fabsf(got - values[i]) <= tolerance * (values[i] + 31)))
            ck_abort_msg("%s has %g for element %d, which is %g", name, got, (int)i, values[i]);
    }
}

/* Returns how many tensors of `modules` the model has. */
static int compare_tensors(gguf_file file, int64_t head, float tolerance) {
    ct_checkpoint *model;
    assert_ok(ct_checkpoint_open("model", NULL, NULL, &model));
    int found = 0;
    for (int64_t i = 0; i < model->stored_count; i++) {
        const ct_piece *piece = &model->stored[i].piece;
        const char *ending = strrchr(piece->name, '.');
        for (int m = 0; m < CT_COUNT(modules); m++) {
            if (strcmp(piece->name, test_format("%s%s", modules[m][0], ending)) != 0)
                continue;
            bool rotated = strstr(piece->name, "q_proj") || strstr(piece->name, "k_proj");
            compare_tensor(file, test_format("%s%s", modules[m][1], ending), model, *piece,
                           rotated ? head : 0, piece->dimensions == 1 ? 0 : tolerance);
            found++;
        }
    }
    int64_t extra = json_object_get(file.tensors, "rope_freqs.weight") != NULL;
    ck_assert_int_eq(json_object_size(file.tensors), model->stored_count + extra);
    ct_checkpoint_close(model);
    return found;
}

static const struct {
    const char *settings, *architecture;
    int interleaved_head, tensors;
} families[] = {
    {"hidden_size=16 attention_bias=true mlp_bias=true", "'llama'", 4, 19},
    {"model_type=mistral sliding_window=0 head_dim=6", "'llama'", 6, 12},
    {"model_type=granite tie_word_embeddings=true", "'granite'", 4, 11},
    {"model_type=qwen2 hidden_size=16", "'qwen2'", 0, 15},
    {"model_type=qwen2 hidden_size=16 " LLAMA3_ROPE, "'llama'", 4, 15},
    {"model_type=qwen3", "'qwen3'", 0, 14},
    {"model_type=smollm3 tie_word_embeddings=false", "'smollm3'", 4, 12},
    /* q is read in two parts, and 2^20 values are no whole number of its heads. */
    {"hidden_size=100 head_dim=250 num_attention_heads=50 num_key_value_heads=1", "'llama'", 250,
     12},
};

START_TEST(names_and_orders_each_tensor) {
    rig_model(families[_i].settings, "smollm");
    gguf_file file = rig_exported("--dtype fp32");
    assert_key(file, "general.architecture", families[_i].architecture);
    ck_assert_int_eq(compare_tensors(file, families[_i].interleaved_head, 0), families[_i].tensors);
}
END_TEST

static const struct {
    const char *flags, *file_type;
    int matrices, down; /* down's rows have 24 values */
    float tolerance;
} types[] = {
    {"", "32", 30, 30, 0x1p-8f},
    {"--dtype fp16", "1", 1, 1, 0x1p-11f},
    {"--dtype q8_0", "7", 8, 1, 0.5f / 127 + 0x1p-11f},
};

START_TEST(writes_each_type) {
    rig_model(WIDE, "smollm");
    test_result result = rig_export(types[_i].flags);
    assert_exit(result, 0);
    ck_assert_int_eq(strstr(result.err, "2 matrices stay in fp16") != NULL,
                     types[_i].matrices == 8);
    gguf_file file = rig_read("out/model.gguf");
    assert_key(file, "general.file_type", types[_i].file_type);
    ck_assert_int_eq(rig_type(file, "blk.0.attn_q.weight"), types[_i].matrices);
    ck_assert_int_eq(rig_type(file, "blk.0.ffn_down.weight"), types[_i].down);
    ck_assert_int_eq(rig_type(file, "output_norm.weight"), 0);
    ck_assert_int_eq(compare_tensors(file, 8, types[_i].tolerance), 12);
}
END_TEST

/* The file's last values are the head's; this makes one 2^30. */
START_TEST(refuses_a_weight_that_the_type_cannot_hold) {
    rig_model(WIDE, "smollm");
    assert_exit(test_shell("truncate -s -4 model/model.safetensors && "
                           "printf '\\0\\0\\200\\116' >>model/model.safetensors"),
                0);
    assert_exit(rig_export("--dtype bf16"), 0);
    test_result result = rig_export(_i ? "--dtype q8_0" : "--dtype fp16");
    ck_assert_int_ne(result.status, 0);
    assert_contains(result.err, "is not finite in");
    assert_exit(test_shell("test -e out/model.gguf"), 1);
}
END_TEST

/* ---- Keys ---- */

START_TEST(writes_the_shape) {
    rig_model("model_type=granite max_position_embeddings=96 rms_norm_eps=1e-4 rope_theta=500 "
              "rope_type=linear factor=3 attention_multiplier=0.25 embedding_multiplier=12 "
              "residual_multiplier=0.5 logits_scaling=8",
              "granite");
    static const char *const expected[][2] = {{"vocab_size", "440"},
                                              {"block_count", "2"},
                                              {"context_length", "96"},
                                              {"embedding_length", "12"},
                                              {"feed_forward_length", "22"},
                                              {"attention.head_count", "4"},
                                              {"attention.head_count_kv", "2"},
                                              {"attention.key_length", "4"},
                                              {"attention.value_length", "4"},
                                              {"rope.dimension_count", "4"},
                                              {"attention.layer_norm_rms_epsilon", "0.0001"},
                                              {"rope.freq_base", "500.0"},
                                              {"rope.scaling.type", "'linear'"},
                                              {"rope.scaling.factor", "3.0"},
                                              {"attention.scale", "0.25"},
                                              {"embedding_scale", "12.0"},
                                              {"residual_scale", "0.5"},
                                              {"logit_scale", "8.0"}};
    gguf_file file = rig_exported("");
    for (int i = 0; i < CT_COUNT(expected); i++)
        assert_key(file, test_format("granite.%s", expected[i][0]), expected[i][1]);
}
END_TEST

/* The pairs turn 20.4, 2.04, 0.204 and 0.0204 times in the original context. */
START_TEST(writes_llama3_scaling_as_a_tensor) {
    rig_model(WIDE LLAMA3_ROPE, "llama3");
    gguf_file file = rig_exported("");
    const float expected[] = {1, 2.3391f, 8, 8};
    for (int i = 0; i < CT_COUNT(expected); i++)
        ck_assert_float_eq_tol(rig_value(file, "rope_freqs.weight", i), expected[i], 1e-3);
    assert_key(file, "llama.rope.scaling.type", "absent");
    compare_tensors(file, 8, 0x1p-8f);
}
END_TEST

#define QWEN_WINDOW "model_type=qwen3 use_sliding_window=true sliding_window=16 "

#define YARN "rope_type=yarn factor=4 original_max_position_embeddings=16 "
#define LONGROPE \
    "rope_type=longrope short_factor=2 long_factor=3 original_max_position_embeddings=16 "
#define GEMMA "model_type=gemma3_text query_pre_attn_scalar=4 sliding_window_pattern=2 "
#define QWEN35                                                                     \
    "model_type=qwen3_5_text full_attention_interval=2 partial_rotary_factor=0.5 " \
    "linear_num_key_heads=2 "                                                      \
    "linear_num_value_heads=6 linear_key_head_dim=4 linear_value_head_dim=4 "

static const char *const models[][2] = {
    {"model_type=mistral sliding_window=16", "would ignore sliding_window = 16"},
    {"model_type=mistral sliding_window=16 max_position_embeddings=16", NULL},
    {QWEN_WINDOW "max_window_layers=1", "max_position_embeddings = 16"},
    {QWEN_WINDOW "max_window_layers=2", NULL},
    {"model_type=qwen2", "biases on attention and a head_dim other than"},
    {"model_type=qwen3 attention_bias=true", "a qwen3 model with attention_bias"},
    {"model_type=qwen3 " LLAMA3_ROPE, "a qwen3 model with rope_type llama3"},
    {"max_position_embeddings=5000000000", "max_position_embeddings = 5000000000 is over"},
    {"partial_rotary_factor=0.5", "a llama model with a partial_rotary_factor below 1"},
    {"model_type=qwen3 head_dim=2 " LONGROPE, "a qwen3 model with rope_type longrope"},
    {YARN "beta_fast=16", "beta_fast = 16, as it always takes 32"},
    {YARN "beta_slow=2", "beta_slow = 2, as it always takes 1"},
    {YARN "truncate=false", "truncate = false"},
    {YARN "beta_fast=32 beta_slow=1 truncate=true", NULL},
    {"model_type=smollm3 no_rope_layer_interval=2", "no_rope_layers that gives layer 1 no RoPE"},
    {"model_type=smollm3 num_hidden_layers=4 no_rope_layer_interval=5", "gives layer 3 RoPE"},
    {"model_type=smollm3 mlp_bias=true", "a smollm3 model with mlp_bias"},
    {"model_type=smollm3 num_hidden_layers=4 use_sliding_window=true sliding_window=16",
     "would ignore sliding_window = 16"},
    {"model_type=phi3", "a phi3 model with a head_dim other than"},
    {"model_type=phi3 hidden_size=16 sliding_window=16", "would ignore sliding_window = 16"},
    {GEMMA "query_pre_attn_scalar=9", "query_pre_attn_scalar = 9, as it takes 4"},
    {GEMMA "num_hidden_layers=62", "query_pre_attn_scalar = 4, as it takes 3"},
    {GEMMA "sliding_window_pattern=3", "has no full_attention"},
    {GEMMA YARN "attention_factor=2", "attention_factor or mscale"},
    {GEMMA YARN "attention_factor=2 sliding_window_pattern=1", NULL},
    {QWEN35 "linear_value_head_dim=8", "linear_value_head_dim = 8, which must be equal"},
    {QWEN35 "full_attention_interval=1", "has no linear_attention"},
};

START_TEST(refuses_only_a_model_that_llama_cpp_would_get_wrong) {
    rig_model(models[_i][0], "smollm");
    if (models[_i][1])
        rig_assert_refused(models[_i][1]);
    else
        assert_exit(rig_export(""), 0);
}
END_TEST

START_TEST(refuses_layers_at_no_interval) {
    rig_model(GEMMA "num_hidden_layers=3", "smollm");
    rig_edit("config.json", "layer_types",
             "['sliding_attention', 'full_attention', 'full_attention']");
    rig_assert_refused("layer 2 breaks the pattern");
}
END_TEST

static const struct {
    const char *settings, *keys[4][2];
} family_keys[] = {
    {YARN "mscale=2 mscale_all_dim=2",
     {{"llama.rope.scaling.type", "'yarn'"},
      {"llama.rope.scaling.factor", "4.0"},
      {"llama.rope.scaling.original_context_length", "16"},
      {"llama.rope.scaling.attn_factor", "0.878249"}}},
    {"model_type=phi3 hidden_size=32 head_dim=8 partial_rotary_factor=0.25 " LONGROPE "factor=16",
     {{"phi3.rope.dimension_count", "2"},
      {"phi3.rope.scaling.factor", "absent"},
      {"phi3.rope.scaling.original_context_length", "16"},
      {"phi3.rope.scaling.attn_factor", "1.41421"}}},
    {GEMMA "sliding_window=9 rope_theta=500 rope_local_base_freq=50",
     {{"gemma3.attention.sliding_window", "9"},
      {"gemma3.attention.sliding_window_pattern", "2"},
      {"gemma3.rope.freq_base", "500.0"},
      {"gemma3.rope.freq_base_swa", "50.0"}}},
    {QWEN35 "head_dim=128",
     {{"qwen35.rope.dimension_sections", "[11,11,10,0]"},
      {"qwen35.full_attention_interval", "2"},
      {"qwen35.ssm.inner_size", "24"},
      {"qwen35.ssm.group_count", "2"}}},
};

START_TEST(writes_what_sets_a_model_apart) {
    rig_model(family_keys[_i].settings, "smollm");
    gguf_file file = rig_exported("");
    for (int i = 0; i < CT_COUNT(family_keys[_i].keys); i++)
        assert_key(file, family_keys[_i].keys[i][0], family_keys[_i].keys[i][1]);
}
END_TEST

/* Each weight is its index, so a row's first value tells which it was. Head 1 there is 3 here. */
START_TEST(deals_out_the_value_heads) {
    rig_model(QWEN35, "smollm");
    gguf_file file = rig_exported("--dtype fp32");
    static const struct {
        const char *tensor;
        int64_t first_head, head; /* in elements */
    } tensors[] = {{"blk.0.attn_qkv.weight", 192, 48},  {"blk.0.attn_gate.weight", 0, 48},
                   {"blk.0.ssm_conv1d.weight", 64, 16}, {"blk.0.ssm_alpha.weight", 0, 12},
                   {"blk.0.ssm_beta.weight", 0, 12},    {"blk.0.ssm_dt.bias", 0, 1},
                   {"blk.0.ssm_out.weight", 24, 4}};
    for (int i = 0; i < CT_COUNT(tensors); i++) {
        int64_t first = tensors[i].first_head, head = tensors[i].head;
        ck_assert_float_eq(rig_value(file, tensors[i].tensor, first + head),
                           rig_value(file, tensors[i].tensor, first) + (float)(3 * head));
    }
}
END_TEST

/* The same weights and keys, wrapped as a multimodal release has them. */
START_TEST(writes_a_release_as_its_text_model) {
    rig_model(_i ? GEMMA : QWEN35, "smollm");
    assert_exit(rig_export("--dtype fp32"), 0);
    assert_exit(test_shell("mv out plain"), 0);
    test_write("model/config.json",
               test_format("{\"model_type\": \"%s\", \"text_config\": %s}",
                           _i ? "gemma3" : "qwen3_5", test_read("model/config.json")));
    test_result result = rig_export("--dtype fp32");
    assert_exit(result, 0);
    assert_contains(result.err, "no vision tower");
    assert_exit(test_shell("diff -r plain out"), 0);
}
END_TEST

START_TEST(takes_the_way_out_of_a_window) {
    rig_model("model_type=mistral sliding_window=16", "smollm");
    assert_key(rig_exported("--set model.max_position_embeddings=16"), "llama.context_length",
               "16");
}
END_TEST

START_TEST(refuses_before_training) {
    test_result result = test_ctrain("train", "llama", "checkpoint.export=gguf");
    assert_exit(result, 2);
    assert_contains(result.err, "has a tokenizer.json");
    assert_exit(test_shell("test -s out/metrics.jsonl"), 1);
}
END_TEST

/* ---- Files ---- */

START_TEST(names_the_file_in_the_modelfile) {
    rig_model("", "smollm");
    assert_exit(test_shell("ctrain export model 'my \"best\" #1.gguf' --format gguf"), 0);
    assert_contains(test_read("Modelfile"), "FROM ./my \"best\" #1.gguf\n");
    static const char *const wrong[] = {"a\nSYSTEM b", "a.gguf ", "Modelfile"};
    for (int i = 0; i < CT_COUNT(wrong); i++) {
        test_result result = test_shell("ctrain export model 'out/%s' --format gguf", wrong[i]);
        assert_exit(result, 2);
        assert_contains(result.err, "Ollama's");
    }
}
END_TEST

/* Other programs hold files like this one. Never write it again; a change is version 2. */
START_TEST(still_writes_version_1) {
    rig_model(WIDE LLAMA3_ROPE "num_hidden_layers=1 tie_word_embeddings=true", "llama3");
    test_write("model/chat_template.jinja",
               "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}"
               "{% endfor %}assistant: ");
    assert_key(rig_exported("--dtype q8_0"), "ctrain.format_version", "1");
    assert_exit(test_shell("diff -r out '%s'", test_source("tests/checkpoints/gguf-1")), 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("gguf");
    tcase_add_loop_test(test_case(suite, "conformance"), conforms, 0,
                        test_case_count(conformance_checkpoint));
    TCase *tests = test_case(suite, "tensors");
    tcase_add_loop_test(tests, names_and_orders_each_tensor, 0, CT_COUNT(families));
    tcase_add_loop_test(tests, writes_each_type, 0, CT_COUNT(types));
    tcase_add_loop_test(tests, refuses_a_weight_that_the_type_cannot_hold, 0, 2);
    tests = test_case(suite, "keys");
    tcase_add_test(tests, writes_the_shape);
    tcase_add_test(tests, writes_llama3_scaling_as_a_tensor);
    tcase_add_loop_test(tests, refuses_only_a_model_that_llama_cpp_would_get_wrong, 0,
                        CT_COUNT(models));
    tcase_add_test(tests, refuses_layers_at_no_interval);
    tcase_add_loop_test(tests, writes_what_sets_a_model_apart, 0, CT_COUNT(family_keys));
    tcase_add_test(tests, deals_out_the_value_heads);
    tcase_add_loop_test(tests, writes_a_release_as_its_text_model, 0, 2);
    tcase_add_test(tests, takes_the_way_out_of_a_window);
    tcase_add_test(tests, refuses_before_training);
    tests = test_case(suite, "files");
    tcase_add_test(tests, names_the_file_in_the_modelfile);
    tcase_add_test(tests, still_writes_version_1);
    return suite;
}
