/* Sorts pairs by expert, and moves their rows to the experts and back. Bound by memory bandwidth.
 * Nothing uses an atomic, so every run has the same bits. */
#include "launch_experts.h"
#include "pointwise.cuh"

/* ---- Sorting: a block to an expert, and a thread to a run of the pairs ---- */

/* Calls visit(pair) for those of this thread's that chose the block's expert, in order. */
template <class Visit> static DEVICE void for_own_pairs(const ct_experts_args &args, Visit visit) {
    int pairs = args.x.rows * args.count, each = (pairs + blockDim.x - 1) / blockDim.x;
    int first = threadIdx.x * each, end = min(pairs, first + each),
        expert = args.held.first + blockIdx.x;
#pragma unroll 8
    for (int pair = first; pair < end; pair++)
        if (args.choices[pair] == expert)
            visit(pair);
}

static __global__ void __launch_bounds__(MOST_THREADS)
    count_pairs(ct_experts_args args, int32_t *counts) {
    int count = 0;
    for_own_pairs(args, [&](int) { count++; });
    count = reduce(count, blockDim.x, Sum());
    if (threadIdx.x == 0)
        counts[blockIdx.x] = count;
}

/* The sum of `value` over the block's earlier threads. */
static DEVICE int sum_before(int value) {
    __shared__ int warps[MOST_THREADS / WARP];
    int before = 0;
    for (int step = 1; step < WARP; step *= 2) {
        int other = __shfl_xor_sync(0xffffffffu, value, step);
        before += threadIdx.x & step ? other : 0;
        value += other;
    }
    if (threadIdx.x % WARP == 0)
        warps[threadIdx.x / WARP] = value;
    __syncthreads();
    for (int warp = 0; warp < (int)threadIdx.x / WARP; warp++)
        before += warps[warp];
    return before;
}

static __global__ void __launch_bounds__(MOST_THREADS)
    place_pairs(experts_wave wave, const int32_t *counts) {
    int start = 0, count = 0;
    for (int e = 0; e < (int)blockIdx.x; e++)
        start += counts[e];
    if (threadIdx.x == 0)
        wave.starts[blockIdx.x + 1] = start + counts[blockIdx.x];
    if (threadIdx.x == 0 && blockIdx.x == 0)
        wave.starts[0] = 0;
    for_own_pairs(wave.args, [&](int) { count++; });
    int place = start + sum_before(count);
    for_own_pairs(wave.args, [&](int pair) {
        wave.places[pair] = place;
        wave.pairs[place++] = pair;
    });
}

cudaError_t launch_sort_pairs(cudaStream_t stream, const experts_wave *wave, int32_t *scratch) {
    const ct_experts_args &args = wave->args;
    int64_t pairs = args.x.rows * args.count;
    int threads = ct_min(ct_round_up(pairs / 4 + 1, WARP), MOST_THREADS);
    LAUNCH_TRY(cudaMemsetAsync(wave->places, -1, pairs * sizeof(int32_t), stream));
    if (wave->backward)
        LAUNCH_TRY(cudaMemsetAsync(args.d_shares, 0, pairs * sizeof(float), stream));
    LAUNCH_TRY(launch(count_pairs, stream, args.held.count, threads, args, scratch));
    return launch(place_pairs, stream, args.held.count, threads, *wave, scratch);
}

/* ---- A wave's rows, a warp to each ---- */

/* The pairs from the wave's first on, which may be more than it holds, or fewer than none. */
static DEVICE int64_t pairs_left(const experts_wave &wave) {
    return wave.starts[wave.args.held.count] - wave.first;
}

template <class Visit> static DEVICE void for_wave_rows(const experts_wave &wave, Visit visit) {
    for_warp_rows(min(pairs_left(wave), wave.args.kept.rows),
                  [&](int64_t row, int lane) { visit(row, wave.pairs[wave.first + row], lane); });
}

