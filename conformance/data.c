/* Data plugins. The settings name the data, as they would in [data]; without any, the plugin is
 * offered a few common kinds of file as its `path`. */
#include "conformance/suite.h"

#include <ctrain/data.h>
#include <ctrain/storage.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { SEQUENCE = 128, GUARD = 16, PROBES = 48, UNWRITTEN = -7777 };
enum { MOST_DOCUMENTS = 8, ROOM = MOST_DOCUMENTS * SEQUENCE + GUARD };

typedef struct opened_data {
    const ct_data_ops *ops;
    ct_options *options;
    ct_data_info info;
    void *self;
    bool open;
} opened_data;

typedef struct read_sample {
    int64_t length, scored;
    int32_t inputs[ROOM], targets[ROOM];
    bool restarts[ROOM];
} read_sample;

static void close_data(opened_data *data) {
    if (data->open)
        data->ops->close(data->self);
    if (data->options)
        ct_options_destroy(data->options);
}

#define SCOPED_DATA __attribute__((cleanup(close_data))) opened_data

static ct_status open_settings(const conformance_subject *subject, const char *const *settings,
                               const ct_data_setup *setup, opened_data *data) {
    close_data(data);
    *data = (opened_data){.ops = subject->plugin->ops, .info = {.size = sizeof data->info}};
    CT_TRY(ct_options_create(subject->plugin->options, settings, &data->options));
    CT_TRY(data->ops->open(data->options, setup, &data->info, &data->self));
    data->open = true;
    return CT_OK;
}

static bool has_settings(const conformance_subject *subject) {
    return subject->settings && subject->settings[0];
}

static const char *const offers[] = {"shard.bin", "samples.jsonl", "text.txt", "pairs.jsonl"};

static ct_status write_offer(const char *path, int offer) {
    enum { HEADER = 256, PAIRS = 1024 };
    int32_t llmc[HEADER + PAIRS] = {20240520, 1, 2 * PAIRS};
    char text[2 * PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        llmc[HEADER + i] = (i % 251) << 16 | i % 97;
        text[2 * i] = (char)('a' + i % 23);
        text[2 * i + 1] = i % 5 ? 'e' : ' ';
    }
    static const char lines[] = "{\"input_ids\": [5, 9, 7], \"labels\": [-100, -100, 7]}\n"
                                "{\"input_ids\": [4, 8], \"labels\": [4, 8]}\n";
    static const char pairs[] =
        "{\"prompt_ids\": [5, 9], \"chosen_ids\": [7], \"rejected_ids\": [3, 2]}\n"
        "{\"prompt_ids\": [4], \"chosen_ids\": [6, 8], \"rejected_ids\": [1]}\n";
    const void *contents[] = {llmc, lines, text, pairs};
    const int64_t sizes[] = {sizeof llmc, sizeof lines - 1, sizeof text, sizeof pairs - 1};
    return ct_storage_write(path, contents[offer], sizes[offer]);
}

static ct_status open_with(const conformance_subject *subject, int64_t vocabulary, bool validation,
                           opened_data *data) {
    const ct_data_setup setup = {sizeof setup, .sequence = SEQUENCE, .vocabulary = vocabulary,
                                 .output = subject->scratch, .validation = validation};
    ct_status status = open_settings(subject, subject->settings, &setup, data);
    for (int i = 0; status == CT_INVALID && !has_settings(subject) && i < CT_COUNT(offers); i++) {
        CT_SCOPED char *setting = ct_format("path=%s/%s", subject->scratch, offers[i]);
        CT_TRY(write_offer(strchr(setting, '=') + 1, i));
        status = open_settings(subject, (const char *[]){setting, NULL}, &setup, data);
    }
    return status;
}

static int64_t documents_of(const ct_data_ops *ops) {
    return CT_HAS(ops, documents) ? ct_max(1, ops->documents) : 1;
}

/* Skips the case if there are no settings, and the plugin takes none of the offers. */
static ct_status open_data(const conformance_subject *subject, opened_data *data) {
    const ct_data_ops *ops = subject->plugin->ops;
    if (documents_of(ops) > MOST_DOCUMENTS)
        return ct_fail(CONFORMANCE_SKIPPED, "its samples have over %d documents", MOST_DOCUMENTS);
    REQUIRE(documents_of(ops) == 1 || ops->measure, "samples of several documents need a measure");
    ct_status status = open_with(subject, INT32_MAX, false, data);
    if (status == CT_INVALID && !has_settings(subject))
        return ct_fail_in(CONFORMANCE_SKIPPED, "it needs options that name some data (use --set)");
    return status;
}

