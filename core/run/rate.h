/* The learning rate's schedule. */
#ifndef CORE_RUN_RATE_H
#define CORE_RUN_RATE_H

#include <ctrain/plugin.h>

/* The rate at `step`, from 1, in a run of `steps`. */
double ct_learning_rate(const ct_options *optimizer, int64_t step, int64_t steps);

#endif
