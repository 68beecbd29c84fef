/* GEMMs that end in RoPE, in SwiGLU or in its gradient, so that their result is not read back from
 * memory. Each rounds where the two separate kernels would. hopper_gemm.cuh says what an epilogue
 * must have. */
#include "hopper_gemm.cuh"
#include "pointwise.cuh"

using Wide = Pack<bf16, WIDE>;

static DEVICE Wide from_tile(const bf16 *place) {
    uint4 word = *reinterpret_cast<const uint4 *>(place);
    return {{word.x, word.y, word.z, word.w}};
}

/* A tile has whole heads. A place is a pack in the first half of one, with its counterpart. */
template <bool WITH_BIAS> struct Rope {
    static constexpr int PLACES = HALF_COLUMNS / WIDE, BATCH = 3;
    static constexpr bool GATED = false, BIASED = WITH_BIAS;
    using Fetched = Angles<WIDE>;
    ct_rope_args args;
    ct_matrix out;

    DEVICE int half() const { return (int)args.table.columns / 2; }
    DEVICE int index_of(int place) const { return place * WIDE & (half() - 1); }
    DEVICE int column_of(int place) const { return 2 * place * WIDE - index_of(place); }
    DEVICE bool is_in(const ct_matrix &matrix, Tile tile, int place) const {
        return tile.left + column_of(place) < matrix.columns;
    }
    DEVICE bool has_place(Tile tile, int place) const { return is_in(out, tile, place); }
    DEVICE Fetched fetch(Tile tile, int row, int place) const {
        return is_in(args.x, tile, place) ? load_angles<WIDE>(args, row, index_of(place))
                                          : Fetched{};
    }
    DEVICE void finish(Tile tile, int row, int place, const bf16 *sums, const Fetched &angles) {
        int column = column_of(place);
        Wide low = from_tile(sums + column), high = from_tile(sums + column + half());
        if (is_in(args.x, tile, place))
            rotate(low, high, angles, args.inverse);
        store(at<bf16>(out, row, tile.left + column), low);
        store(at<bf16>(out, row, tile.left + column + half()), high);
    }
    DEVICE void conclude() const {}
};

struct Swiglu {
    static constexpr int PLACES = HALF_COLUMNS / WIDE, BATCH = 2;
    static constexpr bool GATED = true, BIASED = false;
    struct Fetched {};
    ct_swiglu_args args;
    float largest;

    DEVICE bool has_place(Tile tile, int place) const {
        return tile.left + place * WIDE < args.out.columns;
    }
    DEVICE Fetched fetch(Tile, int, int) const { return {}; }
    DEVICE void finish(Tile tile, int row, int place, const bf16 *sums, Fetched) {
        int column = tile.left + place * WIDE;
        Wide gate = from_tile(sums + place * WIDE);
        Wide up = from_tile(sums + HALF_COLUMNS + place * WIDE);
        Wide out = activate(gate, up);
        store(at<bf16>(args.gate_up, row, column), gate);
        store(at<bf16>(args.gate_up, row, args.out.columns + column), up);
        store(at<bf16>(args.out, row, column), out);
        if (args.largest)
            largest = largest_of(out, largest);
    }
    DEVICE void conclude() const {
        float most = reduce(largest, WARP, Max());
        if (args.largest && threadIdx.x % WARP == 0)
            atomicMax(reinterpret_cast<unsigned *>(args.largest), __float_as_uint(most));
    }
};

struct SwigluBackward {
    static constexpr int PLACES = TILE_COLUMNS / WIDE, BATCH = 5;
    static constexpr bool GATED = false, BIASED = false;
    struct Fetched {
        Wide gate, up;
    };
    ct_matrix gate_up, activated;
    int width;

    DEVICE bool has_place(Tile tile, int place) const { return tile.left + place * WIDE < width; }
    DEVICE Fetched fetch(Tile tile, int row, int place) const {
        const bf16 *gate = at<bf16>(gate_up, row, tile.left + place * WIDE);
        return {load<WIDE>(gate), load<WIDE>(gate + width)};
    }
    DEVICE void finish(Tile tile, int row, int place, const bf16 *sums, Fetched saved) const {
        int column = tile.left + place * WIDE;
        Wide out = activate(saved.gate, saved.up);
        activate_backward(saved.gate, saved.up, from_tile(sums + place * WIDE));
        store(at<bf16>(gate_up, row, column), saved.gate);
        store(at<bf16>(gate_up, row, width + column), saved.up);
        if (activated.data)
            store(at<bf16>(activated, row, column), out);
    }
    DEVICE void conclude() const {}
};

