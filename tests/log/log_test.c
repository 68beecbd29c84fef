/* The shipped logs. tests/interop checks them against TensorBoard's reader and the wandb client. */
#include "tests/support/support.h"

#include "core/base/message.h"

#include <ctrain/log.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct opened_log {
    const ct_log_ops *ops;
    ct_options *options;
    void *self;
} opened_log;

static opened_log open_log(const char *name, int64_t step, const char *const *settings) {
    const ct_plugin *plugin;
    assert_ok(ct_plugin_load(CT_KIND_LOG, name, &plugin));
    opened_log log = {plugin->ops};
    const ct_setting config[] = {{"parallel.tp", "size", "2"}, {"data", "path", "a \"b\""}};
    assert_ok(ct_options_create(plugin->options, settings, &log.options));
    assert_ok(log.ops->open(log.options,
                            CT_ARGS(ct_log_setup, .output = ".", .run = "c0ffee", .step = step,
                                    .settings = config, .setting_count = CT_COUNT(config)),
                            &log.self));
    return log;
}

static void write_losses(opened_log log, int64_t first, int64_t last, double loss) {
    for (int64_t step = first; step <= last; step++)
        assert_ok(log.ops->write(log.self, step, &(ct_metric){"loss", loss}, 1));
}

static void close_log(opened_log log) {
    if (log.self)
        log.ops->close(log.self);
    ct_options_destroy(log.options);
}

static const char *messages = "";

static void keep_message(bool warning, const char *text) {
    messages = test_format("%s%s%s\n", messages, warning ? "warning: " : "", text);
}

static void keep_messages(void) { ct_messages_to((ct_message_sink){keep_message}); }

START_TEST(conforms) {
    test_conformance(&conformance_log[_i], CT_KIND_LOG, "jsonl", NULL, NULL);
    test_conformance(&conformance_log[_i], CT_KIND_LOG, "tensorboard", NULL, NULL);
    test_conformance(&conformance_log[_i], CT_KIND_LOG, "wandb",
                     (const char *[]){"wandb=project", "wandb_python=true", NULL}, NULL);
}
END_TEST

/* ---- jsonl ---- */

START_TEST(numbers_are_short_and_exact) {
    const ct_metric metrics[] = {{"a", 5.83}, {"b", 0.1 + 0.2}, {"c", 3e-5},       {"d", 2},
                                 {"e", NAN},  {"f", -INFINITY}, {"\"", 1e15, true}};
    opened_log log = open_log("jsonl", 0, NULL);
    assert_ok(log.ops->write(log.self, 1, metrics, CT_COUNT(metrics)));
    ck_assert_str_eq(test_read("metrics.jsonl"),
                     "{\"step\": 1, \"a\": 5.83, \"b\": 0.30000000000000004, \"c\": 3e-05, "
                     "\"d\": 2.0, \"e\": null, \"f\": null, \"\\\"\": 1000000000000000}\n");
    close_log(log);
}
END_TEST

START_TEST(a_resume_drops_later_and_torn_lines) {
    static const struct {
        int step;
        const char *kept;
    } cases[] = {
        {0, ""},
        {1, "{\"step\": 0}\n{\"step\": 1}\n{\"step\": 1, \"val_loss\": 1}\n"},
        {-1, "{\"step\": 0}\n{\"step\": 1}\n{\"step\": 2}\n{\"step\": 1, \"val_loss\": 1}\n"},
    };
    test_write("metrics.jsonl", "{\"step\": 0}\n{\"step\": 1}\n{\"step\": 2}\n"
                                "{\"step\": 1, \"val_loss\": 1}\n{\"step\": 1, \"lo");
    opened_log log = open_log("jsonl", cases[_i].step, NULL);
    write_losses(log, 9, 9, 1.5);
    close_log(log);
    ck_assert_str_eq(test_read("metrics.jsonl"),
                     test_format("%s{\"step\": 9, \"loss\": 1.5}\n", cases[_i].kept));
    ck_assert_str_eq(test_shell("ls -A").out, "metrics.jsonl\n");
}
END_TEST

START_TEST(adding_a_record_does_not_cut_off_a_live_run) {
    opened_log trainer = open_log("jsonl", 0, NULL);
    write_losses(trainer, 1, 1, 1);
    opened_log visitor = open_log("jsonl", -1, NULL);
    write_losses(visitor, 1, 1, 2);
    close_log(visitor);
    write_losses(trainer, 2, 2, 3);
    close_log(trainer);
    ck_assert_str_eq(test_shell("wc -l < metrics.jsonl").out, "3\n");
}
END_TEST

/* ---- tensorboard ---- */

