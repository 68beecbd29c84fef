/* The slots for a router and its experts. None of them waits for the card. */
#include "kernels/launch_experts.h"

#include "gpu.h"

/* ---- The router. Its own scratch lies past a GEMM's. ---- */

static int64_t route_scratch_bytes(int64_t rows, int64_t experts) {
    return GEMM_SCRATCH_BYTES + rows * experts * (int64_t)sizeof(float);
}

static ct_status reserve_for_router(gpu *device, const ct_route_args *args, void **scratch) {
    CT_TRY(gpu_reserve(device, route_scratch_bytes(args->x.rows, args->weight.rows)));
    *scratch = (char *)device->scratch + GEMM_SCRATCH_BYTES;
    return CT_OK;
}

/* Ranks that tuned it might choose different algorithms, and so different experts for one row. */
static ct_status multiply_alike(gpu *device, cudaStream_t stream, const ct_gemm_args *args) {
    device->untuned = true;
    ct_status status = gpu_gemm(device, stream, args);
    device->untuned = false;
    return status;
}

ct_status gpu_route(void *self, void *stream, const ct_route_args *args) {
    gpu *device = self;
    void *scratch;
    ct_matrix logits = ct_matrix_of(args->logits, args->x.rows, args->weight.rows, CT_F32);
    CT_TRY(reserve_for_router(device, args, &scratch));
    CT_TRY(multiply_alike(device, stream,
                          CT_ARGS(ct_gemm_args, .a = args->x, .b = args->weight,
                                  .transpose_b = true, .out = logits, .scale = 1)));
    return PROFILED(device, stream, launch_choose(stream, args, scratch), "route",
                    bytes_of(logits));
}

ct_status gpu_route_backward(void *self, void *stream, const ct_route_args *args) {
    gpu *device = self;
    ct_matrix d_logits = ct_matrix_of(NULL, args->x.rows, args->weight.rows, args->x.dtype);
    CT_TRY(reserve_for_router(device, args, &d_logits.data));
    CT_TRY(PROFILED(device, stream, launch_choose_backward(stream, args, d_logits),
                    "route backward", 3 * bytes_of(d_logits)));
    if (args->d_weight.data)
        CT_TRY(
            multiply_alike(device, stream,
                           CT_ARGS(ct_gemm_args, .a = d_logits, .transpose_a = true, .b = args->x,
                                   .out = args->d_weight, .addend = args->d_weight, .scale = 1)));
    return multiply_alike(device, stream,
                          CT_ARGS(ct_gemm_args, .a = d_logits, .b = args->weight, .out = args->d_x,
                                  .addend = args->d_x, .scale = 1));
}

/* ---- The experts. The scratch starts with the sort's counts. ---- */

static int64_t counts_bytes(int64_t experts) {
    return ct_round_up(experts * (int64_t)sizeof(int32_t), 256);
}

/* For the profile, which cannot know how full a wave is, and counts only the first as full. */
static double wave_bytes(const experts_wave *wave, ct_matrix rows) {
    return wave->first ? 0 : bytes_of(rows);
}

static ct_status sort(void *self, const experts_wave *wave,
                      int64_t *pairs) { // NOLINT(readability-non-const-parameter)
    gpu *device = self;
    return PROFILED(device, device->compute,
                    launch_sort_pairs(device->compute, wave, device->scratch), "experts, sort",
                    3.0 * sizeof(int32_t) * (double)*pairs);
}

static ct_status gather(void *self, const experts_wave *wave, ct_matrix from, ct_matrix to) {
    gpu *device = self;
    return PROFILED(device, device->compute, launch_gather_pairs(device->compute, wave, from, to),
                    "experts, gather", wave_bytes(wave, from) + wave_bytes(wave, to));
}

static ct_status multiply(void *self, const experts_wave *wave, grouped_gemm gemm) {
    static const char *const names[] = {"grouped GEMM, forward", "grouped GEMM, input gradient",
                                        "grouped GEMM, weight gradient"};
    gpu *device = self;
    double flops =
        wave->first ? 0 : 2.0 * (double)(gemm.a.rows * gemm.a.columns * gemm.out.columns);
    double bytes = wave_bytes(wave, gemm.a) + wave_bytes(wave, gemm.b) +
                   (gemm.form == GROUPED_WEIGHT ? 2 : 1) * wave_bytes(wave, gemm.out);
    return PROFILED(device, device->compute, launch_grouped_gemm(device->compute, wave, gemm),
                    names[gemm.form], bytes, flops);
}

static ct_status activate(void *self, const experts_wave *wave, ct_matrix activated) {
    gpu *device = self;
    return PROFILED(device, device->compute,
                    launch_activate_pairs(device->compute, wave, activated), "experts, swiglu",
                    (wave->backward ? 6 : 3) * wave_bytes(wave, activated));
}

static ct_status scatter(void *self, const experts_wave *wave, ct_matrix from, ct_matrix to) {
    gpu *device = self;
    return PROFILED(device, device->compute, launch_scatter_pairs(device->compute, wave, from, to),
                    "experts, scatter", wave_bytes(wave, from) + wave_bytes(wave, to));
}

static ct_status run(gpu *device, const ct_experts_args *args, bool backward) {
    static const experts_kernels kernels = {sort, gather, multiply, activate, scatter};
    int64_t counts = counts_bytes(args->held.count);
    CT_TRY(gpu_reserve(device, counts + experts_scratch_bytes(args)));
    return experts_run(&kernels, device, args, backward, (char *)device->scratch + counts);
}

ct_status gpu_experts(void *self, void *stream, const ct_experts_args *args) {
    (void)stream;
    return run(self, args, false);
}

ct_status gpu_experts_backward(void *self, void *stream, const ct_experts_args *args) {
    (void)stream;
    return run(self, args, true);
}

int64_t mixture_scratch_bytes(const ct_workload *workload) {
    int64_t for_waves = experts_planned_bytes(workload);
    if (!for_waves)
        return 0;
    return ct_max(counts_bytes(workload->experts) + for_waves,
                  route_scratch_bytes(workload->rows, workload->experts));
}
