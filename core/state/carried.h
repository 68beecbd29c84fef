/* A run never loads the tensors of plan->carried, and its checkpoints lack them. An export finds
 * them in the weights that the run started from. */
#ifndef CORE_STATE_CARRIED_H
#define CORE_STATE_CARRIED_H

#include "core/plan/layout.h"
#include "core/stored/checkpoint.h"

bool ct_carried_are_in(const ct_plan *plan, const ct_checkpoint *checkpoint);
/* Looks in `url`, then in what its run started from, and so on. `named` is tried before those, and
 * either may be NULL. If the first of the runs started without them, it warns and leaves `*found`
 * NULL. */
ct_status ct_carried_find(const ct_layout *layout, const char *url, const char *named,
                          ct_checkpoint **found);

#endif
