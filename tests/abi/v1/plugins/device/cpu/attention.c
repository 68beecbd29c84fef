/* Attention in tiles of BLOCK queries by BLOCK keys, with an online softmax. Operands are widened
 * into zero-padded fp32 tiles, so the inner loops meet neither BF16 nor a ragged edge. */
#include "cpu.h"

#include <math.h>
#include <string.h>

enum { LARGEST_HEAD = 256, HEAD_TILE = BLOCK * LARGEST_HEAD };

/* A thread's scratch. Tiles of heads are [BLOCK, width]; transposed ones are [width, BLOCK]. */
typedef struct tiles {
    float q[HEAD_TILE], q_transposed[HEAD_TILE], d_out[HEAD_TILE], d_out_transposed[HEAD_TILE];
    float k[HEAD_TILE], v[HEAD_TILE];
    float result[HEAD_TILE]; /* the queries' output, or their gradient */
    float scores[BLOCK * BLOCK], d_scores[BLOCK * BLOCK];
    float peak[BLOCK], total[BLOCK], rescale[BLOCK], row_term[BLOCK];
} tiles;
_Static_assert(sizeof(tiles) <= SCRATCH_FLOATS * sizeof(float), "the tiles must fit in scratch");

typedef struct attention_job {
    const ct_attention_args *args;
    int64_t heads, group; /* query heads: in all, and for each key head */
    int64_t width;        /* head_size, padded */
    int64_t window;
    int64_t work;
    /* Backward: each query head's own share of d_k and d_v, so that no two threads add to one
     * element. [heads, 2, key rows, width] */
    float *key_gradients;
} attention_job;

/* Some queries of one head and segment; `queries` counts from the segment's start. */
typedef struct query_block {
    const attention_job *job;
    const simd_ops *simd;
    tiles *tiles;
    ct_segment segment;
    int64_t head;
    ct_range queries;
} query_block;

static ct_range query_rows(const query_block *block) {
    return (ct_range){block->segment.query_row + block->queries.first, block->queries.count};
}

static span head_at(const query_block *block, ct_matrix matrix, int64_t query) {
    return span_at(matrix, query_rows(block).first + query,
                   block->head * block->job->args->head_size);
}

static float *log_sum_exp_at(const query_block *block, int64_t query) {
    int64_t row = query_rows(block).first + query;
    return block->job->args->log_sum_exp + row * block->job->heads + block->head;
}

static void load_heads(const query_block *block, float *tile, ct_matrix matrix, ct_range rows,
                       int64_t head, float scale) {
    int64_t size = block->job->args->head_size;
    matrix = ct_matrix_rows(matrix, rows.first, rows.count);
    block->simd->load_tile(tile, ct_matrix_columns(matrix, head * size, size), scale);
}

static void load_queries(const query_block *block, ct_matrix matrix, float scale, float *tile,
                         float *transposed) {
    load_heads(block, tile, matrix, query_rows(block), block->head, scale);
    block->simd->transpose(transposed, tile, block->queries.count, block->job->width);
}

/* The keys that any of the block's queries sees, counted from the segment's start. */
static ct_range visible_keys(const query_block *block) {
    int64_t own =
        (int64_t)block->segment.query_position - block->segment.key_position + block->queries.first;
    int64_t window = block->job->window;
    return ct_range_overlap((ct_range){own - window + 1, window - 1 + block->queries.count},
                            (ct_range){0, block->segment.key_count});
}

/* out [keys, queries] = keys' heads [keys, head_size] * transposed [head_size, queries] */
static void pair_up(const query_block *block, const score_tile *tile, float *out, const float *keys,
                    const float *transposed) {
    block->simd->multiply(&(tile_product){out, keys, transposed, tile->keys, tile->queries,
                                          block->job->args->head_size, .out_stride = BLOCK,
                                          .a_row_step = block->job->width, .a_depth_step = 1,
                                          .b_stride = BLOCK});
}

