/* A run never loads the tensors of plan->carried, and its checkpoints lack them. An export finds
 * them in the weights that the run started from. */
#ifndef CORE_STATE_CARRIED_H
#define CORE_STATE_CARRIED_H

#include "core/stored/checkpoint.h"

/* Looks in `url`, then in what its run started from, and so on. `named` is tried before those, and
 * either may be NULL. `*found` stays NULL if the first of the runs started without them. */
ct_status ct_carried_find(const ct_plan *plan, const char *url, const char *named,
                          ct_checkpoint **found);

#endif
