/* AdamW in one pass over its state, bound by memory bandwidth. */
#include "rounding.cuh"
#include "tensors.cuh"

/* The step's constants, worked out in double on the host. */
struct Factors {
    float gradient, beta1, rest1, beta2, rest2, step, correction, epsilon;
};

/* What differs from one tensor to the next. */
struct AdamwTensor {
    void *master, *first_moment, *second_moment;
    const void *gradient;
    bf16 *rounded;
    int64_t count;
    uint64_t key;
    float shrink;
};

template <class T, int N>
static DEVICE void update(const AdamwTensor &tensor, const Factors &factors, int64_t index) {
    T *masters = static_cast<T *>(tensor.master) + index;
    T *first_moments = static_cast<T *>(tensor.first_moment) + index;
    T *second_moments = static_cast<T *>(tensor.second_moment) + index;
    Pack<T, N> gradient = load<N>(static_cast<const T *>(tensor.gradient) + index);
    Pack<T, N> master = load<N>(masters);
    Pack<T, N> mean = load<N>(first_moments), square = load<N>(second_moments);
    float weights[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        float g = factors.gradient * gradient[i];
        float m = factors.beta1 * mean[i] + factors.rest1 * g;
        float v = factors.beta2 * square[i] + factors.rest2 * g * g;
        /* A float cannot hold 1 - shrink for a small decay. */
        float change = factors.step * (m / (sqrtf(v) * factors.correction + factors.epsilon));
        float w = master[i] - (tensor.shrink * master[i] + change);
        uint64_t noise = noise_at(tensor.key, index + i);
        master.set(i, round_state<T>(w, (uint16_t)noise));
        mean.set(i, round_state<T>(m, (uint16_t)(noise >> 16)));
        square.set(i, round_state<T>(v, (uint16_t)(noise >> 32)));
        weights[i] = master[i];
    }
    store(masters, master);
    store(first_moments, mean);
    store(second_moments, square);
    if (tensor.rounded)
        store(tensor.rounded + index, pack<bf16>(weights));
}

template <class T>
static __global__ void __launch_bounds__(THREADS, 3)
    adamw(const __grid_constant__ Table<AdamwTensor> table, Factors factors) {
    for_chunks(table, [&](const AdamwTensor &tensor, int64_t first, int count) {
        int body = wide_count((uintptr_t)tensor.master | (uintptr_t)tensor.first_moment |
                                  (uintptr_t)tensor.second_moment | (uintptr_t)tensor.gradient |
                                  (uintptr_t)tensor.rounded,
                              count);
#pragma unroll 1
        for (int i = threadIdx.x * WIDE; i < body; i += THREADS * WIDE)
            update<T, WIDE>(tensor, factors, first + i);
#pragma unroll 1
        for (int i = body + threadIdx.x; i < count; i += THREADS)
            update<T, 1>(tensor, factors, first + i);
    });
}

static Factors factors_of(const ct_adamw_args &args) {
    Factors factors;
    factors.gradient = args.gradient_scale;
    factors.beta1 = args.beta1;
    factors.rest1 = 1 - args.beta1;
    factors.beta2 = args.beta2;
    factors.rest2 = 1 - args.beta2;
    factors.step = args.rate / (1 - pow(args.beta1, (double)args.step));
    factors.correction = 1 / sqrt(1 - pow(args.beta2, (double)args.step));
    factors.epsilon = args.epsilon;
    return factors;
}

static AdamwTensor tensor_of(const ct_adamw_args &args) {
    AdamwTensor tensor = {};
    tensor.master = args.master;
    tensor.first_moment = args.first_moment;
    tensor.second_moment = args.second_moment;
    tensor.gradient = args.gradient;
    tensor.rounded = static_cast<bf16 *>(args.rounded);
    tensor.count = args.count;
    tensor.key = scramble(args.seed);
    tensor.shrink = args.rate * args.decay;
    return tensor;
}

cudaError_t launch_adamw(cudaStream_t stream, const ct_adamw_args *each, int32_t count) {
    auto describe = [&](int32_t index) { return tensor_of(each[index]); };
    return for_tables(count, describe, [&](const Table<AdamwTensor> &table) {
        return for_type(each->dtype, [&](auto type) {
            return launch(adamw<decltype(type)>, stream, table.chunks, THREADS, table,
                          factors_of(*each));
        });
    });
}
