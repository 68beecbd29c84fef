#include "core/state/match.h"

#include <math.h>
#include <string.h>

static char *other_name(ct_model model, const char *name, int32_t index) {
    bool has_slot = CT_HAS(model.ops, other_name) && model.ops->other_name;
    return has_slot ? model.ops->other_name(model.self, name, index) : NULL;
}

/* Whether one number can round to each pair. Rounding moves it by 2^-8 of itself in bf16, and in
 * fp16 by 2^-11 of itself, or by 2^-25 if it is tiny. */
static bool round_alike(const float *first, const float *second, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float size = fmaxf(fabsf(first[i]), fabsf(second[i]));
        bool near = fabsf(first[i] - second[i]) <= size * (0x1p-8f + 0x1p-11f) + 0x1p-25f;
        if (!near || !isfinite(size))
            return false;
    }
    return true;
}

/* Compares in the coarser of the two types. Of bf16 and fp16, neither is always that. */
static ct_status hold_the_same(const ct_checkpoint *c, const ct_piece *a, const ct_piece *b,
                               bool *same) {
    *same = a->rows == b->rows && a->columns == b->columns;
    bool two_halves = a->dtype != b->dtype && ct_dtype_size(a->dtype) == ct_dtype_size(b->dtype);
    ct_dtype coarser = ct_dtype_size(a->dtype) <= ct_dtype_size(b->dtype) ? a->dtype : b->dtype;
    ct_piece whole = *a;
    whole.dtype = two_halves ? CT_F32 : coarser;
    whole.box = (ct_box){{0, a->rows}, {0, a->columns}};
    whole.range = (ct_range){0, ct_box_count(whole.box)};
    int64_t step = ct_min(whole.range.count, CT_BUFFER_ELEMENTS);
    CT_SCOPED void *first = ct_allocate(step, ct_dtype_size(whole.dtype));
    CT_SCOPED void *second = ct_allocate(step, ct_dtype_size(whole.dtype));
    for (int64_t done = 0; *same && done < whole.range.count; done += step) {
        ct_piece some = ct_subpiece(&whole, done, step);
        CT_TRY(ct_checkpoint_read(c, &some, first));
        some.name = b->name;
        CT_TRY(ct_checkpoint_read(c, &some, second));
        *same = two_halves ? round_alike(first, second, some.range.count)
                           : !memcmp(first, second, ct_piece_bytes(&some));
    }
    return CT_OK;
}

static ct_status check_copy(const ct_checkpoint *c, const ct_stored_tensor *loaded,
                            const ct_stored_tensor *copy) {
    const ct_piece *a = &loaded->pieces->piece, *b = &copy->pieces->piece;
    bool same;
    CT_TRY(hold_the_same(c, a, b, &same));
    if (same)
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "%s: \"%s\" differs from \"%s\", but the model has one parameter for both; if "
                   "it ties them, set tie_word_embeddings = false in [model]",
                   c->files.url, b->name, a->name);
}

/* Here and below, `used` has a place for each of the checkpoint's tensors. One rank is enough to
 * compare the copies. */
static ct_status resolve_name(const ct_layout *layout, ct_checkpoint *c, const char *name,
                              bool *used) {
    const ct_stored_tensor *loaded = ct_checkpoint_find(c, name, CT_WEIGHT);
    for (int32_t index = 0;; index++) {
        CT_SCOPED char *other = other_name(layout->model, name, index);
        if (!other)
            return CT_OK;
        const ct_stored_tensor *found = ct_checkpoint_find(c, other, CT_WEIGHT);
        if (!found)
            continue;
        used[found - c->tensors] = true;
        if (!loaded) {
            loaded = found;
            ct_checkpoint_alias(c, name, other);
        } else if (found != loaded && layout->plan.rank == 0) {
            CT_TRY(check_copy(c, loaded, found));
        }
    }
}

static ct_status refuse_shape(const ct_stored_tensor *tensor, const ct_parameter *p) {
    const ct_piece *have = &tensor->pieces->piece;
    return ct_fail(CT_INVALID, "%s: \"%s\" is %lld x %lld, and the model's is %lld x %lld",
                   tensor->pieces->file, p->name, (long long)have->rows, (long long)have->columns,
                   (long long)p->rows, (long long)p->columns);
}

static bool has_shape(const ct_stored_tensor *tensor, const ct_parameter *p) {
    return tensor->pieces->piece.rows == p->rows && tensor->pieces->piece.columns == p->columns;
}

