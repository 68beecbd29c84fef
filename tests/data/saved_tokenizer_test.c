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

#define CONFIGURE(folder, members) "sed -i 's/}$/, " members "}/' " folder "/tokenizer_config.json;"
#define ADDS(text) "\"added_tokens_decoder\": {\"423\": {\"content\": \"" text "\"}}"
#define OTHER_END "\"eos_token\": \"<s>\""
#define RESPACED "sed 's/,/, /' t/tokenizer.json >m/tokenizer.json;"

/* What happens after a.bin is made with t, the settings, and the warning if there is one. */
static const char *const mismatches[][3] = {
    {"cp t/* m", TOKENS, NULL},
    {"cp t/* m;" RESPACED, TOKENS, NULL},
    {"cp t/* m;" RESPACED "printf D >m/chat_template.jinja", TOKENS, "has another chat template"},
    {"cp t/* m;" CONFIGURE("m", OTHER_END), TOKENS, "has another end token"},
    {"cp t/* m;" CONFIGURE("m", ADDS("x1")), TOKENS, "has other added tokens"},
    {"cp t/* m; sed -i 's/\"lstrip\": *false/\"lstrip\":true/' m/tokenizer.json", TOKENS,
     "splits text differently"},
    {"cp t/* m;" CONFIGURE("m", ADDS("x1")) CONFIGURE("t", ADDS("x2")), TEXT,
     "number their tokens differently"},
    {"cp t/* m;" CONFIGURE("t", ADDS("x2")), TEXT, NULL},
    {CONFIGURE("t", OTHER_END), TOKENS " data.tokenizer=t", "has another end token"},
    {"ctrain tokenize a.txt -t t -o a --eos 422", TOKENS " data.tokenizer=t", "that --eos chose"},
    {CONFIGURE("t", OTHER_END) "ctrain tokenize a.txt -t t -o b", TOKENS " data.validation=b",
     "with token 421, and "},
    {"cp a.bin b.bin; cp a.idx b.idx", TOKENS " data.path=b,a", "/b has none"},
    {"cp u/* m", TOKENS, "is not the model's"},
    {"cp u/* m", TEXT, "is not the model's"},
    {":", TOKENS " data.tokenizer=t/tokenizer.json", NULL},
    {":", TOKENS " data.tokenizer=u", "is not the tokenizer that made"},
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

/* The model's tokenizer.json is the recorded one, and the files beside it differ or do not. */
START_TEST(the_models_tokenizer_is_saved_only_if_it_is_the_recorded_one) {
    static const char *const edits[] = {"", CONFIGURE("m", OTHER_END), CONFIGURE("t", ADDS("x1"))};
    set_up();
    shell(
        test_format("cp t/* m; printf D >m/chat_template.jinja; %s ctrain tokenize a.txt -t t -o a",
                    edits[_i]));
    train(TOKENS);
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "eos_token"), "\"</s>\"");
    ck_assert_str_eq(member(CONFIG, "eos_token_id"), "421");
    shell(_i == 0 ? "test -e out/export/chat_template.jinja"
                  : "test ! -e out/export/chat_template.jinja");
    if (_i == 2)
        assert_contains(member(TOKENIZER_CONFIG, "added_tokens_decoder"), "x1");
}
END_TEST

/* ---- The user's files ---- */

#define USERS_FOLDER(name)                                       \
    "mkdir -p " name "; cp t/* " name "; printf OLD | tee " name \
    "/{merges.txt,chat_template.jinja};"

/* What is at a.tokenizer, the tokenizer, and the exit status. */
static const struct {
    const char *made, *tokenizer;
    int status;
} in_the_way[] = {
    {USERS_FOLDER("a.tokenizer"), "u", 2},
    {"echo mine >a.tokenizer;", "u", 2},
    {USERS_FOLDER("a.tokenizer"), "./a.tokenizer/", 0},
    {"cp t/tokenizer.json a.tokenizer;", "$PWD/a.tokenizer", 0},
};

START_TEST(tokenize_leaves_the_users_tokenizer_alone) {
    set_up();
    shell(test_format("%s cp -r a.tokenizer before", in_the_way[_i].made));
    test_result result = test_shell("ctrain tokenize a.txt -t %s -o a", in_the_way[_i].tokenizer);
    assert_exit(result, in_the_way[_i].status);
    assert_contains(result.err, result.status ? "is in the way" : "stays as it is");
    shell(result.status ? "test ! -e a.bin" : "test -e a.bin");
    shell("diff -r before a.tokenizer");
}
END_TEST

