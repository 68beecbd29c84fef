/* For an objective that judges samples: from a micro-batch's row losses to its documents'
 * log-probabilities, and from the objective's slopes to a weight for each row's gradient.
 *
 * A token is scored on exactly one rank, so a sum over the ranks that have the head gives them all
 * every document, under any layout. Only the head runs twice: once for that, and then backward. */
#ifndef CORE_STEP_JUDGE_H
#define CORE_STEP_JUDGE_H

#include "core/step/batches.h"
#include "core/step/scores.h"

/* Starts zeroed. */
typedef struct ct_judge {
    const ct_layout *layout;
    const ct_objective *objective;
    ct_group *group;      /* the ranks that have the head; NULL on any other */
    ct_scores references; /* of every document that a step will have, if the objective asks */
    void *device_sums;
    double *sums; /* host: one micro-batch's, for each of the step's documents */

    /* The step being run. */
    const ct_step_data *data;
    bool only_scores;
    double *log_probabilities, *slopes; /* for each of its documents */
    double *mean_scored;                /* for each of a sample's */
    /* The loss and then the metrics, summed over the samples. Zeros unless the rank leads. */
    double totals[1 + CT_MOST_OBJECTIVE_METRICS];
} ct_judge;

/* Refuses a device that the objective needs more of. */
ct_status ct_judge_reserve(ct_judge *judge, ct_layout *layout);
ct_status ct_judge_start(ct_judge *judge);
void ct_judge_free(ct_judge *judge);

/* Whether this is the one rank that answers for the results. */
static inline bool ct_judge_leads(const ct_judge *judge) {
    return judge->group && judge->group->rank == 0;
}

/* With `only_scores`, the step finds the log-probabilities and the objective is not asked. */
void ct_judge_begin(ct_judge *judge, const ct_step_data *data, bool only_scores);
/* Collective over the group, once the head has written the rows' losses. It waits for them. */
ct_status ct_judge_micro_batch(ct_judge *judge, int32_t micro_batch, const ct_scored_rows *rows);

#endif
