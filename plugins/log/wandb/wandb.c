/* Weights & Biases, through the official client in a companion process (companion.py).
 *
 * Records go to a nameless file that the companion follows at its own pace. Unlike a pipe it never
 * fills, so a slow network neither stalls training nor loses a record. */
#include "lib/record/record.h"

#include <ctrain/storage.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COMPANION_LINK = 3 };

static const unsigned char companion_source[] = {
#include "plugins/log/wandb/companion.inc"
};

typedef struct wandb_log {
    char *transcript; /* the file that has the client's output */
    FILE *spool;
    int link;        /* our end of the socket, or -1 once the companion is gone */
    pid_t companion; /* or 0 */
    double patience;
    bool warned;
} wandb_log;

static const ct_option options_table[] = {
    {"wandb", CT_OPTION_TEXT, NULL,
     "Send the config and the metrics to this Weights & Biases project, or entity/project."},
    {"wandb_name", CT_OPTION_TEXT, NULL, "The run's name there; else the output folder's."},
    {"wandb_python", CT_OPTION_PLUGIN, "python3", "The Python that has the wandb package."},
    {"wandb_wait", CT_OPTION_SECONDS, "30",
     "How long to wait for the upload at the end, before leaving it to finish by itself.", 0,
     86400},
    {0},
};

/* A path need not be UTF-8, and JSON must be. */
static json_t *text_value(const char *text) {
    json_t *value = json_string(text);
    if (value)
        return value;
    CT_SCOPED char *plain = ct_format("%s", text);
    for (char *at = plain; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return json_string(plain);
}

/* Numbers and truth values keep their type, so that runs can be sorted and filtered by them. */
static json_t *setting_value(const char *text) {
    json_auto_t *parsed = json_loads(text, JSON_DECODE_ANY, NULL);
    return json_is_number(parsed) || json_is_boolean(parsed) ? json_incref(parsed)
                                                             : text_value(text);
}

static char *header_line(const ct_options *options, const ct_log_setup *setup) {
    json_t *config = json_object();
    for (int32_t i = 0; i < setup->setting_count; i++) {
        const ct_setting *setting = &setup->settings[i];
        if (!json_object_get(config, setting->section))
            json_object_set_new(config, setting->section, json_object());
        json_object_set_new(json_object_get(config, setting->section), setting->key,
                            setting_value(setting->value));
    }
    CT_SCOPED char *folder = realpath(setup->output, NULL);
    const char *name = ct_option_text(options, "wandb_name");
    json_auto_t *header =
        json_pack("{so so ss so}", "project", text_value(ct_option_text(options, "wandb")), "name",
                  text_value(name ? name : basename(folder ? folder : setup->output)), "run",
                  setup->run, "config", config);
    CT_SCOPED char *text = json_dumps(header, JSON_COMPACT);
    return ct_format("%s\n", text ? text : "");
}

static ct_status spool_line(wandb_log *log, const char *line) {
    if (fputs(line, log->spool) == EOF || fflush(log->spool) != 0)
        return ct_fail_errno(CT_FAILED, "cannot queue its records");
    return CT_OK;
}

/* In a session of its own, so that Ctrl-C stops training and the last records still go out. */
static ct_status spawn(wandb_log *log, const char *python, const char *script, const char *spool) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return ct_fail_errno(CT_FAILED, "cannot make a socket");
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], COMPANION_LINK);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, spool, O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log->transcript,
                                     O_WRONLY | O_CREAT | O_APPEND, 0666);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    char *const words[] = {(char *)python, (char *)script, NULL};
    int error = posix_spawnp(&log->companion, python, &files, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    log->link = ends[0];
    if (error)
        return ct_fail(CT_FAILED, "cannot run %s: %s (set [log] wandb_python)", python,
                       strerror(error));
    return CT_OK;
}

static ct_status start(wandb_log *log, const ct_options *options, const ct_log_setup *setup) {
    CT_SCOPED char *script = ct_format("%s/wandb/companion.py", setup->output);
    CT_TRY(ct_storage_write(script, companion_source, sizeof companion_source));
    CT_SCOPED char *spool = ct_format("%s/wandb/queue-%d", setup->output, (int)getpid());
    if (!(log->spool = fopen(spool, "we")))
        return ct_fail_errno(CT_FAILED, "cannot write %s", spool);
    CT_SCOPED char *header = header_line(options, setup);
    ct_status status = spool_line(log, header);
    if (status == CT_OK)
        status = spawn(log, ct_option_text(options, "wandb_python"), script, spool);
    unlink(spool);
    return status;
}

static void warn_once(wandb_log *log, const char *reason) {
    if (!log->warned)
        ct_warn("going on without Weights & Biases: %s (more in %s)", reason, log->transcript);
    log->warned = true;
}

/* Shows what the companion says within `seconds`, and notices its end. */
static void listen_for(wandb_log *log, double seconds) {
    double deadline = ct_now() + seconds;
    while (log->link >= 0) {
        int wait = (int)ct_max(0, (int64_t)(1000 * (deadline - ct_now())));
        if (poll(&(struct pollfd){log->link, POLLIN}, 1, wait) <= 0)
            return;
        char line[2048] = "";
        if (recv(log->link, line, sizeof line - 1, 0) <= 0) {
            close(log->link);
            log->link = -1;
        } else if (line[0] == '!') {
            warn_once(log, line + 1);
        } else {
            ct_note("Weights & Biases: %s", line);
        }
    }
}

static void release(wandb_log *log) {
    if (log->spool)
        fclose(log->spool);
    if (log->link >= 0)
        close(log->link);
    free(log->transcript);
    free(log);
}

static ct_status wandb_open(const ct_options *options, const ct_log_setup *setup, void **self) {
    *self = NULL;
    /* A command that only adds a record leaves the run, which may be live, to its trainer. */
    if (!ct_option_text(options, "wandb") || setup->step < 0)
        return CT_OK;
    wandb_log *log = ct_allocate(1, sizeof *log);
    *log = (wandb_log){ct_format("%s/wandb/companion.log", setup->output), .link = -1,
                       .patience = ct_option_real(options, "wandb_wait")};
    if (start(log, options, setup) == CT_OK) {
        *self = log;
    } else {
        ct_warn("going on without Weights & Biases: %s", ct_error());
        release(log);
    }
    return CT_OK;
}

static ct_status wandb_write(void *self, int64_t step, const ct_metric *metrics, int32_t count) {
    wandb_log *log = self;
    listen_for(log, 0);
    if (log->link < 0)
        warn_once(log, "its client has ended");
    CT_SCOPED char *line = record_line(step, metrics, count);
    if (!log->warned && spool_line(log, line) != CT_OK)
        warn_once(log, ct_error());
    return CT_OK;
}

static void wandb_close(void *self) {
    wandb_log *log = self;
    if (!log->warned && spool_line(log, "{}\n") != CT_OK)
        warn_once(log, ct_error());
    if (log->link >= 0)
        shutdown(log->link, SHUT_WR);
    listen_for(log, log->patience);
    int status;
    if (log->link >= 0)
        ct_note("Weights & Biases is still uploading, as process %d", (int)log->companion);
    else if (waitpid(log->companion, &status, 0) == log->companion && status != 0)
        warn_once(log, "its client has ended");
    release(log);
}

static const ct_log_ops ops = {
    .size = sizeof ops, .open = wandb_open, .write = wandb_write, .close = wandb_close};

CT_PLUGIN(.kind = CT_KIND_LOG, .name = "wandb", .version = PACKAGE_VERSION,
          .summary = "Weights & Biases, through its Python client", .options = options_table,
          .ops = &ops)
