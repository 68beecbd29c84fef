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

/* The rows of a micro-batch that have a target, without the others. The arrays are on the device.
 */
typedef struct ct_scored_rows {
    const ct_batch *batch;
    int64_t count; /* padded to the plan's multiple; all the rows if there is no list */
    const int32_t *rows, *targets; /* [count]; negative in the padding */
    const int32_t *places;         /* [token rows]: each row's place in the list, or negative */

    /* Only if the objective judges samples. All are [count], in the list's order. */
    const int32_t *judged;   /* host: the row's document in the step's `judged`, or negative */
    float *losses, *weights; /* for the loss kernel to write, and to read */
    float *on_host;          /* room to copy either of those through */
} ct_scored_rows;

/* Says which micro-batch runs; and gives that one's list, or NULL before any has been filled. */
void ct_batches_select(ct_batches *batches, int32_t index);
const ct_scored_rows *ct_batches_scored(const ct_batches *batches);

#endif
