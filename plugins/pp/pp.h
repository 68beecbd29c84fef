/* Pipeline parallelism: each rank of the axis is a stage, and holds some runs of the model's units.
 *
 * split.c cuts the model into runs; a schedule writes each stage's computation; lib/pipeline checks
 * and times that, and adds the sends and receives; chart.c draws it. */
#ifndef PLUGINS_PP_H
#define PLUGINS_PP_H

#include "lib/pipeline/pipeline.h"

#include <ctrain/strategy.h>

/* The shipped schedules. */
extern const ct_schedule_ops pp_afab, pp_1f1b, pp_interleaved, pp_zero_bubble;

/* ---- split.c: which units each run has, once the runs have their stages ---- */

/* Gives each run at least one unit, so that the stages' costs are as even as can be. */
void pp_split_balance(pipeline_split *split, const int64_t *costs, int32_t unit_count);
/* Gives each run the layers that a list such as "7,9,9,7" says, and the ends their units too. */
ct_status pp_split_by_hand(pipeline_split *split, const char *text, int32_t unit_count);
/* Keeps this stage's units in the plan, and says which stages share each parameter. */
ct_status pp_split_apply(const pipeline_split *split, ct_plan *plan, const ct_axis *axis);

/* ---- chart.c ---- */

/* Each stage's units, and the simulated order as a chart. The caller frees it. */
char *pp_chart(const pipeline_order *order, const ct_plan *plan, const char *schedule);

#endif
