/* From a walk through the data to a step's micro-batches: dealing the samples among the ranks, and
 * reading ahead. A cursor means the same under every layout. */
#ifndef CORE_DATA_FEED_H
#define CORE_DATA_FEED_H

#include "core/data/walk.h"
#include "core/plan/layout.h"

/* Whole documents, end to end, in host memory. */
typedef struct ct_packed {
    int32_t *documents; /* their lengths */
    int32_t document_count;
    int32_t *inputs, *targets;
    int32_t *judged; /* for each document, its place in the step's `judged`, if that has any */
} ct_packed;

/* What an objective sees as one document. */
typedef struct ct_judged {
    int64_t sample; /* the data plugin's index */
    uint64_t key;   /* a hash of its tokens and targets */
    int64_t scored;
    int32_t micro_batch; /* on whichever rank has it */
} ct_judged;

/* This rank's data for a step. The counts are over all ranks. */
typedef struct ct_step_data {
    ct_packed *micro_batches;
    int32_t micro_batch_count;
    int64_t tokens, scored;
    int64_t rows; /* that all ranks together compute, or wait for */
    int64_t next_cursor;
    int32_t source; /* in a pass for measuring, where a step keeps to one */
    int64_t samples;
    /* If the objective judges samples: the documents of all of them, in order. Otherwise NULL. */
    ct_judged *judged;
    int64_t judged_count;
} ct_step_data;

/* How many terms the step's loss is the mean of. */
static inline int64_t ct_step_terms(const ct_step_data *data) {
    return data->judged ? data->samples : data->scored;
}

typedef struct ct_feed ct_feed;

/* CT_NOT_FOUND if validation data is asked for and there is none. */
ct_status ct_feed_open(const ct_layout *layout, ct_feed_use use, ct_feed **result);
void ct_feed_close(ct_feed *feed);    /* takes NULL */
ct_walk *ct_feed_walk(ct_feed *feed); /* to be changed only before the first read */
const ct_data_info *ct_feed_describe(const ct_feed *feed);

/* The cursor at which the data ends. */
int64_t ct_feed_end(const ct_feed *feed);

/* The step at `cursor`, valid until the next call. Starts reading the step after it. */
ct_status ct_feed_read(ct_feed *feed, int64_t cursor, const ct_step_data **data);

#endif
