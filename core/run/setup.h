/* All that comes before a run's first step. */
#ifndef CORE_RUN_SETUP_H
#define CORE_RUN_SETUP_H

#include "core/run/trainer.h"

/* Collective. Plans, opens the data and the output, restores the state, and counts the steps. */
ct_status ct_trainer_set_up(ct_trainer *trainer);

#endif
