/* Softmax, loss and gradient in one kernel, a block to a row, bound by memory bandwidth. It reads
 * the row twice and writes it once. The second reading goes backwards, to meet what the cache still
 * holds of the first. Blocks share a multiprocessor, so that one computes while another loads. */
#include "common.cuh"

constexpr int LOSS_THREADS = 512;

/* Packs that a thread asks for before it uses the first. */
template <class T> constexpr int IN_FLIGHT = 8 / sizeof(T);

/* Exponents are to base e for F32. For BF16 they are to base 2, so that scaling and shifting a
 * logit are one instruction, and its power another. */
template <class T> struct Base {
    static constexpr bool NATURAL = std::is_same_v<T, float>;
    static constexpr float SCALE = NATURAL ? 1 : LOG2_E;

    /* Rounded up, so that the logit's own weight cannot overflow, however large it is. */
    static DEVICE float shift_for(float logit) { return __fmul_ru(logit, SCALE); }
    static DEVICE float power(float exponent) {
        return NATURAL ? expf(exponent) : fast_exp2(exponent);
    }
    static DEVICE float weight(float logit, float shift) {
        return power(fmaf(logit, SCALE, -shift));
    }
};

/* Calls visit(column, pack) for this thread's packs, going forwards (1) or backwards (-1). */
template <int N, int DIRECTION, class T, class Visit>
static DEVICE void for_row(const T *logits, int columns, Visit visit) {
    int step = blockDim.x * N;
    auto column_at = [&](int offset) { return DIRECTION > 0 ? offset : columns - N - offset; };
    for (int offset = threadIdx.x * N; offset < columns; offset += IN_FLIGHT<T> * step) {
        Pack<T, N> values[IN_FLIGHT<T>] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT<T>; i++)
            if (offset + i * step < columns)
                values[i] = load<N>(logits + column_at(offset + i * step));
#pragma unroll
        for (int i = 0; i < IN_FLIGHT<T>; i++)
            if (offset + i * step < columns)
                visit(column_at(offset + i * step), values[i]);
    }
}

/* A vocabulary may have any size, so the columns past the last whole pack go to a thread each. */
template <class T, int N> static DEVICE float measure_row(const T *logits, int columns) {
    int body = columns - columns % N, last = body + threadIdx.x;
    float shift = -FLT_MAX, sum = 0;
    if (last < columns) {
        shift = fmaxf(shift, Base<T>::shift_for(widen(logits[last])));
        sum = Base<T>::weight(widen(logits[last]), shift);
    }
    for_row<N, 1>(logits, body, [&](int, const Pack<T, N> &values) {
        float most = values[0], before = shift;
#pragma unroll
        for (int i = 1; i < N; i++)
            most = fmaxf(most, values[i]);
        shift = fmaxf(shift, Base<T>::shift_for(most));
        sum *= Base<T>::power(before - shift);
#pragma unroll
        for (int i = 0; i < N; i++)
            sum += Base<T>::weight(values[i], shift);
    });
    float row_shift = reduce(shift, blockDim.x, Max());
    sum = reduce(sum * Base<T>::power(shift - row_shift), blockDim.x, Sum());
    return row_shift / Base<T>::SCALE + logf(sum);
}

/* Writes scale * (boost * p - (the column is the target)). `target` may be outside the row. It is
 * mended last, which keeps a comparison out of the loop. */