/* The first sample, the last, and others evenly between. */
static int64_t probe_index(const opened_data *data, int probe) {
    return (int64_t)((__int128)(data->info.samples - 1) * probe / (PROBES - 1));
}

static ct_status read_probe(const opened_data *data, int probe, read_sample *sample) {
    int64_t index = probe_index(data, probe);
    memset(sample, 0, sizeof *sample);
    sample->length = sample->scored = SEQUENCE;
    for (int i = 0; i < ROOM; i++)
        sample->inputs[i] = sample->targets[i] = UNWRITTEN;
    if (data->ops->measure)
        data->ops->measure(data->self, index, &sample->length, &sample->scored);
    int64_t most = documents_of(data->ops) * SEQUENCE;
    REQUIRE(sample->length >= 1 && sample->length <= most,
            "sample %" PRId64 " measures %" PRId64 ", outside 1 to %" PRId64, index, sample->length,
            most);
    return data->ops->read(data->self, index,
                           CT_ARGS(ct_sample, .inputs = sample->inputs, .targets = sample->targets,
                                   .restarts = sample->restarts));
}

static ct_status check_sample(const read_sample *sample) {
    int64_t scored = 0;
    for (int i = 0; i < sample->length; i++) {
        REQUIRE(sample->inputs[i] >= 0, "input %d is unwritten or negative", i);
        REQUIRE(sample->targets[i] >= 0 || sample->targets[i] == CT_NO_TARGET,
                "target %d is neither a token nor CT_NO_TARGET", i);
        scored += sample->targets[i] != CT_NO_TARGET;
    }
    for (int i = (int)sample->length; i < ROOM; i++)
        REQUIRE(sample->inputs[i] == UNWRITTEN && sample->targets[i] == UNWRITTEN &&
                    !sample->restarts[i],
                "position %d was written, past the length of %" PRId64, i, sample->length);
    REQUIRE(scored == sample->scored, "%" PRId64 " targets are scored, but it measures %" PRId64,
            scored, sample->scored);
    return CT_OK;
}

static ct_status check_documents(const read_sample *sample, int64_t documents) {
    int64_t count = 1;
    for (int i = 1, start = 0; i < sample->length; i++) {
        if (sample->restarts[i]) {
            count++;
            start = i;
        }
        REQUIRE(i - start < SEQUENCE, "document %" PRId64 " has over %d positions", count,
                SEQUENCE);
    }
    REQUIRE(documents == 1 || count == documents,
            "it has %" PRId64 " documents, and the plugin declares %" PRId64, count, documents);
    return CT_OK;
}

static ct_status check_samples(const opened_data *data) {
    REQUIRE(data->info.samples >= 1, "open succeeded with %" PRId64 " samples", data->info.samples);
    REQUIRE(data->info.description && *data->info.description, "open gave no description");
    for (int probe = 0; probe < PROBES; probe++) {
        read_sample sample;
        if (read_probe(data, probe, &sample) != CT_OK || check_sample(&sample) != CT_OK ||
            check_documents(&sample, documents_of(data->ops)) != CT_OK)
            return ct_fail_in(CT_FAILED, "sample %" PRId64, probe_index(data, probe));
    }
    return CT_OK;
}

static ct_status samples_match_their_measure(const conformance_subject *subject) {
    SCOPED_DATA data = {0};
    CT_TRY(open_data(subject, &data));
    return check_samples(&data);
}

typedef struct other_rank {
    const opened_data *data;
    read_sample samples[PROBES];
    char *fault;
} other_rank;

static void *read_backwards(void *argument) {
    other_rank *other = argument;
    for (int probe = PROBES - 1; probe >= 0 && !other->fault; probe--)
        if (read_probe(other->data, probe, &other->samples[probe]) != CT_OK)
            other->fault = ct_format("%s", ct_error());
    return NULL;
}

static bool same_sample(const read_sample *a, const read_sample *b) {
    return a->length == b->length && memcmp(a->inputs, b->inputs, sizeof a->inputs) == 0 &&
           memcmp(a->targets, b->targets, sizeof a->targets) == 0 &&
           memcmp(a->restarts, b->restarts, sizeof a->restarts) == 0;
}

