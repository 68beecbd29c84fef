/* An output belongs to one experiment, which is known by the weights that it started from. */
#ifndef CORE_RUN_EXPERIMENT_H
#define CORE_RUN_EXPERIMENT_H

#include "core/run/load.h"

/* Collective, after a checkpoint was loaded. Sets `origin->initial_weights`, and fails if the
 * configuration starts from others than the checkpoint's run did, unless the user named it. */
ct_status ct_experiment_check(const ct_state_table *state, ct_comm *comm, ct_origin *origin);

/* Whether `model.weights` is one of the output's own checkpoints, or its export. */
bool ct_weights_are_own(const ct_spec *spec);

#endif
