/* One launch for many tensors. Their table is a kernel's argument, so nothing is copied or awaited.
 * Each is cut into chunks of one size, and blocks take chunks, whichever tensor those are from. */
#ifndef CUDA_KERNELS_TENSORS_CUH
#define CUDA_KERNELS_TENSORS_CUH

#include "common.cuh"

constexpr int CHUNK_PACKS = 4, CHUNK = CHUNK_PACKS * THREADS * WIDE;

/* A Tensor has a `count` of elements. The table leaves 64 of the 4,096 bytes to other arguments. */
template <class Tensor> struct Table {
    static constexpr int CAPACITY = (4096 - 64 - 16) / (sizeof(Tensor) + sizeof(int));
    Tensor tensors[CAPACITY];
    int first_chunks[CAPACITY];
    int count, chunks;
};

/* Calls run(table) until describe(0) to describe(count - 1) have all been in one. */
template <class Describe, class Run>
cudaError_t for_tables(int32_t count, Describe describe, Run run) {
    for (int32_t next = 0; next < count;) {
        Table<decltype(describe(0))> table = {};
        while (next < count && table.count < table.CAPACITY) {
            auto tensor = describe(next++);
            if (!tensor.count)
                continue;
            table.tensors[table.count] = tensor;
            table.first_chunks[table.count++] = table.chunks;
            table.chunks += ct_divide_up(tensor.count, CHUNK);
        }
        LAUNCH_TRY(run(table));
    }
    return cudaSuccess;
}

/* Calls visit(tensor, first element, count of elements) for this block's chunks. The table must be
 * a __grid_constant__, or each thread would copy it. */
template <class Tensor, class Visit>
DEVICE void for_chunks(const Table<Tensor> &table, Visit visit) {
    for (int chunk = blockIdx.x; chunk < table.chunks; chunk += gridDim.x) {
        int low = 0, high = table.count;
        while (high - low > 1) {
            int middle = (low + high) / 2;
            if (table.first_chunks[middle] <= chunk)
                low = middle;
            else
                high = middle;
        }
        const Tensor &tensor = table.tensors[low];
        int64_t first = (int64_t)(chunk - table.first_chunks[low]) * CHUNK;
        visit(tensor, first, (int)min(tensor.count - first, (int64_t)CHUNK));
    }
}

/* How many of a chunk's elements go in whole packs; `addresses` is all its pointers, ORed. */
DEVICE int wide_count(uintptr_t addresses, int count) {
    return addresses % 16 ? 0 : count - count % WIDE;
}

#endif
