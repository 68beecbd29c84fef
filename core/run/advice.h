/* Warnings about a run that is set up, and will not do quite what its settings suggest. */
#ifndef CORE_RUN_ADVICE_H
#define CORE_RUN_ADVICE_H

#include "core/run/trainer.h"

void ct_trainer_advise(const ct_trainer *trainer);

#endif
