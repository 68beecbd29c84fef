#include "core/run/output.h"

#include "lib/common/error.h"
#include "lib/common/text.h"

#include <ctrain/storage.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double SECONDS_BETWEEN_CHECKS = 1;

ct_status ct_output_open(ct_output *output, const ct_spec *spec, bool exclusive) {
    const char *folder = ct_option_text(spec->run, "output");
    output->spec = spec;
    if (ct_is_url(folder))
        return ct_option_fail(spec->run, "output",
                              "must be a local folder; checkpoint.directory may be a URL");
    return exclusive ? ct_locks_take(&output->locks, spec)
                     : ct_folder_make(folder, spec->run, "output");
}

static const char config_heading[] = "; The resolved configuration, as ctrain last ran it.\n";

/* A user's own config.ini may lie in the output folder, and is never overwritten. */
static ct_status write_config(const ct_spec *spec) {
    CT_SCOPED char *path = ct_format("%s/config.ini", ct_option_text(spec->run, "output"));
    CT_SCOPED char *settings = ct_config_text(spec->config);
    CT_SCOPED char *text = ct_format("%s%s", config_heading, settings);
    CT_SCOPED char *old = NULL;
    if (ct_storage_read(path, &old, NULL) == CT_OK && !text_starts_with(old, config_heading))
        return CT_OK;
    return ct_storage_write(path, text, (int64_t)strlen(text));
}

ct_status ct_output_start_logs(ct_output *output, const char *run, int64_t step) {
    const ct_spec *spec = output->spec;
    CT_SCOPED const ct_plugin **plugins = NULL;
    ct_log_setup setup = {sizeof setup, ct_option_text(spec->run, "output"), run, step};
    CT_SCOPED ct_setting *settings = ct_config_settings(spec->config, &setup.setting_count);
    setup.settings = settings;
    output->run = run;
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

static ct_status write_record(const struct ct_log *log, int64_t step, const char *other_data,
                              const ct_metric *metrics, int32_t count) {
    const ct_log_ops *ops = log->plugin->ops;
    if (!other_data)
        return ops->write(log->self, step, metrics, count);
    if (ops->write_other)
        return ops->write_other(log->self, step, other_data, metrics, count);
    CT_SCOPED ct_metric *renamed = ct_allocate(count, sizeof *renamed);
    for (int32_t i = 0; i < count; i++) {
        renamed[i] = metrics[i];
        renamed[i].name = ct_format("other_%s", metrics[i].name);
    }
    ct_status status = ops->write(log->self, step, renamed, count);
    for (int32_t i = 0; i < count; i++)
        free((char *)renamed[i].name);
    return status;
}

void ct_output_write(ct_output *output, int64_t step, const char *other_data,
                     const ct_metric *metrics, int32_t count) {
    for (int i = 0; i < output->log_count; i++) {
        struct ct_log *log = &output->logs[i];
        if (log->failed || write_record(log, step, other_data, metrics, count) == CT_OK)
            continue;
        log->failed = true;
        free(output->failure);
        output->failure = ct_format("the %s log stopped at step %lld: %s", log->plugin->name,
                                    (long long)step, ct_error());
        ct_warn("%s", output->failure);
    }
}

bool ct_output_listens(const ct_output *output) {
    for (int i = 0; i < output->log_count; i++)
        if (((const ct_log_ops *)output->logs[i].plugin->ops)->request)
            return true;
    return false;
}

unsigned ct_output_requests(ct_output *output) {
    unsigned all = 0;
    for (const struct ct_log *log = output->logs; log < output->logs + output->log_count; log++) {
        const ct_log_ops *ops = log->plugin->ops;
        unsigned asked = ops->request && !log->failed ? ops->request(log->self) : 0;
        if (asked & CT_LOG_END)
            ct_note("the %s log asks the run to end", log->plugin->name);
        all |= asked;
    }
    return all;
}

static void close_logs(ct_output *output) {
    for (int i = 0; i < output->log_count; i++)
        ((const ct_log_ops *)output->logs[i].plugin->ops)->close(output->logs[i].self);
    free(output->logs);
    output->logs = NULL;
    output->log_count = 0;
}

/* If more than the lock went, the logs are writing to files that no longer have a name. */
static void recover(ct_output *output, int64_t step) {
    const char *folder = ct_option_text(output->spec->run, "output");
    CT_SCOPED char *config = ct_format("%s/config.ini", folder);
    if (!output->run || access(config, F_OK) == 0)
        return;
    free(output->failure);
    output->failure = ct_format("%s was deleted or moved during the run, and holds nothing from "
                                "before step %lld",
                                folder, (long long)step);
    ct_warn("%s", output->failure);
    close_logs(output);
    if (ct_output_start_logs(output, output->run, step) != CT_OK)
        ct_warn("the logs did not start again: %s", ct_error());
}

ct_status ct_output_guard(ct_output *output, int64_t step, bool thorough) {
    if (!output->eviction && (thorough || ct_now() - output->checked >= SECONDS_BETWEEN_CHECKS)) {
        bool lost = false;
        output->checked = ct_now();
        if (ct_locks_check_local(&output->locks, &lost) != CT_OK ||
            (thorough && ct_locks_check_remote(&output->locks) != CT_OK))
            output->eviction = ct_format("%s", ct_error());
        else if (lost)
            recover(output, step);
    }
    return output->eviction ? ct_fail(CT_FAILED, "%s", output->eviction) : CT_OK;
}

ct_status ct_output_check(const ct_output *output) {
    return output->failure ? ct_fail(CT_FAILED, "%s", output->failure) : CT_OK;
}

void ct_output_close(ct_output *output) {
    KEEP_ERROR_MESSAGE;
    close_logs(output);
    ct_locks_release(&output->locks);
    free(output->failure);
    free(output->eviction);
    *output = (ct_output){0};
}
