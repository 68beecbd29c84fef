/* What the tests of the cuda device share. */
#ifndef TESTS_DEVICE_CUDA_RIG_H
#define TESTS_DEVICE_CUDA_RIG_H

#include "conformance/device_rig.h"
#include "core/base/message.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *messages = "";

static inline void keep_message(bool warning, const char *text) {
    messages = test_format("%s%s%s\n", messages, warning ? "warning: " : "", text);
}

static inline const char *emulator(void) { return test_built("tests/cuda_emulator/cuda.so"); }

static inline void run_rig(const char *plugin, const char *const *settings, bool deterministic,
                           rig_check body) {
    conformance_subject subject = {.path = plugin, .settings = settings};
    assert_ok(ct_plugin_load(CT_KIND_DEVICE, plugin, &subject.plugin));
    ct_messages_to((ct_message_sink){keep_message});
    ct_status status = rig_run(&subject, deterministic, body);
    if (conformance_left_out(status) && strcmp(plugin, emulator()) != 0)
        test_skip(ct_error());
    ck_assert_msg(status == CT_OK, "%s", ct_error());
}

/* Counts lines of an EMULATED_LOG. */
static inline int lines_in(const char *file, const char *pattern) {
    return (int)strtol(test_shell("cat %s | grep -c '%s'", file, pattern).out, NULL, 10);
}

static inline int count_in(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

#endif
