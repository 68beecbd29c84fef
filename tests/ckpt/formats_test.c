/* The formats that we write: conformance, their files, wrong files, old files and real runs. */
#include "conformance/checkpoint_rig.h"
#include "core/stored/audit.h"
#include "tests/support/support.h"

#include <string.h>

static const struct variant {
    const char *format, *setting;
    const char *files; /* some of those from tp=2, dp=2 */
} variants[] = {
    {"sharded", NULL, "rank-0000{0,1,2,3}.safetensors"},
    {"sharded", "files=layer", "{layer-001,layer-005,optimizer}-rank-0000{0,3}.safetensors"},
    {"flat", NULL, "part-0000{0,1}-shard-0000{0,1}.safetensors"},
    {"hf", NULL, "model.safetensors exp_avg.moments exp_avg_sq.moments config.json"},
    {"hf", "shard_size=12000", "model.safetensors.index.json model-0000{1,3}-of-00003.safetensors"},
    {"examples/plugins/.libs/npy.so", NULL, "model.norm.weight.{weight,exp_avg}.npy"},
};

static const char *plugin_of(const struct variant *variant) {
    return strchr(variant->format, '/') ? test_built(variant->format) : variant->format;
}

START_TEST(conforms) {
    const struct variant *variant = &variants[_i % CT_COUNT(variants)];
    test_conformance(&conformance_checkpoint[_i / CT_COUNT(variants)], CT_KIND_CHECKPOINT,
                     plugin_of(variant), (const char *[]){variant->setting, NULL}, NULL);
}
END_TEST

START_TEST(writes_its_files_and_each_element_once) {
    const struct variant *variant = &variants[_i];
    indexed what = {"saved", plugin_of(variant), (const char *[]){variant->setting, NULL},
                    .model = "tie_word_embeddings=true", .layout = "tp.size=2 dp.size=2"};
    assert_ok(indexed_write(&what));
    assert_exit(test_shell("cd saved && ls %s", variant->files), 0);

    what.layout = "tp.size=4 pp.size=2 dp.size=3";
    assert_ok(indexed_write(&what));
    const ct_plugin *format;
    assert_ok(ct_plugin_load(CT_KIND_CHECKPOINT, what.format, &format));
    ct_checkpoint *checkpoint;
    assert_ok(ct_checkpoint_open("saved", NULL, format, &checkpoint));
    int64_t elements = 0;
    for (int64_t i = 0; i < checkpoint->stored_count; i++)
        elements += checkpoint->stored[i].piece.range.count;
    ck_assert_int_eq(elements, 3 * checkpoint->files.manifest.parameters);
    ct_checkpoint_close(checkpoint);
}
END_TEST

/* ---- Checkpoints of version 1, which every later version must open. Never write them again. ----
 */

static const char *const frozen[] = {"sharded", "flat", "hf"};
static const char frozen_model[] = "num_hidden_layers=2 hidden_size=4 intermediate_size=6 "
                                   "vocab_size=11 head_dim=2 tie_word_embeddings=true";

START_TEST(opens_version_1) {
    indexed what = {test_source(test_format("tests/checkpoints/%s-1", frozen[_i])), "none",
                    .model = frozen_model};
    assert_ok(indexed_check(&what));
    ct_checkpoint *checkpoint;
    assert_ok(ct_checkpoint_open(what.url, NULL, NULL, &checkpoint));
    assert_ok(ct_checkpoint_verify(checkpoint));
    ck_assert_str_eq(checkpoint->format->name, frozen[_i]);
    ck_assert_int_eq(checkpoint->position.step, 7);
    ct_checkpoint_close(checkpoint);
}
END_TEST

/* ---- Wrong files with right checksums ---- */

#define SECOND "rank-00001.safetensors"
#define EDIT(from, to) "LC_ALL=C sed -i '1,2s/" from "/" to "/' " SECOND

