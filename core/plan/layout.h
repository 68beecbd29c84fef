/* One rank's layout: its plan, the model and the strategies that made it, and what they asked for.
 * Planning one gives only shapes and sizes, and is cheap enough to do for any other rank. */
#ifndef CORE_PLAN_LAYOUT_H
#define CORE_PLAN_LAYOUT_H

#include "core/plan/arena.h"
#include "core/plan/chain.h"
#include "core/plan/mesh.h"
#include "core/plan/parameters.h"

typedef struct ct_model {
    const ct_model_ops *ops;
    void *self;
} ct_model;

static inline const char *ct_model_config(ct_model model) { return model.ops->config(model.self); }
static inline const char *ct_model_identity(ct_model model) {
    return model.ops->identity(model.self);
}

/* All zeros unless the spec has one. */
typedef struct ct_adapter {
    const ct_adapter_ops *ops;
    void *self;
    bool opened;
} ct_adapter;

/* NULL with no adapter. */
static inline const char *ct_adapter_config(ct_adapter adapter) {
    return adapter.opened ? adapter.ops->config(adapter.self) : NULL;
}

/* All zeros unless the plan is for training. */
typedef struct ct_optimizer {
    const ct_optimizer_ops *ops;
    void *self;
    bool opened;
} ct_optimizer;

/* All zeros unless a strategy owns it. */
typedef struct ct_store {
    const ct_axis *owner;
    ct_store_ops ops;
    void *self;
} ct_store;

/* Likewise. */
typedef struct ct_schedule {
    const ct_axis *owner;
    ct_scheduler scheduler;
    void *self;
    ct_group *group;
} ct_schedule;

typedef struct ct_layout {
    ct_plan plan; /* first, so that a plan leads to its layout */
    const ct_spec *spec;
    ct_model model;
    ct_adapter adapter;
    ct_optimizer optimizer;
    ct_mesh mesh;
    ct_chain chain;
    ct_store store;
    ct_schedule schedule;
    ct_arena arena;
    ct_parameter_index by_name;
    ct_workload workload;
    int64_t batch_tokens; /* the most in a micro-batch, before ranks share its positions */
} ct_layout;

static inline ct_layout *ct_layout_of(const ct_plan *plan) { return (ct_layout *)plan; }

/* The model and the adapter declare themselves, the strategies edit the plan, and all reserve. The
 * spec must outlive the layout. */
ct_status ct_layout_plan(const ct_spec *spec, int32_t rank, ct_layout **planned);
void ct_layout_close(ct_layout *layout); /* takes NULL; its streams must be idle */

/* The ranks that have the same units as this one. */
ct_ranks ct_layout_stage(const ct_layout *layout);

/* For a rank that will compute: prepares the device, and starts the model and the strategies. */
ct_status ct_layout_start(ct_layout *layout);

/* For layout.c: runs the six phases. */
ct_status ct_layout_run_phases(ct_layout *layout);

#endif
