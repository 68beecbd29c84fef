/* The plan: what one rank holds and does. It is a pure function of the configuration and the rank,
 * and needs no device, weights or data.
 *
 * The model declares the whole network. Strategies then edit the plan, phase by phase; with none,
 * it is right for one rank. Last, everyone reserves memory, which the core allocates once. The core
 * owns every struct here, and they may grow: keep pointers to them, never copies. */
#ifndef CTRAIN_PLAN_H
#define CTRAIN_PLAN_H

#include <ctrain/comm.h>

#include <string.h>

CT_BEGIN_DECLARATIONS

#define CT_MAX_AXES 8
#define CT_MOST_MOMENTS 2

/* One [parallel.NAME] section. */
typedef struct ct_axis {
    size_t size;
    const char *name;
    int32_t index;  /* in plan->axes; 0 is innermost */
    int32_t ranks;  /* the section's `size` */
    int32_t place;  /* this rank's coordinate */
    int32_t stride; /* world ranks from one coordinate to the next */

    /* For its strategy to set. */
    bool splits_tokens; /* set by ct_plan_split_tokens */
    bool uneven;        /* a rank other than the first may need the most memory */
    /* Estimates for `ctrain plan`: what this rank sends in a step, in how many transfers, and how
     * many of those bytes no computation hides. */
    double sent_bytes, transfers, exposed_bytes;

    bool splits_experts; /* since release 2: its ranks hold different ones */
} ct_axis;

/* The coordinates first, first + stride, ... on one axis. Frozen. */
typedef struct ct_slice {
    int32_t first, count, stride;
} ct_slice;

/* A set of ranks that includes this one: a slice of each axis. Every member must name the same set.
 * Frozen. */
typedef struct ct_ranks {
    ct_slice axes[CT_MAX_AXES];
} ct_ranks;

static inline ct_slice ct_axis_all(const ct_axis *axis) {
    ct_slice slice = {0, axis->ranks, 1};
    return slice;
}

static inline ct_slice ct_axis_self(const ct_axis *axis) {
    ct_slice slice = {axis->place, 1, 1};
    return slice;
}

/* What a parameter's rows or columns count. */
typedef enum ct_role {
    CT_ROLE_NONE = 0,
    CT_ROLE_HIDDEN = 1,
    CT_ROLE_HEADS = 2,    /* plan->head_size for each query head */
    CT_ROLE_KV_HEADS = 3, /* plan->head_size for each key or value head */
    CT_ROLE_FFN = 4,
    CT_ROLE_VOCABULARY = 5,
    CT_ROLE_EXPERTS = 6,      /* a router's rows */
    CT_ROLE_DELTA_KEYS = 7,   /* equally many for each of plan->delta's key heads */
    CT_ROLE_DELTA_VALUES = 8, /* and for each of its value heads */
    CT_ROLE_TAPS = 9,         /* a convolution's columns */
} ct_role;

/* What a parameter's gradient is summed from, which tells a strategy when it is a partial sum. */
typedef enum ct_source {
    CT_FROM_TOKEN_ROWS = 0,    /* inside the seams: projections, their biases, embeddings */
    CT_FROM_RESIDUAL_ROWS = 1, /* between the seams: the norms of the residual stream */
    CT_FROM_HEADS = 2,         /* every local head: the q and k norms */
    CT_FROM_LOCAL_WIDTH = 2,   /* the same, for the local part of any split width */
} ct_source;

/* How a frozen matrix is kept between its uses. */
typedef enum ct_packing { CT_NOT_PACKED = 0, CT_PACKED_NF4 = 1 } ct_packing;

/* The features that the core adds to a plan; see ct_plan_add_feature. */
#define CT_FEATURE_FROZEN "frozen parameters"
#define CT_FEATURE_ADAPTER "an adapter"
#define CT_FEATURE_PACKED "packed weights"
#define CT_FEATURE_EXPERTS "experts"
/* A strategy that splits positions must handle this one too, by wrapping `recur`. */
#define CT_FEATURE_DELTA "the gated delta rule"

