/* Small kernels that move attention's tensors between the caller's layout and cuDNN's. The grid's y
 * counts segments, and matrices are wide. */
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

static dim3 grid_for(const attention_job *job, int64_t items_in_longest) {
    int count = job->args.segment_count;
    return dim3(ct_min(blocks_for(items_in_longest), ct_divide_up(MOST_BLOCKS, count)), count);
}

static DEVICE float *given_statistic(const attention_job &job, const ct_segment &segment,
                                     int64_t query, int64_t head) {
    return job.args.log_sum_exp + (segment.query_row + query) * job.statistics_stride + head;
}

static DEVICE float *staged_statistic(const attention_job &job, const staged_statistics &staged,
                                      const ct_segment &segment, int64_t query, int64_t head) {
    if (staged.ragged)
        return staged.data + (segment.query_row + query) * job.heads + head;
    return staged.data + ((int64_t)blockIdx.y * job.heads + head) * segment.query_count + query;
}

static __global__ void move_statistics(attention_job job, staged_statistics staged, bool inward) {
    ct_segment segment = job.segments[blockIdx.y];
    for_packs<1>(segment.query_count, job.heads, [&](int64_t query, int64_t head) {
        float *given = given_statistic(job, segment, query, head);
        float *own = staged_statistic(job, staged, segment, query, head);
        if (inward)
            *own = *given;
        else
            *given = job.args.accumulate ? add_logarithms(*given, *own) : *own;
    });
}

cudaError_t launch_stage_statistics(cudaStream_t stream, const attention_job *job,
                                    staged_statistics staged) {
    return launch(move_statistics, stream, grid_for(job, (int64_t)job->longest_query * job->heads),
                  THREADS, *job, staged, true);
}

template <class T>
static __global__ void collect_rows(attention_job job, bool keys, ct_matrix from, ct_matrix to) {
    ct_segment segment = job.segments[blockIdx.y];
    int64_t top = keys ? segment.key_row : segment.query_row;
    int64_t rows = keys ? segment.key_count : segment.query_count;
    for_packs<WIDE>(rows, to.columns, [&](int64_t row, int64_t column) {
        Pack<bf16, WIDE> values = load<WIDE>(at<bf16>(from, top + row, column));
        T *place = at<T>(to, top + row, column);
        if constexpr (std::is_same_v<T, bf16>) {
            store(place, values);
        } else {
            Pack<float, WIDE> sums = load<WIDE>(place);
#pragma unroll
            for (int i = 0; i < WIDE; i++)
                sums.items[i] += values[i];
            store(place, sums);
        }
    });
}

cudaError_t launch_collect_rows(cudaStream_t stream, const attention_job *job, bool keys,
                                ct_matrix from, ct_matrix to) {
    dim3 grid = grid_for(job, (keys ? job->longest_key : job->longest_query) * to.columns / WIDE);
    return for_type(to.dtype, [&](auto type) {
        return launch(collect_rows<decltype(type)>, stream, grid, THREADS, *job, keys, from, to);
    });
}

static __global__ void merge_output(attention_job job, ct_matrix from, staged_statistics staged) {
    ct_segment segment = job.segments[blockIdx.y];
    for_packs<WIDE>(segment.query_count, from.columns, [&](int64_t query, int64_t column) {
        int head = (int)column / job.args.head_size;
        float *place = at<float>(job.args.out, segment.query_row + query, column);
        Pack<bf16, WIDE> values = load<WIDE>(at<bf16>(from, segment.query_row + query, column));
        Pack<float, WIDE> out = load<WIDE>(place);
        float before = *given_statistic(job, segment, query, head);
        float own = *staged_statistic(job, staged, segment, query, head);
        float merged = add_logarithms(before, own);
        float kept = expf(before - merged), share = expf(own - merged);
#pragma unroll
        for (int i = 0; i < WIDE; i++)
            out.items[i] = share * values[i] + (before == -INFINITY ? 0 : kept * out[i]);
        store(place, out);
    });
}

cudaError_t launch_collect_output(cudaStream_t stream, const attention_job *job, ct_matrix out,
                                  staged_statistics staged) {
    if (job->args.accumulate) /* first, because it needs the statistics from before */
        LAUNCH_TRY(launch(merge_output, stream,
                          grid_for(job, job->longest_query * out.columns / WIDE), THREADS, *job,
                          out, staged));
    else if (out.data)
        LAUNCH_TRY(launch_collect_rows(stream, job, false, out, job->args.out));
    return launch(move_statistics, stream, grid_for(job, (int64_t)job->longest_query * job->heads),
                  THREADS, *job, staged, false);
}

static __global__ void fill_tables(attention_job job, ragged_tables tables) {
    int count = job.args.segment_count;
    for (int place = threadIdx.x; place <= tables.count; place += blockDim.x) {
        ct_segment segment = job.segments[min(place, count - 1)];
        if (place >= count) /* empty, where the last one ends */
            segment = {segment.query_row + segment.query_count, 0, 0,
                       segment.key_row + segment.key_count,     0, 0};
#pragma unroll
        for (int kind = 0; kind < RAGGED_KINDS; kind++)
            tables.offsets[kind][place] =
                (kind < RAGGED_K ? segment.query_row : segment.key_row) * tables.strides[kind];
        if (place < tables.count) {
            tables.query_lengths[place] = segment.query_count;
            tables.key_lengths[place] = segment.key_count;
        }
    }
}

cudaError_t launch_ragged_tables(cudaStream_t stream, const attention_job *job,
                                 const ragged_tables *tables) {
    return launch(fill_tables, stream, 1, THREADS, *job, *tables);
}
