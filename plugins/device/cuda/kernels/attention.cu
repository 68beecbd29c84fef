/* Attention for every case of the contract, in linear memory and to the same bits on every run. A
 * block owns one tile of one head's queries, or keys, and walks over the tiles that it meets. All
 * tiles live in shared memory, whose bandwidth is the bound: expect a tenth of cuDNN's rate or
 * less.
 *
 * The kernels have no launch bounds, with which ptxas spills to save registers. A block of THREADS
 * fits however many each thread has. */
#include "launch_attention.h"
#include "tiles.cuh"

enum Pass { FORWARD, QUERY_GRADIENT, KEY_GRADIENTS };

template <class T> struct Tiles {
    Tile<T> q, k, v, d_out;        /* [size, head size] */
    Tile<float> sums[2];           /* [size, head size]: out; or d_q; or d_k and d_v */
    Tile<float> scores, d_weights; /* [size, size], queries by keys */
    Tile<T> weights, d_scores;     /* likewise */
    int size, bytes;

    __host__ DEVICE Tiles(Pass pass, int tile_size, int head_size) : size(tile_size) {
        TileAllocator<T> allocator;
        int width = (head_size + FRAGMENT - 1) / FRAGMENT * FRAGMENT;
        int backward_rows = pass == FORWARD ? 0 : size;
        q = allocator.template take<T>(size, width);
        k = allocator.template take<T>(size, width);
        v = allocator.template take<T>(size, width);
        d_out = allocator.template take<T>(backward_rows, width);
        sums[0] = allocator.template take<float>(size, width);
        sums[1] = allocator.template take<float>(pass == KEY_GRADIENTS ? size : 0, width);
        scores = allocator.template take<float>(size, size);
        d_weights = allocator.template take<float>(backward_rows, size);
        weights = allocator.template take<T>(size, size);
        d_scores = allocator.template take<T>(backward_rows, size);
        bytes = allocator.bytes;
    }
};

/* A block's segment. Queries and keys are counted from the starts of their runs. */
struct Block {
    ct_segment segment;
    int first;     /* of the queries or keys that the block owns */
    int64_t ahead; /* query i is ahead + i - j positions past key j */
    int64_t window;
    int head_size, size;
    int lanes, line, lane; /* `lanes` threads share each line of a tile */

    DEVICE Block(const attention_job &job, int longest, int tile_size) {
        int tiles = (longest + tile_size - 1) / tile_size;
        segment = job.segments[blockIdx.x / tiles];
        first = blockIdx.x % tiles * tile_size;
        ahead = (int64_t)segment.query_position - segment.key_position;
        window = job.args.window ? job.args.window : (int64_t)1 << 40;
        head_size = job.args.head_size;
        size = tile_size;
        lanes = THREADS / size;
        line = threadIdx.x / lanes;
        lane = threadIdx.x % lanes;
    }

    DEVICE bool sees(int query, int key) const {
        int64_t distance = ahead + query - key;
        return query < segment.query_count && key < segment.key_count && distance >= 0 &&
               distance < window;
    }

    static DEVICE int clamp(int64_t value, int most) {
        return value < 0 ? 0 : value > most ? most : (int)value;
    }
    /* What the block's queries see, and what sees its keys. */
    DEVICE int first_key() const { return clamp(ahead + first - window + 1, segment.key_count); }
    DEVICE int end_key() const { return clamp(ahead + first + size, segment.key_count); }
    DEVICE int first_query() const { return clamp(first - ahead, segment.query_count); }
    DEVICE int end_query() const {
        return clamp(first + size - 1 - ahead + window, segment.query_count);
    }

    template <class T>
    DEVICE void fill_queries(const Tile<T> &tile, const ct_matrix &from, int head, int top) const {
        fill(tile, at<T>(from, segment.query_row + top, head * head_size), from.stride,
             segment.query_count - top, head_size);
    }

    template <class T>
    DEVICE void fill_keys(const Tile<T> &tile, const ct_matrix &from, int head, int top) const {
        fill(tile, at<T>(from, segment.key_row + top, head * head_size), from.stride,
             segment.key_count - top, head_size);
    }
};

/* One step of the running softmax: scores become weights, and the output so far is rescaled. */
template <class T>
static DEVICE void weigh(const Block &block, const Tiles<T> &tiles, int key, float scale,
                         float &most, float &sum) {
    int query = block.first + block.line;
    float before = most, added = 0;
    for (int j = block.lane; j < block.size; j += block.lanes)
        if (block.sees(query, key + j))
            most = fmaxf(most, __fmul_rn(scale, tiles.scores(block.line, j)));
    most = reduce(most, block.lanes, Max());
    for (int j = block.lane; j < block.size; j += block.lanes) {
        float weight = 0;
        if (block.sees(query, key + j))
            weight = exponential<T>(__fmul_rn(scale, tiles.scores(block.line, j)) - most);
        tiles.weights(block.line, j) = narrow<T>(weight);
        added += weight;
    }
    float shrink = exponential<T>(before - most);
    sum = sum * shrink + reduce(added, block.lanes, Sum());
    if (shrink != 1)
        for (int i = block.lane; i < block.head_size; i += block.lanes)
            tiles.sums[0](block.line, i) *= shrink;
}

