/* What a step sends, for `ctrain plan`. Collectives are counted as rings. */
#include "plugins/dp/dp.h"

#include <math.h>

/* The local parameters of one grid that train, in elements. */
typedef struct census {
    double once;  /* each counted once */
    double used;  /* each counted for every unit that uses it */
    double first; /* those of the first unit, which is gathered first and summed last */
    double units, buckets;
    double frozen_forward, frozen_backward; /* the others, for each use in that pass */
} census;

static census take_census(const dp *d, const dp_grid *grid) {
    census c = {0};
    double filled = 0, width = (double)ct_dtype_size(d->plan->state_dtype);
    for (int32_t u = d->plan->unit_count - 1; u >= 0; u--) {
        const ct_unit *unit = d->plan->units[u];
        if (unit->chunk < 0)
            continue;
        c.first = 0;
        for (int32_t i = 0; i < unit->parameter_count; i++) {
            if (!dp_is_on(d, grid, unit->parameters[i]))
                continue;
            double count = (double)ct_parameter_extent(unit->parameters[i]);
            if (unit->parameters[i]->frozen) {
                c.frozen_forward += count;
                c.frozen_backward += unit->skips_backward ? 0 : count;
                continue;
            }
            c.used += count;
            c.first += unit->parameters[i]->home == u ? count : 0;
        }
        c.once += c.first;
        c.units++;
        c.buckets += filled == 0;
        filled += c.first * width;
        filled = filled < (double)d->bucket_bytes ? filled : 0;
    }
    return c;
}

/* `bytes` for each element; `exposed` of the elements move while nothing is computed. */
static void add(ct_axis *axis, double bytes, double elements, double exposed, double transfers) {
    axis->sent_bytes += bytes * elements;
    axis->exposed_bytes += bytes * exposed;
    axis->transfers += bytes > 0 ? transfers : 0;
}

static void estimate_grid(const dp *d, const dp_grid *grid) {
    const ct_plan *plan = d->plan;
    census c = take_census(d, grid);
    double shards = ct_group_size(grid->shards), replicas = ct_group_size(grid->replicas);
    double width = (double)ct_dtype_size(plan->state_dtype), passes = plan->micro_batches;
    double gather = (1 - 1 / shards) * (double)ct_dtype_size(plan->dtype);
    double scatter = (1 - 1 / shards) * width, sum = 2 * (1 - 1 / replicas) * width / shards;
    double last_bucket = fmax(c.first, fmin(c.once, (double)d->bucket_bytes / width));

    double gathers = plan->training ? 2 * passes : passes;
    double frozen = passes * (c.frozen_forward + (plan->training ? c.frozen_backward : 0));
    if (d->zero == 3)
        add(d->axis, gather, gathers * c.used + frozen, c.first, gathers * c.units);
    else
        add(d->axis, gather, c.once, c.first, c.units);
    if (!plan->training)
        return;
    if (d->zero >= 2)
        add(d->axis, scatter, passes * c.used, c.first, passes * c.units);
    else
        add(d->axis, scatter, c.once, last_bucket, c.buckets);
    add(d->axis, sum, c.once, last_bucket, c.buckets);
}

void dp_estimate_traffic(const dp *d) {
    for (const dp_grid *grid = d->grids; grid < d->grids + d->grid_count; grid++)
        estimate_grid(d, grid);
}
