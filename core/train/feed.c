#include "core/train/feed.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct reading {
    ct_load load;
    int64_t cursor;
    ct_status status;
    char *message;
} reading;

struct ct_feed {
    const ct_rank *rank;
    const ct_data_ops *ops;
    void *self;
    ct_data_info info;
    bool shuffle;
    uint64_t seed;
    int64_t end;
    ct_range *skips; /* of cursors */
    int skip_count;
    reading current, ahead;
    pthread_t reader;
    bool reading_ahead;
};

ct_status ct_option_ranges(const ct_options *options, const char *name, ct_range **ranges,
                           int *count) {
    int64_t reached = 0;
    for (char *rest = (char *)ct_option_text(options, name); rest && *rest;) {
        int64_t first = strtoll(rest, &rest, 10), last = first;
        rest += strspn(rest, " ");
        if (*rest == '-')
            last = strtoll(rest + 1, &rest, 10);
        if (first <= reached || last < first || last > (int64_t)1e12)
            return ct_option_fail(options, name, "is not a rising list of steps, as in 3-5, 9");
        CT_APPEND(*ranges, *count, (ct_range){first - 1, last - first + 1});
        reached = last;
        rest += strspn(rest, ", ");
    }
    return CT_OK;
}

static ct_status read_settings(ct_feed *feed, bool validation, bool in_order) {
    const ct_spec *spec = feed->rank->spec;
    if (!validation && ct_option_given(spec->data, "max_samples"))
        feed->info.samples = ct_min(feed->info.samples, ct_option_int(spec->data, "max_samples"));
    if (in_order) {
        int64_t most = ct_option_int(spec->train, "validation_samples");
        feed->end = most ? ct_min(most, feed->info.samples) : feed->info.samples;
        return CT_OK;
    }
    feed->shuffle = ct_option_bool(spec->data, "shuffle");
    feed->seed = ct_option_int(spec->run, "seed");
    double samples = ct_option_real(spec->train, "epochs") * (double)feed->info.samples;
    feed->end = samples > 0 && samples < 0x1p62 ? ct_max(1, llround(samples)) : INT64_C(1) << 62;
    CT_TRY(ct_option_ranges(spec->data, "skip", &feed->skips, &feed->skip_count));
    for (int i = 0; i < feed->skip_count; i++)
        feed->skips[i] = (ct_range){feed->skips[i].first * spec->global_batch,
                                    feed->skips[i].count * spec->global_batch};
    return CT_OK;
}

ct_status ct_feed_open(const ct_rank *rank, bool validation, bool in_order, ct_feed **result) {
    const ct_spec *spec = rank->spec;
    ct_feed opened = {rank, spec->data_plugin->ops, .info = {sizeof(ct_data_info), 0, ""}};
    ct_data_setup setup = {sizeof setup,
                           spec->sequence,
                           rank->plan.vocabulary,
                           spec->model_folder,
                           ct_option_text(spec->run, "output"),
                           validation};
    *result = NULL;
    CT_TRY(opened.ops->open(spec->data, &setup, &opened.info, &opened.self));
    ct_feed *feed = memcpy(ct_allocate(1, sizeof opened), &opened, sizeof opened);
    ct_status status = feed->info.samples > 0 ? read_settings(feed, validation, in_order)
                                              : ct_fail(CT_INVALID, "the data has no samples");
    *result = status == CT_OK ? feed : NULL;
    if (status != CT_OK)
        ct_feed_close(feed);
    return status;
}

const ct_data_info *ct_feed_describe(const ct_feed *feed) { return &feed->info; }
int64_t ct_feed_end(const ct_feed *feed) { return feed->end; }

static int64_t past_skips(const ct_feed *feed, int64_t cursor) {
    for (int i = 0; i < feed->skip_count; i++)
        if (cursor >= feed->skips[i].first)
            cursor = ct_max(cursor, feed->skips[i].first + feed->skips[i].count);
    return cursor;
}

