/* A step's micro-batches as the model sees them: mapped to this rank's rows, and on the device. */
#ifndef CORE_BATCHES_H
#define CORE_BATCHES_H

#include "core/train/feed.h"

typedef struct ct_batches ct_batches;

ct_batches *ct_batches_reserve(ct_rank *rank);
ct_status ct_batches_start(ct_batches *batches);
void ct_batches_close(ct_batches *batches); /* takes NULL */

/* Makes `count` micro-batches; those past the load's are empty. The load must outlive their use. */
ct_status ct_batches_fill(ct_batches *batches, const ct_load *load, int32_t count);
const ct_batch *ct_batches_get(const ct_batches *batches, int32_t index);

#endif
