/* Data parallelism: ranks take different samples, and sum their gradients.
 *
 * The ranks that see different tokens, on this axis or any other, form a grid. Along one side are
 * the `shards`, which each own a part of every parameter; along the other the `replicas`, which own
 * the same part. Without ZeRO there is one shard. All transfers go on one side stream.
 *
 * A parameter's grid has only the axes over which its gradient is still a partial sum, so a plan
 * may have several. */
#ifndef PLUGINS_DP_H
#define PLUGINS_DP_H

#include <ctrain/strategy.h>

/* Room for one unit's whole weights or gradients. */
typedef struct dp_window {
    const ct_unit *unit; /* or NULL */
    ct_range elements;
    ct_event *transferred; /* the side stream is done with it */
} dp_window;

/* Two windows, one at each end of a buffer that fits any two neighbouring units. The model works in
 * the current one while the other is in transfer. */
typedef struct dp_windows {
    void *memory;
    ct_dtype dtype;
    int64_t (*layout)(const ct_unit *unit, int64_t *offsets);
    int64_t capacity;
    dp_window ends[2];
    int current;
} dp_windows;

typedef struct dp_grid {
    ct_group *shards, *replicas;
    unsigned axes; /* a bit for each */
} dp_grid;

typedef struct dp {
    const ct_options *options;
    ct_axis *axis;
    const ct_plan *plan; /* NULL unless this has the store */
    int zero;            /* the stage in effect: 0 if there is nothing to shard */
    int64_t bucket_bytes;
    dp_grid *grids; /* the first has every axis that splits tokens */
    int32_t grid_count;
    int32_t *grid_indexes; /* [parameter] */

    dp_windows weights, gradients;
    ct_stream *stream;
    ct_transfer *batch;  /* room for one transfer for each parameter */
    int64_t *offsets;    /* likewise, for ct_unit_layout */
    ct_event **arrived;  /* [unit]: its resident weights are gathered */
    int32_t next_gather; /* the first unit whose gather has not been queued since the update */

    /* Gradients that are complete, and wait for more to share their transfer. */
    ct_parameter **bucket;
    int32_t bucket_count;
    int64_t bucket_filled;
    int32_t *users, *finished_users; /* [parameter]: local units, and those done with this step */
    int32_t local_units, finished_units; /* of those with a backward pass */
} dp;

/* A frozen weight has no state to share out, and never changes, so only ZeRO 3 shards it. */
static inline bool dp_shards(const dp *d, const ct_parameter *parameter) {
    return !parameter->frozen || d->zero == 3;
}

static inline bool dp_is_on(const dp *d, const dp_grid *grid, const ct_parameter *parameter) {
    return grid == &d->grids[d->grid_indexes[parameter->index]];
}

/* ---- windows.c ---- */

void dp_windows_reserve(dp_windows *windows, ct_plan *plan, ct_memory kind);
ct_status dp_windows_start(dp_windows *windows, ct_device *device);
/* Whether the unit fits beside the current window. */
bool dp_windows_fit(const dp_windows *windows, const ct_unit *unit);
/* Gives the unit the window that is not current, and empties the current one if they overlap. */
dp_window *dp_windows_assign(dp_windows *windows, const ct_unit *unit);
/* Where an element of the unit's layout is. */
void *dp_windows_element(const dp_windows *windows, const dp_window *window, int64_t offset);

/* ---- weights.c ---- */

ct_status dp_weights_prefetch(void *self, const ct_unit *unit, unsigned needs);
ct_status dp_weights_acquire(dp *d, const ct_unit *unit);
ct_status dp_weights_publish(void *self);

/* ---- gradients.c ---- */

ct_status dp_gradients_acquire(dp *d, const ct_unit *unit);
ct_status dp_gradients_ready(void *self, const ct_unit *unit, bool last);
ct_status dp_gradients_finish(void *self);

/* ---- candidates.c ---- */

void dp_candidates(const ct_search *search, ct_candidate_sink offer, void *context);

/* ---- traffic.c ---- */

void dp_estimate_traffic(const dp *d);

#endif
