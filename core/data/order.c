#include "core/data/order.h"

#include "lib/common/spread.h"

#include <math.h>
#include <stdlib.h>

enum { FEISTEL_ROUNDS = 8 };

#define LONGEST_EPOCH 1e15

/* SplitMix64's finaliser, which leaves 0 as it is. */
static uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* A Feistel network permutes the next power of four; walking its cycle stays under `count`. */
int64_t ct_shuffled(int64_t position, int64_t count, uint64_t seed, uint64_t epoch) {
    int half = 2;
    while (half < 32 && (uint64_t)count > UINT64_C(1) << 2 * half)
        half++;
    uint64_t mask = (UINT64_C(1) << half) - 1, key = scramble(scramble(seed + 1) + epoch),
             x = position;
    do {
        uint64_t left = x >> half, right = x & mask;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t mixed = left ^ (scramble(key + (round << 32 | right)) & mask);
            left = right;
            right = mixed;
        }
        x = left << half | right;
    } while (x >= (uint64_t)count);
    return (int64_t)x;
}

/* ---- Setting an order up ---- */

/* An epoch lasts until every source has been read, and repeats those that end sooner. */
static ct_status set_quotas(ct_order *order, const ct_dataset *data) {
    double scale = 0;
    for (int32_t i = 0; i < order->count; i++)
        scale = fmax(scale, (double)data->sources[i].samples / data->sources[i].weight);
    for (int32_t i = 0; i < order->count; i++) {
        double quota = scale * data->sources[i].weight;
        if (order->count > 1 && !(quota < LONGEST_EPOCH / order->count))
            return ct_fail(CT_INVALID, "[data] path has weights that are too far apart");
        order->strands[i].quota =
            order->count > 1 ? ct_max(1, (int64_t)(quota + 0.5)) : data->sources[i].samples;
        order->places += order->strands[i].quota;
    }
    return CT_OK;
}

/* How many of the first `place` places are each source's. */
static void count_places(const ct_order *order, int64_t place, int64_t *counts) {
    int64_t places = order->places;
    for (int32_t i = 0; i < order->count; i++) {
        counts[i] = spread_before(place, order->strands[i].quota, places);
        place -= counts[i];
        places -= order->strands[i].quota;
    }
}

ct_status ct_order_mix(ct_order *order, const ct_dataset *data, int64_t most, bool shuffle,
                       uint64_t seed) {
    *order = (ct_order){.kind = CT_ORDER_MIXED,
                        .shuffle = shuffle,
                        .seed = seed,
                        .strands = ct_allocate(data->count, sizeof *order->strands),
                        .count = data->count};
    CT_TRY(set_quotas(order, data));
    order->epoch = ct_min(order->places, most);
    CT_SCOPED int64_t *shares = ct_allocate(order->count, sizeof *shares);
    count_places(order, order->epoch, shares);
    for (int32_t i = 0; i < order->count; i++) {
        ct_strand *strand = &order->strands[i];
        strand->first = data->sources[i].first;
        strand->samples = ct_min(data->sources[i].samples, shares[i]);
        strand->share = shares[i];
        strand->salt = i;
    }
    return CT_OK;
}

void ct_order_in_turn(ct_order *order, const ct_dataset *data, const ct_order *mix, int64_t most) {
    *order = (ct_order){.kind = CT_ORDER_IN_TURN,
                        .strands = ct_allocate(data->count, sizeof *order->strands),
                        .count = data->count};
    int64_t total = 0;
    for (int32_t i = 0; i < order->count; i++)
        total += mix ? mix->strands[i].samples : data->sources[i].samples;
    for (int32_t i = 0; i < order->count; i++) {
        const ct_dataset_source *source = &data->sources[i];
        int64_t samples = mix ? mix->strands[i].samples : source->samples;
        int64_t taken = ct_max(samples > 0, spread_before(samples, ct_min(most, total), total));
        order->strands[i] =
            (ct_strand){.first = source->first, .samples = taken, .quota = taken, .share = taken};
        order->epoch += taken;
    }
    order->places = order->epoch;
}

void ct_order_free(ct_order *order) {
    free(order->strands);
    *order = (ct_order){0};
}

/* ---- Following it ---- */

