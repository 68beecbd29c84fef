/* Every stage's computation: collected from a schedule, checked, and timed by simulation. */
#include "plugins/pp/pp.h"

#include <stdlib.h>

/* Too short to show in the idle share, but it sets a stage a little behind the one that feeds it,
 * as a real transfer does. So a receive is queued before the work that can hide it. */
enum { TRANSFER_TICKS = 1 << 10 };

enum { FORWARD_PART = 1, INPUT_PART = 2, WEIGHT_PART = 4, ALL_PARTS = 7 };

static const struct {
    const char *name;
    unsigned parts;
} kinds[] = {[CT_FORWARD] = {"forward pass", FORWARD_PART},
             [CT_BACKWARD] = {"backward pass", INPUT_PART | WEIGHT_PART},
             [CT_BACKWARD_INPUT] = {"input gradient", INPUT_PART},
             [CT_BACKWARD_WEIGHT] = {"weight gradient", WEIGHT_PART}};

static ct_status refuse(const char *verb, ct_action_kind kind, const pp_run *run,
                        int32_t micro_batch) {
    return ct_fail(CT_INVALID, "%s the %s of micro-batch %d on stage %d, chunk %d", verb,
                   kinds[kind].name, micro_batch, run->stage, run->chunk);
}

static void begin(pp_order *order, const pp_split *split, int32_t micro_batches, int parts) {
    *order = (pp_order){split, micro_batches, ct_allocate(split->stages, sizeof *order->stages)};
    for (int32_t stage = 0; stage < split->stages; stage++)
        order->stages[stage].work =
            ct_allocate((int64_t)parts * split->chunks * micro_batches, sizeof(pp_work));
}

void pp_order_free(pp_order *order) {
    for (int32_t stage = 0; order->stages && stage < order->split->stages; stage++)
        free(order->stages[stage].work);
    free(order->stages);
    free(order->outputs);
    free(order->gradients);
}

/* ---- Collecting ---- */

typedef struct collector {
    pp_order *order;
    int32_t stage;
    unsigned char *seen; /* [index, micro-batch]: the parts so far */
    ct_status status;
} collector;

static ct_status add_work(collector *c, ct_action_kind kind, int32_t chunk, int32_t micro_batch) {
    const pp_split *split = c->order->split;
    if (kind < CT_FORWARD || kind > CT_BACKWARD_WEIGHT || chunk < 0 || chunk >= split->chunks ||
        micro_batch < 0 || micro_batch >= c->order->micro_batches)
        return ct_fail(CT_INVALID,
                       "gives stage %d work that does not exist: kind %d, chunk %d of %d, "
                       "micro-batch %d of %d",
                       c->stage, (int)kind, chunk, split->chunks, micro_batch,
                       c->order->micro_batches);
    int32_t index = pp_index(split, c->stage, chunk);
    unsigned char *seen = &c->seen[pp_cell(c->order, index, micro_batch)];
    if (*seen & kinds[kind].parts)
        return refuse("repeats", kind, &split->runs[index], micro_batch);
    *seen |= kinds[kind].parts;
    pp_stage *stage = &c->order->stages[c->stage];
    stage->work[stage->count++] = (pp_work){kind, index, micro_batch};
    return CT_OK;
}

static void collect(void *context, ct_action_kind kind, int32_t chunk, int32_t micro_batch) {
    collector *c = context;
    if (c->status == CT_OK)
        c->status = add_work(c, kind, chunk, micro_batch);
}

ct_status pp_order_training(pp_order *order, const pp_split *split, int32_t micro_batches,
                            const ct_schedule_ops *schedule, const ct_options *options) {
    begin(order, split, micro_batches, 3);
    int64_t cells = pp_cell(order, split->count, 0);
    CT_SCOPED unsigned char *seen = ct_allocate(cells, 1);
    ct_pipeline pipeline = {sizeof pipeline, split->stages, split->chunks, micro_batches};
    for (int32_t stage = 0; stage < split->stages; stage++) {
        collector c = {order, stage, seen};
        if (schedule->order(options, &pipeline, stage, collect, &c) != CT_OK)
            return ct_fail(CT_INVALID, "cannot serve this pipeline: %s", ct_error());
        CT_TRY(c.status);
    }
    for (int64_t cell = 0; cell < cells; cell++)
        for (ct_action_kind kind = CT_FORWARD; seen[cell] != ALL_PARTS; kind++)
            if (!(seen[cell] & kinds[kind].parts))
                return refuse("omits", kind, &split->runs[cell / micro_batches],
                              (int32_t)(cell % micro_batches));
    return CT_OK;
}

