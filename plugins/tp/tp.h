/* Tensor parallelism: each rank holds some heads, some of the MLP and some of the vocabulary. */
#ifndef TP_H
#define TP_H

#include "lib/routed/routed.h"

#include <ctrain/strategy.h>

typedef struct tensor_parallel {
    const ct_options *options;
    ct_axis *axis;
    const ct_plan *plan;
    bool sequence_parallel; /* between the seams, each rank keeps only its share of the rows */
    ct_group *group;
    ct_stream *side; /* for the collectives that a GEMM hides */

    /* Scratch, each [token rows, hidden]. */
    void *gathered; /* every rank's residual rows; only with sequence parallelism */
    void *partial;  /* this rank's term of a sum over the ranks */

    void *statistics; /* F32 [ranks, token rows]: each rank's log-sum-exp of its logits */

    routed_exchange routed; /* only with experts, of whose width each rank has a part */
} tensor_parallel;

/* Gives each parameter its box, and says where it is duplicated and where its gradient is partial.
 * CT_INVALID if the model does not split this many ways. */
ct_status tp_split(const tensor_parallel *tp, ct_plan *plan);

extern const ct_seam_ops tp_seams;

#endif
