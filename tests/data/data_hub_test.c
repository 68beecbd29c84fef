/* hf://datasets against a mock Hub, which serves the folder "repo" as the data set o/n. */
#include "lib/dataset/paths.h"
#include "tests/data/tables.h"
#include "tests/support/data.h"
#include "tests/support/mock_server.h"
#include "tests/support/notes.h"

#include <ctrain/storage.h>
#include <jansson.h>
#include <stdatomic.h>

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define ROOT "hf://datasets/o/n"

static atomic_bool without_api;

static void serve_tree(const mock_request *request) {
    file_list files = {0};
    file_list_add(&files, "repo");
    file_list_add(&files, "repo/.*");
    json_auto_t *tree = json_array();
    for (int64_t i = 0; i < files.count; i++)
        json_array_append_new(tree, json_pack("{sssssI}", "type", "file", "path",
                                              files.files[i].url + strlen("repo/"), "size",
                                              (json_int_t)files.files[i].bytes));
    file_list_free(&files);
    CT_SCOPED char *text = json_dumps(tree, 0);
    mock_answer(request, 200, "", text);
}

static void serve_file(const mock_request *request, const char *version) {
    CT_SCOPED char *path = ct_format("repo%s", strchr(version, '/'));
    CT_SCOPED char *data = NULL;
    int64_t bytes;
    unsigned tag = 0;
    for (const char *c = path; *c; c++)
        tag = 31 * tag + *c;
    CT_SCOPED char *headers = ct_format("X-Repo-Commit: " COMMIT "\r\nETag: \"%x\"\r\n", tag);
    if (ct_storage_read(path, &data, &bytes) == CT_OK)
        mock_serve(request, headers, data, bytes, bytes);
    else
        mock_answer(request, 404, "X-Error-Code: EntryNotFound\r\n", "");
}

static void hub(const mock_request *request) {
    static const char FILES[] = " /datasets/o/n/resolve/";
    const char *file = strstr(request->line, FILES);
    if (file)
        serve_file(request, file + strlen(FILES));
    else if (without_api)
        mock_answer(request, 404, "", "");
    else if (mock_is(request, "GET /api/datasets/o/n/revision/"))
        mock_answer(request, 200, "", "{\"sha\": \"" COMMIT "\"}");
    else if (mock_is(request, "GET /api/datasets/o/n/tree/" COMMIT))
        serve_tree(request);
    else
        mock_answer(request, 401, "", "");
}

/* Each file holds a chat whose reply is the file's name, and that name as its text. */
static void publish(const char *files, const char *card) {
    assert_shell(test_format(
        "for f in %s; do mkdir -p \"$(dirname repo/$f)\"; printf '{\"text\": \"%%s\", "
        "\"messages\": "
        "[{\"role\": \"user\", \"content\": \"q\"}, {\"role\": \"assistant\", \"content\": "
        "\"%%s\"}]}\\n' $f $f >repo/$f; done",
        files));
    if (card)
        test_write("repo/README.md", card);
    setenv("HF_ENDPOINT", mock_start(hub), 1);
    setenv("HF_HOME", "home", 1);
    static const char *const unwanted[] = {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
                                           "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"};
    for (int i = 0; i < CT_COUNT(unwanted); i++)
        unsetenv(unwanted[i]);
}

/* ---- Which files make a split ---- */

typedef struct layout {
    const char *files, *card;
    const char *asked; /* what follows the data set's name */
    const char *found, *fault, *warning;
} layout;

#define SHARDS                                                                   \
    "data/train-00000-of-00002-ab.parquet data/train-00001-of-00002-cd.parquet " \
    "data/test_sft-00000-of-00001.parquet train.jsonl"
#define LANGUAGES "en/a.jsonl en/b.jsonl en/c.jsonl de/train.csv de/dev.csv"
#define CARD(configs) "---\nlicense: mit\nconfigs:\n" configs "---\n# Title: [\n"
#define ENGLISH                                                       \
    "- config_name: en\n  data_files:\n  - split: train\n    path:\n" \
    "    - en/c.jsonl\n    - none/*\n    - en/[ac]*\n  - {split: test, path: ./en/b.jsonl}\n"
