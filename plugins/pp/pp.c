/* The pp strategy: its options, and what it does to a plan. */
#include "plugins/pp/pp.h"

#include <math.h>
#include <stdlib.h>

/* Runs times micro-batches. It bounds the simulation's memory, and keeps its ticks in 64 bits. */
enum { MOST_PASSES = 1 << 22 };
/* Units times the micro-batches that they hold at once. The host keeps a record of each. */
enum { MOST_HELD = 1 << 26 };

static const ct_option options[] = {
    {"schedule", CT_OPTION_PLUGIN, "1f1b",
     "The order of work: afab, 1f1b, interleaved, zero-bubble, or a schedule plugin."},
    {"chunks", CT_OPTION_INT, NULL,
     "Runs of layers on each stage: by default 2 for interleaved and 1 for zero-bubble; afab and "
     "1f1b always have 1.",
     1, 1024},
    {"split", CT_OPTION_TEXT, NULL,
     "How many layers each chunk has, along the model, as in 7,9,9,7; by default the stages' work "
     "is balanced."},
    {0},
};

static const struct {
    const char *name;
    const ct_schedule_ops *ops;
    bool one_chunk;
} shipped[] = {{"afab", &pp_afab, true},
               {"1f1b", &pp_1f1b, true},
               {"interleaved", &pp_interleaved},
               {"zero-bubble", &pp_zero_bubble}};

typedef struct pp {
    const ct_options *options;
    ct_axis *axis;
    const char *name;
    const ct_schedule_ops *schedule;
    int32_t chunks;
    pipeline_split split;
    pipeline_order orders[2]; /* [training] */
    pipeline_table tables[2];
    ct_action *shortened;
} pp;

static ct_status choose_schedule(pp *p) {
    int64_t asked = ct_option_int(p->options, "chunks");
    for (int i = 0; i < CT_COUNT(shipped); i++)
        if (ct_option_is(p->options, "schedule", shipped[i].name)) {
            p->name = shipped[i].name;
            p->schedule = shipped[i].ops;
            asked = shipped[i].one_chunk ? 1 : asked;
        }
    if (!p->schedule) {
        const ct_plugin *plugin;
        if (ct_option_plugin(p->options, "schedule", CT_KIND_SCHEDULE, &plugin) != CT_OK)
            return ct_fail(CT_INVALID, "%s; built in are afab, 1f1b, interleaved and zero-bubble",
                           ct_error());
        p->name = plugin->name;
        p->schedule = plugin->ops;
    }
    p->chunks = (int32_t)(asked ? asked : ct_max(1, p->schedule->default_chunks));
    return CT_OK;
}

static ct_status open_pp(const ct_options *settings, ct_axis *axis, void **self) {
    pp opened = {settings, axis};
    CT_TRY(choose_schedule(&opened));
    *(pp *)(*self = ct_allocate(1, sizeof opened)) = opened;
    return CT_OK;
}

static void close_pp(void *self) {
    pp *p = self;
    for (int training = 0; training < 2; training++) {
        pipeline_order_free(&p->orders[training]);
        free(p->tables[training].actions);
    }
    pipeline_split_free(&p->split);
    free(p->shortened);
    free(p);
}

static ct_status blame_schedule(const pp *p, ct_status status) {
    return status == CT_OK ? CT_OK : ct_option_fail(p->options, "schedule", "%s", ct_error());
}

/* One forward pass over each unit. The caller frees it. */
static int64_t *unit_ticks(const ct_plan *plan) {
    int64_t *ticks = ct_allocate(plan->unit_count, sizeof *ticks);
    double total = 0;
    for (int32_t u = 0; u < plan->unit_count; u++)
        total += plan->units[u]->flops;
    for (int32_t u = 0; u < plan->unit_count; u++)
        ticks[u] = total > 0 ? llround(plan->units[u]->flops / total * PIPELINE_FORWARD_TICKS)
                             : PIPELINE_FORWARD_TICKS / plan->unit_count;
    return ticks;
}

/* ---- Placement ---- */

