/* The delta rule's recurrence, a chunk of TILE rows at a time.
 *
 * Row i decays the state by its `step`, and adds k_i u_i^T. With S the state before the chunk,
 * D[i, j] the decay from row j to row i, and `since` and `until` the decays from the chunk's start
 * and to its end:
 *
 *     overlaps = D * K K^T, below the diagonal      scores = D * Q K^T, on it and below
 *     T = (I + beta overlaps)^-1                    W = -T beta since K
 *     U = T beta V + W S                            next S = since[last] S + (until K)^T U
 *     out = since Q S + scores U
 *
 * Only the third line needs the chunks in order. All else has a block for each chunk and head.
 *
 * Chunks are cut from the rows with no regard to runs, so many short runs cost no more memory than
 * one long one. A run's first row has a step of 0, which parts it from all before it. A row in no
 * run has a step of 1, and zeros for everything else. */
#ifndef CUDA_KERNELS_DELTA_CHUNK_CUH
#define CUDA_KERNELS_DELTA_CHUNK_CUH

#include "delta_product.cuh"
#include "pointwise.cuh"

/* An element of one of the caller's matrices, of either type. */
DEVICE float read_element(const ct_matrix &matrix, int64_t row, int64_t column) {
    return matrix.dtype == CT_F32 ? *at<float>(matrix, row, column)
                                  : widen(*at<bf16>(matrix, row, column));
}

DEVICE void write_element(const ct_matrix &matrix, int64_t row, int64_t column, float value) {
    if (matrix.dtype == CT_F32)
        *at<float>(matrix, row, column) = value;
    else
        *at<bf16>(matrix, row, column) = narrow<bf16>(value);
}

/* One value head of one chunk, and its places in the job's arrays. */
struct Chunk {
    const delta_job &job;
    int index, head;

    /* For a grid of `chunk_blocks`. */
    static DEVICE Chunk of_block(const delta_job &job) {
        int heads = job.shape.value_heads;
        return {job, (int)blockIdx.x / heads, (int)blockIdx.x % heads};
    }

    DEVICE int row(int i) const { return index * TILE + i; }
    DEVICE bool in_run(int i) const { return job.reaches[row(i)].behind >= 0; }
    DEVICE bool starts_from_zero(int i) const {
        return !job.args.state && job.reaches[row(i)].behind == job.args.lead;
    }
    /* The scan leaves a state, and its gradient, only where a run crosses from chunk to chunk. */
    DEVICE bool has_state() const {
        return job.args.state || job.reaches[row(0)].behind > job.args.lead;
    }
    DEVICE bool hands_on_state() const { return job.reaches[row(TILE - 1)].ahead > 0; }
    DEVICE Chunk next() const { return {job, index + 1, head}; }

    DEVICE int64_t number() const { return (int64_t)index * job.shape.value_heads + head; }
    DEVICE float *vector(float *all) const { return all + number() * TILE; }
    DEVICE View matrix(float *all, int columns) const {
        return {all + number() * TILE * columns, columns};
    }
    DEVICE View state(float *all) const {
        return {all + number() * job.key_width * job.value_width, job.value_width};
    }

    /* In `prepared` or `d_prepared`. */
    DEVICE View channels(float *all, int first) const {
        return {all + (int64_t)row(0) * job.channels + first, job.channels};
    }
    DEVICE int key_head() const { return head / (job.shape.value_heads / job.shape.key_heads); }
    DEVICE View q(float *all) const { return channels(all, key_head() * job.key_width); }
    DEVICE View k(float *all) const {
        return channels(all, (job.shape.key_heads + key_head()) * job.key_width);
    }
    DEVICE View v(float *all) const {
        return channels(all, 2 * job.shape.key_heads * job.key_width + head * job.value_width);
    }
};

static inline unsigned chunk_blocks(const delta_job *job) {
    return job->chunks * job->shape.value_heads;
}

struct RowGates {
    float beta, log_step, slope; /* of log_step along a */
};

DEVICE RowGates gates_of(const Chunk &chunk, int i) {
    if (!chunk.in_run(i))
        return {};
    const ct_delta_operands &given = chunk.job.args.operands;
    float rate = expf(read_element(given.a_log, 0, chunk.head));
    float a = read_element(given.inputs[CT_DELTA_A], chunk.row(i), chunk.head) +
              read_element(given.dt_bias, 0, chunk.head);
    float b = read_element(given.inputs[CT_DELTA_B], chunk.row(i), chunk.head);
    return {sigmoid<float>(b), -rate * add_logarithms(a, 0), -rate * sigmoid<float>(a)};
}

/* A chunk's gates and D, in shared memory. Decays are products of factors up to 1, so nothing
 * overflows, and no sums of logarithms cancel. */
struct Decays {
    alignas(16) float pairs[TILE * PITCH];
    float beta[TILE], step[TILE], since[TILE];

    DEVICE View view() { return {pairs, PITCH}; }

    /* The cpu device has the same cut-off. Subnormal numbers would slow the emulator. */
    static DEVICE float unless_negligible(float decay) { return decay < 1e-15f ? 0 : decay; }

    /* The whole block must call it, and may read the results on return. */
    DEVICE void find(const Chunk &chunk) {
        int own = threadIdx.x;
        if (own < TILE) {
            RowGates gates = gates_of(chunk, own);
            beta[own] = gates.beta;
            step[own] = chunk.starts_from_zero(own) ? 0 : expf(gates.log_step);
        }
        __syncthreads();
        if (own < TILE) {
            float decay = 0;
            for (int i = 0; i < TILE; i++)
                view()(i, own) = decay = i == own ? 1 : unless_negligible(decay * step[i]);
        } else if (own == TILE) {
            float decay = 1;
            for (int i = 0; i < TILE; i++)
                since[i] = decay = unless_negligible(decay * step[i]);
        }
        __syncthreads();
    }
};

/* What `launch_shared` asked for, as one struct. */
template <class Layout> DEVICE Layout &shared_as() {
    return *reinterpret_cast<Layout *>(shared_memory());
}

#endif
