/* Pipeline parallelism: each rank of the axis is a stage, and holds some runs of the model's units.
 *
 * The model is cut into stages * chunks runs. Here an `index` counts them along the model, and a
 * `chunk` counts them on one stage. split.c cuts; a schedule writes each stage's computation;
 * order.c checks and times it; transfers.c adds the sends and receives; chart.c draws it. */
#ifndef PLUGINS_PP_H
#define PLUGINS_PP_H

#include <ctrain/strategy.h>

/* Simulated time is in ticks. One micro-batch's forward pass through the model takes this many. */
#define PP_FORWARD_TICKS (INT64_C(1) << 36)

/* The shipped schedules. */
extern const ct_schedule_ops pp_afab, pp_1f1b, pp_interleaved, pp_zero_bubble;

/* ---- split.c: where the units are ---- */

/* A run of units on one stage. */
typedef struct pp_run {
    int32_t stage, chunk;
    ct_range units;
} pp_run;

typedef struct pp_split {
    int32_t stages, chunks, count;
    pp_run *runs;     /* [index] */
    int32_t *indexes; /* [stage, chunk] */
} pp_split;

/* Gives each run its stage. Free the split even after a failure. */
ct_status pp_split_place(pp_split *split, const ct_schedule_ops *schedule, int32_t stages,
                         int32_t chunks);
/* Gives each run at least one unit, so that the stages' costs are as even as can be. */
void pp_split_balance(pp_split *split, const int64_t *costs, int32_t unit_count);
/* Gives each run the layers that a list such as "7,9,9,7" says, and the ends their units too. */
ct_status pp_split_by_hand(pp_split *split, const char *text, int32_t unit_count);
/* Keeps this stage's units in the plan, and says which stages share each parameter. */
ct_status pp_split_apply(const pp_split *split, ct_plan *plan, const ct_axis *axis);
void pp_split_free(pp_split *split);

static inline int32_t pp_index(const pp_split *split, int32_t stage, int32_t chunk) {
    return split->indexes[stage * split->chunks + chunk];
}

/* ---- order.c: every stage's computation, and when it happens ---- */

/* A run's ticks for one micro-batch. */
typedef struct pp_cost {
    int64_t forward, input, weight;
} pp_cost;

typedef struct pp_work {
    ct_action_kind kind;
    int32_t index, micro_batch;
    int64_t start, finish;
} pp_work;

typedef struct pp_stage {
    pp_work *work;
    int32_t count;
} pp_stage;

typedef struct pp_order {
    const pp_split *split;
    int32_t micro_batches;
    pp_stage *stages;

    /* Set by pp_order_simulate. */
    int64_t *outputs, *gradients; /* [index, micro-batch]: when the run has produced each */
    int64_t length;
    double idle_share;
} pp_order;

/* Asks the schedule, and refuses an order that omits or repeats work. Free the order even after a
 * failure. */
ct_status pp_order_training(pp_order *order, const pp_split *split, int32_t micro_batches,
                            const ct_schedule_ops *schedule, const ct_options *options);
void pp_order_forward_only(pp_order *order, const pp_split *split, int32_t micro_batches);
/* Times the work, and refuses an order that deadlocks. `costs` has one for each run, or is NULL for
 * equal ones. */
ct_status pp_order_simulate(pp_order *order, const pp_cost *costs);
void pp_order_free(pp_order *order);

static inline int64_t pp_cell(const pp_order *order, int32_t index, int32_t micro_batch) {
    return (int64_t)index * order->micro_batches + micro_batch;
}

/* ---- transfers.c: the table that a stage runs ---- */

typedef struct pp_table {
    ct_action *actions; /* for the caller to free */
    int32_t count;
} pp_table;

/* The stage's part of a simulated order, with its transfers. */
pp_table pp_table_of(const pp_order *order, int32_t stage);
/* Plays one table for each stage with sends that block until they are received. */
ct_status pp_tables_verify(const pp_table *tables, int32_t stages);
/* The same for the tables of a simulated order. */
ct_status pp_order_verify(const pp_order *order);

/* ---- chart.c ---- */

/* Each stage's units, and the simulated order as a chart. The caller frees it. */
char *pp_chart(const pp_order *order, const ct_plan *plan, const char *schedule);

#endif
