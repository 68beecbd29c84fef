/* Fine-tuning samples, converted from JSON. Small inputs are converted in memory by every rank, and
 * large ones once, into the cache. */
#ifndef LIB_SAMPLES_SAMPLES_H
#define LIB_SAMPLES_SAMPLES_H

#include "lib/ingest/records.h"
#include "lib/samples/rules.h"

/* A sample is a run of int32: this header, its ids, and whatever its kind adds. */
typedef struct sample_header {
    int32_t length, scored;
} sample_header;

/* Where a record starts. `file` is an index into the source's files. */
typedef struct sample_place {
    int64_t file, line;
} sample_place;

enum {
    HEADER_WORDS = sizeof(sample_header) / sizeof(int32_t),
    PLACE_WORDS = sizeof(sample_place) / sizeof(int32_t),
};

static inline const int32_t *sample_ids(const sample_header *sample) {
    return (const int32_t *)sample + HEADER_WORDS;
}

/* What conversion says of a record. Its samples follow, and then its findings' keys. */
typedef struct record_report {
    sample_place place;
    int64_t words; /* of those samples */
    uint64_t hash; /* of what it holds */
    int64_t key_count;
    uint64_t findings;
    uint32_t changes; /* bits of reading_change */
} record_report;

enum {
    REPORT_WORDS = sizeof(record_report) / sizeof(int32_t),
    KEY_WORDS = sizeof(chat_key) / sizeof(int32_t),
};

/* One thread's part in a conversion. */
typedef struct sample_worker {
    const sample_rules *rules;
    token_encoder *encoder; /* NULL with no tokenizer */
    const file_list *files;
    int64_t file;       /* of the last record */
    chat_sample sample; /* empty at each record's start; its findings are the record's */
    uint32_t changes;   /* the record's bits of reading_change */
} sample_worker;

/* Checks the tokens of `worker->sample`, and any labels that it has. */
ct_status sample_check_vocabulary(const sample_worker *worker);

/* The slots of a record_job. */
void *sample_worker_create(const sample_rules *rules, const file_list *files);
void sample_worker_destroy(void *handle);
ct_status sample_convert(void *handle, const record *one, token_list *output);

typedef struct store_summary {
    int64_t records, dropped;
    uint64_t hash;    /* of all the records that gave samples */
    json_t *findings; /* a tally */
    uint32_t changes;
} store_summary;

typedef struct sample_store {
    const int32_t *words;   /* the samples, one after another */
    sample_header *headers; /* a copy of theirs, so that opening touches no sample */
    int64_t word_count, count;
    bool mapped;
    store_summary summary;
} sample_store;

/* `name` is what the user called the files, so that a new cache replaces their old one. Close the
 * store even after a failure. It may have no samples, if all records were dropped. */
ct_status sample_store_open(const ct_options *options, const ct_data_setup *setup,
                            const sample_rules *rules, const char *name, const file_list *files,
                            sample_store *store);
void sample_store_close(sample_store *store);

#endif
