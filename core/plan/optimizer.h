/* A layout's optimizer: opening it, and what it declares for each parameter. */
#ifndef CORE_PLAN_OPTIMIZER_H
#define CORE_PLAN_OPTIMIZER_H

#include "core/plan/layout.h"

/* Once it is known what is frozen, and before the first phase. Only a plan for training has one. */
ct_status ct_layout_open_optimizer(ct_layout *layout);

#endif
