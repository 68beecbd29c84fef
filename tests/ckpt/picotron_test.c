/* Arriving from picotron: its checkpoint and its config. */
#include "core/stored/audit.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CASE "$CASES/picotron-checkpoint"
#define LAST "weights_tp_rank_world_size=1_2_pp_rank_world_size=1_2.pth"

static json_t *expected_of_case(void) {
    return json_load_file(test_source("tests/cases/picotron-checkpoint/expected.json"), 0, NULL);
}

/* The reference's tokens `repeats` times over, as an llm.c shard. */
static void write_corpus(int repeats) {
    json_auto_t *expected = expected_of_case();
    const json_t *ids = json_object_get(expected, "input_ids");
    int32_t count = (int32_t)json_array_size(ids), header[256] = {20240520, 1, repeats * count};
    FILE *file = fopen("corpus.bin", "wb");
    fwrite(header, sizeof header, 1, file);
    for (int32_t i = 0; i < repeats * count; i++)
        fwrite(&(uint16_t){json_integer_value(json_array_get(ids, i % count))}, 2, 1, file);
    fclose(file);
}

static const char *const layouts[] = {"", "--set parallel.pp.size=3", "--set parallel.tp.size=4"};

START_TEST(gives_picotrons_loss) {
    write_corpus(1);
    test_write("run.ini", "[run]\ndevice = cpu\n[data]\npath = corpus.bin\n"
                          "[train]\nseq_len = 16\nglobal_batch = 1\n");
    assert_exit(test_shell("ctrain eval -c run.ini --set model.weights=" CASE "/3 "
                           "--set model.config=" CASE " %s",
                           layouts[_i]),
                0);
    json_auto_t *expected = expected_of_case();
    json_auto_t *line = json_loads(test_read("out/metrics.jsonl"), 0, NULL);
    ck_assert_double_eq_tol(json_number_value(json_object_get(line, "val_loss")),
                            json_number_value(json_object_get(expected, "mean_loss")), 1e-5);
}
END_TEST

START_TEST(reports_the_state_and_the_copies) {
    ct_checkpoint *checkpoint;
    assert_ok(ct_checkpoint_open(test_source("tests/cases/picotron-checkpoint/3"), NULL, NULL,
                                 &checkpoint));
    ck_assert_int_eq(checkpoint->position.step, 3);
    ck_assert_int_eq(json_integer_value(json_object_get(checkpoint->layout, "pp")), 2);
    ck_assert_int_eq(checkpoint->tensor_count, 3 * (3 + 3 * 9));
    assert_ok(ct_checkpoint_verify(checkpoint));
    ct_disagreement found;
    assert_ok(ct_checkpoint_compare_repeats(checkpoint, &found));
    ck_assert_int_eq(found.repeats, 3 * (1 + 3 * 2)); /* the norms */
    ct_checkpoint_close(checkpoint);
}
END_TEST

static const struct {
    const char *command, *message;
} damages[] = {
    {"rm " LAST, LAST " is missing"},
    {"truncate -s -100 " LAST, LAST " is truncated"},
    {": >" LAST, LAST " is truncated"},
    {"printf x | dd of=" LAST " bs=1 seek=300 conv=notrunc", LAST " is truncated, damaged"},
    {"printf x | dd of=" LAST " bs=1 seek=30000 conv=notrunc", "CRC"},
    {"cp " LAST " weights_tp_rank_world_size=0_1_pp_rank_world_size=0_1.pth", "move one set away"},
    {"echo '{\"tie_word_embeddings\": true}' >config.json", "set tie_word_embeddings to false"},
    {"mv " LAST " last && rm *.pth && mv last last.pth", "with the files' own names"},
    {"rm * && touch checkpoint_last-model_part-0-shard{0,1}.pt", "metaseq"},
    {"rm * && touch .metadata __0_0.distcp", "torch.distributed.checkpoint"},
};

START_TEST(refuses_by_name) {
    assert_exit(test_shell("cp -r " CASE "/3 copy && chmod -R u+w copy && cd copy && %s",
                           damages[_i].command),
                0);
    ct_checkpoint *checkpoint;
    ct_status status = ct_checkpoint_open("copy", NULL, NULL, &checkpoint);
    assert_fails(status == CT_OK ? ct_checkpoint_verify(checkpoint) : status, CT_INVALID,
                 damages[_i].message);
    ct_checkpoint_close(checkpoint);
}
END_TEST

START_TEST(the_save_folder_stands_for_its_highest_step) {
    assert_exit(test_shell("mkdir -p ckpt/{9,logs} && cp -r " CASE "/3 ckpt/10"), 0);
    test_result run = test_shell("chmod -R u+w ckpt && ctrain inspect ckpt/");
    assert_exit(run, 0);
    assert_contains(run.out, "ckpt/10\n");
    run = test_shell("touch ckpt/train.log && ctrain inspect ckpt");
    assert_exit(run, 2);
    assert_contains(run.err, "did you mean ckpt/10?");
    run = test_shell("ctrain inspect ckpt/10 --set storage.file.size=1");
    assert_exit(run, 2);
    assert_contains(run.err, "unknown key");
}
END_TEST

START_TEST(claims_no_other_files) {
    test_conformance(&conformance_checkpoint[0], CT_KIND_CHECKPOINT, "torch", NULL, NULL);
}
END_TEST

/* ---- ctrain convert-config ---- */

