/* A GEMM for Hopper whose result goes through an epilogue before it reaches memory. The tensor
 * cores bound it. One block stays on each multiprocessor, and its warps have three roles:
 *
 *     loader ----stages----> multipliers ----tile----> finishers
 *     one thread             eight warps               three warps
 *
 * The loader copies slices of A and B into a ring of stages. The multipliers sum their products,
 * and leave a tile of 128 x 256 in shared memory as BF16. The finishers run the epilogue on it
 * while the multipliers sum the next tile. Blocks work in pairs, on tiles one above the other: each
 * loads half of B's slice for both.
 *
 * An epilogue divides a tile's row into PLACES, a thread each, and has:
 *
 *     has_place(tile, place)                   whether that lies inside the output
 *     fetch(tile, row, place)                  what it needs from memory, BATCH rows ahead
 *     finish(tile, row, place, sums, fetched)  given that row of the tile
 *     conclude()                               once in each thread, at the end
 *     GATED                                    a tile's halves come from the two halves of B
 *     BIASED                                   the GEMM has a bias */
#ifndef CUDA_KERNELS_HOPPER_GEMM_CUH
#define CUDA_KERNELS_HOPPER_GEMM_CUH

#ifdef __CUDACC__
#include "hopper.cuh"
#else
#include "common.cuh"
#include <hopper.h> /* the emulator's */
#endif

constexpr int TILE_ROWS = 128, TILE_COLUMNS = 256, HALF_COLUMNS = TILE_COLUMNS / 2;
constexpr int LINE_BYTES = 128, STAGES = 3, PAIR = 2;
constexpr int MULTIPLIERS = 8 * WARP, FINISHERS = 3 * WARP, GEMM_THREADS = 12 * WARP;
constexpr int TERM_BOX = 64; /* the side of a box of B, where that is stored by term */

struct Stage {
    char a[TILE_ROWS * LINE_BYTES];
    char b[PAIR][HALF_COLUMNS * LINE_BYTES];
};

struct GemmMemory {
    Stage stages[STAGES];
    bf16 tile[TILE_ROWS][TILE_COLUMNS + WIDE]; /* padded, to spread a column over the banks */
    Barrier stage_full[STAGES], stage_free[STAGES], tile_full, tile_free;
};

constexpr int SWIZZLE_BYTES = 8 * LINE_BYTES,
              GEMM_SHARED_BYTES = sizeof(GemmMemory) + SWIZZLE_BYTES;

struct Product {
    CUtensorMap a, b;
    int rows, columns, slices; /* a slice is one line of terms */
    int pairs_down, tiles_across, band;
    /* The tiles of column t take B's columns from t * step, and from that plus `second_half`. */
    int step, second_half;
    float scale;
    const float *a_scale, *b_scale;
    const bf16 *bias;
};

struct Tile {
    int top, left;
};

/* Calls visit(tile) for each of this block's. The tiles go across a band of rows at a time, so that
 * the band's part of A stays in the cache while B passes through. */
template <class Visit> static DEVICE void for_tiles(const Product &product, Visit visit) {
    int in_band = product.band * product.tiles_across;
    int count = product.pairs_down * product.tiles_across;
    for (int index = blockIdx.x / PAIR; index < count; index += gridDim.x / PAIR) {
        int first = index / in_band * product.band;
        int height = min(product.band, product.pairs_down - first);
        int pair = first + index % in_band % height, across = index % in_band / height;
        visit(Tile{(pair * PAIR + (int)blockIdx.x % PAIR) * TILE_ROWS, across * product.step});
    }
}

/* A place in the ring of stages. */
struct Turn {
    int stage = 0, parity = 0;

    DEVICE void advance() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }
};

template <Operands OPERANDS>
static DEVICE void load_slice(const Product &product, Tile tile, int slice, Stage &stage,
                              Barrier &full) {
    int term = slice * (OPERANDS == E4M3_BY_COLUMN ? LINE_BYTES : LINE_BYTES / 2);
    int half = blockIdx.x % PAIR, column = tile.left + half * product.second_half;
    full.arrive_expecting(sizeof stage);
    copy_box(stage.a, product.a, tile.top, term, full);
    if constexpr (OPERANDS == BF16_BY_TERM) {
        for (int offset = 0; offset < HALF_COLUMNS; offset += TERM_BOX)
            copy_box_to_pair(stage.b[half] + offset * LINE_BYTES, product.b, term, column + offset,
                             full);
    } else {
        copy_box_to_pair(stage.b[half], product.b, column, term, full);
    }
}

