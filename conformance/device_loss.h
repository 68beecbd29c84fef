/* What the checks of `loss` and `row_loss` share. */
#ifndef CONFORMANCE_DEVICE_LOSS_H
#define CONFORMANCE_DEVICE_LOSS_H

#include "conformance/device_rig.h"

#include <math.h>

#define GRADIENT_SCALE 0.125F
enum { ALL_STEPS = CT_LOSS_MEASURE | CT_LOSS_SCORE | CT_LOSS_GRADIENT };

typedef struct loss_case {
    int64_t rows, columns;
    int parts; /* cut as ct_share does, so the last may be empty */
    double spread;
} loss_case;

static inline double log_sum_exp(const double *x, int64_t count) {
    double sum = 0; /* no logit here is large enough to overflow float64 */
    for (int64_t i = 0; i < count; i++)
        sum += exp(x[i]);
    return log(sum);
}

static inline ct_loss_args part_of(ct_loss_args args, loss_case c, int part, unsigned steps) {
    ct_range columns = ct_share(c.columns, c.parts, part);
    args.logits = ct_matrix_columns(args.logits, columns.first, columns.count);
    args.first_token = columns.first;
    args.steps = steps;
    if (steps & CT_LOSS_MEASURE) {
        args.statistics += part * c.rows;
        args.parts = 1;
    }
    return args;
}

#endif
