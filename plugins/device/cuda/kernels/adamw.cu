/* AdamW in one pass over its state, bound by memory bandwidth. */
#include "common.cuh"

/* The step's constants, worked out in double on the host. */
struct Factors {
    float gradient, beta1, rest1, beta2, rest2, shrink, step, correction, epsilon;
    uint64_t key;
};

/* SplitMix64's output function. */
static __host__ DEVICE uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* BF16 rounds away from zero with the probability of the bits that it drops. */
template <class T> static DEVICE T round_state(float value, uint16_t noise) {
    if constexpr (std::is_same_v<T, float>)
        return value;
    else if (isfinite(value))
        return {(uint16_t)((__float_as_uint(value) + noise) >> 16)};
    else
        return narrow<bf16>(value);
}

template <class T, int N>
static __global__ void adamw(ct_adamw_args args, Factors factors, int64_t first, int64_t end) {
    T *masters = static_cast<T *>(args.master);
    T *first_moments = static_cast<T *>(args.first_moment);
    T *second_moments = static_cast<T *>(args.second_moment);
    int64_t step = (int64_t)gridDim.x * THREADS * N;
    first += ((int64_t)blockIdx.x * THREADS + threadIdx.x) * N;
    for (int64_t index = first; index < end; index += step) {
        Pack<T, N> gradient = load<N>(static_cast<const T *>(args.gradient) + index);
        Pack<T, N> master = load<N>(masters + index);
        Pack<T, N> mean = load<N>(first_moments + index), square = load<N>(second_moments + index);
        float weights[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            float g = factors.gradient * gradient[i];
            float m = factors.beta1 * mean[i] + factors.rest1 * g;
            float v = factors.beta2 * square[i] + factors.rest2 * g * g;
            /* A float cannot hold 1 - shrink for a small decay. */
            float change = factors.step * (m / (sqrtf(v) * factors.correction + factors.epsilon));
            float w = master[i] - (factors.shrink * master[i] + change);
            uint64_t noise = scramble(factors.key + (uint64_t)(index + i) * 0x9e3779b97f4a7c15u);
            master.items[i] = round_state<T>(w, (uint16_t)noise);
            mean.items[i] = round_state<T>(m, (uint16_t)(noise >> 16));
            square.items[i] = round_state<T>(v, (uint16_t)(noise >> 32));
            weights[i] = master[i];
        }
        store(masters + index, master);
        store(first_moments + index, mean);
        store(second_moments + index, square);
        if (args.rounded)
            store(static_cast<bf16 *>(args.rounded) + index, pack<bf16>(weights));
    }
}

static Factors factors_of(const ct_adamw_args &args) {
    Factors factors;
    factors.gradient = args.gradient_scale;
    factors.beta1 = args.beta1;
    factors.rest1 = 1 - args.beta1;
    factors.beta2 = args.beta2;
    factors.rest2 = 1 - args.beta2;
    factors.shrink = args.rate * args.decay;
    factors.step = args.rate / (1 - pow(args.beta1, (double)args.step));
    factors.correction = 1 / sqrt(1 - pow(args.beta2, (double)args.step));
    factors.epsilon = args.epsilon;
    factors.key = scramble(args.seed);
    return factors;
}

cudaError_t launch_adamw(cudaStream_t stream, const ct_adamw_args *args) {
    auto update = [&](bool wide, int64_t first, int64_t end) {
        return for_format(args->dtype, wide, [&](auto type, auto n) {
            return launch(adamw<decltype(type), n()>, stream, blocks_for((end - first) / n()),
                          THREADS, *args, factors_of(*args), first, end);
        });
    };
    bool aligned = is_aligned(args->master) && is_aligned(args->first_moment) &&
                   is_aligned(args->second_moment) && is_aligned(args->gradient) &&
                   is_aligned(args->rounded);
    int64_t body = aligned ? args->count - args->count % WIDE : 0;
    LAUNCH_TRY(update(true, 0, body));
    return update(false, body, args->count);
}
