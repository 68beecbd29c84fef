#include "core/state/match.h"

/* `used` has a place for each of the checkpoint's tensors. */
static ct_status match_entries(const ct_state_table *state, const ct_checkpoint *c,
                               ct_contents contents, bool *used) {
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        if (!ct_entry_is_in(e, contents))
            continue;
        const ct_parameter *p = e->parameter;
        const ct_stored_tensor *tensor = ct_checkpoint_find(c, p->name, e->saved_as);
        if (!tensor)
            return ct_fail(CT_INVALID, "%s lacks \"%s\" (%s), which the model needs", c->files.url,
                           p->name, ct_state_name(e->saved_as));
        const ct_piece *have = &tensor->pieces->piece;
        if (have->rows != p->rows || have->columns != p->columns)
            return ct_fail(CT_INVALID, "%s: \"%s\" is %lld x %lld, and the model's is %lld x %lld",
                           tensor->pieces->file, p->name, (long long)have->rows,
                           (long long)have->columns, (long long)p->rows, (long long)p->columns);
        used[tensor - c->tensors] = true;
    }
    return CT_OK;
}

static void warn_of_leftovers(ct_model model, const ct_checkpoint *c, const bool *used) {
    const char *example = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < c->tensor_count; i++) {
        const ct_piece *piece = &c->tensors[i].pieces->piece;
        if (used[i] || piece->state != CT_WEIGHT)
            continue;
        if (model.ops->ignores && model.ops->ignores(model.self, piece->name))
            continue;
        if (!example)
            example = piece->name;
        count++;
    }
    if (example)
        ct_warn("%s has %lld tensors that the model does not use, such as \"%.200s\"", c->files.url,
                (long long)count, example);
}

ct_status ct_state_match(const ct_state_table *state, const ct_checkpoint *checkpoint,
                         ct_contents *contents) {
    CT_SCOPED bool *used = ct_allocate(checkpoint->tensor_count, sizeof *used);
    *contents = ct_checkpoint_has_optimizer(checkpoint) ? CT_WITH_OPTIMIZER : CT_WEIGHTS_ONLY;
    /* A fault in the weights says the most, so they come first. */
    CT_TRY(match_entries(state, checkpoint, CT_WEIGHTS_ONLY, used));
    if (*contents == CT_WITH_OPTIMIZER)
        CT_TRY(match_entries(state, checkpoint, CT_WITH_OPTIMIZER, used));
    warn_of_leftovers(state->layout->model, checkpoint, used);
    return CT_OK;
}
