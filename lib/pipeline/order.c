/* Every stage's computation, collected from a schedule and checked to have all the work once. */
#include "lib/pipeline/pipeline.h"

#include <stdlib.h>

/* Each run owes each micro-batch these three parts. */
enum { FORWARD_PART = 1, INPUT_PART = 2, WEIGHT_PART = 4, PART_COUNT = 3 };

static const struct {
    const char *name;
    unsigned parts;
} kinds[] = {[CT_FORWARD] = {"forward pass", FORWARD_PART},
             [CT_BACKWARD] = {"backward pass", INPUT_PART | WEIGHT_PART},
             [CT_BACKWARD_INPUT] = {"input gradient", INPUT_PART},
             [CT_BACKWARD_WEIGHT] = {"weight gradient", WEIGHT_PART}};

ct_status pipeline_order_refuse(const pipeline_order *order, const char *fault,
                                pipeline_work work) {
    const pipeline_run *run = &order->split->runs[work.index];
    return ct_fail(CT_INVALID, "%s the %s of micro-batch %d on stage %d, chunk %d", fault,
                   kinds[work.kind].name, work.micro_batch, run->stage, run->chunk);
}

/* An empty order, with room for `parts` pieces of work for each run and micro-batch. */
static void begin(pipeline_order *order, const pipeline_split *split, int32_t micro_batches,
                  int parts) {
    *order = (pipeline_order){.split = split,
                              .micro_batches = micro_batches,
                              .stages = ct_allocate(split->stages, sizeof *order->stages)};
    int64_t room = (int64_t)parts * split->chunks * micro_batches;
    for (int32_t stage = 0; stage < split->stages; stage++)
        order->stages[stage].work = ct_allocate(room, sizeof(pipeline_work));
}

static void append(pipeline_order *order, pipeline_work work) {
    pipeline_stage *stage = &order->stages[order->split->runs[work.index].stage];
    stage->work[stage->count++] = work;
}

void pipeline_order_free(pipeline_order *order) {
    for (int32_t stage = 0; order->stages && stage < order->split->stages; stage++)
        free(order->stages[stage].work);
    free(order->stages);
    free(order->outputs);
    free(order->gradients);
}

/* ---- For training ---- */

typedef struct collector {
    pipeline_order *order;
    int32_t stage;
    unsigned char *seen; /* [index, micro-batch]: the parts so far */
    ct_status status;
} collector;

static ct_status add_work(collector *c, ct_action_kind kind, int32_t chunk, int32_t micro_batch) {
    const pipeline_split *split = c->order->split;
    if (kind < CT_FORWARD || kind > CT_BACKWARD_WEIGHT || chunk < 0 || chunk >= split->chunks ||
        micro_batch < 0 || micro_batch >= c->order->micro_batches)
        return ct_fail(CT_INVALID,
                       "gives stage %d work that does not exist: kind %d, chunk %d of %d, "
                       "micro-batch %d of %d",
                       c->stage, (int)kind, chunk, split->chunks, micro_batch,
                       c->order->micro_batches);
    pipeline_work work = {kind, pipeline_index(split, c->stage, chunk), micro_batch};
    unsigned char *seen = &c->seen[pipeline_cell(c->order, work.index, micro_batch)];
    if (*seen & kinds[kind].parts)
        return pipeline_order_refuse(c->order, "repeats", work);
    *seen |= kinds[kind].parts;
    append(c->order, work);
    return CT_OK;
}

static void collect(void *context, ct_action_kind kind, int32_t chunk, int32_t micro_batch) {
    collector *c = context;
    if (c->status == CT_OK)
        c->status = add_work(c, kind, chunk, micro_batch);
}

static ct_status check_nothing_omitted(const pipeline_order *order, const unsigned char *seen) {
    for (int32_t index = 0; index < order->split->count; index++)
        for (int32_t m = 0; m < order->micro_batches; m++)
            for (ct_action_kind kind = CT_FORWARD; kind <= CT_BACKWARD_WEIGHT; kind++)
                if (!(seen[pipeline_cell(order, index, m)] & kinds[kind].parts))
                    return pipeline_order_refuse(order, "omits", (pipeline_work){kind, index, m});
    return CT_OK;
}

ct_status pipeline_order_training(pipeline_order *order, const pipeline_split *split,
                                  int32_t micro_batches, const ct_schedule_ops *schedule,
                                  const ct_options *options) {
    begin(order, split, micro_batches, PART_COUNT);
    CT_SCOPED unsigned char *seen = ct_allocate(pipeline_cell_count(order), 1);
    ct_pipeline pipeline = {sizeof pipeline, split->stages, split->chunks, micro_batches};
    for (int32_t stage = 0; stage < split->stages; stage++) {
        collector c = {order, stage, seen};
        if (schedule->order(options, &pipeline, stage, collect, &c) != CT_OK)
            return ct_fail(CT_INVALID, "cannot serve this pipeline: %s", ct_error());
        CT_TRY(c.status);
    }
    return check_nothing_omitted(order, seen);
}

/* ---- For validation ---- */

/* In each wave every micro-batch advances by one run, so a run has at most one waiting for it. */
void pipeline_order_forward_only(pipeline_order *order, const pipeline_split *split,
                                 int32_t micro_batches) {
    begin(order, split, micro_batches, 1);
    for (int32_t wave = 0; wave < micro_batches + split->count - 1; wave++) {
        int32_t first = (int32_t)ct_max(0, wave - micro_batches + 1);
        int32_t last = (int32_t)ct_min(wave, split->count - 1);
        for (int32_t index = first; index <= last; index++)
            append(order, (pipeline_work){CT_FORWARD, index, wave - index});
    }
}