/* In each wave every micro-batch advances by one run, so a run has at most one waiting for it. */
void pp_order_forward_only(pp_order *order, const pp_split *split, int32_t micro_batches) {
    begin(order, split, micro_batches, 1);
    for (int32_t wave = 0; wave < micro_batches + split->count - 1; wave++)
        for (int32_t index = (int32_t)ct_max(0, wave - micro_batches + 1);
             index <= wave && index < split->count; index++) {
            pp_stage *stage = &order->stages[split->runs[index].stage];
            stage->work[stage->count++] = (pp_work){CT_FORWARD, index, wave - index};
        }
}

/* ---- Timing ---- */

/* Never 0, so that work finishes strictly after what it depends on. */
static int64_t duration(const pp_work *work, const pp_cost *costs) {
    static const pp_cost equal = {PP_FORWARD_TICKS >> 8, PP_FORWARD_TICKS >> 8,
                                  PP_FORWARD_TICKS >> 8};
    const pp_cost *cost = costs ? &costs[work->index] : &equal;
    unsigned parts = kinds[work->kind].parts;
    return 1 + (parts & FORWARD_PART ? cost->forward : 0) + (parts & INPUT_PART ? cost->input : 0) +
           (parts & WEIGHT_PART ? cost->weight : 0);
}

/* When the work's input is there, or 0 if that is not known yet. */
static int64_t ready_at(const pp_order *order, const pp_work *work) {
    int64_t cell = pp_cell(order, work->index, work->micro_batch);
    if (work->kind == CT_BACKWARD_WEIGHT)
        return order->gradients[cell];
    if (work->kind == CT_FORWARD && work->index == 0)
        return 1;
    if (work->kind != CT_FORWARD && work->index == order->split->count - 1)
        return order->outputs[cell];
    int64_t sent = work->kind == CT_FORWARD ? order->outputs[cell - order->micro_batches]
                                            : order->gradients[cell + order->micro_batches];
    return sent ? sent + TRANSFER_TICKS : 0;
}

/* Times a stage's work from `done` until some has to wait, and returns how much is done then. */
static int32_t advance(pp_order *order, const pp_stage *stage, int32_t done, const pp_cost *costs) {
    for (int64_t ready; done < stage->count && (ready = ready_at(order, &stage->work[done]));
         done++) {
        pp_work *work = &stage->work[done];
        work->start = ct_max(ready, done ? work[-1].finish : 0);
        work->finish = work->start + duration(work, costs);
        int64_t cell = pp_cell(order, work->index, work->micro_batch);
        if (work->kind != CT_BACKWARD_WEIGHT)
            (work->kind == CT_FORWARD ? order->outputs : order->gradients)[cell] = work->finish;
    }
    return done;
}

static void measure(pp_order *order) {
    double busy = 0;
    order->length = 0;
    for (const pp_stage *s = order->stages; s < order->stages + order->split->stages; s++) {
        for (int32_t i = 0; i < s->count; i++)
            busy += (double)(s->work[i].finish - s->work[i].start);
        order->length = ct_max(order->length, s->work[s->count - 1].finish);
    }
    order->idle_share = 1 - busy / order->split->stages / (double)order->length;
}

ct_status pp_order_simulate(pp_order *order, const pp_cost *costs) {
    int32_t stages = order->split->stages;
    int64_t cells = pp_cell(order, order->split->count, 0);
    free(order->outputs);
    free(order->gradients);
    order->outputs = ct_allocate(cells, sizeof *order->outputs);
    order->gradients = ct_allocate(cells, sizeof *order->gradients);
    CT_SCOPED int32_t *done = ct_allocate(stages, sizeof *done);
    /* Sweeping down the stages and back follows the work, so nearly every visit finds some. */
    for (bool moved = true; moved;) {
        moved = false;
        for (int32_t visit = 0; visit < 2 * stages; visit++) {
            int32_t s = visit < stages ? visit : 2 * stages - 1 - visit, before = done[s];
            done[s] = advance(order, &order->stages[s], before, costs);
            moved |= done[s] > before;
        }
    }
    for (int32_t s = 0; s < stages; s++)
        if (done[s] < order->stages[s].count) {
            const pp_work *stuck = &order->stages[s].work[done[s]];
            return refuse("would deadlock: nothing can start", stuck->kind,
                          &order->split->runs[stuck->index], stuck->micro_batch);
        }
    measure(order);
    return CT_OK;
}