START_TEST(a_new_record_keeps_no_old_template) {
    set_up();
    shell("mkdir a.tokenizer; ctrain tokenize a.txt -t u -o a; cd a.tokenizer\n"
          "mkdir additional_chat_templates\n"
          "printf OLD | tee chat_template.jinja additional_chat_templates/rag.jinja; cd ..\n"
          "ctrain tokenize a.txt -t a.tokenizer -o a; test -e a.tokenizer/chat_template.jinja\n"
          "printf NEW >t/chat_template.jinja; ctrain tokenize a.txt -t t -o a");
    train(TOKENS);
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "chat_template"), "\"NEW\"");
    shell("test ! -e out/export/chat_template.jinja");
}
END_TEST

START_TEST(a_record_that_failed_is_ignored_and_replaced) {
    set_up();
    shell("ctrain tokenize a.txt -t t -o a; rm a.tokenizer/tokenizer.json\n"
          "mkdir a.tokenizer/tokenizer.json");
    ck_assert_int_ne(test_shell("ctrain tokenize a.txt -t t -o a").status, 0);
    assert_contains(train(TOKENS), "a.tokenizer is ignored");
    shell("rmdir a.tokenizer/tokenizer.json; ctrain tokenize a.txt -t t -o a");
}
END_TEST

/* What is at out/tokenizer, and the run's tokenizer. */
static const char *const in_the_output[][2] = {
    {USERS_FOLDER("out/tokenizer"), "out/tokenizer"},
    {USERS_FOLDER("out/tokenizer"), "t"},
    {USERS_FOLDER("out/tokenizer") "touch out/tokenizer/.made-by-ctrain;", "out/tokenizer"},
    {"mkdir out; echo mine >out/tokenizer;", "t"},
};

START_TEST(a_run_leaves_the_users_tokenizer_alone) {
    set_up();
    test_write("own.jinja", TEMPLATE);
    shell(test_format("%s cp -r out/tokenizer before", in_the_output[_i][0]));
    train(
        test_format(CHATS " data.chat_template=own.jinja data.tokenizer=%s", in_the_output[_i][1]));
    ck_assert_str_eq(member(TOKENIZER_CONFIG, "chat_template"), "\"" TEMPLATE "\"");
    shell("test ! -e out/export/chat_template.jinja; diff -r before out/tokenizer");
}
END_TEST

START_TEST(a_preview_leaves_the_output_alone) {
    set_up();
    test_write("own.jinja", TEMPLATE);
    const char *settings = _i ? CHATS " data.chat_template=own.jinja" : TEXT " data.eos=422";
    test_result result = test_shell("ctrain preview -c run.ini %s", test_settings(settings));
    assert_exit(result, 0);
    assert_contains(result.out, _i ? "</s>" : "<s>");
    shell("test ! -e out");
}
END_TEST

START_TEST(unchanged_files_are_not_written_again) {
    set_up();
    train(TEXT " data.eos=422");
    shell("touch -d 2001-01-01 out/tokenizer/{*,.made*} old");
    train(TEXT " data.eos=422");
    ck_assert_str_eq(test_shell("find out/tokenizer -type f -newer old").out, "");
    train(TEXT " data.eos=7 data.tokenizer=u checkpoint.resume=never");
    shell("cmp u/tokenizer.json out/tokenizer/tokenizer.json");
}
END_TEST

/* ---- Records that every later version must read. Never write them again. ---- */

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

START_TEST(files_with_other_end_tokens_are_warned_of) {
    copy_frozen_record();
    shell("cp a.bin b.bin; cp a.idx b.idx; cp -r a.tokenizer b.tokenizer");
    ck_assert_str_eq(train(TOKENS " data.path=a,b"), "");
    shell("sed 's/\"end\": 2/\"end\": 1/' a.tokenizer/ctrain-tokens.json "
          ">b.tokenizer/ctrain-tokens.json");
    assert_contains(train(TOKENS " data.path=a,b"), "ends its documents with token 2");
}
END_TEST

static const char *const bad_records[][2] = {
    {"sed -i '/version/s/1/3/' a.tokenizer/ctrain-tokens.json", "has version 3"},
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
    tcase_add_loop_test(tests, the_models_tokenizer_is_saved_only_if_it_is_the_recorded_one, 0, 3);
    tests = test_case(suite, "files");
    tcase_add_loop_test(tests, tokenize_leaves_the_users_tokenizer_alone, 0, CT_COUNT(in_the_way));
    tcase_add_test(tests, a_new_record_keeps_no_old_template);
    tcase_add_test(tests, a_record_that_failed_is_ignored_and_replaced);
    tcase_add_loop_test(tests, a_run_leaves_the_users_tokenizer_alone, 0, CT_COUNT(in_the_output));
    tcase_add_loop_test(tests, a_preview_leaves_the_output_alone, 0, 2);
    tcase_add_test(tests, unchanged_files_are_not_written_again);
    tests = test_case(suite, "record");
    tcase_add_test(tests, reads_version_1);
    tcase_add_test(tests, files_with_other_end_tokens_are_warned_of);
    tcase_add_loop_test(tests, refuses_a_bad_record, 0, CT_COUNT(bad_records));
    return suite;
}
