#include "core/step/fp8.h"

#include "core/plan/freezing.h"

#include <stdlib.h>

enum { SCALE_BYTES = CT_ALIGNMENT }; /* so that what follows a scale is aligned too */

/* Lists the local projections. The head, routers, experts and an adapter's matrices are not. */
static void find_projections(ct_fp8 *fp8) {
    const ct_plan *plan = fp8->plan;
    for (int i = 0, next; i < plan->parameter_count; i = next) {
        const ct_parameter *first = plan->parameters[i];
        ct_projection found = {first, first->box.rows.count, first->box.columns.count};
        for (next = i + 1; next < plan->parameter_count && plan->parameters[next]->joined; next++)
            found.rows += plan->parameters[next]->box.rows.count;
        if (first->local && !first->added && ct_parameter_is_projection(first))
            CT_APPEND(fp8->projections, fp8->projection_count, found);
    }
}

void ct_fp8_reserve(ct_fp8 *fp8, ct_plan *plan, bool keep_weights) {
    *fp8 = (ct_fp8){.plan = plan};
    if (!plan->fp8)
        return;
    find_projections(fp8);
    /* Whole copies would undo the saving of a store that holds only a part of the weights, or of
     * packing them. */
    fp8->keeps_weights =
        keep_weights && plan->resident_weights && !ct_plan_has_feature(plan, CT_FEATURE_PACKED);
    int64_t widest = 0, largest = 0, forms = plan->training ? 2 : 1;
    for (int i = 0; i < fp8->projection_count; i++) {
        ct_projection *p = &fp8->projections[i];
        widest = ct_max(widest, ct_max(p->rows, p->columns));
        largest = ct_max(largest, p->rows * p->columns);
        if (fp8->keeps_weights && ct_fits_fp8(plan, 0, p->rows, p->columns))
            ct_plan_reserve(plan, CT_MEMORY_WEIGHTS, SCALE_BYTES + forms * p->rows * p->columns,
                            &p->copies);
    }
    int64_t activations = plan->token_rows * widest;
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, activations, &fp8->left_plain);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, activations, &fp8->left_transposed);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, ct_max(activations, largest), &fp8->right);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, 2 * SCALE_BYTES, &fp8->scales);
}

void ct_fp8_free(ct_fp8 *fp8) { free(fp8->projections); }

void ct_fp8_forget_weights(ct_fp8 *fp8) {
    for (int i = 0; i < fp8->projection_count; i++)
        fp8->projections[i].current = false;
}

static ct_fp8_operand place(ct_matrix x, const void *plain, const void *transposed,
                            const void *scale) {
    return (ct_fp8_operand){.plain = ct_matrix_of(plain, x.rows, x.columns, CT_E4M3),
                            .transposed = ct_matrix_of(transposed, x.columns, x.rows, CT_E4M3),
                            .scale = (float *)scale};
}

ct_fp8_operand ct_fp8_left(const ct_fp8 *fp8, ct_matrix x, ct_fp8_forms forms) {
    return place(x, forms & CT_PLAIN ? fp8->left_plain : NULL,
                 forms & CT_TRANSPOSED ? fp8->left_transposed : NULL, fp8->scales);
}

ct_fp8_operand ct_fp8_right(const ct_fp8 *fp8, ct_matrix x, ct_fp8_forms form) {
    void *room = fp8->right;
    return place(x, form == CT_PLAIN ? room : NULL, form == CT_TRANSPOSED ? room : NULL,
                 (char *)fp8->scales + SCALE_BYTES);
}

ct_fp8_operand ct_fp8_saved(ct_matrix x, const char *memory) {
    return place(x, NULL, memory + SCALE_BYTES, memory);
}

int64_t ct_fp8_saved_bytes(int64_t rows, int64_t columns) { return SCALE_BYTES + rows * columns; }

ct_status ct_fp8_fill(const ct_fp8 *fp8, ct_matrix x, const float *largest, ct_fp8_operand to) {
    return ct_quantize(fp8->plan->stream,
                       CT_ARGS(ct_quantize_args, .x = x, .out = to.plain,
                               .transposed = to.transposed, .largest = largest, .scale = to.scale));
}

static int by_address(const void *weight, const void *projection) {
    const void *own = ((const ct_projection *)projection)->first->weight;
    return (weight > own) - (weight < own);
}

/* NULL too for a part of a weight, or another matrix, that a wrapper has passed inward. */
static ct_projection *find_kept(const ct_fp8 *fp8, ct_matrix weight) {
    if (!fp8->keeps_weights || !fp8->projection_count)
        return NULL;
    ct_projection *p =
        bsearch(weight.data, fp8->projections, fp8->projection_count, sizeof *p, by_address);
    bool whole = p && p->rows == weight.rows && p->columns == weight.columns &&
                 weight.stride == weight.columns;
    return whole && p->copies ? p : NULL;
}

ct_status ct_fp8_weight(const ct_fp8 *fp8, ct_matrix weight, ct_fp8_forms form,
                        ct_fp8_operand *result) {
    ct_projection *kept = find_kept(fp8, weight);
    if (!kept) {
        *result = ct_fp8_right(fp8, weight, form);
        return ct_fp8_fill(fp8, weight, NULL, *result);
    }
    char *plain = (char *)kept->copies + SCALE_BYTES;
    char *transposed = fp8->plan->training ? plain + weight.rows * weight.columns : NULL;
    *result = place(weight, plain, transposed, kept->copies);
    if (kept->current)
        return CT_OK;
    kept->current = true;
    return ct_fp8_fill(fp8, weight, NULL, *result);
}
