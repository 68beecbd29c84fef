/* The GEMMs of all a wave's experts in one launch. Each block finds its own expert and tile from
 * the sorted pairs' table, so the host never waits for that. The tensor cores bound it. */
#include "common.cuh"
#include "launch_experts.h"

#include <mma.h>

constexpr int TILE = 128, DEPTH = 32, FRAGMENT = 16;

/* One tile of one expert's GEMM, as a GEMM of its own. */
struct Part {
    ct_matrix a, b, out; /* as stored */
};

static DEVICE ct_matrix window(ct_matrix matrix, int64_t top, int64_t rows, int64_t left,
                               int64_t columns) {
    int element = matrix.dtype == CT_F32 ? sizeof(float) : sizeof(bf16);
    return {static_cast<char *>(matrix.data) + (top * matrix.stride + left) * element, rows,
            columns, matrix.stride, matrix.dtype};
}

/* The wave's row at which an expert's pairs start, or would. */
static DEVICE int first_row(const experts_wave &wave, int expert) {
    return max((int64_t)0, min(wave.starts[expert] - wave.first, wave.args.kept.rows));
}

/* The grid's x goes across the output, and y down it, through all the experts. False for a block
 * that has nothing to do. */
template <grouped_form FORM>
static DEVICE bool find_part(const experts_wave &wave, const grouped_gemm &gemm, Part &part) {
    int held = wave.args.held.count, left = blockIdx.x * TILE;
    int columns = min(TILE, (int)gemm.out.columns - left);
    if constexpr (FORM == GROUPED_WEIGHT) {
        int height = gemm.a.columns, down = (height + TILE - 1) / TILE;
        int expert = blockIdx.y / down, top = blockIdx.y % down * TILE,
            rows = min(TILE, height - top);
        int first = first_row(wave, expert), pairs = first_row(wave, expert + 1) - first;
        part = {window(gemm.a, first, pairs, top, rows),
                window(gemm.b, first, pairs, left, columns),
                window(gemm.out, (int64_t)expert * height + top, rows, left, columns)};
        return pairs > 0;
    }
    int tile = blockIdx.y, depth = gemm.a.columns;
#pragma unroll 1
    for (int expert = 0, first = 0; expert < held; expert++) {
        int end = first_row(wave, expert + 1), top = first + tile * TILE;
        if (top < end) {
            int rows = min(TILE, end - top);
            part = {window(gemm.a, top, rows, 0, depth),
                    FORM == GROUPED_FORWARD
                        ? window(gemm.b, expert * gemm.out.columns + left, columns, 0, depth)
                        : window(gemm.b, (int64_t)expert * depth, depth, left, columns),
                    window(gemm.out, top, rows, left, columns)};
            return true;
        }
        tile -= (end - first + TILE - 1) / TILE;
        first = end;
    }
    return false;
}

/* For F32, and for rows that are not whole packs: a thread to an element. */
template <grouped_form FORM, class T, class Out>
static __global__ void plain_grouped_gemm(experts_wave wave, grouped_gemm gemm) {
    Part part;
    if (!find_part<FORM>(wave, gemm, part))
        return;
    int depth = FORM == GROUPED_WEIGHT ? part.a.rows : part.a.columns, columns = part.out.columns;
    for (int i = threadIdx.x; i < part.out.rows * columns; i += blockDim.x) {
        int row = i / columns, column = i % columns;
        float sum = 0;
        for (int k = 0; k < depth; k++)
            sum += widen(FORM == GROUPED_WEIGHT ? *at<T>(part.a, k, row) : *at<T>(part.a, row, k)) *
                   widen(FORM == GROUPED_FORWARD ? *at<T>(part.b, column, k)
                                                 : *at<T>(part.b, k, column));
        Out *out = at<Out>(part.out, row, column);
        *out = narrow<Out>(FORM == GROUPED_WEIGHT ? widen(*out) + sum : sum);
    }
}

/* DEPTH terms of an operand's tile. They wait in registers while the last ones are multiplied, and
 * then go to shared memory, whose rows are padded to spread them over the banks. */
