/* A projection's operands in FP8: making them, and keeping those that will be needed again. */
#ifndef CORE_FP8_H
#define CORE_FP8_H

#include "core/plan/rank.h"

/* An operand in either layout or both, with its scale on the device. */
typedef struct ct_fp8_operand {
    ct_matrix plain, transposed;
    float *scale;
} ct_fp8_operand;

typedef enum ct_layouts { CT_PLAIN = 1, CT_TRANSPOSED = 2 } ct_layouts;

/* FP8 tensor cores take only extents that are multiples of 16. */
static inline bool ct_fits_fp8(const ct_plan *plan, int64_t rows, int64_t weight_rows,
                               int64_t weight_columns) {
    return plan->fp8 && rows % 16 == 0 && weight_rows % 16 == 0 && weight_columns % 16 == 0;
}

void ct_fp8_reserve(ct_rank *rank);
/* Says that the weights have changed. */
void ct_fp8_forget_weights(ct_rank *rank);

/* Scratch for a GEMM's left operand, and for its right. Each lasts until it is asked for again. */
ct_fp8_operand ct_fp8_left(const ct_rank *rank, ct_matrix x, ct_layouts layouts);
ct_fp8_operand ct_fp8_right(const ct_rank *rank, ct_matrix x, ct_layouts layout);
/* The scale and the transpose, in memory of ct_fp8_saved_bytes. */
ct_fp8_operand ct_fp8_saved(ct_matrix x, const char *memory);
int64_t ct_fp8_saved_bytes(int64_t rows, int64_t columns);

/* `largest` is max|x| on the device, or NULL. */
ct_status ct_fp8_fill(const ct_rank *rank, ct_matrix x, const float *largest, ct_fp8_operand to);
/* The kept copies, made at their first use after an update; or else a right operand. */
ct_status ct_fp8_weight(const ct_rank *rank, ct_matrix weight, ct_layouts layout,
                        ct_fp8_operand *result);

#endif
