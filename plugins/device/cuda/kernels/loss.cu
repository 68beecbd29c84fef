/* Softmax, loss and gradient in one kernel, a block to a row. It reads the row twice and writes it
 * once. The second reading goes backwards, to meet what the cache still holds of the first. */
#include "common.cuh"

/* Packs that a thread asks for before it uses the first. */
template <class T> constexpr int IN_FLIGHT = 8 / sizeof(T);

/* A vocabulary may have any size, so the columns past the last whole pack go to a thread each. */
template <class T, int N> static DEVICE float measure_row(const T *logits, int64_t all_columns) {
    int64_t columns = all_columns - all_columns % N;
    float most = -FLT_MAX, sum = 0;
    if (columns + threadIdx.x < all_columns) {
        float last = widen(logits[columns + threadIdx.x]);
        most = fmaxf(most, last);
        sum = exponential<T>(last - most);
    }
    auto absorb = [&](const Pack<T, N> &values) {
        float before = most;
#pragma unroll
        for (int i = 0; i < N; i++)
            most = fmaxf(most, values[i]);
        sum *= exponential<T>(before - most);
#pragma unroll
        for (int i = 0; i < N; i++)
            sum += exponential<T>(values[i] - most);
    };
    int64_t step = blockDim.x * N;
    for (int64_t column = threadIdx.x * N; column < columns; column += IN_FLIGHT<T> * step) {
        Pack<T, N> values[IN_FLIGHT<T>];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT<T>; i++)
            if (column + i * step < columns)
                values[i] = load<N>(logits + column + i * step);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT<T>; i++)
            if (column + i * step < columns)
                absorb(values[i]);
    }
    float row_most = reduce(most, blockDim.x, Max());
    return row_most + logf(reduce(sum * expf(most - row_most), blockDim.x, Sum()));
}

template <class T, int N>
static DEVICE void write_gradient(T *logits, int64_t columns, int64_t target, float log_sum_exp,
                                  float scale) {
    auto overwrite = [&](int64_t column, const Pack<T, N> &values) {
        int place = target >= column && target < column + N ? (int)(target - column) : -1;
        float gradient[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            gradient[i] = scale * (exponential<T>(values[i] - log_sum_exp) - (i == place));
        store(logits + column, pack<T>(gradient));
    };
    int64_t step = blockDim.x * N;
    for (int64_t column = columns - (threadIdx.x + 1) * N; column >= 0;
         column -= IN_FLIGHT<T> * step) {
        Pack<T, N> values[IN_FLIGHT<T>];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT<T>; i++)
            if (column - i * step >= 0)
                values[i] = load<N>(logits + column - i * step);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT<T>; i++)
            if (column - i * step >= 0)
                overwrite(column - i * step, values[i]);
    }
}

template <class T, int N>
static __global__ void __launch_bounds__(MOST_THREADS) loss(ct_loss_args args, double *terms) {
    int64_t row = blockIdx.x, columns = args.logits.columns;
    T *logits = at<T>(args.logits, row, 0);
    float log_sum_exp = -INFINITY;
    if (args.steps & CT_LOSS_MEASURE) {
        log_sum_exp = measure_row<T, N>(logits, columns);
        if (threadIdx.x == 0 && args.statistics)
            args.statistics[row] = log_sum_exp;
    } else {
        for (int part = 0; part < args.parts; part++)
            log_sum_exp =
                add_logarithms(log_sum_exp, args.statistics[part * args.logits.rows + row]);
    }
    if (!(args.steps & (CT_LOSS_SCORE | CT_LOSS_GRADIENT)))
        return;

    bool scored = args.targets[row] >= 0;
    int64_t target = args.targets[row] - args.first_token;
    if ((args.steps & CT_LOSS_SCORE) && threadIdx.x == 0) {
        bool here = scored && target >= 0 && target < columns;
        terms[row] = here ? (double)log_sum_exp - widen(logits[target]) : 0;
    }
    if (!(args.steps & CT_LOSS_GRADIENT))
        return;
    __syncthreads(); /* the target's logit has been read */
    int64_t body = columns - columns % N, last = body + threadIdx.x;
    if (last < columns) {
        float gradient = exponential<T>(widen(logits[last]) - log_sum_exp) - (last == target);
        logits[last] = narrow<T>(scored ? args.gradient_scale * gradient : 0);
    }
    if (scored)
        return write_gradient<T, N>(logits, body, target, log_sum_exp, args.gradient_scale);
    for (int64_t column = threadIdx.x * N; column < body; column += blockDim.x * N)
        store(logits + column, Pack<T, N>{});
}

int64_t loss_scratch_bytes(int64_t rows) { return rows * (int64_t)sizeof(double); }

cudaError_t launch_loss(cudaStream_t stream, const ct_loss_args *args, void *scratch) {
    double *terms = static_cast<double *>(scratch);
    ct_matrix body = ct_matrix_columns(args->logits, 0, args->logits.columns / WIDE * WIDE);
    LAUNCH_TRY(for_format(args->logits.dtype, is_wide(body), [&](auto type, auto n) {
        int64_t wanted =
            ct_round_up(args->logits.columns / (IN_FLIGHT<decltype(type)> * n()) + 1, WARP);
        return launch(loss<decltype(type), n()>, stream, args->logits.rows,
                      ct_min(wanted, MOST_THREADS), *args, terms);
    }));
    if (!(args->steps & CT_LOSS_SCORE))
        return cudaSuccess;
    return launch_add_terms(stream, terms, args->logits.rows, args->total);
}
