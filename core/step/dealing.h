/* Which rank assembles which matrix, and when. All ranks work out the same deal. */
#ifndef CORE_STEP_DEALING_H
#define CORE_STEP_DEALING_H

#include "core/plan/layout.h"

/* What one rank owns of a matrix. Two of these are the same elements, or have none in common. */
typedef struct ct_holding {
    int32_t parameter, rank;
    ct_box box;
    ct_range owned;
} ct_holding;

typedef struct ct_dealt_matrix {
    const ct_parameter *parameter;
    const ct_holding *holdings; /* duplicates lie together, by rank */
    int32_t holding_count;
    int32_t assembler, wave;
} ct_dealt_matrix;

typedef struct ct_deal {
    ct_holding *holdings;
    ct_dealt_matrix *matrices; /* by wave */
    int32_t count;
} ct_deal;

static inline bool ct_is_assembled_here(const ct_parameter *p) {
    return p->local && p->assembly_flops > 0;
}

/* Collective. Free the deal even after a failure. */
ct_status ct_deal_matrices(const ct_plan *plan, ct_comm *comm, ct_deal *deal);
void ct_deal_free(ct_deal *deal);

/* How many holdings, from the `first`, are the same elements. */
int32_t ct_count_duplicates(const ct_dealt_matrix *matrix, int32_t first);

#endif
