/* Gathers the weights that each shard has updated: under ZeRO 1 and 2 once a step, into their
 * resident place, and under ZeRO 3 for every use, into a window. */
#include "plugins/dp/dp.h"

static ct_transfer gather(const dp *d, const ct_parameter *parameter, void *to) {
    return (ct_transfer){CT_ALL_GATHER, d->plan->dtype, parameter->owned_weight, to,
                         ct_parameter_extent(parameter)};
}

/* Queues the gathers still due of the units up to `last`, which include the home of any parameter
 * that it shares. All shards run one schedule, so they queue the same ones at the same point. */
static ct_status gather_resident(dp *d, int32_t last) {
    for (; d->next_gather <= last; d->next_gather++) {
        const ct_unit *unit = d->plan->units[d->next_gather];
        if (unit->chunk < 0)
            continue;
        for (const dp_grid *grid = d->grids; grid < d->grids + d->grid_count; grid++) {
            int32_t count = 0;
            for (int32_t i = 0; i < unit->parameter_count; i++) {
                const ct_parameter *p = unit->parameters[i];
                if (p->home == unit->index && dp_shards(d, p) && dp_is_on(d, grid, p))
                    d->batch[count++] = gather(d, p, p->weight);
            }
            CT_TRY(ct_group_transfer(grid->shards, d->stream, d->batch, count));
        }
        CT_TRY(ct_event_record(d->stream, d->arrived[unit->index]));
    }
    return CT_OK;
}

static bool gathers_resident(const dp *d) { return d->zero == 1 || d->zero == 2; }

/* Only the first unit is gathered now, and each other when the one before it is about to run. NCCL
 * starts the transfers of all axes in the order that they were queued, so with a longer queue here
 * a unit's tp, cp or pp transfers would wait for weights that it does not need. */
ct_status dp_weights_publish(void *self) {
    dp *d = self;
    d->weights.ends[0].unit = d->weights.ends[1].unit = NULL;
    if (!gathers_resident(d))
        return CT_OK;
    d->next_gather = 0;
    while (d->plan->units[d->next_gather]->chunk < 0)
        d->next_gather++;
    CT_TRY(ct_stream_follow(d->stream, d->plan->stream));
    return gather_resident(d, d->next_gather);
}

static bool present(const dp_windows *windows, const ct_unit *unit) {
    return windows->ends[0].unit == unit || windows->ends[1].unit == unit;
}

static ct_status gather_into_window(dp *d, const ct_unit *unit) {
    const dp_window *window = dp_windows_assign(&d->weights, unit);
    ct_unit_layout(unit, d->offsets);
    /* The work queued so far has the update, and the last reads of what the window held. */
    CT_TRY(ct_stream_follow(d->stream, d->plan->stream));
    for (const dp_grid *grid = d->grids; grid < d->grids + d->grid_count; grid++) {
        int32_t count = 0;
        for (int32_t i = 0; i < unit->parameter_count; i++)
            if (dp_is_on(d, grid, unit->parameters[i]))
                d->batch[count++] = gather(d, unit->parameters[i],
                                           dp_windows_element(&d->weights, window, d->offsets[i]));
        CT_TRY(ct_group_transfer(grid->shards, d->stream, d->batch, count));
    }
    return ct_event_record(d->stream, window->transferred);
}

ct_status dp_weights_prefetch(void *self, const ct_unit *unit, unsigned needs) {
    dp *d = self;
    if (!(needs & CT_NEEDS_WEIGHTS))
        return CT_OK;
    if (gathers_resident(d))
        return gather_resident(d, unit->index);
    bool wanted = d->zero == 3 && !present(&d->weights, unit);
    return wanted && dp_windows_fit(&d->weights, unit) ? gather_into_window(d, unit) : CT_OK;
}

ct_status dp_weights_acquire(dp *d, const ct_unit *unit) {
    dp_windows *windows = &d->weights;
    if (!d->zero)
        return CT_OK;
    if (gathers_resident(d)) {
        CT_TRY(gather_resident(d, unit->index));
        return ct_event_wait(d->plan->stream, d->arrived[unit->index]);
    }
    if (!present(windows, unit))
        CT_TRY(gather_into_window(d, unit));
    windows->current = windows->ends[1].unit == unit;
    const dp_window *window = &windows->ends[windows->current];
    ct_unit_layout(unit, d->offsets);
    for (int32_t i = 0; i < unit->parameter_count; i++)
        unit->parameters[i]->weight = dp_windows_element(windows, window, d->offsets[i]);
    return ct_event_wait(d->plan->stream, window->transferred);
}
