/* The cuda device: its options and its vtable. */
#include "attention/fused.h"
#include "lt_gemm.h"
#include "self_check.h"

#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

static const ct_option options_table[] = {
    {"attention", CT_OPTION_CHOICE, "auto",
     "auto uses cuDNN for all that it accepts, but for its known bugs and for very short "
     "sequences; "
     "cudnn for those short ones too; builtin for none.",
     .choices = "auto|cudnn|builtin"},
    {"fusion", CT_OPTION_CHOICE, "never",
     "On sm_90, auto runs RoPE and SwiGLU inside the GEMMs that feed them where those fill the "
     "card; always does so at any size.",
     .choices = "auto|always|never"},
    {"self_check", CT_OPTION_BOOL, "true",
     "Test each kernel and library form against float64 when this card first needs it."},
    {"tune", CT_OPTION_BOOL, "true",
     "Choose each large GEMM's algorithm by timing its first calls; never when deterministic."},
    {"tuning_cache", CT_OPTION_PATH, NULL,
     "The folder that remembers those verdicts and choices; by default ctrain in XDG_CACHE_HOME or "
     "~/.cache."},
    {"fast_fp8", CT_OPTION_BOOL, "true",
     "Use the tensor cores' faster, coarser sums in forward FP8 GEMMs of up to 4,096 terms."},
    {"profile", CT_OPTION_BOOL, "false",
     "Time every kernel, and at the end set each class of them against its bound."},
    {0},
};

static const ct_device_ops ops;

/* Every call starts at the beginning of the scratch, so the largest need decides. The element-wise
 * kernels' needs are below a GEMM's but at widths that no model has. */
static int64_t workspace_bytes(const ct_workload *workload) {
    int64_t for_rows =
        ct_max(attention_scratch_bytes(workload), row_loss_scratch_bytes(workload->rows));
    int64_t for_layers = ct_max(mixture_scratch_bytes(workload), delta_scratch_bytes(workload));
    return ct_max(ct_max(GEMM_SCRATCH_BYTES, for_rows), for_layers);
}

static ct_status prepare(void *self, const ct_workload *workload) {
    gpu *device = self;
    CT_TRY(self_check_kernels(device, workload));
    device->sequence = workload->sequence;
    CT_TRY(gpu_reserve(device, workspace_bytes(workload)));
    return gpu_stream_finish(device, device->compute);
}

static void close_device(void *self) {
    gpu *device = self;
    if (device->scratch)
        cudaFree(device->scratch);
    profile_close(device->profile, device->peak_flops);
    fused_close(device->fused);
    lt_close(device->gemms);
    self_check_close(device->checker);
    free(device->name);
    free(device);
}

static ct_status start(gpu *device, const ct_options *options, const ct_device_setup *setup,
                       ct_device_info *info) {
    CT_TRY(gpu_open_card(device, setup));
    CT_TRY(lt_open(device, options));
    fusion_open(device, options);
    CT_TRY(fused_open(device, options));
    if (ct_option_bool(options, "self_check"))
        self_check_open(device, &ops, ct_option_text(options, "tuning_cache"), fused_version());
    if (ct_option_bool(options, "profile"))
        device->profile = profile_create();

    size_t free_bytes, all_bytes;
    int cards = 1;
    CT_TRY(gpu_check(device, cudaMemGetInfo(&free_bytes, &all_bytes), "reading the free memory"));
    CT_TRY(gpu_check(device, cudaGetDeviceCount(&cards), "counting the GPUs"));
    int64_t sharers = setup->share ? ct_divide_up(ct_max(1, setup->local_ranks), cards) : 1;
    info->description = device->name;
    info->comm = "nccl";
    int64_t share = ct_min((int64_t)free_bytes, (int64_t)all_bytes / sharers);
    /* cuBLASLt and cuDNN load their kernels on first use. */
    info->memory_bytes = share - ct_min((int64_t)1 << 30, share / 8);
    info->peak_flops = device->peak_flops;
    info->host_memory = false;
    info->fp8 = gpu_has_fp8(device);
    return CT_OK;
}

