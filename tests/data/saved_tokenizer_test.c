/* The tokenizer's way from the data to the checkpoints and the export. */
#include "tests/support/training.h"

#include <jansson.h>
#include <string.h>

#define CONFIG "out/export/config.json"
#define GENERATION "out/export/generation_config.json"
#define TOKENIZER_CONFIG "out/export/tokenizer_config.json"

#define TEXT "data.plugin=text data.path=a.txt data.tokenizer=t"
#define TOKENS "data.plugin=tokens data.path=a"
#define CHATS "data.plugin=sft data.path=a.jsonl data.tokenizer=t"
#define TEMPLATE "{% for m in messages %}{{ m.content }}</s>{% endfor %}"

static void shell(const char *command) { assert_exit(test_shell("set -e; %s", command), 0); }

/* The folder t has a tokenizer in which <s> is 420 and </s> 421, and u has another. The folder m
 * has a model's config.json. */
static void set_up(void) {
    shell(test_format("cp -r %s t; cp -r %s u; mkdir m; chmod -R u+w t u; seq 40 >a.txt",
                      test_source("tests/tokenizers/llama2"),
                      test_source("tests/tokenizers/qwen")));
    test_write("a.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}, "
                          "{\"role\": \"assistant\", \"content\": \"b\"}]}\n");
    test_write("m/config.json", "{}");
    test_write("run.ini",
               "[run]\ndevice=cpu\n[model]\nconfig=m\nvocab_size=512\nhidden_size=4\n"
               "intermediate_size=4\nnum_hidden_layers=1\nnum_attention_heads=1\n"
               "[train]\nsteps=1\nseq_len=32\nglobal_batch=1\n[checkpoint]\nexport=hf\n");
}

/* Returns its warnings. */
static const char *train(const char *settings) {
    test_result result = test_shell("ctrain -c run.ini %s", test_settings(settings));
    assert_exit(result, 0);
    const char *warnings = strstr(result.err, "warning");
    return warnings ? warnings : "";
}

/* As JSON, or "absent". */
static const char *member(const char *path, const char *key) {
    json_auto_t *json = json_load_file(path, 0, NULL);
    ck_assert_msg(json, "%s is not JSON", path);
    CT_SCOPED char *text = json_dumps(json_object_get(json, key), JSON_ENCODE_ANY | JSON_COMPACT);
    return test_format("%s", text ? text : "absent");
}

static const char *const sources[] = {TEXT, TOKENS, CHATS};

START_TEST(the_export_has_all_that_prompts_it) {
    set_up();
    test_write(
        "t/tokenizer_config.json",
        "{\"tokenizer_class\": \"LlamaTokenizer\", \"auto_map\": {}, \"eos_token\": \"</s>\", "
        "\"model_max_length\": 1000000000000000019884624838656}");
    shell("mkdir t/additional_chat_templates; touch t/tokenizer.model");
    test_write("t/chat_template.jinja", TEMPLATE);
    test_write("t/additional_chat_templates/rag.jinja", "RAG");
    shell("ctrain tokenize a.txt -t t -o a");
    train(sources[_i]);
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "tokenizer_class"), "\"PreTrainedTokenizerFast\"");
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "auto_map"), "absent");
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "padding_side"), "\"left\"");
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "bos_token"), "\"<s>\"");
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "chat_template"),
                     "[{\"name\":\"default\",\"template\":\"" TEMPLATE "\"},"
                     "{\"name\":\"rag\",\"template\":\"RAG\"}]");
    ck_assert_str_eq(member(CONFIG, "bos_token_id"), "420");
    ck_assert_str_eq(member(CONFIG, "eos_token_id"), "421");
    shell("test -e out/export/tokenizer.model; test ! -e out/export/chat_template.jinja\n"
          "cmp t/tokenizer.json out/export/tokenizer.json\n"
          "ctrain reshard out/checkpoints/step-1 again --format hf\n"
          "cmp again/tokenizer_config.json " TOKENIZER_CONFIG);
    ck_assert_str_eq(member("again/config.json", "eos_token_id"), "421");
}
END_TEST

/* Nothing here says which tokenizer made the tokens, so its class is left alone. */
START_TEST(the_models_own_tokenizer_keeps_its_templates) {
    set_up();
    shell("ctrain tokenize a.txt -t t -o a; rm -r a.tokenizer; cp t/tokenizer.json m\n"
          "mkdir m/additional_chat_templates; printf RAG >m/additional_chat_templates/rag.jinja");
    test_write("m/tokenizer_config.json", "{\"tokenizer_class\": \"X\", \"chat_template\": \"D\"}");
    train(TOKENS);
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "tokenizer_class"), "\"X\"");
    ck_assert_str_eq(
        member(TOKENIZER_CONFIG, "chat_template"),
        "[{\"name\":\"default\",\"template\":\"D\"},{\"name\":\"rag\",\"template\":\"RAG\"}]");
}
END_TEST

START_TEST(a_chosen_template_is_used_for_tools_too) {
    set_up();
    test_write("t/tokenizer_config.json",
               "{\"chat_template\": {\"default\": \"D\", \"tool_use\": \"T\", \"rag\": \"RAG\"}}");
    test_write("own.jinja", TEMPLATE);
    train(CHATS " data.chat_template=own.jinja");
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "chat_template"),
                     "[{\"name\":\"default\",\"template\":\"" TEMPLATE "\"},"
                     "{\"name\":\"rag\",\"template\":\"RAG\"}]");
}
END_TEST

