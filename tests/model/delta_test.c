/* The gated delta rule's state and convolution: they restart at each packed sample, and go on from
 * one generated token to the next. */
#include "cli/commands/sampler.h"
#include "core/run/load.h"
#include "tests/support/training.h"

#include <math.h>

enum { VOCABULARY = 259, HIDDEN = 64, SAMPLES = 3, OWN_TOKENS = 80 };

/* The first ends inside its second chunk. Together they fill one row of 150. */
static const int lengths[SAMPLES] = {70, 9, 67};

/* Sample s has only tokens from s * OWN_TOKENS on, and `shift` changes the middle one's. */
static void write_samples(int shift, bool as_one) {
    const char *text = "";
    for (int s = 0; s < SAMPLES; s++) {
        text = test_format("%s%s", text,
                           !s       ? "{\"input_ids\": ["
                           : as_one ? ","
                                    : "]}\n{\"input_ids\": [");
        for (int i = 0; i < lengths[s]; i++)
            text = test_format("%s%s%d", text, i ? "," : "",
                               s * OWN_TOKENS + (7 * i + (s == 1) * shift) % OWN_TOKENS);
    }
    test_write("data.jsonl", test_format("%s]}\n", text));
}

/* The embedding's, times a constant: Adam's first moment after one step. */
static void find_gradient(int shift, bool as_one, const char *layout, float *gradient) {
    static int runs;
    write_samples(shift, as_one);
    const char *settings =
        test_format("run.output=%d data.path=data.jsonl train.steps=1 optimizer.clip=0 "
                    "run.deterministic=true train.global_batch=%d train.micro_batch=3 %s",
                    ++runs, as_one ? 1 : SAMPLES, layout);
    assert_exit(test_ctrain("train", "qwen3.5", settings), 0);
    ct_checkpoint *saved;
    ct_piece piece = {"model.language_model.embed_tokens.weight",
                      CT_FIRST_MOMENT,
                      CT_F32,
                      2,
                      VOCABULARY,
                      HIDDEN,
                      .box = {{0, VOCABULARY}, {0, HIDDEN}},
                      .range = {0, (int64_t)VOCABULARY * HIDDEN}};
    assert_ok(ct_checkpoint_open(test_format("%d/checkpoints/step-1", runs), NULL, NULL, &saved));
    assert_ok(ct_checkpoint_read(saved, &piece, gradient));
    ct_checkpoint_close(saved);
}

/* For each sample, how far changing the middle one moves the gradient of its tokens. */
static void find_moves(bool as_one, const char *layout, double *moves) {
    static float before[VOCABULARY * HIDDEN], after[VOCABULARY * HIDDEN];
    find_gradient(0, as_one, layout, before);
    find_gradient(3, as_one, layout, after);
    for (int s = 0; s < SAMPLES; s++) {
        double moved = 0, size = 0;
        for (int i = s * OWN_TOKENS * HIDDEN; i < (s + 1) * OWN_TOKENS * HIDDEN; i++) {
            moved += fabs((double)after[i] - before[i]);
            size += fabs((double)before[i]);
        }
        moves[s] = moved / size;
    }
}

static const char *const layouts[] = {"", "parallel.cp.size=2",
                                      "parallel.cp.size=3 parallel.tp.size=2"};

START_TEST(changing_a_packed_sample_moves_no_others_gradient) {
    double moves[SAMPLES];
    find_moves(false, layouts[_i], moves);
    ck_assert_double_eq(moves[0], 0);
    ck_assert_double_gt(moves[1], 0.1);
    ck_assert_double_eq(moves[2], 0);
}
END_TEST

/* With no attention at all, so that it is the delta rule's leak that would be seen. */
START_TEST(it_would_move_them_if_they_were_one_sample) {
    double moves[SAMPLES];
    find_moves(true, "model.num_hidden_layers=2", moves);
    ck_assert_double_gt(moves[0], 1e-3);
    ck_assert_double_gt(moves[2], 1e-3);
}
END_TEST

/* tests/checkpoints/delta-2 is the output of delta.ini, stopped at step 3. */
START_TEST(the_frozen_sample_resumes) {
    const char *samples = test_source("tests/checkpoints");
    test_result runs =
        test_shell("cp -r %s/delta-2 out && chmod -R u+w out && for output in straight out; do "
                   "ctrain -c %s/delta.ini --set run.output=$output 2>&1; done",
                   samples, samples);
    assert_exit(runs, 0);
    assert_contains(runs.out, "at step 3");
    ck_assert_double_eq_tol(test_metric("out", "grad_norm").values[5] /
                                test_metric("straight", "grad_norm").values[5],
                            1, 3e-5);
}
END_TEST

enum { TOKENS = 80 };

static void start_sampler(const char *name, ct_job *job, sampler *s) {
    ct_config *config = ct_config_create();
    ct_spec *spec;
    ct_origin origin = {0};
    assert_ok(ct_config_parse(
        config,
        test_format(
            "[run]\ndevice=cpu\n[train]\nseq_len=%d\nglobal_batch=1\n[model]\nweights=model",
            TOKENS),
        "", test_source(test_format("tests/cases/%s", name))));
    assert_ok(ct_spec_open(config, CT_FOR_INFERENCE, &spec));
    assert_ok(ct_job_join(job, spec, &(ct_comm_setup){.ranks = 1, .local_ranks = 1}));
    assert_ok(ct_job_plan(job));
    sampler_attach(s, job);
    assert_ok(ct_job_start(job, NULL));
    assert_ok(ct_load_start(job->rank->state, job->comm, &origin));
    ct_origin_free(&origin);
}

/* The lengths go up by less than the convolution spans and by more than a chunk, and then back. */
START_TEST(predicting_in_parts_gives_the_logits_of_the_whole) {
    static const int32_t parts[] = {1, 2, 4, 72, 73, 74, 40, 41};
    static float expected[CT_COUNT(parts)][VOCABULARY], logits[VOCABULARY];
    int32_t tokens[TOKENS];
    ct_job job;
    sampler s;
    for (int i = 0; i < TOKENS; i++)
        tokens[i] = 37 * i % VOCABULARY;
    start_sampler(_i ? "gemma3" : "qwen3.5", &job, &s);
    for (int i = 0; i < CT_COUNT(parts); i++) {
        sampler_rewind(&s, 0);
        assert_ok(sampler_predict(&s, tokens, parts[i], expected[i]));
    }
    for (int i = 0; i < CT_COUNT(parts); i++) {
        sampler_rewind(&s, parts[i] - 1);
        assert_ok(sampler_predict(&s, tokens, parts[i], logits));
        for (int token = 0; token < VOCABULARY; token++)
            ck_assert_float_eq_tol(logits[token], expected[i][token], 1e-4);
    }
    assert_ok(ct_job_close(&job, CT_OK));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("delta");
    TCase *tests = test_case(suite, "delta");
    tcase_add_loop_test(tests, changing_a_packed_sample_moves_no_others_gradient, 0,
                        CT_COUNT(layouts));
    tcase_add_test(tests, it_would_move_them_if_they_were_one_sample);
    tcase_add_test(tests, the_frozen_sample_resumes);
    tcase_add_loop_test(tests, predicting_in_parts_gives_the_logits_of_the_whole, 0, 2);
    return suite;
}
