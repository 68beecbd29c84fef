/* Matrices in shared memory, which a whole block of THREADS fills and multiplies. BF16 products run
 * on the tensor cores, and F32 ones in true fp32. No function here has a barrier. */
#ifndef CUDA_KERNELS_TILES_CUH
#define CUDA_KERNELS_TILES_CUH

#include "common.cuh"

#include <mma.h>

constexpr int FRAGMENT = 16;

template <class T> struct Tile {
    int offset; /* in bytes */
    int rows, columns, stride;
    DEVICE T &operator()(int row, int column) const {
        return reinterpret_cast<T *>(shared_memory() + offset)[row * stride + column];
    }
};

/* Hands out tiles one after another, for products of `Operand`s. */
template <class Operand> struct TileAllocator {
    int bytes = 0;

    /* Padding spreads a column over the banks; tensor cores need rows of whole 16-byte words. */
    template <class T> __host__ DEVICE Tile<T> take(int rows, int columns) {
        int stride = columns + (std::is_same_v<Operand, float> ? 1 : 16 / (int)sizeof(T));
        Tile<T> tile = {bytes, rows, columns, stride};
        bytes += (rows * stride * (int)sizeof(T) + 31) / 32 * 32;
        return tile;
    }
};

static DEVICE void clear(const Tile<float> &tile) {
    for (int i = threadIdx.x; i < tile.rows * tile.stride; i += THREADS)
        tile(0, i) = 0;
}

template <class Word, class T>
static DEVICE void fill_words(const Tile<T> &tile, const T *from, int64_t stride, int rows,
                              int columns) {
    constexpr int N = sizeof(Word) / sizeof(T);
    int packs = tile.columns / N;
    for (int i = threadIdx.x; i < tile.rows * packs; i += THREADS) {
        int row = i / packs, column = i % packs * N;
        Word word = {};
        if (row < rows && column < columns)
            word = *reinterpret_cast<const Word *>(from + row * stride + column);
        *reinterpret_cast<Word *>(&tile(row, column)) = word;
    }
}

/* Copies up to `rows` rows of `columns` elements, and makes the rest of the tile zero. */
template <class T>
static DEVICE void fill(const Tile<T> &tile, const T *from, int64_t stride, int rows, int columns) {
    if constexpr (std::is_same_v<T, bf16>) {
        if ((uintptr_t)from % 16 == 0 && stride % WIDE == 0 && columns % WIDE == 0)
            return fill_words<uint4>(tile, from, stride, rows, columns);
    }
    fill_words<T>(tile, from, stride, rows, columns);
}

/* c = A B, or c += A B with `add`. A is a or its transpose, and B likewise. */
template <bool TRANSPOSE_A, bool TRANSPOSE_B>
static DEVICE void multiply(const Tile<float> &c, const Tile<float> &a, const Tile<float> &b,
                            bool add) {
    constexpr int ROWS = 4;
    int inner = TRANSPOSE_A ? a.rows : a.columns;
    for (int i = threadIdx.x; i < c.rows / ROWS * c.columns; i += THREADS) {
        int top = i / c.columns * ROWS, column = i % c.columns;
        float sums[ROWS] = {};
        for (int k = 0; k < inner; k++) {
            float right = TRANSPOSE_B ? b(column, k) : b(k, column);
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                sums[row] += (TRANSPOSE_A ? a(k, top + row) : a(top + row, k)) * right;
        }
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            c(top + row, column) = add ? c(top + row, column) + sums[row] : sums[row];
    }
}

/* The same; every extent is a multiple of FRAGMENT. */
template <bool TRANSPOSE_A, bool TRANSPOSE_B>
static DEVICE void multiply(const Tile<float> &c, const Tile<bf16> &a, const Tile<bf16> &b,
                            bool add) {
    using namespace nvcuda::wmma;
    using OrderA = std::conditional_t<TRANSPOSE_A, col_major, row_major>;
    using OrderB = std::conditional_t<TRANSPOSE_B, col_major, row_major>;
    int inner = TRANSPOSE_A ? a.rows : a.columns, across = c.columns / FRAGMENT;
    for (int i = threadIdx.x / WARP; i < c.rows / FRAGMENT * across; i += THREADS / WARP) {
        int top = i / across * FRAGMENT, left = i % across * FRAGMENT;
        fragment<accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float> sums;
        if (add)
            load_matrix_sync(sums, &c(top, left), c.stride, mem_row_major);
        else
            fill_fragment(sums, 0.0f);
        for (int k = 0; k < inner; k += FRAGMENT) {
            fragment<matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, __nv_bfloat16, OrderA> from_a;
            fragment<matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, __nv_bfloat16, OrderB> from_b;
            const bf16 *in_a = TRANSPOSE_A ? &a(k, top) : &a(top, k);
            const bf16 *in_b = TRANSPOSE_B ? &b(left, k) : &b(k, left);
            load_matrix_sync(from_a, reinterpret_cast<const __nv_bfloat16 *>(in_a), a.stride);
            load_matrix_sync(from_b, reinterpret_cast<const __nv_bfloat16 *>(in_b), b.stride);
            mma_sync(sums, from_a, from_b, sums);
        }
        store_matrix_sync(&c(top, left), sums, c.stride, mem_row_major);
    }
}

#endif
