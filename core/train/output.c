#include "core/train/output.h"

#include <ctrain/storage.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static ct_status make_folders(const ct_spec *spec) {
    CT_SCOPED char *path = ct_format("%s/", ct_option_text(spec->run, "output"));
    struct stat about;
    if (ct_is_url(path))
        return ct_option_fail(spec->run, "output",
                              "must be a local folder; checkpoint.directory may be a URL");
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (mkdir(path, 0777) != 0 && errno != EEXIST && stat(path, &about) != 0)
            return ct_option_fail(spec->run, "output", "cannot be made: %s: %s", path,
                                  strerror(errno));
        *slash = '/';
    }
    if (access(path, W_OK) != 0)
        return ct_option_fail(spec->run, "output", "cannot be written: %s", strerror(errno));
    return CT_OK;
}

ct_status ct_output_open(ct_output *output, const ct_spec *spec, bool exclusive) {
    CT_TRY(make_folders(spec));
    if (!exclusive)
        return CT_OK;
    CT_SCOPED char *path = ct_format("%s/.lock", ct_option_text(spec->run, "output"));
    output->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (output->lock < 0)
        return ct_fail_errno(CT_INVALID, "%s", path);
    output->locked = true;
    if (flock(output->lock, LOCK_EX | LOCK_NB) == 0)
        return CT_OK;
    if (errno == EWOULDBLOCK)
        return ct_option_fail(spec->run, "output", "is in use by another run");
    ct_warn("%s cannot be locked (%s), so nothing keeps another run out", path, strerror(errno));
    return CT_OK;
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

ct_status ct_output_write(ct_output *output, int64_t step, const ct_metric *metrics,
                          int32_t count) {
    for (int i = 0; i < output->log_count; i++) {
        const struct ct_log *log = &output->logs[i];
        ct_status status =
            ((const ct_log_ops *)log->plugin->ops)->write(log->self, step, metrics, count);
        if (status != CT_OK)
            return ct_fail_in(status, "the %s log", log->plugin->name);
    }
    return CT_OK;
}

void ct_output_close(ct_output *output) {
    CT_SCOPED char *message = ct_format("%s", ct_error());
    for (int i = 0; i < output->log_count; i++)
        ((const ct_log_ops *)output->logs[i].plugin->ops)->close(output->logs[i].self);
    if (output->locked)
        close(output->lock);
    free(output->logs);
    *output = (ct_output){0};
    ct_error_set("%s", message);
}
