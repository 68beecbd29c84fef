/* Sums gradients while the backward pass goes on: first over the shards, each keeping its part, and
 * then over the replicas. Under ZeRO 2 and 3 the first sum follows every backward pass of a unit;
 * all else waits for the step's last, and goes in buckets. */
#include "plugins/dp/dp.h"

ct_status dp_gradients_acquire(dp *d, const ct_unit *unit) {
    dp_windows *windows = &d->gradients;
    if (d->zero < 2)
        return CT_OK;
    if (!dp_windows_fit(windows, unit))
        CT_TRY(ct_event_wait(d->plan->stream, windows->ends[windows->current].transferred));
    const dp_window *window = dp_windows_assign(windows, unit);
    windows->current = !windows->current;
    int64_t extent = ct_unit_gradient_layout(unit, d->offsets);
    for (int32_t i = 0; i < unit->parameter_count; i++)
        if (!unit->parameters[i]->frozen)
            unit->parameters[i]->gradient = dp_windows_element(windows, window, d->offsets[i]);
    CT_TRY(ct_event_wait(d->plan->stream, window->transferred));
    return ct_zero(d->plan->stream, dp_windows_element(windows, window, 0),
                   extent * ct_dtype_size(windows->dtype));
}

static void *own_part(const dp *d, const ct_parameter *parameter) {
    return ct_element(parameter->gradient, d->plan->state_dtype, parameter->owned.first);
}

static ct_status sum_over_shards(dp *d, ct_parameter *const *parameters, int32_t count) {
    for (const dp_grid *grid = d->grids; grid < d->grids + d->grid_count; grid++) {
        int32_t trained = 0;
        for (int32_t i = 0; i < count; i++)
            if (!parameters[i]->frozen && dp_is_on(d, grid, parameters[i]))
                d->batch[trained++] =
                    (ct_transfer){CT_REDUCE_SCATTER, d->plan->state_dtype, parameters[i]->gradient,
                                  own_part(d, parameters[i]), ct_box_count(parameters[i]->box)};
        CT_TRY(ct_group_transfer(grid->shards, d->stream, d->batch, trained));
    }
    return CT_OK;
}

static ct_status empty_window(dp *d, const ct_unit *unit) {
    ct_dtype dtype = d->plan->state_dtype;
    CT_TRY(ct_stream_follow(d->stream, d->plan->stream));
    CT_TRY(sum_over_shards(d, unit->parameters, unit->parameter_count));
    for (int32_t i = 0; i < unit->parameter_count; i++) {
        const ct_parameter *parameter = unit->parameters[i];
        if (parameter->frozen)
            continue;
        ct_matrix part = ct_matrix_of(own_part(d, parameter), 1, parameter->owned.count, dtype);
        ct_matrix total = ct_matrix_of(parameter->owned_gradient, 1, part.columns, dtype);
        CT_TRY(ct_combine(d->stream, CT_ARGS(ct_combine_args, .x = part, .addend = total,
                                             .out = total, .scale = 1)));
    }
    return ct_event_record(d->stream, d->gradients.ends[d->gradients.current].transferred);
}

/* The bucket fills against the order of memory, so a range that ends where the previous one starts
 * joins its transfer. */
static ct_status sum_over_replicas(dp *d, const dp_grid *grid) {
    ct_dtype dtype = d->plan->state_dtype;
    int32_t count = 0;
    for (int32_t i = 0; i < d->bucket_count; i++) {
        if (!dp_is_on(d, grid, d->bucket[i]))
            continue;
        void *data = d->bucket[i]->owned_gradient;
        int64_t length = d->bucket[i]->owned.count;
        if (count && ct_element(data, dtype, length) == d->batch[count - 1].to)
            length += d->batch[--count].count;
        d->batch[count++] = (ct_transfer){CT_ALL_REDUCE, dtype, data, data, length};
    }
    return ct_group_transfer(grid->replicas, d->stream, d->batch, count);
}

static ct_status empty_bucket(dp *d) {
    CT_TRY(ct_stream_follow(d->stream, d->plan->stream));
    if (d->zero == 1)
        CT_TRY(sum_over_shards(d, d->bucket, d->bucket_count));
    for (const dp_grid *grid = d->grids; grid < d->grids + d->grid_count; grid++)
        if (ct_group_size(grid->replicas) > 1)
            CT_TRY(sum_over_replicas(d, grid));
    d->bucket_filled = d->bucket_count = 0;
    return CT_OK;
}

ct_status dp_gradients_ready(void *self, const ct_unit *unit, bool last) {
    dp *d = self;
    if (d->zero >= 2)
        CT_TRY(empty_window(d, unit));
    if (!last)
        return CT_OK;
    for (int32_t i = unit->parameter_count - 1; i >= 0; i--) {
        ct_parameter *parameter = unit->parameters[i];
        if (parameter->frozen || ++d->finished_users[parameter->index] < d->users[parameter->index])
            continue;
        d->finished_users[parameter->index] = 0;
        d->bucket[d->bucket_count++] = parameter;
        d->bucket_filled += ct_box_count(parameter->box) * ct_dtype_size(d->plan->state_dtype);
        /* Ranks may hold different amounts on the other grids, yet must all sum at one point. */
        if (!dp_is_on(d, d->grids, parameter))
            d->bucket_filled += d->bucket_bytes;
    }
    d->finished_units = (d->finished_units + 1) % d->local_units;
    return d->bucket_filled >= d->bucket_bytes || !d->finished_units ? empty_bucket(d) : CT_OK;
}

ct_status dp_gradients_finish(void *self) {
    const dp *d = self;
    return ct_stream_follow(d->plan->stream, d->stream);
}
