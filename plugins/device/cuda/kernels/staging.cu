/* Small kernels that move attention's tensors between the caller's layout and cuDNN's. The grid's y
 * counts places, matrices are wide, and memory is the bound. */
#include "common.cuh"
#include "launch_attention.h"

constexpr int PARCEL = 128; /* segments that fit in a kernel's 4 KiB of arguments */

struct Parcel {
    ct_segment segments[PARCEL];
};

static __global__ void unpack(ct_segment *to, const __grid_constant__ Parcel parcel, int count) {
    if ((int)threadIdx.x < count)
        to[threadIdx.x] = parcel.segments[threadIdx.x];
}

cudaError_t launch_upload_segments(cudaStream_t stream, ct_segment *to, const ct_segment *from,
                                   int32_t count) {
    for (int32_t first = 0; first < count; first += PARCEL) {
        Parcel parcel = {};
        int size = ct_min(PARCEL, count - first);
        memcpy(parcel.segments, from + first, size * sizeof *from);
        LAUNCH_TRY(launch(unpack, stream, 1, PARCEL, to + first, parcel, size));
    }
    return cudaSuccess;
}

/* For `items` in each row of the first `count` places. */
static dim3 grid_for(staging places, int count, int64_t items) {
    return dim3(ct_min(blocks_for(places.length * items), ct_divide_up(MOST_BLOCKS, count)), count);
}

/* The queries, or the keys, of this block's place. */
struct Rows {
    int top, count; /* in the caller's matrices */
    int lead;
    staging places;

    DEVICE Rows(const attention_job &job, const staging &all, bool keys) : places(all) {
        ct_segment segment = {};
        if ((int)blockIdx.y < job.args.segment_count)
            segment = job.segments[blockIdx.y];
        top = keys ? segment.key_row : segment.query_row;
        count = keys ? segment.key_count : segment.query_count;
        lead = places.layout == PADDED && !keys ? segment.query_position : 0;
    }

    /* The functions below take a row's index in its place. */
    DEVICE bool is_real(int64_t index) const { return index >= lead && index < lead + count; }
    DEVICE int64_t given(int64_t index) const {
        return top + (places.reversed ? count - 1 - (index - lead) : index - lead);
    }
    DEVICE int64_t staged(int64_t index) const {
        return (places.layout == PADDED ? (int64_t)blockIdx.y * places.length : top) + index;
    }
    DEVICE float *given_statistic(const attention_job &job, int64_t index, int64_t head) const {
        return job.args.log_sum_exp + given(index) * job.statistics_stride + head;
    }
    DEVICE float *staged_statistic(const attention_job &job, int64_t index, int64_t head) const {
        if (places.layout == RAGGED)
            return places.statistics + staged(index) * job.heads + head;
        return places.statistics + ((int64_t)blockIdx.y * job.heads + head) * places.length + index;
    }

    template <int N, class Visit> DEVICE void for_real(int64_t columns, Visit visit) const {
        for_packs<N>(count, columns,
                     [&](int64_t row, int64_t column) { visit(lead + row, column); });
    }
};

/* ---- Inward ---- */

/* cuDNN loads whole tiles and gives their padding a weight of 0, which would not cancel a NaN. */
static __global__ void pad_rows(attention_job job, staging places,
                                const __grid_constant__ staged_matrices inputs) {
    for (int i = 0; i < inputs.count; i++) {
        const staged_matrix &input = inputs.each[i];
        Rows rows(job, places, input.keys);
        for_packs<WIDE>(places.length, input.given.columns, [&](int64_t index, int64_t column) {
            Pack<bf16, WIDE> values = {};
            if (rows.is_real(index))
                values = load<WIDE>(at<bf16>(input.given, rows.given(index), column));
            store(at<bf16>(input.staged, rows.staged(index), column), values);
        });
    }
}

cudaError_t launch_pad_rows(cudaStream_t stream, const attention_job *job, staging places,
                            const staged_matrices *inputs) {
    return launch(pad_rows, stream, grid_for(places, places.count, job->args.q.columns / WIDE),
                  THREADS, *job, places, *inputs);
}

/* A query of padding has scores of 0 and no output gradient, so with any finite statistic it adds
 * nothing to the keys' gradients. */
static __global__ void stage_statistics(attention_job job, staging places) {
    Rows rows(job, places, false);
    int count = places.layout == PADDED ? places.length : rows.count;
    for_packs<1>(count, job.heads, [&](int64_t index, int64_t head) {
        *rows.staged_statistic(job, index, head) =
            rows.is_real(index) ? *rows.given_statistic(job, index, head) : 0;
    });
}

cudaError_t launch_stage_statistics(cudaStream_t stream, const attention_job *job, staging places) {
    return launch(stage_statistics, stream, grid_for(places, places.count, job->heads), THREADS,
                  *job, places);
}

