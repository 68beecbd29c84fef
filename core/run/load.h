/* Loading one checkpoint into the ranks' state. The weights still have to be published. */
#ifndef CORE_RUN_LOAD_H
#define CORE_RUN_LOAD_H

#include "core/state/table.h"
#include "core/stored/manifest.h"

typedef struct ct_origin {
    ct_position position;
    char run[17];  /* the resumed run's name, or a new one */
    char *resumed; /* the checkpoint's URL, for the caller to free; or NULL */
    bool branched; /* from a checkpoint that the user named */
} ct_origin;

/* Fails on what stops a resume outright, as no older checkpoint would be what the user means. */
ct_status ct_check_resumable(const ct_layout *layout, const char *url, const ct_manifest *manifest);

/* Collective. The weights alone, with a fresh optimizer. */
ct_status ct_load_weights(const ct_state_table *state, ct_comm *comm, const char *url);
/* Collective. All that there is. Sets the origin's position and run, on the first rank at least. */
ct_status ct_load_to_resume(const ct_state_table *state, ct_comm *comm, const char *url,
                            ct_origin *origin);

#endif