template <class T>
static DEVICE void write_output(const attention_job &job, const Block &block,
                                const Tile<float> &sums, int head, float most, float sum) {
    const ct_attention_args &args = job.args;
    int query = block.first + block.line;
    int64_t row = block.segment.query_row + query;
    float *statistic = args.log_sum_exp + row * job.statistics_stride + head;
    bool writes = query < block.segment.query_count && !(args.accumulate && sum == 0);
    float before = writes && args.accumulate ? *statistic : -INFINITY;
    __syncwarp(); /* the line's lanes have all read it */
    if (!writes)
        return;
    float own = most + logf(sum), merged = add_logarithms(before, own);
    float share = sum == 0 ? 0 : expf(own - merged) / sum;
    for (int i = block.lane; i < block.head_size; i += block.lanes) {
        float value = share * sums(block.line, i);
        int column = head * block.head_size + i;
        if (args.accumulate) {
            float *out = at<float>(args.out, row, column);
            *out = before == -INFINITY ? value : value + expf(before - merged) * *out;
        } else {
            *at<T>(args.out, row, column) = narrow<T>(value);
        }
    }
    if (block.lane == 0)
        *statistic = merged;
}

template <class T> static __global__ void forward(attention_job job, int size, float *) {
    Block block(job, job.longest_query, size);
    if (block.first >= block.segment.query_count)
        return;
    Tiles<T> tiles(FORWARD, size, block.head_size);
    int head = blockIdx.y, kv_head = head / (job.heads / job.kv_heads);
    block.fill_queries(tiles.q, job.args.q, head, block.first);
    clear(tiles.sums[0]);
    float most = -FLT_MAX, sum = 0;
    for (int key = block.first_key(); key < block.end_key(); key += size) {
        __syncthreads();
        block.fill_keys(tiles.k, job.args.k, kv_head, key);
        block.fill_keys(tiles.v, job.args.v, kv_head, key);
        __syncthreads();
        multiply<false, true>(tiles.scores, tiles.q, tiles.k, false);
        __syncthreads();
        weigh(block, tiles, key, job.args.scale, most, sum);
        __syncthreads();
        multiply<false, false>(tiles.sums[0], tiles.weights, tiles.v, true);
    }
    __syncthreads();
    write_output<T>(job, block, tiles.sums[0], head, most, sum);
}

/* From the filled q, k, v and d_out, makes the weights and the scores' gradients. It has barriers
 * at both ends. The statistic and the row term are those of this thread's line. */
template <class T>
static DEVICE void differentiate(const Block &block, const Tiles<T> &tiles, int query, int key,
                                 float scale, float log_sum_exp, float row_term) {
    __syncthreads();
    multiply<false, true>(tiles.scores, tiles.q, tiles.k, false);
    multiply<false, true>(tiles.d_weights, tiles.d_out, tiles.v, false);
    __syncthreads();
    for (int j = block.lane; j < block.size; j += block.lanes) {
        float weight = 0, d_score = 0;
        if (block.sees(query + block.line, key + j)) {
            weight = exponential<T>(__fmul_rn(scale, tiles.scores(block.line, j)) - log_sum_exp);
            d_score = scale * weight * (tiles.d_weights(block.line, j) - row_term);
        }
        tiles.weights(block.line, j) = narrow<T>(weight);
        tiles.d_scores(block.line, j) = narrow<T>(d_score);
    }
    __syncthreads();
}

template <class T>
static DEVICE void write_gradient(const Block &block, const Tile<float> &sums, const ct_matrix &to,
                                  int64_t row, int head, bool accumulate) {
    for (int i = block.lane; i < block.head_size; i += block.lanes) {
        if (accumulate)
            *at<float>(to, row, head * block.head_size + i) += sums(block.line, i);
        else
            *at<T>(to, row, head * block.head_size + i) = narrow<T>(sums(block.line, i));
    }
}

