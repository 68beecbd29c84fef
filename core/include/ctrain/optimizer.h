/* The optimizer vtable: from complete gradients to new weights.
 *
 * The core sums the gradients, finds their norm and the rate, keeps the moments (it allocates,
 * saves and loads them, under any layout), and publishes the weights. An optimizer queues kernels
 * on the elements that a rank owns, and never communicates. Where it needs a whole matrix, the core
 * assembles that on one rank. */
#ifndef CTRAIN_OPTIMIZER_H
#define CTRAIN_OPTIMIZER_H

#include <ctrain/plan.h>

CT_BEGIN_DECLARATIONS

/* The owned range of a parameter that trains: `count` elements of ct_update.dtype in each array,
 * on the device. Keep no pointer past the call, as the state need not stay on the device. */
typedef struct ct_owned {
    size_t size;
    const ct_parameter *parameter;
    int64_t count;
    void *master;                   /* the weights to update */
    void *rounded;                  /* NULL, or BF16 weights that must receive the new ones */
    void *gradient;                 /* not yet clipped; it may be overwritten */
    void *moments[CT_MOST_MOMENTS]; /* parameter->moments of them, which start as zeros */
    /* For stochastic rounding: the same on all ranks that own these elements, so that they stay
     * alike, and new in each step. Add 1 for each further array that is rounded. */
    uint64_t seed;
} ct_owned;

/* A step may come in several calls, each with some of the parameters. */
typedef struct ct_update {
    size_t size;
    ct_stream *stream;
    ct_dtype dtype; /* plan->state_dtype */
    const ct_owned *const *owned;
    int32_t count;
    double rate;
    double gradient_scale; /* multiplies every gradient, to clip it */
    int64_t step;          /* counts the updates, from 1 */
} ct_update;

/* One instance serves one plan. The core adds `plugin`, the rate and its schedule, `clip` and
 * `state` to its options. */
typedef struct ct_optimizer_ops {
    size_t size;
    ct_status (*open)(const ct_options *options, void **self);
    void (*close)(void *self);

    /* Before the strategies, and alike on all ranks. Sets `moments` for each parameter that is not
     * frozen, and perhaps `assembly_flops`. A checkpoint's moments resume only under a plugin of
     * the same name, which must ask for no more of them. */
    ct_status (*declare)(void *self, ct_plan *plan);
    /* Optional. The plan's shapes are final: reserve scratch, for any local parameter. */
    ct_status (*reserve)(void *self, ct_plan *plan);

    /* Updates the weights. For a parameter with `assembly_flops`, it leaves in `gradient` the
     * elements of the matrix to assemble, and the next two slots follow. */
    ct_status (*update)(void *self, const ct_update *update);
    /* Optional, with the next. Changes the whole matrix in place, on one of the ranks where the
     * parameter is local. It is contiguous, and of plan->dtype. */
    ct_status (*transform)(void *self, ct_stream *stream, const ct_parameter *parameter,
                           ct_matrix whole);
    /* For those parameters alone: `gradient` now has the owned elements of what `transform` left.
     */
    ct_status (*finish)(void *self, const ct_update *update);

    /* Nonzero if it calls ct_blend, so that a device without that is refused while planning. */
    int64_t uses_blend;
} ct_optimizer_ops;

CT_END_DECLARATIONS
#endif