static int64_t sample_at(const ct_feed *feed, int64_t cursor) {
    int64_t count = feed->info.samples;
    return feed->shuffle ? ct_shuffled(cursor % count, count, feed->seed, cursor / count)
                         : cursor % count;
}

static int64_t measure(const ct_feed *feed, int64_t sample, int64_t *scored) {
    int64_t length = *scored = feed->rank->spec->sequence;
    if (feed->ops->measure)
        feed->ops->measure(feed->self, sample, &length, scored);
    return length;
}

/* How many samples from `cursor` hold `tokens` tokens; at most `most`. */
static int64_t samples_for(const ct_feed *feed, int64_t cursor, int64_t tokens, int64_t most) {
    if (!feed->ops->measure)
        return ct_min(most, ct_divide_up(tokens, feed->rank->spec->sequence));
    int64_t count = 0, epoch = feed->info.samples, epoch_tokens = 0, scored;
    for (int64_t i = 0; i < epoch; i++)
        epoch_tokens += measure(feed, i, &scored);
    while (tokens > 0 && count < most) {
        cursor = past_skips(feed, cursor);
        bool skips_ahead = feed->skip_count && cursor < feed->skips[feed->skip_count - 1].first;
        int64_t epochs = cursor % epoch || skips_ahead ? 0 : tokens / ct_max(1, epoch_tokens);
        tokens -= epochs ? epochs * epoch_tokens : measure(feed, sample_at(feed, cursor), &scored);
        cursor += ct_max(1, epochs * epoch);
        count += ct_max(1, epochs * epoch);
    }
    return ct_min(count, most);
}

int64_t ct_feed_steps(const ct_feed *feed, int64_t cursor, int64_t tokens, int64_t most) {
    ct_range left = {cursor, ct_max(0, feed->end - cursor)};
    int64_t samples = left.count, batch = feed->rank->spec->global_batch;
    for (int i = 0; i < feed->skip_count; i++)
        samples -= ct_range_overlap(left, feed->skips[i]).count;
    if (most < samples / batch)
        samples = ct_max(0, most) * batch;
    if (tokens < INT64_MAX)
        samples = samples_for(feed, cursor, ct_max(0, tokens), samples);
    return ct_min(ct_max(0, most), ct_divide_up(samples, batch));
}

/* Reads a sample onto the end of a micro-batch that has `used` tokens. */
static ct_status append_sample(const ct_feed *feed, int64_t index, int64_t length, int64_t used,
                               ct_packed *packed) {
    CT_SCOPED bool *restarts = ct_allocate(length, sizeof *restarts);
    ct_sample sample = {sizeof sample, packed->inputs + used, packed->targets + used, restarts};
    int64_t vocabulary = feed->rank->plan.vocabulary;
    CT_TRY(feed->ops->read(feed->self, index, &sample));
    for (int64_t t = 0; t < length; t++) {
        if (sample.inputs[t] < 0 || ct_max(sample.inputs[t], sample.targets[t]) >= vocabulary)
            return ct_fail(CT_INVALID, "sample %lld has a token outside the vocabulary of %lld",
                           (long long)index, (long long)vocabulary);
        if (t == 0 || restarts[t])
            CT_APPEND(packed->documents, packed->document_count, 0);
        packed->documents[packed->document_count - 1]++;
    }
    return CT_OK;
}

