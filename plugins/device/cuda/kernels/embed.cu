/* The embedding. Its gradient sorts the rows by token, so that each element of the table has one
 * writer, which adds its rows in order. */
#include "common.cuh"

constexpr int32_t NO_TOKEN = INT32_MAX;
constexpr int64_t SLAB_ROWS = 16384;

/* The table's row for a row of x, or NO_TOKEN. */
static DEVICE int32_t table_row(const ct_embed_args &args, int64_t row) {
    int64_t token = args.tokens[row], index = token - args.first_token;
    return token >= 0 && index >= 0 && index < args.table.rows ? (int32_t)index : NO_TOKEN;
}

template <class T, int N> static __global__ void embed(ct_embed_args args) {
    for_packs<N>(args.x.rows, args.x.columns, [&](int64_t row, int64_t column) {
        int32_t index = table_row(args, row);
        float x[N] = {};
        if (index != NO_TOKEN) {
            Pack<T, N> values = load<N>(at<T>(args.table, index, column));
#pragma unroll
            for (int i = 0; i < N; i++)
                x[i] = args.scale * values[i];
        }
        store(at<T>(args.x, row, column), pack<T>(x));
    });
}

cudaError_t launch_embed(cudaStream_t stream, const ct_embed_args *args) {
    bool wide = is_wide(args->table) && is_wide(args->x);
    return for_format(args->x.dtype, wide, [&](auto type, auto n) {
        return launch(embed<decltype(type), n()>, stream,
                      blocks_for(args->x.rows * args->x.columns / n()), THREADS, *args);
    });
}

/* A place in the sorted order. */
struct Place {
    int32_t row;
    int32_t run; /* at a token's first place, how many rows have it; elsewhere 0 */
};

static DEVICE int32_t sort_key(const ct_embed_args &args, int64_t row) {
    bool counts = row < args.x.rows && args.tokens[row] != args.frozen_token;
    return counts ? table_row(args, row) : NO_TOKEN;
}

/* Each row finds its place by counting the rows that come before it. That is quadratic, so a
 * micro-batch is taken in slabs of SLAB_ROWS. */
static __global__ void sort_rows(ct_embed_args args, Place *order) {
    __shared__ int32_t keys[THREADS];
    int64_t row = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    int32_t key = sort_key(args, row), smaller = 0, equal = 0, equal_before = 0;
    for (unsigned tile = 0; tile < gridDim.x; tile++) {
        __syncthreads();
        keys[threadIdx.x] = sort_key(args, (int64_t)tile * THREADS + threadIdx.x);
        __syncthreads();
        if (tile == blockIdx.x) {
            equal_before = equal;
            for (unsigned i = 0; i < threadIdx.x; i++)
                equal_before += keys[i] == key;
        }
#pragma unroll 16
        for (int i = 0; i < THREADS; i++) {
            smaller += keys[i] < key;
            equal += keys[i] == key;
        }
    }
    if (row < args.x.rows)
        order[smaller + equal_before] = {(int32_t)row, key == NO_TOKEN || equal_before ? 0 : equal};
}

template <class X, class Gradient, int N>
static __global__ void add_runs(ct_embed_args args, const Place *order) {
    for_packs<N>(args.x.rows, args.x.columns, [&](int64_t place, int64_t column) {
        Place first = order[place];
        if (!first.run)
            return;
        float sums[N] = {};
#pragma unroll 8
        for (int next = 0; next < first.run; next++) {
            Pack<X, N> x = load<N>(at<X>(args.x, order[place + next].row, column));
#pragma unroll
            for (int i = 0; i < N; i++)
                sums[i] += x[i];
        }
        Gradient *to = at<Gradient>(args.table, table_row(args, first.row), column);
        Pack<Gradient, N> before = load<N>(to);
#pragma unroll
        for (int i = 0; i < N; i++)
            sums[i] = before[i] + args.scale * sums[i];
        store(to, pack<Gradient>(sums));
    });
}

int64_t embed_backward_scratch_bytes(int64_t rows) {
    return ct_min(rows, SLAB_ROWS) * (int64_t)sizeof(Place);
}

static cudaError_t add_slab(cudaStream_t stream, const ct_embed_args *args, Place *order) {
    LAUNCH_TRY(
        launch(sort_rows, stream, ct_divide_up(args->x.rows, THREADS), THREADS, *args, order));
    bool wide = is_wide(args->table) && is_wide(args->x);
    return for_format(args->x.dtype, wide, [&](auto x, auto n) {
        return for_type(args->table.dtype, [&](auto gradient) {
            constexpr int N = decltype(n)::value;
            return launch(add_runs<decltype(x), decltype(gradient), N>, stream,
                          blocks_for(args->x.rows * args->x.columns / N), THREADS, *args, order);
        });
    });
}

cudaError_t launch_embed_backward(cudaStream_t stream, const ct_embed_args *args, void *scratch) {
    for (int64_t first = 0; first < args->x.rows; first += SLAB_ROWS) {
        ct_embed_args slab = *args;
        slab.x = ct_matrix_rows(args->x, first, ct_min(SLAB_ROWS, args->x.rows - first));
        slab.tokens += first;
        LAUNCH_TRY(add_slab(stream, &slab, static_cast<Place *>(scratch)));
    }
    return cudaSuccess;
}
