/* A step's micro-batches as the model sees them: mapped to this rank's rows, and on the device. */
#ifndef CORE_STEP_BATCHES_H
#define CORE_STEP_BATCHES_H

#include "core/data/feed.h"

typedef struct ct_batches ct_batches;

ct_batches *ct_batches_reserve(ct_layout *layout);
ct_status ct_batches_start(ct_batches *batches);
void ct_batches_close(ct_batches *batches); /* takes NULL */

/* Makes `count` micro-batches; those past the data's are empty. The data must outlive their use. */
ct_status ct_batches_fill(ct_batches *batches, const ct_step_data *data, int32_t count);
const ct_batch *ct_batches_get(const ct_batches *batches, int32_t index);

#endif
