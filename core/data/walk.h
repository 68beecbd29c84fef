/* A run's way through its data: the samples, their order, what is skipped, and the end. */
#ifndef CORE_DATA_WALK_H
#define CORE_DATA_WALK_H

#include "core/data/order.h"
#include "core/data/skips.h"

#include <jansson.h>

typedef enum ct_feed_use {
    CT_FEED_TRAINING,
    /* For measuring: one pass, source after source, with nothing shuffled or skipped. */
    CT_FEED_VALIDATION,
    CT_FEED_TRAINING_IN_ORDER,
} ct_feed_use;

typedef struct ct_walk {
    const ct_spec *spec;
    ct_dataset data;
    ct_order order;
    ct_skips skips;
    json_t *resting; /* the records of sources that have left the mix; or NULL */
} ct_walk;

/* CT_NOT_FOUND if validation data is asked for and there is none. Close it even after a failure. */
ct_status ct_walk_open(ct_walk *walk, const ct_spec *spec, int64_t vocabulary, ct_feed_use use);
void ct_walk_close(ct_walk *walk);

/* The cursor at which the data ends. */
int64_t ct_walk_end(const ct_walk *walk);
/* How many steps from `cursor` reach that end or `tokens` more tokens; at most `most`. */
int64_t ct_walk_steps(const ct_walk *walk, int64_t cursor, int64_t tokens, int64_t most);
/* The cursor after that many more steps. */
int64_t ct_walk_after(const ct_walk *walk, int64_t cursor, int64_t steps);

/* Of the samples that a pass for measuring takes, in whatever order their sources are listed, and
 * of the objective that measures them. It reads some, so no feed may be reading ahead. */
uint64_t ct_walk_fingerprint(const ct_walk *walk);

#endif
