/* RMSNorm, bound by memory bandwidth. A team of threads along x takes one run of `width` columns
 * and goes over it twice. It keeps the run in registers between the two, as far as they reach. */
#include "common.cuh"

constexpr int KEPT = 2;         /* packs that a thread keeps */
constexpr int MOST_LANES = 512; /* leaves each thread 128 registers */

/* This thread's packs of one run. `Item` is what it has read for a pack. */
template <class Item, int N> struct Share {
    Item kept[KEPT];
    int width; /* 0 for a team without a run */

    template <class Fetch> DEVICE Share(int columns, Fetch fetch) : width(columns) {
#pragma unroll
        for (int i = 0; i < KEPT; i++)
            if (column(i) < width)
                kept[i] = fetch(column(i));
    }

    static DEVICE int column(int index) { return (index * blockDim.x + threadIdx.x) * N; }

    template <class Fetch, class Visit> DEVICE void each(Fetch fetch, Visit visit) {
#pragma unroll
        for (int i = 0; i < KEPT; i++)
            if (column(i) < width)
                visit(column(i), kept[i]);
        for (int i = KEPT; column(i) < width; i++) {
            Item item = fetch(column(i));
            visit(column(i), item);
        }
    }
};

/* Calls visit(run, row, first column, width) for each team's runs. All teams of a block make the
 * same number of calls, because they meet at barriers; the spare calls have a width of 0. */
template <class Visit> static DEVICE void for_runs(const ct_matrix &x, int width, Visit visit) {
    int64_t in_row = x.columns / width, runs = x.rows * in_row;
    for (int64_t first = blockIdx.x * blockDim.y; first < runs; first += gridDim.x * blockDim.y) {
        int64_t run = first + threadIdx.y, row = in_row == 1 ? run : run / in_row;
        visit(run, row, (run - row * in_row) * width, run < runs ? width : 0);
    }
}

static dim3 teams_for(int64_t packs) {
    int64_t wanted = ct_divide_up(packs, KEPT), lanes = 1;
    while (lanes < wanted && lanes < MOST_LANES)
        lanes += ct_min(lanes, WARP);
    return dim3(lanes, ct_max(1, THREADS / lanes));
}

static int64_t run_count(const ct_matrix &x, const ct_matrix &weight) {
    return weight.columns ? x.rows * (x.columns / weight.columns) : 0;
}

template <class T, int N> struct Summands { Pack<T, N> x, branch; };

template <class T, int N>
static __global__ void __launch_bounds__(MOST_LANES) norm(ct_norm_args args) {
    float largest = 0;
    for_runs(args.x, args.weight.columns, [&](int64_t run, int64_t row, int64_t first, int width) {
        auto fetch = [&](int column) {
            Summands<T, N> item = {load<N>(at<T>(args.x, row, first + column))};
            if (args.branch.data)
                item.branch = load<N>(at<T>(args.branch, row, first + column));
            return item;
        };
        auto fetch_sum = [&](int column) {
            const T *sum =
                args.branch.data ? at<T>(args.sum, row, first) : at<T>(args.x, row, first);
            return Summands<T, N>{load<N>(sum + column)};
        };
        Share<Summands<T, N>, N> share(width, fetch);
        float squares = 0, values[N];
        share.each(fetch, [&](int column, Summands<T, N> &item) {
            if (args.branch.data) {
#pragma unroll
                for (int i = 0; i < N; i++)
                    values[i] = item.x[i] + item.branch[i];
                item.x = pack<T>(values);
                store(at<T>(args.sum, row, first + column), item.x);
            }
#pragma unroll
            for (int i = 0; i < N; i++)
                squares += item.x[i] * item.x[i];
        });
        squares = reduce(squares, blockDim.x, Sum());
        float inverse_rms = 1 / sqrtf(squares / args.weight.columns + args.epsilon);
        if (width && threadIdx.x == 0)
            args.inverse_rms[run] = inverse_rms;
        share.each(fetch_sum, [&](int column, Summands<T, N> &item) {
            Pack<T, N> weight = load<N>(at<T>(args.weight, 0, column));
#pragma unroll
            for (int i = 0; i < N; i++)
                values[i] = item.x[i] * inverse_rms * weight[i];
            Pack<T, N> out = pack<T>(values);
            store(at<T>(args.out, row, first + column), out);
            largest = largest_of(out, largest);
        });
    });
    publish_largest(args.largest, largest);
}

cudaError_t launch_norm(cudaStream_t stream, const ct_norm_args *args) {
    LAUNCH_TRY(clear_largest(stream, args->largest));
    bool wide = is_wide(args->x) && is_wide(args->weight) && is_wide(args->out) &&
                is_wide(args->branch) && is_wide(args->sum);
    return for_format(args->x.dtype, wide, [&](auto type, auto n) {
        dim3 teams = teams_for(args->weight.columns / n());
        return launch(norm<decltype(type), n()>, stream,
                      blocks_for(run_count(args->x, args->weight), teams.y), teams, *args);
    });
}