/* result [queries, width] += weights' transpose * keys' heads */
static void add_to_queries(const query_block *block, const score_tile *tile, const float *weights,
                           const float *keys) {
    int64_t width = block->job->width;
    block->simd->multiply(&(tile_product){block->tiles->result, weights, keys, tile->queries, width,
                                          tile->keys, .out_stride = width, .a_row_step = 1,
                                          .a_depth_step = BLOCK, .b_stride = width, .add = true});
}

/* out [keys, width] += weights * queries' heads */
static void add_to_keys(const query_block *block, const score_tile *tile, float *out,
                        const float *weights, const float *queries) {
    int64_t width = block->job->width;
    block->simd->multiply(&(tile_product){out, weights, queries, tile->keys, width, tile->queries,
                                          .out_stride = width, .a_row_step = BLOCK,
                                          .a_depth_step = 1, .b_stride = width, .add = true});
}

/* Loads the keys and values from `first`, at most BLOCK and not past `end`, and scores them. */
static score_tile score(const query_block *block, int64_t first, int64_t end) {
    const ct_attention_args *args = block->job->args;
    const ct_segment *segment = &block->segment;
    ct_range rows = {segment->key_row + first, ct_min(BLOCK, end - first)};
    load_heads(block, block->tiles->k, args->k, rows, block->head / block->job->group, 1);
    load_heads(block, block->tiles->v, args->v, rows, block->head / block->job->group, 1);
    score_tile tile = {
        .scores = block->tiles->scores,
        .keys = rows.count,
        .queries = block->queries.count,
        .distance = segment->query_position + block->queries.first - segment->key_position - first,
        .window = block->job->window,
    };
    pair_up(block, &tile, tile.scores, block->tiles->k, block->tiles->q_transposed);
    block->simd->mask(&tile);
    return tile;
}

static void start_block(const query_block *block) {
    tiles *own = block->tiles;
    load_queries(block, block->job->args->q, block->job->args->scale, own->q, own->q_transposed);
    memset(own->result, 0,
           (size_t)(ct_round_up(block->queries.count, TILE_ROWS) * block->job->width) *
               sizeof(float));
    for (int query = 0; query < BLOCK; query++) {
        own->peak[query] = -INFINITY;
        own->total[query] = own->row_term[query] = 0;
    }
}

static void store_output(const query_block *block, int64_t query) {
    const ct_attention_args *args = block->job->args;
    float total = block->tiles->total[query], *stored = log_sum_exp_at(block, query);
    double own = block->tiles->peak[query] + (double)logf(total), merged = own;
    span out = head_at(block, args->out, query), earlier = NO_SPAN;
    if (args->accumulate && total == 0)
        return;
    float weight = total == 0 ? 0 : 1 / total;
    if (args->accumulate && *stored != -INFINITY) {
        merged = fmax(own, *stored) + log1p(exp(-fabs(own - *stored)));
        weight *= (float)exp(own - merged);
        block->simd->combine(out, out, (float)exp(*stored - merged), NO_SPAN, args->head_size);
        earlier = out;
    }
    block->simd->combine(out, span_floats(block->tiles->result + query * block->job->width), weight,
                         earlier, args->head_size);
    *stored = (float)merged;
}

static void forward_block(const query_block *block) {
    tiles *own = block->tiles;
    ct_range keys = visible_keys(block);
    int64_t end = keys.first + keys.count, width = block->job->width;
    start_block(block);
    for (int64_t first = keys.first; first < end; first += BLOCK) {
        score_tile tile = score(block, first, end);
        block->simd->weigh(&tile, own->peak, own->total, own->rescale);
        for (int64_t query = 0; first > keys.first && query < tile.queries; query++) {
            span result = span_floats(own->result + query * width);
            if (own->rescale[query] != 1)
                block->simd->combine(result, result, own->rescale[query], NO_SPAN, width);
        }
        add_to_queries(block, &tile, own->scores, own->v);
    }
    for (int64_t query = 0; query < block->queries.count; query++)
        store_output(block, query);
}

