/* The INI file as people type it, and the errors that they get. */
#include "core/config/config.h"
#include "tests/support/training.h"

#include <stdlib.h>
#include <string.h>

static const ct_option table[] = {{"count", CT_OPTION_INT, "1", "", 0, 1e15},
                                  {"rate", CT_OPTION_REAL},
                                  {"flag", CT_OPTION_BOOL},
                                  {"size", CT_OPTION_BYTES},
                                  {"time", CT_OPTION_SECONDS},
                                  {"text", CT_OPTION_TEXT},
                                  {"path", CT_OPTION_PATH},
                                  {"mode", CT_OPTION_CHOICE, .choices = "fast|slow"},
                                  {0}};

static ct_config *config;

static ct_status parse(const char *text) {
    ct_config_destroy(config);
    config = ct_config_create();
    CT_TRY(ct_config_parse(config, text, "run.ini", "/base"));
    CT_TRY(ct_options_bind(ct_config_section(config, "a"), table));
    return ct_config_check(config);
}

static const struct {
    const char *ini, *key, *value;
} accepted[] = {
    {"\xef\xbb\xbf[a]\r\ncount = 7\r\n", "count", "7"},
    {"[a]\rcount = 7\r", "count", "7"},
    {"  [ A ]  ; note\n  rate = 1\n\tCOUNT=7", "count", "7"},
    {"[a]\ncount: 7 # seven\n", "count", "7"},
    {"[a]\ncount = \"7\" ; seven\n", "count", "7"},
    {"[a]\ncount =\n", "count", "1"},
    {"[a]\ncount = ; none\n", "count", "1"},
    {"[a]\ncount = 10_000\n", "count", "10000"},
    {"[a]\ncount = 2B\n", "count", "2000000000"},
    {"[a]\ncount = 1.1m\n", "count", "1100000"},
    {"[a]\ncount = 1e3\n", "count", "1000"},
    {"[a]\ncount = 010\n", "count", "10"},
    {"[a]\nflag = YES\n", "flag", "true"},
    {"[a]\nflag = off\n", "flag", "false"},
    {"[a]\nsize = 1.5 GiB\n", "size", "1610612736"},
    {"[a]\nmode = Slow\n", "mode", "slow"},
    {"[a]\ntext = a#b;c ; note\n", "text", "a#b;c"},
    {"[a]\ntext = ' a ; b '\n", "text", " a ; b "},
    {"[a]\ntext = \"a\\n\\\"b\\\\\"\n", "text", "a\n\"b\\"},
    {"[a]\npath = ./x y/z\n", "path", "/base/x y/z"},
    {"[a]\npath = s3://b/k=v\n", "path", "s3://b/k=v"},
    {"[a]\ncount = 2\n[a]\nrate = 3e-4\n", "rate", "3e-4"},
};

START_TEST(accepts_and_writes_back) {
    assert_ok(parse(accepted[_i].ini));
    CT_SCOPED char *written = ct_config_text(config);
    for (int round = 0; round < 2; round++) {
        ck_assert_str_eq(ct_option_text(ct_config_section(config, "a"), accepted[_i].key),
                         accepted[_i].value);
        assert_ok(parse(written));
    }
}
END_TEST

START_TEST(reads_long_lines_and_times) {
    assert_ok(parse(test_format("[a]\n; %9000d\ntext = %09000d\ntime = 1-02:00:30", 1, 1)));
    ck_assert_uint_eq(strlen(ct_option_text(ct_config_section(config, "a"), "text")), 9000);
    ck_assert(ct_option_real(ct_config_section(config, "a"), "time") == 93630);
    assert_ok(parse("[a]\ntime = 1.5h"));
    ck_assert(ct_option_real(ct_config_section(config, "a"), "time") == 5400);
}
END_TEST

