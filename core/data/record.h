/* The place in the data, as a checkpoint's manifest holds it. */
#ifndef CORE_DATA_RECORD_H
#define CORE_DATA_RECORD_H

#include "core/data/walk.h"

/* A new reference. */
json_t *ct_record_write(const ct_walk *walk, int64_t cursor);

typedef struct ct_recorded_source {
    json_t *record;
    const char *name, *fingerprint;
    json_int_t samples, quota, start, cursor, salt; /* a quota of 0: it had already left the mix */
    bool taken;                                     /* by one of today's sources */
} ct_recorded_source;

typedef struct ct_recorded_place {
    ct_order_kind kind;
    json_int_t anchor, epoch;
    ct_recorded_source *sources;
    int source_count, active_count;
    ct_skips skips;
} ct_recorded_place;

/* Of a checkpoint at `cursor`; false if the record is malformed. `place` starts zeroed, points into
 * the record, and is to be freed even then. */
bool ct_record_read(json_t *record, int64_t cursor, ct_recorded_place *place);
void ct_record_free(ct_recorded_place *place);

#endif
