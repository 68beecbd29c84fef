/* Merging a stored adapter into the model's weights as they are read. */
#ifndef CORE_STATE_MERGE_H
#define CORE_STATE_MERGE_H

#include "core/plan/spec.h"
#include "core/stored/checkpoint.h"

typedef struct ct_merger ct_merger;

/* Checks that the checkpoint's adapter fits the spec's model. Both must outlive the merger. Close
 * it even after a failure. */
ct_status ct_merger_open(const ct_spec *spec, ct_checkpoint *checkpoint, ct_merger **opened);
/* Merges into the weights as they are stored. By default, those that were packed in training are
 * first rounded as they were then. */
void ct_merger_keep_original(ct_merger *merger);
void ct_merger_close(ct_merger *merger); /* takes NULL */

/* A piece of one of the model's parameters, whose own values `unmerged` gives. */
ct_status ct_merger_read(const ct_merger *merger, ct_piece_reader unmerged, const ct_piece *piece,
                         void *to);

#endif