/* Matrices that transformers may store as one tensor of [count, rows, columns], whose rows are
 * theirs end to end. */
typedef struct ct_stack {
    size_t size;
    const char *const *names; /* that it may have, up to a NULL */
    int64_t count, rows;
    bool required; /* transformers reads no other form, so it is written thus, by its first name */
    bool fused;    /* it is one layer's [rows, columns], as q, k and v may be; `count` is 1 */
} ct_stack;

typedef struct ct_parameter {
    size_t size;

    /* Declared by the model. */
    const char *name;      /* Hugging Face's */
    int32_t dimensions;    /* 1 or 2 */
    int64_t rows, columns; /* global; a vector has one column */
    ct_role row_role, column_role;
    ct_source source;
    bool joined;           /* lies right after the unit's previous parameter, for one GEMM */
    float mean, deviation; /* of its initial values */
    int64_t zero_row;      /* 1 + a row that starts as zeros, or 0 */

    /* Set by the core. */
    int32_t index; /* in plan->parameters */
    bool local;    /* a unit on this rank uses it; known after CT_PHASE_PLACEMENT */
    /* The first local unit that uses it, whose backward is the last to add to its gradient. */
    int32_t home;

    /* Edited by strategies. */
    ct_box box;          /* what this rank computes with; at first the whole */
    ct_range owned;      /* the elements of the box, row by row, that this rank updates; it becomes
                            the whole box just before CT_PHASE_STORAGE */
    ct_ranks duplicated; /* who owns these same elements; at first all ranks */
    ct_ranks partial;    /* over whom the core must still sum the owned gradient; at first no one */

    /* Device memory, once allocated. */
    void *weight;         /* the box, as plan->dtype */
    void *gradient;       /* the box, as plan->state_dtype */
    void *owned_weight;   /* the owned range, as plan->dtype; inside `weight` if that is resident */
    void *owned_gradient; /* likewise, as plan->state_dtype */

    /* Since release 2. They are settled before the first phase. */
    bool frozen;  /* it has no gradient, so those two pointers stay NULL */
    bool added;   /* by the adapter */
    bool adapted; /* the adapter's wrappers need both parts of its projection's backward pass */
    bool uniform; /* its initial values are uniform, with that mean and deviation; else normal */
    /* A packed weight is ct_parameter_extent elements of no meaning, and `owned` counts those. But
     * while its unit runs, `weight` is the box as usual. */
    ct_packing packing;

    /* Declared by the optimizer, in a plan for training; see optimizer.h. */
    int32_t moments; /* arrays of state beside the weights, up to CT_MOST_MOMENTS */
    /* Above 0: its update needs the whole matrix on one rank, for about this much arithmetic. */
    double assembly_flops;

    /* Declared by the model or the adapter. The parameters of a stack follow one another. */
    int32_t expert;        /* 1 + the expert whose matrix it is, or 0 */
    const ct_stack *stack; /* or NULL; the model's to keep */
    int64_t stack_row;     /* its first, of the stack's count * rows */
    /* For a strategy to set in CT_PHASE_PLACEMENT: other ranks hold it. It is then not `local`, and
     * leaves its unit's list. */
    bool absent;
    /* Declared by the model, where transformers' files have another name for it than its modules
     * do; or NULL. The core frees it. */
    char *stored_name;
} ct_parameter;

/* A router's or an expert's. Such a matrix goes through none of the projections' seams. */
static inline bool ct_parameter_in_mixture(const ct_parameter *parameter) {
    return parameter->expert || parameter->row_role == CT_ROLE_EXPERTS;
}

/* A matrix of a fan-out or a fan-in, or one that an adapter adds to those. */
static inline bool ct_parameter_is_projection(const ct_parameter *parameter) {
    return parameter->dimensions == 2 && parameter->row_role != CT_ROLE_VOCABULARY &&
           parameter->column_role != CT_ROLE_TAPS && !ct_parameter_in_mixture(parameter);
}

/* The name of the tensor that holds it in transformers' files. */
static inline const char *ct_parameter_stored_name(const ct_parameter *parameter) {
    if (parameter->stack && parameter->stack->required)
        return parameter->stack->names[0];
    return parameter->stored_name ? parameter->stored_name : parameter->name;
}

