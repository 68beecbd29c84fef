/* Context parallelism: the ranks share each document's positions, and attend around a ring. For
 * the delta rule, they trade their positions for heads. */
#ifndef CP_H
#define CP_H

#include <ctrain/strategy.h>

typedef struct context_parallel {
    const ct_options *options;
    ct_axis *axis;
    const ct_plan *plan;
    ct_group *group;
    ct_stream *side; /* for the ring's transfers */

    /* Scratch. A "block" is one rank's keys beside its values: [token rows, 2 * key width]. */
    void *merged;    /* F32 [token rows, query width]: the output, or the queries' gradient */
    void *blocks[2]; /* the one in use, and the one that is arriving */
    /* Blocks' gradients, in F32; only in training. */
    void *d_blocks[2]; /* the one in use, and the one that is leaving */
    void *d_arriving;  /* what the ranks before this one found for a block */
    void *d_own;       /* what this rank finds for its own */

    /* Scratch for the delta rule; trade.c has the shapes. */
    void *by_owner, *by_sender, *in_order, *results;
    void *orders;
    const ct_batch *ordered; /* the batch that `orders` is for, or NULL */
} context_parallel;

ct_status ring_attend(void *self, const ct_seam *inner, const ct_attend *attend);
ct_status ring_attend_backward(void *self, const ct_seam *inner, const ct_attend *attend);

void trade_reserve(context_parallel *cp, ct_plan *plan);
ct_status trade_recur(void *self, const ct_seam *inner, const ct_recur *recur);
ct_status trade_recur_backward(void *self, const ct_seam *inner, const ct_recur *recur);

#endif
