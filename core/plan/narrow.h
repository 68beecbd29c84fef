/* A projection's operands in FP8: making them, and keeping those that will be needed again. */
#ifndef CORE_NARROW_H
#define CORE_NARROW_H

#include "core/plan/rank.h"

/* An operand in either layout or both, with its scale on the device. */
typedef struct ct_narrow {
    ct_matrix plain, transposed;
    float *scale;
} ct_narrow;

typedef enum ct_layouts { CT_PLAIN = 1, CT_TRANSPOSED = 2 } ct_layouts;

/* FP8 tensor cores take only extents that are multiples of 16. */
static inline bool ct_fits_fp8(const ct_plan *plan, int64_t rows, int64_t weight_rows,
                               int64_t weight_columns) {
    return plan->fp8 && rows % 16 == 0 && weight_rows % 16 == 0 && weight_columns % 16 == 0;
}

void ct_narrow_reserve(ct_rank *rank);
/* Says that the weights have changed. */
void ct_narrow_forget_weights(ct_rank *rank);

/* Scratch for a GEMM's left operand, and for its right. Each lasts until it is asked for again. */
ct_narrow ct_narrow_left(const ct_rank *rank, ct_matrix x, ct_layouts layouts);
ct_narrow ct_narrow_right(const ct_rank *rank, ct_matrix x, ct_layouts layout);
/* The scale and the transpose, in memory of ct_narrow_saved_bytes. */
ct_narrow ct_narrow_saved(ct_matrix x, const char *memory);
int64_t ct_narrow_saved_bytes(int64_t rows, int64_t columns);

/* `largest` is max|x| on the device, or NULL. */
ct_status ct_narrow_fill(const ct_rank *rank, ct_matrix x, const float *largest, ct_narrow to);
/* The kept copies, made at their first use after an update; or else a right operand. */
ct_status ct_narrow_weight(const ct_rank *rank, ct_matrix weight, ct_layouts layout,
                           ct_narrow *result);

#endif