static const struct {
    const char *command, *message;
} forgeries[] = {
    {"rm " SECOND, "has a gap"},
    {EDIT("range\\\\\":\\[0,192", "range\\\\\":[0,191"), "has a gap"},
    {EDIT("rows\\\\\":\\[16,", "rows\\\\\":[15,"), SECOND " have pieces of"},
    {EDIT("rows\\\\\":\\[16,", "rows\\\\\":[17,"),
     SECOND ": piece 0 has a wrong or missing \"rows"},
    {EDIT("shape\\\\\":\\[32,", "shape\\\\\":[38,"), SECOND " disagree on the shape"},
    {EDIT("offset\\\\\":0", "offset\\\\\":1"), SECOND ": piece 0 has a wrong or missing \"offset"},
    {EDIT("\"F32\"", "\"I32\""), SECOND ": piece 0 has a wrong or missing \"tensor"},
    {EDIT("version\\\\\":1", "version\\\\\":2"), SECOND " has version 2"},
    {EDIT("\"ctrain\"", "\"others\""), SECOND " has no table"},
};

START_TEST(refuses_wrong_pieces) {
    indexed what = {"saved", "sharded", .model = "vocab_size=32", .layout = "tp.size=2"};
    assert_ok(indexed_write(&what));
    assert_exit(test_shell("cd saved && %s", forgeries[_i].command), 0);
    assert_ok(checkpoint_accept_file("saved", SECOND));
    assert_fails(indexed_check(&what), CT_INVALID, forgeries[_i].message);
    assert_contains(ct_error(), "saved/rank-0000");
}
END_TEST

START_TEST(refuses_a_newer_version) {
    indexed what = {"saved", frozen[_i]};
    assert_ok(indexed_write(&what));
    ct_manifest manifest;
    assert_ok(ct_manifest_read("saved", &manifest));
    manifest.format_version++;
    assert_ok(ct_manifest_write("saved", &manifest));
    ct_manifest_free(&manifest);
    assert_fails(indexed_check(&what), CT_INVALID, "saved/ctrain.json");
    assert_contains(ct_error(), "version 2");

    assert_exit(test_shell("sed -i 's/\"version\": 1/\"version\": 3/' saved/ctrain.json"), 0);
    assert_fails(indexed_check(&what), CT_INVALID, "saved/ctrain.json has version 3");
}
END_TEST

/* ---- Hugging Face folders with no manifest ---- */

#define INDEX "model.safetensors.index.json"
#define SHARD "model-00002-of-00003.safetensors"

static const struct {
    const char *command, *url, *message; /* it loads if there is no message */
    const char *setting;
} folders[] = {
    {":", "saved", NULL, "shard_size=12000"},
    {"cp " SHARD " consolidated.safetensors", "saved", NULL, "shard_size=12000"},
    {"rm " SHARD, "saved", INDEX ": its file " SHARD " is missing", "shard_size=12000"},
    {"rm " INDEX, "saved", "only part of a model", "shard_size=12000"},
    {":", "saved/" SHARD, "only part of a model", "shard_size=12000"},
    {"cp model-00001-* " SHARD, "saved", SHARD " lacks", "shard_size=12000"},
    {"sed -i 's|\"model-00002|\"../saved/model-00002|' " INDEX, "saved",
     "not mapped to a file in this folder", "shard_size=12000"},
    {"echo '{}' >" INDEX, "saved", "no weight_map", "shard_size=12000"},
    {"mv model.safetensors any.safetensors", "saved"},
    {"mv model.safetensors any.safetensors", "saved/any.safetensors"},
    {"truncate -s -1 model.safetensors", "saved", "model.safetensors: the file is truncated"},
    {"echo version https: >model.safetensors", "saved", "git lfs pull"},
    {"LC_ALL=C sed -i '1s/F32/I32/' model.safetensors", "saved", "not quantized"},
    {"LC_ALL=C sed -i '1s/F32/I32/; 1s/weight/buffer/' model.safetensors", "saved", "lacks"},
};