START_TEST(an_event_file_has_framed_records) {
    opened_log log = open_log("tensorboard", 299, NULL);
    write_losses(log, 300, 300, 1);
    const char *hexadecimal =
        test_shell("od -An -v -tx1 tensorboard/events.out.tfevents.* | tr -d ' \\n'").out;
    close_log(log);
    assert_contains(hexadecimal, "1a0d627261696e2e4576656e743a32");       /* brain.Event:2 */
    assert_contains(hexadecimal, "10ac023a020801");                       /* restart at step 300 */
    assert_contains(hexadecimal, "10ac022a0d0a0b0a046c6f7373150000803f"); /* loss = 1 */
}
END_TEST

START_TEST(tensorboard_can_be_off_or_unwritable) {
    close_log(open_log("tensorboard", 0, (const char *[]){"tensorboard=false", NULL}));
    ck_assert_str_eq(test_shell("ls -A").out, "");
    test_write("tensorboard", "in the way");
    opened_log log = open_log("tensorboard", 0, NULL);
    write_losses(log, 1, 2, 1);
    close_log(log);
    assert_contains(messages, "going on without TensorBoard");
}
END_TEST

/* ---- wandb, with a stand-in for the client ---- */

static opened_log open_wandb(const char *client, const char *setting) {
    if (test_shell("python3 -c 'import sys; sys.exit(sys.version_info < (3, 9))'").status != 0)
        test_skip("it needs Python 3.9");
    ck_assert_int_eq(mkdir("client", 0777), 0);
    test_write("client/wandb.py", client);
    setenv("PYTHONPATH", "client", 1);
    return open_log("wandb", 0, (const char *[]){"wandb=team/project", setting, NULL});
}

/* Takes nothing until the test opens the gate. */
static const char SLOW_CLIENT[] = "class init:\n"
                                  "    offline, url = False, 'the run page'\n"
                                  "    def __init__(self, **given):\n"
                                  "        open('gate').read()\n"
                                  "        print(given)\n"
                                  "    def define_metric(self, *names, **given): pass\n"
                                  "    def log(self, record): print(record)\n"
                                  "    def finish(self, exit_code): print('exit', exit_code)\n";

START_TEST(a_slow_client_stalls_nothing_and_loses_nothing) {
    ck_assert_int_eq(mkfifo("gate", 0600), 0);
    opened_log log = open_wandb(SLOW_CLIENT, "wandb_wait=500");
    write_losses(log, 1, 20000, NAN);
    test_write("gate", "");
    close_log(log);
    const char *calls = test_read("wandb/companion.log");
    assert_contains(calls, "'entity': 'team', 'project': 'project'");
    assert_contains(calls, "{'parallel.tp': {'size': 2}, 'data': {'path': 'a \"b\"'}}");
    assert_contains(calls, "{'step': 20000, 'loss': nan}\nexit 0\n");
    ck_assert_str_eq(test_shell("grep -c loss wandb/companion.log").out, "20000\n");
    assert_contains(messages, "the run page");
}
END_TEST

START_TEST(a_stuck_client_is_left_behind) {
    ck_assert_int_eq(mkfifo("gate", 0600), 0);
    close_log(open_wandb(SLOW_CLIENT, "wandb_wait=0"));
    assert_contains(messages, "still uploading");
    test_write("gate", "");
}
END_TEST

START_TEST(a_failing_client_is_a_warning) {
    static const char *const failures[][3] = {
        {"raise ImportError('no such module')", NULL, "pip install wandb"},
        {"def init(**given): raise ValueError('log in\\nfirst')", NULL, "log in first"},
        {"import os; os._exit(3)", NULL, "its client has ended"},
        {"", "wandb_python=/absent/python", "set [log] wandb_python"},
    };
    opened_log log = open_wandb(failures[_i][0], failures[_i][1]);
    if (log.self)
        write_losses(log, 1, 100, 1);
    close_log(log);
    assert_contains(messages, failures[_i][2]);
    ck_assert(strstr(messages, "warning: ") == messages && !strstr(messages + 1, "warning: "));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("logs");
    TCase *tests = test_case(suite, "logs");
    tcase_add_checked_fixture(tests, keep_messages, NULL);
    tcase_add_loop_test(tests, conforms, 0, test_case_count(conformance_log));
    tcase_add_test(tests, numbers_are_short_and_exact);
    tcase_add_loop_test(tests, a_resume_drops_later_and_torn_lines, 0, 3);
    tcase_add_test(tests, adding_a_record_does_not_cut_off_a_live_run);
    tcase_add_test(tests, an_event_file_has_framed_records);
    tcase_add_test(tests, tensorboard_can_be_off_or_unwritable);
    tcase_add_test(tests, a_slow_client_stalls_nothing_and_loses_nothing);
    tcase_add_test(tests, a_stuck_client_is_left_behind);
    tcase_add_loop_test(tests, a_failing_client_is_a_warning, 0, 4);
    return suite;
}