/* With P the probabilities: d_v = P' d_out; dS = P (d_out v' - row term); d_q = dS k; d_k = dS' q.
 * d_k and d_v are the head's shares for the segment's keys. */
static void backward_block(const query_block *block, float *d_k, float *d_v) {
    const ct_attention_args *args = block->job->args;
    const simd_ops *simd = block->simd;
    tiles *own = block->tiles;
    ct_range keys = visible_keys(block);
    int64_t end = keys.first + keys.count, width = block->job->width;
    start_block(block);
    load_queries(block, args->d_out, 1, own->d_out, own->d_out_transposed);
    load_heads(block, own->v, args->out, query_rows(block), block->head, 1); /* v is free so far */
    for (int64_t query = 0; query < block->queries.count; query++) {
        own->peak[query] = *log_sum_exp_at(block, query);
        own->row_term[query] = simd->dot(span_floats(own->d_out + query * width),
                                         span_floats(own->v + query * width), width);
    }
    for (int64_t first = keys.first; first < end; first += BLOCK) {
        score_tile tile = score(block, first, end);
        pair_up(block, &tile, own->d_scores, own->v, own->d_out_transposed);
        simd->weigh_backward(&tile, own->d_scores, own->peak, own->row_term);
        add_to_keys(block, &tile, d_v + first * width, own->scores, own->d_out);
        add_to_keys(block, &tile, d_k + first * width, own->d_scores, own->q);
        add_to_queries(block, &tile, own->d_scores, own->k);
    }
    for (int64_t query = 0; query < block->queries.count; query++) {
        span d_q = head_at(block, args->d_q, query);
        simd->combine(d_q, span_floats(own->result + query * width), args->scale,
                      args->accumulate ? d_q : NO_SPAN, args->head_size);
    }
}

/* A task is one head of one segment. */
static query_block task_at(const cpu_worker *worker, const attention_job *job, int64_t task) {
    return (query_block){job, worker->simd, (tiles *)worker->scratch,
                         job->args->segments[task / job->heads], task % job->heads};
}

static bool next_queries(query_block *block) {
    int64_t first = block->queries.first + block->queries.count;
    block->queries = (ct_range){first, ct_min(BLOCK, block->segment.query_count - first)};
    return block->queries.count > 0;
}

static void forward_task(cpu_worker *worker, const void *job, int64_t task) {
    for (query_block block = task_at(worker, job, task); next_queries(&block);)
        forward_block(&block);
}

/* A head's share of d_k (which = 0) or d_v (1), from a key row on. */
static float *key_gradient(const attention_job *job, int64_t head, int which, int64_t row) {
    return job->key_gradients + ((2 * head + which) * job->args->k.rows + row) * job->width;
}

static void backward_task(cpu_worker *worker, const void *argument, int64_t task) {
    const attention_job *job = argument;
    query_block block = task_at(worker, job, task);
    float *d_k = key_gradient(job, block.head, 0, block.segment.key_row);
    float *d_v = key_gradient(job, block.head, 1, block.segment.key_row);
    size_t bytes = (size_t)(block.segment.key_count * job->width) * sizeof(float);
    memset(d_k, 0, bytes);
    memset(d_v, 0, bytes);
    while (next_queries(&block))
        backward_block(&block, d_k, d_v);
}