/* Ranks read different samples in different orders, on a thread that did not open the data. */
static ct_status ranks_see_the_same_samples(const conformance_subject *subject) {
    SCOPED_DATA first = {0};
    SCOPED_DATA second = {0};
    CT_TRY(open_data(subject, &first));
    REQUIRE(open_with(subject, INT32_MAX, false, &second) == CT_OK, "a second open fails: %s",
            ct_error());
    REQUIRE(first.info.samples == second.info.samples && first.info.samples > 0,
            "two opens gave %" PRId64 " and %" PRId64 " samples", first.info.samples,
            second.info.samples);
    CT_SCOPED other_rank *other = ct_allocate(1, sizeof *other);
    other->data = &second;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, read_backwards, other) == 0, "cannot start a thread");
    pthread_join(thread, NULL);
    CT_SCOPED char *fault = other->fault;
    REQUIRE(!fault, "%s", fault);
    for (int i = 0; i < 2 * PROBES; i++) {
        read_sample sample;
        REQUIRE(read_probe(&first, i % PROBES, &sample) == CT_OK, "%s", ct_error());
        REQUIRE(same_sample(&sample, &other->samples[i % PROBES]),
                "sample %" PRId64 " depends on what was read before it",
                probe_index(&first, i % PROBES));
    }
    return CT_OK;
}

static ct_status tokens_past_the_vocabulary_are_refused(const conformance_subject *subject) {
    SCOPED_DATA data = {0};
    SCOPED_DATA narrow = {0};
    CT_TRY(open_data(subject, &data));
    read_sample sample;
    REQUIRE(read_probe(&data, PROBES - 1, &sample) == CT_OK, "%s", ct_error());
    int64_t largest = 0;
    for (int i = 0; i < sample.length; i++)
        largest = ct_max(largest, ct_max(sample.inputs[i], sample.targets[i]));
    if (largest == 0)
        return ct_fail(CONFORMANCE_SKIPPED, "the last sample has only token 0");
    ct_status status = open_with(subject, largest, false, &narrow);
    if (status == CT_OK)
        status = read_probe(&narrow, PROBES - 1, &sample);
    /* A source that makes tokens up may fit them to the vocabulary. */
    for (int i = 0; status == CT_OK && i < sample.length; i++)
        REQUIRE(ct_max(sample.inputs[i], sample.targets[i]) < largest,
                "position %d is outside a vocabulary of %" PRId64, i, largest);
    REQUIRE(status == CT_OK || status == CT_INVALID, "the refusal is not CT_INVALID: %s",
            ct_error());
    return CT_OK;
}

static ct_status validation_opens_or_is_absent(const conformance_subject *subject) {
    SCOPED_DATA data = {0};
    SCOPED_DATA validation = {0};
    CT_TRY(open_data(subject, &data));
    ct_status status = open_with(subject, INT32_MAX, true, &validation);
    REQUIRE(status == CT_OK || status == CT_NOT_FOUND, "%s", ct_error());
    return check_samples(status == CT_OK ? &validation : &data);
}

static ct_status sources_cover_the_samples(const conformance_subject *subject) {
    SCOPED_DATA first = {0};
    SCOPED_DATA second = {0};
    CT_TRY(open_data(subject, &first));
    CT_TRY(open_data(subject, &second));
    REQUIRE(first.info.source_count == second.info.source_count, "two opens list other sources");
    int64_t samples = 0;
    for (int64_t i = 0; i < first.info.source_count; i++) {
        const ct_data_source *source = &first.info.sources[i];
        REQUIRE(source->name && source->weight > 0 && source->samples >= 1,
                "source %" PRId64 " lacks a name, a weight or samples", i);
        REQUIRE(source->fingerprint == second.info.sources[i].fingerprint,
                "two opens give %s other fingerprints", source->name);
        samples += source->samples;
    }
    REQUIRE(!first.info.source_count || samples == first.info.samples,
            "the sources have %" PRId64 " samples, and the data %" PRId64, samples,
            first.info.samples);
    return CT_OK;
}

const conformance_case conformance_data[] = {
    {"samples match their measure", samples_match_their_measure},
    {"ranks see the same samples", ranks_see_the_same_samples},
    {"tokens past the vocabulary are refused", tokens_past_the_vocabulary_are_refused},
    {"validation opens or is absent", validation_opens_or_is_absent},
    {"any sources that it lists cover its samples", sources_cover_the_samples},
    {0},
};
