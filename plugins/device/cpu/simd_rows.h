/* Loops over one run of elements. All are bound by memory traffic. */
#ifndef CPU_SIMD_ROWS_H
#define CPU_SIMD_ROWS_H

#include "simd_vector.h"

/* The largest lane, as `out` would hold it. */
INLINE float as_stored(span out, vector largest) {
    return lanes_maximum(out.bf16 ? nearest_bf16(largest) : largest);
}

KERNEL
void combine(span out, span x, float scale, span addend, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vector value = load(x, i, count);
        store(out, i, count, addend.data ? scale * value + load(addend, i, count) : scale * value);
    }
}

KERNEL
float largest_magnitude(span x, int64_t count) {
    vector largest = {0};
    for (int64_t i = 0; i < count; i += LANES)
        largest = larger_magnitude(largest, load(x, i, count));
    return lanes_maximum(largest);
}

KERNEL
float dot(span x, span y, int64_t count) {
    vector sum = {0};
    for (int64_t i = 0; i < count; i += LANES)
        sum += load(x, i, count) * load(y, i, count);
    return lanes_sum(sum);
}

KERNEL
double sum_squares(span x, int64_t count) {
    doubles sums = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        doubles value = __builtin_convertvector(load(x, i, count), doubles);
        sums += value * value;
    }
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

KERNEL
float normalize(span out, span x, span weight, float weight_offset, float inverse_rms,
                int64_t count) {
    vector largest = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vector value = load(x, i, count) * inverse_rms * (load(weight, i, count) + weight_offset);
        largest = larger_magnitude(largest, value);
        store(out, i, count, value);
    }
    return as_stored(out, largest);
}

/* With n = x * inverse_rms and g = d_out * weight: d_x = inverse_rms * (g - n * mean(g n)). */
KERNEL
void normalize_backward(const norm_gradient_run *given, int64_t count) {
    const norm_gradient_run run = *given;
    span d_weight = span_floats(run.d_weight);
    vector sum = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vector term = load(run.x, i, count) * run.inverse_rms * load(run.d_out, i, count);
        sum += term * (load(run.weight, i, count) + run.weight_offset);
        store(d_weight, i, count, load(d_weight, i, count) + term);
    }
    float pull = lanes_sum(sum) / (float)count * run.inverse_rms;
    for (int64_t i = 0; i < count; i += LANES) {
        vector weighted =
            load(run.d_out, i, count) * (load(run.weight, i, count) + run.weight_offset);
        vector d_x = run.inverse_rms * (weighted - load(run.x, i, count) * pull);
        store(run.d_x, i, count, run.d_residual.data ? d_x + load(run.d_residual, i, count) : d_x);
    }
}

KERNEL
void rotate(span x, const float *table, float sign, int64_t half) {
    span upper = span_from(x, half);
    for (int64_t i = 0; i < half; i += LANES) {
        vector cosine = load(span_floats(table), i, half);
        vector sine = sign * load(span_floats(table + half), i, half);
        vector a = load(x, i, half), b = load(upper, i, half);
        store(x, i, half, a * cosine - b * sine);
        store(upper, i, half, b * cosine + a * sine);
    }
}

INLINE vector sigmoid(vector x) { return 1.0F / (1.0F + exponential(-x)); }

KERNEL
float swiglu(span gate, span up, span out, int64_t count) {
    vector largest = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vector g = load(gate, i, count), value = g * sigmoid(g) * load(up, i, count);
        largest = larger_magnitude(largest, value);
        store(out, i, count, value);
    }
    return as_stored(out, largest);
}

KERNEL
float swiglu_backward(span gate, span up, span d_out, int64_t count) {
    vector largest = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vector g = load(gate, i, count), s = sigmoid(g), d = load(d_out, i, count);
        vector d_gate = d * load(up, i, count) * s * (1.0F + g * (1.0F - s)), d_up = d * g * s;
        largest = larger_magnitude(larger_magnitude(largest, d_gate), d_up);
        store(gate, i, count, d_gate);
        store(up, i, count, d_up);
    }
    return as_stored(gate, largest);
}

/* Lanes past the end are -inf, which has no weight. */
INLINE vector load_logits(span x, int64_t index, int64_t count) {
    if (__builtin_expect(index + LANES <= count, 1))
        return load_whole(x, index);
    return choose(lane_numbers() < (int32_t)(count - index), load_tail(x, index, count),
                  splat(-INFINITY));
}

/* Returns the activation, and sets its slope. GELU's 1 + tanh(u) is 2 sigmoid(2 u). */
INLINE vector activate(ct_activation activation, vector x, vector *slope) {
    const float steepness = (float)(M_2_SQRTPI * M_SQRT2), bend = 0.044715F;
    bool gelu = activation == CT_GELU_TANH;
    vector inner = gelu ? steepness * x * (1.0F + bend * x * x) : x;
    vector open = sigmoid(inner), opening = open * sigmoid(-inner); /* 1 - open would cancel */
    if (gelu)
        opening *= steepness * (1.0F + 3 * bend * x * x);
    *slope = activation == CT_SIGMOID ? opening : open + x * opening;
    return activation == CT_SIGMOID ? open : x * open;
}

KERNEL
void apply_gate(const gate_run *given, int64_t count) {
    const gate_run run = *given;
    for (int64_t i = 0; i < count; i += LANES) {
        vector slope, value = activate(run.activation, load(run.gate, i, count), &slope);
        store(run.out, i, count, run.x.data ? value * load(run.x, i, count) : value);
    }
}

