/* Whole matrices for the optimizer, under any layout. Each is dealt to one of its holders, its
 * assembler. In a wave, a rank assembles at most one: it gathers the pieces of the gradient, has
 * the optimizer transform the whole, and returns each piece to every rank that owns it. */
#ifndef CORE_STEP_ASSEMBLY_H
#define CORE_STEP_ASSEMBLY_H

#include "core/step/dealing.h"

/* Starts zeroed. */
typedef struct ct_assembly {
    const ct_layout *layout;
    ct_group *group; /* all ranks; NULL if the optimizer asks for no whole matrix */
    void *whole;     /* the largest local matrix, as plan->dtype */
    void *staging;   /* the same as plan->state_dtype, for the pieces that other ranks own */
    ct_deal deal;
} ct_assembly;

void ct_assembly_reserve(ct_assembly *assembly, ct_layout *layout);
/* Collective. */
ct_status ct_assembly_start(ct_assembly *assembly, ct_comm *comm);
/* Replaces the owned gradients of the assembled parameters with their transforms. */
ct_status ct_assembly_run(const ct_assembly *assembly);
void ct_assembly_free(ct_assembly *assembly);

/* For `ctrain plan`: a step's work for a rank that assembles as much as any in its stage. */
typedef struct ct_assembly_cost {
    double flops, sent_bytes, waves;
} ct_assembly_cost;
ct_assembly_cost ct_assembly_estimate(const ct_layout *layout);

#endif
