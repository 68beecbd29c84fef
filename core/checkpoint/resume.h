/* Where a run's state comes from: a checkpoint to resume, weights, or the seed. */
#ifndef CORE_RESUME_H
#define CORE_RESUME_H

#include "core/checkpoint/state.h"

typedef struct ct_origin {
    ct_position position;
    char run[17];  /* the resumed run's name, or a new one */
    char *resumed; /* the checkpoint's URL, for the caller to free; or NULL */
    bool branched; /* from a checkpoint that the user named */
} ct_origin;

/* Collective. Fills and publishes the state. With `restarted_after` (seconds since 1970) above 0, a
 * checkpoint saved since then wins over `resume = never`. */
ct_status ct_state_restore(ct_rank *rank, ct_comm *comm, int64_t restarted_after,
                           ct_origin *origin);

/* The same from `model.weights` or the seed, whatever there is to resume. */
ct_status ct_state_begin(ct_rank *rank, ct_comm *comm);

/* The first line of `text` that `other` lacks, for the caller to free; or NULL. */
char *ct_first_other_line(const char *text, const char *other);

#endif
