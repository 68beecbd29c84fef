/* A projection's operands in FP8: making them, and keeping those that will be needed again. */
#ifndef CORE_STEP_FP8_H
#define CORE_STEP_FP8_H

#include "core/plan/arena.h"

/* The weights of one GEMM: a parameter, and those that are joined to it. */
typedef struct ct_projection {
    const ct_parameter *first;
    int64_t rows, columns;
    void *copies; /* if FP8 weights are kept: their scale, then both forms */
    bool current; /* the copies are of the latest update */
} ct_projection;

/* A rank's memory for FP8. Without FP8, it has only the plan. */
typedef struct ct_fp8 {
    const ct_plan *plan;
    void *left_plain, *left_transposed, *right, *scales; /* scratch for a GEMM's operands */
    ct_projection *projections; /* in the order of their weights' addresses */
    int projection_count;
    bool keeps_weights;
} ct_fp8;

/* An operand in either form or both, with its scale on the device. */
typedef struct ct_fp8_operand {
    ct_matrix plain, transposed;
    float *scale;
} ct_fp8_operand;

typedef enum ct_fp8_forms { CT_PLAIN = 1, CT_TRANSPOSED = 2 } ct_fp8_forms;

/* FP8 tensor cores take only extents that are multiples of 16. */
static inline bool ct_fits_fp8(const ct_plan *plan, int64_t rows, int64_t weight_rows,
                               int64_t weight_columns) {
    return plan->fp8 && rows % 16 == 0 && weight_rows % 16 == 0 && weight_columns % 16 == 0;
}

void ct_fp8_reserve(ct_fp8 *fp8, ct_plan *plan, bool keep_weights);
void ct_fp8_free(ct_fp8 *fp8);
/* Says that the weights have changed. */
void ct_fp8_forget_weights(ct_fp8 *fp8);

/* Scratch for a GEMM's left operand, and for its right. Each lasts until it is asked for again. */
ct_fp8_operand ct_fp8_left(const ct_fp8 *fp8, ct_matrix x, ct_fp8_forms forms);
ct_fp8_operand ct_fp8_right(const ct_fp8 *fp8, ct_matrix x, ct_fp8_forms form);
/* The scale and the transpose, in memory of ct_fp8_saved_bytes. */
ct_fp8_operand ct_fp8_saved(ct_matrix x, const char *memory);
int64_t ct_fp8_saved_bytes(int64_t rows, int64_t columns);

/* `largest` is max|x| on the device, or NULL. */
ct_status ct_fp8_fill(const ct_fp8 *fp8, ct_matrix x, const float *largest, ct_fp8_operand to);
/* The kept copies, made at their first use after an update; or else a right operand. */
ct_status ct_fp8_weight(const ct_fp8 *fp8, ct_matrix weight, ct_fp8_forms form,
                        ct_fp8_operand *result);

#endif
