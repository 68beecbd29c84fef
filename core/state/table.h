/* The state table: one entry for each tensor that is kept for a parameter. Reserving, loading,
 * saving and counting bytes all loop over it.
 *
 * It lists every parameter, local or not, so an entry has the same index on every rank. */
#ifndef CORE_STATE_TABLE_H
#define CORE_STATE_TABLE_H

#include "core/state/view.h"
#include "core/stored/pieces.h"

typedef enum ct_state_kind {
    CT_STATE_WEIGHT, /* what the model computes with */
    CT_STATE_GRADIENT,
    CT_STATE_MASTER, /* the weight in more bits, from which that one is rounded */
    CT_STATE_FIRST_MOMENT,
    CT_STATE_SECOND_MOMENT,
    CT_STATE_KINDS
} ct_state_kind;

typedef struct ct_state_entry {
    ct_parameter *parameter;
    ct_state_kind kind;
    ct_dtype dtype;
    bool saved;
    bool
        of_base; /* a frozen weight of the model: saves leave it out, and name where it came from */
    ct_state saved_as;
    void *data; /* the owned range, on the device; NULL unless it is local and allocated */
} ct_state_entry;

/* The device memory of one kind's entries. */
typedef struct ct_state_block {
    void *memory;
    int64_t bytes;
} ct_state_block;

typedef struct ct_state_table {
    const ct_layout *layout;
    const ct_plan *plan;     /* the layout's */
    ct_state_entry *entries; /* by parameter; the saved ones in the order of `saved_as` */
    int32_t count;
    int32_t *starts; /* parameter i has the entries from starts[i] up to starts[i + 1] */
    ct_state_block blocks[CT_STATE_KINDS];
    ct_view *view;         /* where saves leave parameters out: the plan without them */
    ct_layout *own_layout; /* from ct_state_plan */
} ct_state_table;

/* The layout must outlive the table. */
ct_state_table *ct_state_list(const ct_layout *layout);
/* The table of any rank, with a layout of its own: shapes only. */
ct_status ct_state_plan(const ct_spec *spec, int32_t rank, ct_state_table **planned);
void ct_state_close(ct_state_table *state); /* takes NULL */

void ct_state_reserve(ct_state_table *state, ct_arena *arena);
/* Once the arena is allocated: points the entries and their parameters at their memory. */
void ct_state_bind(ct_state_table *state);

/* Each is NULL if there is no such entry. */
const ct_state_entry *ct_state_find(const ct_state_table *state, const ct_parameter *p,
                                    ct_state_kind kind);
const ct_state_entry *ct_state_find_saved(const ct_state_table *state, const ct_piece *piece);

/* Whether this rank keeps a gradient for the parameter. */
static inline bool ct_state_trains(const ct_state_table *state, const ct_parameter *p) {
    return p->local && ct_state_find(state, p, CT_STATE_GRADIENT);
}

static inline bool ct_state_has_moments(const ct_state_table *state) {
    for (int32_t i = 0; i < state->plan->parameter_count; i++)
        if (state->plan->parameters[i]->moments)
            return true;
    return false;
}

/* The plan that a format sees. */
static inline const ct_plan *ct_state_saved_plan(const ct_state_table *state) {
    return state->view ? &state->view->layout.plan : state->plan;
}

/* What a checkpoint holds. CT_BASE_ONLY is the frozen weights that it leaves out. */
typedef enum ct_contents { CT_WEIGHTS_ONLY, CT_WITH_OPTIMIZER, CT_BASE_ONLY } ct_contents;

static inline bool ct_entry_is_in(const ct_state_entry *entry, ct_contents contents) {
    if (contents == CT_BASE_ONLY)
        return entry->of_base;
    return entry->saved && (contents == CT_WITH_OPTIMIZER || entry->saved_as == CT_WEIGHT);
}

/* The range that this rank owns; empty if the parameter is elsewhere. */
ct_piece ct_entry_owned(const ct_state_entry *entry);

#endif
