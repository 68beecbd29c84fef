/* The one executor: runs a table of actions on a step's micro-batches. */
#ifndef CORE_STEP_EXECUTOR_H
#define CORE_STEP_EXECUTOR_H

#include "core/step/judge.h"

typedef struct ct_executor ct_executor;

/* Runs the rank's tables without computing, and reserves the memory that they held. Close the
 * executor even after a failure. */
ct_status ct_executor_reserve(ct_layout *layout, ct_batches *batches, ct_judge *judge,
                              ct_executor **executor);
ct_status ct_executor_start(ct_executor *executor);
void ct_executor_close(ct_executor *executor); /* takes NULL */

/* What a step adds up on the device, for the ranks to sum. */
enum {
    CT_TOTAL_LOSS,
    CT_TOTAL_SQUARES,
    CT_TOTAL_Z,
    /* The rest come from the host. */
    CT_TOTAL_FLAGS,
    CT_TOTAL_JUDGED = CT_TOTAL_FLAGS + 4, /* as ct_judge.totals */
    CT_TOTALS = CT_TOTAL_JUDGED + 1 + CT_MOST_OBJECTIVE_METRICS
};
double *ct_executor_totals(const ct_executor *executor);

typedef enum ct_sweep {
    CT_SWEEP_TRAINING,
    CT_SWEEP_LOSS,
    CT_SWEEP_SCORES, /* only the documents' log-probabilities, for an objective that judges */
} ct_sweep;

/* Queues the forward passes and, when training, the backward ones. Zeroes the totals first. The
 * stream must have been idle since the last call. */
ct_status ct_executor_run(ct_executor *executor, ct_comm *comm, const ct_step_data *data,
                          ct_sweep sweep);

#endif
