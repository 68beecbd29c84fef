/* Memory, streams, events and copies. */
#include "gpu.h"

ct_status gpu_check(const gpu *device, cudaError_t error, const char *action) {
    if (error == cudaSuccess)
        return CT_OK;
    cudaGetLastError(); /* or the next library to look would take it for its own */
    const char *advice = error == cudaErrorNoKernelImageForDevice
                             ? " (configure with CUDA_ARCHS set to this card's)"
                             : "";
    return ct_fail(CT_FAILED, "GPU %d: %s: %s%s", device->index, action, cudaGetErrorString(error),
                   advice);
}

/* ---- Memory ---- */

static ct_status check_allocation(const gpu *device, cudaError_t error, int64_t bytes, bool host) {
    if (error != cudaErrorMemoryAllocation)
        return gpu_check(device, error, "allocating memory");
    size_t free_bytes = 0, all_bytes = 0;
    cudaGetLastError();
    if (host)
        return ct_fail(CT_INVALID, "cannot pin %s of host memory",
                       ct_figure_bytes((double)bytes).text);
    cudaMemGetInfo(&free_bytes, &all_bytes);
    return ct_fail(CT_INVALID,
                   "GPU %d has %s of memory free, and %s are needed (try a smaller micro_batch, "
                   "recompute or more ranks)",
                   device->index, ct_figure_bytes((double)free_bytes).text,
                   ct_figure_bytes((double)bytes).text);
}

ct_status gpu_allocate(void *self, int64_t bytes, bool host, void **memory) {
    size_t size = (size_t)ct_max(bytes, 1);
    cudaError_t error =
        host ? cudaHostAlloc(memory, size, cudaHostAllocDefault) : cudaMalloc(memory, size);
    return error == cudaSuccess ? CT_OK : check_allocation(self, error, bytes, host);
}

void gpu_release(void *self, void *memory, bool host) {
    (void)self;
    if (host)
        cudaFreeHost(memory);
    else
        cudaFree(memory);
}

ct_status gpu_allocate_in_order(gpu *device, int64_t bytes, void **memory) {
    cudaError_t error = cudaMallocAsync(memory, (size_t)bytes, device->compute);
    return error == cudaSuccess ? CT_OK : check_allocation(device, error, bytes, false);
}

/* In the stream's order: cudaFree would wait for every stream, and one may be waiting for a peer
 * that is waiting for this rank. */
ct_status gpu_reserve(gpu *device, int64_t bytes) {
    if (bytes <= device->scratch_bytes)
        return CT_OK;
    if (device->scratch)
        cudaFreeAsync(device->scratch, device->compute);
    device->scratch = NULL;
    device->scratch_bytes = 0;
    bytes = ct_round_up(bytes, 1 << 20);
    void *scratch = NULL;
    CT_TRY(gpu_allocate_in_order(device, bytes, &scratch));
    device->scratch = scratch;
    device->scratch_bytes = bytes;
    return CT_OK;
}

/* ---- Streams and events ---- */

/* Side streams go first, so that a transfer does not wait for a whole GEMM's blocks. */
ct_status gpu_stream_create(void *self, bool side, void **stream) {
    gpu *device = self;
    int lowest = 0, highest = 0;
    cudaStream_t created = NULL;
    CT_TRY(gpu_check(device, cudaDeviceGetStreamPriorityRange(&lowest, &highest),
                     "reading the stream priorities"));
    CT_TRY(gpu_check(
        device,
        cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, side ? highest : lowest),
        "creating a stream"));
    if (!side)
        device->compute = created;
    *stream = created;
    return CT_OK;
}

void gpu_stream_destroy(void *self, void *stream) {
    gpu *device = self;
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
    if (stream == device->compute)
        device->compute = NULL;
}

ct_status gpu_stream_poll(void *self, void *stream, bool *idle) {
    cudaError_t error = cudaStreamQuery(stream);
    *idle = error != cudaErrorNotReady;
    if (!*idle)
        cudaGetLastError();
    return gpu_check(self, *idle ? error : cudaSuccess, "running a stream");
}

ct_status gpu_stream_finish(void *self, void *stream) {
    return gpu_check(self, cudaStreamSynchronize(stream), "running a stream");
}

bool gpu_reached(cudaEvent_t event) {
    if (cudaEventQuery(event) == cudaSuccess)
        return true;
    cudaGetLastError();
    return false;
}

ct_status gpu_event_create(void *self, void **event) {
    cudaEvent_t created = NULL;
    cudaError_t error = cudaEventCreate(&created);
    *event = created;
    return gpu_check(self, error, "creating an event");
}

void gpu_event_destroy(void *self, void *event) {
    (void)self;
    cudaEventDestroy(event);
}

ct_status gpu_event_record(void *self, void *stream, void *event) {
    return gpu_check(self, cudaEventRecord(event, stream), "recording an event");
}

ct_status gpu_event_wait(void *self, void *stream, void *event) {
    return gpu_check(self, cudaStreamWaitEvent(stream, event, 0), "waiting for an event");
}

ct_status gpu_event_seconds(void *self, void *from, void *to, double *seconds) {
    float milliseconds = 0;
    cudaError_t error = cudaEventElapsedTime(&milliseconds, from, to);
    *seconds = milliseconds / 1e3;
    return gpu_check(self, error, "timing two events");
}

/* ---- Copies ---- */

ct_status gpu_copy(void *self, void *stream, void *to, const void *from, int64_t bytes) {
    return gpu_check(self, cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, stream),
                     "copying");
}

ct_status gpu_zero(void *self, void *stream, void *memory, int64_t bytes) {
    return gpu_check(self, cudaMemsetAsync(memory, 0, (size_t)bytes, stream), "zeroing memory");
}
