/* The `experts` slots, in terms of five kernels that a device supplies.
 *
 * The pairs are sorted by expert, and then by row. A wave is a run of kept.rows of them, and its
 * matrices have a row for each. How many pairs there are is known only on the device, so a kernel
 * must pass over the rows of a wave that lie past the last. */
#ifndef LIB_EXPERTS_WAVES_H
#define LIB_EXPERTS_WAVES_H

#include <ctrain/device.h>

CT_BEGIN_DECLARATIONS

typedef struct experts_wave {
    ct_experts_args args;
    bool backward; /* then waves go from the first to the last, and else the other way */
    int64_t first; /* of the sorted pairs */
    /* Device memory. A pair's index is row * args.count + its place among the row's choices. */
    int32_t *starts; /* [held + 1]: each expert's first sorted pair, and the end */
    int32_t *pairs;  /* the sorted pairs' indexes */
    int32_t *places; /* [rows, count]: each pair's place among those, or -1 */
} experts_wave;

/* For each expert, with its rows of the wave and its part of a bank of weights: */
typedef enum grouped_form {
    GROUPED_FORWARD, /* out = a b^T, where `b` is the bank */
    GROUPED_INPUT,   /* out = a b, likewise */
    GROUPED_WEIGHT,  /* out += a^T b, where `out` is the bank */
} grouped_form;

typedef struct grouped_gemm {
    grouped_form form;
    ct_matrix a, b, out;
} grouped_gemm;

typedef struct experts_kernels {
    /* Fills the three tables, and zeroes any d_shares. It may lower `*pairs` to their number. */
    ct_status (*sort)(void *device, const experts_wave *wave, int64_t *pairs);
    /* Copies each pair's row of `from`. */
    ct_status (*gather)(void *device, const experts_wave *wave, ct_matrix from, ct_matrix to);
    ct_status (*multiply)(void *device, const experts_wave *wave, grouped_gemm gemm);
    /* activated = scale * share * swiglu(kept). In the backward pass `activated` arrives holding
     * its own gradient, from which this also sets d_shares, and overwrites `kept` with its. */
    ct_status (*activate)(void *device, const experts_wave *wave, ct_matrix activated);
    /* Sums each row's pairs in order. The first wave to run that has pairs sets `to`, or wave 0 if
     * none has; later ones add to it. */
    ct_status (*scatter)(void *device, const experts_wave *wave, ct_matrix from, ct_matrix to);
} experts_kernels;

int64_t experts_scratch_bytes(const ct_experts_args *args);
int64_t experts_planned_bytes(const ct_workload *workload); /* 0 without experts */
ct_status experts_run(const experts_kernels *kernels, void *device, const ct_experts_args *args,
                      bool backward, void *scratch);

CT_END_DECLARATIONS
#endif