static const char *const refused[][2] = {
    {"[a]\n\ncount = 1\nCount = 2\n",
     "run.ini:4: \"Count\" is repeated in [a] (it is also at run.ini:3)"},
    {"[a]\ncuont = 1\n", "run.ini:2: unknown key \"cuont\" in [a] (did you mean \"count\"?)"},
    {"count = 1\n", "run.ini:1: \"count\" comes before any [section]"},
    {"[a]\ncount 1\n", "run.ini:2: \"count 1\" is neither"},
    {"[a\n", "run.ini:1:"},
    {"[]\n", "run.ini:1: a section needs a name"},
    {"[a]\n[b]\n", "run.ini:2: unknown section [b]"},
    {"[a]\ntext = \"open\n", "run.ini:2: the value's closing"},
    {"[a]\ncount = -1\n", "run.ini:2: [a] count = -1 is too small"},
    {"[a]\ncount = 1e30\n", "is too large"},
    {"[a]\ncount = 1.5\n", "is not a whole number"},
    {"[a]\ncount = 1,000\n", "with no comma"},
    {"[a]\nrate = nan\n", "is not a number"},
    {"[a]\nrate = 1e999\n", "is not a number"},
    {"[a]\nflag = maybe\n", "neither true nor false"},
    {"[a]\nmode = quick\n", "is not one of fast|slow"},
};

START_TEST(refuses_with_the_place) {
    assert_fails(parse(refused[_i][0]), CT_INVALID, refused[_i][1]);
}
END_TEST

static const char *const bad_settings[][2] = {
    {"optimizer.learning_rate=1", "(did you mean \"lr\"?)"},
    {"train.lr=1", "(it belongs in [optimizer])"},
    {"optimiser.lr=1", "(did you mean [optimizer]?)"},
    {"tp.size=2", "(did you mean [parallel.tp]?)"},
    {"data.format=alpaca", "in [data] (`ctrain options` lists"},
    {"data.seq_len=8", "(it belongs in [train])"},
    {"data.max_tokens=8", "in [data] (`ctrain options` lists"},
    {"run.max_tokens=8", "(it belongs in [train])"},
    {"train.hidden_size=8", "(it belongs in [model])"},
    {"log.steps=8", "in [log] (`ctrain options` lists"},
    {"lora.rank=8", "[lora] (`ctrain options` lists"},
    {"model.lora.size=8", "[model.lora] (`ctrain options` lists"},
    {"steps=1", "write section.key=value"},
    {"train.seq_len=", "seq_len is required"},
    {"train.steps=", "steps is required, or else"},
    {"train.global_batch=0", "is too small"},
    {"data.plugin=nothing", "no data plugin \"nothing\" (installed: "},
    {"data.plugin=./absent.so", "absent.so: No such file"},
    {"parallel.xp.size=2", "no strategy plugin \"xp\""},
    {"run.mesh=tp", "with no [parallel.tp]"},
    {"device.thread=2", "(did you mean \"threads\"?)"},
    {"checkpoint.resume=nowhere", "is not auto, never or a checkpoint"},
    {"model.weights=nowhere", "nowhere"},
    {"model.hidden_size=32", "and the model's is 259 x 32"},
    {"model.num_hidden_layers=6", "lacks \"model.layers.5."},
    {"model.num_key_value_heads=3", "does not divide the 8 attention heads"},
    {"model.attention_dropout=0.1", "attention_dropout = 0.1 is not implemented"},
    {"model.rope_type=dynamic", "rope_type = dynamic"},
    {"model.sliding_window=8", "has no effect in this model_type"},
    {"optimizer.state=bf16", "needs [run] precision"},
    {"data.skip=5-3", "rising list"},
    {"run.output=/dev/null/out", "cannot be made"},
    {"model.weights= model.config=$CASES/llama/model model.vocab_size=100", "vocabulary"},
    {"model.weights= model.config=$CASES/llama/model model.intermediate_size=1M "
     "model.num_hidden_layers=4000",
     "does not fit in memory"},
};

START_TEST(bad_input_exits_2_with_one_line) {
    test_result run = test_ctrain("train", "llama", bad_settings[_i][0]);
    assert_exit(run, 2);
    const char *message = strstr(run.err, "ctrain: ");
    assert_contains(message, bad_settings[_i][1]);
    ck_assert_str_eq(strchr(message, '\n'), "\n");
}
END_TEST