#define GERMAN "- config_name: de\n  data_dir: de/\n"
#define CONVERTED "en/test/0000.parquet en/train/0000.parquet fr/train/0000.parquet"

static const layout layouts[] = {
    {SHARDS, NULL, "", "data/train-00000-of-00002-ab.parquet data/train-00001-of-00002-cd.parquet",
     .warning = "has 1 data file in no split, such as train.jsonl"},
    {SHARDS, "# No YAML\n", "@v1?split=test_sft", "data/test_sft-00000-of-00001.parquet"},
    {SHARDS, NULL, "?split=test",
     .fault = "no split \"test\"; choose with split=NAME among test_sft, train"},
    {SHARDS, NULL, "/data/t*-00001-*", "data/train-00001-of-00002-cd.parquet"},
    {"a/train/x.json a/my_val/test.json", NULL, "/?split=validation", "a/my_val/test.json"},
    {"my-train2.csv contrain.csv testing.csv", NULL, "/", "my-train2.csv",
     .warning = "such as contrain.csv"},
    {"a.jsonl.gz b/c.json logo.png dataset_infos.json __x/d.json .e.json", NULL, "",
     "a.jsonl.gz b/c.json"},
    {"a.jsonl a.parquet", NULL, "", "a.parquet", .warning = "those like a.jsonl are not"},
    {"test.jsonl", NULL, "", .fault = "no split \"train\"; choose with split=NAME among test"},
    {"a.png", NULL, "", .fault = "has no Parquet, JSON, CSV or .txt files"},
    {"n.py a.json", NULL, "@v1", .fault = "try the Hub's copy, " ROOT "@refs%2Fconvert%2Fparquet"},
    {CONVERTED, NULL, "@refs%2Fconvert%2Fparquet?subset=en", "en/train/0000.parquet"},
    {CONVERTED, NULL, "@refs%2Fconvert%2Fparquet", .fault = "with one of en, fr"},
    {"a.json", NULL, "?subset=en", .fault = "has no subset \"en\"; it has default"},
    {"a.json", NULL, "?config=en", .fault = "write " ROOT "?split=NAME, ?subset=NAME or"},
    {"a.json", NULL, "?subset=default?split=train", .fault = "?subset=NAME&split=NAME"},
};

#define FOUR(text) text text text text
#define SIXTEEN(text) FOUR(FOUR(text))
#define MANY(text) SIXTEEN(SIXTEEN(text))
static const layout cards[] = {
    {LANGUAGES, CARD(ENGLISH), "", "en/c.jsonl en/a.jsonl",
     .warning = "2 data files in no split, such as de/dev.csv"},
    {LANGUAGES, CARD(ENGLISH GERMAN), "",
     .fault = "several subsets; add ?subset=NAME, with one of en, de"},
    {LANGUAGES, CARD(ENGLISH GERMAN "  default: true\n"), "", "de/train.csv"},
    {LANGUAGES, CARD(ENGLISH "- config_name: default\n  data_files: '**/b.*'\n"), "", "en/b.jsonl",
     .warning = "2 data files in no split"},
    {LANGUAGES, CARD(ENGLISH GERMAN), "?subset=en&split=test", "en/b.jsonl"},
    {LANGUAGES, CARD(ENGLISH GERMAN), "?split=validation&subset=de", "de/dev.csv"},
    {LANGUAGES, CARD(ENGLISH GERMAN), "?subset=fr", .fault = "no subset \"fr\"; it has en, de"},
    {LANGUAGES, CARD(ENGLISH GERMAN), "?subset=de&split=test",
     .fault = "no split \"test\" in the subset de; choose with split=NAME among train, validation"},
    {LANGUAGES, CARD(GERMAN "  skiprows: 2\n"), "", "de/train.csv",
     .warning = "sets skiprows, which"},
    {LANGUAGES,
     "\xef\xbb\xbf---\r\nx: &x [en/b.jsonl]\r\nconfigs: [{config_name: 1, data_files: *x}]\r\n---",
     "?subset=1", "en/b.jsonl"},
    {LANGUAGES, CARD("- old\n- names\n"), "", "de/train.csv",
     .warning = "3 data files in no split"},
    {LANGUAGES, CARD("- config_name: a\n  data_files: [en/a.jsonl, en/z.jsonl]\n"), "",
     .fault = "has no data file at en/z.jsonl, which its card names"},
    {LANGUAGES, CARD("- config_name: a\n  data_files: {a: b}\n"), "",
     .fault = "that are not paths"},
    {LANGUAGES, CARD("- a: b: c\n"), "", .fault = "README.md:4 is not valid YAML"},
    {LANGUAGES, "---\nconfigs: &x [*x, *x]\n---\n", "", .fault = "too large or too deep"},
    {LANGUAGES, "---\nx: " MANY("[[") "\n---\n", "", .fault = "over 256 levels deep"},
    /* Few nodes, but 64 MiB of text. */
    {LANGUAGES,
     "---\na: &a " MANY("text") "\nb: &b [" MANY("*a,") "]\nconfigs: [" MANY("*b,") "]\n---", "",
     .fault = "too large or too deep"},
    {SIXTEEN("a/") "x.json", CARD("- data_files: '" SIXTEEN("**/**/") "y'\n"), "",
     .fault = "has no data file at **/"},
};