/* The copy engine wants rows that start on 16-byte boundaries. */
static bool is_operand(const ct_matrix &matrix, ct_dtype dtype) {
    return matrix.dtype == dtype && matrix.rows && matrix.columns && is_aligned(matrix.data) &&
           matrix.stride * ct_dtype_size(dtype) % 16 == 0;
}

static bool has_operands(const ct_gemm_args &gemm, ct_dtype dtype) {
    return is_operand(gemm.a, dtype) && is_operand(gemm.b, dtype);
}

bool has_fused_gemm(const ct_gemm_args *gemm, const ct_epilogue *then) {
    bool in_bf16 = has_operands(*gemm, CT_BF16), in_fp8 = has_operands(*gemm, CT_E4M3);
    if (gemm->transpose_a || gemm->addend.data || gemm->out.dtype != CT_BF16 || !is_wide(gemm->out))
        return false;
    if (then->kind == CT_THEN_ROPE) {
        int64_t size = then->rope->table.columns;
        return (in_bf16 || in_fp8) && gemm->transpose_b && is_wide(gemm->bias) &&
               is_wide(then->rope->table) && size >= 2 * WIDE && TILE_COLUMNS % size == 0 &&
               gemm->out.columns % size == 0;
    }
    if (gemm->bias.data || !is_wide(then->swiglu->gate_up) || !is_wide(then->swiglu->out))
        return false;
    if (then->kind == CT_THEN_SWIGLU)
        return (in_bf16 || in_fp8) && gemm->transpose_b;
    return in_bf16 && !gemm->transpose_b && !then->swiglu->largest && is_wide(then->activated);
}

double fused_gemm_occupancy(gpu_limits limits, const ct_gemm_args *gemm) {
    int64_t rows = gemm->out.rows, columns = gemm->out.columns;
    int64_t pairs = ct_divide_up(rows, PAIR * TILE_ROWS) * ct_divide_up(columns, TILE_COLUMNS);
    int64_t places = ct_round_up(pairs, ct_max(1, limits.multiprocessors / PAIR));
    return (double)(rows * columns) / (double)(places * PAIR * TILE_ROWS * TILE_COLUMNS);
}

template <class Epilogue>
static cudaError_t launch_forward(cudaStream_t stream, gpu_limits limits, const ct_gemm_args &gemm,
                                  Epilogue epilogue) {
    return gemm.a.dtype == CT_BF16 ? launch_gemm<BF16_BY_COLUMN>(stream, limits, gemm, epilogue)
                                   : launch_gemm<E4M3_BY_COLUMN>(stream, limits, gemm, epilogue);
}

cudaError_t launch_fused_gemm(cudaStream_t stream, gpu_limits limits, const ct_gemm_args *gemm,
                              const ct_epilogue *then) {
    if (then->kind == CT_THEN_ROPE && gemm->bias.data)
        return launch_forward(stream, limits, *gemm, Rope<true>{*then->rope, gemm->out});
    if (then->kind == CT_THEN_ROPE)
        return launch_forward(stream, limits, *gemm, Rope<false>{*then->rope, gemm->out});
    if (then->kind == CT_THEN_SWIGLU) {
        LAUNCH_TRY(clear_largest(stream, then->swiglu->largest));
        return launch_forward(stream, limits, *gemm, Swiglu{*then->swiglu});
    }
    SwigluBackward epilogue = {then->swiglu->gate_up, then->activated, (int)gemm->out.columns};
    return launch_gemm<BF16_BY_TERM>(stream, limits, *gemm, epilogue);
}

bool fused_gemms_are_built(void) {
    cudaFuncAttributes built;
    return cudaFuncGetAttributes(&built, hopper_gemm<BF16_BY_COLUMN, Swiglu>) == cudaSuccess &&
           built.numRegs > (int)(sizeof(Sums) / sizeof(float));
}
