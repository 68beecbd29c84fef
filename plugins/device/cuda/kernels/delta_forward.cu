/* What the delta rule does for each chunk and head by itself, before the scan and after it, in
 * delta_chunk.cuh's terms. Bound by fp32 arithmetic. */
#include "delta_chunk.cuh"

struct SolveMemory {
    Stage stage;
    Decays decays; /* its matrix holds D, then beta overlaps, and then T */
    float recall_factors[TILE];
};

/* Replaces L, which is 0 but below its diagonal, with (I + L)^-1. A thread finds a column, from the
 * top down, and keeps it in registers. */
static DEVICE void invert(View matrix) {
    int own = threadIdx.x;
    float column[TILE];
    __syncthreads();
    if (own < TILE) {
#pragma unroll
        for (int i = 0; i < TILE; i++) {
            column[i] = i == own;
#pragma unroll
            for (int j = 0; j < i; j++)
                column[i] -= matrix(i, j) * column[j];
        }
    }
    __syncthreads();
    if (own < TILE) {
#pragma unroll
        for (int i = 0; i < TILE; i++)
            matrix(i, own) = column[i];
    }
    __syncthreads();
}

/* Leaves the scores, and T in place of D. */
static DEVICE void relate_rows(const Chunk &chunk, SolveMemory &memory) {
    const delta_job &job = chunk.job;
    View k = chunk.k(job.prepared), square = memory.decays.view();
    Sums scores = memory.stage.product<A_BT>(chunk.q(job.prepared), k, job.key_width);
    scores.for_each([&](int i, int j, float &x) { x *= square(i, j); });
    scores.write(chunk.matrix(job.scores, TILE));

    Sums overlaps = memory.stage.product<A_BT>(k, k, job.key_width);
    overlaps.for_each([&](int i, int j, float &x) { x = j < i ? x * square(i, j) : 0; });
    if (job.backward)
        overlaps.write(chunk.matrix(job.overlaps, TILE));
    overlaps.scale_rows(memory.decays.beta);
    overlaps.write(square);
    invert(square);
    if (job.backward)
        Sums::of(square).write(chunk.matrix(job.inverses, TILE));
}

/* Finds all that does not depend on the state, and leaves T beta V in V's place. */
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS)
    delta_solve(const __grid_constant__ delta_job job) {
    auto &memory = shared_as<SolveMemory>();
    Decays &decays = memory.decays;
    Chunk chunk = Chunk::of_block(job);
    decays.find(chunk);
    if (int i = threadIdx.x; i < TILE) {
        chunk.vector(job.since)[i] = decays.since[i];
        chunk.vector(job.until)[i] = decays.view()(TILE - 1, i);
        memory.recall_factors[i] = -decays.beta[i] * decays.since[i];
    }
    relate_rows(chunk, memory);

    View inverse = decays.view(), v = chunk.v(job.prepared).times(decays.beta);
    for (int left = 0; left < job.value_width; left += TILE)
        memory.stage.product<A_B>(inverse, v.from(0, left), TILE).write(v.from(0, left));
    View k = chunk.k(job.prepared).times(memory.recall_factors);
    View recalls = chunk.matrix(job.recalls, job.key_width);
    for (int left = 0; left < job.key_width; left += TILE)
        memory.stage.product<A_B>(inverse, k.from(0, left), TILE).write(recalls.from(0, left));
}

cudaError_t launch_delta_solve(cudaStream_t stream, const delta_job *job) {
    return launch_shared(delta_solve, stream, chunk_blocks(job), TILE_THREADS, sizeof(SolveMemory),
                         *job);
}

/* A block takes one tile of columns. */
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS)
    delta_output(const __grid_constant__ delta_job job) {
    auto &stage = shared_as<Stage>();
    Chunk chunk = Chunk::of_block(job);
    int left = blockIdx.y * TILE, size = job.shape.value_size;
    Sums out = {};
    if (chunk.has_state()) {
        stage.add_product<A_B>(out, chunk.q(job.prepared), chunk.state(job.states).from(0, left),
                               job.key_width);
        out.scale_rows(chunk.vector(job.since));
    }
    stage.add_product<A_B>(out, chunk.matrix(job.scores, TILE), chunk.v(job.prepared).from(0, left),
                           TILE);

    /* Through shared memory, so that a warp writes neighbouring elements at any alignment. */
    static_assert(sizeof stage >= TILE * PITCH * sizeof(float));
    View tile = {reinterpret_cast<float *>(&stage), PITCH};
    __syncthreads();
    out.write(tile);
    __syncthreads();
    int j = threadIdx.x % TILE, rows = left + j < size ? min(TILE, job.rows - chunk.row(0)) : 0;
    for (int i = threadIdx.x / TILE; i < rows; i += TILE_THREADS / TILE)
        write_element(job.args.out, chunk.row(i), chunk.head * size + left + j,
                      chunk.in_run(i) ? tile(i, j) : 0);
}

cudaError_t launch_delta_output(cudaStream_t stream, const delta_job *job) {
    return launch_shared(delta_output, stream, dim3(chunk_blocks(job), job->value_width / TILE),
                         TILE_THREADS, sizeof(Stage), *job);
}
