/* The fused_gemm slot: which calls our own GEMM takes, and their self-check. */
#include "lt_gemm.h"
#include "self_check.h"

static const struct {
    const char *name;
    /* Estimated, not measured: below this share of the card, cuBLASLt's smaller tiles win. */
    double least_occupancy;
} kinds[] = {
    [CT_THEN_ROPE] = {"GEMM with rope", 0.9},
    [CT_THEN_SWIGLU] = {"GEMM with swiglu", 0.85},
    [CT_THEN_SWIGLU_BACKWARD] = {"GEMM with swiglu backward", 0.8},
};

void fusion_open(gpu *device, const ct_options *options) {
    if (device->capability != 90 || ct_option_is(options, "fusion", "never") ||
        !fused_gemms_are_built())
        device->fusion = FUSE_NEVER;
    else
        device->fusion = ct_option_is(options, "fusion", "always") ? FUSE_ALWAYS : FUSE_IF_FASTER;
}

static bool is_wanted(const gpu *device, const ct_gemm_args *gemm, const ct_epilogue *then) {
    if (device->fusion == FUSE_NEVER || then->kind >= CT_COUNT(kinds) ||
        !has_fused_gemm(gemm, then) ||
        (is_fp8(gemm->a.dtype) && !gpu_allows_fast_sums(device, gemm)))
        return false;
    return device->fusion == FUSE_ALWAYS ||
           fused_gemm_occupancy(device->limits, gemm) >= kinds[then->kind].least_occupancy;
}

/* On two multiprocessors, so that each block has several tiles. */
static void check_form(rig *r) {
    gpu *twin = self_check_twin();
    twin->fusion = FUSE_ALWAYS;
    twin->limits.multiprocessors = 2;
    try_epilogue(r, *(const epilogue_case *)r->form);
}

static ct_status check(gpu *device, const ct_gemm_args *gemm, const ct_epilogue *then,
                       bool *right) {
    epilogue_case form = {.kind = then->kind,
                          .rows = 200,
                          .columns = 320,
                          .terms = 272,
                          .head_size = 64,
                          .fp8 = is_fp8(gemm->a.dtype),
                          .bias = gemm->bias.data,
                          .extras = true};
    CT_SCOPED char *name =
        ct_format("the %s in %s%s", kinds[then->kind].name, ct_dtype_name(gemm->a.dtype),
                  form.bias ? ", with a bias" : "");
    trial what = {.name = name,
                  .replacement = "cuBLASLt's GEMM with a separate kernel",
                  .check = check_form,
                  .dtype = CT_BF16,
                  .form = &form};
    return self_check(device, what, right);
}

static work work_of(const ct_gemm_args *gemm, const ct_epilogue *then) {
    double bytes = bytes_of(gemm->a) + bytes_of(gemm->b);
    if (then->kind == CT_THEN_SWIGLU_BACKWARD)
        bytes += 2 * bytes_of(then->swiglu->gate_up) + bytes_of(then->activated);
    else
        bytes += (then->kind == CT_THEN_SWIGLU ? 1.5 : 1) * bytes_of(gemm->out);
    return (work){kinds[then->kind].name, bytes, flops_of(gemm) / (is_fp8(gemm->a.dtype) ? 2 : 1)};
}

ct_status gpu_fused_gemm(void *self, void *stream, const ct_gemm_args *gemm,
                         const ct_epilogue *then, bool *done) {
    gpu *device = self;
    *done = false;
    if (is_wanted(device, gemm, then))
        CT_TRY(check(device, gemm, then, done));
    if (!*done)
        return CT_OK;
    work cost = work_of(gemm, then);
    return PROFILED(device, stream, launch_fused_gemm(stream, device->limits, gemm, then),
                    cost.name, cost.bytes, cost.flops);
}
