/* One rank's share of a save, with host memory for its pieces. The memory is kept between saves. */
#ifndef CORE_STATE_SNAPSHOT_H
#define CORE_STATE_SNAPSHOT_H

#include "core/state/write.h"

enum { CT_NO_RANK = -1 };

/* Starts zeroed but for `state` and `comm`. */
typedef struct ct_snapshot {
    const ct_state_table *state;
    ct_comm *comm;
    ct_rank_save share;
    void *memory;
    int64_t bytes, capacity;
} ct_snapshot;

/* Takes the memory for a whole copy of this rank's share now, so that the first save neither waits
 * for pages nor runs out. False if there is no room. */
bool ct_snapshot_reserve(ct_snapshot *snapshot, const ct_save_setup *setup);

/* Collective. Becomes the share of `rank`, which may be CT_NO_RANK, from the live state. A `whole`
 * copy outlasts the next update; otherwise only what other ranks hold is copied. */
ct_status ct_snapshot_take(ct_snapshot *snapshot, const ct_save_setup *setup, int32_t rank,
                           bool whole);
/* Collective. The first rank's snapshot becomes the whole copy that `rank` took. */
ct_status ct_snapshot_pass(ct_snapshot *snapshot, const ct_save_setup *setup, int32_t rank);

void ct_snapshot_free(ct_snapshot *snapshot);

#endif
