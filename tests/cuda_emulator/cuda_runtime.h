/* Stands in for the toolkit's header, so that a C++ compiler builds the cuda device's kernels for
 * the host. A block's threads are fibers. This finds faults of indexing, alignment and logic, and
 * some missing barriers; it says nothing about speed, or about NVIDIA's own libraries. */
#ifndef CUDA_EMULATOR_RUNTIME_H
#define CUDA_EMULATOR_RUNTIME_H

#include <cuda_bf16.h>
#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <typeinfo>

#undef __shared__
#define __shared__ thread_local
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

namespace emulator {

/* Aborts, as a card would fail. */
void require(bool condition, const char *rule);
void enqueue(cudaStream_t stream, std::function<void()> work);
void allow_shared(const void *kernel, int bytes);
/* `signature` is the mangled type of the kernel, which names its arguments' structs. */
void launch(const cudaLaunchConfig_t &config, const void *kernel, const char *signature,
            std::function<void()> thread);
/* Whether EMULATED_FAULT asks for this fault. */
bool planted(const char *fault);
/* Adds a line to the file that EMULATED_LOG names, if any. */
void log(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* A whole number from the environment. */
int variable(const char *name, int fallback);
int capability();
/* As after an illegal address: every later wait for a stream fails. */
void crash();
uint64_t shuffle(uint64_t bits, int step);

/* For clusters, whose two blocks run side by side. */
inline std::mutex barriers;
char *shared_memory_of(int block);
void meet_cluster();
void let_others_run();

/* What a CUtensorMap holds here. */
struct TensorMap {
    const char *data;
    int64_t rows, row_bytes, stride;
    int element, box_rows;
};

inline bool aligned(const void *pointer, int bytes) { return (uintptr_t)pointer % bytes == 0; }

} // namespace emulator

extern __thread uint3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
void __syncwarp();

using std::isfinite;
using std::max;
using std::min;

template <class To, class From> To same_bits(From from) {
    To to = {};
    memcpy(&to, &from, min(sizeof to, sizeof from));
    return to;
}

template <class V> V __shfl_xor_sync(unsigned, V value, int step) {
    return same_bits<V>(emulator::shuffle(same_bits<uint64_t>(value), step));
}

inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmul_ru(float a, float b) {
    float nearest = a * b;
    return nearest < (double)a * b ? nextafterf(nearest, INFINITY) : nearest;
}
inline float __fdividef(float a, float b) { return a / b; }
inline void atomicMax(unsigned *place, unsigned value) { *place = max(*place, value); }

inline uint4 __ldca(const uint4 *from) {
    emulator::require(emulator::aligned(from, 16), "a 16-byte load is aligned");
    return *from;
}

inline void __stwb(uint4 *to, uint4 value) {
    emulator::require(emulator::aligned(to, 16), "a 16-byte store is aligned");
    *to = value;
}

template <class... P> cudaError_t cudaFuncSetAttribute(void (*kernel)(P...), int, int bytes) {
    emulator::allow_shared((const void *)kernel, bytes);
    return cudaSuccess;
}

template <class... P>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*)(P...)) {
    attributes->numRegs = 255;
    return cudaSuccess;
}

template <class... P>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void (*)(P...), int,
                                                          size_t) {
    *blocks = 2;
    return cudaSuccess;
}

template <class... P, class... A>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(P...),
                               A... values) {
    static_assert((sizeof(P) + ...) <= 4096, "a kernel has 4 KiB of arguments");
    emulator::launch(*config, (const void *)kernel, typeid(kernel).name(),
                     [=] { kernel(values...); });
    return cudaSuccess;
}

#endif