/* Each source takes its quota, evenly spread, of the places that those before it left. Returns the
 * source at `*place`, and turns that into a count of the source's earlier places. */
static int32_t source_at(const ct_order *order, int64_t *place) {
    int32_t source = 0;
    int64_t places = order->places;
    while (!spread_has(*place, order->strands[source].quota, places)) {
        *place -= spread_before(*place, order->strands[source].quota, places);
        places -= order->strands[source].quota;
        source++;
    }
    *place = spread_before(*place, order->strands[source].quota, places);
    return source;
}

int64_t ct_order_sample(const ct_order *order, int32_t source, int64_t cursor) {
    const ct_strand *strand = &order->strands[source];
    int64_t position = cursor % strand->samples, pass = cursor / strand->samples;
    uint64_t seed = order->seed ^ scramble(strand->salt);
    return strand->first +
           (order->shuffle ? ct_shuffled(position, strand->samples, seed, pass) : position);
}

static ct_pick pick_mixed(const ct_order *order, int64_t cursor) {
    int64_t epochs = (cursor - order->anchor) / order->epoch;
    int64_t place = (cursor - order->anchor) % order->epoch;
    int32_t source = source_at(order, &place);
    const ct_strand *strand = &order->strands[source];
    return (ct_pick){
        source, ct_order_sample(order, source, strand->start + epochs * strand->share + place)};
}

static ct_pick pick_as_release_1(const ct_order *order, int64_t cursor) {
    int64_t place = cursor % order->epoch;
    if (order->shuffle)
        place = ct_shuffled(place, order->epoch, order->seed, cursor / order->epoch);
    int32_t source = source_at(order, &place);
    const ct_strand *strand = &order->strands[source];
    return (ct_pick){source, strand->first + place % strand->samples};
}

static ct_pick pick_in_turn(const ct_order *order, int64_t cursor) {
    int32_t source = 0;
    while (cursor >= order->strands[source].samples)
        cursor -= order->strands[source++].samples;
    return (ct_pick){source, order->strands[source].first + cursor};
}

ct_pick ct_order_at(const ct_order *order, int64_t cursor) {
    if (order->kind == CT_ORDER_IN_TURN)
        return pick_in_turn(order, cursor);
    return order->kind == CT_ORDER_MIXED ? pick_mixed(order, cursor)
                                         : pick_as_release_1(order, cursor);
}

int64_t *ct_order_cursors(const ct_order *order, int64_t cursor) {
    int64_t *cursors = ct_allocate(order->count, sizeof *cursors);
    int64_t epochs = (cursor - order->anchor) / order->epoch;
    count_places(order, (cursor - order->anchor) % order->epoch, cursors);
    for (int32_t i = 0; i < order->count; i++)
        cursors[i] += order->strands[i].start + epochs * order->strands[i].share;
    return cursors;
}

static bool has_had_passes(const ct_order *order, int64_t cursor, double passes) {
    CT_SCOPED int64_t *cursors = ct_order_cursors(order, cursor);
    for (int32_t i = 0; i < order->count; i++)
        if (cursors[i] < llround(passes * (double)order->strands[i].samples))
            return false;
    return true;
}

/* Away from an epoch's end, a source may be a few samples behind its share. */
static int64_t when_all_have_had(const ct_order *order, int64_t cursor, double passes) {
    int64_t latest = cursor + order->epoch;
    while (cursor < latest) {
        int64_t middle = cursor + (latest - cursor) / 2;
        if (has_had_passes(order, middle, passes))
            latest = middle;
        else
            cursor = middle + 1;
    }
    return cursor;
}

int64_t ct_order_end(const ct_order *order, double passes) {
    double samples = 0;
    for (int32_t i = 0; i < order->count; i++) {
        const ct_strand *strand = &order->strands[i];
        if (!strand->share)
            continue;
        double share = (double)strand->share, epoch = (double)order->epoch;
        samples = fmax(samples, passes * ((double)strand->samples / share) * epoch -
                                    (double)strand->start * (epoch / share));
    }
    if (samples + (double)order->anchor >= (double)CT_NO_END)
        return CT_NO_END;
    int64_t end = ct_max(1, order->anchor + llround(samples));
    return order->anchor && order->count > 1 ? when_all_have_had(order, end, passes) : end;
}