static void check_layout(const layout *one) {
    publish(one->files, one->card);
    collect_notes();
    file_list files = {0};
    ct_status status = file_list_add_data(&files, test_format(ROOT "%s", one->asked), NULL);
    if (one->fault) {
        assert_fails(status, CT_NOT_FOUND, one->fault);
        return;
    }
    assert_ok(status);
    const char *found = "";
    for (int64_t i = 0; i < files.count; i++)
        found = test_format("%s %s", found, strchr(files.files[i].url + strlen(ROOT), '/') + 1);
    file_list_free(&files);
    ck_assert_str_eq(found + 1, one->found);
    if (one->warning)
        assert_contains(notes, one->warning);
    else
        ck_assert_ptr_null(strstr(notes, "warning"));
}

START_TEST(file_names_make_splits) { check_layout(&layouts[_i]); }
END_TEST

START_TEST(the_card_makes_subsets_and_splits) {
#ifndef WITH_YAML
    test_skip("it needs libyaml");
#endif
    check_layout(&cards[_i]);
}
END_TEST

/* ---- Through the program ---- */

START_TEST(trains_on_one_split_and_validates_on_another) {
    need_duckdb();
    publish("a.json b.json c.json", NULL);
    test_result result =
        shell("cd repo; mkdir data; parquet \"FROM 'a.json'\" data/train-00000-of-00001.parquet\n"
              "parquet \"FROM 'b.json'\" data/test-00000-of-00001.parquet\n"
              "parquet \"FROM 'c.json'\" data/other-00000-of-00001.parquet; cd ..\n"
              "chats repo/a.json >a; chats " ROOT " >b; cmp a b\n"
              "train() { ctrain -c run.ini --set data.path=$1 --set data.validation=$2 "
              "--set run.output=$3; grep -o '\"val_loss\": *[0-9.]*' $3/metrics.jsonl >$3.loss; }\n"
              "train repo/a.json repo/b.json local; train " ROOT " '" ROOT "?split=test' hub\n"
              "cmp local.loss hub.loss; test -e home/hub/datasets--o--n/snapshots/" COMMIT
              "/data/test-00000-of-00001.parquet");
    assert_exit(result, 0);
    ck_assert_ptr_null(strstr(result.err, "not held out"));
    ck_assert_int_eq(mock_count("other-00000"), 0);
    ck_assert_int_eq(mock_count("GET /datasets/o/n/resolve/" COMMIT "/data/train-"), 1);
}
END_TEST

START_TEST(a_missing_split_stops_the_run) {
    publish("train.jsonl test.jsonl", NULL);
    test_result result = shell("ctrain -c run.ini --set data.path=" ROOT
                               " --set 'data.validation=" ROOT "?split=validation'");
    assert_exit(result, 2);
    assert_contains(result.err, "[data] validation");
    assert_contains(result.err,
                    "no split \"validation\"; choose with split=NAME among train, test");
}
END_TEST