/* Reads this rank's bins. `sizes` has every bin's tokens, and is used up. */
static ct_status read_bins(const ct_feed *feed, const int64_t *samples, const int64_t *lengths,
                           const int64_t *bins, int64_t count, int64_t *sizes, ct_load *load) {
    const ct_plan *plan = &feed->rank->plan;
    load->micro_batches = ct_allocate(load->micro_batch_count, sizeof *load->micro_batches);
    for (int64_t m = 0; m < load->micro_batch_count; m++) {
        int64_t *row = sizes + m * plan->sample_parts, *mine = row + plan->sample_part;
        load->rows += plan->sample_parts * ct_round_up(ct_max(1, row[0]), plan->row_multiple);
        load->micro_batches[m].inputs = ct_allocate(*mine, sizeof(int32_t));
        load->micro_batches[m].targets = ct_allocate(*mine, sizeof(int32_t));
        *mine = 0;
    }
    for (int64_t i = 0; i < count; i++) {
        if (bins[i] % plan->sample_parts != plan->sample_part)
            continue;
        CT_TRY(append_sample(feed, samples[i], lengths[i], sizes[bins[i]],
                             &load->micro_batches[bins[i] / plan->sample_parts]));
        sizes[bins[i]] += lengths[i];
    }
    return CT_OK;
}

static ct_status read_step(const ct_feed *feed, int64_t cursor, ct_load *load) {
    const ct_rank *rank = feed->rank;
    int64_t batch = rank->spec->global_batch, count = 0;
    CT_SCOPED int64_t *samples = ct_allocate(3 * batch, sizeof *samples);
    int64_t *lengths = samples + batch, *bins = lengths + batch;
    for (; count < batch && (cursor = past_skips(feed, cursor)) < feed->end; count++) {
        int64_t scored;
        samples[count] = sample_at(feed, cursor++);
        lengths[count] = measure(feed, samples[count], &scored);
        if (lengths[count] < 1 || lengths[count] > rank->spec->sequence)
            return ct_fail(CT_INVALID, "sample %lld has %lld positions, and seq_len is %lld",
                           (long long)samples[count], (long long)lengths[count],
                           (long long)rank->spec->sequence);
        load->tokens += lengths[count];
        load->scored += scored;
    }
    load->next_cursor = cursor;
    int32_t parts = rank->plan.sample_parts;
    int32_t rounds = ct_pack(lengths, count, parts, rank->batch_tokens, bins);
    CT_SCOPED int64_t *sizes = ct_allocate((int64_t)rounds * parts, sizeof *sizes);
    for (int64_t i = 0; i < count; i++)
        sizes[bins[i]] += lengths[i];
    load->micro_batch_count = rounds;
    return read_bins(feed, samples, lengths, bins, count, sizes, load);
}

static void forget(reading *old) {
    for (int32_t m = 0; m < old->load.micro_batch_count; m++) {
        free(old->load.micro_batches[m].documents);
        free(old->load.micro_batches[m].inputs);
        free(old->load.micro_batches[m].targets);
    }
    free(old->load.micro_batches);
    free(old->message);
    *old = (reading){0};
}

static void *read_ahead(void *argument) {
    ct_feed *feed = argument;
    feed->ahead.status = read_step(feed, feed->ahead.cursor, &feed->ahead.load);
    feed->ahead.message = ct_format("%s", ct_error());
    return NULL;
}

static bool join_reader(ct_feed *feed) {
    bool was_reading = feed->reading_ahead;
    if (was_reading)
        pthread_join(feed->reader, NULL);
    feed->reading_ahead = false;
    return was_reading;
}

ct_status ct_feed_load(ct_feed *feed, int64_t cursor, const ct_load **load) {
    if (!join_reader(feed) || feed->ahead.cursor != cursor) {
        forget(&feed->ahead);
        feed->ahead.cursor = cursor;
        read_ahead(feed);
    }
    forget(&feed->current);
    feed->current = feed->ahead;
    feed->ahead = (reading){.cursor = feed->current.load.next_cursor};
    if (feed->current.status != CT_OK)
        return ct_fail(feed->current.status, "%s", feed->current.message);
    *load = &feed->current.load;
    if (feed->ahead.cursor < feed->end)
        feed->reading_ahead = pthread_create(&feed->reader, NULL, read_ahead, feed) == 0;
    return CT_OK;
}

void ct_feed_close(ct_feed *feed) {
    if (!feed)
        return;
    join_reader(feed);
    forget(&feed->current);
    forget(&feed->ahead);
    feed->ops->close(feed->self);
    free(feed->skips);
    free(feed);
}
