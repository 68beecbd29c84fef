/* A block's products of fp32 matrices whose sides are whole tiles. The operands pass through shared
 * memory in slices, and each thread keeps a patch of the result in registers. Nothing may be
 * rounded, so the tensor cores are of no use. */
#ifndef CUDA_KERNELS_DELTA_PRODUCT_CUH
#define CUDA_KERNELS_DELTA_PRODUCT_CUH

#include "common.cuh"
#include "launch_delta.h"

constexpr int TILE = DELTA_TILE, TILE_THREADS = 128;
constexpr int TILE_BLOCKS = 3;     /* on a multiprocessor, which leaves a thread 168 registers */
constexpr int QUAD = 4;            /* floats in a 16-byte access */
constexpr int PITCH = TILE + QUAD; /* of a tile in shared memory, which staggers its banks */

struct alignas(16) Quad {
    float items[QUAD];
    DEVICE float &operator[](int index) { return items[index]; }
    DEVICE float operator[](int index) const { return items[index]; }
};

/* A matrix in global or shared memory, with rows on 16-byte boundaries. */
struct View {
    float *data;
    int stride;
    const float *factors; /* optional: a product takes each row times its factor */

    DEVICE float &operator()(int row, int column) const { return data[row * stride + column]; }
    DEVICE Quad &quad(int row, int column) const {
        return reinterpret_cast<Quad &>((*this)(row, column));
    }
    DEVICE View from(int row, int column) const {
        return {&(*this)(row, column), stride, factors ? factors + row : nullptr};
    }
    DEVICE View times(const float *row_factors) const { return {data, stride, row_factors}; }
};

/* A thread's part of a [TILE, COLUMNS] result: one quad of each of ROWS rows. */
template <int COLUMNS> struct Patch {
    static constexpr int ACROSS = COLUMNS / QUAD, ROWS = TILE * ACROSS / TILE_THREADS;
    Quad quads[ROWS];

    static DEVICE int top() { return threadIdx.x / ACROSS * ROWS; }
    static DEVICE int left() { return threadIdx.x % ACROSS * QUAD; }

    /* Calls visit(row, column, element) for each. */
    template <class Visit> DEVICE void for_each(Visit visit) {
        int first_row = top(), first_column = left();
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < QUAD; j++)
                visit(first_row + i, first_column + j, quads[i][j]);
    }

    static DEVICE Patch of(View from) {
        Patch patch;
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            patch.quads[i] = from.quad(top() + i, left());
        return patch;
    }

    DEVICE void write(View to) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            to.quad(top() + i, left()) = quads[i];
    }

    /* Calls combine(element, the other's element) for each. */
    template <class Combine> DEVICE void with(const Patch &other, Combine combine) {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < QUAD; j++)
                combine(quads[i][j], other.quads[i][j]);
    }

    DEVICE void add(const Patch &other) {
        with(other, [](float &x, float y) { x += y; });
    }

    DEVICE void scale_rows(const float *factors) {
        for_each([&](int row, int, float &x) { x *= factors[row]; });
    }

    /* Adds a^T b. Both are in shared memory, and have a row for each term. */
    DEVICE void accumulate(View a, View b, int terms) {
        a = a.from(0, top());
        b = b.from(0, left());
#pragma unroll 8
        for (int term = 0; term < terms; term++) {
            Quad across = b.quad(term, 0);
#pragma unroll
            for (int first = 0; first < ROWS; first += QUAD) {
                Quad down = a.quad(term, first);
#pragma unroll
                for (int i = 0; i < QUAD; i++)
#pragma unroll
                    for (int j = 0; j < QUAD; j++)
                        quads[first + i][j] += down[i] * across[j];
            }
        }
    }
};

using Sums = Patch<TILE>;

/* A thread's share of TERMS terms of an operand, on their way to shared memory, where each term is
 * a row of TILE. In the operand a term is a row too if BY_ROW, and else a column. */
