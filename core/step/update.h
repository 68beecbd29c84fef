/* From complete gradients to new weights. */
#ifndef CORE_STEP_UPDATE_H
#define CORE_STEP_UPDATE_H

#include "core/state/table.h"
#include "core/step/assembly.h"

/* Clips by the global norm, and has the optimizer make its `step`th update to the owned ranges. */
ct_status ct_update_weights(const ct_state_table *state, const ct_assembly *assembly, double norm,
                            double rate, int64_t step);

#endif