template <bool BY_TERM> struct Slice {
    static constexpr int ROWS = BY_TERM ? DEPTH : TILE, COLUMNS = BY_TERM ? TILE : DEPTH;
    static constexpr int STRIDE = COLUMNS + WIDE, ACROSS = COLUMNS / WIDE,
                         EACH = ROWS * ACROSS / THREADS;
    Pack<bf16, WIDE> packs[EACH];

    static DEVICE int row_of(int i) { return (i * THREADS + threadIdx.x) / ACROSS; }
    static DEVICE int own_column() { return threadIdx.x % ACROSS * WIDE; }

    DEVICE void fetch(const ct_matrix &from, int term) {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            int row = row_of(i) + (BY_TERM ? term : 0),
                column = own_column() + (BY_TERM ? 0 : term);
            bool inside = row < (int)from.rows && column < (int)from.columns;
            packs[i] = inside ? load<WIDE>(at<bf16>(from, row, column)) : Pack<bf16, WIDE>{};
        }
    }
    DEVICE void put(bf16 *to) const {
#pragma unroll
        for (int i = 0; i < EACH; i++)
            *reinterpret_cast<uint4 *>(to + row_of(i) * STRIDE + own_column()) = make_uint4(
                packs[i].words[0], packs[i].words[1], packs[i].words[2], packs[i].words[3]);
    }
    template <class Fragment>
    static DEVICE void read(Fragment &fragment, const bf16 *from, int index, int term) {
        const bf16 *first = from + (BY_TERM ? term * STRIDE + index : index * STRIDE + term);
        nvcuda::wmma::load_matrix_sync(fragment, reinterpret_cast<const __nv_bfloat16 *>(first),
                                       STRIDE);
    }
};

constexpr int SLICE_ELEMENTS = TILE * (DEPTH + WIDE);
constexpr int WARP_ROWS = 4,
              WARP_COLUMNS = 2; /* of fragments; the warps are two down and four across */

using Accumulator =
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float>;

/* A fragment's layout is not public, so it goes through shared memory. A lane takes half a row. */
template <class Out, bool ADDS>
static DEVICE void write_fragment(Accumulator &sums, float *staging, const ct_matrix &out, int top,
                                  int left) {
    int lane = threadIdx.x % WARP, row = top + lane / 2, column = left + lane % 2 * WIDE;
    __syncwarp();
    nvcuda::wmma::store_matrix_sync(staging, sums, FRAGMENT, nvcuda::wmma::mem_row_major);
    __syncwarp();
    if (row >= out.rows || column >= out.columns)
        return;
    Pack<Out, WIDE> before = ADDS ? load<WIDE>(at<Out>(out, row, column)) : Pack<Out, WIDE>{};
    float values[WIDE];
#pragma unroll
    for (int i = 0; i < WIDE; i++)
        values[i] = staging[lane * WIDE + i] + before[i];
    store(at<Out>(out, row, column), pack<Out>(values));
}

template <bool A_BY_TERM, bool B_BY_TERM>
static DEVICE void multiply_slices(const bf16 *a, const bf16 *b, int top, int left,
                                   Accumulator (&sums)[WARP_ROWS][WARP_COLUMNS]) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, __nv_bfloat16,
             std::conditional_t<A_BY_TERM, col_major, row_major>>
        from_a;
    fragment<matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, __nv_bfloat16,
             std::conditional_t<B_BY_TERM, row_major, col_major>>
        from_b[WARP_COLUMNS];
#pragma unroll 1
    for (int term = 0; term < DEPTH; term += FRAGMENT) {
#pragma unroll
        for (int j = 0; j < WARP_COLUMNS; j++)
            Slice<B_BY_TERM>::read(from_b[j], b, left + j * FRAGMENT, term);
#pragma unroll
        for (int i = 0; i < WARP_ROWS; i++) {
            Slice<A_BY_TERM>::read(from_a, a, top + i * FRAGMENT, term);
#pragma unroll
            for (int j = 0; j < WARP_COLUMNS; j++)
                mma_sync(sums[i][j], from_a, from_b[j], sums[i][j]);
        }
    }
}