static const char *const bad_models[][2] = {
    {"\"model_type\": \"gpt2\"", "model_type = \"gpt2\" is not implemented"},
    {"\"hidden_act\": \"gelu\"", "hidden_act = \"gelu\" is not implemented"},
    {"\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2}", "rope_type = \"dynamic\" is not"},
    {"\"rope_scaling\": {\"type\": \"linear\"}", "factor is required"},
    {"\"partial_rotary_factor\": 0.4", "partial_rotary_factor = 0.4 leaves 3 of a head's 8"},
    {"\"quantization_config\": {}", "quantization_config"},
    {"\"head_dim\": 7", "head_dim = 7 is odd"},
    {"\"head_dim\": \"8\"", "is not a whole number"},
    {"\"pad_token_id\": 300", "outside the vocabulary"},
    {"", "config.json:1:"},
};

START_TEST(other_models_are_refused_by_name) {
    test_write("config.json",
               test_format("{\"vocab_size\": 259, \"hidden_size\": 16, \"intermediate_size\": 8, "
                           "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, %s}",
                           bad_models[_i][0]));
    test_result run = test_ctrain("train", "llama", "model.weights= model.config=config.json");
    assert_exit(run, 2);
    assert_contains(run.err, bad_models[_i][1]);
}
END_TEST

START_TEST(the_command_line_explains_itself) {
    assert_contains(test_shell("ctrain --help").out, "reshard");
    assert_contains(test_shell("ctrain --version").out, "ctrain " PACKAGE_VERSION);
    assert_contains(test_shell("ctrain plan --help").out, "--search");
    assert_contains(test_shell("ctrain plugins dp").out, "bucket_mb = 25");
    assert_contains(test_shell("ctrain inspcet").err, "did you mean \"inspect\"");
    assert_contains(test_shell("ctrain inspect x --jsno").err, "did you mean --json");
    assert_contains(test_shell("printf '[run]' | iconv -t utf-16 >a.ini; ctrain -c a.ini").err,
                    "UTF-16");
    ck_assert_int_eq(test_shell("ctrain -c absent.ini").status, 2);
    ck_assert_int_eq(test_shell("ctrain").status, 2);
}
END_TEST

/* What a checkpoint recorded, and how many keys differ from "[a] kept = 1, given = 5". */
static const struct {
    const char *recorded;
    int changes;
} recordings[] = {
    {"[a]\nkept = 1\ngiven = 5\nlater = 3\n", 0},
    {"[a]\nkept = 1\ngiven = 5\n", 0}, /* from a version without that key */
    {"[a]\nkept = 1\ngiven = 5\nlater = 4\n", 1},
    {"[a]\nkept = 2\nlater = 3\n", 2},
    {"[a]\nkept = 1\ngiven = 5\n[b]\ngone = 1\n", 1},
    {"not INI", -1},
};

START_TEST(a_key_that_a_later_version_adds_is_no_change) {
    static const ct_option keys[] = {{"kept", CT_OPTION_INT, "1", ""},
                                     {"given", CT_OPTION_INT, "2", ""},
                                     {"later", CT_OPTION_INT, "3", ""},
                                     {0}};
    config = ct_config_create();
    assert_ok(ct_config_set(config, "a.given=5"));
    assert_ok(ct_options_bind(ct_config_section(config, "a"), keys));
    ck_assert_int_eq(ct_config_changes(config, recordings[_i].recorded, NULL),
                     recordings[_i].changes);
    ct_config_destroy(config);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("config");
    TCase *tests = test_case(suite, "config");
    tcase_add_loop_test(tests, accepts_and_writes_back, 0, CT_COUNT(accepted));
    tcase_add_test(tests, reads_long_lines_and_times);
    tcase_add_loop_test(tests, refuses_with_the_place, 0, CT_COUNT(refused));
    tcase_add_loop_test(tests, bad_input_exits_2_with_one_line, 0, CT_COUNT(bad_settings));
    tcase_add_loop_test(tests, other_models_are_refused_by_name, 0, CT_COUNT(bad_models));
    tcase_add_test(tests, the_command_line_explains_itself);
    tcase_add_loop_test(tests, a_key_that_a_later_version_adds_is_no_change, 0,
                        CT_COUNT(recordings));
    return suite;
}
