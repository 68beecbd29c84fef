/* One rank's part of a save, with host memory for its pieces. The memory is kept between saves. */
#ifndef CORE_SNAPSHOT_H
#define CORE_SNAPSHOT_H

#include "core/checkpoint/write.h"

/* Starts zeroed but for `rank` and `comm`. */
typedef struct ct_snapshot {
    ct_rank *rank;
    ct_comm *comm;
    ct_part part;
    void *memory;
    int64_t bytes, capacity;
} ct_snapshot;

/* Takes the memory for a whole copy of this rank's part now, so that the first save neither waits
 * for pages nor runs out. False if there is no room. */
bool ct_snapshot_reserve(ct_snapshot *snapshot, const ct_target *target);

/* Collective. Becomes the part of rank `index`, or with -1 of none, from the live state. A `whole`
 * copy outlasts the next update; otherwise only what other ranks hold is copied. */
ct_status ct_snapshot_take(ct_snapshot *snapshot, const ct_target *target, int32_t index,
                           bool whole);
/* Collective. The first rank's snapshot becomes the whole copy that rank `index` took. */
ct_status ct_snapshot_pass(ct_snapshot *snapshot, const ct_target *target, int32_t index);

void ct_snapshot_free(ct_snapshot *snapshot);

#endif