/* What the model's two files list, a setting, and what the export's two list. */
static const char *const ends[][4] = {
    {"2", "", "421", "421"},
    {"[2, 422]", "", "[422,421]", "[422,421]"},
    {"[421, 2]", "", "[421,2]", "[421,2]"},
    {"2", "model.eos_token_id=7", "7", "421"},
    {"2", "data.eos=422", "421", "[421,422]"},
};

START_TEST(the_end_token_is_the_tokenizers) {
    set_up();
    test_write("m/config.json", test_format("{\"eos_token_id\": %s}", ends[_i][0]));
    shell("cp m/config.json m/generation_config.json");
    train(test_format(TEXT " %s", ends[_i][1]));
    ck_assert_str_eq(member(CONFIG, "eos_token_id"), ends[_i][2]);
    ck_assert_str_eq(member(GENERATION, "eos_token_id"), ends[_i][3]);
}
END_TEST

/* What happens after a.bin is made with t, the settings, and the warning if there is one. */
static const char *const mismatches[][3] = {
    {"cp t/* m", TOKENS, NULL},
    {"sed 's/,/, /' t/tokenizer.json >m/tokenizer.json", TOKENS, NULL},
    {"cp u/* m", TOKENS, "is not the model's"},
    {"cp u/* m", TEXT, "is not the model's"},
    {":", TOKENS " data.tokenizer=t/tokenizer.json", NULL},
    {":", TOKENS " data.tokenizer=u", "is not the tokenizer.json that made"},
    {"ctrain tokenize a.txt -t u -o b", TOKENS " data.validation=b",
     "made with different tokenizers"},
    {"ctrain tokenize a.txt -t u -o b; cp b.bin a.bin; cp b.idx a.idx", TOKENS,
     "a.tokenizer is ignored"},
    {":", TEXT " model.model_type=qwen2 model.num_key_value_heads=1",
     "PreTrainedTokenizerFast.from_pretrained"},
    {"cp u/* t", TEXT " model.model_type=qwen2 model.num_key_value_heads=1", NULL},
};

START_TEST(warns_of_another_tokenizer) {
    const char *const *row = mismatches[_i];
    set_up();
    shell(test_format("ctrain tokenize a.txt -t t -o a; %s", row[0]));
    const char *warnings = train(row[1]);
    if (row[2])
        assert_contains(warnings, row[2]);
    else
        ck_assert_str_eq(warnings, "");
}
END_TEST

START_TEST(unchanged_files_are_not_written_again) {
    set_up();
    train(TEXT " data.eos=422");
    shell("touch -d 2001-01-01 out/tokenizer/* old");
    train(TEXT " data.eos=422");
    ck_assert_str_eq(test_shell("find out/tokenizer -type f -newer old").out, "");
    train(TEXT " data.eos=7 data.tokenizer=u checkpoint.resume=never");
    shell("cmp u/tokenizer.json out/tokenizer/tokenizer.json");
}
END_TEST

/* ---- A record of version 1, which every later version must read. Never write it again. ---- */

static void copy_frozen_record(void) {
    set_up();
    shell(test_format("cp -r %s/* .; chmod -R u+w .", test_source("tests/tokenizers/recorded-1")));
}

START_TEST(reads_version_1) {
    copy_frozen_record();
    ck_assert_str_eq(train(TOKENS), "");
    shell("cmp a.tokenizer/tokenizer.json out/export/tokenizer.json");
    ck_assert_str_eq(member(CONFIG, "eos_token_id"), "2");
}
END_TEST

static const char *const bad_records[][2] = {
    {"sed -i '/version/s/1/2/' a.tokenizer/ctrain-tokens.json", "has version 2"},
    {"echo { >a.tokenizer/ctrain-tokens.json", "ctrain-tokens.json is damaged"},
    {"rm a.tokenizer/tokenizer.json", "a.tokenizer is incomplete"},
};

START_TEST(refuses_a_bad_record) {
    copy_frozen_record();
    test_result result =
        test_shell("%s; ctrain -c run.ini %s", bad_records[_i][0], test_settings(TOKENS));
    assert_exit(result, 2);
    assert_contains(result.err, bad_records[_i][1]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("saved tokenizer");
    TCase *tests = test_case(suite, "export");
    tcase_add_loop_test(tests, the_export_has_all_that_prompts_it, 0, CT_COUNT(sources));
    tcase_add_test(tests, the_models_own_tokenizer_keeps_its_templates);
    tcase_add_test(tests, a_chosen_template_is_used_for_tools_too);
    tcase_add_loop_test(tests, the_end_token_is_the_tokenizers, 0, CT_COUNT(ends));
    tcase_add_loop_test(tests, warns_of_another_tokenizer, 0, CT_COUNT(mismatches));
    tcase_add_test(tests, unchanged_files_are_not_written_again);
    tests = test_case(suite, "record");
    tcase_add_test(tests, reads_version_1);
    tcase_add_loop_test(tests, refuses_a_bad_record, 0, CT_COUNT(bad_records));
    return suite;
}