template <class T, int N> struct Gradients { Pack<T, N> x, d_out, d_residual; };

/* With u = x * inverse_rms and g = d_out * weight:  d_x = inverse_rms * (g - u * mean(g * u)).
 * `d_weight` is the team's running sum, [N, packs], so that its lanes use different banks. */
template <class T, int N>
static DEVICE void backward_run(const ct_norm_backward_args &args, float *d_weight, int64_t run,
                                int64_t row, int64_t first, int width) {
    auto fetch = [&](int column) {
        Gradients<T, N> item = {load<N>(at<T>(args.x, row, first + column)),
                                load<N>(at<T>(args.d_out, row, first + column))};
        if (args.d_residual.data)
            item.d_residual = load<N>(at<T>(args.d_residual, row, first + column));
        return item;
    };
    Share<Gradients<T, N>, N> share(width, fetch);
    float inverse_rms = width ? args.inverse_rms[run] : 0, mean = 0;
    share.each(fetch, [&](int column, Gradients<T, N> &item) {
        Pack<T, N> weight = load<N>(at<T>(args.weight, 0, column));
#pragma unroll
        for (int i = 0; i < N; i++) {
            float term = item.d_out[i] * (item.x[i] * inverse_rms);
            d_weight[i * (width / N) + column / N] += term;
            mean += term * weight[i];
        }
    });
    mean = reduce(mean, blockDim.x, Sum()) / args.weight.columns;
    share.each(fetch, [&](int column, Gradients<T, N> &item) {
        Pack<T, N> weight = load<N>(at<T>(args.weight, 0, column));
        float d_x[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            d_x[i] = inverse_rms * (item.d_out[i] * weight[i] - item.x[i] * inverse_rms * mean) +
                     item.d_residual[i];
        store(at<T>(args.d_x, row, first + column), pack<T>(d_x));
    });
}

/* Each block leaves its part of the weight's gradient in a row of `partials`. */
template <class T, int N>
static __global__ void __launch_bounds__(MOST_LANES)
    norm_backward(ct_norm_backward_args args, float *partials) {
    int width = args.weight.columns;
    int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
    float *sums = reinterpret_cast<float *>(shared_memory()); /* [teams, width] */
    for (int i = thread; i < (int)blockDim.y * width; i += threads)
        sums[i] = 0;
    __syncthreads();
    for_runs(args.x, width, [&](int64_t run, int64_t row, int64_t first, int columns) {
        backward_run<T, N>(args, sums + threadIdx.y * width, run, row, first, columns);
    });
    __syncthreads();
    for (int column = thread; column < width; column += threads) {
        float sum = 0;
        for (int team = 0; team < (int)blockDim.y; team++)
            sum += sums[team * width + column % N * (width / N) + column / N];
        partials[(int64_t)blockIdx.x * width + column] = sum;
    }
}

/* Few blocks, each of which stays for many runs, keep the partial sums small. */
static int most_backward_blocks(gpu_limits limits) { return 4 * limits.multiprocessors; }

int64_t norm_backward_scratch_bytes(gpu_limits limits, const ct_norm_backward_args *args) {
    return most_backward_blocks(limits) * args->weight.columns * (int64_t)sizeof(float);
}

cudaError_t launch_norm_backward(cudaStream_t stream, gpu_limits limits,
                                 const ct_norm_backward_args *args, void *scratch) {
    int64_t runs = run_count(args->x, args->weight);
    if (!runs)
        return cudaSuccess;
    bool wide = is_wide(args->x) && is_wide(args->weight) && is_wide(args->d_out) &&
                is_wide(args->d_residual) && is_wide(args->d_x);
    return for_format(args->x.dtype, wide, [&](auto type, auto n) {
        auto kernel = norm_backward<decltype(type), n()>;
        dim3 teams = teams_for(args->weight.columns / n());
        int shared_bytes = teams.y * args->weight.columns * sizeof(float), resident = 0;
        LAUNCH_TRY(
            cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, teams.x * teams.y, 0));
        int blocks =
            ct_min(blocks_for(runs, teams.y), /* one whole wave */
                   ct_min(resident * limits.multiprocessors, most_backward_blocks(limits)));
        float *partials = static_cast<float *>(scratch);
        LAUNCH_TRY(launch_shared(kernel, stream, blocks, teams, shared_bytes, *args, partials));
        return launch_add_partials(stream, partials, blocks, args->d_weight, 1);
    });
}
