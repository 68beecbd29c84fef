/* The default head: logits, loss and gradients, for the scored rows alone and a block at a time. */
#ifndef CORE_STEP_SCORER_H
#define CORE_STEP_SCORER_H

#include "core/step/batches.h"

typedef struct ct_scorer {
    const ct_plan *plan;
    const ct_batches *batches;
    int64_t block_rows;
    void *logits, *statistics; /* for one block */
    void *gathered;            /* [token rows, hidden]: the scored rows, and then their gradients */
    float z;                   /* the objective's */
    double *squares;           /* for that: the step's total of the squared log-sum-exps */
} ct_scorer;

void ct_scorer_reserve(ct_scorer *scorer, ct_layout *layout, const ct_batches *batches);
ct_status ct_scorer_run(const ct_scorer *scorer, const ct_head *head);
/* The default loss, with what the objective adds to its rows. */
ct_status ct_scorer_loss(const ct_scorer *scorer, const ct_loss_args *args);

#endif
