/* out = a * map(x) / divisor + b * y in one pass, bound by memory bandwidth. A thread reads all of
 * its operands before it writes, so `out` may be any of them. */
#include "rounding.cuh"

/* The call's constants, worked out in double on the host. */
struct BlendFactors {
    float growth, epsilon; /* growth = b - 1 */
    uint64_t key;
};

/* a, over the divisor if all elements share it. */
static DEVICE float scale_of(const ct_blend_args &args) {
    if (!args.squares)
        return args.a;
    double norm = sqrt(*args.squares);
    return args.a / (norm < args.epsilon ? args.epsilon : norm); /* fmax would hide a NaN */
}

static DEVICE float scaled_map(float scale, ct_blend_map map, float x) {
    if (map == CT_BLEND_SIGN)
        return scale * (x > 0 ? 1 : x < 0 ? -1 : x);
    return map == CT_BLEND_SQUARE ? scale * x * x : scale * x;
}

template <class T, int N>
static DEVICE Pack<T, N> load_if_present(const void *from, int64_t index) {
    return from ? load<N>(static_cast<const T *>(from) + index) : Pack<T, N>{};
}

template <class T, int N>
static DEVICE void blend_pack(const ct_blend_args &args, const BlendFactors &factors, float scale,
                              int64_t index) {
    Pack<T, N> x = load<N>(static_cast<const T *>(args.x) + index);
    Pack<T, N> y = load_if_present<T, N>(args.y, index);
    Pack<T, N> variance = load_if_present<T, N>(args.variance, index);
    Pack<T, N> out = {};
    float stored[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        float value = scaled_map(scale, args.map, x[i]);
        if (args.variance)
            value /= sqrtf(variance[i]) + factors.epsilon;
        if (args.y)
            value = y[i] + (factors.growth * y[i] + value);
        out.set(i, args.seed ? round_state<T>(value, (uint16_t)noise_at(factors.key, index + i))
                             : narrow<T>(value));
        stored[i] = out[i];
    }
    store(static_cast<T *>(args.out) + index, out);
    if (args.rounded)
        store(static_cast<bf16 *>(args.rounded) + index, pack<bf16>(stored));
}

/* The elements past the last whole pack go to a thread each. */
template <class T, int N>
static __global__ void __launch_bounds__(THREADS, 4)
    blend(ct_blend_args args, BlendFactors factors) {
    float scale = scale_of(args);
    int64_t thread = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    int64_t body = args.count - args.count % N;
#pragma unroll 1
    for (int64_t index = thread * N; index < body; index += (int64_t)gridDim.x * THREADS * N)
        blend_pack<T, N>(args, factors, scale, index);
    if (N > 1 && body + thread < args.count)
        blend_pack<T, 1>(args, factors, scale, body + thread);
}

cudaError_t launch_blend(cudaStream_t stream, const ct_blend_args *args) {
    BlendFactors factors = {(float)(args->b - 1), (float)args->epsilon, scramble(args->seed)};
    bool wide = is_aligned(args->x) && is_aligned(args->y) && is_aligned(args->variance) &&
                is_aligned(args->out) && is_aligned(args->rounded);
    return for_format(args->dtype, wide, [&](auto type, auto n) {
        return launch(blend<decltype(type), n()>, stream, blocks_for(args->count, THREADS * n()),
                      THREADS, *args, factors);
    });
}
