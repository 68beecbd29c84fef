/* The chain of wrappers around the seams. */
#ifndef CORE_PLAN_CHAIN_H
#define CORE_PLAN_CHAIN_H

#include <ctrain/seams.h>

struct ct_seam {
    ct_seam_ops ops;
    void *self;
    const ct_seam *inner;
};

typedef struct ct_chain {
    const ct_seam *outermost;
    ct_seam innermost; /* the defaults, which only a rank that will compute fills in */
    int64_t attention_saved_bytes;
} ct_chain;

void ct_chain_start(ct_chain *chain);
void ct_chain_wrap(ct_chain *chain, const ct_seam_ops *ops, void *self);
/* Calls every wrapper's `map_tokens`. */
ct_status ct_chain_map_tokens(const ct_chain *chain, ct_batch *batch);
/* Whether any wrapper has a slot for the fan-outs or the fan-ins. */
bool ct_chain_wraps_projections(const ct_chain *chain);
void ct_chain_free(ct_chain *chain);

#endif