template <grouped_form FORM, class Out>
static __global__ void __launch_bounds__(THREADS, 2)
    tiled_grouped_gemm(experts_wave wave, grouped_gemm gemm) {
    constexpr bool A_BY_TERM = FORM == GROUPED_WEIGHT, B_BY_TERM = FORM != GROUPED_FORWARD;
    __shared__ __align__(128) bf16 slices[2][2][SLICE_ELEMENTS]; /* A's and B's, in turns */
    Part part;
    if (!find_part<FORM>(wave, gemm, part))
        return;
    __shared__ ct_matrix out; /* to spare the registers until the end */
    if (threadIdx.x == 0)
        out = part.out;
    int warp = threadIdx.x / WARP, depth = A_BY_TERM ? part.a.rows : part.a.columns;
    int top = warp / 4 * WARP_ROWS * FRAGMENT, left = warp % 4 * WARP_COLUMNS * FRAGMENT;
    Accumulator sums[WARP_ROWS][WARP_COLUMNS];
#pragma unroll
    for (int i = 0; i < WARP_ROWS * WARP_COLUMNS; i++)
        nvcuda::wmma::fill_fragment(sums[i / WARP_COLUMNS][i % WARP_COLUMNS], 0);
    Slice<A_BY_TERM> a;
    Slice<B_BY_TERM> b;
    a.fetch(part.a, 0);
    b.fetch(part.b, 0);
#pragma unroll 1
    for (int term = 0, turn = 0; term < depth; term += DEPTH, turn ^= 1) {
        a.put(slices[turn][0]);
        b.put(slices[turn][1]);
        __syncthreads();
        a.fetch(part.a, term + DEPTH);
        b.fetch(part.b, term + DEPTH);
        multiply_slices<A_BY_TERM, B_BY_TERM>(slices[turn][0], slices[turn][1], top, left, sums);
    }
    __syncthreads();
    float *staging = reinterpret_cast<float *>(slices) + warp * FRAGMENT * FRAGMENT;
#pragma unroll
    for (int i = 0; i < WARP_ROWS * WARP_COLUMNS; i++)
        write_fragment<Out, A_BY_TERM>(sums[i / WARP_COLUMNS][i % WARP_COLUMNS], staging, out,
                                       top + i / WARP_COLUMNS * FRAGMENT,
                                       left + i % WARP_COLUMNS * FRAGMENT);
}

template <grouped_form FORM, class T, class Out>
static cudaError_t launch_types(cudaStream_t stream, const experts_wave &wave,
                                const grouped_gemm &gemm) {
    int64_t held = wave.args.held.count;
    int64_t down = FORM == GROUPED_WEIGHT ? held * ct_divide_up(gemm.a.columns, TILE)
                                          : gemm.out.rows / TILE + held;
    dim3 grid(ct_divide_up(gemm.out.columns, TILE), down);
    if constexpr (std::is_same_v<T, bf16>)
        if (is_wide(gemm.a) && is_wide(gemm.b) && is_wide(gemm.out))
            return launch(tiled_grouped_gemm<FORM, Out>, stream, grid, THREADS, wave, gemm);
    return launch(plain_grouped_gemm<FORM, T, Out>, stream, grid, THREADS, wave, gemm);
}

cudaError_t launch_grouped_gemm(cudaStream_t stream, const experts_wave *wave, grouped_gemm gemm) {
    return for_type(gemm.a.dtype, [&](auto type) {
        using T = decltype(type);
        if (gemm.form == GROUPED_FORWARD)
            return launch_types<GROUPED_FORWARD, T, T>(stream, *wave, gemm);
        if (gemm.form == GROUPED_INPUT)
            return launch_types<GROUPED_INPUT, T, T>(stream, *wave, gemm);
        return for_type(gemm.out.dtype, [&](auto out) {
            return launch_types<GROUPED_WEIGHT, T, decltype(out)>(stream, *wave, gemm);
        });
    });
}
