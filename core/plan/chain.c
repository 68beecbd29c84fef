#include "core/plan/chain.h"

#include <stdlib.h>
#include <string.h>

void ct_chain_start(ct_chain *chain) { *chain = (ct_chain){.outermost = &chain->innermost}; }

void ct_chain_wrap(ct_chain *chain, const ct_seam_ops *ops, void *self) {
    ct_seam *seam = ct_allocate(1, sizeof *seam);
    memcpy(&seam->ops, ops, ct_min((int64_t)ops->size, sizeof *ops));
    seam->self = self;
    seam->inner = chain->outermost;
    chain->outermost = seam;
}

void ct_chain_free(ct_chain *chain) {
    while (chain->outermost != &chain->innermost) {
        const ct_seam *seam = chain->outermost;
        chain->outermost = seam->inner;
        free((ct_seam *)seam);
    }
}

/* Calls the first wrapper that has the slot. */
#define SEAM(slot, type)                                              \
    ct_status ct_seam_##slot(const ct_seam *seam, const type *args) { \
        while (!seam->ops.slot)                                       \
            seam = seam->inner;                                       \
        return seam->ops.slot(seam->self, seam->inner, args);         \
    }

SEAM(embed, ct_embed_args)
SEAM(embed_backward, ct_embed_args)
SEAM(fan_out, ct_linear)
SEAM(fan_out_backward, ct_linear)
SEAM(fan_in, ct_linear)
SEAM(fan_in_backward, ct_linear)
SEAM(attend, ct_attend)
SEAM(attend_backward, ct_attend)
SEAM(head, ct_head)
SEAM(loss, ct_loss_args)
SEAM(experts, ct_experts_args)
SEAM(experts_backward, ct_experts_args)
SEAM(recur, ct_recur)
SEAM(recur_backward, ct_recur)

ct_status ct_chain_map_tokens(const ct_chain *chain, ct_batch *batch) {
    for (const ct_seam *seam = chain->outermost; seam; seam = seam->inner)
        if (seam->ops.map_tokens)
            CT_TRY(seam->ops.map_tokens(seam->self, batch));
    return CT_OK;
}

bool ct_chain_wraps_projections(const ct_chain *chain) {
    for (const ct_seam *seam = chain->outermost; seam != &chain->innermost; seam = seam->inner)
        if (seam->ops.fan_out || seam->ops.fan_out_backward || seam->ops.fan_in ||
            seam->ops.fan_in_backward)
            return true;
    return false;
}
