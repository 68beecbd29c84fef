/* The one part of the delta rule that takes a run's chunks in order, in delta_chunk.cuh's terms:
 *
 *     forward     U += W S                  S = since[last] S + K^T (until U)
 *     backward    d_U += until (K d_S)      d_S = since[last] d_S + W^T d_U + (since Q)^T d_out
 *
 * The last term is already in `d_states`. No column of a state depends on another, so a block takes
 * a strip of one head's columns through one run, and keeps it in shared memory. K and W do not
 * depend on the state, so each of their tiles is fetched during the product before. */
#include "delta_chunk.cuh"

constexpr int STRIP = 32;
using Strip = Patch<STRIP>;

/* Followed by the state, [key_width, STRIP]. */
struct ScanMemory {
    alignas(16) float operand[TILE * PITCH];
    alignas(16) float updates[TILE * STRIP];
};

template <bool BACKWARD> struct Scan {
    const delta_job &job;
    delta_run run;
    int head, left;
    View operand, updates, state; /* in shared memory */
    Slice<TILE> next;

    DEVICE Scan(const delta_job &whole) : job(whole) {
        int strips = job.value_width / STRIP;
        run = job.runs[blockIdx.x / strips / job.shape.value_heads];
        head = blockIdx.x / strips % job.shape.value_heads;
        left = blockIdx.x % strips * STRIP;
        auto &memory = shared_as<ScanMemory>();
        operand = {memory.operand, PITCH};
        updates = {memory.updates, STRIP};
        state = {reinterpret_cast<float *>(&memory + 1), STRIP};
    }

    /* What multiplies the state, and what multiplies the updates. */
    DEVICE View reader(const Chunk &chunk) const {
        return BACKWARD ? chunk.k(job.prepared) : chunk.matrix(job.recalls, job.key_width);
    }
    DEVICE View writer(const Chunk &chunk) const {
        return BACKWARD ? chunk.matrix(job.recalls, job.key_width) : chunk.k(job.prepared);
    }

    template <bool BY_ROW> DEVICE void stage_next() {
        __syncthreads();
        next.put<BY_ROW>(operand);
        __syncthreads();
    }

    /* Other runs' rows of the chunk belong to other blocks, and count as zeros here. */
    DEVICE bool owns(const Chunk &chunk, int i) const {
        return chunk.row(i) >= run.first && chunk.row(i) < run.first + run.count;
    }

    DEVICE void complete_updates(const Chunk &chunk) {
        View stored = chunk.v(BACKWARD ? job.d_prepared : job.prepared).from(0, left);
        Strip found = {}, recalled = {};
        float until[Strip::ROWS];
#pragma unroll
        for (int i = 0; i < Strip::ROWS; i++) {
            until[i] = chunk.vector(job.until)[Strip::top() + i];
            if (owns(chunk, Strip::top() + i))
                found.quads[i] = stored.quad(Strip::top() + i, Strip::left());
        }
        for (int first = 0; first < job.key_width; first += TILE) {
            stage_next<false>();
            if (first + TILE < job.key_width)
                next.fetch<false>(reader(chunk).from(0, first + TILE));
            else
                next.fetch<true>(writer(chunk));
            recalled.accumulate(operand, state.from(first, 0), TILE);
        }
#pragma unroll
        for (int i = 0; i < Strip::ROWS; i++) {
            if (!owns(chunk, Strip::top() + i))
                continue;
            Quad &quad = found.quads[i];
#pragma unroll
            for (int j = 0; j < QUAD; j++)
                quad[j] += (BACKWARD ? until[i] : 1) * recalled.quads[i][j];
            stored.quad(Strip::top() + i, Strip::left()) = quad;
#pragma unroll
            for (int j = 0; j < QUAD; j++)
                quad[j] *= BACKWARD ? 1 : until[i];
        }
        found.write(updates);
    }

    /* Also stores the new state for the following chunk, if there is one. */
    DEVICE void advance_state(const Chunk &chunk, bool is_last) {
        Chunk following = {job, chunk.index + (BACKWARD ? -1 : 1), head};
        View stored =
            (BACKWARD ? chunk.state(job.d_states) : following.state(job.states)).from(0, left);
        float decay = chunk.vector(job.since)[TILE - 1];
        for (int first = 0; first < job.key_width; first += TILE) {
            stage_next<true>();
            if (first + TILE < job.key_width)
                next.fetch<true>(writer(chunk).from(0, first + TILE));
            else if (!is_last)
                next.fetch<false>(reader(following));
            Strip direct = BACKWARD ? Strip::of(stored.from(first, 0)) : Strip{}, sums = {};
            sums.accumulate(operand, updates, TILE);
            sums.with(Strip::of(state.from(first, 0)),
                      [&](float &x, float old) { x += decay * old; });
            if (BACKWARD)
                sums.add(direct);
            sums.write(state.from(first, 0));
            if (!is_last)
                sums.write(stored.from(first, 0));
        }
    }

    /* Calls visit(row, column, that element of the caller's state or NULL) for the whole strip. */
    template <class Visit> DEVICE void for_state(Visit visit) const {
        int keys = job.shape.key_size, values = job.shape.value_size, j = threadIdx.x % STRIP;
        for (int i = threadIdx.x / STRIP; i < job.key_width; i += TILE_THREADS / STRIP) {
            bool given = job.args.state && i < keys && left + j < values;
            visit(i, j, given ? job.args.state + (head * keys + i) * values + left + j : nullptr);
        }
    }
};

template <bool BACKWARD>
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS)
    delta_scan(const __grid_constant__ delta_job job) {
    Scan<BACKWARD> scan(job);
    int low = scan.run.first / TILE, high = (scan.run.first + scan.run.count - 1) / TILE;
    int first = BACKWARD ? high : low, last = BACKWARD ? low : high;
    bool carries = !BACKWARD && job.args.state;
    if (first == last && !carries)
        return;
    Chunk chunk = {job, first, scan.head};
    scan.next.template fetch<false>(scan.reader(chunk));
    scan.for_state([&](int i, int j, const float *given) {
        scan.state(i, j) = given ? *given : 0;
        if (carries)
            chunk.state(job.states)(i, scan.left + j) = scan.state(i, j);
    });
    for (;; chunk.index += BACKWARD ? -1 : 1) {
        scan.complete_updates(chunk);
        if (chunk.index != last || carries)
            scan.advance_state(chunk, chunk.index == last);
        if (chunk.index == last)
            break;
    }
    if (!carries)
        return;
    __syncthreads();
    scan.for_state([&](int i, int j, float *given) {
        if (given)
            *given = scan.state(i, j);
    });
}

template <bool BACKWARD> static cudaError_t run_scan(cudaStream_t stream, const delta_job &job) {
    unsigned blocks = job.run_count * job.shape.value_heads * (job.value_width / STRIP);
    int shared_bytes = sizeof(ScanMemory) + job.key_width * STRIP * sizeof(float);
    return launch_shared(delta_scan<BACKWARD>, stream, blocks, TILE_THREADS, shared_bytes, job);
}

cudaError_t launch_delta_scan(cudaStream_t stream, const delta_job *job) {
    return run_scan<false>(stream, *job);
}

cudaError_t launch_delta_scan_backward(cudaStream_t stream, const delta_job *job) {
    return run_scan<true>(stream, *job);
}
