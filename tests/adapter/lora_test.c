/* The lora adapter's settings, its fresh matrices, and PEFT's folders. */
#include "core/state/initial.h"
#include "tests/adapter/tuning.h"

#include <math.h>

#define FRESH "adapter.weights= "

START_TEST(conforms) {
    test_conformance(&conformance_adapter[_i], CT_KIND_ADAPTER, "lora", NULL, NULL);
}
END_TEST

START_TEST(the_example_conforms) {
    test_conformance(&conformance_adapter[_i], CT_KIND_ADAPTER,
                     test_built("examples/plugins/.libs/norms.so"), NULL, NULL);
}
END_TEST

START_TEST(a_fresh_adapter_changes_nothing) {
    ck_assert_double_eq(loss_of("lora", FRESH), plain_loss_of("lora", "$CASES/lora/model"));
}
END_TEST

START_TEST(a_starts_uniform) {
    const ct_plan *plan = plan_of("lora", FRESH "adapter.rank=64", 0);
    const ct_parameter *a = ct_plan_find(plan, "model.layers.1.self_attn.k_proj.lora_A.weight");
    float values[64 * 64];
    ct_piece piece = ct_piece_of(a, CT_WEIGHT, CT_F32, (ct_range){0, CT_COUNT(values)});
    assert_ok(ct_piece_read(ct_initial_reader(planned->layout), &piece, values));
    int quarters[4] = {0};
    for (int i = 0; i < CT_COUNT(values); i++) {
        ck_assert_float_lt(fabsf(values[i]), 0.125f);
        quarters[(int)((values[i] + 0.125f) * 16)]++;
    }
    for (int i = 0; i < 4; i++)
        ck_assert_int_lt(abs(quarters[i] - 1024), 100);
}
END_TEST

START_TEST(rslora_scales_by_the_root) {
    run_into("root", "train", "lora", FRESH "adapter.rank=4 adapter.alpha=3 adapter.rslora=true");
    run_into("plain", "train", "lora", FRESH "adapter.rank=4 adapter.alpha=6");
    assert_same_metric("root", "plain", "grad_norm", 0);
}
END_TEST

/* The case's adapter in ./adapter, with one key of its configuration changed. */
static void copy_adapter(const char *key, const char *value) {
    assert_exit(test_shell("cp -r $CASES/lora/adapter .; chmod -R u+w adapter"), 0);
    json_auto_t *config = json_load_file("adapter/adapter_config.json", 0, NULL);
    ck_assert(!json_object_set_new(config, key, json_loads(value, JSON_DECODE_ANY, NULL)));
    ck_assert(!json_dump_file(config, "adapter/adapter_config.json", 0));
}

static const struct {
    const char *settings, *targets, *whole;
} chosen[] = {
    {"adapter.targets=v_proj,q_proj", "[\"q_proj\", \"v_proj\"]", "[]"},
    {"adapter.targets=[\"mlp.up_proj\"]", "[\"up_proj\"]", "[]"},
    {"adapter.targets=*.2.*.o_proj", "[\"model.layers.2.self_attn.o_proj\"]", "[]"},
    {"adapter.train=mlp,norm", "[\"q_proj\", \"k_proj\", \"v_proj\", \"o_proj\"]",
     "[\"gate_proj\", \"up_proj\", \"down_proj\", \"model.norm\"]"},
    {"adapter.targets=q_proj adapter.train=lm_head model.tie_word_embeddings=true", "[\"q_proj\"]",
     "[\"embed_tokens\", \"lm_head\"]"},
};

START_TEST(names_choose_modules) {
    plan_of("lora", test_format(FRESH "%s", chosen[_i].settings), 0);
    const ct_adapter *adapter = &planned->layout->adapter;
    assert_contains(
        adapter->ops->identity(adapter->self),
        test_format("targets = %s\ntrain = %s\n", chosen[_i].targets, chosen[_i].whole));
}
END_TEST

static const char *const same_targets[] = {"\"all-linear\"",
                                           "\"(?:.*?layers\\\\.\\\\d+)\\\\..*_proj\"",
                                           "\"model.layers.[\\\\d]{1,}?[\\\\w\\\\.]+?_proj\""};

START_TEST(stored_targets_may_be_an_expression) {
    copy_adapter("target_modules", same_targets[_i]);
    test_reference("lora", "adapter.weights=adapter");
}
END_TEST

START_TEST(targets_stand_in_for_an_expression_that_cannot_be_read) {
    copy_adapter("target_modules", "\"(?!.*visual).*_proj\"");
    test_reference("lora", "adapter.weights=adapter adapter.targets=all-linear");
}
END_TEST

