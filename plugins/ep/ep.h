/* Expert parallelism: ranks take different samples, and hold different experts.
 *
 * Every rank's rows go to all the others. Each runs its own experts on the rows that chose them,
 * and the results are summed back to where the rows came from. So the transfers have the same size
 * whatever the routers choose, and the host never waits to learn it. */
#ifndef PLUGINS_EP_H
#define PLUGINS_EP_H

#include "lib/routed/routed.h"

#include <ctrain/strategy.h>

typedef struct expert_parallel {
    const ct_options *options;
    ct_axis *axis;
    const ct_plan *plan;
    routed_exchange exchange;

    /* Each has the plan's token rows, for a micro-batch that has fewer. */
    void *x, *d_y, *result; /* the last is y or d_x */
    void *choices, *shares, *d_shares;
    void *no_choices; /* all -1 */
} expert_parallel;

void ep_reserve_padding(expert_parallel *ep, ct_plan *plan);
ct_status ep_start(void *self, const ct_plan *plan);

extern const ct_seam_ops ep_seams;

#endif
