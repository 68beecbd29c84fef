#include "tests/support/data.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

ct_data_info data_info;

static const ct_data_ops *ops;
static ct_options *options;
static void *self;
static int64_t sequence;

ct_status data_open(test_data request) {
    if (self)
        ops->close(self);
    if (options)
        ct_options_destroy(options);
    self = options = NULL;
    CT_SCOPED char *folder = getcwd(NULL, 0);
    setenv("XDG_CACHE_HOME", folder, 1);
    setenv("CTRAIN_PLUGIN_PATH", test_built("tests/plugins/.libs"), 1);
    const ct_plugin *plugin;
    assert_ok(ct_plugin_load(CT_KIND_DATA, request.plugin, &plugin));
    CT_TRY(ct_options_create(plugin->options, request.settings, &options));
    ops = plugin->ops;
    sequence = request.sequence ? request.sequence : 4;
    data_info = (ct_data_info){.size = sizeof data_info};
    return ops->open(options,
                     CT_ARGS(ct_data_setup, .sequence = sequence,
                             .vocabulary = request.vocabulary ? request.vocabulary : INT32_MAX,
                             .model = request.model, .output = test_format("%s/out", folder),
                             .validation = request.validation),
                     &data_info, &self);
}

const char *data_sample(int64_t index) {
    ck_assert_int_lt(index, data_info.samples);
    int64_t length = sequence, scored;
    if (ops->measure)
        ops->measure(self, index, &length, &scored);
    CT_SCOPED int32_t *inputs = ct_allocate(length, sizeof *inputs);
    CT_SCOPED int32_t *targets = ct_allocate(length, sizeof *targets);
    CT_SCOPED bool *restarts = ct_allocate(length, sizeof *restarts);
    if (ops->read(self, index,
                  CT_ARGS(ct_sample, .inputs = inputs, .targets = targets, .restarts = restarts)))
        return test_format("%s", ct_error());
    const char *text = "";
    for (int64_t i = 0; i < length; i++)
        text = test_format("%s%s%d ", text, restarts[i] ? "|" : "", inputs[i]);
    text = test_format("%s>", text);
    for (int64_t i = 0; i < length; i++)
        text = targets[i] == CT_NO_TARGET ? test_format("%s -", text)
                                          : test_format("%s %d", text, targets[i]);
    return text;
}

const char *data_first_inputs(void) {
    const char *text = "";
    for (int64_t i = 0; i < data_info.samples; i++)
        text = test_format("%s%s%ld", text, i ? " " : "", strtol(data_sample(i), NULL, 10));
    return text;
}

void patch_bytes(const char *path, int64_t offset, const void *bytes, int64_t count) {
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    ck_assert_int_ge(file, 0);
    ck_assert_int_eq(pwrite(file, bytes, count, offset), count);
    close(file);
}

void write_bytes(const char *path, const void *bytes, int64_t count) {
    unlink(path);
    patch_bytes(path, 0, bytes, count);
}
