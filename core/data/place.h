/* The way back to a checkpoint's place in the data, when the data, the mix or the batch may have
 * changed. */
#ifndef CORE_DATA_PLACE_H
#define CORE_DATA_PLACE_H

#include "core/data/walk.h"

/* Sets a walk that has just been opened to go on from a checkpoint's `*cursor`, which it may
 * rescale, and says what has changed. `record` is NULL in a checkpoint of release 1 or of another
 * trainer, and `config`, the INI text that the checkpoint holds, is empty in the latter. */
ct_status ct_place_restore(ct_walk *walk, json_t *record, const char *config, int64_t *cursor);

#endif
