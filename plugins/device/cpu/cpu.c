/* The cpu device: its options, its vtable, and how its kernels use threads. */
#include "cpu.h"

#include "lib/experts/waves.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    MOST_THREADS = 128,         /* as many callers at once as any OpenBLAS build has buffers for */
    WORK_FOR_A_THREAD = 160000, /* less is done sooner than a sleeping thread wakes */
    CHUNKS_FOR_A_THREAD = 4,    /* so that a thread that starts late does not hold up the rest */
};

static const ct_option options_table[] = {
    {"threads", CT_OPTION_INT, NULL,
     "Threads for each rank; by default OMP_NUM_THREADS, or the rank's share of the cores.", 1,
     MOST_THREADS},
    {"instructions", CT_OPTION_CHOICE, "auto",
     "The vector instructions of all kernels but GEMMs; auto is the widest that the CPU has.",
     .choices = "auto|avx512|avx2|baseline"},
    {0},
};

int cpu_threads_for(const cpu_device *device, int64_t work) {
    return (int)ct_max(1, ct_min(device->threads, work / WORK_FOR_A_THREAD));
}

float cpu_for(const cpu_device *device, int64_t count, int64_t work, cpu_body body,
              const void *job) {
    int threads = (int)ct_min(cpu_threads_for(device, work), count);
    if (threads <= 1) {
        cpu_worker worker = {device->simd, device->scratch, 0};
        for (int64_t index = 0; index < count; index++)
            body(&worker, job, index);
        return worker.largest;
    }
    int64_t chunk = ct_max(1, count / threads / CHUNKS_FOR_A_THREAD);
    _Atomic int64_t next = 0;
    float largest = 0;
#pragma omp parallel for num_threads(threads) schedule(static) reduction(max : largest)
    for (int64_t thread = 0; thread < threads; thread++) {
        cpu_worker worker = {device->simd, device->scratch + thread * SCRATCH_FLOATS, largest};
        for (int64_t first; (first = atomic_fetch_add(&next, chunk)) < count;)
            for (int64_t index = first; index < ct_min(first + chunk, count); index++)
                body(&worker, job, index);
        largest = worker.largest;
    }
    return largest;
}

/* The widest table that this processor runs and `wanted` allows; any, if that is NULL. */
static const simd_ops *find_simd(const ct_options *wanted) {
    const simd_ops *tables[] = {simd_avx512(), simd_avx2(), simd_baseline()};
    for (int i = 0; i < CT_COUNT(tables); i++)
        if (tables[i] && (!wanted || ct_option_is(wanted, "instructions", "auto") ||
                          ct_option_is(wanted, "instructions", tables[i]->name)))
            return tables[i];
    return NULL;
}

static int64_t workspace_bytes(const ct_workload *workload) {
    int64_t attention =
        cpu_attention_workspace(workload->rows, workload->heads, workload->head_size);
    int64_t experts = experts_planned_bytes(workload);
    if (experts)
        experts = ct_max(experts, cpu_route_workspace(workload->rows, workload->experts));
    int64_t delta =
        cpu_delta_workspace(workload->delta_rows, workload->delta, !workload->forward_only);
    int64_t small =
        ct_max(cpu_norm_workspace(workload->hidden), cpu_embed_workspace(workload->rows));
    return ct_max(ct_max(attention, experts), ct_max(delta, small));
}

static ct_status prepare(void *self, const ct_workload *workload) {
    return cpu_reserve(self, workspace_bytes(workload));
}

static void close_device(void *self) {
    cpu_device *device = self;
    cpu_streams_destroy(device->streams);
    cpu_release(device, device->scratch, false);
    cpu_release(device, device->workspace, false);
    free(device->description);
    free(device);
}

