/* How RMSNorm and its gradient share out their work. A team of threads along x takes one run of
 * `width` columns and goes over it twice, keeping it in registers between the two. */
#ifndef CUDA_KERNELS_NORM_CUH
#define CUDA_KERNELS_NORM_CUH

#include "common.cuh"

constexpr int WHOLE_WARPS = 0; /* a team of as many warps as its run needs */

/* Each of a team's LANES threads keeps KEPT packs of N elements. A team within one warp meets at no
 * barrier. */
template <int N_, int LANES_, int KEPT_> struct Team {
    static constexpr int N = N_, LANES = LANES_, KEPT = KEPT_;
    static constexpr int BLOCK_LIMIT = LANES == WHOLE_WARPS ? MOST_THREADS : THREADS;
    /* Single elements serve any width, by reading twice what they cannot keep. */
    static constexpr bool OVERFLOWS = N == 1;

    static DEVICE int lanes() { return LANES == WHOLE_WARPS ? blockDim.x : LANES; }
    static DEVICE int column(int index) { return (index * lanes() + threadIdx.x) * N; }

    /* Calls visit(index, column) for the packs that this thread keeps. */
    template <class Visit> static DEVICE void for_kept(int width, Visit visit) {
#pragma unroll
        for (int index = 0; index < KEPT; index++)
            if (column(index) < width)
                visit(index, column(index));
    }

    /* Calls visit(column) for its other packs. */
    template <class Visit> static DEVICE void for_overflow(int width, Visit visit) {
        if constexpr (OVERFLOWS)
            for (int index = KEPT; column(index) < width; index++)
                visit(column(index));
    }

    /* A block has only one team if its runs overflow. */
    static dim3 block(int64_t width) {
        int64_t needed = ct_round_up(ct_divide_up(width, N * KEPT), WARP);
        int64_t lanes = LANES == WHOLE_WARPS ? ct_min(needed, MOST_THREADS) : LANES;
        return dim3(lanes, ct_divide_up(THREADS, lanes));
    }
};

/* Calls choose(T(), Team()) with the team for this width, which is not 0. The device suite has a
 * shape for each. */
template <class Choose>
cudaError_t for_team(ct_dtype dtype, bool wide, int64_t width, Choose choose) {
    return for_type(dtype, [&](auto type) {
        constexpr int N = 16 / sizeof type;
        int64_t packs = width / N;
        if (!wide || packs > 2 * MOST_THREADS)
            return choose(type, Team<1, WHOLE_WARPS, 2>());
        if (packs <= 8)
            return choose(type, Team<N, 4, 2>());
        if (packs <= 16)
            return choose(type, Team<N, 8, 2>());
        if (packs <= 3 * WARP)
            return choose(type, Team<N, WARP, 3>());
        if (packs <= 4 * WARP)
            return choose(type, Team<N, WARP, 4>());
        return choose(type, Team<N, WHOLE_WARPS, 2>());
    });
}

/* What a norm multiplies by. */
template <bool CENTERED> DEVICE float factor_of(float weight) {
    return CENTERED ? 1 + weight : weight;
}

struct Run {
    int64_t index, row;
    int first, width; /* in columns */

    template <class T> DEVICE T *in(const ct_matrix &matrix) const {
        return at<T>(matrix, row, first);
    }
};

/* Calls visit(run) for each team's runs. All teams of a block make the same number of calls,
 * because they meet at shuffles or barriers; the spare calls have a width of 0. */
template <class Visit> DEVICE void for_runs(int64_t runs, int in_row, int width, Visit visit) {
    for (int64_t first = blockIdx.x * blockDim.y; first < runs; first += gridDim.x * blockDim.y) {
        int64_t index = first + threadIdx.y, row = in_row == 1 ? index : index / in_row;
        visit(Run{index, row, (int)(index - row * in_row) * width, index < runs ? width : 0});
    }
}

static inline int runs_in_row(const ct_matrix &x, const ct_matrix &weight) {
    return weight.columns ? x.columns / weight.columns : 0;
}

#endif
