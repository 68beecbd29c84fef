/* Adapts a spec to the memory at hand: more recomputation while a rank does not fit,
 * and then whatever speed the spare memory buys. Neither changes the result beyond rounding. */
#ifndef CORE_RUN_FIT_H
#define CORE_RUN_FIT_H

#include "core/run/rank.h"

/* Each is true if it holds on any rank. */
typedef struct ct_fit {
    bool too_large;
    bool crowded;     /* past spec->spendable */
    bool scheduled;   /* a strategy owns the schedule, which may need many micro-batches */
    bool accumulates; /* a step has several micro-batches */
} ct_fit;

ct_fit ct_rank_fit(const ct_rank *rank, int64_t available);
/* The message for a rank that needs more than there is. */
ct_status ct_rank_too_large(const ct_rank *rank, int64_t available);
/* Plans each rank that may need the most memory, and returns the one that does. */
ct_status ct_rank_plan_largest(const ct_spec *spec, ct_rank **largest);

/* Plans the spec as it now is, in place of the last plan. */
typedef ct_status (*ct_replan)(void *context, ct_fit *fit);

/* Ends with the plan of the spec as it leaves it, which may still be too large. */
ct_status ct_spec_adapt(ct_spec *spec, ct_replan replan, void *context);

/* The same for the largest rank, on a device with `available` bytes. */
ct_status ct_spec_fit(ct_spec *spec, int64_t available, ct_rank **largest);

#endif
