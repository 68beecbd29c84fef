/* Hopper's own instructions, one function each: barriers in shared memory, the tensor copy engine,
 * and matrix products by a warpgroup of four warps. They need the sm_90a target. */
#ifndef CUDA_KERNELS_HOPPER_CUH
#define CUDA_KERNELS_HOPPER_CUH

#include "common.cuh"

#include <cuda.h>

static DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* A barrier's phase ends once all its arrivals, and all the bytes that they announced, are in. */
struct Barrier {
    uint64_t state;

    DEVICE void start(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals));
    }
    DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }
    DEVICE void arrive_expecting(int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }
    /* At this barrier's counterpart in a block of the cluster. */
    DEVICE void arrive_in(int block) {
        asm volatile(
            "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
            "  mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(this)),
            "r"(block)
            : "memory");
    }
    /* Until the latest phase of this parity has ended. At the start, that holds for parity 1. */
    DEVICE void wait(int parity) {
        asm volatile("{ .reg .pred ended; again:"
                     "  mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     "  @!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
};

/* All threads of the cluster meet, and then see each other's new barriers. */
static DEVICE void meet_cluster() {
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive; barrier.cluster.wait;" ::
                     : "memory");
}

/* Starts a copy of the map's box at (row, column), whose bytes `done` counts. Zeros stand for what
 * lies outside the matrix. */
static DEVICE void copy_box(void *to, const CUtensorMap &map, int row, int column, Barrier &done) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&done))
                 : "memory");
}

/* The same into both blocks of a cluster of two, and counted by the barriers of both. */
static DEVICE void copy_box_to_pair(void *to, const CUtensorMap &map, int row, int column,
                                    Barrier &done) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&done)), "h"((uint16_t)3)
                 : "memory");
}

/* A warp stores a 16 x 16 block of BF16, held as the sums of a product are. Lane l gives the
 * address of row l % 16, from column l / 16 * 8. */
static DEVICE void store_block(void *to, const Pack<bf16, 8> &held) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(to)),
                 "r"(held.words[0]), "r"(held.words[1]), "r"(held.words[2]), "r"(held.words[3])
                 : "memory");
}

/* ---- Products ---- */

/* A warpgroup's 64 x 256 sums. Lane l of warp w has, as sums[4 i + 2 down + right], the one in row
 * 16 w + 8 down + l / 4 and column 8 i + 2 (l % 4) + right. */
using Sums = float[128];

/* Describes an operand that the copy engine stored in lines of 128 bytes, swizzled in groups of
 * eight lines. `box_bytes` leads from one box to the next where lines run across the sums. */
static DEVICE uint64_t describe_operand(const void *first, int box_bytes) {
    return shared_address(first) % (1 << 18) / 16 | (uint64_t)(box_bytes / 16) << 16 |
           (uint64_t)(8 * 128 / 16) << 32 | (uint64_t)1 << 62;
}

// clang-format off
#define SUMS_8(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                  "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 8), SUMS_8(i + 16), SUMS_8(i + 24)
#define ALL_SUMS SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, " \
               "%" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define PRODUCT(form, layouts)                                                                   \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %130, 0;"                                 \
                 "  wgmma.mma_async.sync.aligned." form " {"                                     \
                 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10)    \
                 TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127},"                      \
                 "  %128, %129, adds, 1, 1" layouts "; }"                                        \
                 : ALL_SUMS : "l"(a), "l"(b), "r"((int)adds))
// clang-format on

/* How B is stored: a line for each column of the sums, as a weight is in the forward pass, or a
 * line for each term. */
enum Operands { BF16_BY_COLUMN, BF16_BY_TERM, E4M3_BY_COLUMN };

/* Starts sums = A B, or sums += A B, over 32 bytes of each of A's lines. Products go between
 * begin_products and finish_products. */
template <Operands OPERANDS>
static DEVICE void start_product(Sums &sums, uint64_t a, uint64_t b, bool adds) {
    if constexpr (OPERANDS == BF16_BY_COLUMN)
        PRODUCT("m64n256k16.f32.bf16.bf16", ", 0, 0");
    else if constexpr (OPERANDS == BF16_BY_TERM)
        PRODUCT("m64n256k16.f32.bf16.bf16", ", 0, 1");
    else
        PRODUCT("m64n256k32.f32.e4m3.e4m3", "");
}

static DEVICE void begin_products(Sums &sums) {
    asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
}

static DEVICE void finish_products(Sums &sums) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : ALL_SUMS::"memory");
}

#endif
