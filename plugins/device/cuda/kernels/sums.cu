/* Sums that give the same bits on every run: blocks leave partial sums, and a second kernel adds
 * those in a fixed order. Bound by memory bandwidth. */
#include "tensors.cuh"

constexpr int COLUMN_PARTS = 128, SQUARE_PARTS = 2048;
constexpr int ROW_LANES = THREADS / WARP;

template <class T>
static __global__ void __launch_bounds__(MOST_THREADS)
    add_partials(const float *partials, int count, ct_matrix gradient, float scale) {
    __shared__ float sums[WARP][WARP];
    int64_t column = (int64_t)blockIdx.x * WARP + threadIdx.x;
    float sum = 0;
    if (column < gradient.columns) {
#pragma unroll 4
        for (int part = threadIdx.y; part < count; part += WARP)
            sum += partials[part * gradient.columns + column];
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y || column >= gradient.columns)
        return;
    for (int i = 1; i < WARP; i++)
        sum += sums[i][threadIdx.x];
    T *to = at<T>(gradient, 0, column);
    *to = narrow<T>(widen(*to) + scale * sum);
}

cudaError_t launch_add_partials(cudaStream_t stream, const float *partials, int count,
                                ct_matrix gradient, float scale) {
    if (!gradient.data || !count)
        return cudaSuccess;
    return for_type(gradient.dtype, [&](auto type) {
        return launch(add_partials<decltype(type)>, stream, ct_divide_up(gradient.columns, WARP),
                      dim3(WARP, WARP), partials, count, gradient, scale);
    });
}

template <class T, int N> static __global__ void sum_columns(ct_matrix x, float *partials) {
    __shared__ float shared[ROW_LANES][N][WARP];
    int64_t column = ((int64_t)blockIdx.x * WARP + threadIdx.x) * N;
    int64_t rows = column < x.columns ? x.rows : 0;
    float sums[N] = {};
#pragma unroll 4
    for (int64_t row = blockIdx.y * ROW_LANES + threadIdx.y; row < rows;
         row += gridDim.y * ROW_LANES) {
        Pack<T, N> values = load<N>(at<T>(x, row, column));
#pragma unroll
        for (int i = 0; i < N; i++)
            sums[i] += values[i];
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        shared[threadIdx.y][i][threadIdx.x] = sums[i];
    __syncthreads();
    if (threadIdx.y || column >= x.columns)
        return;
#pragma unroll
    for (int i = 0; i < N; i++)
        for (int lane = 1; lane < ROW_LANES; lane++)
            sums[i] += shared[lane][i][threadIdx.x];
    store(partials + blockIdx.y * x.columns + column, pack<float>(sums));
}

static int column_parts(const ct_column_sum_args *args) {
    return ct_min(ct_divide_up(args->x.rows, 4 * ROW_LANES), COLUMN_PARTS);
}

int64_t column_sum_scratch_bytes(const ct_column_sum_args *args) {
    return column_parts(args) * args->x.columns * (int64_t)sizeof(float);
}

cudaError_t launch_column_sum(cudaStream_t stream, const ct_column_sum_args *args, void *scratch) {
    float *partials = static_cast<float *>(scratch);
    LAUNCH_TRY(for_format(args->x.dtype, is_wide(args->x), [&](auto type, auto n) {
        dim3 grid(ct_divide_up(args->x.columns, WARP * n()), column_parts(args));
        return launch(sum_columns<decltype(type), n()>, stream, grid, dim3(WARP, ROW_LANES),
                      args->x, partials);
    }));
    return launch_add_partials(stream, partials, column_parts(args), args->gradient, args->scale);
}

static __global__ void __launch_bounds__(MOST_THREADS)
    add_terms(const double *terms, int64_t count, double *total) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
        sum += terms[i];
    sum = reduce(sum, blockDim.x, Sum());
    if (threadIdx.x == 0)
        *total += sum;
}

cudaError_t launch_add_terms(cudaStream_t stream, const double *terms, int64_t count,
                             double *total) {
    return launch(add_terms, stream, count ? 1 : 0, count > THREADS ? MOST_THREADS : THREADS, terms,
                  count, total);
}

struct SquaredTensor {
    const void *x;
    int64_t count;
};

template <class T>
static __global__ void __launch_bounds__(THREADS, 4)
    sum_squares(const __grid_constant__ Table<SquaredTensor> table, double *terms) {
    double sum = 0;
    for_chunks(table, [&](const SquaredTensor &tensor, int64_t first, int count) {
        const T *x = static_cast<const T *>(tensor.x) + first;
        int body = wide_count((uintptr_t)x, count);
        Pack<T, WIDE> packs[CHUNK_PACKS] = {};
#pragma unroll
        for (int k = 0; k < CHUNK_PACKS; k++)
            if (int index = (k * THREADS + threadIdx.x) * WIDE; index < body)
                packs[k] = load<WIDE>(x + index);
#pragma unroll
        for (int k = 0; k < CHUNK_PACKS; k++)
#pragma unroll
            for (int i = 0; i < WIDE; i++)
                sum += (double)packs[k][i] * packs[k][i];
#pragma unroll 4
        for (int i = body + threadIdx.x; i < count; i += THREADS)
            sum += (double)widen(x[i]) * widen(x[i]);
    });
    sum = reduce(sum, THREADS, Sum());
    if (threadIdx.x == 0)
        terms[blockIdx.x] = sum;
}

int64_t sum_squares_scratch_bytes(int32_t count) {
    return ct_divide_up(count, Table<SquaredTensor>::CAPACITY) * SQUARE_PARTS * sizeof(double);
}

cudaError_t launch_sum_squares(cudaStream_t stream, const ct_sum_squares_args *each, int32_t count,
                               void *scratch) {
    double *terms = static_cast<double *>(scratch);
    int64_t written = 0;
    auto describe = [&](int32_t index) { return SquaredTensor{each[index].x, each[index].count}; };
    LAUNCH_TRY(for_tables(count, describe, [&](const Table<SquaredTensor> &table) {
        int parts = ct_min(table.chunks, SQUARE_PARTS);
        double *own_terms = terms + written;
        written += parts;
        return for_type(each->dtype, [&](auto type) {
            return launch(sum_squares<decltype(type)>, stream, parts, THREADS, table, own_terms);
        });
    }));
    return written ? launch_add_terms(stream, terms, written, each->total) : cudaSuccess;
}