static const struct {
    const char *settings, *message;
} refused_settings[] = {
    {FRESH "adapter.targets=q_proj,qkv_proj",
     "\"qkv_proj\", which is none of the blocks' projections: q_proj, k_proj, v_proj, o_proj, "
     "gate_proj, up_proj, down_proj"},
    {FRESH "adapter.targets=lm_head", "to train it whole, name it in `train`"},
    {FRESH "adapter.train=head", "none of the modules: embed_tokens, input_layernorm,"},
    {FRESH "adapter.targets=q_proj adapter.train=self_attn", "leaves no projection to adapt"},
    {FRESH "adapter.train=k_proj adapter.base=nf4", "as they share a GEMM"},
    {FRESH "adapter.train=lm_head train.freeze=lm_head.*", "train.freeze freezes it"},
    {FRESH "adapter.dropout=0.05", "only 0 is"},
    {"adapter.rank=16", "is not the 4 of the adapter in"},
    {"adapter.targets=q_proj", "for which the model has no place"},
    {"adapter.weights=$CASES/lora/model", "holds no adapter"},
    {"model.weights=$CASES/lora/adapter", "is an adapter; name it in [adapter] weights"},
    {"model.weights=$CASES/qwen3/model", "the adapter is for another base model"},
    {"model.weights=$CASES/llama/model", "the adapter is for another base model"},
};

START_TEST(refuses_settings) {
    assert_says(test_ctrain("train", "lora", test_format("%s", refused_settings[_i].settings)), 2,
                refused_settings[_i].message);
}
END_TEST

static const struct {
    const char *key, *value, *message;
} refused_keys[] = {
    {"use_dora", "true", "use_dora = true, which is not implemented"},
    {"rank_pattern", "{\"q_proj\": 8}", "rank_pattern"},
    {"bias", "\"all\"", "bias = \"all\""},
    {"init_lora_weights", "\"pissa\"", "pissa"},
    {"peft_type", "\"IA3\"", "IA3"},
    {"a_later_config", "{\"on\": true}", "a_later_config"},
    {"lora_dropout", "0.05", "set dropout = 0 in [adapter]"},
    {"target_modules", "[\"q_proj\", \"lm_head\"]", "has lm_head in target_modules"},
    {"target_modules", "\".*(q_proj|lm_head)\"", "has lm_head in target_modules"},
    {"target_modules", "\"(?!.*mlp).*_proj\"", "more than a POSIX regular expression can say"},
    {"target_modules", "\"((.{255}){255}){255}\"", "too intricate"},
    {"target_modules", "\"(.*)*_proj\"", "too intricate"},
    {"target_modules", "\"(.*)\\\\2_proj\"", "too intricate"},
    {"target_modules", "\"(((((((((((((((((((((((((((((((((.*)))))))))))))))))))))))))))))))))\"",
     "too intricate"},
    {"lora_alpha", "1e300", "not a number from 1e-9 to 1e9"},
    {"target_modules", "[\"c_attn\"]", "is for another base model"},
    {"target_modules", "[7]", "neither a text nor a list"},
    {"layers_to_transform", "[0, 1]", "for which the model has no place"},
    {"r", "0", "not a whole number from 1"},
};

START_TEST(refuses_what_peft_has_and_we_lack) {
    copy_adapter(refused_keys[_i].key, refused_keys[_i].value);
    assert_says(test_ctrain("train", "lora", "adapter.weights=adapter"), 2,
                refused_keys[_i].message);
}
END_TEST

START_TEST(dropout_may_be_given_up) {
    copy_adapter("lora_dropout", "0.05");
    test_reference("lora", "adapter.weights=adapter adapter.dropout=0");
    assert_exit(test_shell("ctrain export adapter merged --dtype fp32 --model $CASES/lora/model"),
                0);
    ck_assert_double_eq_tol(plain_loss_of("lora", "merged"), loss_of("lora", "run.output=none"),
                            1e-5);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("lora");
    TCase *conformance = test_case(suite, "conformance");
    tcase_add_loop_test(conformance, conforms, 0, test_case_count(conformance_adapter));
    tcase_add_loop_test(conformance, the_example_conforms, 0, test_case_count(conformance_adapter));
    TCase *tests = test_case(suite, "lora");
    tcase_add_test(tests, a_fresh_adapter_changes_nothing);
    tcase_add_test(tests, a_starts_uniform);
    tcase_add_test(tests, rslora_scales_by_the_root);
    tcase_add_loop_test(tests, names_choose_modules, 0, CT_COUNT(chosen));
    tcase_add_loop_test(tests, stored_targets_may_be_an_expression, 0, CT_COUNT(same_targets));
    tcase_add_loop_test(tests, refuses_settings, 0, CT_COUNT(refused_settings));
    tcase_add_loop_test(tests, refuses_what_peft_has_and_we_lack, 0, CT_COUNT(refused_keys));
    tcase_add_test(tests, dropout_may_be_given_up);
    tcase_add_test(tests, targets_stand_in_for_an_expression_that_cannot_be_read);
    return suite;
}