template <class T, int N>
static __global__ void gather_pairs(experts_wave wave, ct_matrix from, ct_matrix to) {
    for_wave_rows(wave, [&](int64_t row, int pair, int lane) {
#pragma unroll 4
        for (int column = lane * N; column < to.columns; column += WARP * N)
            store(at<T>(to, row, column), load<N>(at<T>(from, pair / wave.args.count, column)));
    });
}

cudaError_t launch_gather_pairs(cudaStream_t stream, const experts_wave *wave, ct_matrix from,
                                ct_matrix to) {
    return for_format(to.dtype, is_wide(from) && is_wide(to), [&](auto type, auto n) {
        return launch(gather_pairs<decltype(type), n()>, stream, blocks_for(to.rows * WARP),
                      THREADS, *wave, from, to);
    });
}

template <class T, int N, bool BACKWARD>
static __global__ void activate_pairs(experts_wave wave, ct_matrix activated) {
    for_wave_rows(wave, [&](int64_t row, int pair, int lane) {
        float weight = wave.args.scale * wave.args.shares[pair], d_share = 0;
        for (int column = lane * N; column < activated.columns; column += WARP * N) {
            T *kept = at<T>(wave.args.kept, row, column), *place = at<T>(activated, row, column);
            Pack<T, N> gate = load<N>(kept), up = load<N>(kept + activated.columns), d_out = {};
            if constexpr (BACKWARD)
                d_out = load<N>(place);
            float out[N];
#pragma unroll
            for (int i = 0; i < N; i++) {
                float plain = gate[i] * sigmoid<T>(gate[i]) * up[i];
                d_share += d_out[i] * plain;
                out[i] = weight * plain;
            }
            store(place, pack<T>(out));
            if constexpr (BACKWARD) {
                activate_backward(gate, up, d_out, weight);
                store(kept, gate);
                store(kept + activated.columns, up);
            }
        }
        if constexpr (BACKWARD) {
            d_share = reduce(d_share, WARP, Sum());
            if (lane == 0)
                wave.args.d_shares[pair] = wave.args.scale * d_share;
        }
    });
}

cudaError_t launch_activate_pairs(cudaStream_t stream, const experts_wave *wave,
                                  ct_matrix activated) {
    bool wide = is_wide(wave->args.kept) && is_wide(activated);
    return for_format(activated.dtype, wide, [&](auto type, auto n) {
        using T = decltype(type);
        return launch(wave->backward ? activate_pairs<T, n(), true> : activate_pairs<T, n(), false>,
                      stream, blocks_for(activated.rows * WARP), THREADS, *wave, activated);
    });
}

template <class T, int N>
static __global__ void scatter_pairs(experts_wave wave, ct_matrix from, ct_matrix to) {
    if (wave.first > 0 && pairs_left(wave) <= 0)
        return;
    bool adds = wave.backward ? wave.first > 0 : pairs_left(wave) > from.rows;
    for_packs<N>(to.rows, to.columns, [&](int64_t row, int64_t column) {
        float sums[N] = {};
        auto add = [&](const Pack<T, N> &term) {
#pragma unroll
            for (int i = 0; i < N; i++)
                sums[i] += term[i];
        };
#pragma unroll 4
        for (int j = 0; j < wave.args.count; j++) {
            int64_t place = wave.places[row * wave.args.count + j] - wave.first;
            add(place >= 0 && place < from.rows ? load<N>(at<T>(from, place, column))
                                                : Pack<T, N>{});
        }
        if (adds)
            add(load<N>(at<T>(to, row, column)));
        store(at<T>(to, row, column), pack<T>(sums));
    });
}

cudaError_t launch_scatter_pairs(cudaStream_t stream, const experts_wave *wave, ct_matrix from,
                                 ct_matrix to) {
    return for_format(to.dtype, is_wide(from) && is_wide(to), [&](auto type, auto n) {
        return launch(scatter_pairs<decltype(type), n()>, stream,
                      blocks_for(to.rows * to.columns / n()), THREADS, *wave, from, to);
    });
}