template <class T, int N>
static DEVICE void write_gradient(T *logits, int columns, int64_t target, float log_sum_exp,
                                  float scale, float boost) {
    bool mends = threadIdx.x == 0 && target >= 0 && target < columns;
    float target_logit = mends ? widen(logits[target]) : 0;
    float shift = Base<T>::shift_for(log_sum_exp);
    __syncthreads();
    int body = columns - columns % N, last = body + threadIdx.x;
    if (last < columns)
        logits[last] = narrow<T>(scale * boost * Base<T>::weight(widen(logits[last]), shift));
    for_row<N, -1>(logits, body, [&](int column, const Pack<T, N> &values) {
        float gradient[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            gradient[i] = scale * boost * Base<T>::weight(values[i], shift);
        store(logits + column, pack<T>(gradient));
    });
    __syncthreads();
    if (mends)
        logits[target] = narrow<T>(scale * (boost * expf(target_logit - log_sum_exp) - 1));
}

template <class T, int N> static DEVICE void write_zeros(T *logits, int columns) {
    int body = columns - columns % N, last = body + threadIdx.x;
    if (last < columns)
        logits[last] = T{};
    for (int column = threadIdx.x * N; column < body; column += blockDim.x * N)
        store(logits + column, Pack<T, N>{});
}

/* What the row loss adds. All zeros is the plain loss, and the compiler then drops their code. */
struct RowExtras {
    const float *weights;
    float z;
    float *losses;
    double *square_terms; /* [rows] */
};

template <class T, int N>
static DEVICE void loss_of_row(const ct_loss_args &args, double *terms, const RowExtras &extras) {
    int64_t row = blockIdx.x;
    int columns = args.logits.columns;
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
        double term = here ? (double)log_sum_exp - widen(logits[target]) : 0;
        terms[row] = term;
        if (extras.losses)
            extras.losses[row] = term;
        if (extras.square_terms)
            extras.square_terms[row] = here ? (double)log_sum_exp * log_sum_exp : 0;
    }
    if (!(args.steps & CT_LOSS_GRADIENT))
        return;
    float scale = extras.weights ? args.gradient_scale * extras.weights[row] : args.gradient_scale;
    float boost = extras.z != 0 ? 1 + 2 * extras.z * log_sum_exp : 1;
    if (scored)
        write_gradient<T, N>(logits, columns, target, log_sum_exp, scale, boost);
    else
        write_zeros<T, N>(logits, columns);
}

template <class T, int N>
static __global__ void __launch_bounds__(LOSS_THREADS, 2) loss(ct_loss_args args, double *terms) {
    loss_of_row<T, N>(args, terms, RowExtras{});
}

template <class T, int N>
static __global__ void __launch_bounds__(LOSS_THREADS, 2)
    row_loss(ct_loss_args args, double *terms, RowExtras extras) {
    loss_of_row<T, N>(args, terms, extras);
}

/* Launches kernel_for(T(), n) with a block for each row, and then adds up the rows' losses. */
template <class KernelFor, class... Extras>
static cudaError_t launch_rows(KernelFor kernel_for, cudaStream_t stream, const ct_loss_args *args,
                               double *terms, Extras... extras) {
    ct_matrix body = ct_matrix_columns(args->logits, 0, args->logits.columns / WIDE * WIDE);
    LAUNCH_TRY(for_format(args->logits.dtype, is_wide(body), [&](auto type, auto n) {
        int64_t wanted =
            ct_round_up(args->logits.columns / (IN_FLIGHT<decltype(type)> * n()) + 1, WARP);
        return launch(kernel_for(type, n), stream, args->logits.rows, ct_min(wanted, LOSS_THREADS),
                      *args, terms, extras...);
    }));
    if (!(args->steps & CT_LOSS_SCORE))
        return cudaSuccess;
    return launch_add_terms(stream, terms, args->logits.rows, args->total);
}

int64_t loss_scratch_bytes(int64_t rows) { return rows * (int64_t)sizeof(double); }

cudaError_t launch_loss(cudaStream_t stream, const ct_loss_args *args, void *scratch) {
    auto kernel_for = [](auto type, auto n) { return loss<decltype(type), n()>; };
    return launch_rows(kernel_for, stream, args, static_cast<double *>(scratch));
}

int64_t row_loss_scratch_bytes(int64_t rows) { return 2 * loss_scratch_bytes(rows); }

cudaError_t launch_row_loss(cudaStream_t stream, const ct_row_loss_args *args, void *scratch) {
    int64_t rows = args->loss->logits.rows;
    double *terms = static_cast<double *>(scratch);
    bool sums_squares = args->squares && (args->loss->steps & CT_LOSS_SCORE);
    RowExtras extras = {args->weights, args->z, args->losses,
                        sums_squares ? terms + rows : nullptr};
    auto kernel_for = [](auto type, auto n) { return row_loss<decltype(type), n()>; };
    LAUNCH_TRY(launch_rows(kernel_for, stream, args->loss, terms, extras));
    if (!sums_squares)
        return cudaSuccess;
    return launch_add_terms(stream, extras.square_terms, rows, args->squares);
}
