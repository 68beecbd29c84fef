#include "core/data/feed.h"

#include "core/data/order.h"
#include "lib/common/task.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NO_CURSOR = -1 };

struct ct_feed {
    const ct_layout *layout;
    const ct_data_ops *ops;
    void *self;
    ct_data_info info;
    bool shuffle;
    uint64_t seed;
    int64_t end;
    ct_range *skips; /* of cursors */
    int skip_count;
    ct_step_data current, ahead;
    int64_t ahead_cursor; /* of the step that `reader` has read or is reading, or NO_CURSOR */
    background_task reader;
};

static ct_status read_settings(ct_feed *feed, ct_feed_use use) {
    const ct_spec *spec = feed->layout->spec;
    if (use != CT_FEED_VALIDATION && ct_option_given(spec->data, "max_samples"))
        feed->info.samples = ct_min(feed->info.samples, ct_option_int(spec->data, "max_samples"));
    if (use != CT_FEED_TRAINING) {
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

ct_status ct_feed_open(const ct_layout *layout, ct_feed_use use, ct_feed **result) {
    const ct_spec *spec = layout->spec;
    ct_feed opened = {.layout = layout,
                      .ops = spec->data_plugin->ops,
                      .info = {.size = sizeof(ct_data_info), .description = ""},
                      .ahead_cursor = NO_CURSOR};
    ct_data_setup setup = {.size = sizeof setup,
                           .sequence = spec->sequence,
                           .vocabulary = layout->plan.vocabulary,
                           .model = spec->model_folder,
                           .output = ct_option_text(spec->run, "output"),
                           .validation = use == CT_FEED_VALIDATION};
    *result = NULL;
    CT_TRY(opened.ops->open(spec->data, &setup, &opened.info, &opened.self));
    ct_feed *feed = memcpy(ct_allocate(1, sizeof opened), &opened, sizeof opened);
    ct_status status = feed->info.samples > 0 ? read_settings(feed, use)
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
    int64_t length = *scored = feed->layout->spec->sequence;
    if (feed->ops->measure)
        feed->ops->measure(feed->self, sample, &length, scored);
    return length;
}

/* How many samples from `cursor` hold `tokens` tokens; at most `most`. */
static int64_t samples_for(const ct_feed *feed, int64_t cursor, int64_t tokens, int64_t most) {
    if (!feed->ops->measure)
        return ct_min(most, ct_divide_up(tokens, feed->layout->spec->sequence));
    int64_t count = 0, epoch = feed->info.samples, epoch_tokens = 0, scored;
    for (int64_t i = 0; i < epoch; i++)
        epoch_tokens += measure(feed, i, &scored);
    while (tokens > 0 && count < most) {
        cursor = past_skips(feed, cursor);
        bool skips_ahead = feed->skip_count && cursor < feed->skips[feed->skip_count - 1].first;
        bool whole_epochs_follow = cursor % epoch == 0 && !skips_ahead;
        int64_t epochs = whole_epochs_follow ? tokens / ct_max(1, epoch_tokens) : 0;
        int64_t taken = epochs ? epochs * epoch : 1;
        tokens -= epochs ? epochs * epoch_tokens : measure(feed, sample_at(feed, cursor), &scored);
        cursor += taken;
        count += taken;
    }
    return ct_min(count, most);
}

int64_t ct_feed_steps(const ct_feed *feed, int64_t cursor, int64_t tokens, int64_t most) {
    ct_range left = {cursor, ct_max(0, feed->end - cursor)};
    int64_t samples = left.count, batch = feed->layout->spec->global_batch;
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
    int64_t vocabulary = feed->layout->plan.vocabulary;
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

/* The samples of one step, over all ranks. A bin is one rank's micro-batch, as in ct_pack. */
typedef struct selection {
    int64_t *samples, *lengths, *bins;
    int64_t count;
} selection;

static ct_status select_samples(const ct_feed *feed, int64_t cursor, selection *chosen,
                                ct_step_data *data) {
    const ct_spec *spec = feed->layout->spec;
    while (chosen->count < spec->global_batch) {
        cursor = past_skips(feed, cursor);
        if (cursor >= feed->end)
            break;
        int64_t sample = sample_at(feed, cursor), scored;
        int64_t length = measure(feed, sample, &scored);
        if (length < 1 || length > spec->sequence)
            return ct_fail(CT_INVALID, "sample %lld has %lld positions, and seq_len is %lld",
                           (long long)sample, (long long)length, (long long)spec->sequence);
        chosen->samples[chosen->count] = sample;
        chosen->lengths[chosen->count] = length;
        chosen->count++;
        data->tokens += length;
        data->scored += scored;
        cursor++;
    }
    data->next_cursor = cursor;
    return CT_OK;
}

static void allocate_micro_batches(const ct_plan *plan, const selection *chosen,
                                   ct_step_data *data) {
    int64_t parts = plan->sample_parts;
    CT_SCOPED int64_t *bin_tokens = ct_allocate(data->micro_batch_count * parts, sizeof(int64_t));
    for (int64_t i = 0; i < chosen->count; i++)
        bin_tokens[chosen->bins[i]] += chosen->lengths[i];
    data->micro_batches = ct_allocate(data->micro_batch_count, sizeof *data->micro_batches);
    for (int64_t m = 0; m < data->micro_batch_count; m++) {
        int64_t fullest = bin_tokens[m * parts], mine = bin_tokens[m * parts + plan->sample_part];
        data->rows += parts * ct_round_up(ct_max(1, fullest), plan->row_multiple);
        data->micro_batches[m].inputs = ct_allocate(mine, sizeof(int32_t));
        data->micro_batches[m].targets = ct_allocate(mine, sizeof(int32_t));
    }
}

static ct_status read_own_samples(const ct_feed *feed, const selection *chosen,
                                  ct_step_data *data) {
    const ct_plan *plan = &feed->layout->plan;
    CT_SCOPED int64_t *used = ct_allocate(data->micro_batch_count, sizeof *used);
    for (int64_t i = 0; i < chosen->count; i++) {
        if (chosen->bins[i] % plan->sample_parts != plan->sample_part)
            continue;
        int64_t m = chosen->bins[i] / plan->sample_parts;
        CT_TRY(append_sample(feed, chosen->samples[i], chosen->lengths[i], used[m],
                             &data->micro_batches[m]));
        used[m] += chosen->lengths[i];
    }
    return CT_OK;
}

static ct_status read_ahead(void *argument) {
    ct_feed *feed = argument;
    const ct_layout *layout = feed->layout;
    ct_step_data *data = &feed->ahead;
    int64_t batch = layout->spec->global_batch;
    CT_SCOPED int64_t *room = ct_allocate(3 * batch, sizeof *room);
    selection chosen = {.samples = room, .lengths = room + batch, .bins = room + 2 * batch};
    CT_TRY(select_samples(feed, feed->ahead_cursor, &chosen, data));
    data->micro_batch_count = ct_pack(chosen.lengths, chosen.count, layout->plan.sample_parts,
                                      layout->batch_tokens, chosen.bins);
    allocate_micro_batches(&layout->plan, &chosen, data);
    return read_own_samples(feed, &chosen, data);
}

static void free_step(ct_step_data *data) {
    for (int32_t m = 0; m < data->micro_batch_count; m++) {
        free(data->micro_batches[m].documents);
        free(data->micro_batches[m].inputs);
        free(data->micro_batches[m].targets);
    }
    free(data->micro_batches);
    *data = (ct_step_data){0};
}

static void start_reading(ct_feed *feed, int64_t cursor, bool in_background) {
    task_discard(&feed->reader);
    free_step(&feed->ahead);
    feed->ahead_cursor = cursor;
    task_start(&feed->reader, read_ahead, feed, in_background);
}

ct_status ct_feed_read(ct_feed *feed, int64_t cursor, const ct_step_data **data) {
    if (feed->ahead_cursor != cursor)
        start_reading(feed, cursor, false);
    ct_status status = task_join(&feed->reader);
    free_step(&feed->current);
    feed->current = feed->ahead;
    feed->ahead = (ct_step_data){0};
    feed->ahead_cursor = NO_CURSOR;
    CT_TRY(status);
    *data = &feed->current;
    if (feed->current.next_cursor < feed->end)
        start_reading(feed, feed->current.next_cursor, true);
    return CT_OK;
}

void ct_feed_close(ct_feed *feed) {
    if (!feed)
        return;
    task_discard(&feed->reader);
    free_step(&feed->current);
    free_step(&feed->ahead);
    feed->ops->close(feed->self);
    free(feed->skips);
    free(feed);
}
