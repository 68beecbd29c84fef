/* What the program shows: steps' lines, previews, and text on a terminal. */
#include "tests/support/training.h"

#include <jansson.h>
#include <pty.h>
#include <string.h>
#include <unistd.h>

START_TEST(lines_fit_and_can_be_thinned) {
    test_result run = test_ctrain(
        "train", "llama", "train.steps=1T train.stop_at_step=7 log.every=3 checkpoint.format=none");
    assert_exit(run, 0);
    test_write("console", run.err);
    ck_assert_str_eq(test_shell("grep -o '^step [0-9]*' console | xargs").out,
                     "step 1 step 3 step 6 step 7\n");
    ck_assert_str_eq(test_shell("grep '^step ' console | grep -c '.\\{101\\}'").out, "0\n");
    ck_assert_int_eq(test_metric("out", "loss").count, 7);
}
END_TEST

START_TEST(later_files_override_earlier_ones) {
    test_shell("mkdir more; cp $CASES/qwen2/corpus.* more");
    test_write("more/short.ini",
               "[train]\nsteps = 3\n[data]\npath = corpus\n[optimizer]\nlr = 1\n");
    test_result run =
        test_shell("ctrain -c $CASES/llama/run.ini --set optimizer.lr=0.5 -c more/short.ini "
                   "--set run.output=out");
    assert_exit(run, 0);
    const char *config = test_read("out/config.ini");
    assert_contains(config, "\nsteps = 3\n");
    assert_contains(config, "\nseq_len = 32\n");
    assert_contains(config, "\nlr = 0.5\n");
    assert_contains(config, "/more/corpus\n");
    test_shell("{ echo '[train]'; seq -f 'key%%g = 1' 5000; } >long.ini");
    run = test_shell("ctrain -c long.ini");
    assert_exit(run, 2);
    assert_contains(run.err, "2048");
}
END_TEST

START_TEST(a_preview_shows_what_training_reads) {
    test_shell("mkdir shape; cp $CASES/llama/model/config.json shape");
    const char *settings = "model.weights=shape data.skip=1";
    test_result run = test_ctrain("preview --json --samples 2", "llama", settings);
    assert_exit(run, 0);
    json_auto_t *report = json_loads(run.out, 0, NULL);
    json_int_t samples, scored, index;
    json_t *inputs;
    ck_assert_int_eq(json_unpack(report, "{sI sI s[{} {sI so}!]}", "samples", &samples, "scored",
                                 &scored, "shown", "index", &index, "inputs", &inputs),
                     0);
    ck_assert(samples == 65 && scored == 65 * 32 && index == 9 && json_array_size(inputs) == 32);
    const char *stored =
        test_shell("od -An -tu2 -j%d -N2 $CASES/llama/corpus.bin | xargs", 9 * 64).out;
    ck_assert_str_eq(test_format("%lld\n", json_integer_value(json_array_get(inputs, 0))), stored);
    assert_exit(test_shell("test -e out"), 1);
}
END_TEST

static void needs_tokenizer(void) {
#ifndef WITH_TOKENIZER
    test_skip("built without the tokenizer");
#endif
}

START_TEST(a_preview_marks_what_is_scored) {
    needs_tokenizer();
    test_write("data.jsonl",
               "{\"input_ids\": [97, 98, 99, 100, 101], \"labels\": [-100, -100, 99, -100, 101]}\n"
               "{\"input_ids\": [97, 258], \"labels\": [-100, 258]}\n");
    test_result run = test_ctrain("preview", "packed", "data.path=data.jsonl data.cache=cache");
    assert_contains(run.out, "sample 1 of data.jsonl: 5 tokens, 2 scored\nab⟦c⟧d⟦e⟧\n");
    assert_contains(run.out, "\n<97>⟦<258>⟧\n");
    assert_contains(run.out, "2 samples, 7 tokens, 3 of them scored; 0 dropped\n");
}
END_TEST

static const char *on_terminal(const char *command) {
    int terminal, device;
    char name[256], shown[1 << 14] = "";
    ck_assert_int_eq(openpty(&terminal, &device, name, NULL, NULL), 0);
    test_shell("TERM=dumb %s >%s 2>&1", command, name);
    close(device);
    size_t length = 0;
    for (ssize_t count; (count = read(terminal, shown + length, sizeof shown - 1 - length)) > 0;)
        length += count;
    close(terminal);
    return test_format("%s", shown);
}

START_TEST(controls_never_reach_a_terminal) {
    needs_tokenizer();
    test_write("log.txt", "ok \033[2J \302\2332J and more text than a sample needs, to be sure\n");
    const char *flags = test_format(
        "-c $CASES/llama/run.ini %s",
        test_settings("data.plugin=text data.path=log.txt data.cache=cache train.steps=1 "
                      "'run.output=ok\033[2J\302\2332J'"));
    const char *commands[] = {test_format("ctrain train %s", flags),
                              test_format("ctrain preview %s", flags), "ctrain inspect ok*",
                              "ctrain generate ok* -n 1 -p \"$(cat log.txt)\""};
    for (int i = 0; i < CT_COUNT(commands); i++) {
        const char *shown = on_terminal(commands[i]);
        assert_contains(shown, "?[2J");
        ck_assert_msg(!strchr(shown, '\033') && !strstr(shown, "\302\233"), "%s", commands[i]);
    }
    assert_contains(test_shell("%s", commands[3]).out, "ok \033[2J");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("console");
    TCase *tests = test_case(suite, "console");
    tcase_add_test(tests, lines_fit_and_can_be_thinned);
    tcase_add_test(tests, later_files_override_earlier_ones);
    tcase_add_test(tests, a_preview_shows_what_training_reads);
    tcase_add_test(tests, a_preview_marks_what_is_scored);
    tcase_add_test(tests, controls_never_reach_a_terminal);
    return suite;
}
