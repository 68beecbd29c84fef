/* What the kernels share: packs of elements, reductions, and the choice of a template instance. */
#ifndef CUDA_KERNELS_COMMON_CUH
#define CUDA_KERNELS_COMMON_CUH

#include "launch.h"

#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <math.h>
#include <string.h>
#include <type_traits>

#define DEVICE __device__ __forceinline__

#define LAUNCH_TRY(call)            \
    do {                            \
        cudaError_t tried = (call); \
        if (tried != cudaSuccess)   \
            return tried;           \
    } while (0)

constexpr int WARP = 32, THREADS = 256, MOST_THREADS = 1024;
/* Several waves on the largest card. Kernels loop over whatever lies past it. */
constexpr int MOST_BLOCKS = 8192;

/* ---- Elements ---- */

struct bf16 {
    uint16_t bits;
};

DEVICE float widen(float value) { return value; }
DEVICE float widen(bf16 value) { return __uint_as_float((uint32_t)value.bits << 16); }

template <class T> DEVICE T narrow(float value) {
    if constexpr (std::is_same_v<T, float>)
        return value;
    else
        return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
}

constexpr float LOG2_E = 1.4426950408889634f;

/* 2^x in one instruction, with 0 for a subnormal result. It is far finer than BF16, but too coarse
 * for F32. */
DEVICE float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return x < -126 ? 0 : exp2f(x);
#endif
}

template <class T> DEVICE float exponential(float x) {
    return std::is_same_v<T, float> ? expf(x) : fast_exp2(x * LOG2_E);
}

/* N elements in registers, as they are stored. */
template <class T, int N> struct Pack {
    T items[N];
    DEVICE float operator[](int index) const { return items[index]; }
    DEVICE void set(int index, T item) { items[index] = item; }
};

/* Two to a word. The compiler would unpack 16-bit fields straight after a conditional load, and so
 * wait for that load before it issued the next. */
template <int N> struct Pack<bf16, N> {
    uint32_t words[(N + 1) / 2];
    DEVICE float operator[](int index) const {
        return __uint_as_float(index % 2 ? words[index / 2] & 0xffff0000u : words[index / 2] << 16);
    }
    DEVICE void set(int index, bf16 item) {
        uint32_t &word = words[index / 2], bits = item.bits;
        word = index % 2 ? (word & 0xffffu) | bits << 16 : (word & 0xffff0000u) | bits;
    }
};

template <class T, int N> DEVICE Pack<T, N> pack(const float (&values)[N]) {
    Pack<T, N> packed = {};
    if constexpr (std::is_same_v<T, bf16> && N % 2 == 0) {
#pragma unroll
        for (int i = 0; i < N; i += 2) {
            __nv_bfloat162_raw pair = __floats2bfloat162_rn(values[i], values[i + 1]);
            memcpy(&packed.words[i / 2], &pair, sizeof pair);
        }
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            packed.set(i, narrow<T>(values[i]));
    }
    return packed;
}

/* Global memory: one element, or whole 16-byte words at an aligned address. The intrinsics have the
 * default cache policy; they keep the compiler from splitting a word. */
template <int N, class T> DEVICE Pack<T, N> load(const T *from) {
    Pack<T, N> packed = {};
    if constexpr (N == 1) {
        packed.set(0, *from);
    } else {
        uint4 words[sizeof packed / 16];
#pragma unroll
        for (int i = 0; i < (int)sizeof packed / 16; i++)
            words[i] = __ldca(reinterpret_cast<const uint4 *>(from) + i);
        memcpy(&packed, words, sizeof packed);
    }
    return packed;
}

template <class T, int N> DEVICE void store(T *to, const Pack<T, N> &packed) {
    if constexpr (N == 1) {
        T item;
        memcpy(&item, &packed, sizeof item);
        *to = item;
    } else {
        uint4 words[sizeof packed / 16];
        memcpy(words, &packed, sizeof packed);
#pragma unroll
        for (int i = 0; i < (int)sizeof packed / 16; i++)
            __stwb(reinterpret_cast<uint4 *>(to) + i, words[i]);
    }
}

template <class T> DEVICE T *at(const ct_matrix &matrix, int64_t row, int64_t column) {
    return static_cast<T *>(matrix.data) + row * matrix.stride + column;
}

template <class T, int N> DEVICE float largest_of(const Pack<T, N> &packed, float largest) {
#pragma unroll
    for (int i = 0; i < N; i++)
        largest = fmaxf(largest, fabsf(packed[i]));
    return largest;
}

