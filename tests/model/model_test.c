/* The llama plugin: the model suite on each family, and RoPE far along a sequence. */
#include "core/run/job.h"
#include "tests/support/support.h"

#include <math.h>

#define SMALL                                                                         \
    "vocab_size=37", "hidden_size=16", "intermediate_size=24", "num_hidden_layers=2", \
        "num_attention_heads=4", "num_key_value_heads=2", "initializer_range=0.2"

static const char *const families[][20] = {
    {NULL},
    {SMALL, "tie_word_embeddings=true", "rope_type=linear", "factor=3", "head_dim=6"},
    {SMALL, "model_type=mistral", "sliding_window=3"},
    {SMALL, "model_type=granite", "attention_bias=true", "mlp_bias=true", "residual_multiplier=0.5",
     "embedding_multiplier=2", "logits_scaling=3", "attention_multiplier=0.4"},
    {SMALL, "model_type=qwen2", "use_sliding_window=true", "sliding_window=4",
     "max_window_layers=1"},
    {SMALL, "model_type=qwen3", "head_dim=8"},
    {SMALL, "model_type=gemma3_text", "head_dim=6", "sliding_window=3", "sliding_window_pattern=2"},
    {SMALL, "model_type=qwen3_5_text", "head_dim=8", "full_attention_interval=2",
     "linear_num_key_heads=2", "linear_num_value_heads=4", "linear_key_head_dim=6",
     "linear_value_head_dim=5", "rms_norm_eps=0.01"},
};

START_TEST(conforms) {
    test_conformance(&conformance_model[_i / CT_COUNT(families)], CT_KIND_MODEL, "llama",
                     families[_i % CT_COUNT(families)], NULL);
}
END_TEST

START_TEST(rope_is_exact_at_long_context) {
    enum { SEQUENCE = 131072, HEAD = 6 };
    ct_config *config = ct_config_create();
    ct_spec *spec;
    ct_job job;
    assert_ok(ct_config_parse(
        config,
        "[run]\ndevice=cpu\nprecision=bf16\n[train]\nseq_len=131072\nglobal_batch=1\n"
        "[model]\nvocab_size=2\nhidden_size=2\nintermediate_size=2\nnum_hidden_layers=1\n"
        "num_attention_heads=1\nhead_dim=6\nrope_theta=5e5",
        "", "."));
    assert_ok(ct_spec_open(config, CT_FOR_INFERENCE, &spec));
    assert_ok(ct_job_join(&job, spec, &(ct_comm_setup){.ranks = 1, .local_ranks = 1}));
    assert_ok(ct_job_plan(&job));
    assert_ok(ct_job_start(&job, NULL));
    const float *table = NULL;
    for (int i = 0; i < job.rank->layout->arena.reservation_count; i++)
        if (job.rank->layout->arena.reservations[i].bytes == SEQUENCE * HEAD * sizeof(float))
            table = *job.rank->layout->arena.reservations[i].memory;
    ck_assert_ptr_nonnull(table);
    for (int p = 0; table && p < 3; p++)
        for (int i = 0, position = (int[]){257, 8191, 131071}[p]; i < HEAD / 2; i++) {
            long double angle = position * powl(5e5L, -2.0L * i / HEAD);
            ck_assert_double_eq_tol(table[position * HEAD + i], cosl(angle), 1e-7);
            ck_assert_double_eq_tol(table[position * HEAD + HEAD / 2 + i], sinl(angle), 1e-7);
        }
    assert_ok(ct_job_close(&job, CT_OK));
}
END_TEST

START_TEST(only_rope_may_change_on_resume) {
    const ct_plugin *plugin;
    assert_ok(ct_plugin_load(CT_KIND_MODEL, "llama", &plugin));
    const ct_model_ops *ops = plugin->ops;
    static const char *const rope[] = {"rope_theta", "factor", "low_freq_factor",
                                       "high_freq_factor", "original_max_position_embeddings"};
    static const char *const others[] = {"model_type", "rms_norm_eps", "sliding_window", "layer 1"};
    for (int i = 0; i < CT_COUNT(rope); i++)
        ck_assert(ops->may_change(NULL, rope[i]));
    for (int i = 0; i < CT_COUNT(others); i++)
        ck_assert(!ops->may_change(NULL, others[i]));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("model");
    TCase *tests = test_case(suite, "model");
    tcase_add_loop_test(tests, conforms, 0,
                        test_case_count(conformance_model) * CT_COUNT(families));
    tcase_add_test(tests, rope_is_exact_at_long_context);
    tcase_add_test(tests, only_rope_may_change_on_resume);
    return suite;
}
