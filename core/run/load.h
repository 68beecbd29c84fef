/* Loading one checkpoint into the ranks' state. The weights still have to be published. */
#ifndef CORE_RUN_LOAD_H
#define CORE_RUN_LOAD_H

#include "core/state/fingerprint.h"
#include "core/state/table.h"
#include "core/stored/checkpoint.h"

/* Where a run's state came from. */
typedef struct ct_origin {
    ct_position position;
    char run[17];      /* the resumed run's name, or a new one */
    char saved_by[17]; /* the run that the checkpoint names; or empty */
    int64_t serial;    /* the checkpoint's */
    char *resumed;     /* its URL, or NULL */
    char *config;      /* the INI text that it holds, which may be empty; or NULL */
    json_t *progress;  /* as in its manifest, or NULL */
    json_t *base;      /* where the frozen weights are, as in a manifest; NULL if there are none */
    bool branched;     /* from a checkpoint that the user named */
    bool other_model;  /* it was saved with other values of what the model lets change */
    ct_weights_name initial_weights; /* that the experiment started from */
} ct_origin;

void ct_origin_free(ct_origin *origin);
/* Collective. Gives all ranks the first one's, but for `resumed` and `initial_weights`. */
ct_status ct_origin_broadcast(ct_origin *origin, ct_comm *comm);

/* Collective. What the configuration starts from, with a fresh optimizer. Gives the origin its
 * `initial_weights` and `base`. */
ct_status ct_load_start(const ct_state_table *state, ct_comm *comm, ct_origin *origin);
/* Collective. Reads that only to name it, with `url` in place of `model.weights`. */
ct_status ct_name_weights(const ct_state_table *state, ct_comm *comm, const char *url,
                          ct_weights_name *name);
/* Collective. The frozen weights that the checkpoint at `url` leaves out: from `moved` or, if that
 * is NULL, from where `*base` says. Checks them against that record, and brings it up to date. */
ct_status ct_load_base(const ct_state_table *state, ct_comm *comm, const char *url,
                       const char *moved, json_t **base);
/* Collective. All that the checkpoint holds. Fills the origin, unless that is NULL, on the first
 * rank at least. */
ct_status ct_load_to_resume(const ct_state_table *state, ct_comm *comm, const char *url,
                            ct_origin *origin);

#endif