START_TEST(reads_or_refuses_a_model_folder) {
    indexed what = {"saved", "hf", (const char *[]){folders[_i].setting, NULL},
                    .weights_only = true};
    assert_ok(indexed_write(&what));
    assert_exit(test_shell("cd saved && rm ctrain.json && %s", folders[_i].command), 0);
    what.url = folders[_i].url;
    if (folders[_i].message)
        assert_fails(indexed_check(&what), CT_INVALID, folders[_i].message);
    else
        assert_ok(indexed_check(&what));
}
END_TEST

START_TEST(does_not_take_shards_for_a_model) {
    indexed what = {"saved", "sharded"};
    assert_ok(indexed_write(&what));
    assert_exit(test_shell("rm saved/ctrain.json"), 0);
    assert_fails(indexed_check(&what), CT_INVALID, "give a folder that has ctrain.json");
}
END_TEST

/* ---- Real ranks ---- */

static void train(const char *output, const char *format, const char *more) {
    assert_exit(test_shell("ctrain -c $CASES/llama/run.ini --set run.output=%s --set train.steps=4 "
                           "--set train.global_batch=2 --set model.num_hidden_layers=1 "
                           "--set parallel.tp.size=2 --set parallel.dp.size=2 "
                           "--set parallel.dp.zero=1 --set checkpoint.format=%s %s",
                           output, format, more),
                0);
}

static void assert_same_state(ct_checkpoint *a, ct_checkpoint *b) {
    ck_assert_int_eq(a->tensor_count, b->tensor_count);
    for (int64_t i = 0; i < a->tensor_count; i++) {
        ct_piece whole = a->tensors[i].pieces->piece;
        whole.box = (ct_box){{0, whole.rows}, {0, whole.columns}};
        whole.range = (ct_range){0, ct_box_count(whole.box)};
        CT_SCOPED float *values = ct_allocate(2 * whole.range.count, sizeof *values);
        assert_ok(ct_checkpoint_read(a, &whole, values));
        assert_ok(ct_checkpoint_read(b, &whole, values + whole.range.count));
        ck_assert_mem_eq(values, values + whole.range.count, whole.range.count * sizeof *values);
    }
}

/* The run is handed from each format to the next. */
START_TEST(resumes_bit_for_bit) {
    const char *npy = test_built("examples/plugins/.libs/npy.so");
    train("straight", "sharded", "");
    train("relay", "flat", "--set train.stop_at_step=1");
    train("relay", "hf", "--set train.stop_at_step=2 --set checkpoint.shard_size=50KB");
    train("relay", npy, "--set train.stop_at_step=3");
    train("relay", npy, "");

    const ct_plugin *format;
    assert_ok(ct_plugin_load(CT_KIND_CHECKPOINT, npy, &format));
    ct_checkpoint *straight, *relay;
    assert_ok(ct_checkpoint_open("straight/checkpoints/step-4", NULL, NULL, &straight));
    assert_ok(ct_checkpoint_open("relay/checkpoints/step-4", NULL, format, &relay));
    ck_assert_int_eq(relay->files.manifest.serial, straight->files.manifest.serial + 3);
    assert_same_state(straight, relay);
    ct_checkpoint_close(straight);
    ct_checkpoint_close(relay);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("formats");
    TCase *tests = test_case(suite, "conformance");
    tcase_add_loop_test(tests, conforms, 0,
                        CT_COUNT(variants) * test_case_count(conformance_checkpoint));
    tests = test_case(suite, "files");
    tcase_add_loop_test(tests, writes_its_files_and_each_element_once, 0, CT_COUNT(variants));
    tcase_add_loop_test(tests, opens_version_1, 0, CT_COUNT(frozen));
    tcase_add_loop_test(tests, refuses_wrong_pieces, 0, CT_COUNT(forgeries));
    tcase_add_loop_test(tests, refuses_a_newer_version, 0, CT_COUNT(frozen));
    tcase_add_loop_test(tests, reads_or_refuses_a_model_folder, 0, CT_COUNT(folders));
    tcase_add_test(tests, does_not_take_shards_for_a_model);
    tcase_add_test(test_case(suite, "runs"), resumes_bit_for_bit);
    return suite;
}
