/* What comes before the delta rule's recurrence, and its gradient: the convolution, SiLU and the
 * scaling of q and k. Bound by memory bandwidth. */
#include "delta_chunk.cuh"

/* ---- The runs ---- */

constexpr int RUNS_IN_PARCEL = 448;

struct RunParcel {
    delta_run runs[RUNS_IN_PARCEL];
};

static __global__ void unpack_runs(const __grid_constant__ RunParcel parcel, int lead,
                                   delta_run *runs, delta_reach *reaches) {
    delta_run run = parcel.runs[blockIdx.x];
    if (threadIdx.x == 0)
        runs[blockIdx.x] = run;
    for (int i = threadIdx.x; i < run.count; i += blockDim.x)
        reaches[run.first + i] = {i + lead, run.count - 1 - i};
}

cudaError_t launch_delta_runs(cudaStream_t stream, const delta_job *job, const delta_run *host) {
    LAUNCH_TRY(
        cudaMemsetAsync(job->reaches, 0xff, sizeof(delta_reach) * TILE * job->chunks, stream));
    for (int first = 0; first < job->run_count; first += RUNS_IN_PARCEL) {
        RunParcel parcel = {};
        int count = ct_min(RUNS_IN_PARCEL, job->run_count - first);
        memcpy(parcel.runs, host + first, count * sizeof *host);
        LAUNCH_TRY(launch(unpack_runs, stream, count, THREADS, parcel, (int)job->args.lead,
                          job->runs + first, job->reaches));
    }
    return cudaSuccess;
}

/* ---- The convolution. A thread takes one channel down one chunk. ---- */

constexpr int TAPS = CT_DELTA_MOST_TAPS;
constexpr int BATCH = 8; /* rows whose loads are in flight together */
static_assert(TILE % BATCH == 0 && BATCH >= TAPS - 1);

template <class T> struct Channel {
    const delta_job &job;
    int index, top;    /* among the channels; the chunk's first row */
    int input, column; /* where the caller has it */
    bool is_padding;
    float taps[TAPS], window[TAPS]; /* each for the row so many back */

    DEVICE Channel(const delta_job &whole) : job(whole) {
        index = blockIdx.y * TILE + threadIdx.x;
        top = blockIdx.x * TILE;
        int keys = job.shape.key_heads * job.key_width;
        input = min(index / keys, (int)CT_DELTA_V);
        int width = input == CT_DELTA_V ? job.value_width : job.key_width;
        int size = input == CT_DELTA_V ? job.shape.value_size : job.shape.key_size;
        int place = index - input * keys, count = job.shape.taps;
        column = place / width * size + place % width;
        is_padding = place % width >= size;
#pragma unroll
        for (int back = 0; back < TAPS; back++) {
            bool used = !is_padding && back < count;
            taps[back] =
                used ? widen(*at<T>(job.args.operands.taps[input], column, count - 1 - back)) : 0;
            window[back] = used ? read(top - 1 - back) : 0;
        }
    }

    DEVICE bool has(int row) const { return !is_padding && row >= 0 && row < job.rows; }
    DEVICE float read(int row) const {
        return has(row) ? widen(*at<T>(job.args.operands.inputs[input], row, column)) : 0;
    }
    DEVICE float &in(float *all, int row) const { return all[(int64_t)row * job.channels + index]; }
    /* How far back the row's sum goes; -1 if it has none. */
    DEVICE int depth(int row) const {
        return has(row) ? min(job.reaches[row].behind, (int)job.shape.taps - 1) : -1;
    }

    /* Takes in the next row's element, and gives that row's sum. */
    DEVICE float slide(float x, int depth) {
#pragma unroll
        for (int back = TAPS - 1; back > 0; back--)
            window[back] = window[back - 1];
        window[0] = x;
        float sum = 0;
#pragma unroll
        for (int back = 0; back < TAPS; back++)
            if (back <= depth)
                sum += taps[back] * window[back];
        return sum;
    }
};

template <class T> static __global__ void delta_convolve(const __grid_constant__ delta_job job) {
    Channel<T> channel(job);
    for (int first = channel.top; first < channel.top + TILE; first += BATCH) {
        float x[BATCH];
        int depths[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            x[i] = channel.read(first + i);
            depths[i] = channel.depth(first + i);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            float sum = channel.slide(x[i], depths[i]);
            channel.in(job.prepared, first + i) = sum * sigmoid<float>(sum);
        }
    }
}

/* Of the unpadded columns of all inputs before this one, in one chunk's part of d_taps. */
static __host__ DEVICE int64_t taps_before(const delta_job &job, int input) {
    return input * job.shape.key_heads * job.shape.key_size * job.shape.taps;
}

/* A row's gradient is whole once the walk is TAPS - 1 rows past it, so the walk goes one batch into
 * the next chunk. */
