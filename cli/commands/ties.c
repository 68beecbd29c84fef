#include "cli/commands/ties.h"

#include <math.h>
#include <stdio.h>

/* The share of the choices that rounding may move. In a small batch it may move ALWAYS_ALLOWED. */
static double allowed_share(const ct_spec *spec) { return spec->dtype == CT_F32 ? 1e-3 : 0.1; }
enum { ALWAYS_ALLOWED = 3 };

/* A lower bound, since two choices that trade places leave the counts as they were. */
static double moved_choices(const ct_balance *a, const ct_balance *b, int64_t positions) {
    double sum = 0;
    for (int32_t router = 0; router < a->routers; router++)
        for (int32_t e = 0; e < a->plan->experts; e++)
            sum += fabs(ct_balance_share(a, router, e) - ct_balance_share(b, router, e));
    return round(sum * (double)positions / 2);
}

ct_status cli_find_flips(const ct_job *layout, const ct_job *plain, int64_t positions,
                         bool *flipped) {
    const ct_balance *balance = &layout->rank->balance;
    double moved = moved_choices(balance, &plain->rank->balance, positions);
    double choices = (double)(positions * balance->routers * balance->plan->experts_per_token);
    *flipped = moved > 0;
    if (!*flipped)
        return CT_OK;
    if (balance->pinned || moved > fmax(ALWAYS_ALLOWED, allowed_share(layout->spec) * choices))
        return ct_fail(CT_FAILED,
                       "the layout and one plain rank differ in %.0f of %.0f choices of an expert, "
                       "which is more than near ties explain",
                       moved, choices);
    printf("%.0f of %.0f choices of an expert differ, as rounding makes them at a near tie.\n"
           "So from here on, both sides choose by the token alone.\n\n",
           moved, choices);
    return CT_OK;
}