static ct_status open_device(const ct_options *options, const ct_device_setup *setup,
                             ct_device_info *info, void **self) {
    gpu *device = ct_allocate(1, sizeof *device);
    device->deterministic = setup->deterministic;
    device->fast_fp8 = ct_option_bool(options, "fast_fp8");
    ct_status status = start(device, options, setup, info);
    if (status == CT_OK)
        *self = device;
    else
        close_device(device);
    return status;
}

static void mark(void *self, const char *name) {
    (void)self;
    if (name)
        nvtxRangePushA(name);
    else
        nvtxRangePop();
}

static const ct_device_ops ops = {
    .size = sizeof(ct_device_ops),
    .precision = "bf16",
    /* FP8 needs 16. More would pad more; less would give packed batches more shapes to tune. */
    .row_multiple = 64,
    /* Each block reads and writes the head's whole gradient, so blocks need thousands of rows. */
    .logits_bytes = (int64_t)1280 << 20,
    .workspace_bytes = workspace_bytes,
    .open = open_device,
    .close = close_device,
    .prepare = prepare,
    .allocate = gpu_allocate,
    .release = gpu_release,
    .stream_create = gpu_stream_create,
    .stream_destroy = gpu_stream_destroy,
    .stream_poll = gpu_stream_poll,
    .stream_finish = gpu_stream_finish,
    .event_create = gpu_event_create,
    .event_destroy = gpu_event_destroy,
    .event_record = gpu_event_record,
    .event_wait = gpu_event_wait,
    .event_seconds = gpu_event_seconds,
    .copy = gpu_copy,
    .zero = gpu_zero,
    .mark = mark,
    .gemm = gpu_gemm,
    .combine = gpu_combine,
    .column_sum = gpu_column_sum,
    .embed = gpu_embed,
    .embed_backward = gpu_embed_backward,
    .norm = gpu_norm,
    .norm_backward = gpu_norm_backward,
    .rope = gpu_rope,
    .swiglu = gpu_swiglu,
    .swiglu_backward = gpu_swiglu_backward,
    .attention = gpu_attention,
    .attention_backward = gpu_attention_backward,
    .loss = gpu_loss,
    .sum_squares = gpu_sum_squares,
    .adamw = gpu_adamw,
    .quantize = gpu_quantize,
    .forward_gemm = gpu_forward_gemm,
    .sum_squares_many = gpu_sum_squares_many,
    .adamw_many = gpu_adamw_many,
    .raise_largest = gpu_raise_largest,
    .norm_backward_largest = gpu_norm_backward_largest,
    .rope_largest = gpu_rope_largest,
    /* Every micro-batch reads the weights twice, and reads and writes their whole gradient. */
    .ample_rows = 16384,
    .ample_logits_bytes = (int64_t)2560 << 20,
    .unpack_nf4 = gpu_unpack_nf4,
    .row_loss = gpu_row_loss,
    .blend = gpu_blend,
    .fused_gemm = gpu_fused_gemm,
    .route = gpu_route,
    .route_backward = gpu_route_backward,
    .experts = gpu_experts,
    .experts_backward = gpu_experts_backward,
    .centered_norm = gpu_centered_norm,
    .centered_norm_backward = gpu_centered_norm_backward,
    .partial_rope = gpu_partial_rope,
    .gate = gpu_gate,
    .gate_backward = gpu_gate_backward,
    .delta = gpu_delta,
    .delta_backward = gpu_delta_backward,
};

CT_PLUGIN(.kind = CT_KIND_DEVICE, .name = "cuda", .version = PACKAGE_VERSION,
          .summary = "NVIDIA GPUs from sm_80 on, through cuBLASLt, cuDNN and fused kernels.",
          .options = options_table, .ops = &ops)
