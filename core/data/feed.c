#include "core/data/feed.h"

#include "core/data/pack.h"
#include "lib/common/task.h"

#include <stdlib.h>
#include <xxhash.h>

enum { NO_CURSOR = -1 };

struct ct_feed {
    const ct_layout *layout;
    ct_walk walk;
    ct_step_data current, ahead;
    int64_t ahead_cursor; /* of the step that `reader` has read or is reading, or NO_CURSOR */
    background_task reader;
};

ct_status ct_feed_open(const ct_layout *layout, ct_feed_use use, ct_feed **result) {
    *result = NULL;
    CT_TRY(ct_objective_check_data(&layout->spec->objective, layout->spec->data_plugin));
    ct_feed *feed = ct_allocate(1, sizeof *feed);
    feed->layout = layout;
    feed->ahead_cursor = NO_CURSOR;
    ct_status status = ct_walk_open(&feed->walk, layout->spec, layout->plan.vocabulary, use);
    *result = status == CT_OK ? feed : NULL;
    if (status != CT_OK)
        ct_feed_close(feed);
    return status;
}

ct_walk *ct_feed_walk(ct_feed *feed) { return &feed->walk; }
const ct_data_info *ct_feed_describe(const ct_feed *feed) { return &feed->walk.data.info; }
int64_t ct_feed_end(const ct_feed *feed) { return ct_walk_end(&feed->walk); }

/* Reads a sample onto the end of a micro-batch that has `used` tokens. */
static ct_status append_sample(const ct_feed *feed, int64_t index, int64_t length, int64_t used,
                               ct_packed *packed) {
    CT_SCOPED bool *restarts = ct_allocate(length, sizeof *restarts);
    ct_sample sample = {sizeof sample, packed->inputs + used, packed->targets + used, restarts};
    CT_TRY(ct_dataset_read(&feed->walk.data, index, length, &sample));
    for (int64_t t = 0; t < length; t++) {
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
    const ct_walk *walk = &feed->walk;
    int64_t end = ct_walk_end(walk);
    while (chosen->count < walk->spec->global_batch) {
        cursor = ct_skips_pass(&walk->skips, cursor);
        if (cursor >= end)
            break;
        ct_pick pick = ct_order_at(&walk->order, cursor);
        if (walk->order.kind == CT_ORDER_IN_TURN && chosen->count && pick.source != data->source)
            break;
        int64_t length, scored;
        CT_TRY(ct_dataset_length(&walk->data, pick.sample, &length, &scored));
        data->source = pick.source;
        chosen->samples[chosen->count] = pick.sample;
        chosen->lengths[chosen->count] = length;
        chosen->count++;
        data->tokens += length;
        data->scored += scored;
        cursor++;
    }
    data->next_cursor = cursor;
    data->samples = chosen->count;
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

/* Fills in the step's `judged` for sample i, which is the end of `packed` from its document `first`
 * and its token `start`. An objective for single samples takes all of one's documents as one. */
static void describe_sample(const ct_feed *feed, const selection *chosen, int64_t i,
                            ct_packed *packed, int32_t first, int64_t start, ct_judged *judged) {
    int64_t each = feed->layout->spec->objective.info.documents;
    for (int32_t d = first; d < packed->document_count; d++) {
        int32_t place = (int32_t)(i * each + ct_min(d - first, each - 1)), count = d;
        int64_t length = packed->documents[d];
        size_t bytes = length * sizeof(int32_t);
        ct_judged *document = &judged[place];
        document->sample = chosen->samples[i];
        document->micro_batch = (int32_t)(chosen->bins[i] / feed->layout->plan.sample_parts);
        document->key = XXH3_64bits_withSeed(packed->inputs + start, bytes, document->key);
        document->key = XXH3_64bits_withSeed(packed->targets + start, bytes, document->key);
        for (int64_t t = start; t < start + length; t++)
            document->scored += packed->targets[t] >= 0;
        start += length;
        CT_APPEND(packed->judged, count, place);
    }
}

static ct_status read_sample(const ct_feed *feed, const selection *chosen, int64_t i, int64_t used,
                             ct_packed *packed, ct_judged *judged) {
    int32_t first = packed->document_count;
    CT_TRY(append_sample(feed, chosen->samples[i], chosen->lengths[i], used, packed));
    if (judged)
        describe_sample(feed, chosen, i, packed, first, used, judged);
    return CT_OK;
}

static void free_packed(ct_packed *packed) {
    free(packed->documents);
    free(packed->inputs);
    free(packed->targets);
    free(packed->judged);
}

/* Every rank must know what is judged, whoever computes it. */
static ct_status describe_other(const ct_feed *feed, const selection *chosen, int64_t i,
                                ct_judged *judged) {
    ct_packed alone = {.inputs = ct_allocate(chosen->lengths[i], sizeof(int32_t)),
                       .targets = ct_allocate(chosen->lengths[i], sizeof(int32_t))};
    ct_status status = read_sample(feed, chosen, i, 0, &alone, judged);
    free_packed(&alone);
    return status;
}

static ct_status read_samples(const ct_feed *feed, const selection *chosen, ct_step_data *data) {
    const ct_plan *plan = &feed->layout->plan;
    const ct_objective *objective = &feed->layout->spec->objective;
    CT_SCOPED int64_t *used = ct_allocate(data->micro_batch_count, sizeof *used);
    if (objective->judge) {
        data->judged_count = chosen->count * objective->info.documents;
        data->judged = ct_allocate(data->judged_count, sizeof *data->judged);
    }
    for (int64_t i = 0; i < chosen->count; i++) {
        int64_t m = chosen->bins[i] / plan->sample_parts;
        if (chosen->bins[i] % plan->sample_parts == plan->sample_part) {
            CT_TRY(read_sample(feed, chosen, i, used[m], &data->micro_batches[m], data->judged));
            used[m] += chosen->lengths[i];
        } else if (data->judged) {
            CT_TRY(describe_other(feed, chosen, i, data->judged));
        }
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
    return read_samples(feed, &chosen, data);
}

static void free_step(ct_step_data *data) {
    for (int32_t m = 0; m < data->micro_batch_count; m++)
        free_packed(&data->micro_batches[m]);
    free(data->judged);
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
    if (feed->current.next_cursor < ct_feed_end(feed))
        start_reading(feed, feed->current.next_cursor, true);
    return CT_OK;
}

void ct_feed_close(ct_feed *feed) {
    if (!feed)
        return;
    task_discard(&feed->reader);
    free_step(&feed->current);
    free_step(&feed->ahead);
    ct_walk_close(&feed->walk);
    free(feed);
}
