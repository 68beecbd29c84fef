/* The delta rule's gradients for each chunk and head by itself, before the backward scan and after
 * it, in delta_chunk.cuh's terms. Bound by fp32 arithmetic.
 *
 * A step's gradient is that of its logarithm: the sum of just those terms that the step is a factor
 * of. A difference of running sums would be shorter, but cancels where the decay is fast. */
#include "delta_chunk.cuh"

/* ---- Before the scan: what d_out gives to U and to the state directly ---- */

/* A block takes one tile of columns. */
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS)
    delta_output_backward(const __grid_constant__ delta_job job) {
    auto &stage = shared_as<Stage>();
    Chunk chunk = Chunk::of_block(job);
    int left = blockIdx.y * TILE, size = job.shape.value_size;
    View d_out = chunk.matrix(job.d_out, job.value_width).from(0, left);
    Sums given = {};
    given.for_each([&](int i, int j, float &x) {
        if (chunk.in_run(i) && left + j < size)
            x = read_element(job.args.d_out, chunk.row(i), chunk.head * size + left + j);
    });
    given.write(d_out);
    stage.product<AT_B>(chunk.matrix(job.scores, TILE), d_out, TILE)
        .write(chunk.v(job.d_prepared).from(0, left));
    if (!chunk.has_state())
        return;
    View q = chunk.q(job.prepared).times(chunk.vector(job.since));
    for (int top = 0; top < job.key_width; top += TILE)
        stage.product<AT_B>(q.from(0, top), d_out, TILE)
            .write(chunk.state(job.d_states).from(top, left));
}

cudaError_t launch_delta_output_backward(cudaStream_t stream, const delta_job *job) {
    return launch_shared(delta_output_backward, stream,
                         dim3(chunk_blocks(job), job->value_width / TILE), TILE_THREADS,
                         sizeof(Stage), *job);
}

/* ---- After the scan: V, beta, and the pairs of rows ---- */

struct PairsMemory {
    Stage stage;
    Decays decays;
    RowDots dots;
};

/* With G = T^T d_U:  d_V = beta G, in d_U's place;  and d_b = (1 - beta) dot(G, U). */
static DEVICE void through_updates(const Chunk &chunk, PairsMemory &memory) {
    const delta_job &job = chunk.job;
    memory.dots.clear();
    for (int left = 0; left < job.value_width; left += TILE) {
        View d = chunk.v(job.d_prepared).from(0, left);
        Sums sums = memory.stage.product<AT_B>(chunk.matrix(job.inverses, TILE), d, TILE);
        memory.dots.add(sums, chunk.v(job.prepared).from(0, left));
        sums.scale_rows(memory.decays.beta);
        sums.write(d);
    }
    __syncthreads();
    if (int i = threadIdx.x; i < TILE && chunk.row(i) < job.rows)
        write_element(job.args.gradients.inputs[CT_DELTA_B], chunk.row(i), chunk.head,
                      chunk.in_run(i) ? (1 - memory.decays.beta[i]) * memory.dots.total(i) : 0);
}

/* Row m's step is a factor of each D[i, j] with j < m <= i. Overwrites `terms`, which has D times
 * its gradient. */
static DEVICE void sum_over_pairs(View terms, float *d_log_steps) {
    int own = threadIdx.x;
    __syncthreads();
    for (int j = 1; own < TILE && j < own; j++)
        terms(own, j) += terms(own, j - 1);
    __syncthreads();
    if (own >= TILE)
        return;
    float sum = 0;
    for (int i = own; own > 0 && i < TILE; i++)
        sum += terms(i, own - 1);
    d_log_steps[own] = sum;
}

/* Replaces the scores with the gradient of Q K^T, and the overlaps with that of K K^T. */
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS)
    delta_pairs_backward(const __grid_constant__ delta_job job) {
    auto &memory = shared_as<PairsMemory>();
    Chunk chunk = Chunk::of_block(job);
    memory.decays.find(chunk);
    through_updates(chunk, memory);

    View u = chunk.v(job.prepared), decays = memory.decays.view();
    View scores = chunk.matrix(job.scores, TILE), overlaps = chunk.matrix(job.overlaps, TILE);
    Sums d =
        memory.stage.product<A_BT>(chunk.matrix(job.d_out, job.value_width), u, job.value_width);
    Sums terms = Sums::of(scores);
    terms.with(d, [](float &x, float d_x) { x *= d_x; });
    d.for_each([&](int i, int j, float &x) { x *= decays(i, j); });
    d.write(scores);

    d = memory.stage.product<A_BT>(chunk.v(job.d_prepared), u, job.value_width);
    Sums more_terms = Sums::of(overlaps);
    more_terms.with(d, [](float &x, float d_x) { x *= -d_x; });
    terms.add(more_terms);
    d.for_each([&](int i, int j, float &x) { x = j < i ? -x * decays(i, j) : 0; });

    /* K is on both sides of K K^T, so that gradient is added to its transpose. */
    View square = decays;
    d.write(square);
    __syncthreads();
    d.for_each([&](int i, int j, float &x) { x += square(j, i); });
    d.write(overlaps);
    __syncthreads();
    terms.write(square);
    sum_over_pairs(square, chunk.vector(job.d_log_steps));
}

/* ---- Last: Q, K and the steps ---- */

struct KeysMemory {
    Stage stage;
    RowDots since, until; /* each of those decays, times its gradient */
    float totals[2][TILE];
};

static DEVICE void write_or_add(Sums sums, View to, bool adds) {
    if (adds)
        sums.add(Sums::of(to));
    sums.write(to);
}

