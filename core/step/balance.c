#include "core/step/balance.h"

#include <math.h>
#include <stdlib.h>

/* A router has collapsed if a few experts get this share of its choices for half of the run, within
 * these bounds. Fresh routers do so for a while, as all tokens still look alike to them. */
static const double COLLAPSED_SHARE = 0.9;
enum { LEAST_COLLAPSED_STEPS = 5, MOST_COLLAPSED_STEPS = 200 };

static int64_t load_count(const ct_balance *balance) {
    return (int64_t)balance->routers * balance->plan->experts;
}

static int64_t totals_bytes(const ct_balance *balance) {
    return 2 * load_count(balance) * (int64_t)sizeof(double);
}

static int64_t loads_bytes(const ct_balance *balance) {
    return load_count(balance) * (int64_t)sizeof(float);
}

void ct_balance_reserve(ct_balance *balance, ct_plan *plan) {
    *balance = (ct_balance){.plan = plan};
    if (!plan->experts)
        return;
    balance->balancings = ct_allocate(plan->unit_count, sizeof *balance->balancings);
    for (int32_t u = 0; u < plan->unit_count; u++)
        if (plan->units[u]->routes)
            plan->units[u]->balancing = &balance->balancings[balance->routers++];
    balance->counts = ct_allocate(load_count(balance), sizeof *balance->counts);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, totals_bytes(balance), &balance->totals);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, loads_bytes(balance), &balance->loads);
}

ct_status ct_balance_start(ct_balance *balance) {
    ct_device *device = balance->plan->device;
    if (!balance->routers)
        return CT_OK;
    CT_TRY(ct_device_allocate(device, totals_bytes(balance), true, (void **)&balance->host_totals));
    return ct_device_allocate(device, loads_bytes(balance), true, (void **)&balance->host_loads);
}

void ct_balance_free(ct_balance *balance) {
    if (!balance->routers)
        return;
    ct_device_release(balance->plan->device, balance->host_totals, true);
    ct_device_release(balance->plan->device, balance->host_loads, true);
    free(balance->balancings);
    free(balance->counts);
}

static void set_loads(const ct_plan *plan, const int64_t *counts, float *loads) {
    double choices = 0;
    for (int32_t e = 0; e < plan->experts; e++)
        choices += (double)counts[e];
    for (int32_t e = 0; e < plan->experts; e++) {
        double share = choices > 0 ? (double)counts[e] / choices : 1.0 / plan->experts;
        loads[e] = (float)(share * plan->experts_per_token);
    }
}

ct_status ct_balance_begin(ct_balance *balance, int64_t positions) {
    const ct_plan *plan = balance->plan;
    if (!balance->routers)
        return CT_OK;
    double terms = (double)(balance->routers * ct_max(1, positions));
    for (int64_t router = 0; router < balance->routers; router++) {
        int64_t first = router * plan->experts;
        set_loads(plan, balance->counts + first, balance->host_loads + first);
        balance->balancings[router] =
            (ct_balancing){.size = sizeof(ct_balancing),
                           .totals = (double *)balance->totals + 2 * first,
                           .loads = (float *)balance->loads + first,
                           .balance = (float)(plan->balance_coefficient * plan->experts / terms),
                           .pinned = balance->pinned};
    }
    CT_TRY(ct_zero(plan->stream, balance->totals, totals_bytes(balance)));
    return ct_copy(plan->stream, balance->loads, balance->host_loads, loads_bytes(balance));
}

ct_status ct_balance_sum(const ct_balance *balance, ct_group *world) {
    ct_stream *stream = balance->plan->stream;
    if (!balance->routers)
        return CT_OK;
    CT_TRY(ct_all_reduce(world, stream, balance->totals, 2 * load_count(balance), CT_F64));
    return ct_copy(stream, balance->host_totals, balance->totals, totals_bytes(balance));
}

/* ---- The step that has ended ---- */

/* Each expert's count, and then the sum of its probabilities. */
static const double *totals_of(const ct_balance *balance, int32_t router) {
    return balance->host_totals + 2 * (int64_t)router * balance->plan->experts;
}

static double counted_positions(const ct_balance *balance, int32_t router) {
    double choices = 0;
    for (int32_t e = 0; e < balance->plan->experts; e++)
        choices += totals_of(balance, router)[e];
    return fmax(1, choices / balance->plan->experts_per_token);
}

double ct_balance_share(const ct_balance *balance, int32_t router, int32_t expert) {
    return totals_of(balance, router)[expert] / counted_positions(balance, router);
}

double ct_balance_loss(const ct_balance *balance) {
    int32_t experts = balance->plan->experts;
    double sum = 0;
    for (int32_t router = 0; router < balance->routers; router++) {
        const double *probabilities = totals_of(balance, router) + experts;
        const float *loads = balance->host_loads + (int64_t)router * experts;
        double positions = counted_positions(balance, router);
        for (int32_t e = 0; e < experts; e++)
            sum += loads[e] * probabilities[e] / positions;
    }
    return sum * experts / balance->routers;
}

static int largest_first(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x < y) - (x > y);
}

/* The share of the choices that go to the `count` busiest experts, in the router where it is most.
 */
static double busiest_share(const ct_balance *balance, int32_t count) {
    const ct_plan *plan = balance->plan;
    CT_SCOPED double *sorted = ct_allocate(plan->experts, sizeof *sorted);
    double most = 0;
    for (int32_t router = 0; router < balance->routers; router++) {
        double chosen = 0;
        for (int32_t e = 0; e < plan->experts; e++)
            sorted[e] = totals_of(balance, router)[e];
        qsort(sorted, plan->experts, sizeof *sorted, largest_first);
        for (int32_t e = 0; e < count; e++)
            chosen += sorted[e];
        most = fmax(most, chosen / counted_positions(balance, router) / plan->experts_per_token);
    }
    return most;
}

double ct_balance_largest_load(const ct_balance *balance) {
    return busiest_share(balance, 1) * balance->plan->experts;
}

static void watch_for_collapse(ct_balance *balance, int64_t run_steps) {
    const ct_plan *plan = balance->plan;
    int32_t few = (int32_t)ct_max(plan->experts_per_token, plan->experts / 4);
    bool can_tell = 2 * few <= plan->experts && counted_positions(balance, 0) >= plan->experts;
    if (!can_tell || balance->warned)
        return;
    double share = busiest_share(balance, few);
    balance->collapsed_steps = share >= COLLAPSED_SHARE ? balance->collapsed_steps + 1 : 0;
    int64_t enough = ct_max(LEAST_COLLAPSED_STEPS, ct_min(run_steps / 2, MOST_COLLAPSED_STEPS));
    balance->warned = balance->collapsed_steps == enough;
    if (balance->warned && plan->rank == 0)
        ct_warn(
            "the experts have collapsed: for %lld steps, %d of a layer's %d have had nearly all "
            "of its tokens (now %.0f%%); unless expert_load falls, raise "
            "model.router_aux_loss_coef from %g",
            (long long)enough, few, plan->experts, 100 * share, plan->balance_coefficient);
}

void ct_balance_advance(ct_balance *balance, int64_t run_steps) {
    int32_t experts = balance->plan->experts;
    for (int64_t i = 0; i < load_count(balance); i++)
        balance->counts[i] = (int64_t)totals_of(balance, (int32_t)(i / experts))[i % experts];
    if (balance->routers)
        watch_for_collapse(balance, run_steps);
}
