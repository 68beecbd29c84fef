/* From complete gradients to new weights. */
#ifndef CORE_STEP_UPDATE_H
#define CORE_STEP_UPDATE_H

#include "core/state/table.h"

/* Clips by the global norm, and applies the `update`th AdamW update to the owned ranges. */
ct_status ct_update_weights(const ct_state_table *state, double norm, double rate, int64_t update);

#endif
