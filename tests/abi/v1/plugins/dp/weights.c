/* Gathers the weights that each shard has updated: under ZeRO 1 and 2 once a step, into their
 * resident place, and under ZeRO 3 for every use, into a window. */
#include "plugins/dp/dp.h"

static ct_transfer gather(const dp *d, const ct_parameter *parameter, void *to) {
    return (ct_transfer){CT_ALL_GATHER, d->plan->dtype, parameter->owned_weight, to,
                         ct_box_count(parameter->box)};
}

/* The units arrive in the order of the next forward pass, which starts when the first has. */
static ct_status gather_resident(dp *d) {
    CT_TRY(ct_stream_follow(d->stream, d->plan->stream));
    for (int32_t u = 0; u < d->plan->unit_count; u++) {
        const ct_unit *unit = d->plan->units[u];
        if (unit->chunk < 0)
            continue;
        int32_t count = 0;
        for (int32_t i = 0; i < unit->parameter_count; i++)
            if (unit->parameters[i]->home == u)
                d->batch[count++] = gather(d, unit->parameters[i], unit->parameters[i]->weight);
        CT_TRY(ct_group_transfer(d->shards, d->stream, d->batch, count));
        CT_TRY(ct_event_record(d->stream, d->arrived[u]));
    }
    return CT_OK;
}

ct_status dp_weights_publish(void *self) {
    dp *d = self;
    d->weights.ends[0].unit = d->weights.ends[1].unit = NULL;
    return d->zero == 1 || d->zero == 2 ? gather_resident(d) : CT_OK;
}

static bool present(const dp_windows *windows, const ct_unit *unit) {
    return windows->ends[0].unit == unit || windows->ends[1].unit == unit;
}

static ct_status gather_into_window(dp *d, const ct_unit *unit) {
    const dp_window *window = dp_windows_assign(&d->weights, unit);
    ct_unit_layout(unit, d->offsets);
    for (int32_t i = 0; i < unit->parameter_count; i++)
        d->batch[i] =
            gather(d, unit->parameters[i], dp_windows_element(&d->weights, window, d->offsets[i]));
    /* The work queued so far has the update, and the last reads of what the window held. */
    CT_TRY(ct_stream_follow(d->stream, d->plan->stream));
    CT_TRY(ct_group_transfer(d->shards, d->stream, d->batch, unit->parameter_count));
    return ct_event_record(d->stream, window->transferred);
}

ct_status dp_weights_prefetch(void *self, const ct_unit *unit, unsigned needs) {
    dp *d = self;
    bool wanted = d->zero == 3 && needs & CT_NEEDS_WEIGHTS && !present(&d->weights, unit);
    return wanted && dp_windows_fit(&d->weights, unit) ? gather_into_window(d, unit) : CT_OK;
}

ct_status dp_weights_acquire(dp *d, const ct_unit *unit) {
    dp_windows *windows = &d->weights;
    if (d->zero < 3)
        return d->zero ? ct_event_wait(d->plan->stream, d->arrived[unit->index]) : CT_OK;
    if (!present(windows, unit))
        CT_TRY(gather_into_window(d, unit));
    windows->current = windows->ends[1].unit == unit;
    const dp_window *window = &windows->ends[windows->current];
    ct_unit_layout(unit, d->offsets);
    for (int32_t i = 0; i < unit->parameter_count; i++)
        unit->parameters[i]->weight = dp_windows_element(windows, window, d->offsets[i]);
    return ct_event_wait(d->plan->stream, window->transferred);
}
