/* The dp strategy: its options, and what it does to a plan. */
#include "plugins/dp/dp.h"

#include <stdlib.h>

static const ct_option options[] = {
    {"bucket_mb", CT_OPTION_REAL, "25",
     "Finished gradients are summed as soon as this many MiB of them wait.", 0, 1 << 20},
    {"zero", CT_OPTION_INT, "0",
     "What is sharded: 0 nothing, 1 the optimizer's state, 2 also gradients, 3 also weights.", 0,
     3},
    {"shard_size", CT_OPTION_INT, NULL,
     "Shard within groups of this many ranks of the axis, and replicate across the groups; by "
     "default there is one group.",
     1, 1 << 20},
    {0},
};

static ct_status check_shard_size(const ct_options *settings, int64_t ranks) {
    int64_t asked = ct_option_int(settings, "shard_size"), fits = asked;
    if (!asked)
        return CT_OK;
    while (ranks % fits)
        fits--;
    if (fits != asked)
        return ct_option_fail(settings, "shard_size", "does not divide size = %lld (try %lld)",
                              (long long)ranks, (long long)(fits > 1 ? fits : ranks));
    return CT_OK;
}

static ct_status open_dp(const ct_options *settings, ct_axis *axis, void **self) {
    CT_TRY(check_shard_size(settings, axis->ranks));
    dp *d = *self = ct_allocate(1, sizeof *d);
    *d = (dp){settings, axis,
              .bucket_bytes = (int64_t)(ct_option_real(settings, "bucket_mb") * (1 << 20))};
    return CT_OK;
}

static void close_dp(void *self) {
    dp *d = self;
    free(d->batch);
    free(d->grids);
    free(d->grid_indexes);
    free(d->offsets);
    free(d->arrived);
    free(d->bucket);
    free(d->users);
    free(d->finished_users);
    free(d);
}

/* The axes that split tokens, as bits; with a parameter, only those where its gradient is partial.
 */
static unsigned token_axes(const ct_plan *plan, const ct_parameter *parameter) {
    unsigned axes = 0;
    for (int32_t i = 0; i < plan->axis_count; i++)
        if (plan->axes[i]->splits_tokens && (!parameter || parameter->partial.axes[i].count > 1))
            axes |= 1U << i;
    return axes;
}

/* Parts the ranks along those axes into this rank's shards and its replicas. */
static void part_ranks(const dp *d, const ct_plan *plan, unsigned axes, ct_ranks *shards,
                       ct_ranks *replicas) {
    const ct_axis *axis = d->axis;
    *shards = *replicas = ct_plan_self(plan);
    for (int32_t i = 0; i < plan->axis_count; i++)
        if (axes >> i & 1)
            (d->zero ? shards : replicas)->axes[i] = ct_axis_all(plan->axes[i]);
    int32_t size = (int32_t)ct_option_int(d->options, "shard_size");
    if (d->zero && size) {
        shards->axes[axis->index] = (ct_slice){axis->place / size * size, size, 1};
        replicas->axes[axis->index] = (ct_slice){axis->place % size, axis->ranks / size, size};
    }
}

static ct_status acquire(void *self, const ct_unit *unit, unsigned needs) {
    if (needs & CT_NEEDS_GRADIENTS)
        CT_TRY(dp_gradients_acquire(self, unit));
    return needs & CT_NEEDS_WEIGHTS ? dp_weights_acquire(self, unit) : CT_OK;
}

static const ct_store_ops store = {.size = sizeof store,
                                   .prefetch = dp_weights_prefetch,
                                   .acquire = acquire,
                                   .gradient_ready = dp_gradients_ready,
                                   .finish = dp_gradients_finish,
                                   .publish = dp_weights_publish};

/* The index of the grid along these axes, which is added if it is new. */
static int32_t find_grid(dp *d, ct_plan *plan, unsigned axes) {
    for (int32_t i = 0; i < d->grid_count; i++)
        if (d->grids[i].axes == axes)
            return i;
    ct_ranks shards, replicas;
    part_ranks(d, plan, axes, &shards, &replicas);
    CT_SCOPED char *name = ct_format("axis %s", d->axis->name);
    CT_SCOPED char *across = ct_format("%s%s", d->zero ? "the replicas on " : "", name);
    dp_grid grid = {.axes = axes};
    grid.shards = ct_plan_group(plan, name, &shards);
    grid.replicas = ct_plan_group(plan, across, &replicas);
    CT_APPEND(d->grids, d->grid_count, grid);
    return d->grid_count - 1;
}

/* Each parameter is sharded by itself, so its holders on other axes all cut it alike. */
static void shard(dp *d, ct_plan *plan, ct_parameter *parameter) {
    int32_t index = d->grid_indexes[parameter->index] =
        find_grid(d, plan, token_axes(plan, parameter));
    const dp_grid *grid = &d->grids[index];
    if (!dp_shards(d, parameter))
        return;
    ct_ranks shards, replicas;
    part_ranks(d, plan, grid->axes, &shards, &replicas);
    parameter->owned = ct_share(ct_parameter_extent(parameter), ct_group_size(grid->shards),
                                ct_group_rank(grid->shards));
    for (int32_t i = 0; i < plan->axis_count; i++)
        if (grid->axes >> i & 1) {
            parameter->partial.axes[i] = ct_axis_self(plan->axes[i]);
            parameter->duplicated.axes[i] = replicas.axes[i];
        }
}

