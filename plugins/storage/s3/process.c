/* A profile's credential_process: a program that prints credentials as JSON. */
#include "s3.h"

#include "lib/common/text.h"
#include "lib/common/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_OUTPUT_BYTES = 1 << 20, TICK_MILLISECONDS = 10 };

/* ---- The command, in words as the AWS CLI splits it: with quotes, but no shell ---- */

/* Appends the word that starts at `text` and returns its end, or NULL if a quote is left open. */
static const char *read_word(const char *text, text_buffer *word) {
    char quote = '\0';
    for (; *text && (quote || !strchr(" \t", *text)); text++) {
        bool escapes = *text == '\\' && text[1] && quote != '\'' &&
                       (!quote || text[1] == '"' || text[1] == '\\');
        if (escapes)
            text_append(word, ++text, 1);
        else if (*text == quote)
            quote = '\0';
        else if (!quote && strchr("\"'", *text))
            quote = *text;
        else
            text_append(word, text, 1);
    }
    return quote ? NULL : text;
}

static void release_words(char ***words) { text_list_free(*words); }

/* `*words` ends with a NULL, also after a failure. */
static ct_status split_command(const char *command, char ***words) {
    *words = ct_allocate((int64_t)strlen(command) + 1, sizeof **words);
    for (int count = 0; command && *command; count++) {
        text_buffer word = {0};
        text_add(&word, "");
        command = read_word(command, &word);
        (*words)[count] = word.bytes;
        if (command)
            command += strspn(command, " \t");
    }
    return command ? CT_OK : ct_fail(CT_INVALID, "a quote is not closed");
}

/* ---- Running it ---- */

/* Its errors are dropped, as they may quote a secret. Returns an errno, or 0. */
static int spawn(char *const *words, int output, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawnp(child, words[0], &files, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static void read_available(int input, text_buffer *output) {
    char bytes[4096];
    ssize_t count;
    while (output->length <= MOST_OUTPUT_BYTES && (count = read(input, bytes, sizeof bytes)) > 0)
        text_append(output, bytes, count);
}

/* Waits for the program's end rather than its output's, which a child of its own may hold open. */
static ct_status collect(pid_t child, int input, double timeout, text_buffer *output) {
    double deadline = ct_now() + timeout;
    int how = 0; /* stays so where SIGCHLD is ignored, which leaves nothing to wait for */
    while (waitpid(child, &how, WNOHANG) == 0) {
        read_available(input, output);
        if (ct_now() > deadline || output->length > MOST_OUTPUT_BYTES) {
            kill(child, SIGKILL);
            TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
            if (output->length > MOST_OUTPUT_BYTES)
                return ct_fail(CT_INVALID, "it prints far more than credentials");
            return ct_fail(CT_FAILED, "it has not ended within %g s ([storage.s3] timeout)",
                           timeout);
        }
        poll(NULL, 0, TICK_MILLISECONDS);
    }
    read_available(input, output);
    if (WIFSIGNALED(how))
        return ct_fail(CT_FAILED, "it died of signal %d", WTERMSIG(how));
    if (WEXITSTATUS(how) != 0)
        return ct_fail(CT_INVALID, "it exits with status %d; run it by hand to see why",
                       WEXITSTATUS(how));
    return CT_OK;
}

static ct_status run(char *const *words, double timeout, text_buffer *output) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return ct_fail_errno(CT_FAILED, "cannot open a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    pid_t child;
    errno = spawn(words, ends[1], &child);
    ct_status status = errno ? ct_fail_errno(CT_INVALID, "cannot start it") : CT_OK;
    close(ends[1]);
    if (status == CT_OK) {
        CT_SCOPED char *subject = ct_format("S3 credentials from %s", words[0]);
        wait_timer timer;
        wait_begin(&timer, subject);
        status = collect(child, ends[0], timeout, output);
        wait_end(&timer);
    }
    close(ends[0]);
    return status;
}

/* ---- Its answer ---- */

/* ISO 8601, as in 2030-01-02T03:04:05.678+00:00. Without a zone it is UTC. */
static bool parse_time(const char *text, time_t *when) {
    struct tm fields = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
    if (!rest)
        return false;
    if (*rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (*rest && strcmp(rest, "UTC") != 0 && (!(rest = strptime(rest, "%z", &zone)) || *rest))
        return false;
    *when = timegm(&fields) - zone.tm_gmtoff;
    return true;
}

static const char *text_field(const json_t *answer, const char *name) {
    const char *text = json_string_value(json_object_get(answer, name));
    return text && *text ? text : NULL;
}

static ct_status parse_answer(const text_buffer *output, s3_credentials *found) {
    json_auto_t *answer = json_loadb(output->bytes, (size_t)output->length, 0, NULL);
    if (json_integer_value(json_object_get(answer, "Version")) != 1 ||
        !text_field(answer, "AccessKeyId") || !text_field(answer, "SecretAccessKey"))
        return ct_fail(CT_INVALID,
                       "it must print JSON with \"Version\": 1, AccessKeyId and SecretAccessKey");
    const char *expiration = text_field(answer, "Expiration");
    if (expiration && !parse_time(expiration, &found->expires))
        return ct_fail(CT_INVALID, "its Expiration is not a time such as 2030-01-02T03:04:05Z");
    found->access_key = text_copy(text_field(answer, "AccessKeyId"));
    found->secret_key = text_copy(text_field(answer, "SecretAccessKey"));
    found->session_token = text_copy(text_field(answer, "SessionToken"));
    return CT_OK;
}

ct_status s3_run_credential_process(const char *command, double timeout, s3_credentials *found) {
    __attribute__((cleanup(release_words))) char **words = NULL;
    CT_TRY(split_command(command, &words));
    text_buffer output = {0};
    text_add(&output, "");
    ct_status status = run(words, timeout, &output);
    if (status == CT_OK)
        status = parse_answer(&output, found);
    free(output.bytes);
    /* The arguments are left out, as one may be a secret; so may a variable's value, set as for a
     * shell. */
    int shown = (int)strcspn(words[0], "= ");
    if (status != CT_OK && words[0][shown] == '=')
        return ct_fail(status, "%.*s=...: there is no shell to set a variable; put env before it",
                       shown, words[0]);
    return status == CT_OK ? CT_OK : ct_fail_in(status, "%.*s", shown, words[0]);
}
