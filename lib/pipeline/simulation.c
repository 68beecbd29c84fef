/* Times an order: work starts when its stage is free and its input has arrived. Times start at 1,
 * so 0 means "not known yet". */
#include "lib/pipeline/pipeline.h"

#include <stdlib.h>

/* Too short to show in the idle share, but it sets a stage a little behind the one that feeds it,
 * as a real transfer does. So a receive is queued before the work that can hide it. */
enum { TRANSFER_TICKS = 1 << 10 };

/* Never 0, so that work finishes strictly after what it depends on. */
static int64_t duration(const pipeline_work *work, const pipeline_cost *costs) {
    static const pipeline_cost equal = {PIPELINE_FORWARD_TICKS >> 8, PIPELINE_FORWARD_TICKS >> 8,
                                        PIPELINE_FORWARD_TICKS >> 8};
    const pipeline_cost *cost = costs ? &costs[work->index] : &equal;
    switch (work->kind) {
    case CT_FORWARD:
        return 1 + cost->forward;
    case CT_BACKWARD_INPUT:
        return 1 + cost->input;
    case CT_BACKWARD_WEIGHT:
        return 1 + cost->weight;
    default:
        return 1 + cost->input + cost->weight;
    }
}

static int64_t arrival(int64_t sent) { return sent ? sent + TRANSFER_TICKS : 0; }

/* When the work's input is there. */
static int64_t ready_at(const pipeline_order *order, const pipeline_work *work) {
    int32_t index = work->index, m = work->micro_batch;
    if (work->kind == CT_FORWARD)
        return index == 0 ? 1 : arrival(order->outputs[pipeline_cell(order, index - 1, m)]);
    if (work->kind == CT_BACKWARD_WEIGHT)
        return order->gradients[pipeline_cell(order, index, m)];
    if (index == order->split->count - 1)
        return order->outputs[pipeline_cell(order, index, m)];
    return arrival(order->gradients[pipeline_cell(order, index + 1, m)]);
}

/* Times a stage's work until some has to wait. `done` counts its work that has been timed. Returns
 * whether that grew. */
static bool advance(pipeline_order *order, const pipeline_stage *stage, int32_t *done,
                    const pipeline_cost *costs) {
    int32_t before = *done;
    while (*done < stage->count) {
        pipeline_work *work = &stage->work[*done];
        int64_t ready = ready_at(order, work);
        if (!ready)
            break;
        int64_t stage_free = *done > 0 ? stage->work[*done - 1].finish : 0;
        work->start = ct_max(ready, stage_free);
        work->finish = work->start + duration(work, costs);
        int64_t cell = pipeline_cell(order, work->index, work->micro_batch);
        if (work->kind == CT_FORWARD)
            order->outputs[cell] = work->finish;
        else if (work->kind != CT_BACKWARD_WEIGHT)
            order->gradients[cell] = work->finish;
        ++*done;
    }
    return *done > before;
}

static void measure(pipeline_order *order) {
    double busy = 0;
    order->length = 0;
    for (int32_t s = 0; s < order->split->stages; s++) {
        const pipeline_stage *stage = &order->stages[s];
        for (int32_t i = 0; i < stage->count; i++)
            busy += (double)(stage->work[i].finish - stage->work[i].start);
        order->length = ct_max(order->length, stage->work[stage->count - 1].finish);
    }
    order->idle_share = 1 - busy / order->split->stages / (double)order->length;
}

ct_status pipeline_order_simulate(pipeline_order *order, const pipeline_cost *costs) {
    int32_t stages = order->split->stages;
    free(order->outputs);
    free(order->gradients);
    order->outputs = ct_allocate(pipeline_cell_count(order), sizeof *order->outputs);
    order->gradients = ct_allocate(pipeline_cell_count(order), sizeof *order->gradients);
    CT_SCOPED int32_t *done = ct_allocate(stages, sizeof *done);
    /* Sweeping down the stages and back follows the work, so nearly every visit finds some. */
    for (bool moved = true; moved;) {
        moved = false;
        for (int32_t s = 0; s < stages; s++)
            moved |= advance(order, &order->stages[s], &done[s], costs);
        for (int32_t s = stages - 1; s >= 0; s--)
            moved |= advance(order, &order->stages[s], &done[s], costs);
    }
    for (int32_t s = 0; s < stages; s++)
        if (done[s] < order->stages[s].count)
            return pipeline_order_refuse(order, "would deadlock: nothing can start",
                                         order->stages[s].work[done[s]]);
    measure(order);
    return CT_OK;
}
