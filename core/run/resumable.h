/* Whether a checkpoint is of the same model, adapter and frozen parameters as a run. */
#ifndef CORE_RUN_RESUMABLE_H
#define CORE_RUN_RESUMABLE_H

#include "core/plan/layout.h"
#include "core/stored/checkpoint.h"

/* Fails on what stops a resume outright, as no older checkpoint would be what the user means. */
ct_status ct_check_resumable(const ct_layout *layout, const char *url, const ct_manifest *manifest);
/* The part of that which also applies to a checkpoint with no manifest. */
ct_status ct_check_same_optimizer(const ct_layout *layout, const ct_checkpoint *checkpoint);

#endif
