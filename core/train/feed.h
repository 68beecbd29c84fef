/* From a data plugin to a step's micro-batches: the order of samples, their dealing among the
 * ranks, and reading ahead. A cursor counts samples through the epochs laid end to end, and means
 * the same under every layout. */
#ifndef CORE_FEED_H
#define CORE_FEED_H

#include "core/plan/rank.h"

#include <ctrain/data.h>

/* Whole documents, end to end, in host memory. */
typedef struct ct_packed {
    int32_t *documents; /* their lengths */
    int32_t document_count;
    int32_t *inputs, *targets;
} ct_packed;

/* This rank's part of a step. The counts are over all ranks. */
typedef struct ct_load {
    ct_packed *micro_batches;
    int32_t micro_batch_count;
    int64_t tokens, scored;
    int64_t rows; /* that all ranks together compute, or wait for */
    int64_t next_cursor;
} ct_load;

typedef struct ct_feed ct_feed;

/* CT_NOT_FOUND if `validation` is asked for and there is none. `in_order` is for measuring: one
 * pass, with nothing shuffled or skipped. */
ct_status ct_feed_open(const ct_rank *rank, bool validation, bool in_order, ct_feed **result);
void ct_feed_close(ct_feed *feed); /* takes NULL */
const ct_data_info *ct_feed_describe(const ct_feed *feed);

/* The cursor at which the data ends. */
int64_t ct_feed_end(const ct_feed *feed);
/* How many steps from `cursor` reach that end or `tokens` more tokens; at most `most`. */
int64_t ct_feed_steps(const ct_feed *feed, int64_t cursor, int64_t tokens, int64_t most);

/* The step at `cursor`, valid until the next call. Starts reading the step after it. */
ct_status ct_feed_load(ct_feed *feed, int64_t cursor, const ct_load **load);

/* Sample `position` of an epoch: a permutation of [0, count) that needs no memory. */
int64_t ct_shuffled(int64_t position, int64_t count, uint64_t seed, uint64_t epoch);

/* Deals samples into `parts` ranks' micro-batches of `capacity` tokens, as few and as even as it
 * can. Sets bins[i] to micro-batch * parts + part, and returns the number of micro-batches. */
int32_t ct_pack(const int64_t *lengths, int64_t count, int32_t parts, int64_t capacity,
                int64_t *bins);

/* Reads "3-5, 9" as ranges that count from 0, in order. The caller frees them. */
ct_status ct_option_ranges(const ct_options *options, const char *name, ct_range **ranges,
                           int *count);

#endif
