/* What the fuzzers share. They run in the folder fuzz/ of the build, and may write there. */
#ifndef TESTS_FUZZ_RIG_H
#define TESTS_FUZZ_RIG_H

#include "core/plan/spec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
/* Of the plugin that is compiled into the fuzzer, if there is one. */
const ct_plugin *ctrain_plugin_v1(void);

static inline void fuzz_require(ct_status status) {
    if (status == CT_OK)
        return;
    fprintf(stderr, "%s\n", ct_error());
    abort();
}

static inline void fuzz_write(const char *path, const void *bytes, size_t count) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, count, file) != count || fclose(file))
        abort();
}

/* The spec of one of tests/cases, with settings up to a NULL. */
static inline ct_spec *fuzz_spec(const char *name, const char *const *settings) {
    CT_SCOPED char *path = ct_format(FUZZ_TESTS "/cases/%s/run.ini", name);
    ct_config *config = ct_config_create();
    fuzz_require(ct_config_read(config, path));
    for (; *settings; settings++)
        fuzz_require(ct_config_set(config, "%s", *settings));
    ct_spec *spec;
    fuzz_require(ct_spec_open(config, CT_FOR_TRAINING, &spec));
    return spec;
}

#endif
