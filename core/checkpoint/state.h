/* The ranks' live state, in and out of device memory as pieces. */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "core/checkpoint/checkpoint.h"
#include "core/plan/rank.h"

/* For reading only: the owned gradient, after ct_gradients_finish. */
#define CT_GRADIENT ((ct_state)3)

/* Initial weights, as a function of the seed, the name and the global index; moments are zero. The
 * supply's context is any rank of the model. */
ct_status ct_initial_fetch(void *context, const ct_piece *piece, void *to);

/* Sets this rank's first `states` states from the supply, zeroes the others, and rounds the weights
 * for compute. They still have to be published. */
ct_status ct_state_fill(ct_rank *rank, int states, ct_supply supply);
/* The same, collectively, when only the first rank has the supply. */
ct_status ct_state_scatter(ct_rank *rank, ct_comm *comm, int states, ct_supply supply);

const ct_parameter *ct_plan_find(const ct_plan *plan, const char *name); /* or NULL */

/* Whether the rank owns all of a piece; and a supply of such pieces, whose context is the rank. */
bool ct_state_owns(const ct_rank *rank, const ct_piece *piece);
ct_status ct_state_fetch(void *context, const ct_piece *piece, void *to);

/* Collective. Each rank fills memory[i], where that is not NULL, with pieces[i], whoever holds it.
 */
ct_status ct_state_collect(ct_rank *rank, ct_comm *comm, const ct_piece *pieces, int64_t count,
                           void *const *memory);

#endif
