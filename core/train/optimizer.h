/* From gradients to new weights: the remaining sums, the norm, the rate, and AdamW. */
#ifndef CORE_OPTIMIZER_H
#define CORE_OPTIMIZER_H

#include "core/plan/rank.h"

/* Completes every owned gradient, and adds this rank's share of the squared norm to `*squares`. */
ct_status ct_gradients_finish(ct_rank *rank, double *squares);

/* The rate at `step`, from 1, in a run of `steps`. */
double ct_learning_rate(const ct_options *optimizer, int64_t step, int64_t steps);

/* Clips by the global norm, applies the `update`th AdamW update, and publishes the weights. */
ct_status ct_optimizer_update(ct_rank *rank, double norm, double rate, int64_t update);

/* Tells the store that the owned weights have changed. */
ct_status ct_weights_publish(ct_rank *rank);

#endif
