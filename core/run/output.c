#include "core/run/output.h"

#include "lib/common/error.h"
#include "lib/common/folders.h"

#include <ctrain/storage.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static ct_status make_folders(const ct_options *options, const char *key) {
    CT_SCOPED char *inside = ct_format("%s/", ct_option_text(options, key));
    if (folders_make_parents(inside, NULL) != CT_OK)
        return ct_option_fail(options, key, "cannot be made: %s", ct_error());
    if (access(inside, W_OK) != 0)
        return ct_option_fail(options, key, "cannot be written: %s", strerror(errno));
    return CT_OK;
}

static ct_status lock_folder(ct_output *output, const ct_options *options, const char *key) {
    CT_SCOPED char *path = ct_format("%s/.lock", ct_option_text(options, key));
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return ct_fail_errno(CT_INVALID, "%s", path);
    output->locks[output->lock_count++] = lock;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0)
        return CT_OK;
    if (errno == EWOULDBLOCK)
        return ct_option_fail(options, key, "is in use by another run");
    ct_warn("%s cannot be locked (%s), so nothing keeps another run out", path, strerror(errno));
    return CT_OK;
}

ct_status ct_output_open(ct_output *output, const ct_spec *spec, bool exclusive) {
    const char *folder = ct_option_text(spec->run, "output");
    const char *directory = ct_option_text(spec->checkpoint, "directory");
    if (ct_is_url(folder))
        return ct_option_fail(spec->run, "output",
                              "must be a local folder; checkpoint.directory may be a URL");
    CT_TRY(make_folders(spec->run, "output"));
    if (!exclusive)
        return CT_OK;
    CT_TRY(lock_folder(output, spec->run, "output"));
    if (!directory || ct_is_url(directory) || !spec->format)
        return CT_OK;
    CT_TRY(make_folders(spec->checkpoint, "directory"));
    CT_SCOPED char *one = realpath(folder, NULL);
    CT_SCOPED char *other = realpath(directory, NULL);
    return one && other && !strcmp(one, other) ? CT_OK
                                               : lock_folder(output, spec->checkpoint, "directory");
}

static const char config_heading[] = "; The resolved configuration, as ctrain last ran it.\n";

/* A user's own config.ini may lie in the output folder, and is never overwritten. */
static ct_status write_config(const ct_spec *spec) {
    CT_SCOPED char *path = ct_format("%s/config.ini", ct_option_text(spec->run, "output"));
    CT_SCOPED char *settings = ct_config_text(spec->config);
    CT_SCOPED char *text = ct_format("%s%s", config_heading, settings);
    CT_SCOPED char *old = NULL;
    if (ct_storage_read(path, &old, NULL) == CT_OK &&
        strncmp(old, config_heading, strlen(config_heading)) != 0)
        return CT_OK;
    return ct_storage_write(path, text, (int64_t)strlen(text));
}

ct_status ct_output_start_logs(ct_output *output, const ct_spec *spec, const char *run,
                               int64_t step) {
    CT_SCOPED const ct_plugin **plugins = NULL;
    ct_log_setup setup = {sizeof setup, ct_option_text(spec->run, "output"), run, step};
    CT_SCOPED ct_setting *settings = ct_config_settings(spec->config, &setup.setting_count);
    setup.settings = settings;
    if (step >= 0)
        CT_TRY(write_config(spec));
    CT_TRY(ct_spec_log_plugins(spec, &plugins));
    for (const ct_plugin **plugin = plugins; *plugin; plugin++) {
        struct ct_log log = {*plugin};
        CT_TRY(((const ct_log_ops *)log.plugin->ops)->open(spec->log, &setup, &log.self));
        if (log.self)
            CT_APPEND(output->logs, output->log_count, log);
    }
    return CT_OK;
}

void ct_output_write(ct_output *output, int64_t step, const ct_metric *metrics, int32_t count) {
    for (int i = 0; i < output->log_count; i++) {
        struct ct_log *log = &output->logs[i];
        if (log->failed ||
            ((const ct_log_ops *)log->plugin->ops)->write(log->self, step, metrics, count) == CT_OK)
            continue;
        log->failed = true;
        free(output->failure);
        output->failure = ct_format("the %s log stopped at step %lld: %s", log->plugin->name,
                                    (long long)step, ct_error());
        ct_warn("%s", output->failure);
    }
}

ct_status ct_output_check(const ct_output *output) {
    return output->failure ? ct_fail(CT_FAILED, "%s", output->failure) : CT_OK;
}

void ct_output_close(ct_output *output) {
    KEEP_ERROR_MESSAGE;
    for (int i = 0; i < output->log_count; i++)
        ((const ct_log_ops *)output->logs[i].plugin->ops)->close(output->logs[i].self);
    for (int i = 0; i < output->lock_count; i++)
        close(output->locks[i]);
    free(output->failure);
    free(output->logs);
    *output = (ct_output){0};
}
