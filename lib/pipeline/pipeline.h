/* A pipeline's order of work: asked of a schedule, checked, timed, and turned into tables of
 * actions. The pp strategy runs those tables, and the schedule suite makes the same checks.
 *
 * The model is cut into stages * chunks runs of units. An `index` counts them along the model, and
 * a `chunk` counts them on one stage. */
#ifndef LIB_PIPELINE_H
#define LIB_PIPELINE_H

#include <ctrain/schedule.h>

/* Simulated time is in ticks. One micro-batch's forward pass through the model takes this many. */
#define PIPELINE_FORWARD_TICKS (INT64_C(1) << 36)

/* ---- placement.c: which stage has each run ---- */

typedef struct pipeline_run {
    int32_t stage, chunk;
    ct_range units; /* for the strategy to fill */
} pipeline_run;

typedef struct pipeline_split {
    int32_t stages, chunks, count;
    pipeline_run *runs; /* [index] */
    int32_t *indexes;   /* [stage, chunk] */
} pipeline_split;

/* Gives each run its stage. Free the split even after a failure. */
ct_status pipeline_split_place(pipeline_split *split, const ct_schedule_ops *schedule,
                               int32_t stages, int32_t chunks);
void pipeline_split_free(pipeline_split *split);

static inline int32_t pipeline_index(const pipeline_split *split, int32_t stage, int32_t chunk) {
    return split->indexes[stage * split->chunks + chunk];
}

/* ---- order.c: every stage's computation ---- */

typedef struct pipeline_work {
    ct_action_kind kind;
    int32_t index, micro_batch;
    int64_t start, finish; /* set by pipeline_order_simulate */
} pipeline_work;

typedef struct pipeline_stage {
    pipeline_work *work;
    int32_t count;
} pipeline_stage;

typedef struct pipeline_order {
    const pipeline_split *split;
    int32_t micro_batches;
    pipeline_stage *stages;

    /* Set by pipeline_order_simulate. */
    int64_t *outputs, *gradients; /* [index, micro-batch]: when the run has produced each */
    int64_t length;
    double idle_share;
} pipeline_order;

/* Asks the schedule, and refuses an order that omits or repeats work. Free the order even after a
 * failure. */
ct_status pipeline_order_training(pipeline_order *order, const pipeline_split *split,
                                  int32_t micro_batches, const ct_schedule_ops *schedule,
                                  const ct_options *options);
void pipeline_order_forward_only(pipeline_order *order, const pipeline_split *split,
                                 int32_t micro_batches);
void pipeline_order_free(pipeline_order *order);
/* CT_INVALID, with a message that says `fault` and then names the work. */
ct_status pipeline_order_refuse(const pipeline_order *order, const char *fault, pipeline_work work);

/* The place of an element in an array of shape [index, micro-batch]. */
static inline int64_t pipeline_cell(const pipeline_order *order, int32_t index,
                                    int32_t micro_batch) {
    return (int64_t)index * order->micro_batches + micro_batch;
}

static inline int64_t pipeline_cell_count(const pipeline_order *order) {
    return (int64_t)order->split->count * order->micro_batches;
}

/* ---- simulation.c: when the computation happens ---- */

/* A run's ticks for one micro-batch: its forward pass, and the two parts of its backward pass. */
typedef struct pipeline_cost {
    int64_t forward, input, weight;
} pipeline_cost;

/* Times the work, and refuses an order that deadlocks. `costs` has one for each run, or is NULL for
 * equal ones. */
ct_status pipeline_order_simulate(pipeline_order *order, const pipeline_cost *costs);

/* ---- transfers.c: the table that a stage runs ---- */

typedef struct pipeline_table {
    ct_action *actions; /* for the caller to free */
    int32_t count;
} pipeline_table;

/* The stage's part of a simulated order, with its transfers. */
pipeline_table pipeline_table_of(const pipeline_order *order, int32_t stage);
/* Plays one table for each stage with sends that block until they are received. */
ct_status pipeline_tables_verify(const pipeline_table *tables, int32_t stages);
/* The same for the tables of a simulated order. */
ct_status pipeline_order_verify(const pipeline_order *order);

#endif
