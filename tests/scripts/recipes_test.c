/* Runs the blocks of docs/recipes.md and the README's fine-tuning example, against a mock Hub with
 * tiny models under the real names. tests/interop/recipes.py has the recipes that serve. */
#include "tests/data/tables.h"
#include "tests/support/mock_server.h"
#include "tests/support/training.h"

#include <ctrain/storage.h>
#include <jansson.h>
#include <math.h>
#include <xxhash.h>

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define BASE "hub/HuggingFaceTB/SmolLM2-135M"
#define INSTRUCT BASE "-Instruct"
#define DATA_SET "hub/datasets/HuggingFaceH4/no_robots"
#define MORE_PASSES "train.epochs=15" /* which so small a model needs */
#define ASK "--chat --prompt 'What is the capital of Peru?' --temperature 0"

/* ---- The Hub: it serves the folders under ./hub, each with its list of files in .tree ---- */

static void serve(const mock_request *request, const char *repository, const char *file) {
    CT_SCOPED char *path = ct_format("hub/%s/%s", repository, file);
    CT_SCOPED char *data = NULL;
    int64_t bytes;
    if (ct_storage_read(path, &data, &bytes) != CT_OK) {
        mock_answer(request, 404, "X-Error-Code: EntryNotFound\r\n", "");
        return;
    }
    CT_SCOPED char *headers = ct_format("X-Repo-Commit: " COMMIT "\r\nETag: \"%llx\"\r\n",
                                        (unsigned long long)XXH3_64bits(data, bytes));
    mock_serve(request, headers, data, bytes, bytes);
}

static void hub(const mock_request *request) {
    CT_SCOPED char *path = ct_format("%s", strchr(request->line, '/') + 1);
    char *tree = strstr(path, "/tree/");
    char *file = strstr(path, "/resolve/");
    if (tree) {
        *tree = '\0';
        serve(request, path + strlen(strstr(path, "api/models/") ? "api/models/" : "api/"),
              ".tree");
    } else if (file) {
        *file = '\0';
        serve(request, path, strchr(file + strlen("/resolve/"), '/') + 1);
    } else {
        mock_answer(request, 200, "", "{\"sha\": \"" COMMIT "\"}");
    }
}

static const char *run(const char *commands) {
    test_result result = test_shell("set -eo pipefail\n%s", commands);
    assert_exit(result, 0);
    return result.out;
}

static void list_files(const char *repository) {
    const char *entries = run(test_format(
        "find %s -type f -printf ',{\"type\": \"file\", \"path\": \"%%P\", \"size\": %%s}'",
        repository));
    test_write(test_format("%s/.tree", repository), test_format("[%s]", entries + 1));
}

static void publish_model(const char *kind, int steps, const char *repository) {
    run(test_format("\"$SOURCE/tests/support/stand_in.py\" %s %d \"$PWD/%s\"", kind, steps,
                    repository));
    list_files(repository);
}

static void set_up(void) {
    setenv("SOURCE", test_source(""), 1);
    setenv("HF_ENDPOINT", mock_start(hub), 1);
    setenv("HF_HUB_CACHE", "downloads", 1);
    setenv("HF_HOME", "home", 1);
    setenv("HF_TOKEN", "", 1);
    setenv("HF_HUB_OFFLINE", "0", 1);
    unsetenv("TRANSFORMERS_OFFLINE");
    setenv("OMP_NUM_THREADS", "1", 1);
    run("ln -s \"$SOURCE/examples\" .");
}

/* ---- Following the page ---- */

/* Returns what the commands print. Each that reads an INI also gets `settings`. */
static const char *run_with(const char *commands, const char *settings) {
    return run(test_format("ctrain() {\n"
                           "  if [[ \" $* \" == *' -c '* ]]; then set -- \"$@\" %s; fi\n"
                           "  command ctrain \"$@\"\n"
                           "}\n%s",
                           test_settings(test_format("run.device=cpu %s", settings)), commands));
}

static const char *recipe(const char *heading) {
    return run(test_format("\"$SOURCE/tests/support/recipe\" '%s'", heading));
}

/* The last line is one whole reply in the voice of examples/chats.jsonl, and nothing follows it. */
static bool ends_in_one_reply(const char *output) {
    const char *lines = test_format("\n%s", output);
    const char *reply = strstr(lines, "\nHarbour master here. ");
    const char *end = reply ? strstr(reply, " Fair winds!") : NULL;
    return end && strcmp(end, " Fair winds!\n") == 0 && strchr(reply + 1, '\n') > end;
}
#define assert_replies(output)                                        \
    do {                                                              \
        const char *output_ = output;                                 \
        ck_assert_msg(ends_in_one_reply(output_), "%.900s", output_); \
    } while (0)

static double last(const char *output, const char *metric) {
    test_series series = test_metric(output, metric);
    ck_assert_int_gt(series.count, 0);
    return series.values[series.count - 1];
}

