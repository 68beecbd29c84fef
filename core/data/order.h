/* Which sample comes at which cursor. The run's cursor counts samples through the epochs laid end
 * to end, and each source has a cursor of its own, which counts through its passes. Resumed runs
 * depend on these orders, so they never change. */
#ifndef CORE_DATA_ORDER_H
#define CORE_DATA_ORDER_H

#include "core/data/dataset.h"

#define CT_NO_END (INT64_C(1) << 62)

/* Sample `position` of an epoch: a permutation of [0, count) that needs no memory. */
int64_t ct_shuffled(int64_t position, int64_t count, uint64_t seed, uint64_t epoch);

typedef enum ct_order_kind {
    CT_ORDER_MIXED,     /* the sources take turns by weight, and each is shuffled by itself */
    CT_ORDER_RELEASE_1, /* the mix is shuffled as a whole, so a source's samples repeat early */
    CT_ORDER_IN_TURN,   /* one pass, source after source, whatever the weights */
} ct_order_kind;

/* One source's part in an order. */
typedef struct ct_strand {
    int64_t first, samples; /* those of the data's that are in use; there may be none */
    int64_t quota;          /* of the order's places */
    int64_t share;          /* of an epoch */
    int64_t start;          /* the source's cursor when the run's was at the anchor */
    int64_t salt; /* gives each source a shuffle of its own; 0 for the first that a run had */
} ct_strand;

typedef struct ct_order {
    ct_order_kind kind;
    bool shuffle;
    uint64_t seed;
    ct_strand *strands;
    int32_t count;
    int64_t places; /* the sum of the quotas */
    int64_t epoch;  /* the first so many places, which is all of them but for `max_samples` */
    int64_t anchor; /* the cursor at which this mix began */
} ct_order;

/* Both take about `most` samples at most. Free the order even after a failure. */
ct_status ct_order_mix(ct_order *order, const ct_dataset *data, int64_t most, bool shuffle,
                       uint64_t seed);
/* From the samples that `mix` has in use, or from all if that is NULL. */
void ct_order_in_turn(ct_order *order, const ct_dataset *data, const ct_order *mix, int64_t most);
void ct_order_free(ct_order *order);

typedef struct ct_pick {
    int32_t source;
    int64_t sample; /* the data plugin's index */
} ct_pick;

ct_pick ct_order_at(const ct_order *order, int64_t cursor);

/* ---- For a mix ---- */

/* The sample at a source's own cursor. */
int64_t ct_order_sample(const ct_order *order, int32_t source, int64_t cursor);
/* Each source's cursor when the run's is at `cursor`. The caller frees them. */
int64_t *ct_order_cursors(const ct_order *order, int64_t cursor);
/* The cursor at which every source has had that many passes; at most CT_NO_END. */
int64_t ct_order_end(const ct_order *order, double passes);

#endif