/* Also leaves the row terms, dot(d_out, out), for key_gradients. */
template <class T>
static __global__ void query_gradient(attention_job job, int size, float *row_terms) {
    const ct_attention_args &args = job.args;
    Block block(job, job.longest_query, size);
    if (block.first >= block.segment.query_count)
        return;
    Tiles<T> tiles(QUERY_GRADIENT, size, block.head_size);
    int head = blockIdx.y, kv_head = head / (job.heads / job.kv_heads);
    block.fill_queries(tiles.q, args.q, head, block.first);
    block.fill_queries(tiles.d_out, args.d_out, head, block.first);
    clear(tiles.sums[0]);

    bool present = block.first + block.line < block.segment.query_count;
    int64_t row = block.segment.query_row + block.first + block.line;
    float log_sum_exp = present ? args.log_sum_exp[row * job.statistics_stride + head] : 0;
    float row_term = 0;
    for (int i = block.lane; present && i < block.head_size; i += block.lanes)
        row_term += widen(*at<T>(args.d_out, row, head * block.head_size + i)) *
                    widen(*at<T>(args.out, row, head * block.head_size + i));
    row_term = reduce(row_term, block.lanes, Sum());
    if (present && block.lane == 0)
        row_terms[row * job.heads + head] = row_term;

    for (int key = block.first_key(); key < block.end_key(); key += size) {
        __syncthreads();
        block.fill_keys(tiles.k, args.k, kv_head, key);
        block.fill_keys(tiles.v, args.v, kv_head, key);
        differentiate(block, tiles, block.first, key, args.scale, log_sum_exp, row_term);
        multiply<false, false>(tiles.sums[0], tiles.d_scores, tiles.k, true);
    }
    __syncthreads();
    if (present)
        write_gradient<T>(block, tiles.sums[0], args.d_q, row, head, args.accumulate);
}

template <class T>
static __global__ void key_gradients(attention_job job, int size, float *row_terms) {
    const ct_attention_args &args = job.args;
    Block block(job, job.longest_key, size);
    if (block.first >= block.segment.key_count)
        return;
    Tiles<T> tiles(KEY_GRADIENTS, size, block.head_size);
    int kv_head = blockIdx.y, group = job.heads / job.kv_heads;
    block.fill_keys(tiles.k, args.k, kv_head, block.first);
    block.fill_keys(tiles.v, args.v, kv_head, block.first);
    clear(tiles.sums[0]);
    clear(tiles.sums[1]);
    for (int head = kv_head * group; head < (kv_head + 1) * group; head++) {
        for (int query = block.first_query(); query < block.end_query(); query += size) {
            bool present = query + block.line < block.segment.query_count;
            int64_t row = block.segment.query_row + query + block.line;
            float log_sum_exp = present ? args.log_sum_exp[row * job.statistics_stride + head] : 0;
            float row_term = present ? row_terms[row * job.heads + head] : 0;
            __syncthreads();
            block.fill_queries(tiles.q, args.q, head, query);
            block.fill_queries(tiles.d_out, args.d_out, head, query);
            differentiate(block, tiles, query, block.first, args.scale, log_sum_exp, row_term);
            multiply<true, false>(tiles.sums[0], tiles.d_scores, tiles.q, true);
            multiply<true, false>(tiles.sums[1], tiles.weights, tiles.d_out, true);
        }
    }
    __syncthreads();
    if (block.first + block.line >= block.segment.key_count)
        return;
    int64_t row = block.segment.key_row + block.first + block.line;
    write_gradient<T>(block, tiles.sums[0], args.d_k, row, kv_head, args.accumulate);
    write_gradient<T>(block, tiles.sums[1], args.d_v, row, kv_head, args.accumulate);
}

/* With the largest tiles that fit and are of use. The smallest fit any card at a head size of 256.
 */
static cudaError_t run_pass(cudaStream_t stream, gpu_limits limits, const attention_job &job,
                            Pass pass, float *row_terms) {
    return for_type(job.args.q.dtype, [&](auto type) {
        using T = decltype(type);
        auto bytes = [&](int size) { return Tiles<T>(pass, size, job.args.head_size).bytes; };
        int longest = pass == KEY_GRADIENTS ? job.longest_key : job.longest_query;
        int size = 64, smallest = std::is_same_v<T, float> ? THREADS / WARP : FRAGMENT;
        while (size > smallest && (bytes(size) + 1024 > limits.shared_bytes || size / 2 >= longest))
            size /= 2;
        dim3 grid(job.args.segment_count * ct_divide_up(longest, size),
                  pass == KEY_GRADIENTS ? job.kv_heads : job.heads);
        void (*const kernels[])(attention_job, int, float *) = {forward<T>, query_gradient<T>,
                                                                key_gradients<T>};
        return launch_shared(kernels[pass], stream, grid, THREADS, bytes(size), job, size,
                             row_terms);
    });
}

cudaError_t launch_attention(cudaStream_t stream, gpu_limits limits, const attention_job *job) {
    return run_pass(stream, limits, *job, FORWARD, nullptr);
}

cudaError_t launch_attention_backward(cudaStream_t stream, gpu_limits limits,
                                      const attention_job *job, float *row_terms) {
    LAUNCH_TRY(run_pass(stream, limits, *job, QUERY_GRADIENT, row_terms));
    return run_pass(stream, limits, *job, KEY_GRADIENTS, row_terms);
}
