/* The CUDA runtime calls that the device makes, for an imagined H100 with 2 multiprocessors. Each
 * stream is a thread. EMULATED_GPUS counts the cards, EMULATED_CAPABILITY (as 89) is their
 * generation, and EMULATED_SMALL gives them the least shared memory that a supported card has. */
#include "cuda_runtime.h"

#include <chrono>
#include <condition_variable>
#include <cstdarg>
#include <cuda.h>
#include <deque>
#include <future>
#include <thread>

using Clock = std::chrono::steady_clock;

struct CUstream_st {
    std::mutex lock;
    std::condition_variable changed;
    std::deque<std::function<void()>> queue; /* work stays until it is done; an empty one ends it */
    std::thread thread{[this] {
        std::unique_lock held(lock);
        for (;; changed.notify_all()) {
            changed.wait(held, [&] { return !queue.empty(); });
            std::function<void()> work = std::move(queue.front());
            if (!work)
                return;
            held.unlock();
            work();
            held.lock();
            queue.pop_front();
        }
    }};
};

struct CUevent_st {
    std::shared_future<Clock::time_point> reached;
};

void emulator::enqueue(cudaStream_t stream, std::function<void()> work) {
    if (!stream)
        return work();
    std::lock_guard held(stream->lock);
    stream->queue.push_back(work);
    stream->changed.notify_all();
}

int emulator::variable(const char *name, int fallback) {
    const char *given = getenv(name);
    return given ? atoi(given) : fallback;
}

int emulator::capability() { return variable("EMULATED_CAPABILITY", 90); }

static cudaError_t sticky_error = cudaSuccess;
void emulator::crash() { sticky_error = cudaErrorIllegalAddress; }

bool emulator::planted(const char *fault) {
    const char *given = getenv("EMULATED_FAULT");
    return given && !strcmp(given, fault);
}

void emulator::log(const char *format, ...) {
    const char *path = getenv("EMULATED_LOG");
    FILE *file = path ? fopen(path, "ae") : nullptr;
    if (!file)
        return;
    va_list values;
    va_start(values, format);
    vfprintf(file, format, values);
    va_end(values);
    fputc('\n', file);
    fclose(file);
}

static cudaError_t later(cudaStream_t stream, std::function<void()> work) {
    emulator::enqueue(stream, work);
    return cudaSuccess;
}

template <class T, class V> static cudaError_t answer(T *place, V value) {
    *place = value;
    return cudaSuccess;
}

/* ---- The card ---- */

constexpr size_t MEMORY_BYTES = 512 << 20;

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char *cudaGetErrorString(cudaError_t) { return "an emulated error"; }
cudaError_t cudaDriverGetVersion(int *version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int) { return answer(value, 1); }

cudaError_t cudaGetDeviceCount(int *count) {
    return answer(count, emulator::variable("EMULATED_GPUS", 1));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *card, int index) {
    *card = {};
    snprintf(card->name, sizeof card->name, "Emulated H100 number %d", index);
    card->major = emulator::capability() / 10;
    card->minor = emulator::capability() % 10;
    card->multiProcessorCount = 2;
    return answer(&card->sharedMemPerBlockOptin, getenv("EMULATED_SMALL") ? 101376 : 232448);
}

/* ---- Memory ---- */

cudaError_t cudaMemGetInfo(size_t *free, size_t *all) { return answer(free, *all = MEMORY_BYTES); }

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    if (bytes > MEMORY_BYTES || posix_memalign(memory, 256, bytes))
        return cudaErrorMemoryAllocation;
    memset(*memory, 0xff, bytes); /* NaN */
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    return cudaMalloc(memory, bytes);
}
cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t) {
    return cudaMalloc(memory, bytes);
}
cudaError_t cudaFree(void *memory) { return cudaFreeAsync(memory, nullptr); }
cudaError_t cudaFreeHost(void *memory) { return cudaFree(memory); }
cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    return later(stream, [=] { free(memory); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    return later(stream, [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    return later(stream, [=] { memset(to, value, bytes); });
}

static CUresult encode_tensor_map(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                  void *data, const cuuint64_t *extents, const cuuint64_t *strides,
                                  const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                  CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                  CUtensorMapFloatOOBfill) {
    int element = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : 2;
    if (rank != 2 || !emulator::aligned(data, 16) || strides[0] % 16 || !extents[0] ||
        !extents[1] || box[0] * element != 128 || box[1] > 256 ||
        swizzle != CU_TENSOR_MAP_SWIZZLE_128B)
        return CUDA_ERROR_INVALID_VALUE;
    *map = same_bits<CUtensorMap>(emulator::TensorMap{(const char *)data, (int64_t)extents[1],
                                                      (int64_t)extents[0] * element,
                                                      (int64_t)strides[0], element, (int)box[1]});
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *) {
    emulator::require(!strcmp(name, "cuTensorMapEncodeTiled"), "the driver's function is emulated");
    return answer(function, (void *)encode_tensor_map);
}

/* ---- Streams ---- */

cudaError_t cudaDeviceGetStreamPriorityRange(int *low, int *high) { return answer(low, *high = 0); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int) {
    return answer(stream, new CUstream_st);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    later(stream, nullptr);
    stream->thread.join();
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    std::lock_guard held(stream->lock);
    return stream->queue.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    std::unique_lock held(stream->lock);
    stream->changed.wait(held, [&] { return stream->queue.empty(); });
    return sticky_error;
}

/* ---- Events ---- */

cudaError_t cudaEventCreate(cudaEvent_t *event) { return answer(event, new CUevent_st); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    auto promise = std::make_shared<std::promise<Clock::time_point>>();
    event->reached = promise->get_future();
    return later(stream, [=] { promise->set_value(Clock::now()); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    auto reached = event->reached;
    return reached.valid() ? later(stream, [=] { reached.wait(); }) : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return cudaStreamWaitEvent(nullptr, event, 0);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    bool ready = event->reached.wait_for(Clock::duration(0)) == std::future_status::ready;
    return ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t from, cudaEvent_t to) {
    if (cudaEventQuery(from) || cudaEventQuery(to))
        return cudaErrorNotReady;
    std::chrono::duration<float, std::milli> taken = to->reached.get() - from->reached.get();
    return answer(milliseconds, taken.count());
}
