/* The strategy vtable: one axis of the mesh. A strategy edits the plan, wraps seams (seams.h), and
 * may own the parameter store or the schedule. It knows neither the model nor other strategies. */
#ifndef CTRAIN_STRATEGY_H
#define CTRAIN_STRATEGY_H

#include <ctrain/schedule.h>
#include <ctrain/seams.h>

CT_BEGIN_DECLARATIONS

/* Each phase visits every strategy, in mesh order. plan.h says which fields belong to which. */
typedef enum ct_phase {
    CT_PHASE_PLACEMENT = 1, /* which units are here */
    CT_PHASE_SAMPLES = 2,   /* which samples */
    CT_PHASE_POSITIONS = 3, /* which positions of them */
    CT_PHASE_WIDTH = 4,     /* which box of each parameter */
    CT_PHASE_STORAGE = 5,   /* which elements of the box this rank updates */
    CT_PHASE_SCHEDULE = 6,  /* in what order */
} ct_phase;

/* ---- For `ctrain plan --search`, which asks the strategies in the order of their distances ----
 */

typedef struct ct_search {
    size_t size;
    const ct_plan *plan;           /* of one plain rank */
    int32_t all_ranks, host_ranks; /* in the job, and on one host */
    int32_t ranks;                 /* what the axis would have */
    int32_t inner_ranks;           /* the nearer axes, together */
    int32_t inner_token_parts;     /* likewise, those of them that split tokens */
} ct_search;

typedef enum ct_splits {
    CT_SPLITS_MODEL = 0,
    CT_SPLITS_POSITIONS = 1,
    CT_SPLITS_SAMPLES = 2
} ct_splits;

typedef struct ct_candidate {
    size_t size;
    const char *settings; /* keys of its section, as in "zero=1 shard_size=4"; or NULL */
    ct_splits splits;
    /* It is the previous candidate with less memory and more traffic, so it is tried only where
     * that one is short of memory or among the best. */
    bool leaner;
} ct_candidate;

typedef void (*ct_candidate_sink)(void *context, const ct_candidate *candidate); /* copies it */

/* One instance serves one plan. The core adds `size` and `plugin` to its options. */
typedef struct ct_strategy_ops {
    size_t size;
    /* How far apart its ranks can bear to be; the least is innermost in the mesh. At 10 or less,
     * spanning hosts gets a warning. The shipped ones have 10, 20, 25, 30 and 40. */
    int64_t distance;
    /* Nonzero to take part even with one rank. Otherwise such an axis is opened, so that its
     * options are checked, and nothing more. */
    int64_t always;

    /* The axis outlives the instance, and is complete from the first `edit` on. */
    ct_status (*open)(const ct_options *options, ct_axis *axis, void **self);
    void (*close)(void *self);
    /* A layout that does not fit is CT_INVALID on every rank, with a size that would. Ignore phases
     * that you do not know. */
    ct_status (*edit)(void *self, ct_plan *plan, ct_phase phase);
    /* Optional. The plan's shapes are final: reserve memory, and estimate the axis's traffic. */
    ct_status (*reserve)(void *self, ct_plan *plan);
    /* Optional. Memory and groups exist; create streams and events. */
    ct_status (*start)(void *self, const ct_plan *plan);
    /* Optional. Lines for `ctrain plan`, which the caller frees. */
    char *(*describe)(void *self, const ct_plan *plan);

    /* Optional. The features that it knows how to split, up to a NULL; see ct_plan_add_feature. */
    const char *const *handles;
    /* Optional. Offers each way worth trying to use that many ranks; it may still be refused when
     * it is planned. With one rank and no offer, the layout leaves the axis out. */
    void (*candidates)(const ct_search *search, ct_candidate_sink offer, void *context);
    /* Optional. Its keys that belong to one layout, up to a NULL, which a search resets. */
    const char *const *layout_keys;
} ct_strategy_ops;

/* ---- The parameter store: where weights and gradients are when a unit needs them. ---- */

typedef enum ct_needs { CT_NEEDS_WEIGHTS = 1, CT_NEEDS_GRADIENTS = 2 } ct_needs;

/* Every slot is optional; resident buffers need none. For each unit of each action, the executor
 * calls: acquire, prefetch for the next use if there is one, the model, release, and after
 * CT_NEEDS_GRADIENTS gradient_ready. Only one unit is acquired at a time, and one that
 * `skips_backward` only for its weights. The core zeroes the gradients that it allocated before
 * each step. */
typedef struct ct_store_ops {
    size_t size;
    /* The very next `acquire` will have these arguments. */
    ct_status (*prefetch)(void *self, const ct_unit *unit, unsigned needs);
    /* Makes ->weight, or ->gradient to add to, valid on plan->stream for the unit's parameters,
     * laid out as ct_unit_layout and ct_unit_gradient_layout say. */
    ct_status (*acquire)(void *self, const ct_unit *unit, unsigned needs);
    ct_status (*release)(void *self, const ct_unit *unit, unsigned needs);
    /* The unit has added to its gradients. With `last`, it will not again in this step, which makes
     * the parameters whose `home` it is complete. */
    ct_status (*gradient_ready)(void *self, const ct_unit *unit, bool last);
    /* Makes ->owned_gradient valid on plan->stream, summed over all that the store took out of
     * ->partial. The core then sums over the rest. */
    ct_status (*finish)(void *self);
    /* ->owned_weight has changed on plan->stream, after an update or a load. */
    ct_status (*publish)(void *self);
} ct_store_ops;

/* In CT_PHASE_STORAGE. Fails if another axis has the store. `ops` is copied. */
ct_status ct_plan_own_store(ct_plan *plan, const ct_axis *axis, const ct_store_ops *ops,
                            void *self);

/* ---- The scheduler: the table that a step runs. ---- */

typedef struct ct_table {
    size_t size;
    bool training; /* false: forward actions only */
    /* What the step needs, at most plan->micro_batches. Memory is planned on the table for that
     * most, so a scheduler whose table for fewer would hold more at once raises this instead, alike
     * on all ranks; the extra micro-batches are empty. */
    int32_t micro_batches;
    /* For the scheduler to set; valid until its next call. */
    const ct_action *actions;
    int32_t action_count;
} ct_table;

typedef ct_status (*ct_scheduler)(void *self, ct_table *table);

/* In CT_PHASE_SCHEDULE. Transfers use `group`. Fails if another axis has the schedule. */
ct_status ct_plan_own_schedule(ct_plan *plan, const ct_axis *axis, ct_scheduler scheduler,
                               void *self, ct_group *group);

CT_END_DECLARATIONS
#endif