/* d_Q = since d_out S^T + d(Q K^T) K, for one tile of columns. */
static DEVICE Sums query_gradient(const Chunk &chunk, KeysMemory &memory, int left) {
    const delta_job &job = chunk.job;
    Sums d = {};
    if (chunk.has_state()) {
        memory.stage.add_product<A_BT>(d, chunk.matrix(job.d_out, job.value_width),
                                       chunk.state(job.states).from(left, 0), job.value_width);
        d.scale_rows(chunk.vector(job.since));
        memory.since.add(d, chunk.q(job.prepared).from(0, left));
    }
    memory.stage.add_product<A_B>(d, chunk.matrix(job.scores, TILE),
                                  chunk.k(job.prepared).from(0, left), TILE);
    return d;
}

/* d_K = until U d_S^T - since d_V S^T + d(Q K^T)^T Q + d(K K^T) K, likewise. */
static DEVICE Sums key_gradient(const Chunk &chunk, KeysMemory &memory, int left) {
    const delta_job &job = chunk.job;
    View k = chunk.k(job.prepared).from(0, left);
    Sums d = {};
    if (chunk.hands_on_state()) {
        memory.stage.add_product<A_BT>(d, chunk.v(job.prepared),
                                       chunk.next().state(job.d_states).from(left, 0),
                                       job.value_width);
        d.scale_rows(chunk.vector(job.until));
        memory.until.add(d, k);
    }
    if (chunk.has_state()) {
        Sums recalled = memory.stage.product<A_BT>(
            chunk.v(job.d_prepared), chunk.state(job.states).from(left, 0), job.value_width);
        const float *since = chunk.vector(job.since);
        recalled.for_each([&](int i, int, float &x) { x *= -since[i]; });
        memory.since.add(recalled, k);
        d.add(recalled);
    }
    memory.stage.add_product<AT_B>(d, chunk.matrix(job.scores, TILE),
                                   chunk.q(job.prepared).from(0, left), TILE);
    memory.stage.add_product<A_B>(d, chunk.matrix(job.overlaps, TILE), k, TILE);
    return d;
}

/* The term of the state that passes through the whole chunk, which every step is a factor of. */
static DEVICE float through_whole_chunk(const Chunk &chunk) {
    const delta_job &job = chunk.job;
    if (!chunk.has_state() || !chunk.hands_on_state())
        return 0;
    View state = chunk.state(job.states), d_state = chunk.next().state(job.d_states);
    float dot = 0;
#pragma unroll 4
    for (int at = threadIdx.x * QUAD; at < job.key_width * job.value_width;
         at += TILE_THREADS * QUAD) {
        Quad x = state.quad(0, at), d = d_state.quad(0, at);
#pragma unroll
        for (int j = 0; j < QUAD; j++)
            dot += x[j] * d[j];
    }
    return chunk.vector(job.since)[TILE - 1] * reduce(dot, TILE_THREADS, Sum());
}

/* Row m's step is a factor of `since` from m on, and of `until` before m. */
static DEVICE void through_steps(const Chunk &chunk, KeysMemory &memory) {
    const delta_job &job = chunk.job;
    int own = threadIdx.x;
    float d_log_step = through_whole_chunk(chunk), d_a = 0, d_a_log = 0;
    __syncthreads();
    memory.totals[own / TILE][own % TILE] =
        (own < TILE ? memory.since : memory.until).total(own % TILE);
    __syncthreads();
    if (own < TILE && chunk.in_run(own)) {
        d_log_step += chunk.vector(job.d_log_steps)[own];
        for (int i = 0; i < TILE; i++)
            d_log_step += memory.totals[i < own][i];
        RowGates gates = gates_of(chunk, own);
        d_a = d_log_step * gates.slope;
        d_a_log = d_log_step * gates.log_step;
    }
    if (own < TILE && chunk.row(own) < job.rows)
        write_element(job.args.gradients.inputs[CT_DELTA_A], chunk.row(own), chunk.head, d_a);
    d_a_log = reduce(d_a_log, TILE_THREADS, Sum());
    d_a = reduce(d_a, TILE_THREADS, Sum());
    if (own == 0) {
        job.d_a_logs[chunk.number()] = d_a_log;
        job.d_dt_biases[chunk.number()] = d_a;
    }
}

/* A block takes a key head, and adds up the gradients from its value heads in order. */
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS)
    delta_keys_backward(const __grid_constant__ delta_job job) {
    auto &memory = shared_as<KeysMemory>();
    int key_heads = job.shape.key_heads, group = job.shape.value_heads / key_heads;
    for (int member = 0; member < group; member++) {
        Chunk chunk = {job, (int)blockIdx.x / key_heads,
                       (int)blockIdx.x % key_heads * group + member};
        memory.since.clear();
        memory.until.clear();
        for (int left = 0; left < job.key_width; left += TILE) {
            write_or_add(query_gradient(chunk, memory, left), chunk.q(job.d_prepared).from(0, left),
                         member > 0);
            write_or_add(key_gradient(chunk, memory, left), chunk.k(job.d_prepared).from(0, left),
                         member > 0);
        }
        through_steps(chunk, memory);
    }
}

cudaError_t launch_delta_solve_backward(cudaStream_t stream, const delta_job *job) {
    LAUNCH_TRY(launch_shared(delta_pairs_backward, stream, chunk_blocks(job), TILE_THREADS,
                             sizeof(PairsMemory), *job));
    return launch_shared(delta_keys_backward, stream, job->chunks * job->shape.key_heads,
                         TILE_THREADS, sizeof(KeysMemory), *job);
}
