/* RMSNorm, bound by memory bandwidth. A thread asks for all that it keeps before it uses any. */
#include "norm.cuh"

template <class T, int N> struct Summands { Pack<T, N> x, branch; };

template <class T, class Team, bool CENTERED>
static DEVICE void normalize(const ct_norm_args &args, Run run, float &largest) {
    constexpr int N = Team::N;
    auto fetch = [&](int column) {
        Summands<T, N> item = {load<N>(run.in<T>(args.x) + column)};
        if (args.branch.data)
            item.branch = load<N>(run.in<T>(args.branch) + column);
        return item;
    };
    float squares = 0, values[N];
    auto measure = [&](int column, Summands<T, N> item) {
        if (args.branch.data) {
#pragma unroll
            for (int i = 0; i < N; i++)
                values[i] = item.x[i] + item.branch[i];
            item.x = pack<T>(values);
            store(run.in<T>(args.sum) + column, item.x);
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            squares += item.x[i] * item.x[i];
        return item.x;
    };
    Summands<T, N> kept[Team::KEPT] = {};
    Team::for_kept(run.width, [&](int k, int column) { kept[k] = fetch(column); });
    Team::for_kept(run.width, [&](int k, int column) { kept[k].x = measure(column, kept[k]); });
    Team::for_overflow(run.width, [&](int column) { measure(column, fetch(column)); });

    squares = reduce(squares, Team::lanes(), Sum());
    float inverse_rms = 1 / sqrtf(squares / (int)args.weight.columns + args.epsilon);
    if (run.width && threadIdx.x == 0)
        args.inverse_rms[run.index] = inverse_rms;

    auto write = [&](int column, const Pack<T, N> &x) {
        Pack<T, N> weight = load<N>(at<T>(args.weight, 0, column));
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = x[i] * inverse_rms * factor_of<CENTERED>(weight[i]);
        Pack<T, N> out = pack<T>(values);
        store(run.in<T>(args.out) + column, out);
        if (args.largest)
            largest = largest_of(out, largest);
    };
    Team::for_kept(run.width, [&](int k, int column) { write(column, kept[k].x); });
    Team::for_overflow(run.width, [&](int column) {
        const T *sum = args.branch.data ? run.in<T>(args.sum) : run.in<T>(args.x);
        write(column, load<N>(sum + column));
    });
}

template <class T, class Team, bool CENTERED>
static __global__ void __launch_bounds__(Team::BLOCK_LIMIT, MOST_THREADS / Team::BLOCK_LIMIT)
    norm(ct_norm_args args, int in_row) {
    float largest = 0;
    for_runs(args.x.rows * in_row, in_row, args.weight.columns,
             [&](Run run) { normalize<T, Team, CENTERED>(args, run, largest); });
    publish_largest(args.largest, largest);
}

cudaError_t launch_norm(cudaStream_t stream, const ct_norm_args *args, bool centered) {
    LAUNCH_TRY(clear_largest(stream, args->largest));
    int in_row = runs_in_row(args->x, args->weight);
    if (!in_row)
        return cudaSuccess;
    bool wide = is_wide(args->x) && is_wide(args->weight) && is_wide(args->out) &&
                is_wide(args->branch) && is_wide(args->sum);
    return for_team(args->x.dtype, wide, args->weight.columns, [&](auto type, auto team) {
        dim3 block = team.block(args->weight.columns);
        using T = decltype(type);
        return launch(centered ? norm<T, decltype(team), true> : norm<T, decltype(team), false>,
                      stream, blocks_for(args->x.rows * in_row, block.y), block, *args, in_row);
    });
}
