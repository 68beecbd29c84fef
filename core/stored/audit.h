/* Reading a whole checkpoint to judge it: its checksums, and whether its duplicates agree. */
#ifndef CORE_STORED_AUDIT_H
#define CORE_STORED_AUDIT_H

#include "core/stored/checkpoint.h"

/* Reads every file against its checksums or, with no manifest, every piece. */
ct_status ct_checkpoint_verify(ct_checkpoint *checkpoint);

typedef struct ct_disagreement {
    int64_t repeats, differing; /* pieces */
    double largest;
    const ct_stored_piece *worst;
} ct_disagreement;
/* Compares each repeated piece with its first copy, which is the one that is read. */
ct_status ct_checkpoint_compare_repeats(ct_checkpoint *checkpoint, ct_disagreement *found);

#endif
