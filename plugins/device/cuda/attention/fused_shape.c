#include "fused_shape.h"

#include "fused.h"

enum {
    LARGEST_HEAD = 128,
    SHORTEST = 64,     /* below this a segment is not worth a plan */
    MOST_DENSE = 4096, /* segments in one run */
    /* A ragged plan has 8, 32 or 128 places: each costs seconds to make, and each empty place
     * costs time in every run. */
    FEWEST_RAGGED = 8,
    MOST_RAGGED = 128,
    SPARE_ROWS = 128, /* cuDNN works in whole tiles */
};

/* The deterministic backward keeps every score's gradient. A run takes as many segments and heads
 * as fit the first limit, and one group of heads may reach the second. */
#define SCORES_BYTES ((int64_t)1 << 30)
#define MOST_SCORES_BYTES ((int64_t)4 << 30)

static int64_t group_scores_bytes(const attention_shape *shape) {
    int64_t length = ct_round_up(shape->length, 128);
    return 2 * (shape->heads / shape->kv_heads) * length * length;
}

static int64_t largest_divisor(int64_t number, int64_t most) {
    int64_t divisor = ct_max(1, ct_min(number, most));
    while (number % divisor)
        divisor--;
    return divisor;
}

static bool has_cudnn_layout(const ct_attention_args *args, bool backward) {
    const ct_matrix all[] = {args->q,     args->k,   args->v,   args->out,
                             args->d_out, args->d_q, args->d_k, args->d_v};
    for (int i = 0; i < (backward ? CT_COUNT(all) : 4); i++)
        if (!is_aligned(all[i].data) || all[i].stride % WIDE)
            return false;
    return args->q.dtype == CT_BF16 && args->head_size % WIDE == 0 &&
           args->head_size <= LARGEST_HEAD;
}

/* Equal squares at equal steps, of a length that is no accident: each length needs its own plan. */
static bool make_dense(const gpu *device, const attention_job *job, attention_shape *shape) {
    const ct_segment *all = job->args.segments;
    int64_t count = job->args.segment_count, length = all[0].query_count;
    int64_t query_spacing = count > 1 ? all[1].query_row - all[0].query_row : length;
    int64_t key_spacing = count > 1 ? all[1].key_row - all[0].key_row : length;
    if (device->sequence % length || length < ct_min(device->sequence, SHORTEST))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (all[i].query_count != length || all[i].key_count != length ||
            all[i].query_row != all[0].query_row + i * query_spacing ||
            all[i].key_row != all[0].key_row + i * key_spacing)
            return false;
    shape->count = largest_divisor(count, MOST_DENSE);
    shape->length = length;
    shape->query_spacing = query_spacing;
    shape->key_spacing = key_spacing;
    return true;
}

static void make_ragged(int64_t count, int64_t longest, int64_t sequence, attention_shape *shape) {
    shape->ragged = true;
    for (shape->count = FEWEST_RAGGED; shape->count < ct_min(count, MOST_RAGGED);)
        shape->count *= 4;
    for (shape->length = ct_round_up(ct_max(sequence, 1), 64); shape->length < longest;)
        shape->length *= 2;
    shape->query_spacing = shape->key_spacing = shape->length;
}

/* NVIDIA's front end keeps these ragged graphs from the engines, which would accept them and then
 * address their scratch as if every segment had the full length. */
static bool is_known_wrong(const gpu *device, const attention_shape *shape) {
    int generation = device->capability / 10;
    return shape->ragged && ((generation != 9 && generation != 10) || shape->head_size % 16);
}

/* Dense graphs are, in every form; of ragged ones, only the plain causal graph on Hopper. Later
 * generations need other steps to be deterministic. */
static bool is_known_right(const gpu *device, const attention_shape *shape) {
    int generation = device->capability / 10;
    if (shape->deterministic && generation > 9)
        return false;
    return !shape->ragged ||
           (generation == 9 && shape->causal && !shape->windowed && !shape->deterministic);
}

/* Cuts the shape down until its scores fit. False if they cannot. */
static bool cap_scores(attention_shape *shape, int64_t segments) {
    int64_t groups = SCORES_BYTES / group_scores_bytes(shape), fit = groups / shape->kv_heads;
    int64_t group = shape->heads / shape->kv_heads;
    shape->count = shape->ragged ? ct_max(1, ct_min(shape->count, fit))
                                 : largest_divisor(segments, ct_min(shape->count, fit));
    shape->kv_heads = largest_divisor(shape->kv_heads, groups);
    shape->heads = group * shape->kv_heads;
    return group_scores_bytes(shape) <= MOST_SCORES_BYTES;
}

/* Staged results are contiguous. */
static void set_strides(attention_shape *shape, const ct_attention_args *args) {
    int64_t *strides = shape->strides, width = shape->heads * shape->head_size;
    strides[RAGGED_Q] = args->q.stride;
    strides[RAGGED_K] = args->k.stride;
    strides[RAGGED_V] = args->v.stride;
    strides[RAGGED_STATISTICS] = shape->heads;
    strides[RAGGED_OUT] = shape->staged && !shape->backward ? width : args->out.stride;
    if (!shape->backward)
        return;
    strides[RAGGED_D_OUT] = args->d_out.stride;
    strides[RAGGED_D_Q] = shape->staged ? width : args->d_q.stride;
    strides[RAGGED_D_KV] = shape->staged ? shape->kv_heads * shape->head_size : args->d_k.stride;
}

