/* RMSNorm's gradient, bound by memory bandwidth. One wave of blocks stays for all the runs. A
 * thread has the same columns in each, so it sums their weights' gradients in registers. */
#include "norm.cuh"

template <class T, int N> struct Gradients { Pack<T, N> x, d_out, d_residual; };

/* A thread's sums for the weight's gradient. */
template <class Team> struct WeightSums {
    float kept[Team::KEPT][Team::N];
    /* [width]: the block's result, where the overflow is summed all along. NULL for a frozen
     * weight, whose sums never leave the registers. */
    float *block;
};

/* With u = x * inverse_rms and g = d_out * weight:  d_x = inverse_rms * (g - u * mean(g * u)).
 * Calls written(pack) with each pack of d_x. */
template <class T, bool CENTERED, class Team, class Written>
static DEVICE void backward_run(const ct_norm_backward_args &args, Run run, WeightSums<Team> &sums,
                                Written written) {
    constexpr int N = Team::N;
    auto fetch = [&](int column) {
        Gradients<T, N> item = {load<N>(run.in<T>(args.x) + column),
                                load<N>(run.in<T>(args.d_out) + column)};
        if (args.d_residual.data)
            item.d_residual = load<N>(run.in<T>(args.d_residual) + column);
        return item;
    };
    Gradients<T, N> kept[Team::KEPT] = {};
    Team::for_kept(run.width, [&](int k, int column) { kept[k] = fetch(column); });
    float inverse_rms = run.width ? args.inverse_rms[run.index] : 0, dot = 0;

    auto measure = [&](int column, const Gradients<T, N> &item, auto add_to_d_weight) {
        Pack<T, N> weight = load<N>(at<T>(args.weight, 0, column));
#pragma unroll
        for (int i = 0; i < N; i++) {
            float product = item.d_out[i] * item.x[i];
            add_to_d_weight(i, product * inverse_rms);
            dot += product * factor_of<CENTERED>(weight[i]);
        }
    };
    Team::for_kept(run.width, [&](int k, int column) {
        measure(column, kept[k], [&](int i, float term) { sums.kept[k][i] += term; });
    });
    Team::for_overflow(run.width, [&](int column) {
        measure(column, fetch(column), [&](int i, float term) {
            if (sums.block)
                sums.block[column + i] += term;
        });
    });

    float mean = reduce(dot, Team::lanes(), Sum()) * inverse_rms / (int)args.weight.columns;
    float slope = inverse_rms * mean;
    auto write = [&](int column, const Gradients<T, N> &item) {
        Pack<T, N> weight = load<N>(at<T>(args.weight, 0, column));
        float d_x[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            d_x[i] =
                inverse_rms * (item.d_out[i] * factor_of<CENTERED>(weight[i]) - item.x[i] * slope) +
                item.d_residual[i];
        Pack<T, N> packed = pack<T>(d_x);
        store(run.in<T>(args.d_x) + column, packed);
        written(packed);
    };
    Team::for_kept(run.width, [&](int k, int column) { write(column, kept[k]); });
    Team::for_overflow(run.width, [&](int column) { write(column, fetch(column)); });
}

static int shared_bytes_for(dim3 block, int64_t width) {
    return block.y == 1 ? 0 : block.y * width * sizeof(float);
}

/* Adds up the block's teams, in order. */
template <class Team> static DEVICE void write_sums(const WeightSums<Team> &sums, int width) {
    if (blockDim.y == 1)
        return Team::for_kept(width, [&](int k, int column) {
            store(sums.block + column, pack<float>(sums.kept[k]));
        });
    float *teams = reinterpret_cast<float *>(shared_memory()); /* [teams, width] */
    Team::for_kept(width, [&](int k, int column) {
#pragma unroll
        for (int i = 0; i < Team::N; i++)
            teams[threadIdx.y * width + column + i] = sums.kept[k][i];
    });
    __syncthreads();
    for (int column = threadIdx.y * blockDim.x + threadIdx.x; column < width;
         column += blockDim.x * blockDim.y) {
        float sum = 0;
        for (int team = 0; team < (int)blockDim.y; team++)
            sum += teams[team * width + column];
        sums.block[column] = sum;
    }
}

/* Blocks on a multiprocessor, which leave a thread 64, 80 or 128 registers for 2, 3 or 4 packs. */
template <class Team> constexpr int RESIDENT = Team::LANES == WHOLE_WARPS ? 1 : 6 - Team::KEPT;

/* Each block leaves its part of the weight's gradient in a row of `partials`, if present. */
template <class T, class Team, bool CENTERED>
static __global__ void __launch_bounds__(Team::BLOCK_LIMIT, RESIDENT<Team>)
    norm_backward(ct_norm_backward_args args, int in_row, float *partials, float *largest) {
    int width = args.weight.columns;
    WeightSums<Team> sums = {{}, partials ? partials + (int64_t)blockIdx.x * width : nullptr};
    if (partials)
        Team::for_overflow(width, [&](int column) { sums.block[column] = 0; });
    float magnitude = 0;
    for_runs(args.x.rows * in_row, in_row, width, [&](Run run) {
        backward_run<T, CENTERED>(args, run, sums, [&](const Pack<T, Team::N> &d_x) {
            if (largest)
                magnitude = largest_of(d_x, magnitude);
        });
    });
    if (partials)
        write_sums(sums, width);
    publish_largest(largest, magnitude);
}

/* Few blocks keep the partial sums small. */
static int most_blocks(gpu_limits limits) { return 4 * limits.multiprocessors; }

int64_t norm_backward_scratch_bytes(gpu_limits limits, const ct_norm_backward_args *args) {
    if (!args->d_weight.data)
        return 0;
    return most_blocks(limits) * args->weight.columns * (int64_t)sizeof(float);
}

cudaError_t launch_norm_backward(cudaStream_t stream, gpu_limits limits,
                                 const ct_norm_backward_args *args, bool centered, float *largest,
                                 void *scratch) {
    int in_row = runs_in_row(args->x, args->weight);
    if (!in_row)
        return cudaSuccess;
    bool wide = is_wide(args->x) && is_wide(args->weight) && is_wide(args->d_out) &&
                is_wide(args->d_residual) && is_wide(args->d_x);
    float *partials = args->d_weight.data ? static_cast<float *>(scratch) : nullptr;
    return for_team(args->x.dtype, wide, args->weight.columns, [&](auto type, auto team) {
        using T = decltype(type);
        auto kernel = centered ? norm_backward<T, decltype(team), true>
                               : norm_backward<T, decltype(team), false>;
        dim3 block = team.block(args->weight.columns);
        int shared_bytes = partials ? shared_bytes_for(block, args->weight.columns) : 0;
        int resident = 0;
        LAUNCH_TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel,
                                                                 block.x * block.y, shared_bytes));
        int wave = ct_min(resident * limits.multiprocessors, most_blocks(limits));
        int blocks = ct_min(blocks_for(args->x.rows * in_row, block.y), wave);
        LAUNCH_TRY(launch_shared(kernel, stream, blocks, block, shared_bytes, *args, in_row,
                                 partials, largest));
        return launch_add_partials(stream, partials, blocks, args->d_weight, 1);
    });
}
