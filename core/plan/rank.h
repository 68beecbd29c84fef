/* One rank: its plan, and the model and strategies behind it. */
#ifndef CORE_RANK_H
#define CORE_RANK_H

#include "core/plan/spec.h"
#include "core/ports/comm.h"

enum { CT_BOX_ALIGNMENT = 128 }; /* in elements, of a unit's parameters laid end to end */

enum { CT_MEMORY_KINDS = CT_MEMORY_SCRATCH + 1, CT_ALIGNMENT = 256 };

typedef struct ct_strategy {
    ct_axis axis;
    const ct_plugin *plugin;
    const ct_strategy_ops *ops;
    void *self;
} ct_strategy;

struct ct_seam {
    ct_seam_ops ops;
    void *self;
    const ct_seam *inner;
};

/* What the core keeps for a parameter, on the device. */
typedef struct ct_holding {
    void *state[3];    /* by ct_state: the owned range, as plan.state_dtype */
    ct_group *partial; /* for the sum that no strategy claimed */
} ct_holding;

/* The weights of one FP8 GEMM: a parameter, and those that are joined to it. */
typedef struct ct_projection {
    const ct_parameter *first;
    int64_t rows, columns;
    void *copies; /* if the spec keeps FP8 weights: their scale, then both layouts */
    bool current; /* the copies are of the latest update */
} ct_projection;

/* The default seams' memory. */
typedef struct ct_defaults {
    void *logits, *statistics;
    int64_t block_rows;
    void *fp8_operands[3], *scales; /* FP8 copies of a GEMM's operands */
    ct_projection *projections;     /* in the order of their weights' addresses */
    int projection_count;
    bool keeps_fp8_weights;
} ct_defaults;

typedef struct ct_reservation {
    int64_t bytes;
    void **memory;
} ct_reservation;

typedef struct ct_executor ct_executor;

typedef struct ct_rank {
    ct_plan plan; /* first, so that a plan leads to its rank */
    const ct_spec *spec;
    const ct_model_ops *model;
    void *model_self;
    ct_strategy strategies[CT_MAX_AXES];
    ct_axis *axes[CT_MAX_AXES];
    ct_workload workload;
    int64_t batch_tokens; /* the most in a micro-batch, before ranks share its positions */

    ct_group **groups;
    int group_count;
    ct_seam *seams;
    int64_t attention_saved_bytes;
    ct_defaults defaults;
    const ct_axis *store_owner, *schedule_owner;
    ct_store_ops store;
    void *store_self;
    ct_scheduler scheduler;
    void *scheduler_self;
    ct_group *schedule_group;
    ct_executor *executor;

    ct_reservation *reservations;
    int reservation_count;
    int64_t bytes[CT_MEMORY_KINDS];
    void *memory, *weights, *gradients, *masters, *moments[2];
    int64_t gradient_bytes;
    ct_holding *holdings; /* one for each parameter */
} ct_rank;

static inline ct_rank *ct_rank_of(const ct_plan *plan) { return (ct_rank *)plan; }

/* Plans a rank. Nothing is allocated on a device. The spec must outlive it. */
ct_status ct_rank_plan(const ct_spec *spec, int32_t index, ct_rank **planned);
/* The same with a table of the caller's, unless a strategy owns the schedule. */
ct_status ct_rank_plan_scheduled(const ct_spec *spec, int32_t index, ct_scheduler scheduler,
                                 ct_rank **planned);
void ct_rank_close(ct_rank *rank); /* takes NULL; its streams must be idle */

/* Plans each rank that may need the most memory, and returns the one that does. */
ct_status ct_rank_plan_largest(const ct_spec *spec, ct_rank **largest);
int64_t ct_rank_bytes(const ct_rank *rank);
int64_t ct_plan_parameter_total(const ct_plan *plan);
double ct_plan_token_flops(const ct_plan *plan); /* forward and backward */

/* The caller has checked that the rank fits. */
ct_status ct_rank_allocate(ct_rank *rank, ct_device *device);
/* After its groups are connected: starts the model and the strategies. */
ct_status ct_rank_start(ct_rank *rank);
/* The message for a rank that needs more than there is. */
ct_status ct_rank_too_large(const ct_rank *rank, int64_t available);

/* ---- Steps of planning that live in other files ---- */

void ct_seams_install_defaults(ct_rank *rank);
void ct_seams_reserve(ct_rank *rank);
ct_status ct_seams_map_tokens(const ct_rank *rank, ct_batch *batch);
ct_status ct_linear_forward(void *self, const ct_seam *inner, const ct_linear *linear);
ct_status ct_linear_backward(void *self, const ct_seam *inner, const ct_linear *linear);
void ct_state_reserve(ct_rank *rank);

#endif