/* What the core keeps for a router, for the model to pass to ct_route and its backward. */
typedef struct ct_balancing {
    size_t size;
    double *totals;
    const float *loads;
    float balance;
    bool pinned;
} ct_balancing;

/* The embedding, a block, or the head with the loss. A run of them on one rank is a chunk. */
typedef struct ct_unit {
    size_t size;
    int32_t index;
    const char *name;
    ct_parameter **parameters; /* a tied parameter is in two units */
    int32_t parameter_count;
    double flops;        /* for one token's forward pass, over all ranks */
    bool defers_weights; /* its backward can be split; otherwise the input part does it all */

    int32_t chunk; /* its chunk on this rank, from 0, or -1 if it is elsewhere; at first 0 */

    /* Set by the model's `reserve`: memory for each micro-batch in flight. */
    int64_t saved_bytes;    /* from the forward pass to the end of the backward */
    int64_t backward_bytes; /* from the start of the backward to its end */

    /* Since release 2. Nothing trains in it or before it, so it has no backward pass. */
    bool skips_backward;
    bool routes;                   /* declared by the model: it has a router and experts */
    const ct_balancing *balancing; /* if so, while it runs */
    bool recurs; /* declared by the model: it has the gated delta rule in place of attention */
} ct_unit;

typedef enum ct_recompute {
    CT_RECOMPUTE_NONE = 0,
    CT_RECOMPUTE_SELECTIVE = 1, /* the model saves less */
    CT_RECOMPUTE_FULL = 2,      /* the core runs each unit's forward pass again */
} ct_recompute;

typedef enum ct_memory {
    CT_MEMORY_WEIGHTS = 0,
    CT_MEMORY_GRADIENTS = 1,
    CT_MEMORY_OPTIMIZER = 2,
    CT_MEMORY_ACTIVATIONS = 3,
    CT_MEMORY_SCRATCH = 4,
} ct_memory;

typedef struct ct_plan {
    size_t size;

    /* From the configuration. */
    int32_t rank, ranks;
    ct_axis **axes; /* only those of more than one rank, or whose strategy is `always` active */
    int32_t axis_count;
    ct_dtype dtype;       /* of weights and activations */
    ct_dtype state_dtype; /* of gradients, master weights and moments */
    bool fp8;             /* the fan-out and fan-in GEMMs quantise their operands */
    ct_recompute recompute;
    bool training;    /* false: forward only, with no gradients or optimizer */
    int64_t sequence; /* positions are below this */

    /* Declared by the model; global. */
    int64_t hidden, vocabulary;
    int32_t heads, kv_heads, head_size;
    ct_unit **units;
    int32_t unit_count;
    ct_parameter **parameters;
    int32_t parameter_count;

    /* CT_PHASE_PLACEMENT: strategies set unit->chunk, and then the core counts. */
    int32_t chunk_count;

    /* CT_PHASE_SAMPLES: a step's samples are dealt into parts, and this rank takes one. */
    int32_t sample_parts, sample_part;
    int32_t micro_batches; /* the most that a step can have; known after this phase */

    /* CT_PHASE_POSITIONS and CT_PHASE_WIDTH. A micro-batch has "token rows" inside the seams, and
     * token rows / residual_parts "residual rows" between them. */
    int64_t token_rows;     /* the most; rounded up to row_multiple after CT_PHASE_WIDTH */
    int64_t row_multiple;   /* raise it with ct_plan_require_rows */
    int32_t position_parts; /* how many ranks share one document */
    int32_t residual_parts;

    /* CT_PHASE_STORAGE. When false, the core allocates only the owned ranges, and the store sets
     * parameter->weight or ->gradient in `acquire`. */
    bool resident_weights, resident_gradients;

    /* CT_PHASE_SCHEDULE: the share of a step that the average rank waits, by simulation. */
    double idle_share;

    /* What the device should prepare for. The model fills it; a wrapper that passes other shapes
     * inward raises it in `reserve`, or for the delta rule sets it in the model's place. */
    ct_workload *workload;

    /* From `start` on. */
    ct_device *device;
    ct_stream *stream;

    /* From ct_plan_add_feature. */
    const char **features;
    int32_t feature_count;

    /* What the model is running now; otherwise NULL. */
    const ct_unit *running;

    /* Declared by a model with experts, for each unit that `routes`; otherwise 0. */
    int32_t experts, experts_per_token;
    double balance_coefficient;
    /* CT_PHASE_SAMPLES: how many ranks' token rows reach this rank's experts; at first 1. */
    int32_t routed_parts;
    /* CT_PHASE_WIDTH: which of the residual_parts of the token rows are this rank's. */
    int32_t residual_part;

    /* Declared by the model; global. */
    ct_delta_shape delta; /* for each unit that `recurs`; otherwise 0 */
    /* How the names begin, up to a NULL, of stored tensors that are no parameters but belong in an
     * export, such as a vision tower's; or NULL. */
    const char *const *carried;
} ct_plan;