template <class T>
static __global__ void delta_convolve_backward(const __grid_constant__ delta_job job) {
    Channel<T> channel(job);
    if (channel.is_padding)
        return;
    int end = channel.top + TILE;
    float d_window[TAPS] = {}, d_taps[TAPS] = {};
    for (int first = channel.top; first <= end; first += BATCH) {
        float x[BATCH], d_out[BATCH];
        int depths[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            x[i] = channel.read(first + i);
            d_out[i] = channel.has(first + i) ? channel.in(job.d_prepared, first + i) : 0;
            depths[i] = channel.depth(first + i);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            float sum = channel.slide(x[i], depths[i]), open = sigmoid<float>(sum);
            float d_sum = d_out[i] * open * (1 + sum * (1 - open));
#pragma unroll
            for (int back = TAPS - 1; back >= 0; back--) {
                d_window[back] = back ? d_window[back - 1] : 0;
                if (back <= depths[i])
                    d_window[back] += d_sum * channel.taps[back];
                if (back <= depths[i] && first < end)
                    d_taps[back] += d_sum * channel.window[back];
            }
            if (int row = first + i - (TAPS - 1); row >= channel.top && row < min(end, job.rows))
                *at<T>(job.args.gradients.inputs[channel.input], row, channel.column) =
                    narrow<T>(d_window[TAPS - 1]);
        }
    }
    int count = job.shape.taps;
    float *share = job.d_taps + (int64_t)blockIdx.x * job.channels * count +
                   taps_before(job, channel.input) + channel.column * count;
#pragma unroll
    for (int back = 0; back < TAPS; back++)
        if (back < count)
            share[count - 1 - back] = d_taps[back];
}

/* ---- The scaling of q and k, in place. A warp takes one head of one row. ---- */

/* With y = scale * x / length:  d_x = scale / length * (d_y - y dot(y, d_y) / scale^2). */
template <bool BACKWARD>
static __global__ void delta_normalize(const __grid_constant__ delta_job job) {
    int heads = 2 * job.shape.key_heads, size = job.shape.key_size;
    for_warp_rows((int64_t)job.rows * heads, [&](int64_t index, int lane) {
        int64_t row = index / heads, head = index % heads;
        if (job.reaches[row].behind < 0)
            return;
        int64_t first = row * job.channels + head * job.key_width;
        const float *y = job.prepared + first;
        float *changed = (BACKWARD ? job.d_prepared : job.prepared) + first, dot = 0;
        for (int i = lane; i < size; i += WARP)
            dot += y[i] * changed[i];
        dot = reduce(dot, WARP, Sum());
        float inverse = BACKWARD ? job.inverse_lengths[index] : 1 / sqrtf(dot + 1e-6f);
        if (!BACKWARD && lane == 0)
            job.inverse_lengths[index] = inverse;
        float divisor = head < job.shape.key_heads ? size : 1, factor = inverse / sqrtf(divisor);
        for (int i = lane; i < size; i += WARP)
            changed[i] = factor * (BACKWARD ? changed[i] - y[i] * dot * divisor : y[i]);
    });
}

/* ---- The weights' gradients ---- */

/* Adds the chunks' shares, in order. They lie `stride` apart, and have no gaps between rows. */
static __global__ void add_shares(const float *shares, int64_t stride, int chunks,
                                  ct_matrix gradient) {
    for_packs<1>(gradient.rows, gradient.columns, [&](int64_t row, int64_t column) {
        float sum = 0;
#pragma unroll 8
        for (int chunk = 0; chunk < chunks; chunk++)
            sum += shares[chunk * stride + row * gradient.columns + column];
        write_element(gradient, row, column, read_element(gradient, row, column) + sum);
    });
}

static cudaError_t add_weight_gradients(cudaStream_t stream, const delta_job &job) {
    auto add = [&](const float *shares, int64_t stride, ct_matrix gradient) {
        unsigned blocks = gradient.data ? blocks_for(gradient.rows * gradient.columns) : 0;
        return launch(add_shares, stream, blocks, THREADS, shares, stride, job.chunks, gradient);
    };
    const ct_delta_operands &gradients = job.args.gradients;
    for (int input = 0; input < CT_DELTA_CONVOLVED; input++)
        LAUNCH_TRY(add(job.d_taps + taps_before(job, input), job.channels * job.shape.taps,
                       gradients.taps[input]));
    LAUNCH_TRY(add(job.d_a_logs, job.shape.value_heads, gradients.a_log));
    return add(job.d_dt_biases, job.shape.value_heads, gradients.dt_bias);
}

/* ---- Launching ---- */

static cudaError_t convolve(cudaStream_t stream, const delta_job &job, bool backward) {
    return for_type(job.args.operands.inputs[CT_DELTA_Q].dtype, [&](auto type) {
        using T = decltype(type);
        return launch(backward ? delta_convolve_backward<T> : delta_convolve<T>, stream,
                      dim3(job.chunks, job.channels / TILE), TILE, job);
    });
}

static cudaError_t normalize(cudaStream_t stream, const delta_job &job, bool backward) {
    return launch(backward ? delta_normalize<true> : delta_normalize<false>, stream,
                  blocks_for((int64_t)job.rows * 2 * job.shape.key_heads * WARP), THREADS, job);
}

cudaError_t launch_delta_prepare(cudaStream_t stream, const delta_job *job) {
    LAUNCH_TRY(convolve(stream, *job, false));
    return normalize(stream, *job, false);
}

cudaError_t launch_delta_prepare_backward(cudaStream_t stream, const delta_job *job) {
    LAUNCH_TRY(normalize(stream, *job, true));
    LAUNCH_TRY(convolve(stream, *job, true));
    return add_weight_gradients(stream, *job);
}