/* A spare ragged place is empty, and lies where the last segment ends. A spare padded place has one
 * row of zeros, since NVIDIA does not test lengths of 0 in that layout. */
static __global__ void fill_tables(attention_job job, staging places, segment_tables tables) {
    int count = job.args.segment_count;
    bool padded = places.layout == PADDED;
    for (int place = threadIdx.x; place <= places.count; place += blockDim.x) {
        ct_segment segment = job.segments[min(place, count - 1)];
        if (place >= count) {
            segment.query_row += segment.query_count;
            segment.key_row += segment.key_count;
            segment.query_count = segment.key_count = padded ? 1 : 0;
            segment.query_position = 0;
        }
        if (place < places.count) {
            tables.query_lengths[place] =
                segment.query_count + (padded ? segment.query_position : 0);
            tables.key_lengths[place] = segment.key_count;
        }
        if (padded)
            continue;
#pragma unroll
        for (int kind = 0; kind < RAGGED_KINDS; kind++)
            tables.offsets[kind][place] =
                (kind < RAGGED_K ? segment.query_row : segment.key_row) * tables.strides[kind];
    }
}

cudaError_t launch_segment_tables(cudaStream_t stream, const attention_job *job, staging places,
                                  const segment_tables *tables) {
    return launch(fill_tables, stream, 1, THREADS, *job, places, *tables);
}

/* ---- Outward ---- */

template <class T>
static __global__ void collect_rows(attention_job job, staging places,
                                    const __grid_constant__ staged_matrices results) {
    for (int i = 0; i < results.count; i++) {
        const staged_matrix &result = results.each[i];
        Rows rows(job, places, result.keys);
        rows.for_real<WIDE>(result.given.columns, [&](int64_t index, int64_t column) {
            auto values = load<WIDE>(at<bf16>(result.staged, rows.staged(index), column));
            T *place = at<T>(result.given, rows.given(index), column);
            if constexpr (std::is_same_v<T, bf16>) {
                store(place, values);
            } else {
                Pack<float, WIDE> before = load<WIDE>(place);
                float sums[WIDE];
#pragma unroll
                for (int j = 0; j < WIDE; j++)
                    sums[j] = before[j] + values[j];
                store(place, pack<float>(sums));
            }
        });
    }
}

cudaError_t launch_collect_rows(cudaStream_t stream, const attention_job *job, staging places,
                                const staged_matrices *results) {
    if (!results->count)
        return cudaSuccess;
    dim3 grid = grid_for(places, job->args.segment_count, job->args.q.columns / WIDE);
    return launch(job->args.accumulate ? collect_rows<float> : collect_rows<bf16>, stream, grid,
                  THREADS, *job, places, *results);
}

static __global__ void merge_output(attention_job job, staging places, ct_matrix from) {
    Rows rows(job, places, false);
    rows.for_real<WIDE>(from.columns, [&](int64_t index, int64_t column) {
        int head = (int)column / job.args.head_size;
        float *place = at<float>(job.args.out, rows.given(index), column);
        Pack<bf16, WIDE> values = load<WIDE>(at<bf16>(from, rows.staged(index), column));
        Pack<float, WIDE> out = load<WIDE>(place);
        float before = *rows.given_statistic(job, index, head);
        float own = *rows.staged_statistic(job, index, head);
        float merged = add_logarithms(before, own);
        float kept = expf(before - merged), share = expf(own - merged), sums[WIDE];
#pragma unroll
        for (int i = 0; i < WIDE; i++)
            sums[i] = share * values[i] + (before == -INFINITY ? 0 : kept * out[i]);
        store(place, pack<float>(sums));
    });
}

static __global__ void collect_statistics(attention_job job, staging places) {
    Rows rows(job, places, false);
    rows.for_real<1>(job.heads, [&](int64_t index, int64_t head) {
        float *given = rows.given_statistic(job, index, head);
        float own = *rows.staged_statistic(job, index, head);
        *given = job.args.accumulate ? add_logarithms(*given, own) : own;
    });
}

cudaError_t launch_collect_output(cudaStream_t stream, const attention_job *job, staging places,
                                  const staged_matrices *out) {
    int count = job->args.segment_count;
    if (job->args.accumulate) /* first, because it needs the statistics from before */
        LAUNCH_TRY(launch(merge_output, stream, grid_for(places, count, job->args.q.columns / WIDE),
                          THREADS, *job, places, out->each[0].staged));
    else
        LAUNCH_TRY(launch_collect_rows(stream, job, places, out));
    return launch(collect_statistics, stream, grid_for(places, count, job->heads), THREADS, *job,
                  places);
}
