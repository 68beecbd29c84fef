#include "core/state/table.h"

#include "core/plan/freezing.h"

#include <stdlib.h>

enum { OWNED_ALIGNMENT = 64 }; /* elements */

static void add(ct_state_table *state, ct_parameter *p, ct_state_kind kind, ct_dtype dtype) {
    CT_APPEND(state->entries, state->count,
              (ct_state_entry){.parameter = p, .kind = kind, .dtype = dtype});
}

static void add_saved(ct_state_table *state, ct_parameter *p, ct_state_kind kind, ct_state as) {
    add(state, p, kind, state->plan->state_dtype);
    state->entries[state->count - 1].saved = true;
    state->entries[state->count - 1].saved_as = as;
}

/* The one place that says what is kept for a parameter. */
static void list_parameter(ct_state_table *state, ct_parameter *p) {
    const ct_plan *plan = state->plan;
    if (ct_parameter_is_of_base(p)) {
        add(state, p, CT_STATE_WEIGHT, plan->dtype);
        state->entries[state->count - 1].of_base = true;
        return;
    }
    if (plan->dtype == plan->state_dtype) {
        add_saved(state, p, CT_STATE_WEIGHT, CT_WEIGHT);
    } else {
        add(state, p, CT_STATE_WEIGHT, plan->dtype);
        add_saved(state, p, CT_STATE_MASTER, CT_WEIGHT);
    }
    if (plan->training && !p->frozen)
        add(state, p, CT_STATE_GRADIENT, plan->state_dtype);
    for (int32_t i = 0; i < p->moments; i++)
        add_saved(state, p, CT_STATE_FIRST_MOMENT + i, CT_FIRST_MOMENT + i);
}

ct_state_table *ct_state_list(const ct_layout *layout) {
    const ct_plan *plan = &layout->plan;
    ct_state_table *state = ct_allocate(1, sizeof *state);
    state->layout = layout;
    state->plan = plan;
    state->starts = ct_allocate(plan->parameter_count + 1, sizeof *state->starts);
    for (int i = 0; i < plan->parameter_count; i++) {
        list_parameter(state, plan->parameters[i]);
        state->starts[i + 1] = state->count;
    }
    if (ct_plan_has_feature(plan, CT_FEATURE_FROZEN))
        state->view = ct_view_create(layout);
    return state;
}

ct_status ct_state_plan(const ct_spec *spec, int32_t rank, ct_state_table **planned) {
    ct_layout *layout;
    *planned = NULL;
    CT_TRY(ct_layout_plan(spec, rank, &layout));
    *planned = ct_state_list(layout);
    (*planned)->own_layout = layout;
    return CT_OK;
}

void ct_state_close(ct_state_table *state) {
    if (!state)
        return;
    ct_view_free(state->view);
    ct_layout_close(state->own_layout);
    free(state->entries);
    free(state->starts);
    free(state);
}

/* ---- Memory ---- */

/* Whether the rank holds the entry's whole box, and not just the range that it owns. */
static bool holds_box(const ct_plan *plan, const ct_state_entry *entry) {
    return (entry->kind == CT_STATE_WEIGHT && plan->resident_weights) ||
           (entry->kind == CT_STATE_GRADIENT && plan->resident_gradients);
}

/* Returns a local entry's offset in a block that is full up to `*end`, and moves that past it. */
static int64_t place(const ct_plan *plan, const ct_state_entry *entry, int64_t *end) {
    const ct_parameter *p = entry->parameter;
    int64_t size = ct_dtype_size(entry->dtype), start = *end;
    if (!holds_box(plan, entry)) {
        *end += ct_round_up(p->owned.count, OWNED_ALIGNMENT) * size;
        return start;
    }
    bool is_gradient = entry->kind == CT_STATE_GRADIENT;
    if (!p->joined || (is_gradient && plan->parameters[p->index - 1]->frozen))
        start = ct_round_up(start, CT_BOX_ALIGNMENT * size);
    *end = start + ct_parameter_extent(p) * size;
    return start;
}

static ct_memory memory_of(ct_state_kind kind) {
    if (kind == CT_STATE_WEIGHT)
        return CT_MEMORY_WEIGHTS;
    return kind == CT_STATE_GRADIENT ? CT_MEMORY_GRADIENTS : CT_MEMORY_OPTIMIZER;
}

void ct_state_reserve(ct_state_table *state, ct_arena *arena) {
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++)
        if (e->parameter->local)
            place(state->plan, e, &state->blocks[e->kind].bytes);
    for (ct_state_kind kind = 0; kind < CT_STATE_KINDS; kind++)
        ct_arena_reserve(arena, memory_of(kind), state->blocks[kind].bytes,
                         &state->blocks[kind].memory);
}

static void bind_entry(const ct_plan *plan, ct_state_entry *entry, char *memory) {
    ct_parameter *p = entry->parameter;
    void *box = holds_box(plan, entry) ? memory : NULL;
    entry->data = box ? ct_element(box, entry->dtype, p->owned.first) : memory;
    if (entry->kind == CT_STATE_WEIGHT) {
        p->weight = box;
        p->owned_weight = entry->data;
    } else if (entry->kind == CT_STATE_GRADIENT) {
        p->gradient = box;
        p->owned_gradient = entry->data;
    }
}

void ct_state_bind(ct_state_table *state) {
    int64_t ends[CT_STATE_KINDS] = {0};
    for (ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        if (!e->parameter->local)
            continue;
        int64_t offset = place(state->plan, e, &ends[e->kind]);
        bind_entry(state->plan, e, (char *)state->blocks[e->kind].memory + offset);
    }
}

/* ---- Finding entries ---- */

const ct_state_entry *ct_state_find(const ct_state_table *state, const ct_parameter *p,
                                    ct_state_kind kind) {
    for (int32_t i = state->starts[p->index]; i < state->starts[p->index + 1]; i++)
        if (state->entries[i].kind == kind)
            return &state->entries[i];
    return NULL;
}

const ct_state_entry *ct_state_find_saved(const ct_state_table *state, const ct_piece *piece) {
    const ct_parameter *p = ct_plan_find(state->plan, piece->name);
    if (!p)
        return NULL;
    for (int32_t i = state->starts[p->index]; i < state->starts[p->index + 1]; i++)
        if (state->entries[i].saved && state->entries[i].saved_as == piece->state)
            return &state->entries[i];
    return NULL;
}

ct_piece ct_entry_owned(const ct_state_entry *entry) {
    const ct_parameter *p = entry->parameter;
    return ct_piece_of(p, entry->saved_as, entry->dtype, p->local ? p->owned : (ct_range){0, 0});
}
