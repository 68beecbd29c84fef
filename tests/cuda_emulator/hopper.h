/* Stands in for kernels/hopper.cuh, as the PTX manual describes those instructions. Copies and
 * products happen at once, so this checks layouts, edges and the barriers' counts, but no fence. */
#ifndef CUDA_EMULATOR_HOPPER_H
#define CUDA_EMULATOR_HOPPER_H

#include <cuda.h>
#include <cuda_fp8.h>

static inline uint32_t shared_address(const void *pointer) {
    return (const char *)pointer - emulator::shared_memory_of(blockIdx.x % 2);
}

template <class T> static T *in_block(int block, T *own) {
    return (T *)(emulator::shared_memory_of(block) + shared_address(own));
}

struct Barrier {
    int32_t bytes;
    uint8_t arrivals, pending, parity;

    void start(int count) { *this = {0, (uint8_t)count, (uint8_t)count, 0}; }
    void update(int arrived, int announced) {
        std::lock_guard held(emulator::barriers);
        emulator::require(pending >= arrived, "a barrier has no more arrivals than it expects");
        pending -= arrived;
        bytes += announced;
        if (!pending && !bytes)
            pending = arrivals, parity ^= 1;
    }
    void arrive() { update(1, 0); }
    void arrive_expecting(int count) { update(1, count); }
    void arrive_in(int block) { in_block(block, this)->arrive(); }
    bool is_open(int awaited) {
        std::lock_guard held(emulator::barriers);
        return parity == awaited;
    }
    void wait(int awaited) {
        while (is_open(awaited))
            emulator::let_others_run();
    }
};

static inline void meet_cluster() { emulator::meet_cluster(); }

/* Each 16 bytes of a line change places by the line's number among eight. */
static inline uint32_t swizzled(uint32_t address) { return address ^ (address >> 7 & 7) << 4; }

static inline void copy_box_to(int block, void *to, const CUtensorMap &map, int row, int column,
                               Barrier &done) {
    auto matrix = same_bits<emulator::TensorMap>(map);
    emulator::require(shared_address(to) % 1024 == 0, "a swizzled box starts on 1,024 bytes");
    for (int64_t line = 0; line < matrix.box_rows; line++)
        for (int byte = 0; byte < 128; byte++) {
            int64_t offset = (int64_t)column * matrix.element + byte;
            bool inside = row + line < matrix.rows && offset < matrix.row_bytes;
            emulator::shared_memory_of(block)[swizzled(shared_address(to) + 128 * line + byte)] =
                inside ? matrix.data[(row + line) * matrix.stride + offset] : 0;
        }
    in_block(block, &done)->update(0, -128 * matrix.box_rows);
}

static inline void copy_box(void *to, const CUtensorMap &map, int row, int column, Barrier &done) {
    copy_box_to(blockIdx.x % 2, to, map, row, column, done);
}

static inline void copy_box_to_pair(void *to, const CUtensorMap &map, int row, int column,
                                    Barrier &done) {
    for (int block = 0; block < 2; block++)
        copy_box_to(block, to, map, row, column, done);
}

static inline void store_block(void *to, const Pack<bf16, 8> &held) {
    int lane = threadIdx.x % WARP;
    for (int i = 0; i < 4; i++) {
        char *row = (char *)emulator::shuffle((uint64_t)to, lane ^ (8 * i + lane / 4));
        memcpy(row + lane % 4 * 4, &held.words[i], 4);
    }
}

using Sums = float[128];
enum Operands { BF16_BY_COLUMN, BF16_BY_TERM, E4M3_BY_COLUMN };

static inline uint64_t describe_operand(const void *first, int box_bytes) {
    return shared_address(first) / 16 | (uint64_t)box_bytes << 32;
}

/* The terms of one of A's rows, or of one of B's columns. */
template <Operands OPERANDS, int TERMS>
static void read_terms(uint64_t operand, int index, bool by_term, float (&terms)[TERMS]) {
    const char *memory = emulator::shared_memory_of(blockIdx.x % 2);
    uint32_t first = (uint32_t)operand * 16, box_bytes = operand >> 32;
    first += by_term ? index / 64 * box_bytes + index % 64 * 2 : index * 128;
    for (int term = 0; term < TERMS; term++) {
        const char *place = memory + swizzled(first + term * (by_term ? 128 : 32 / TERMS));
        terms[term] = OPERANDS == E4M3_BY_COLUMN ? (float)*(const __nv_fp8_e4m3 *)place
                                                 : widen(*(const bf16 *)place);
    }
}

template <Operands OPERANDS>
static void start_product(Sums &sums, uint64_t a, uint64_t b, bool adds) {
    constexpr int TERMS = OPERANDS == E4M3_BY_COLUMN ? 32 : 16;
    int lane = threadIdx.x % WARP, top = threadIdx.x / WARP % 4 * 16 + lane / 4;
    float rows[2][TERMS], column[TERMS];
    for (int down = 0; down < 2; down++)
        read_terms<OPERANDS>(a, top + 8 * down, false, rows[down]);
    for (int i = 0; i < 64; i++) {
        read_terms<OPERANDS>(b, i / 2 * 8 + lane % 4 * 2 + i % 2, OPERANDS == BF16_BY_TERM, column);
        for (int down = 0; down < 2; down++) {
            float &sum = sums[i / 2 * 4 + 2 * down + i % 2];
            sum = std::inner_product(column, column + TERMS, rows[down], adds ? sum : 0);
        }
    }
}

static inline void begin_products(Sums &) { __syncwarp(); }
static inline void finish_products(Sums &) { __syncwarp(); }

#endif