static double number_in(const char *path, const char *key) {
    json_auto_t *file = json_load_file(path, 0, NULL);
    ck_assert_msg(json_is_number(json_object_get(file, key)), "%s has no %s", path, key);
    return json_number_value(json_object_get(file, key));
}

START_TEST(lora_and_qlora_teach_a_voice) {
    publish_model("instruct", 100, INSTRUCT);
    ck_assert(!strstr(run("ctrain generate " INSTRUCT " " ASK), "Harbour"));

    const char *printed = run_with(recipe("LoRA"), MORE_PASSES);
    assert_contains(printed, "⟦Harbour master here.");
    assert_replies(printed);
    ck_assert(number_in("out/lora/export/adapter_config.json", "r") == 16);
    assert_replies(run("ctrain generate out/lora/export " ASK));

    assert_replies(run_with(recipe("QLoRA"), MORE_PASSES));
    ck_assert_double_lt(last("out/qlora", "memory_bytes"), last("out/lora", "memory_bytes"));
    assert_replies(run("rm -r downloads hub; ctrain generate served/qlora " ASK));
}
END_TEST

START_TEST(a_base_model_learns_to_reply_and_stop) {
    publish_model("base", 100, BASE);
    const char *rambling = run("ctrain generate " BASE " --prompt $'assistant\\nHarbour master' "
                               "--temperature 0");
    assert_contains(rambling, "\nuser\n");

    assert_replies(run_with(recipe("A base model into a chat model"), MORE_PASSES));
    int grown = (int)number_in("out/chat/export/config.json", "vocab_size");
    ck_assert(grown == number_in(BASE "/config.json", "vocab_size") + 2);
    assert_contains(test_read("out/chat/export/generation_config.json"),
                    test_format("%d", grown - 1));
}
END_TEST

START_TEST(dpo_comes_to_prefer_the_chosen_replies) {
    publish_model("instruct", 1, INSTRUCT);
    assert_contains(run_with(recipe("DPO"), ""), "reward_accuracy");
    ck_assert_double_eq_tol(test_metric("out/dpo", "loss").values[0], log(2), 1e-9);
    ck_assert_double_gt(last("out/dpo", "val_reward_accuracy"), 0.7);
}
END_TEST

START_TEST(hellaswag_becomes_questions) {
    publish_model("base", 1, BASE);
    test_write(
        "hellaswag_val.jsonl",
        "{\"activity_label\": \"Rowing\", \"ctx_a\": \"A boat leaves.\", \"ctx_b\": \"the man\", "
        "\"endings\": [\"rows.\", \"sings.\"], \"label\": 0}\n"
        "{\"activity_label\": \"Home\", \"ctx_a\": \"[header] How to nap [title] Lie down.\", "
        "\"ctx_b\": \"\", \"endings\": [\"Run.\", \"Rest. [step] Sleep.\"], \"label\": 1}\n");
    assert_contains(run_with(recipe("HellaSwag"), ""), "(2 questions, step 0)");
    ck_assert_str_eq(test_read("hellaswag.jsonl"),
                     "{\"context\":\"Rowing: A boat leaves. The man\",\"choices\":[\" rows.\",\" "
                     "sings.\"],\"answer\":0}\n"
                     "{\"context\":\"Home: How to nap. Lie down.\",\"choices\":[\" Run.\",\" Rest. "
                     "Sleep.\"],\"answer\":1}\n");
}
END_TEST

START_TEST(an_anneal_decays_on_other_data) {
    publish_model("base", 1, BASE);
    run("mkdir web maths held-out; cp \"$SOURCE/LICENSE\" web/licence.txt\n"
        "for i in {1..400}; do echo \"$i plus 7 makes $((i + 7)).\"; done >maths/sums.txt\n"
        "for i in {1..20}; do echo \"$i plus 9 makes $((i + 9)).\"; done >held-out/sums.txt");
    run_with(recipe("An anneal"), "train.seq_len=16");

    test_series trunk = test_metric("out/main", "lr");
    ck_assert_int_eq(trunk.count, 100);
    ck_assert_double_eq_tol(trunk.values[79], 3e-4, 1e-9);
    run("test -d out/main/checkpoints/step-60");
    test_series branch = test_metric("out/anneal", "lr");
    ck_assert_int_eq(branch.count, 20);
    for (int i = 0; i < branch.count; i++) {
        ck_assert(branch.steps[i] == 61 + i);
        ck_assert_double_eq_tol(branch.values[i], 3e-4 * (19 - i) / 20, 1e-9);
    }
    ck_assert_double_lt(last("out/anneal", "val_loss"), last("out/main", "val_loss"));
    assert_contains(test_read("anneal.html"), "maths/");
}
END_TEST