bool choose_shape(const gpu *device, shape_request request, attention_shape *shape) {
    const attention_job *job = request.job;
    const ct_attention_args *args = &job->args;
    int64_t longest = ct_max(job->longest_query, job->longest_key);
    if (!has_cudnn_layout(args, request.backward) || longest < (request.eager ? 2 : SHORTEST))
        return false;
    *shape = (attention_shape){
        .heads = job->heads,
        .kv_heads = job->kv_heads,
        .head_size = args->head_size,
        .backward = request.backward,
        .causal = request.causal,
        .windowed = request.causal && args->window && args->window < longest,
        .deterministic = request.backward && device->deterministic,
    };
    /* Up to 9.15.0, the dense backward mishandles a last tile that is not full. */
    bool needs_lengths = request.backward && request.version <= 91500 && longest % 128;
    if (needs_lengths || !make_dense(device, job, shape))
        make_ragged(args->segment_count, longest, device->sequence, shape);
    if (is_known_wrong(device, shape) || !(request.eager || is_known_right(device, shape)))
        return false;
    if (shape->deterministic && !cap_scores(shape, args->segment_count))
        return false;
    /* A ragged graph may write between its segments, where other jobs' rows lie. */
    shape->staged = args->accumulate || shape->ragged ||
                    (request.backward && args->d_k.stride != args->d_v.stride);
    set_strides(shape, args);
    return true;
}

static void *take(scratch_layout *layout, void *memory, int64_t bytes) {
    void *place = memory ? (char *)memory + layout->bytes : NULL;
    layout->bytes += ct_round_up(bytes, 256);
    return place;
}

static void lay_out_tables(scratch_layout *layout, const attention_shape *shape, void *memory) {
    ragged_tables *tables = &layout->tables;
    tables->count = (int32_t)shape->count;
    for (int kind = 0; kind < RAGGED_KINDS; kind++) {
        tables->strides[kind] = shape->strides[kind];
        layout->slots[SLOT_OFFSETS + kind] = tables->offsets[kind] =
            take(layout, memory, (shape->count + 1) * 8);
    }
    layout->slots[SLOT_QUERY_LENGTHS] = tables->query_lengths =
        take(layout, memory, shape->count * 4);
    layout->slots[SLOT_KEY_LENGTHS] = tables->key_lengths = take(layout, memory, shape->count * 4);
}

scratch_layout lay_out_scratch(const attention_shape *shape, int64_t query_rows, int64_t key_rows,
                               void *memory) {
    scratch_layout layout = {0};
    void **slots = layout.slots;
    int64_t statistics = (query_rows + SPARE_ROWS) * shape->heads;
    int64_t queries = statistics * shape->head_size;
    int64_t one_key_head = (key_rows + SPARE_ROWS) * shape->head_size;
    layout.segments = take(&layout, memory, shape->count * (int64_t)sizeof(ct_segment));
    slots[SLOT_STATISTICS] = take(&layout, memory, 4 * statistics);
    if (shape->ragged)
        lay_out_tables(&layout, shape, memory);
    if (shape->staged)
        slots[shape->backward ? SLOT_D_Q : SLOT_OUT] = take(&layout, memory, 2 * queries);
    if (shape->backward) {
        slots[SLOT_ROW_TERMS] = take(&layout, memory, 4 * statistics);
        if (!shape->deterministic)
            slots[SLOT_D_Q_SUM] = take(&layout, memory, 4 * queries);
        for (int i = 0; i < 2 && shape->staged; i++)
            slots[SLOT_D_K + i] = take(&layout, memory, 2 * one_key_head * shape->kv_heads);
        /* Declared as BF16, but NVIDIA's own front end gives these four bytes an element. */
        for (int i = 0; i < 2 && shape->ragged && shape->heads != shape->kv_heads; i++)
            slots[SLOT_D_K_HEADS + i] = take(&layout, memory, 4 * one_key_head * shape->heads);
    }
    layout.workspace = take(&layout, memory, 0);
    return layout;
}

/* The ragged backward needs the most. Its room for each head's d_k and d_v also covers what a dense
 * graph asks for them in cuDNN's workspace. */
int64_t fused_scratch_bytes(const ct_workload *workload) {
    if (workload->dtype != CT_BF16 || workload->head_size > LARGEST_HEAD || !workload->kv_heads)
        return 0;
    attention_shape shape = {.heads = workload->heads,
                             .kv_heads = workload->kv_heads,
                             .head_size = workload->head_size,
                             .backward = true,
                             .staged = true};
    make_ragged(MOST_RAGGED, 0, workload->sequence, &shape);
    int64_t bytes = lay_out_scratch(&shape, workload->rows, workload->rows, NULL).bytes + (1 << 20);
    if (!workload->deterministic || !shape.heads)
        return bytes;
    int64_t group = group_scores_bytes(&shape);
    int64_t all =
        group * shape.kv_heads * ct_divide_up(workload->rows, ct_max(1, workload->sequence));
    return bytes + ct_min(all, ct_max(SCORES_BYTES, ct_min(group, MOST_SCORES_BYTES)));
}
