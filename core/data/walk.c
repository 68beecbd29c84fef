#include "core/data/walk.h"

#include <stdlib.h>
#include <xxhash.h>

ct_status ct_walk_open(ct_walk *walk, const ct_spec *spec, int64_t vocabulary, ct_feed_use use) {
    *walk = (ct_walk){spec};
    CT_TRY(ct_dataset_open(&walk->data, spec, vocabulary, use == CT_FEED_VALIDATION));
    int64_t measured = ct_spec_limit(spec, "validation_samples");
    bool limited = use != CT_FEED_VALIDATION && ct_option_given(spec->data, "max_samples");
    if (use != CT_FEED_TRAINING && !limited) {
        ct_order_in_turn(&walk->order, &walk->data, NULL, measured);
        return CT_OK;
    }
    CT_TRY(ct_order_mix(&walk->order, &walk->data,
                        limited ? ct_option_int(spec->data, "max_samples") : INT64_MAX,
                        ct_option_bool(spec->data, "shuffle"), ct_option_int(spec->run, "seed")));
    for (int32_t i = 0; i < walk->order.count; i++)
        if (!walk->order.strands[i].samples)
            ct_warn("data.max_samples leaves no sample for %s", walk->data.sources[i].name);
    if (use == CT_FEED_TRAINING)
        return ct_skips_read(&walk->skips, spec->data, spec->global_batch);
    ct_order mix = walk->order;
    ct_order_in_turn(&walk->order, &walk->data, &mix, measured);
    ct_order_free(&mix);
    return CT_OK;
}

void ct_walk_close(ct_walk *walk) {
    json_decref(walk->resting);
    ct_skips_free(&walk->skips);
    ct_order_free(&walk->order);
    ct_dataset_close(&walk->data);
}

int64_t ct_walk_end(const ct_walk *walk) {
    if (walk->order.kind == CT_ORDER_IN_TURN)
        return walk->order.epoch;
    double epochs = ct_option_real(walk->spec->train, "epochs");
    return epochs > 0 ? ct_order_end(&walk->order, epochs) : CT_NO_END;
}

/* How many samples follow `cursor`, which is not skipped, before one that is. */
static int64_t unbroken_from(const ct_walk *walk, int64_t cursor) {
    const ct_range *next = ct_skips_next(&walk->skips, cursor);
    return (next ? next->first : INT64_MAX) - cursor;
}

/* The tokens in a range of one source's cursors. A whole pass has `pass_tokens`. */
static int64_t source_tokens(const ct_walk *walk, int32_t source, int64_t from, int64_t to,
                             int64_t pass_tokens) {
    int64_t tokens = 0, pass = walk->order.strands[source].samples;
    while (from < to) {
        int64_t passes = from % pass == 0 ? (to - from) / pass : 0;
        if (passes)
            tokens += passes * pass_tokens;
        else
            tokens +=
                ct_dataset_measure(&walk->data, ct_order_sample(&walk->order, source, from), NULL);
        from += passes ? passes * pass : 1;
    }
    return tokens;
}

/* How many samples from `cursor` hold `tokens` tokens; at most `most`. */
static int64_t samples_for(const ct_walk *walk, int64_t cursor, int64_t tokens, int64_t most) {
    const ct_order *order = &walk->order;
    if (!walk->data.ops->measure)
        return ct_min(most, ct_divide_up(tokens, walk->spec->sequence));
    CT_SCOPED int64_t *pass_tokens = ct_allocate(order->count, sizeof *pass_tokens);
    int64_t longest = 1, count = 0;
    for (int32_t s = 0; s < order->count; s++) {
        for (int64_t i = 0; i < order->strands[s].samples; i++) {
            int64_t length = ct_dataset_measure(&walk->data, order->strands[s].first + i, NULL);
            pass_tokens[s] += length;
            longest = ct_max(longest, length);
        }
    }
    /* In strides that cannot overshoot, even if every sample is the longest. */
    while (tokens > 0 && count < most) {
        cursor = ct_skips_pass(&walk->skips, cursor);
        int64_t stride = ct_min(ct_max(1, tokens / longest), most - count);
        stride = ct_min(stride, unbroken_from(walk, cursor));
        CT_SCOPED int64_t *from = ct_order_cursors(order, cursor);
        CT_SCOPED int64_t *to = ct_order_cursors(order, cursor + stride);
        for (int32_t s = 0; s < order->count; s++)
            tokens -= source_tokens(walk, s, from[s], to[s], pass_tokens[s]);
        cursor += stride;
        count += stride;
    }
    return count;
}

int64_t ct_walk_steps(const ct_walk *walk, int64_t cursor, int64_t tokens, int64_t most) {
    ct_range left = {cursor, ct_max(0, ct_walk_end(walk) - cursor)};
    int64_t samples = left.count, batch = walk->spec->global_batch;
    for (int i = 0; i < walk->skips.range_count; i++)
        samples -= ct_range_overlap(left, walk->skips.ranges[i]).count;
    if (most < samples / batch)
        samples = ct_max(0, most) * batch;
    if (tokens < INT64_MAX)
        samples = samples_for(walk, cursor, ct_max(0, tokens), samples);
    return ct_min(ct_max(0, most), ct_divide_up(samples, batch));
}

int64_t ct_walk_after(const ct_walk *walk, int64_t cursor, int64_t steps) {
    int64_t end = ct_max(cursor, ct_walk_end(walk));
    for (int64_t left = steps * walk->spec->global_batch; left > 0 && cursor < end;) {
        cursor = ct_skips_pass(&walk->skips, cursor);
        int64_t taken = ct_min(left, ct_min(end - cursor, unbroken_from(walk, cursor)));
        cursor += taken;
        left -= taken;
    }
    return cursor;
}

uint64_t ct_walk_fingerprint(const ct_walk *walk) {
    uint64_t sum = ct_objective_fingerprint(&walk->spec->objective);
    for (int32_t i = 0; i < walk->order.count; i++) {
        const ct_strand *strand = &walk->order.strands[i];
        uint64_t probed = ct_dataset_probe(&walk->data, (ct_range){strand->first, strand->samples});
        sum += XXH3_64bits_withSeed(&probed, sizeof probed, walk->data.sources[i].fingerprint);
    }
    return sum;
}
