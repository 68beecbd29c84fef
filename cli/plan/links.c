/* A transfer goes at the pace of its slowest link: the host's if all its ranks share a host, and
 * otherwise the network's. */
#include "cli/plan/links.h"

#include <math.h>

/* Bytes that a rank sends to the others of one set. */
typedef struct flow {
    ct_ranks ranks;
    double bytes, exposed_bytes;
} flow;

/* Whether every set of this shape does, since the others wait for one that straddles two hosts. */
static bool lies_within_host(const ct_plan *plan, const ct_ranks *ranks, int64_t per_host) {
    int64_t span = 1; /* such sets tile the world in blocks of this many ranks */
    for (int i = 0; i < plan->axis_count; i++) {
        ct_slice slice = ranks->axes[i];
        if (slice.count > 1)
            span = (int64_t)plan->axes[i]->stride * slice.stride * slice.count;
    }
    return plan->ranks <= per_host || per_host % span == 0;
}

static void add_flow(link_load *load, const ct_plan *plan, const flow *f,
                     const ct_options *hardware) {
    bool within = lies_within_host(plan, &f->ranks, ct_option_int(hardware, "gpus_per_host"));
    double rate = ct_option_real(hardware, within ? "host_bandwidth" : "network_bandwidth");
    load->seconds += f->bytes / rate;
    load->exposed_seconds += f->exposed_bytes / rate;
    load->network_bytes += within ? 0 : f->bytes;
}

/* Replicas see different tokens and own the same elements, whose gradients they sum once a step.
 * The first unit's sum comes last, so nothing hides it. */
static flow among_replicas(const ct_plan *plan) {
    flow f = {.ranks = ct_plan_self(plan)};
    int32_t first_unit = 0;
    while (plan->units[first_unit]->chunk < 0)
        first_unit++;
    for (int32_t p = 0; p < plan->parameter_count; p++) {
        const ct_parameter *parameter = plan->parameters[p];
        if (!parameter->local || parameter->frozen)
            continue;
        for (int i = 0; i < plan->axis_count; i++)
            if (plan->axes[i]->splits_tokens)
                f.ranks.axes[i] = parameter->duplicated.axes[i];
        double owned = (double)(parameter->owned.count * ct_dtype_size(plan->state_dtype));
        double bytes = 2 * (1 - 1.0 / ct_ranks_count(&f.ranks)) * owned;
        f.bytes += bytes;
        f.exposed_bytes += parameter->home == first_unit ? bytes : 0;
    }
    return f;
}

/* Shards see different tokens and own different elements: one rank from each set of replicas. Only
 * the slices' counts and strides are set. */
static ct_ranks shards_beside(const ct_plan *plan, const ct_ranks *replicas) {
    ct_ranks shards = ct_plan_self(plan);
    for (int i = 0; i < plan->axis_count; i++) {
        ct_slice across = replicas->axes[i];
        if (plan->axes[i]->splits_tokens)
            shards.axes[i] = (ct_slice){.count = plan->axes[i]->ranks / across.count,
                                        .stride = across.stride > 1 ? 1 : across.count};
    }
    return shards;
}

/* A store's traffic is not along its own axis. What the replicas' sum leaves is the shards'. */
static link_load store_load(const ct_plan *plan, const ct_axis *axis, const ct_options *hardware) {
    flow replicas = among_replicas(plan);
    flow shards = {.ranks = shards_beside(plan, &replicas.ranks)};
    if (ct_ranks_count(&shards.ranks) > 1) {
        shards.bytes = fmax(0, axis->sent_bytes - replicas.bytes);
        shards.exposed_bytes = fmax(0, axis->exposed_bytes - replicas.exposed_bytes);
    }
    replicas.bytes = axis->sent_bytes - shards.bytes;
    replicas.exposed_bytes = axis->exposed_bytes - shards.exposed_bytes;
    link_load load = {0};
    add_flow(&load, plan, &shards, hardware);
    add_flow(&load, plan, &replicas, hardware);
    return load;
}

link_load load_on_links(const ct_rank *rank, const ct_axis *axis, const ct_options *hardware) {
    const ct_plan *plan = rank->plan;
    if (axis == rank->layout->store.owner)
        return store_load(plan, axis, hardware);
    flow along = {ct_plan_self(plan), axis->sent_bytes, axis->exposed_bytes};
    along.ranks.axes[axis->index] = ct_axis_all(axis);
    link_load load = {0};
    add_flow(&load, plan, &along, hardware);
    return load;
}

link_load load_within_stage(const ct_rank *rank, double bytes, const ct_options *hardware) {
    link_load load = {0};
    add_flow(&load, rank->plan, &(flow){ct_layout_stage(rank->layout), bytes, bytes}, hardware);
    return load;
}
