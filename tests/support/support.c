#include "tests/support/support.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Check has no skipped result, so a test that skips leaves a line in this file for main to count.
 */
static FILE *skips;
static char *root; /* holds each test's folder */
static char **kept;
static int kept_count;

/* For scripts/gpu-check, which spreads a test case over processes:
 *
 *     CTRAIN_TEST_LIST=1     prints each case's number of tests and its name, and runs none
 *     CTRAIN_TEST_SHARD=2/5  runs the second test and every fifth after it, announcing each
 *     CTRAIN_TEST_OMIT=TEXT  skips the conformance cases that have this in their names
 */
static int shard = 1, shards = 1; /* shard 0 has no test */
static bool sharded;
static const char **case_names;
static int case_count;
/* Shared with the tests, each of which is a process. */
static struct { int met, taken; } * tally;

static const char *keep(char *text) {
    CT_APPEND(kept, kept_count, text);
    return text;
}

static const char *format_list(const char *format, va_list values) {
    char *text;
    if (vasprintf(&text, format, values) < 0)
        abort();
    return keep(text);
}

const char *test_format(const char *format, ...) {
    va_list values;
    va_start(values, format);
    const char *text = format_list(format, values);
    va_end(values);
    return text;
}

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

const char *test_source(const char *path) {
    return test_format("%s/%s", setting("CTRAIN_TEST_SOURCE", SOURCE_FOLDER), path);
}

const char *test_built(const char *path) {
    return test_format("%s/%s", setting("CTRAIN_TEST_BUILD", BUILD_FOLDER), path);
}

const char *test_read(const char *path) {
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "cannot read %s", path);
    fseek(file, 0, SEEK_END);
    size_t bytes = ftell(file);
    fseek(file, 0, SEEK_SET);
    char *text = ct_allocate((int64_t)bytes + 1, 1);
    ck_assert_uint_eq(fread(text, 1, bytes, file), bytes);
    fclose(file);
    return keep(text);
}

void test_write(const char *path, const char *text) {
    FILE *file = fopen(path, "wb");
    ck_assert_msg(file, "cannot write %s", path);
    fputs(text, file);
    ck_assert_int_eq(fclose(file), 0);
}

void test_assert_contains(const char *file, int line, const char *text, const char *part) {
    ck_assert_msg(text && strstr(text, part), "%s:%d: \"%s\" is not in: %.1500s", file, line, part,
                  text ? text : "(null)");
}

void test_assert_exit(const char *file, int line, test_result result, int expected) {
    size_t length = strlen(result.err);
    ck_assert_msg(result.status == expected, "%s:%d: exit status %d, not %d: %s", file, line,
                  result.status, expected, result.err + (length > 1500 ? length - 1500 : 0));
}

