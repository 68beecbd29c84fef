/* FP8 with one scale for the tensor. One reading of x gives both the copy and its transpose, which
 * passes through shared memory a tile at a time. Bound by memory bandwidth. */
#include "common.cuh"

#include <cuda_fp8.h>

constexpr int TILE = 64, RUN = 16; /* a thread takes RUN elements of a tile's row, then column */
static_assert(TILE * TILE == THREADS * RUN);

using Bytes = Pack<uint8_t, RUN>;

template <class T, int N> static __global__ void find_largest(ct_matrix x, float *largest) {
    float magnitude = 0;
    for_packs<N>(x.rows, x.columns, [&](int64_t row, int64_t column) {
        magnitude = largest_of(load<N>(at<T>(x, row, column)), magnitude);
    });
    publish_largest(largest, magnitude);
}

cudaError_t launch_raise_largest(cudaStream_t stream, ct_matrix x, float *largest) {
    return for_format(x.dtype, is_wide(x), [&](auto type, auto n) {
        return launch(find_largest<decltype(type), n()>, stream,
                      blocks_for(x.rows * x.columns / n()), THREADS, x, largest);
    });
}

/* Zeros past the matrix's edges. */
template <class T, bool ALIGNED>
static DEVICE Pack<T, RUN> load_run(const ct_matrix &x, int64_t row, int64_t column) {
    Pack<T, RUN> values = {};
    if (row >= x.rows || column >= x.columns)
        return values;
    if constexpr (ALIGNED) {
        values = load<RUN>(at<T>(x, row, column));
    } else {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (column + i < x.columns)
                values.set(i, *at<T>(x, row, column + i));
    }
    return values;
}

template <bool ALIGNED>
static DEVICE void store_run(const ct_matrix &to, int64_t row, int64_t column, const Bytes &bytes) {
    if (!to.data || row >= to.rows || column >= to.columns)
        return;
    if constexpr (ALIGNED) {
        store(at<uint8_t>(to, row, column), bytes);
    } else {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (column + i < to.columns)
                *at<uint8_t>(to, row, column + i) = bytes.items[i];
    }
}

/* A division for each element would cost as many instructions as all the rest, so `x / scale` is
 * x * first * second. `first` is a power of two that keeps the reciprocal of a tiny scale finite.
 */
struct Reciprocal {
    float first, second;
    DEVICE Reciprocal(float scale)
        : first(scale < 0x1p-100f ? 0x1p64f : 1), second(1 / (scale * first)) {}
    DEVICE float operator()(float x) const { return x * first * second; }
};

template <class T, bool ALIGNED> static __global__ void quantize(ct_quantize_args args, bool e4m3) {
    __shared__ uint32_t tile[TILE][TILE / 4 + 1];
    unsigned across = max((unsigned)((args.x.columns + TILE - 1) / TILE), 1u);
    int64_t top = (int64_t)(blockIdx.x / across) * TILE;
    int64_t left = (int64_t)(blockIdx.x % across) * TILE;
    int line = threadIdx.x / (TILE / RUN), start = threadIdx.x % (TILE / RUN) * RUN;

    Pack<T, RUN> x = load_run<T, ALIGNED>(args.x, top + line, left + start);
    float scale = *args.largest / (e4m3 ? 448.0f : 57344.0f);
    scale = scale == 0 ? 1 : scale;
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *args.scale = scale;
    Reciprocal shrink(scale);
    uint16_t pairs[RUN / 2];
#pragma unroll
    for (int i = 0; i < RUN; i += 2)
        pairs[i / 2] = __nv_cvt_float2_to_fp8x2(make_float2(shrink(x[i]), shrink(x[i + 1])),
                                                __NV_SATFINITE, e4m3 ? __NV_E4M3 : __NV_E5M2);
    Bytes bytes;
    memcpy(&bytes, pairs, RUN);
    store_run<ALIGNED>(args.out, top + line, left + start, bytes);
    if (!args.transposed.data)
        return;

#pragma unroll
    for (int i = 0; i < RUN / 4; i++)
        tile[line][start / 4 + i] = pairs[2 * i] | (uint32_t)pairs[2 * i + 1] << 16;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; i++)
        bytes.items[i] = (uint8_t)(tile[start + i][line / 4] >> line % 4 * 8);
    store_run<ALIGNED>(args.transposed, left + line, top + start, bytes);
}

static bool has_whole_runs(const ct_matrix &matrix) {
    return !matrix.data ||
           (is_aligned(matrix.data) && matrix.columns % RUN == 0 && matrix.stride % RUN == 0);
}

cudaError_t launch_quantize(cudaStream_t stream, const ct_quantize_args *given, float *scratch) {
    ct_quantize_args args = *given;
    if (!args.largest) {
        args.largest = scratch;
        LAUNCH_TRY(clear_largest(stream, scratch));
        LAUNCH_TRY(launch_raise_largest(stream, args.x, scratch));
    }
    bool e4m3 = (args.out.data ? args.out : args.transposed).dtype == CT_E4M3;
    bool aligned = is_wide(args.x) && args.x.columns % RUN == 0 && has_whole_runs(args.out) &&
                   has_whole_runs(args.transposed);
    /* An empty matrix still has a scale. */
    int64_t tiles = ct_max(1, ct_divide_up(args.x.rows, TILE) * ct_divide_up(args.x.columns, TILE));
    return for_type(args.x.dtype, [&](auto type) {
        using T = decltype(type);
        return launch(aligned ? quantize<T, true> : quantize<T, false>, stream, tiles, THREADS,
                      args, e4m3);
    });
}
