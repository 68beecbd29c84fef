/* Which of our own kernels a run needs, and the check of each. A new kernel gets a row here. */
#include "self_check.h"

typedef enum use {
    ALWAYS,
    IN_TRAINING,
    ON_STATE,
    IN_FP8,
    WITH_EXPERTS,
    WITH_CENTERED_NORM,
    WITH_PARTIAL_ROPE,
    WITH_GATE
} use;

static void check_builtin_attention(rig *r) {
    self_check_twin()->fused = NULL;
    check_attention(r);
    check_attention_in_parts(r);
}

/* The router's GEMMs have checks of their own. */
static void check_router(rig *r) {
    self_check_twin()->gemms = NULL;
    check_route(r);
}

/* What stands in for cuBLASLt. */
static void check_plain_gemm(rig *r) {
    self_check_twin()->gemms = NULL;
    for (int form = 0; form < 8; form++) {
        gemm_case c = {.m = 33, .n = 17, .k = 65, .addend = (addend_kind)(form % 3)};
        c.transpose_a = form & 1;
        c.transpose_b = form & 2;
        c.bias = c.wide = form & 4;
        try_gemm(r, c, r->dtype, r->dtype);
    }
    if (r->info->fp8)
        try_gemm(r, (gemm_case){.m = 33, .n = 17, .k = 65, .transpose_b = true}, CT_E4M3, CT_E4M3);
}

static const struct kernel {
    const char *name;
    use when; /* ON_STATE is in training too, and in the type of the optimizer's state */
    rig_check check;
} kernels[] = {
    {"combine", ALWAYS, check_combine},
    {"embed", ALWAYS, check_embed},
    {"norm", ALWAYS, check_norm},
    {"rope", ALWAYS, check_rope},
    {"swiglu", ALWAYS, check_swiglu},
    {"loss", ALWAYS, check_loss},
    {"built-in attention", ALWAYS, check_builtin_attention},
    {"plain GEMM", ALWAYS, check_plain_gemm},
    {"norm_backward", IN_TRAINING, check_norm_backward},
    {"column_sum", IN_TRAINING, check_column_sum},
    {"combine", ON_STATE, check_combine},
    {"sum_squares", ON_STATE, check_sum_squares_many},
    {"adamw", ON_STATE, check_adamw},
    {"adamw_many", ON_STATE, check_adamw_many},
    {"quantize", IN_FP8, check_quantize},
    {"raise_largest", IN_FP8, check_largest},
    {"route", WITH_EXPERTS, check_router},
    {"experts", WITH_EXPERTS, check_experts},
    {"centered_norm", WITH_CENTERED_NORM, check_centered_norm},
    {"partial_rope", WITH_PARTIAL_ROPE, check_partial_rope},
    {"gate", WITH_GATE, check_gate},
};

static bool is_needed(use when, const ct_workload *workload) {
    if (when == IN_FP8)
        return CT_HAS(workload, fp8) && workload->fp8;
    if (when == WITH_EXPERTS)
        return CT_HAS(workload, experts) && workload->experts;
    if (when == WITH_CENTERED_NORM)
        return CT_HAS(workload, centered_norm) && workload->centered_norm;
    if (when == WITH_PARTIAL_ROPE)
        return CT_HAS(workload, partial_rope) && workload->partial_rope;
    if (when == WITH_GATE)
        return CT_HAS(workload, gate) && workload->gate;
    return when == ALWAYS || may_train(workload);
}

static ct_status check_kernel(gpu *device, const char *kernel, rig_check check, ct_dtype dtype) {
    CT_SCOPED char *name = ct_format("the %s kernel in %s", kernel, ct_dtype_name(dtype));
    bool right;
    return self_check(device, (trial){.name = name, .check = check, .dtype = dtype}, &right);
}

static void check_one_delta(rig *r) { try_delta(r, r->form); }

/* With the run's own head sizes and taps, but few heads. The first run passes through a whole
 * chunk, and shares another with the second. */
static ct_status check_delta_kernels(gpu *device, const ct_workload *workload) {
    delta_case small = {.rows = 150,
                        .shape = workload->delta,
                        .runs = {{0, 135}, {137, 13}},
                        .log_rate = -4,
                        .in_parts = true};
    small.shape.key_heads = 1;
    small.shape.value_heads = 2;
    CT_SCOPED char *name = ct_format("the delta kernel in %s with heads of %d by %d and %lld taps",
                                     ct_dtype_name(workload->dtype), small.shape.key_size,
                                     small.shape.value_size, (long long)small.shape.taps);
    trial what = {.name = name, .check = check_one_delta, .dtype = workload->dtype, .form = &small};
    bool right;
    return self_check(device, what, &right);
}

ct_status self_check_kernels(gpu *device, const ct_workload *workload) {
    ct_dtype state_dtype = CT_HAS(workload, state_dtype) ? workload->state_dtype : CT_F32;
    for (const struct kernel *one = kernels; one < kernels + CT_COUNT(kernels); one++) {
        if (!is_needed(one->when, workload))
            continue;
        ct_dtype dtype = one->when == ON_STATE ? state_dtype : workload->dtype;
        CT_TRY(check_kernel(device, one->name, one->check, dtype));
    }
    return uses_delta(workload) ? check_delta_kernels(device, workload) : CT_OK;
}

ct_status self_check_late(gpu *device, late_kernel kernel, ct_dtype dtype) {
    static const struct {
        const char *name;
        rig_check check;
    } late[LATE_KERNELS] = {
        [LATE_NF4] = {"unpack_nf4", check_unpack_nf4},
        [LATE_ROW_LOSS] = {"row_loss", check_row_loss},
        [LATE_BLEND] = {"blend", check_blend},
    };
    bool *checked = &device->checked[kernel][dtype == CT_BF16];
    if (!*checked)
        CT_TRY(check_kernel(device, late[kernel].name, late[kernel].check, dtype));
    *checked = true;
    return CT_OK;
}