template <Operands OPERANDS>
static DEVICE void run_loader(const Product &product, GemmMemory &memory) {
    Turn turn;
    for_tiles(product, [&](Tile tile) {
        for (int slice = 0; slice < product.slices; slice++, turn.advance()) {
            memory.stage_free[turn.stage].wait(turn.parity ^ 1);
            load_slice<OPERANDS>(product, tile, slice, memory.stages[turn.stage],
                                 memory.stage_full[turn.stage]);
        }
    });
    /* The block must outlive the other's last arrivals at its barriers. */
    for (int stage = 0; stage < STAGES; stage++, turn.advance())
        memory.stage_free[turn.stage].wait(turn.parity ^ 1);
}

/* While one warpgroup waits for its products, the other keeps the tensor cores busy. */
template <Operands OPERANDS>
static DEVICE void multiply_slice(const Stage &stage, Sums &sums, bool adds) {
    constexpr int A_STEP = 32, B_STEP = OPERANDS == BF16_BY_TERM ? 16 * LINE_BYTES : A_STEP;
    const char *a = stage.a + threadIdx.x / (4 * WARP) * (sizeof stage.a / 2);
    uint64_t a_operand = describe_operand(a, 16);
    uint64_t b_operand =
        describe_operand(stage.b, OPERANDS == BF16_BY_TERM ? TERM_BOX * LINE_BYTES : 16);
    begin_products(sums);
#pragma unroll
    for (int i = 0; i < LINE_BYTES / A_STEP; i++)
        start_product<OPERANDS>(sums, a_operand + i * A_STEP / 16, b_operand + i * B_STEP / 16,
                                adds || i > 0);
    finish_products(sums);
}

template <bool BIASED>
static DEVICE void write_tile(const Product &product, Tile tile, const Sums &sums, float scale,
                              GemmMemory &memory) {
    int lane = threadIdx.x % WARP;
    bf16 *row = memory.tile[threadIdx.x / WARP * 16 + lane % 16] + lane / 16 * 8;
#pragma unroll
    for (int block = 0; block < TILE_COLUMNS / 16; block++) {
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            values[i] = scale * sums[8 * block + i];
        if constexpr (BIASED) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                int column = tile.left + 16 * block + i / 4 * 8 + lane % 4 * 2;
                Pack<bf16, 2> bias = {
                    *(const uint32_t *)(product.bias + min(column, product.columns - 2))};
                values[i] += product.scale * bias[i % 2];
            }
        }
        store_block(row + 16 * block, pack<bf16>(values));
    }
}

/* One lane arrives for all of its warp. */
static DEVICE void arrive_as_warp(Barrier &barrier) {
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        barrier.arrive();
}

template <Operands OPERANDS, bool BIASED>
static DEVICE void run_multiplier(const Product &product, GemmMemory &memory) {
    float scale = product.scale;
    if constexpr (OPERANDS == E4M3_BY_COLUMN)
        scale *= *product.a_scale * *product.b_scale;
    Turn turn;
    int parity = 0, lane = threadIdx.x % WARP;
    Sums sums = {};
    for_tiles(product, [&](Tile tile) {
#pragma unroll 1
        for (int slice = 0; slice < product.slices; slice++, turn.advance()) {
            memory.stage_full[turn.stage].wait(turn.parity);
            multiply_slice<OPERANDS>(memory.stages[turn.stage], sums, slice > 0);
            if (lane < PAIR)
                memory.stage_free[turn.stage].arrive_in(lane);
        }
        memory.tile_free.wait(parity ^= 1);
        write_tile<BIASED>(product, tile, sums, scale, memory);
        arrive_as_warp(memory.tile_full);
    });
}

/* A thread has one place across the tile, and every few rows. It asks memory for what one batch of
 * rows needs while it finishes the batch before. */
template <class Epilogue>
static DEVICE void run_finisher(const Product &product, Epilogue epilogue, GemmMemory &memory) {
    constexpr int ROW_STEP = FINISHERS / Epilogue::PLACES, BATCH = Epilogue::BATCH;
    using Fetched = typename Epilogue::Fetched;
    int thread = threadIdx.x - MULTIPLIERS, place = thread % Epilogue::PLACES, parity = 1;
    for_tiles(product, [&](Tile tile) {
        int rows = epilogue.has_place(tile, place) ? min(TILE_ROWS, product.rows - tile.top) : 0;
        auto fetch = [&](int first, Fetched(&batch)[BATCH]) {
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (int row = first + i * ROW_STEP; row < rows)
                    batch[i] = epilogue.fetch(tile, tile.top + row, place);
        };
        auto finish = [&](int first, const Fetched(&batch)[BATCH]) {
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (int row = first + i * ROW_STEP; row < rows)
                    epilogue.finish(tile, tile.top + row, place, memory.tile[row], batch[i]);
        };
        Fetched even[BATCH] = {}, odd[BATCH] = {};
        int row = thread / Epilogue::PLACES;
        fetch(row, even);
        memory.tile_full.wait(parity ^= 1);
#pragma unroll 1
        for (; row < rows; row += 2 * BATCH * ROW_STEP) {
            fetch(row + BATCH * ROW_STEP, odd);
            finish(row, even);
            fetch(row + 2 * BATCH * ROW_STEP, even);
            finish(row + BATCH * ROW_STEP, odd);
        }
        arrive_as_warp(memory.tile_free);
    });
    epilogue.conclude();
}