/* Sums the query heads' shares; a task is one key head of one segment. */
static void gather_task(cpu_worker *worker, const void *argument, int64_t task) {
    const attention_job *job = argument;
    const ct_attention_args *args = job->args;
    int64_t key_heads = job->heads / job->group, key_head = task % key_heads;
    int64_t size = args->head_size, first_head = key_head * job->group;
    ct_segment segment = args->segments[task / key_heads];
    for (int which = 0; which < 2; which++)
        for (int64_t row = segment.key_row; row < segment.key_row + segment.key_count; row++) {
            span sum = span_floats(key_gradient(job, first_head, which, row));
            span out = span_at(which ? args->d_v : args->d_k, row, key_head * size);
            for (int64_t head = first_head + 1; head < first_head + job->group; head++)
                worker->simd->combine(sum, span_floats(key_gradient(job, head, which, row)), 1, sum,
                                      size);
            worker->simd->combine(out, sum, 1, args->accumulate ? out : NO_SPAN, size);
        }
}

/* Zeroes the rows that are in no segment's run of queries, or of keys. */
static void clear_unused(const attention_job *job, ct_matrix matrix, bool keys,
                         float *log_sum_exp) {
    const ct_attention_args *args = job->args;
    int64_t row = 0;
    for (int32_t index = 0; index <= args->segment_count; index++) {
        ct_range used = {matrix.rows, 0};
        if (index < args->segment_count) {
            ct_segment one = args->segments[index];
            used = keys ? (ct_range){one.key_row, one.key_count}
                        : (ct_range){one.query_row, one.query_count};
            if (used.count == 0)
                continue;
        }
        for (; row < used.first; row++) {
            span_zero(span_at(matrix, row, 0), matrix.columns);
            for (int64_t head = 0; log_sum_exp && head < job->heads; head++)
                log_sum_exp[row * job->heads + head] = -INFINITY;
        }
        row = used.first + used.count;
    }
}

static ct_status plan_job(const cpu_device *device, const ct_attention_args *args,
                          attention_job *job) {
    *job = (attention_job){args};
    CT_TRY(cpu_status(device));
    if (args->head_size < 1 || args->head_size > LARGEST_HEAD)
        return ct_fail(CT_INVALID, "the cpu device takes attention heads of at most %d, not %d",
                       LARGEST_HEAD, args->head_size);
    if (args->q.columns == 0 || args->k.columns == 0)
        return CT_OK;
    job->heads = args->q.columns / args->head_size;
    job->group = args->q.columns / args->k.columns;
    job->width = ct_round_up(args->head_size, WIDEST_LANES);
    job->window = args->window > 0 ? args->window : (int64_t)1 << 40;
    for (int32_t i = 0; i < args->segment_count; i++)
        job->work += job->heads * args->segments[i].query_count * args->segments[i].key_count;
    return CT_OK;
}

ct_status cpu_attention(void *self, void *stream, const ct_attention_args *args) {
    (void)stream;
    attention_job job;
    CT_TRY(plan_job(self, args, &job));
    if (job.heads > 0 && !args->accumulate)
        clear_unused(&job, args->out, false, args->log_sum_exp);
    cpu_for(self, args->segment_count * job.heads, job.work, forward_task, &job);
    return CT_OK;
}

int64_t cpu_attention_workspace(int64_t key_rows, int64_t heads, int64_t head_size) {
    return 2 * heads * key_rows * ct_round_up(head_size, WIDEST_LANES) * (int64_t)sizeof(float);
}

ct_status cpu_attention_backward(void *self, void *stream, const ct_attention_args *args) {
    (void)stream;
    cpu_device *device = self;
    attention_job job;
    CT_TRY(plan_job(device, args, &job));
    if (job.heads == 0)
        return CT_OK;
    CT_TRY(cpu_reserve(device, cpu_attention_workspace(args->k.rows, job.heads, args->head_size)));
    job.key_gradients = device->workspace;
    if (!args->accumulate) {
        clear_unused(&job, args->d_q, false, NULL);
        clear_unused(&job, args->d_k, true, NULL);
        clear_unused(&job, args->d_v, true, NULL);
    }
    cpu_for(device, args->segment_count * job.heads, 2 * job.work, backward_task, &job);
    cpu_for(device, args->segment_count * job.heads / job.group, 2 * args->k.rows * args->q.columns,
            gather_task, &job);
    return CT_OK;
}
