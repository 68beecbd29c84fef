/* One source of samples: some files, less what is held out or too long. */
#ifndef LIB_SAMPLES_SOURCE_H
#define LIB_SAMPLES_SOURCE_H

#include "lib/dataset/selection.h"
#include "lib/samples/samples.h"

typedef struct kept_sample {
    const sample_header *stored;
    int32_t length, scored; /* after any cut */
} kept_sample;

typedef struct source_request {
    const ct_options *options;
    const ct_data_setup *setup;
    const sample_rules *rules;
    selection chosen;
    bool is_trial; /* only convert the lines, and give no warnings */
} source_request;

typedef struct sample_source {
    file_list files;
    sample_store store;
    kept_sample *samples;
    int64_t count, scored, dropped;
    uint32_t changes; /* bits of reading_change */
    char *name;
    ct_data_source listed;
} sample_source;

/* Start the source as {0}, and close it even after a failure. */
ct_status source_open(const source_request *request, const path_list *paths, sample_source *self);
void source_close(sample_source *self);

#endif
