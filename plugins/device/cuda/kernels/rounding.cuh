/* Stochastic rounding of an optimizer's state. */
#ifndef CUDA_KERNELS_ROUNDING_CUH
#define CUDA_KERNELS_ROUNDING_CUH

#include "common.cuh"

/* SplitMix64's output function. */
static __host__ DEVICE uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* 64 random bits for an element. `key` is the scrambled seed. */
static DEVICE uint64_t noise_at(uint64_t key, int64_t index) {
    return scramble(key + (uint64_t)index * 0x9e3779b97f4a7c15u);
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

#endif