START_TEST(validating_on_the_train_split_gets_a_warning) {
    publish("train.jsonl test.jsonl", NULL);
    test_result result = shell("chats " ROOT " --set data.validation=" ROOT);
    assert_contains(result.err, "both have " ROOT "/train.jsonl, so it is not held out");
}
END_TEST

START_TEST(text_and_tokenize_read_a_split) {
    publish("train.jsonl test.jsonl", "# A card\n");
    test_result result =
        shell("tokenize repo/test.jsonl -o a; tokenize '" ROOT "?split=test' -o b\n"
              "cmp a.bin b.bin; sed -i '/chat_template/d; s/sft/text/' run.ini\n"
              "chats " ROOT " --set train.seq_len=2 | tr -d '\\n' >hub\n"
              "chats repo/train.jsonl --set train.seq_len=2 | tr -d '\\n' >local\n"
              "cmp hub local; grep -q samples hub");
    assert_exit(result, 0);
}
END_TEST

START_TEST(offline_a_split_is_whole_or_refused) {
    publish("train-1.jsonl train-2.jsonl", NULL);
    test_result result = shell("tokenize " ROOT "/train-1.jsonl -o a\n"
                               "HF_HUB_OFFLINE=1 tokenize " ROOT " -o b");
    assert_exit(result, 2);
    assert_contains(result.err, ROOT "/train-2.jsonl: it is not in the cache");
    assert_shell("tokenize " ROOT " -o a");
    int requests = mock_count("HTTP/");
    assert_shell("HF_HUB_OFFLINE=1 tokenize " ROOT " -o b; cmp a.bin b.bin");
    ck_assert_int_eq(mock_count("HTTP/"), requests);
}
END_TEST

START_TEST(a_mirror_that_lists_nothing_serves_named_files) {
    publish("train.jsonl .gitattributes", NULL);
    without_api = true;
    assert_shell("tokenize " ROOT "/train.jsonl -o a");
    test_result result = shell("tokenize " ROOT " -o b");
    assert_exit(result, 2);
    assert_contains(result.err, "lists no folders; name each file");
}
END_TEST

START_TEST(a_bare_path_tells_what_release_1_read) {
    static const struct {
        const char *plugin, *files, *asked;
        bool differs;
    } cases[] = {{"sft", "train.jsonl test.jsonl", "", true},
                 {"sft", "train.jsonl test.jsonl", "/**", false},
                 {"sft", "train.jsonl README.md", "", false},
                 {"text", "train.jsonl README.md", "", true},
                 {"text", "a.jsonl b.jsonl", "", false}};
    publish(cases[_i].files, NULL);
    const char *path = test_format("path=" ROOT "%s", cases[_i].asked);
    assert_ok(
        data_open((test_data){cases[_i].plugin, SETTINGS(path),
                              strcmp(cases[_i].plugin, "sft") ? 2 : 99, .model = getenv("T")}));
    ck_assert((data_info.unlike_release_1 != NULL) == cases[_i].differs);
    if (cases[_i].differs)
        assert_contains(data_info.unlike_release_1, "add /** to the path");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("hub data sets");
    TCase *tests = test_case(suite, "hub");
    tcase_add_loop_test(tests, file_names_make_splits, 0, CT_COUNT(layouts));
    tcase_add_loop_test(tests, the_card_makes_subsets_and_splits, 0, CT_COUNT(cards));
    tcase_add_test(tests, trains_on_one_split_and_validates_on_another);
    tcase_add_test(tests, a_missing_split_stops_the_run);
    tcase_add_test(tests, validating_on_the_train_split_gets_a_warning);
    tcase_add_test(tests, text_and_tokenize_read_a_split);
    tcase_add_test(tests, offline_a_split_is_whole_or_refused);
    tcase_add_test(tests, a_mirror_that_lists_nothing_serves_named_files);
    tcase_add_loop_test(tests, a_bare_path_tells_what_release_1_read, 0, 5);
    return suite;
}