static bool can_grow_into(const ct_stored_tensor *tensor, const ct_parameter *p) {
    const ct_piece *have = &tensor->pieces->piece;
    return p->row_role == CT_ROLE_VOCABULARY && have->rows < p->rows && have->columns == p->columns;
}

ct_status ct_refuse_absent(const char *url, const char *name, ct_state state) {
    return ct_fail(CT_INVALID, "%s lacks \"%s\" (%s), which the model needs", url, name,
                   ct_state_name(state));
}

static ct_status match_entries(const ct_state_table *state, const ct_checkpoint *c,
                               ct_contents contents, bool *used) {
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        if (!ct_entry_is_in(e, contents))
            continue;
        const ct_stored_tensor *tensor = ct_checkpoint_find(c, e->parameter->name, e->saved_as);
        if (!tensor)
            return ct_refuse_absent(c->files.url, ct_parameter_stored_name(e->parameter),
                                    e->saved_as);
        if (!has_shape(tensor, e->parameter))
            return refuse_shape(tensor, e->parameter);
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

ct_status ct_state_match(const ct_state_table *state, ct_checkpoint *checkpoint,
                         ct_contents *contents) {
    CT_TRY(ct_checkpoint_unstack(checkpoint, state->plan));
    CT_SCOPED bool *used = ct_allocate(checkpoint->tensor_count, sizeof *used);
    *contents = ct_checkpoint_has_optimizer(checkpoint) ? CT_WITH_OPTIMIZER : CT_WEIGHTS_ONLY;
    for (int32_t i = 0; i < state->plan->parameter_count; i++)
        CT_TRY(resolve_name(state->layout, checkpoint, state->plan->parameters[i]->name, used));
    /* A fault in the weights says the most, so they come first. */
    CT_TRY(match_entries(state, checkpoint, CT_WEIGHTS_ONLY, used));
    if (*contents == CT_WITH_OPTIMIZER)
        CT_TRY(match_entries(state, checkpoint, CT_WITH_OPTIMIZER, used));
    warn_of_leftovers(state->layout->model, checkpoint, used);
    return CT_OK;
}

static ct_status match_present(const ct_layout *layout, ct_checkpoint *c, bool *used) {
    for (int32_t i = 0; i < layout->plan.parameter_count; i++) {
        const ct_parameter *p = layout->plan.parameters[i];
        CT_TRY(resolve_name(layout, c, p->name, used));
        const ct_stored_tensor *tensor = ct_checkpoint_find(c, p->name, CT_WEIGHT);
        if (!tensor && p->added && c->adapter)
            return ct_refuse_absent(c->files.url, ct_parameter_stored_name(p), CT_WEIGHT);
        if (!tensor)
            continue;
        if (!has_shape(tensor, p) && !can_grow_into(tensor, p))
            return refuse_shape(tensor, p);
        used[tensor - c->tensors] = true;
    }
    return CT_OK;
}

/* An adapter that was applied only in part would be another one. */
static ct_status refuse_leftovers(const ct_checkpoint *c, const bool *used) {
    for (int64_t i = 0; i < c->tensor_count; i++)
        if (!used[i] && c->tensors[i].pieces->piece.state == CT_WEIGHT)
            return ct_fail(CT_INVALID, "%s has \"%.200s\", for which the model has no place",
                           c->files.url, c->tensors[i].pieces->piece.name);
    return CT_OK;
}

static ct_status refuse_adapted_carried(const ct_plan *plan, const ct_checkpoint *c) {
    for (int64_t i = 0; i < c->tensor_count && c->adapter; i++)
        if (ct_plan_carries(plan, c->tensors[i].pieces->piece.name))
            return ct_fail(CT_INVALID,
                           "%s adapts more than the text model, as with \"%.200s\"; merge it "
                           "with PEFT, and start from that model",
                           c->files.url, c->tensors[i].pieces->piece.name);
    return CT_OK;
}

ct_status ct_weights_match(const ct_layout *layout, ct_checkpoint *checkpoint) {
    CT_TRY(refuse_adapted_carried(&layout->plan, checkpoint));
    CT_TRY(ct_checkpoint_unstack(checkpoint, &layout->plan));
    CT_SCOPED bool *used = ct_allocate(checkpoint->tensor_count, sizeof *used);
    ct_status status = match_present(layout, checkpoint, used);
    if (status == CT_OK && checkpoint->adapter)
        status = refuse_leftovers(checkpoint, used);
    if (status == CT_INVALID && checkpoint->adapter)
        return ct_fail_in(status, "the adapter is for another base model, or other targets");
    if (status == CT_OK)
        warn_of_leftovers(layout->model, checkpoint, used);
    return status;
}
