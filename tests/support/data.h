/* Opening a data plugin as the core does. What these open lasts until the next one opens. */
#ifndef TESTS_SUPPORT_DATA_H
#define TESTS_SUPPORT_DATA_H

#include "tests/support/support.h"

#include <ctrain/data.h>

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct test_data {
    const char *plugin;
    const char *const *settings;
    int64_t sequence;   /* 4 if 0 */
    int64_t vocabulary; /* any if 0 */
    const char *model;
    bool validation;
} test_data;

extern ct_data_info data_info;

/* far://PATH names a local file as if it were remote. */
ct_status data_open(test_data request);
/* "1 2 |3 > 2 3 -": the inputs, a bar before a restart, and the targets, a dash for none. If the
 * read fails, its message. */
const char *data_sample(int64_t index);
/* The first input of every sample: "1 5 9". */
const char *data_first_inputs(void);

void write_bytes(const char *path, const void *bytes, int64_t count);
void patch_bytes(const char *path, int64_t offset, const void *bytes, int64_t count);

#endif
