/* Which card a rank takes, and what that card can do. */
#include "gpu.h"

#include <stdlib.h>
#include <string.h>

/* Dense bf16 with fp32 sums, from NVIDIA's data sheets. The first part of a name to match wins. */
static const struct {
    const char *part;
    double flops;
} peaks[] = {
    {"H100 PCIe", 756e12}, {"H100 NVL", 835.5e12}, {"H200 NVL", 835.5e12}, {"H800 PCIe", 756e12},
    {"H100", 989.5e12},    {"H200", 989.5e12},     {"H800", 989.5e12},     {"A100", 312e12},
    {"A800", 312e12},      {"GB200", 2500e12},     {"B200", 2250e12},      {"L40S", 362e12},
};

static double peak_flops(const struct cudaDeviceProp *card, int kilohertz) {
    for (int i = 0; i < CT_COUNT(peaks); i++) {
        const char *found = strstr(card->name, peaks[i].part);
        bool whole_word = found && strchr(" -", found[strlen(peaks[i].part)]); /* not RTX A1000 */
        if (whole_word && !strstr(card->name, "MIG"))
            return peaks[i].flops;
    }
    /* Else an estimate, from what one multiprocessor of its generation does in a cycle. */
    int each = card->major == 8 && card->minor == 0     ? 2048
               : card->major == 9                       ? 4096
               : card->major == 10 || card->major == 11 ? 8192
               : strstr(card->name, "GeForce")          ? 512
                                                        : 1024;
    return 1e3 * kilohertz * each * card->multiProcessorCount;
}

/* Whether something may have given each rank a view of its own card alone. Should two ranks have
 * the same one after all, NCCL refuses them. */
static bool may_be_bound(void) {
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    return (tasks && strtol(tasks, NULL, 10) > 1) || getenv("CUDA_VISIBLE_DEVICES");
}

static ct_status choose_card(const ct_device_setup *setup, int *index) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        return ct_fail(CT_NOT_FOUND, "there is no NVIDIA driver, or it is too old for CUDA %d",
                       CUDART_VERSION / 1000);
    if (error != cudaSuccess || count == 0)
        return ct_fail(CT_NOT_FOUND, "no GPU can be used: %s",
                       cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
    if (setup->local_ranks > count && !setup->share && !(count == 1 && may_be_bound()))
        return ct_fail(
            CT_INVALID,
            "%d ranks are on a host with %d GPU%s (use fewer, or set run.share_gpu = true "
            "to try the layout slowly)",
            setup->local_ranks, count, count == 1 ? "" : "s");
    if (setup->local_ranks > count && !setup->share)
        ct_warn("each of this host's %d ranks sees only one GPU, which can keep NCCL from using "
                "NVLink (under Slurm, use --gpus-per-node or --gpu-bind=none)",
                setup->local_ranks);
    *index = setup->local_rank % count;
    return CT_OK;
}

ct_status gpu_open_card(gpu *device, const ct_device_setup *setup) {
    CT_TRY(choose_card(setup, &device->index));
    struct cudaDeviceProp card;
    int kilohertz = 0;
    CT_TRY(gpu_check(device, cudaGetDeviceProperties(&card, device->index), "reading the card"));
    device->capability = 10 * card.major + card.minor;
    if (device->capability < 80)
        return ct_fail(CT_NOT_FOUND, "GPU %d (%s) is sm_%d; the cuda device needs sm_80 or newer",
                       device->index, card.name, device->capability);
    CT_TRY(gpu_check(device, cudaSetDevice(device->index), "opening the card"));
    CT_TRY(gpu_check(device,
                     cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, device->index),
                     "reading the clock"));
    device->name = ct_format("%s", card.name);
    device->limits = (gpu_limits){card.multiProcessorCount, (int)card.sharedMemPerBlockOptin};
    device->peak_flops = peak_flops(&card, kilohertz);
    return CT_OK;
}