KERNEL
void gate_backward(const gate_run *given, int64_t count) {
    const gate_run run = *given;
    for (int64_t i = 0; i < count; i += LANES) {
        vector slope, value = activate(run.activation, load(run.gate, i, count), &slope);
        vector d_out = load(run.d_out, i, count), d_gate = d_out * slope;
        store(run.d_gate, i, count, run.x.data ? d_gate * load(run.x, i, count) : d_gate);
        if (run.x.data)
            store(run.d_x, i, count, d_out * value);
    }
}

KERNEL
void add_product(float *sum, span x, span y, int64_t count) {
    span total = span_floats(sum);
    for (int64_t i = 0; i < count; i += LANES)
        store(total, i, count, load(total, i, count) + load(x, i, count) * load(y, i, count));
}

KERNEL
float log_sum_exp(span x, int64_t count) {
    enum { STRETCH = 256 * LANES }; /* summed in fp32; a whole vocabulary would lose digits */
    vector peaks = splat(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES)
        peaks = maximum(load_logits(x, i, count), peaks);
    float peak = lanes_maximum(peaks);
    if (peak == -INFINITY)
        peak = 0;
    double total = 0;
    for (int64_t first = 0; first < count; first += STRETCH) {
        vector sum = {0};
        for (int64_t i = first; i < ct_min(first + STRETCH, count); i += LANES)
            sum += exponential(load_logits(x, i, count) - peak);
        total += lanes_sum(sum);
    }
    return (float)(peak + log(total));
}

KERNEL
void softmax(span x, float normalizer, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        store(x, i, count, scale * exponential(load(x, i, count) - normalizer));
}

/* A bijection in which every bit of the input moves every bit of the output. */
INLINE words scramble(words x) {
    x = (x ^ (x >> 16)) * 0x85EBCA6BU;
    x = (x ^ (x >> 13)) * 0xC2B2AE35U;
    return x ^ (x >> 16);
}

/* 32 random bits for each element from `i` of a run. */
INLINE words noise_at(noise_source source, int64_t i) {
    words index = (words)lane_numbers() + (source.first_index + (uint32_t)i);
    return scramble(scramble(index + source.keys[0]) ^ source.keys[1]);
}

KERNEL
void adamw(const adamw_run *given, int64_t count) {
    const adamw_run run = *given;
    for (int64_t i = 0; i < count; i += LANES) {
        vector g = run.gradient_scale * load(run.gradient, i, count);
        vector m = run.beta1 * load(run.first_moment, i, count) + run.rest1 * g;
        vector v = run.beta2 * load(run.second_moment, i, count) + run.rest2 * g * g;
        vector w = load(run.master, i, count);
        w -= run.shrink * w +
             run.step_size * m / (square_root(v) * run.inverse_correction + run.epsilon);
        if (run.master.bf16) {
            words noise = noise_at(run.noise, i);
            w = cut_to_bf16(w, scramble(noise + run.noise.keys[0]) >> 16);
            m = cut_to_bf16(m, noise >> 16);
            v = cut_to_bf16(v, noise & 0xFFFF);
        }
        store(run.first_moment, i, count, m);
        store(run.second_moment, i, count, v);
        store(run.master, i, count, w);
        if (run.rounded.data)
            store(run.rounded, i, count, w);
    }
}

/* Zeros and NaN pass through. */
INLINE vector sign_of(vector x) {
    return choose(x > 0.0F, splat(1), choose(x < 0.0F, splat(-1), x));
}

KERNEL
void blend(const blend_run *given, int64_t count) {
    const blend_run run = *given;
    for (int64_t i = 0; i < count; i += LANES) {
        vector x = load(run.x, i, count);
        vector value = run.scale * (run.map == CT_BLEND_SIGN ? sign_of(x) : x);
        if (run.map == CT_BLEND_SQUARE)
            value *= x;
        if (run.variance.data)
            value /= square_root(load(run.variance, i, count)) + run.epsilon;
        if (run.y.data) {
            vector y = load(run.y, i, count);
            value = y + (run.growth * y + value);
        }
        if (run.stochastic)
            value = cut_to_bf16(value, noise_at(run.noise, i) >> 16);
        store(run.out, i, count, value);
        if (run.rounded.data)
            store(run.rounded, i, count, value);
    }
}

/* LANES codes, each in the low four bits of its lane. A little-endian word holds eight in order. */
INLINE words spread_codes(const uint8_t *codes) {
    uint32_t first = 0, second = 0;
    memcpy(&first, codes, LANES == 4 ? 2 : 4);
    if (LANES == 16)
        memcpy(&second, codes + 4, 4);
    words lanes = (words)lane_numbers(), in_first = (words)(lanes < 8);
    return ((in_first & first) | (~in_first & second)) >> (lanes % 8 * 4);
}

/* A run has only 16 different weights, so those are scaled and rounded, and then looked up. */
KERNEL
void unpack_nf4(span out, const ct_nf4_run *runs, int64_t run_count) {
    static const float levels[16] = {CT_NF4_CODES};
    for (int64_t run = 0; run < run_count; run++) {
        vector weights[16 / LANES];
#pragma GCC unroll 4
        for (int64_t i = 0; i < 16; i += LANES) {
            vector exact = runs[run].scale * get(levels + i);
            weights[i / LANES] = out.bf16 ? nearest_bf16(exact) : exact;
        }
#pragma GCC unroll 8
        for (int64_t i = 0; i < CT_NF4_RUN; i += LANES)
            store_exact(out, run * CT_NF4_RUN + i,
                        look_up(weights, spread_codes(runs[run].codes + i / 2)));
    }
}

#endif
