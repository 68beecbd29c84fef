/* Kernels that touch each element once, and are bound by memory bandwidth. */
#include "pointwise.cuh"

template <class X, class Addend, class Out, int N>
static __global__ void combine(ct_combine_args args) {
    for_packs<N>(args.out.rows, args.out.columns, [&](int64_t row, int64_t column) {
        Pack<X, N> x = load<N>(at<X>(args.x, row, column));
        if constexpr (std::is_same_v<X, Out>) {
            if (args.scale == 1 && !args.addend.data)
                return store(at<Out>(args.out, row, column), x);
        }
        float out[N];
        if (args.addend.data) {
            Pack<Addend, N> addend = load<N>(at<Addend>(args.addend, row, column));
#pragma unroll
            for (int i = 0; i < N; i++)
                out[i] = args.scale * x[i] + addend[i];
        } else {
#pragma unroll
            for (int i = 0; i < N; i++)
                out[i] = args.scale * x[i];
        }
        store(at<Out>(args.out, row, column), pack<Out>(out));
    });
}

static ct_combine_args combine_columns(ct_combine_args args, int64_t first, int64_t count) {
    args.x = ct_matrix_columns(args.x, first, count);
    args.addend = ct_matrix_columns(args.addend, first, count);
    args.out = ct_matrix_columns(args.out, first, count);
    return args;
}

static cudaError_t combine_part(cudaStream_t stream, const ct_combine_args &args, bool wide) {
    return for_format(args.out.dtype, wide, [&](auto out, auto n) {
        return for_type(args.x.dtype, [&](auto x) {
            return for_type(args.addend.dtype, [&](auto addend) {
                constexpr int N = decltype(n)::value;
                return launch(combine<decltype(x), decltype(addend), decltype(out), N>, stream,
                              blocks_for(args.out.rows * args.out.columns / N), THREADS, args);
            });
        });
    });
}

/* A flat buffer may have any length, so its last few elements go by themselves. */
cudaError_t launch_combine(cudaStream_t stream, const ct_combine_args *args) {
    int64_t tail = args->out.columns % WIDE, body = args->out.columns - tail;
    ct_combine_args most = combine_columns(*args, 0, body);
    if (!is_wide(most.x) || !is_wide(most.addend) || !is_wide(most.out))
        return combine_part(stream, *args, false);
    LAUNCH_TRY(combine_part(stream, most, true));
    return combine_part(stream, combine_columns(*args, body, tail), false);
}

template <class T, int N> static __global__ void fill(ct_matrix matrix, float value) {
    float values[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = value;
    for_packs<N>(matrix.rows, matrix.columns, [&](int64_t row, int64_t column) {
        store(at<T>(matrix, row, column), pack<T>(values));
    });
}

cudaError_t launch_fill(cudaStream_t stream, ct_matrix matrix, float value) {
    return for_format(matrix.dtype, is_wide(matrix), [&](auto type, auto n) {
        return launch(fill<decltype(type), n()>, stream,
                      blocks_for(matrix.rows * matrix.columns / n()), THREADS, matrix, value);
    });
}

/* A row's heads share one row of the table, which the cache serves. A row has `pairs` to rotate. */
template <class T, int N, bool FINDS_LARGEST>
static __global__ void rope(ct_rope_args args, int head_size, int pairs, float *largest) {
    int half = (int)args.table.columns / 2;
    float magnitude = 0;
    for_packs<N>(args.x.rows, pairs, [&](int64_t row, int64_t pair) {
        int head = (int)pair / half, index = (int)pair % half;
        T *x = at<T>(args.x, row, head * head_size + index);
        Pack<T, N> low = load<N>(x), high = load<N>(x + half);
        rotate(low, high, load_angles<N>(args, row, index), args.inverse);
        store(x, low);
        store(x + half, high);
        if constexpr (FINDS_LARGEST)
            magnitude = largest_of(low, largest_of(high, magnitude));
    });
    if constexpr (FINDS_LARGEST)
        publish_largest(largest, magnitude);
}

cudaError_t launch_rope(cudaStream_t stream, const ct_rope_args *args, int64_t head_size,
                        float *largest) {
    int pairs = head_size ? args->x.columns / head_size * (args->table.columns / 2) : 0;
    bool wide = is_wide(args->x) && is_wide(args->table) && args->table.columns % (2 * WIDE) == 0 &&
                head_size % WIDE == 0;
    return for_format(args->x.dtype, wide, [&](auto type, auto n) {
        using T = decltype(type);
        return launch(largest ? rope<T, n(), true> : rope<T, n(), false>, stream,
                      blocks_for(args->x.rows * pairs / n()), THREADS, *args, (int)head_size, pairs,
                      largest);
    });
}

template <class T, int N> static __global__ void swiglu(ct_swiglu_args args) {
    float largest = 0;
    for_packs<N>(args.out.rows, args.out.columns, [&](int64_t row, int64_t column) {
        const T *gate_up = at<T>(args.gate_up, row, column);
        Pack<T, N> gate = load<N>(gate_up), up = load<N>(gate_up + args.out.columns);
        Pack<T, N> packed = activate(gate, up);
        store(at<T>(args.out, row, column), packed);
        if (args.largest)
            largest = largest_of(packed, largest);
    });
    publish_largest(args.largest, largest);
}

template <class T, int N> static __global__ void swiglu_backward(ct_swiglu_args args) {
    float largest = 0;
    for_packs<N>(args.out.rows, args.out.columns, [&](int64_t row, int64_t column) {
        T *gate_up = at<T>(args.gate_up, row, column);
        Pack<T, N> gate = load<N>(gate_up), up = load<N>(gate_up + args.out.columns);
        activate_backward(gate, up, load<N>(at<T>(args.out, row, column)));
        store(gate_up, gate);
        store(gate_up + args.out.columns, up);
        if (args.largest)
            largest = largest_of(gate, largest_of(up, largest));
    });
    publish_largest(args.largest, largest);
}

static cudaError_t run_swiglu(cudaStream_t stream, const ct_swiglu_args &args, bool backward) {
    LAUNCH_TRY(clear_largest(stream, args.largest));
    bool wide = is_wide(args.gate_up) && is_wide(args.out);
    return for_format(args.out.dtype, wide, [&](auto type, auto n) {
        using T = decltype(type);
        return launch(backward ? swiglu_backward<T, n()> : swiglu<T, n()>, stream,
                      blocks_for(args.out.rows * args.out.columns / n()), THREADS, args);
    });
}

cudaError_t launch_swiglu(cudaStream_t stream, const ct_swiglu_args *args) {
    return run_swiglu(stream, *args, false);
}

cudaError_t launch_swiglu_backward(cudaStream_t stream, const ct_swiglu_args *args) {
    return run_swiglu(stream, *args, true);
}
