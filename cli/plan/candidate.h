/* One layout of the shipped strategies that a search tries, and the INI that selects it. */
#ifndef CLI_PLAN_CANDIDATE_H
#define CLI_PLAN_CANDIDATE_H

#include "cli/run.h"

typedef struct candidate {
    int tp, cp, dp, pp;
    int zero;
    int shard_size; /* 0 for one group */
    const char *schedule;
    int chunks;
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
