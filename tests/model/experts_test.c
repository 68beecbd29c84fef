/* A model with experts on one rank: its keys, its files, and the other features with it. */
#include "tests/support/training.h"

#include <jansson.h>
#include <string.h>

static const struct {
    const char *name, *settings, *message;
} refusals[] = {
    {"mixtral", "model.num_experts_per_tok=9",
     "num_experts_per_tok = 9 is more than the 8 experts"},
    {"mixtral", "model.router_jitter_noise=0.01", "router_jitter_noise = 0.01 is not implemented"},
    {"mixtral", "model.norm_topk_prob=false", "has no effect in this model_type"},
    {"mixtral", "model.num_local_experts=7", "and the model's is 7 x 64"},
    {"granite-moe", "model.intermediate_size=16",
     "has 384 rows of 64, and the model's has 256 of 64"},
    {"qwen3-moe", "model.mlp_only_layers=one", "is not a list of layers' numbers"},
    {"llama", "model.num_experts=4", "granitemoe and qwen3_5_moe_text have experts"},
    {"llama", "model.router_aux_loss_coef=0.1", "granitemoe and qwen3_5_moe_text have experts"},
    {"mixtral", "train.freeze=*.experts.3.*", "they share a GEMM"},
    {"mixtral", "adapter.targets=w1",
     "none of the blocks' projections: q_proj, k_proj, v_proj, o_proj"},
    {"mixtral", "adapter.train=w2 checkpoint.export=peft",
     "cannot hold a trained router or expert"},
    {"qwen3-moe", "adapter.train=gate checkpoint.export=peft",
     "layers.0.mlp.gate.weight\" is; export"},
    {"qwen3-moe", "checkpoint.export=gguf",
     "a qwen3_moe model with a dense layer, as its layer 1 is"},
    {"qwen3-moe", "checkpoint.export=gguf model.norm_topk_prob=false",
     "with norm_topk_prob = false"},
};

START_TEST(what_we_lack_is_refused) {
    assert_says(test_ctrain("train", refusals[_i].name, refusals[_i].settings), 2,
                refusals[_i].message);
}
END_TEST

static const char *const other_routing[] = {"\"scoring_func\": \"sigmoid\"", "\"n_group\": 4",
                                            "\"shared_expert_intermediate_size\": 16",
                                            "\"num_experts\": 4"};

START_TEST(other_routing_in_a_file_is_refused) {
    assert_exit(test_shell("sed '1s/{/{%s,/' $CASES/mixtral/model/config.json >config.json",
                           other_routing[_i]),
                0);
    test_result run = test_ctrain("train", "mixtral", "model.weights= model.config=config.json");
    assert_says(
        run, 2,
        test_format("%.*s", (int)strcspn(other_routing[_i] + 1, "\""), other_routing[_i] + 1));
}
END_TEST

static double token_flops(const char *settings) {
    test_result run =
        test_shell("ctrain plan --json -c $CASES/mixtral/run.ini --set hardware.flops=1e12 %s",
                   test_settings(settings));
    assert_exit(run, 0);
    json_auto_t *plan = json_loads(run.out, 0, NULL);
    return 1e12 * json_number_value(json_object_get(plan, "estimated_mfu")) /
           json_number_value(json_object_get(plan, "estimated_tokens_per_s"));
}

/* A dense model of the same active size lacks only the routers: 3 layers of 8 x 64, three times. */
START_TEST(flops_count_the_active_experts) {
    assert_exit(test_shell("sed 's/mixtral/mistral/; /num_local_experts/d' "
                           "$CASES/mixtral/model/config.json >dense.json"),
                0);
    const char *dense = "model.weights= model.config=dense.json model.intermediate_size=48";
    ck_assert_double_eq_tol(token_flops("") - token_flops(dense), 3 * 3 * 2 * 8 * 64, 0.5);
}
END_TEST

static const char *const methods[] = {"optimizer.plugin=muon", "adapter.rank=4",
                                      "adapter.rank=4 adapter.base=nf4", "run.precision=fp8",
                                      "run.precision=bf16 optimizer.state=bf16"};

START_TEST(it_learns_and_recomputation_keeps_the_bits) {
    static const char *const modes[] = {"none", "selective", "full"};
    double norms[CT_COUNT(modes)];
    for (int i = 0; i < CT_COUNT(modes); i++) {
        assert_exit(
            test_ctrain("train", "qwen3-moe",
                        test_format("%s run.deterministic=true train.recompute=%s run.output=%s",
                                    methods[_i], modes[i], modes[i])),
            0);
        norms[i] = test_metric(modes[i], "grad_norm").values[7];
    }
    ck_assert(norms[0] == norms[1] && norms[0] == norms[2]);
    test_series losses = test_metric("none", "loss");
    ck_assert_double_lt(losses.values[7], losses.values[0] - 0.3);
}
END_TEST

START_TEST(an_adapter_leaves_the_routers_and_experts_alone) {
    assert_exit(test_ctrain("train", "granite-moe", "adapter.rank=2 checkpoint.export=peft,hf"), 0);
    assert_exit(test_shell("grep -aq o_proj.lora_A out/export/*.safetensors && "
                           "! grep -aq block_sparse_moe out/export/*.safetensors && "
                           "grep -aq input_linear out/export-hf/model.safetensors"),
                0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("experts");
    TCase *tests = test_case(suite, "experts");
    tcase_add_loop_test(tests, what_we_lack_is_refused, 0, CT_COUNT(refusals));
    tcase_add_loop_test(tests, other_routing_in_a_file_is_refused, 0, CT_COUNT(other_routing));
    tcase_add_test(tests, flops_count_the_active_experts);
    tcase_add_loop_test(tests, it_learns_and_recomputation_keeps_the_bits, 0, CT_COUNT(methods));
    tcase_add_test(tests, an_adapter_leaves_the_routers_and_experts_alone);
    return suite;
}