/* log(exp(a) + exp(b)) */
DEVICE float add_logarithms(float a, float b) {
    if (a == -INFINITY || b == -INFINITY)
        return a == -INFINITY ? b : a;
    return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

/* ---- Threads ---- */

/* Shares visit(row, column) among the threads along the grid's x, for every N-th column. */
template <int N, class Visit> DEVICE void for_packs(int64_t rows, int64_t columns, Visit visit) {
    int64_t packs = columns / N, step = (int64_t)gridDim.x * blockDim.x;
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < rows * packs; i += step) {
        int64_t row = i / packs;
        visit(row, (i - row * packs) * N);
    }
}

/* Shares visit(row, lane) among the warps along the grid's x. */
template <class Visit> DEVICE void for_warp_rows(int64_t rows, Visit visit) {
    int64_t warps = blockDim.x / WARP;
    for (int64_t row = blockIdx.x * warps + threadIdx.x / WARP; row < rows;
         row += gridDim.x * warps)
        visit(row, (int)threadIdx.x % WARP);
}

struct Sum {
    template <class V> DEVICE V operator()(V a, V b) const { return a + b; }
};

struct Max {
    DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/* Reduces over each run of `lanes` threads, in a fixed order, and gives them all the result. The
 * whole block must call it. `lanes` divides a warp or is a multiple of one. */
template <class V, class Operation> DEVICE V reduce(V value, int lanes, Operation operation) {
    for (int step = min(lanes, WARP) / 2; step > 0; step /= 2)
        value = operation(value, __shfl_xor_sync(0xffffffffu, value, step));
    if (lanes <= WARP)
        return value;
    __shared__ V warps[MOST_THREADS / WARP];
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    int count = lanes / WARP, first = thread / lanes * count;
    __syncthreads(); /* an earlier call's readers are done */
    if (thread % WARP == 0)
        warps[thread / WARP] = value;
    __syncthreads();
    value = warps[first];
    for (int i = 1; i < count; i++)
        value = operation(value, warps[first + i]);
    return value;
}

/* Raises *largest, if present, to the block's largest. Magnitudes order as their bits do. */
DEVICE void publish_largest(float *largest, float magnitude) {
    if (!largest)
        return;
    magnitude = reduce(magnitude, blockDim.x * blockDim.y, Max());
    if (threadIdx.x == 0 && threadIdx.y == 0)
        atomicMax(reinterpret_cast<unsigned *>(largest), __float_as_uint(magnitude));
}

/* The block's share of what `launch_shared` asked for. */
DEVICE char *shared_memory() {
    extern __shared__ __align__(128) char dynamic_shared_memory[];
    return dynamic_shared_memory;
}

/* ---- Launching ---- */

template <class... Parameters, class... Arguments>
cudaError_t launch_shared(void (*kernel)(Parameters...), cudaStream_t stream, dim3 grid, dim3 block,
                          int shared_bytes, Arguments... arguments) {
    if (!grid.x || !grid.y || !grid.z)
        return cudaSuccess;
    if (shared_bytes > 32 * 1024) /* a kernel must opt in to pass 48 KiB, static memory included */
        LAUNCH_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        shared_bytes));
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), cudaStream_t stream, dim3 grid, dim3 block,
                   Arguments... arguments) {
    return launch_shared(kernel, stream, grid, block, 0, arguments...);
}

static inline unsigned blocks_for(int64_t items, int64_t each = THREADS) {
    return (unsigned)ct_min(ct_divide_up(items, each), MOST_BLOCKS);
}

static inline cudaError_t clear_largest(cudaStream_t stream, float *largest) {
    return largest ? cudaMemsetAsync(largest, 0, sizeof *largest, stream) : cudaSuccess;
}

/* Calls choose(T()), with T the element type. */
template <class Choose> cudaError_t for_type(ct_dtype dtype, Choose choose) {
    return dtype == CT_F32 ? choose(float()) : choose(bf16());
}

/* Calls choose(T(), n), where n() is the constant count of elements in a pack. */
template <class Choose> cudaError_t for_format(ct_dtype dtype, bool wide, Choose choose) {
    return for_type(dtype, [&](auto type) {
        return wide ? choose(type, std::integral_constant<int, WIDE>())
                    : choose(type, std::integral_constant<int, 1>());
    });
}

#endif