static void describe(cpu_device *device, const char *kernels, int local_ranks,
                     ct_device_info *info) {
    const simd_ops *widest = find_simd(NULL);
    CT_SCOPED char *model = cpu_model_name();
    device->description = ct_format("%s, %d thread%s, %s, OpenBLAS %s", model, device->threads,
                                    device->threads == 1 ? "" : "s", device->simd->name, kernels);
    info->description = device->description;
    info->comm = "shm";
    info->memory_bytes = cpu_available_bytes(local_ranks, device->threads);
    /* Two fused multiply-adds of a whole vector in each cycle. */
    info->peak_flops = 4.0 * widest->lanes * cpu_clock_hertz() * device->threads;
    info->host_memory = true;
    info->fp8 = true;
}

static ct_status open_device(const ct_options *options, const ct_device_setup *setup,
                             ct_device_info *info, void **self) {
    const simd_ops *simd = find_simd(options);
    if (!simd) {
        ct_option_error(options, "instructions", "is more than this CPU has (try auto)");
        return CT_NOT_FOUND;
    }
    int local_ranks = (int)ct_max(1, setup->local_ranks);
    int64_t threads = ct_option_int(options, "threads");
    cpu_device *device = ct_allocate(1, sizeof *device);
    device->simd = simd;
    device->threads =
        (int)(threads ? threads : ct_min(cpu_default_threads(local_ranks), MOST_THREADS));
    device->streams = cpu_streams_create();
    void *scratch = NULL;
    ct_status status = cpu_allocate(
        device, (int64_t)sizeof(float) * SCRATCH_FLOATS * device->threads, false, &scratch);
    if (status != CT_OK) {
        close_device(device);
        return status;
    }
    device->scratch = scratch;
    describe(device, cpu_gemm_setup(), local_ranks, info);
    *self = device;
    return CT_OK;
}

static const ct_device_ops ops = {
    .size = sizeof(ct_device_ops),
    .precision = "fp32",
    .row_multiple = 1,
    .logits_bytes = 64 << 20,
    .workspace_bytes = workspace_bytes,
    .open = open_device,
    .close = close_device,
    .prepare = prepare,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .stream_create = cpu_stream_create,
    .stream_destroy = cpu_stream_destroy,
    .stream_poll = cpu_stream_poll,
    .stream_finish = cpu_stream_finish,
    .event_create = cpu_event_create,
    .event_destroy = cpu_event_destroy,
    .event_record = cpu_event_record,
    .event_wait = cpu_event_wait,
    .event_seconds = cpu_event_seconds,
    .copy = cpu_copy,
    .zero = cpu_zero,
    .call = cpu_call,
    .gemm = cpu_gemm,
    .combine = cpu_combine,
    .column_sum = cpu_column_sum,
    .embed = cpu_embed,
    .embed_backward = cpu_embed_backward,
    .norm = cpu_norm,
    .norm_backward = cpu_norm_backward,
    .rope = cpu_rope,
    .swiglu = cpu_swiglu,
    .swiglu_backward = cpu_swiglu_backward,
    .attention = cpu_attention,
    .attention_backward = cpu_attention_backward,
    .loss = cpu_loss,
    .sum_squares = cpu_sum_squares,
    .adamw = cpu_adamw,
    .quantize = cpu_quantize,
    .raise_largest = cpu_raise_largest,
    .unpack_nf4 = cpu_unpack_nf4,
    .row_loss = cpu_row_loss,
    .blend = cpu_blend,
    .route = cpu_route,
    .route_backward = cpu_route_backward,
    .experts = cpu_experts,
    .experts_backward = cpu_experts_backward,
    .centered_norm = cpu_centered_norm,
    .centered_norm_backward = cpu_centered_norm_backward,
    .partial_rope = cpu_partial_rope,
    .gate = cpu_gate,
    .gate_backward = cpu_gate_backward,
    .delta = cpu_delta,
    .delta_backward = cpu_delta_backward,
};

CT_PLUGIN(.kind = CT_KIND_DEVICE, .name = "cpu", .version = PACKAGE_VERSION,
          .summary = "The host's cores, through OpenBLAS and OpenMP; FP8 is emulated.",
          .options = options_table, .ops = &ops)
