/* Where a run's state comes from: a checkpoint to resume, weights, or the seed. */
#ifndef CORE_RUN_RESUME_H
#define CORE_RUN_RESUME_H

#include "core/run/load.h"
#include "core/run/rank.h"

/* Collective. Fills and publishes the state. With `restarted_after` (seconds since 1970) above 0, a
 * checkpoint saved since then wins over `resume = never`. Free the origin even after a failure. */
ct_status ct_rank_restore(ct_rank *rank, ct_comm *comm, int64_t restarted_after, ct_origin *origin);

/* The same from `model.weights` or the seed, whatever there is to resume. */
ct_status ct_rank_initialize(ct_rank *rank, ct_comm *comm);

#endif