/* Converts tests/ckpt/picotron.json with one value changed. */
static test_result convert(const char *section, const char *key, const char *value) {
    json_auto_t *config = json_load_file(test_source("tests/ckpt/picotron.json"), 0, NULL);
    json_object_set_new(json_object_get(config, section), key,
                        json_loads(value, JSON_DECODE_ANY, NULL));
    json_dump_file(config, "config.json", 0);
    return test_shell("ctrain convert-config config.json");
}

START_TEST(the_converted_config_resumes_picotrons_run) {
    test_result converted = convert("checkpoint", "load_path", "\"ckpt/3\"");
    assert_exit(converted, 0);
    assert_contains(converted.err, "ctrain tokenize corpus.jsonl --tokenizer hf://owner/tiny");
    ck_assert(!strstr(converted.out, "not-a-real") && !strstr(converted.err, "not-a-real"));
    test_write("run.ini", converted.out);
    write_corpus(100);
    assert_exit(test_shell("mkdir ckpt && cp -r " CASE "/3 ckpt && chmod -R u+w ckpt && "
                           "ctrain -c run.ini --set model.config=" CASE),
                0);
    const char *metrics = test_read("ckpt/metrics.jsonl");
    json_auto_t *first = json_loads(metrics, JSON_DISABLE_EOF_CHECK, NULL);
    ck_assert_int_eq(json_integer_value(json_object_get(first, "step")), 4);
    ck_assert_double_eq(json_number_value(json_object_get(first, "lr")), 3e-4);

    ct_manifest manifest;
    assert_ok(ct_manifest_read("ckpt/checkpoints/step-5", &manifest));
    ck_assert_int_eq(manifest.position.samples, 5 * 2 * 3 * 2);
    ck_assert_int_eq(manifest.position.updates, 5);
    ck_assert_int_eq(json_object_size(manifest.layout), 3);
    ct_manifest_free(&manifest);
}
END_TEST

static const struct {
    const char *section, *key, *value;
    int status;
    const char *text; /* in the INI, or in the error */
} conversions[] = {
    {"training", "max_tokens", "1e10", 0, "max_tokens = 10000000000\n"},
    {"training", "learning_rate", "1.2345678901e-5", 0, "lr = 1.2345678901e-05\n"},
    {"training", "warmup\n[run]", "5", 0, ";   training.warmup?[run]: not a setting"},
    {"distributed", "cp_size", "4", 0, "[parallel.cp]\nsize = 4\n"},
    {"model", "name", "\"./local\"", 0, "config = ./local\n"},
    {"logging", "use_wandb", "true", 0, "wandb = picotron\n"},
    {"checkpoint", "load_path", "\"auto\"", 0, "resume = ./auto\n"},
    {"checkpoint", "save_dir", "\"a ;b\\\"\"", 0, "output = \"a ;b\\\"\"\n"},
    {"dataset", "name", "\"it's $(x)\"", 0, "' 'it'\\''s $(x)' '' train\n"},
    {"dataset", "name", "\"a\\n[run]\"", 2, "has a control character"},
    {"model", "name", "null", 2, "config.json: model.name is missing"},
    {"distributed", "tp_size", "0", 2, "distributed.tp_size = 0 is not a whole number from 1"},
    {"distributed", "pp_engine", "\"gpipe\"", 2, "neither 1f1b nor afab"},
};

START_TEST(converts_or_refuses_a_value) {
    test_result result =
        convert(conversions[_i].section, conversions[_i].key, conversions[_i].value);
    assert_exit(result, conversions[_i].status);
    assert_contains(result.status ? result.err : result.out, conversions[_i].text);
    ck_assert(result.status == 0 || !*result.out);
}
END_TEST

START_TEST(refuses_other_files) {
    test_result result = test_shell("ctrain convert-config " CASE "/config.json");
    assert_exit(result, 2);
    assert_contains(result.err, "not a picotron config");
    test_write("config.json", "{\"HF_TOKEN\" \"secret\"}");
    result = test_shell("ctrain convert-config config.json");
    assert_exit(result, 2);
    assert_contains(result.err, "config.json:1:");
    ck_assert_ptr_null(strstr(result.err, "secret"));
}
END_TEST

START_TEST(the_migration_table_names_real_keys) {
    test_result known =
        test_shell("ctrain options | awk '/^\\[/ { section = substr($1, 2, length($1) - 2) } "
                   "/^  [a-z]/ { print section \".\" $1 }'");
    test_write("known", known.out);
    test_result unknown =
        test_shell("grep -o '^| `[^|]*' '%s' | grep -o '[a-z][a-z0-9_.]*' | tee named | "
                   "sed 's/[.]..[.]size/.AXIS.size/' | grep -vxFf known",
                   test_source("docs/migrating.md"));
    assert_contains(test_read("named"), "parallel.dp.zero\n");
    ck_assert_str_eq(unknown.out, "");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("picotron");
    TCase *tests = test_case(suite, "checkpoint");
    tcase_add_loop_test(tests, gives_picotrons_loss, 0, CT_COUNT(layouts));
    tcase_add_test(tests, reports_the_state_and_the_copies);
    tcase_add_loop_test(tests, refuses_by_name, 0, CT_COUNT(damages));
    tcase_add_test(tests, claims_no_other_files);
    tcase_add_test(tests, the_save_folder_stands_for_its_highest_step);
    tests = test_case(suite, "config");
    tcase_add_test(tests, the_converted_config_resumes_picotrons_run);
    tcase_add_loop_test(tests, converts_or_refuses_a_value, 0, CT_COUNT(conversions));
    tcase_add_test(tests, refuses_other_files);
    tcase_add_test(tests, the_migration_table_names_real_keys);
    return suite;
}
