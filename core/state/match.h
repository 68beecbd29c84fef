/* Whether a checkpoint holds what a state table lists. */
#ifndef CORE_STATE_MATCH_H
#define CORE_STATE_MATCH_H

#include "core/state/table.h"
#include "core/stored/checkpoint.h"

/* Checks that every weight is there in its shape and, if the checkpoint has optimizer state, every
 * other saved entry too. Warns of tensors that are left over. Afterwards, the checkpoint gives each
 * parameter under the model's name for it, whichever of its other names it is stored under. */
ct_status ct_state_match(const ct_state_table *state, ct_checkpoint *checkpoint,
                         ct_contents *contents);

#endif
