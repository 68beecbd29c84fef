/* Loading one checkpoint into the ranks' state. The weights still have to be published. */
#ifndef CORE_RUN_LOAD_H
#define CORE_RUN_LOAD_H

#include "core/state/fingerprint.h"
#include "core/stored/manifest.h"

/* Where a run's state came from. */
typedef struct ct_origin {
    ct_position position;
    char run[17];      /* the resumed run's name, or a new one */
    char saved_by[17]; /* the run that the checkpoint names; or empty */
    int64_t serial;    /* the checkpoint's */
    char *resumed;     /* its URL, or NULL */
    char *config;      /* the INI text that it holds, which may be empty; or NULL */
    json_t *progress;  /* as in its manifest, or NULL */
    bool branched;     /* from a checkpoint that the user named */
    bool other_model;  /* it was saved with other values of what the model lets change */
    ct_weights_name initial_weights; /* that the experiment started from */
} ct_origin;

void ct_origin_free(ct_origin *origin);
/* Collective. Gives all ranks the first one's, but for `resumed` and `initial_weights`. */
ct_status ct_origin_broadcast(ct_origin *origin, ct_comm *comm);

/* Fails on what stops a resume outright, as no older checkpoint would be what the user means. */
ct_status ct_check_resumable(const ct_layout *layout, const char *url, const ct_manifest *manifest);

/* Collective. The weights alone, with a fresh optimizer. `name` may be NULL. */
ct_status ct_load_weights(const ct_state_table *state, ct_comm *comm, const char *url,
                          ct_weights_name *name);
/* Collective. Reads them only to name them. */
ct_status ct_name_weights(const ct_state_table *state, ct_comm *comm, const char *url,
                          ct_weights_name *name);
/* Collective. All that there is. Fills the origin, on the first rank at least. */
ct_status ct_load_to_resume(const ct_state_table *state, ct_comm *comm, const char *url,
                            ct_origin *origin);

#endif
