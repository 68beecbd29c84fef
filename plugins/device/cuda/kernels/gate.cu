/* An activation times another matrix, bound by memory bandwidth. */
#include "pointwise.cuh"

struct Activated {
    float value, slope;
};

/* GELU's (1 + tanh(u)) / 2 is sigmoid(2 u). */
template <class T> static DEVICE Activated apply(ct_activation activation, float x) {
    constexpr float LINEAR = 1.5957691216057308f, CUBIC = 0.044715f * LINEAR;
    bool gelu = activation == CT_GELU_TANH;
    float z = gelu ? x * (LINEAR + CUBIC * x * x) : x;
    /* The two add up to 1, but 1 - larger would cancel. */
    float larger = sigmoid<T>(fabsf(z)), smaller = exponential<T>(-fabsf(z)) * larger;
    float open = z < 0 ? smaller : larger, slope = smaller * larger;
    if (activation == CT_SIGMOID)
        return {open, slope};
    return {x * open, open + x * slope * (gelu ? LINEAR + 3 * CUBIC * x * x : 1)};
}

template <class T, int N> static __global__ void gate(ct_gate_args args) {
    for_packs<N>(args.x.rows, args.x.columns, [&](int64_t row, int64_t column) {
        Pack<T, N> gates = load<N>(at<T>(args.gate, row, column));
        Pack<T, N> x = load<N>(at<T>(args.x, row, column));
        float out[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            out[i] = apply<T>(args.activation, gates[i]).value * x[i];
        store(at<T>(args.out, row, column), pack<T>(out));
    });
}

template <class T, int N> static __global__ void gate_backward(ct_gate_args args) {
    for_packs<N>(args.x.rows, args.x.columns, [&](int64_t row, int64_t column) {
        Pack<T, N> gates = load<N>(at<T>(args.gate, row, column));
        Pack<T, N> x = load<N>(at<T>(args.x, row, column));
        Pack<T, N> d_out = load<N>(at<T>(args.d_out, row, column));
        float d_gate[N], d_x[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            Activated activated = apply<T>(args.activation, gates[i]);
            d_gate[i] = activated.slope * x[i] * d_out[i];
            d_x[i] = activated.value * d_out[i];
        }
        store(at<T>(args.d_gate, row, column), pack<T>(d_gate));
        store(at<T>(args.d_x, row, column), pack<T>(d_x));
    });
}

/* ---- A gate of one column. A warp takes a row. ---- */

template <class T, int N> static DEVICE Pack<T, N> times(const Pack<T, N> &x, float factor) {
    float products[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        products[i] = factor * x[i];
    return pack<T>(products);
}

template <class T, int N> static __global__ void gate_rows(ct_gate_args args) {
    for_warp_rows(args.x.rows, [&](int64_t row, int lane) {
        float open = apply<T>(args.activation, widen(*at<T>(args.gate, row, 0))).value;
        for (int64_t column = lane * N; column < args.x.columns; column += WARP * N)
            store(at<T>(args.out, row, column), times(load<N>(at<T>(args.x, row, column)), open));
    });
}

template <class T, int N> static __global__ void gate_rows_backward(ct_gate_args args) {
    for_warp_rows(args.x.rows, [&](int64_t row, int lane) {
        Activated activated = apply<T>(args.activation, widen(*at<T>(args.gate, row, 0)));
        float dot = 0;
        for (int64_t column = lane * N; column < args.x.columns; column += WARP * N) {
            Pack<T, N> x = load<N>(at<T>(args.x, row, column));
            Pack<T, N> d_out = load<N>(at<T>(args.d_out, row, column));
#pragma unroll
            for (int i = 0; i < N; i++)
                dot += x[i] * d_out[i];
            store(at<T>(args.d_x, row, column), times(d_out, activated.value));
        }
        dot = reduce(dot, WARP, Sum());
        __syncwarp(); /* d_gate may be the gate, which every lane reads */
        if (lane == 0)
            *at<T>(args.d_gate, row, 0) = narrow<T>(activated.slope * dot);
    });
}

static cudaError_t run_gate(cudaStream_t stream, const ct_gate_args &args, bool backward) {
    bool by_rows = args.gate.columns == 1;
    bool wide = is_wide(args.x) && is_wide(args.out) && is_wide(args.d_out) && is_wide(args.d_x) &&
                (by_rows || (is_wide(args.gate) && is_wide(args.d_gate)));
    return for_format(args.x.dtype, wide, [&](auto type, auto n) {
        using T = decltype(type);
        if (by_rows)
            return launch(backward ? gate_rows_backward<T, n()> : gate_rows<T, n()>, stream,
                          blocks_for(args.x.rows * WARP), THREADS, args);
        return launch(backward ? gate_backward<T, n()> : gate<T, n()>, stream,
                      blocks_for(args.x.rows * args.x.columns / n()), THREADS, args);
    });
}

cudaError_t launch_gate(cudaStream_t stream, const ct_gate_args *args) {
    return run_gate(stream, *args, false);
}

cudaError_t launch_gate_backward(cudaStream_t stream, const ct_gate_args *args) {
    return run_gate(stream, *args, true);
}