START_TEST(a_longer_context_reaches_the_export) {
    publish_model("base", 1, BASE);
    run("mkdir books; cp \"$SOURCE/LICENSE\" books/licence.txt");
    const char *commands = recipe("A longer context");
    assert_contains(run_with("ctrain plan -c long.ini", ""), "32768");
    run_with(commands, "train.seq_len=128 train.steps=12");

    ck_assert_double_lt(last("out/long", "val_loss"),
                        test_metric("out/long", "val_loss").values[0]);
    ck_assert(number_in("out/long/export/config.json", "max_position_embeddings") == 32768);
    ck_assert(number_in("out/long/export/config.json", "rope_theta") == 1e6);
}
END_TEST

START_TEST(a_sweep_compares_rates_and_repeats_no_run) {
    publish_model("instruct", 1, INSTRUCT);
    recipe("LoRA");
    const char *printed = run_with(recipe("A sweep"), "train.epochs=1");
    static const char *const rates[] = {"1e-5", "1e-4", "1e-3"};
    double before = INFINITY;
    for (int i = 0; i < CT_COUNT(rates); i++) {
        const char *output = test_format("out/sweep/%s", rates[i]);
        assert_contains(printed,
                        test_format("%s/metrics.jsonl <==\n{\"step\": 8, \"val_loss\"", output));
        assert_contains(test_read("sweep.html"), rates[i]);
        ck_assert(test_metric(output, "loss").values[0] ==
                  test_metric("out/sweep/1e-5", "loss").values[0]);
        ck_assert_double_lt(last(output, "val_loss"), before);
        before = last(output, "val_loss");
    }

    const char *metrics = run("cat out/sweep/*/metrics.jsonl"); /* with each step's speed */
    run_with(recipe("A sweep"), "train.epochs=1");
    ck_assert(strcmp(run("cat out/sweep/*/metrics.jsonl"), metrics) == 0);
}
END_TEST

/* ---- The README ---- */

/* The layout and columns of the real one. Its rows past the 64th are in another voice. */
static void publish_data_set(void) {
    run("mkdir -p " DATA_SET "/data\n"
        "{ cat examples/chats.jsonl; sed 's/Harbour master/Nobody/' examples/chats.jsonl{,,}; } "
        ">rows.jsonl\n"
        "for split in train test; do \"$DUCKDB\" -init /dev/null -c \"COPY (SELECT "
        "messages[1].content AS prompt, md5(prompt) AS prompt_id, messages, 'Open QA' AS category "
        "FROM 'rows.jsonl') TO '" DATA_SET "/data/$split-00000-of-00001.parquet'\"; done");
    test_write(DATA_SET "/README.md", "---\nconfigs:\n- config_name: default\n  data_files:\n"
                                      "  - split: train\n    path: data/train-*\n"
                                      "  - split: test\n    path: data/test-*\n---\n");
    list_files(DATA_SET);
}

START_TEST(the_readme_goes_from_a_hub_data_set_to_a_gguf) {
    need_duckdb();
    publish_model("instruct", 100, INSTRUCT);
    publish_data_set();
    const char *train = run("grep -o 'ctrain -c examples/finetune.ini.*' \"$SOURCE/README.md\"");
    const char *talk = run("grep -o 'ctrain generate .*' \"$SOURCE/README.md\" | tr -d '\\n'");
    const char *file = run("grep -Po 'llama-cli -m \\K\\S+' \"$SOURCE/README.md\" | tr -d '\\n'");
    run_with(train, MORE_PASSES);
    ck_assert_int_gt(mock_count("/data/train-00000-of-00001.parquet"), 0);
    ck_assert_int_eq(mock_count("/data/test-"), 0);
    ck_assert_str_eq(run(test_format("head -c 4 %s", file)), "GGUF");
    assert_replies(
        run(test_format("echo 'What is the capital of Peru?' | %s --temperature 0", talk)));

    /* With a local file and the model in the cache, it needs no network. */
    int requests = mock_count("HTTP/");
    run_with(test_format("mv out from-hub; export HF_HUB_OFFLINE=1; %s", train),
             "data.path=examples/chats.jsonl");
    ck_assert_int_eq(mock_count("HTTP/"), requests);
    ck_assert_double_lt(last("out/tuned", "val_loss"),
                        test_metric("out/tuned", "val_loss").values[0]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("recipes");
    TCase *tests = test_case(suite, "recipes");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, lora_and_qlora_teach_a_voice);
    tcase_add_test(tests, a_base_model_learns_to_reply_and_stop);
    tcase_add_test(tests, dpo_comes_to_prefer_the_chosen_replies);
    tcase_add_test(tests, hellaswag_becomes_questions);
    tcase_add_test(tests, an_anneal_decays_on_other_data);
    tcase_add_test(tests, a_longer_context_reaches_the_export);
    tcase_add_test(tests, a_sweep_compares_rates_and_repeats_no_run);
    tcase_add_test(tests, the_readme_goes_from_a_hub_data_set_to_a_gguf);
    return suite;
}
