/* One layout that a search tries, and the INI that selects it. */
#ifndef CLI_PLAN_CANDIDATE_H
#define CLI_PLAN_CANDIDATE_H

#include "cli/run.h"

/* What a strategy has offered for one size of its axis. */
typedef struct offer {
    char *settings;
    ct_splits splits;
    const struct offer *leaner; /* or NULL */
    bool is_leaner;             /* than the one before it */
} offer;

typedef struct candidate_axis {
    const char *name; /* its strategy's too */
    int32_t ranks;
    const offer *offer; /* NULL if the axis is left out */
} candidate_axis;

typedef struct candidate {
    candidate_axis axes[CT_MAX_AXES]; /* one for each strategy that is asked */
    int axis_count;
    int micro_batch;
    ct_recompute recompute;
} candidate;

bool candidate_same_mesh(const candidate *a, const candidate *b);
bool candidate_same(const candidate *a, const candidate *b);

/* INI that, read after `base`'s files, replaces their layout with this. The caller frees it. */
char *candidate_ini(const candidate *c, const ct_spec *base);

/* `base` with that INI read after it. Close the spec even after a failure. */
ct_status candidate_open(const candidate *c, const ct_spec *base, ct_spec **spec);

#endif