static ct_status place(pp *p, ct_plan *plan) {
    int32_t stages = p->axis->ranks, units = plan->unit_count;
    if (stages > units)
        return ct_option_fail(p->options, "size",
                              "is more than the model's %d layers, embedding and head (try %d or "
                              "fewer)",
                              units - 2, (int)ct_max(1, units / p->chunks));
    if ((int64_t)stages * p->chunks > units)
        return ct_option_fail(p->options, "size",
                              "with %d chunks on each stage needs %lld layers, and the model has "
                              "%d (try chunks = %d)",
                              p->chunks, (long long)stages * p->chunks - 2, units - 2,
                              units / stages);
    CT_TRY(blame_schedule(p, pipeline_split_place(&p->split, p->schedule, stages, p->chunks)));
    const char *by_hand = ct_option_text(p->options, "split");
    CT_SCOPED int64_t *ticks = unit_ticks(plan);
    if (!by_hand)
        pp_split_balance(&p->split, ticks, units);
    else if (pp_split_by_hand(&p->split, by_hand, units) != CT_OK)
        return ct_option_fail(p->options, "split", "%s", ct_error());
    p->axis->uneven = true;
    return pp_split_apply(&p->split, plan, p->axis);
}

/* ---- The schedule ---- */

/* Each part of the backward pass costs as much as the forward. The caller frees the result. */
static pipeline_cost *run_costs(const pipeline_split *split, const ct_plan *plan) {
    CT_SCOPED int64_t *ticks = unit_ticks(plan);
    pipeline_cost *costs = ct_allocate(split->count, sizeof *costs);
    for (int32_t index = 0; index < split->count; index++) {
        ct_range units = split->runs[index].units;
        pipeline_cost *cost = &costs[index];
        for (int64_t u = units.first; u < units.first + units.count; u++) {
            cost->forward += ticks[u];
            cost->input += plan->recompute == CT_RECOMPUTE_FULL ? 2 * ticks[u] : ticks[u];
            *(plan->units[u]->defers_weights ? &cost->weight : &cost->input) += ticks[u];
        }
    }
    return costs;
}

/* A step with fewer micro-batches runs the planned table without the others' rows. That can neither
 * deadlock nor hold more. */
static ct_status table_for_step(void *self, ct_table *table) {
    pp *p = self;
    const pipeline_table *whole = &p->tables[table->training];
    free(p->shortened);
    table->actions = p->shortened = ct_allocate(whole->count, sizeof *p->shortened);
    table->action_count = 0;
    for (int32_t i = 0; i < whole->count; i++)
        if (whole->actions[i].micro_batch < table->micro_batches)
            p->shortened[table->action_count++] = whole->actions[i];
    return CT_OK;
}

/* The most that any stage holds, in units times micro-batches. */
static int64_t most_held(const pipeline_order *order) {
    int64_t most = 0;
    for (int32_t s = 0; s < order->split->stages; s++) {
        const pipeline_stage *stage = &order->stages[s];
        int64_t held = 0;
        for (const pipeline_work *work = stage->work; work < stage->work + stage->count; work++) {
            int64_t units = order->split->runs[work->index].units.count;
            if (work->kind == CT_FORWARD)
                held += units;
            else if (work->kind != CT_BACKWARD_INPUT)
                held -= units;
            most = ct_max(most, held);
        }
    }
    return most;
}

static ct_status order_training(pp *p, const ct_plan *plan) {
    pipeline_order *order = &p->orders[true];
    CT_TRY(blame_schedule(p, pipeline_order_training(order, &p->split, plan->micro_batches,
                                                     p->schedule, p->options)));
    int64_t held = most_held(order);
    if (held > MOST_HELD)
        return ct_option_fail(p->options, "schedule",
                              "has a stage hold %lld layers' activations at once, and %d is the "
                              "most (try 1f1b, or raise train.micro_batch)",
                              (long long)held, MOST_HELD);
    return CT_OK;
}

