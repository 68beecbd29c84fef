/* A router's choices and their gradient, a warp to a row. They are small beside the experts' work.
 */
#include "common.cuh"
#include "launch_experts.h"

static DEVICE float log_sum_exp_of(const float *logits, int experts, int lane) {
    float most = -INFINITY, sum = 0;
    for (int e = lane; e < experts; e += WARP)
        most = fmaxf(most, logits[e]);
    most = reduce(most, WARP, Max());
    for (int e = lane; e < experts; e += WARP)
        sum += expf(logits[e] - most);
    return most + logf(reduce(sum, WARP, Sum()));
}

/* A number that is larger for an expert that is chosen sooner. */
static DEVICE uint64_t priority_of(float logit, int expert) {
    uint32_t bits = __float_as_uint(logit != logit ? -INFINITY : logit + 0.0f); /* -0 becomes 0 */
    return (uint64_t)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~(uint32_t)expert;
}

/* The highest priority below `previous`. */
static DEVICE uint64_t next_priority(const float *logits, int experts, int lane,
                                     uint64_t previous) {
    auto larger = [](uint64_t a, uint64_t b) { return a > b ? a : b; };
    uint64_t best = 0;
    for (int e = lane; e < experts; e += WARP) {
        uint64_t priority = priority_of(logits[e], e);
        best = larger(best, priority < previous ? priority : 0);
    }
    return reduce(best, WARP, larger);
}

static __global__ void choose(ct_route_args args, float *log_sum_exps) {
    int experts = args.weight.rows;
    for_warp_rows(args.x.rows, [&](int64_t row, int lane) {
        const float *logits = args.logits + row * experts;
        int32_t *choices = args.choices + row * args.count, token = args.tokens[row];
        float all = log_sum_exp_of(logits, experts, lane), chosen = -INFINITY;
        uint64_t priority = ~(uint64_t)0;
        for (int j = 0; j < args.count; j++) {
            priority = next_priority(logits, experts, lane, priority);
            int expert = args.pinned ? (max(token, 0) + j) % experts : (int)~(uint32_t)priority;
            chosen = add_logarithms(chosen, logits[expert]);
            if (j % WARP == lane)
                choices[j] = token < 0 ? -1 : expert;
        }
        for (int j = lane; j < args.count; j += WARP)
            args.shares[row * args.count + j] =
                token < 0 ? 0 : expf(logits[choices[j]] - (args.normalize ? chosen : all));
        if (lane == 0)
            log_sum_exps[row] = all;
    });
}

/* A block to an expert, which keeps the sums in one order. */
static __global__ void __launch_bounds__(MOST_THREADS)
    add_totals(ct_route_args args, const float *log_sum_exps) {
    int experts = args.weight.rows, expert = blockIdx.x;
    double count = 0, probability = 0;
    for (int64_t row = threadIdx.x; row < args.x.rows; row += blockDim.x) {
        if (args.tokens[row] >= 0)
            probability += expf(args.logits[row * experts + expert] - log_sum_exps[row]);
        for (int j = 0; j < args.count; j++)
            count += args.choices[row * args.count + j] == expert;
    }
    count = reduce(count, blockDim.x, Sum());
    probability = reduce(probability, blockDim.x, Sum());
    if (threadIdx.x == 0) {
        args.totals[expert] += count;
        args.totals[experts + expert] += probability;
    }
}

cudaError_t launch_choose(cudaStream_t stream, const ct_route_args *args, float *scratch) {
    LAUNCH_TRY(launch(choose, stream, blocks_for(args->x.rows * WARP), THREADS, *args, scratch));
    int threads = ct_min(ct_round_up(args->x.rows + 1, WARP), MOST_THREADS);
    return launch(add_totals, stream, args->totals ? args->weight.rows : 0, threads, *args,
                  scratch);
}

/* A softmax's gradient is p (g - sum(p g)): over the chosen or over all for the shares, and over
 * all for the balance. */
template <class T> static __global__ void choose_backward(ct_route_args args, ct_matrix d_logits) {
    int experts = args.weight.rows;
    for_warp_rows(args.x.rows, [&](int64_t row, int lane) {
        const float *logits = args.logits + row * experts;
        int64_t first = row * args.count, end = first + args.count;
        float all = log_sum_exp_of(logits, experts, lane), mean = 0, mean_load = 0;
        for (int e = lane; e < experts; e += WARP)
            mean_load += expf(logits[e] - all) * args.loads[e];
        mean_load = reduce(mean_load, WARP, Sum());
        for (int64_t j = first; j < end; j++)
            mean += args.shares[j] * args.d_shares[j];
        for (int e = lane; e < experts; e += WARP) {
            float gradient = expf(logits[e] - all) * (args.balance * (args.loads[e] - mean_load) -
                                                      (args.normalize ? 0 : mean));
            for (int64_t j = first; j < end; j++)
                if (args.choices[j] == e)
                    gradient += args.shares[j] * (args.d_shares[j] - (args.normalize ? mean : 0));
            *at<T>(d_logits, row, e) = narrow<T>(args.tokens[row] < 0 ? 0 : gradient);
        }
    });
}

cudaError_t launch_choose_backward(cudaStream_t stream, const ct_route_args *args,
                                   ct_matrix d_logits) {
    return for_type(d_logits.dtype, [&](auto type) {
        return launch(choose_backward<decltype(type)>, stream, blocks_for(args->x.rows * WARP),
                      THREADS, *args, d_logits);
    });
}
