/* What any log must do. Where its records go is its own affair, so these cases check that it
 * accepts all that a run may hand it, and stays within what it was given. */
#include "conformance/suite.h"

#include <ctrain/log.h>
#include <ctrain/storage.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The setup is valid during `open` alone, so it is freed at once. */
static ct_status open_log(const conformance_subject *subject, const ct_options *options,
                          int64_t step, void **self) {
    const ct_log_ops *ops = subject->plugin->ops;
    CT_SCOPED char *output = ct_format("%s", subject->scratch);
    CT_SCOPED char *run = ct_format("0123456789abcdef");
    const ct_setting settings[] = {
        {"train", "steps", "3"},
        {"parallel.tp", "size", "2"},
        {"data", "path", "a \"quoted\" <b>\\ $(path) 模型 \xFF"},
    };
    *self = NULL;
    ct_status status = ops->open(options,
                                 CT_ARGS(ct_log_setup, .output = output, .run = run, .step = step,
                                         .settings = settings, .setting_count = CT_COUNT(settings)),
                                 self);
    CT_TRY(status);
    /* Each case begins with a fresh run. A log may stay out of a command that only adds a record.
     */
    if (!*self && step == 0)
        return ct_fail(CONFORMANCE_SKIPPED, "its options turn it off (use --set)");
    REQUIRE(*self || step < 0, "it is on for a fresh run, and off for a resumed one");
    return CT_OK;
}

/* Opens the log after `step`, and writes the metrics for each of the next `steps` steps. */
static ct_status record(const conformance_subject *subject, int64_t step, int steps,
                        const ct_metric *metrics, int32_t count) {
    const ct_log_ops *ops = subject->plugin->ops;
    ct_options *options;
    void *self;
    CT_TRY(ct_options_create(subject->plugin->options, subject->settings, &options));
    ct_status status = open_log(subject, options, step, &self);
    if (status == CT_OK && self) {
        for (int i = 1; i <= steps && status == CT_OK; i++) {
            const ct_metric validation = {"val_loss", 2.5};
            if (ops->write(self, ct_max(step, 0) + i, metrics, count) != CT_OK ||
                ops->write(self, ct_max(step, 0) + i, &validation, 1) != CT_OK)
                status = CT_FAILED;
            if (status == CT_OK && ops->write_other)
                status = ops->write_other(self, ct_max(step, 0) + i, "a \"set\"", &validation, 1);
        }
        ops->close(self);
    }
    ct_options_destroy(options);
    return status;
}

static const ct_metric usual[] = {{"loss", 5.83}, {"lr", 3e-4}, {"tokens", 256, .whole = true}};

static ct_status resumes(const conformance_subject *subject) {
    CT_TRY(record(subject, 0, 5, usual, CT_COUNT(usual)));
    CT_TRY(record(subject, 3, 1, usual, CT_COUNT(usual)));
    REQUIRE(record(subject, 0, 0, usual, CT_COUNT(usual)) == CT_OK, "starting afresh: %s",
            ct_error());
    return CT_OK;
}

static ct_status takes_any_value(const conformance_subject *subject) {
    const ct_metric odd[] = {{"loss", NAN},
                             {"grad_norm", INFINITY},
                             {"a \"new\"/name", -1e308},
                             {"tiny", 5e-324},
                             {"tokens", 9e15, .whole = true}};
    CT_TRY(record(subject, 0, 1, NULL, 0));
    return record(subject, (int64_t)1 << 33, 2, odd, CT_COUNT(odd));
}

static ct_status only_adds(const conformance_subject *subject) {
    CT_TRY(record(subject, 0, 2, usual, CT_COUNT(usual)));
    return record(subject, -1, 1, usual, CT_COUNT(usual));
}

static ct_status spares_other_files(const conformance_subject *subject) {
    CT_SCOPED char *path = ct_format("%s/checkpoints/step-1/state", subject->scratch);
    CT_SCOPED char *text = NULL;
    CT_TRY(ct_storage_write(path, "kept", 4));
    CT_TRY(record(subject, 0, 1, usual, CT_COUNT(usual)));
    REQUIRE(ct_storage_read(path, &text, NULL) == CT_OK && strcmp(text, "kept") == 0,
            "voiding its records also changed %s", path);
    return CT_OK;
}

const conformance_case conformance_log[] = {
    {"a run starts, resumes from an earlier step, and starts afresh", resumes},
    {"any name, value and step is accepted", takes_any_value},
    {"a record is added to a finished run", only_adds},
    {"the output's other files are left alone", spares_other_files},
    {0},
};
