/* What differs between the data plugins that read one sample from each line. */
#ifndef LIB_SAMPLES_KIND_H
#define LIB_SAMPLES_KIND_H

#include "lib/samples/source.h"

struct sample_kind {
    const char *name; /* the plugin's; it keeps the kinds' cache entries apart */
    /* Sets the rules' first three fields. `free_settings` follows even a failure. */
    ct_status (*read_settings)(const ct_options *options, sample_rules *rules);
    void (*free_settings)(sample_rules *rules);
    /* Appends the line's samples, or none to drop it, and adds to the worker's findings. A
     * failure's message lacks the place. Threads call it at once, each with its own worker. */
    ct_status (*convert)(sample_worker *worker, json_t *line, token_list *output);
    /* The size of a stored sample, with its header and any place. */
    int64_t (*words)(const sample_header *sample);
    /* If set, a line gives at most one sample, and a sample_place is put at that sample's end. */
    bool keeps_place;
    /* Drops or cuts the samples that seq_len is too short for, and tells the user. It leaves at
     * least one, each with its positions as its length. `shown` names the source. */
    ct_status (*fit_lengths)(sample_source *source, const source_request *request,
                             const char *shown);
};

#endif