static ct_status take_store(dp *d, ct_plan *plan) {
    int asked = (int)ct_option_int(d->options, "zero");
    d->zero = plan->training || asked == 3 ? asked : 0;
    ct_ranks shards, replicas;
    part_ranks(d, plan, token_axes(plan, NULL), &shards, &replicas);
    if (ct_ranks_count(&shards) == 1)
        d->zero = 0;
    if (!d->zero && (d->axis->ranks == 1 || !plan->training))
        return CT_OK;
    d->plan = plan;
    d->grid_indexes = ct_allocate(plan->parameter_count, sizeof *d->grid_indexes);
    find_grid(d, plan, token_axes(plan, NULL));
    for (int32_t p = 0; p < plan->parameter_count; p++)
        shard(d, plan, plan->parameters[p]);
    plan->resident_gradients = d->zero < 2;
    plan->resident_weights = d->zero < 3;
    return ct_plan_own_store(plan, d->axis, &store, d);
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    dp *d = self;
    if (phase == CT_PHASE_SAMPLES && d->axis->ranks > 1) {
        plan->sample_part += plan->sample_parts * d->axis->place;
        plan->sample_parts *= d->axis->ranks;
        ct_plan_split_tokens(plan, d->axis);
    }
    return phase == CT_PHASE_STORAGE ? take_store(d, plan) : CT_OK;
}

static ct_status reserve(void *self, ct_plan *plan) {
    dp *d = self;
    if (d->zero == 3)
        dp_windows_reserve(&d->weights, plan, CT_MEMORY_WEIGHTS);
    if (d->zero >= 2 && plan->training)
        dp_windows_reserve(&d->gradients, plan, CT_MEMORY_GRADIENTS);
    if (d->plan)
        dp_estimate_traffic(d);
    return CT_OK;
}

static ct_status start(void *self, const ct_plan *plan) {
    dp *d = self;
    if (!d->plan)
        return CT_OK;
    d->batch = ct_allocate(plan->parameter_count, sizeof *d->batch);
    d->offsets = ct_allocate(plan->parameter_count, sizeof *d->offsets);
    d->bucket = ct_allocate(plan->parameter_count, sizeof *d->bucket);
    d->users = ct_allocate(plan->parameter_count, sizeof *d->users);
    d->finished_users = ct_allocate(plan->parameter_count, sizeof *d->finished_users);
    d->arrived = ct_allocate(plan->unit_count, sizeof *d->arrived);
    d->next_gather = plan->unit_count;
    for (int32_t u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        if (unit->chunk < 0)
            continue;
        d->local_units += !unit->skips_backward;
        for (int32_t i = 0; i < unit->parameter_count; i++)
            d->users[unit->parameters[i]->index]++;
        CT_TRY(ct_event_create(plan->device, &d->arrived[u]));
    }
    CT_TRY(dp_windows_start(&d->weights, plan->device));
    CT_TRY(dp_windows_start(&d->gradients, plan->device));
    return ct_stream_create(plan->device, d->axis->name, &d->stream);
}

static char *describe(void *self, const ct_plan *plan) {
    static const char *const sharded[] = {"", "the optimizer's state is",
                                          "the optimizer's state and gradients are",
                                          "the optimizer's state, gradients and weights are"};
    const dp *d = self;
    if (!d->zero)
        return d->plan ? ct_format("gradients are summed over %d ranks, in buckets of %s\n",
                                   ct_group_size(d->grids->replicas),
                                   ct_figure_bytes((double)d->bucket_bytes).text)
                       : ct_format("nothing is summed or sharded\n");
    int32_t copies = ct_group_size(d->grids->replicas);
    CT_SCOPED char *groups = ct_format(", in each of %d groups", copies);
    return ct_format("ZeRO %d: %s sharded over %d ranks%s\n", d->zero,
                     plan->training ? sharded[d->zero] : "weights are",
                     ct_group_size(d->grids->shards), copies > 1 ? groups : "");
}

static const char *const features[] = {CT_FEATURE_FROZEN,  CT_FEATURE_ADAPTER, CT_FEATURE_PACKED,
                                       CT_FEATURE_EXPERTS, CT_FEATURE_DELTA,   NULL};
static const char *const layout_keys[] = {"zero", "shard_size", NULL};

/* With one rank it can still shard over the other axes that split tokens. */
static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 30,
                                    .always = 1,
                                    .open = open_dp,
                                    .close = close_dp,
                                    .edit = edit,
                                    .reserve = reserve,
                                    .start = start,
                                    .describe = describe,
                                    .handles = features,
                                    .candidates = dp_candidates,
                                    .layout_keys = layout_keys};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "dp", .version = PACKAGE_VERSION,
          .summary = "Data parallelism: each rank takes some of the samples; ZeRO 1 to 3",
          .options = options, .ops = &ops)
