/* Which links an axis's traffic takes, and for how long. A host has consecutive ranks. */
#ifndef CLI_PLAN_LINKS_H
#define CLI_PLAN_LINKS_H

#include "core/run/rank.h"

/* In one step. */
typedef struct link_load {
    double seconds;         /* for all of the transfers */
    double exposed_seconds; /* for those that no computation hides */
    double network_bytes;   /* sent in transfers that span hosts */
} link_load;

link_load load_on_links(const ct_rank *rank, const ct_axis *axis, const ct_options *hardware);
/* For bytes that a rank sends to those with the same units, with nothing to hide them. */
link_load load_within_stage(const ct_rank *rank, double bytes, const ct_options *hardware);

#endif