template <int TERMS> struct Slice {
    static constexpr int QUADS = TERMS * TILE / QUAD / TILE_THREADS;
    Quad quads[QUADS];

    /* Either way a warp reads whole sectors, and writes to different banks. */
    template <bool BY_ROW> static DEVICE int row(int index) {
        return BY_ROW ? index * (TERMS / QUADS) + threadIdx.x / (TILE / QUAD) : threadIdx.x / 2;
    }
    template <bool BY_ROW> static DEVICE int column(int index) {
        return QUAD * (BY_ROW ? threadIdx.x % (TILE / QUAD) : 2 * index + threadIdx.x % 2);
    }

    template <bool BY_ROW> DEVICE void fetch(View from) {
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            quads[i] = from.quad(row<BY_ROW>(i), column<BY_ROW>(i));
    }

    template <bool BY_ROW> DEVICE void put(View to, const float *factors = nullptr) const {
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            int from_row = row<BY_ROW>(i), from_column = column<BY_ROW>(i);
            Quad quad = quads[i];
#pragma unroll
            for (int j = 0; j < QUAD; j++) {
                if (factors)
                    quad[j] *= factors[from_row];
                if (!BY_ROW)
                    to(from_column + j, from_row) = quad[j];
            }
            if (BY_ROW)
                to.quad(from_row, from_column) = quad;
        }
    }
};

enum Form { A_B, AT_B, A_BT }; /* which operand is transposed */

/* The shared memory of a block's products. */
struct Stage {
    static constexpr int TERMS = 32;
    alignas(16) float slices[2][TERMS * PITCH];

    /* Adds a tile of the product. The whole block must call it. It sees all that the block wrote
     * before, and has read all of `a` and `b` on return, so the result may overwrite them. */
    template <Form FORM> DEVICE void add_product(Sums &sums, View a, View b, int terms) {
        constexpr bool A_BY_ROW = FORM == AT_B, B_BY_ROW = FORM != A_BT;
        View staged_a = {slices[0], PITCH}, staged_b = {slices[1], PITCH};
        Slice<TERMS> next_a, next_b;
        __syncthreads();
        next_a.fetch<A_BY_ROW>(a);
        next_b.fetch<B_BY_ROW>(b);
#pragma unroll 1
        for (int left = terms - TERMS; left >= 0; left -= TERMS) {
            next_a.put<A_BY_ROW>(staged_a, a.factors);
            next_b.put<B_BY_ROW>(staged_b, b.factors);
            __syncthreads();
            if (left) { /* the arithmetic hides these loads */
                a = A_BY_ROW ? a.from(TERMS, 0) : a.from(0, TERMS);
                b = B_BY_ROW ? b.from(TERMS, 0) : b.from(0, TERMS);
                next_a.fetch<A_BY_ROW>(a);
                next_b.fetch<B_BY_ROW>(b);
            }
            sums.accumulate(staged_a, staged_b, TERMS);
            if (left)
                __syncthreads();
        }
    }

    template <Form FORM> DEVICE Sums product(View a, View b, int terms) {
        Sums sums = {};
        add_product<FORM>(sums, a, b, terms);
        return sums;
    }
};

/* A dot product for each row of a tile, in shared memory. Each thread adds to its own parts. */
struct RowDots {
    float parts[TILE][Sums::ACROSS + 1];

    DEVICE float &part(int index) { return parts[Sums::top() + index][Sums::left() / QUAD]; }

    DEVICE void clear() {
        for (int i = 0; i < Sums::ROWS; i++)
            part(i) = 0;
    }

    DEVICE void add(const Sums &a, View other) {
        Sums b = Sums::of(other);
#pragma unroll
        for (int i = 0; i < Sums::ROWS; i++)
#pragma unroll
            for (int j = 0; j < QUAD; j++)
                part(i) += a.quads[i][j] * b.quads[i][j];
    }

    /* After a barrier. */
    DEVICE float total(int row) const {
        float sum = 0;
        for (int i = 0; i < Sums::ACROSS; i++)
            sum += parts[row][i];
        return sum;
    }
};

#endif
