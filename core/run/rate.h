/* The learning rate's schedule. */
#ifndef CORE_RUN_RATE_H
#define CORE_RUN_RATE_H

#include <ctrain/plugin.h>

/* The rate at `step`, from 1, in a run of `steps`. */
double ct_learning_rate(const ct_options *optimizer, int64_t step, int64_t steps);

/* The last step before the rate falls under wsd; 0 for any other schedule, or with no such step. */
int64_t ct_decay_start(const ct_options *optimizer, int64_t steps);

#endif