static ct_status schedule(pp *p, ct_plan *plan) {
    if ((int64_t)p->split.count * plan->micro_batches > MOST_PASSES)
        return ct_option_fail(p->options, "size",
                              "can schedule %d micro-batches in a step, not %d (raise "
                              "train.micro_batch)",
                              MOST_PASSES / p->split.count, plan->micro_batches);
    /* Forward passes alone are timed as if all stages were equally fast. Otherwise a slow stage
     * would be given receives, and buffers, for all that a fast one sends ahead. */
    pipeline_order_forward_only(&p->orders[false], &p->split, plan->micro_batches);
    CT_TRY(pipeline_order_simulate(&p->orders[false], NULL));
    p->tables[false] = pipeline_table_of(&p->orders[false], p->axis->place);

    pipeline_order *order = &p->orders[plan->training];
    CT_SCOPED pipeline_cost *costs = run_costs(&p->split, plan);
    if (plan->training)
        CT_TRY(order_training(p, plan));
    CT_TRY(blame_schedule(p, pipeline_order_simulate(order, costs)));
    if (plan->training)
        p->tables[true] = pipeline_table_of(order, p->axis->place);
    plan->idle_share = order->idle_share;
    return ct_plan_own_schedule(plan, p->axis, table_for_step, p,
                                ct_plan_axis_group(plan, p->axis));
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    if (phase == CT_PHASE_PLACEMENT)
        return place(self, plan);
    return phase == CT_PHASE_SCHEDULE ? schedule(self, plan) : CT_OK;
}

/* Nothing hides the transfers that fill and drain the pipeline, or the sum of a tied gradient. */
static ct_status estimate_traffic(void *self, ct_plan *plan) {
    const pp *p = self;
    ct_axis *axis = p->axis;
    const pipeline_table *table = &p->tables[plan->training];
    int64_t rows = plan->token_rows / plan->residual_parts;
    double matrix = (double)rows * (double)(plan->hidden * ct_dtype_size(plan->dtype)), tied = 0;
    for (const ct_action *a = table->actions; a < table->actions + table->count; a++)
        axis->transfers += a->kind == CT_SEND_OUTPUT || a->kind == CT_SEND_GRADIENT;
    for (int32_t i = 0; i < plan->parameter_count && plan->training; i++)
        if (!plan->parameters[i]->frozen &&
            plan->parameters[i]->partial.axes[axis->index].count > 1)
            tied += (double)(plan->parameters[i]->owned.count * ct_dtype_size(plan->state_dtype));
    double ends = (plan->training ? 2 : 1) * (axis->ranks - 1);
    axis->sent_bytes = axis->transfers * matrix + tied;
    axis->exposed_bytes = fmin(axis->transfers, ends) * matrix + tied;
    axis->transfers += tied > 0;
    return CT_OK;
}

/* Planning builds only this stage's table. Before any is run, the stages' orders are played
 * together. */
static ct_status start(void *self, const ct_plan *plan) {
    const pp *p = self;
    if (ct_option_int(p->options, "chunks") > p->chunks)
        ct_warn("[parallel.%s] chunks has no effect on the %s schedule (try interleaved)",
                p->axis->name, p->name);
    return blame_schedule(p, pipeline_order_verify(&p->orders[plan->training]));
}

static char *describe(void *self, const ct_plan *plan) {
    const pp *p = self;
    return pp_chart(&p->orders[plan->training], plan, plan->training ? p->name : "forward only");
}

static void candidates(const ct_search *search, ct_candidate_sink offer, void *context) {
    static const struct {
        const char *settings;
        int32_t chunks;
    } schedules[] = {{"schedule=1f1b", 1},
                     {"schedule=zero-bubble", 1},
                     {"schedule=interleaved chunks=2", 2},
                     {"schedule=interleaved chunks=4", 4},
                     {"schedule=interleaved chunks=8", 8}};
    int64_t stages = search->ranks, units = search->plan->unit_count;
    for (int i = 0; i < CT_COUNT(schedules) && stages > 1 && stages <= units - 2; i++)
        if (stages * schedules[i].chunks <= units)
            offer(context, CT_ARGS(ct_candidate, .settings = schedules[i].settings));
}

static const char *const layout_keys[] = {"chunks", "split", NULL};

static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 40,
                                    .open = open_pp,
                                    .close = close_pp,
                                    .edit = edit,
                                    .reserve = estimate_traffic,
                                    .start = start,
                                    .describe = describe,
                                    .candidates = candidates,
                                    .layout_keys = layout_keys};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "pp", .version = PACKAGE_VERSION,
          .summary = "Pipeline parallelism: each rank holds some of the layers", .options = options,
          .ops = &ops)
