/* Tensor-core products of 16 x 16 tiles. A warp's first lane holds each whole fragment. */
#ifndef CUDA_EMULATOR_MMA_H
#define CUDA_EMULATOR_MMA_H

#include "cuda_runtime.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <class Use, int M, int N, int K, class T, class Order = row_major> struct fragment {
    float values[M][N];
    static constexpr bool by_rows = std::is_same_v<Order, row_major>;
};

/* Calls visit(element in the fragment, element in memory). */
template <class Fragment, class T, class Visit>
void pair_elements(Fragment &tile, T *memory, unsigned stride, Visit visit) {
    if (threadIdx.x % 32)
        return;
    emulator::require(emulator::aligned(memory, 32) && stride * sizeof(T) % 16 == 0,
                      "a fragment starts on 32 bytes, and its rows on 16");
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 16; column++)
            visit(tile.values[row][column],
                  memory[Fragment::by_rows ? row * stride + column : column * stride + row]);
}

template <class Fragment, class T>
void load_matrix_sync(Fragment &tile, const T *from, unsigned stride, layout_t = mem_row_major) {
    pair_elements(tile, from, stride, [](float &value, const T &stored) { value = stored; });
}

template <class Fragment>
void store_matrix_sync(float *to, Fragment &tile, unsigned stride, layout_t) {
    pair_elements(tile, to, stride, [](float value, float &stored) { stored = value; });
}

template <class Fragment> void fill_fragment(Fragment &tile, float value) {
    for (auto &row : tile.values)
        std::fill_n(row, 16, value);
}

template <class C, class A, class B> void mma_sync(C &d, const A &a, const B &b, const C &c) {
    for (int i = 0; i < 16 * 16 && threadIdx.x % 32 == 0; i++) {
        float sum = c.values[i / 16][i % 16];
        for (int k = 0; k < 16; k++)
            sum += a.values[i / 16][k] * b.values[k][i % 16];
        d.values[i / 16][i % 16] = sum;
    }
}

} // namespace nvcuda::wmma

#endif