template <Operands OPERANDS, class Epilogue>
static __global__ void __launch_bounds__(GEMM_THREADS, 1)
    hopper_gemm(const __grid_constant__ Product product, const Epilogue epilogue) {
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
    __trap();
#else
    char *unaligned = shared_memory();
    auto &memory = *(GemmMemory *)(unaligned + (-shared_address(unaligned) & (SWIZZLE_BYTES - 1)));
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; stage++) {
            memory.stage_full[stage].start(1);
            memory.stage_free[stage].start(PAIR * MULTIPLIERS / WARP);
        }
        memory.tile_full.start(MULTIPLIERS / WARP);
        memory.tile_free.start(FINISHERS / WARP);
    }
    meet_cluster();
    if (threadIdx.x < MULTIPLIERS)
        run_multiplier<OPERANDS, Epilogue::BIASED>(product, memory);
    else if (threadIdx.x < MULTIPLIERS + FINISHERS)
        run_finisher(product, epilogue, memory);
    else if (threadIdx.x == MULTIPLIERS + FINISHERS)
        run_loader<OPERANDS>(product, memory);
#endif
}

/* ---- Launching ---- */

/* Boxes of `box_rows` lines, swizzled as the products want them. */
static cudaError_t map_boxes(CUtensorMap *map, const ct_matrix &matrix, unsigned box_rows) {
    static void *encode; /* the driver's, to which the plugin does not link */
    if (!encode)
        LAUNCH_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000,
                                                    cudaEnableDefault));
    unsigned element = ct_dtype_size(matrix.dtype);
    cuuint64_t extents[] = {(cuuint64_t)matrix.columns, (cuuint64_t)matrix.rows};
    cuuint64_t stride = matrix.stride * element;
    cuuint32_t box[] = {LINE_BYTES / element, box_rows}, steps[] = {1, 1};
    CUresult result = ((decltype(&cuTensorMapEncodeTiled))encode)(
        map, element == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2,
        matrix.data, extents, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

constexpr int64_t BAND_BYTES = 12 << 20;

static Product product_of(const ct_gemm_args &args, bool gated) {
    int64_t row_bytes = args.a.columns * ct_dtype_size(args.a.dtype);
    Product product = {};
    product.rows = args.out.rows;
    product.columns = args.out.columns;
    product.slices = ct_divide_up(row_bytes, LINE_BYTES);
    product.pairs_down = ct_divide_up(product.rows, PAIR * TILE_ROWS);
    product.tiles_across = ct_divide_up(product.columns, TILE_COLUMNS);
    product.band =
        ct_divide_up(product.pairs_down, ct_divide_up(product.rows * row_bytes, BAND_BYTES));
    product.step = gated ? HALF_COLUMNS : TILE_COLUMNS;
    product.second_half = gated ? product.columns / 2 : HALF_COLUMNS;
    product.scale = args.scale;
    product.a_scale = args.a_scale;
    product.b_scale = args.b_scale;
    product.bias = static_cast<const bf16 *>(args.bias.data);
    return product;
}

template <Operands OPERANDS, class Epilogue>
static cudaError_t launch_gemm(cudaStream_t stream, gpu_limits limits, const ct_gemm_args &args,
                               Epilogue epilogue) {
    Product product = product_of(args, Epilogue::GATED);
    LAUNCH_TRY(map_boxes(&product.a, args.a, TILE_ROWS));
    LAUNCH_TRY(map_boxes(&product.b, args.b, OPERANDS == BF16_BY_TERM ? TERM_BOX : HALF_COLUMNS));
    auto kernel = hopper_gemm<OPERANDS, Epilogue>;
    LAUNCH_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    GEMM_SHARED_BYTES));
    cudaLaunchAttribute in_pairs = {cudaLaunchAttributeClusterDimension};
    in_pairs.val.clusterDim = {PAIR, 1, 1};
    int pairs = ct_min(limits.multiprocessors / PAIR, product.pairs_down * product.tiles_across);
    cudaLaunchConfig_t config = {PAIR * pairs, GEMM_THREADS, GEMM_SHARED_BYTES,
                                 stream,       &in_pairs,    1};
    return cudaLaunchKernelEx(&config, kernel, product, epilogue);
}

#endif
