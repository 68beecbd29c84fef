/* The place in the data of a checkpoint with no record of it, as release 1 saved them. That had one
 * cursor, and knew the data only by the INI text `config`. */
#ifndef CORE_DATA_UNRECORDED_H
#define CORE_DATA_UNRECORDED_H

#include "core/data/walk.h"

/* The skips as the checkpoint's run had them. Free them even after a failure. */
ct_status ct_unrecorded_skips(const ct_walk *walk, const char *config, ct_skips *skips);
/* Sets the walk's order to go on from `cursor`. */
void ct_unrecorded_restore(ct_walk *walk, const char *config, int64_t cursor);

#endif