/* Whether a stored tensor is among plan->carried. */
static inline bool ct_plan_carries(const ct_plan *plan, const char *name) {
    for (const char *const *start = plan->carried; start && *start; start++)
        if (!strncmp(name, *start, strlen(*start)))
            return true;
    return false;
}

/* ---- For the model's `declare` ---- */

ct_unit *ct_plan_add_unit(ct_plan *plan, const char *name);
/* Copies the fields up to `index`. One that a later version adds is set on the result. */
ct_parameter *ct_plan_add_parameter(ct_plan *plan, ct_unit *unit, const ct_parameter *declared);
void ct_plan_tie_parameter(ct_unit *unit, ct_parameter *parameter);
/* Names something in the model that a strategy could split wrongly without knowing of it. A
 * strategy that cuts a parameter or owns the store is then refused, unless it `handles` it. */
void ct_plan_add_feature(ct_plan *plan, const char *name);

/* ---- For strategies ---- */

ct_ranks ct_plan_self(const ct_plan *plan); /* this rank alone */
int32_t ct_ranks_count(const ct_ranks *ranks);
int32_t ct_ranks_index(const ct_plan *plan, const ct_ranks *ranks); /* this rank's, among them */

/* A group whose rank and size are known at once, and which is connected before `start`. The same
 * name and ranks give the same group, so use another name for another stream. */
ct_group *ct_plan_group(ct_plan *plan, const char *name, const ct_ranks *ranks);
ct_group *ct_plan_axis_group(ct_plan *plan, const ct_axis *axis);

/* Says that the axis's ranks see different tokens, which makes every gradient partial over it. */
void ct_plan_split_tokens(ct_plan *plan, ct_axis *axis);
/* Every micro-batch's token rows will be a multiple of this too. */
void ct_plan_require_rows(ct_plan *plan, int64_t multiple);

/* ---- For anyone's `reserve` ---- */

/* Before `start`, `*memory` will point at this many zeroed bytes on the device, aligned to 256. */
void ct_plan_reserve(ct_plan *plan, ct_memory kind, int64_t bytes, void **memory);

/* The parameter of that name, by an index; or NULL. For `reserve` and later, and for a save. */
const ct_parameter *ct_plan_find(const ct_plan *plan, const char *name);

/* The elements of plan->dtype that hold its weight on this rank: the box's, unless it is packed. */
int64_t ct_parameter_extent(const ct_parameter *parameter);

/* Lays out a unit's weights as the model needs them, in elements from an aligned start, and
 * returns their extent. `offsets` has one place for each, or is NULL. */
int64_t ct_unit_layout(const ct_unit *unit, int64_t *offsets);
/* The same for its gradients, where a frozen parameter takes no room. */
int64_t ct_unit_gradient_layout(const ct_unit *unit, int64_t *offsets);

/* The part of the owned range that this rank answers for, relative to the box. Over all ranks these
 * cover each element of the parameter once. */
ct_range ct_parameter_canonical(const ct_plan *plan, const ct_parameter *parameter);

CT_END_DECLARATIONS
#endif
