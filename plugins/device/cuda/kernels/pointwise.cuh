/* The maths of RoPE and SwiGLU on packs, for their own kernels and for the GEMMs that end in them.
 */
#ifndef CUDA_KERNELS_POINTWISE_CUH
#define CUDA_KERNELS_POINTWISE_CUH

#include "common.cuh"

template <int N> struct Angles { Pack<float, N> cosines, sines; };

/* For the pairs of a head from `index` on. */
template <int N> DEVICE Angles<N> load_angles(const ct_rope_args &args, int64_t row, int index) {
    const float *angles = at<float>(args.table, args.positions[row], index);
    return {load<N>(angles), load<N>(angles + args.table.columns / 2)};
}

template <class T, int N>
DEVICE void rotate(Pack<T, N> &low, Pack<T, N> &high, const Angles<N> &angles, bool inverse) {
    float sign = inverse ? -1.0f : 1.0f, new_low[N], new_high[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        float sine = sign * angles.sines[i];
        new_low[i] = low[i] * angles.cosines[i] - high[i] * sine;
        new_high[i] = high[i] * angles.cosines[i] + low[i] * sine;
    }
    low = pack<T>(new_low);
    high = pack<T>(new_high);
}

template <class T> DEVICE float sigmoid(float x) {
    float divisor = 1 + exponential<T>(-x);
    return std::is_same_v<T, float> ? 1 / divisor : __fdividef(1, divisor);
}

template <class T, int N> DEVICE Pack<T, N> activate(const Pack<T, N> &gate, const Pack<T, N> &up) {
    float out[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        out[i] = gate[i] * sigmoid<T>(gate[i]) * up[i];
    return pack<T>(out);
}

/* Replaces `gate` and `up` with their gradients, given the output's as weight * d_out. */
template <class T, int N>
DEVICE void activate_backward(Pack<T, N> &gate, Pack<T, N> &up, const Pack<T, N> &d_out,
                              float weight = 1) {
    float d_gate[N], d_up[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        float open = sigmoid<T>(gate[i]);
        d_gate[i] = weight * d_out[i] * up[i] * open * (1 + gate[i] * (1 - open));
        d_up[i] = weight * d_out[i] * gate[i] * open;
    }
    gate = pack<T>(d_gate);
    up = pack<T>(d_up);
}

#endif