test_result test_shell(const char *format, ...) {
    va_list values;
    va_start(values, format);
    const char *command = format_list(format, values);
    va_end(values);
    const char *out = test_format("%s/%d.out", root, getpid());
    const char *err = test_format("%s/%d.err", root, getpid());
    pid_t child = fork();
    if (child == 0) {
        dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
        dup2(open(out, O_WRONLY | O_CREAT | O_TRUNC, 0600), STDOUT_FILENO);
        dup2(open(err, O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
        execlp("bash", "bash", "-c", command, (char *)NULL);
        _exit(127);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return (test_result){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                         test_read(out), test_read(err)};
}

void test_skip(const char *reason) {
    fprintf(skips, "skipped: %s: %s\n", tcase_name(), reason);
    fflush(skips);
    _exit(0);
}

int test_case_count(const conformance_case *cases) {
    int count = 0;
    while (cases[count].name)
        count++;
    return count;
}

static ct_status run_conformance(const conformance_case *one, ct_kind kind, const char *plugin,
                                 const char *const *settings, const char *url) {
    const char *omitted = getenv("CTRAIN_TEST_OMIT");
    if (omitted && strstr(one->name, omitted))
        test_skip(test_format("%s, %s: CTRAIN_TEST_OMIT names it", plugin, one->name));
    if (sharded)
        fprintf(stderr, "  %s\n", one->name);
    conformance_subject subject = {.path = plugin,
                                   .settings = settings,
                                   .scratch = keep(getcwd(NULL, 0)),
                                   .url = url,
                                   .program = test_built("ctrain")};
    assert_ok(ct_plugin_load(kind, plugin, &subject.plugin));
    ct_status status = one->run(&subject);
    return status == CT_OK ? CT_OK : ct_fail_in(status, "%s, %s", plugin, one->name);
}

void test_conformance(const conformance_case *one, ct_kind kind, const char *plugin,
                      const char *const *settings, const char *url) {
    ct_status status = run_conformance(one, kind, plugin, settings, url);
    ck_assert_msg(!conformance_left_out(status), "left out unexpectedly: %s", ct_error());
    ck_assert_msg(status == CT_OK, "%s", ct_error());
}

void test_conformance_except(const conformance_case *one, ct_kind kind, const char *plugin,
                             const char *const *settings, const char *const *left_out) {
    while (*left_out && strcmp(*left_out, one->name) != 0)
        left_out++;
    if (!*left_out) {
        test_conformance(one, kind, plugin, settings, NULL);
        return;
    }
    ct_status status = run_conformance(one, kind, plugin, settings, NULL);
    ck_assert_msg(status != CT_OK, "%s, %s: it passes, and is listed as left out", plugin,
                  one->name);
    ck_assert_msg(conformance_left_out(status), "%s", ct_error());
    test_skip(ct_error());
}

void test_conformance_on_hardware(const conformance_case *one, ct_kind kind, const char *plugin,
                                  const char *const *settings) {
    ct_status status = run_conformance(one, kind, plugin, settings, NULL);
    if (conformance_left_out(status))
        test_skip(ct_error());
    ck_assert_msg(status == CT_OK, "%s", ct_error());
}

static void pass_over_other_shards(void) {
    int number = tally->met++;
    if (number % shards + 1 != shard)
        _exit(0);
    tally->taken++;
    if (sharded)
        fprintf(stderr, "starting test %d\n", number + 1);
}

static void enter_fresh_folder(void) {
    char *folder = (char *)test_format("%s/XXXXXX", root);
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

TCase *test_case(Suite *suite, const char *name) {
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, 600);
    CT_APPEND(case_names, case_count, test_format("%s", name));
    tcase_add_checked_fixture(tests, pass_over_other_shards, NULL);
    tcase_add_checked_fixture(tests, enter_fresh_folder, NULL);
    suite_add_tcase(suite, tests);
    return tests;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    remove(path);
    return 0;
}

/* Ignored and blocked signals are inherited, as from nohup, and would reach the programs tested. */
static void reset_signals(void) {
    struct sigaction current;
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigaction(number, NULL, &current) == 0 && current.sa_handler == SIG_IGN)
            signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static bool read_shard(void) {
    char *text = getenv("CTRAIN_TEST_SHARD");
    if (!text)
        return true;
    sharded = true;
    shard = (int)strtol(text, &text, 10);
    shards = *text == '/' ? (int)strtol(text + 1, &text, 10) : 0;
    return !*text && shard >= 1 && shard <= shards;
}

static int list_cases(SRunner *runner) {
    shard = 0;
    for (int i = 0; i < case_count; i++) {
        tally->met = 0;
        srunner_run(runner, NULL, case_names[i], CK_SILENT);
        printf("%d %s\n", tally->met, case_names[i]);
        fflush(stdout);
    }
    return 0;
}

static int run_cases(SRunner *runner) {
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner), skipped = 0;
    int run = srunner_ntests_run(runner) - (tally->met - tally->taken);
    fseek(skips, 0, SEEK_SET);
    for (int c; (c = fgetc(skips)) != EOF; skipped += c == '\n')
        putchar(c);
    printf("%d passed, %d failed, %d skipped\n", run - failed - skipped, failed, skipped);
    return failed ? 1 : skipped == run ? 77 : 0;
}

int main(void) {
    reset_signals();
    if (!read_shard()) {
        fputs("CTRAIN_TEST_SHARD must be like 2/5\n", stderr);
        return 1;
    }
    unsetenv("CTRAIN_TEST_SHARD"); /* a test may run another test program */
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (tally == MAP_FAILED)
        abort();
    root = (char *)test_format("%s/ctrain-test-XXXXXX", setting("TMPDIR", "/tmp"));
    if (!mkdtemp(root) || !(skips = fopen(test_format("%s/skips", root), "a+e"))) {
        perror(root);
        return 1;
    }
    setenv("PATH", test_format("%s:%s", test_built(""), setting("PATH", "")), 1);
    /* Suites run side by side, and threads that spin would starve each other. */
    setenv("OMP_WAIT_POLICY", "passive", 0);
    /* What a run prints must not depend on how busy the machine is. */
    setenv("CTRAIN_QUIET_WAIT", "1e6", 1);
    setenv("XDG_CACHE_HOME", test_format("%s/cache", root), 1);
    setenv("CASES", test_source("tests/cases"), 1);

    SRunner *runner = srunner_create(test_suite());
    int status = getenv("CTRAIN_TEST_LIST") ? list_cases(runner) : run_cases(runner);
    srunner_free(runner);
    fclose(skips);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return status;
}
