/* Files may hold several parameters as one tensor, such as all of a layer's experts. A format
 * reports its rows end to end. */
#include "core/stored/checkpoint.h"

#include <stdlib.h>

static const ct_stored_tensor *find_stack(const ct_checkpoint *c, const ct_stack *stack,
                                          ct_state state) {
    const ct_stored_tensor *found = NULL;
    for (const char *const *name = stack->names; *name && !found; name++)
        found = ct_checkpoint_find(c, *name, state);
    return found;
}

static ct_status check_stack(const ct_checkpoint *c, const ct_stored_tensor *tensor,
                             const ct_parameter *p) {
    const ct_stored_piece *stored = tensor->pieces;
    const ct_piece *piece = &stored->piece;
    if (piece->rows != p->stack->count * p->stack->rows || piece->columns != p->columns ||
        tensor->count != 1)
        return ct_fail(CT_INVALID,
                       "%s: \"%s\" has %lld rows of %lld, and the model's has %lld of %lld",
                       stored->file, piece->name, (long long)piece->rows, (long long)piece->columns,
                       (long long)p->stack->count * p->stack->rows, (long long)p->columns);
    if (ct_checkpoint_find(c, p->name, piece->state))
        return ct_fail(CT_INVALID, "%s has both \"%s\" and \"%s\", which holds that matrix too",
                       c->files.url, p->name, piece->name);
    return CT_OK;
}

static ct_stored_piece cut_from(const ct_stored_piece *stack, const ct_parameter *p) {
    ct_stored_piece part = *stack;
    part.piece.name = ct_format("%s", p->name);
    part.piece.rows = part.piece.box.rows.count = p->rows;
    part.piece.range.count = p->rows * p->columns;
    part.file = ct_format("%s", stack->file);
    part.skip = p->stack_row * p->columns;
    return part;
}

/* Appends the parts of stacks to `*pieces`, and marks those stacks in `is_cut`. */
static ct_status cut_stacks(const ct_checkpoint *c, const ct_plan *plan, bool *is_cut,
                            ct_stored_piece **pieces, int64_t *count) {
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        for (ct_state state = CT_WEIGHT; p->stack && state <= CT_SECOND_MOMENT; state++) {
            const ct_stored_tensor *tensor = find_stack(c, p->stack, state);
            if (!tensor)
                continue;
            CT_TRY(check_stack(c, tensor, p));
            is_cut[tensor->pieces - c->stored] = true;
            CT_APPEND(*pieces, *count, cut_from(tensor->pieces, p));
        }
    }
    return CT_OK;
}

ct_status ct_checkpoint_unstack(ct_checkpoint *c, const ct_plan *plan) {
    CT_SCOPED bool *is_cut = ct_allocate(c->stored_count, sizeof *is_cut);
    ct_stored_piece *pieces = NULL;
    int64_t count = 0;
    ct_status status = cut_stacks(c, plan, is_cut, &pieces, &count);
    if (!count)
        return status;
    for (int64_t i = 0; i < c->stored_count; i++) {
        if (!is_cut[i]) {
            CT_APPEND(pieces, count, c->stored[i]);
            continue;
        }
        free((char *)c->stored[i].piece.name);
        free(c->stored[i].file);
    }
    free(c->stored);
    c->stored = pieces;
    c->stored_count = count;
    return status == CT_OK ? ct_checkpoint_index(c) : status;
}
