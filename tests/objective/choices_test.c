/* ctrain eval --choices. tests/interop/objectives.py compares a real model's scores with
 * transformers'. */
#include "tests/support/training.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static void set_up(void) {
    test_write(
        "run.ini",
        test_format("[run]\ndevice = cpu\n[model]\nvocab_size = 4096\nhidden_size = 16\n"
                    "intermediate_size = 16\nnum_hidden_layers = 2\nnum_attention_heads = 2\n"
                    "initializer_range = 0.2\n[data]\nplugin = sft\ntokenizer = %s\n"
                    "[train]\nseq_len = 40\nglobal_batch = 3\nvalidation_samples = 1\n",
                    test_source("tests/tokenizers/smollm")));
}

static test_result ask(const char *lines, const char *settings) {
    test_write("questions.jsonl", lines);
    return test_shell(
        "rm -f scores; ctrain eval -c run.ini --choices questions.jsonl --scores scores %s",
        test_settings(settings));
}

static double score(int question, int choice) {
    json_auto_t *line = json_loads(test_shell("sed -n %dp scores", question + 1).out, 0, NULL);
    const json_t *value = json_array_get(json_object_get(line, "log_probabilities"), choice);
    ck_assert(json_is_number(value));
    return json_number_value(value);
}

/* A fresh model finds few tokens likelier than many, and long words likelier for each byte. */
#define QUESTIONS                                                                                 \
    "{\"context\": \"It is\", \"choices\": [\" q\", \" the the the the\"], \"answer\": 0}\n"      \
    "{\"context\": \"It is \", \"choices\": [\"q\", \"the the the the\"], \"answer\": 0}\n"       \
    "{\"context\": \"\", \"choices\": [\"zqzqzq\", \"xjxjxjxj\", \" the\"], \"answer\": 2}\n"     \
    "{\"context\": \"It is the the\", \"choices\": [\" the the\", \" zqzqzq\"], \"answer\": 1}\n" \
    "{\"context\": \"It is\", \"choices\": [\" the the\", \" zqzqzq\"], \"answer\": 0}\n"

START_TEST(scores_follow_the_chain_rule_under_any_layout) {
    test_result run = ask(QUESTIONS, "");
    assert_exit(run, 0);
    ck_assert_str_eq(run.out, "accuracy 0.8000  per-byte accuracy 0.4000  (5 questions, step 0)\n");
    ck_assert_double_eq_tol(score(0, 1), score(1, 1), 1e-4);
    ck_assert_double_eq_tol(score(0, 1), score(4, 0) + score(3, 0), 1e-4);
    double alone = score(2, 1);
    ck_assert_str_eq(ask(QUESTIONS, "parallel.tp.size=2 parallel.pp.size=2 parallel.dp.size=2 "
                                    "objective.plugin=dpo")
                         .out,
                     run.out);
    ck_assert_double_eq_tol(score(2, 1), alone, 1e-4);
    assert_exit(test_shell("test ! -e out/metrics.jsonl"), 0);
}
END_TEST

START_TEST(a_long_context_loses_its_start) {
    const char *lines =
        "{\"context\": \"zqzq the the the\", \"choices\": [\" the\", \" a\"], \"answer\": 0}\n"
        "{\"context\": \" the the the\", \"choices\": [\" the\", \" a\"], \"answer\": 0}\n";
    assert_says(ask(lines, "train.seq_len=3"), 0, "2 choices lose the start of their context");
    ck_assert_double_eq_tol(score(0, 0), score(1, 0), 1e-5);
}
END_TEST

static const struct {
    const char *line;
    int status;
    const char *message;
} faults[] = {
    {"{\"context\": null, \"choices\": [], \"answer\": 0}", 2, "must be a text"},
    {"", 2, "has no questions"},
    {"\n{\"ctx\": \"a\", \"endings\": []}", 2, "questions.jsonl:2: a question needs"},
    {"{\"context\": \"a\", \"choices\": [\" b\"], \"answer\": 0}", 2, "two or more texts"},
    {"{\"context\": \"a\", \"choices\": [\" b\", \"\"], \"answer\": 0}", 2, "choice 1 is empty"},
    {"{\"context\": \"a\", \"choices\": [\" b\", \" c\"], \"answer\": 2}", 2, "from 0 to 1"},
    {"{\"context\": \"a\", \"choices\": [\" b\", \" c\"], \"answer\": \"B\"}", 2, "from 0 to 1"},
    {"{\"context\": \"a\", \"choices\": [\" b\", \" zqzqzqzqzq\"], \"answer\": 0}", 2,
     "1 to seq_len, 6"},
    {"{\"context\": \"It is\", \"choices\": [\"b\", \"c\"], \"answer\": 0}", 0, "no space parts"},
};

START_TEST(faults_are_named) {
    assert_says(ask(faults[_i].line, "train.seq_len=6"), faults[_i].status, faults[_i].message);
}
END_TEST

START_TEST(it_needs_a_tokenizer_and_overwrites_nothing) {
    assert_says(ask(QUESTIONS, "data.tokenizer="), 2, "name one with --tokenizer");
    assert_says(test_shell("ctrain eval -c run.ini --choices questions.jsonl --tokenizer nowhere"),
                2, "nowhere");
    assert_says(
        test_shell("ctrain eval -c run.ini --choices questions.jsonl --scores questions.jsonl"), 2,
        "already exists");
    ck_assert_str_eq(test_read("questions.jsonl"), QUESTIONS);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("choices");
    TCase *tests = test_case(suite, "choices");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, scores_follow_the_chain_rule_under_any_layout);
    tcase_add_test(tests, a_long_context_loses_its_start);
    tcase_add_loop_test(tests, faults_are_named, 0, CT_COUNT(faults));
    tcase_add_test(tests, it_needs_a_tokenizer_and_overwrites_nothing);
    return suite;
}
