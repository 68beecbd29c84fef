/* cuDNN matches these graphs as patterns, operation for operation, so even a product with 1 has to
 * stay. Tensors are [segment, head, row, column]. Its single attention operation would be simpler,
 * but in 9.19 that has neither a causal mask nor a working backward. */
#include "fused_graphs.h"

#include "graph.h"

#define F32 CUDNN_DATA_FLOAT
#define BF16 CUDNN_DATA_BFLOAT16

enum { ROWS = 2, COLUMNS = 3 };

typedef struct builder {
    graph *graph;
    const attention_shape *shape;
    tensor query_lengths, key_lengths; /* absent if dense */
} builder;

/* ---- Tensors ---- */

static tensor packed(const builder *self, cudnnDataType_t type, int64_t columns, int slot) {
    int64_t heads = self->shape->heads, length = self->shape->length;
    return graph_tensor(self->graph,
                        (tensor){type,
                                 {self->shape->count, heads, length, columns},
                                 {heads * length * columns, length * columns, columns, 1},
                                 slot});
}

static tensor square(const builder *self, cudnnDataType_t type) {
    return packed(self, type, self->shape->length, VIRTUAL);
}

static tensor column(const builder *self) { return packed(self, F32, 1, VIRTUAL); }

static tensor scalar(const builder *self, int slot) {
    return graph_tensor(self->graph, (tensor){F32, {1, 1, 1, 1}, {1, 1, 1, 1}, slot, true});
}

static tensor table(const builder *self, cudnnDataType_t type, int64_t count, int slot) {
    return graph_tensor(self->graph, (tensor){type, {count, 1, 1, 1}, {1, 1, 1, 1}, slot});
}

static cudnnBackendDescriptor_t offsets(const builder *self, ragged_kind kind) {
    if (self->shape->layout != RAGGED)
        return NULL;
    return table(self, CUDNN_DATA_INT64, self->shape->count + 1, SLOT_OFFSETS + (int)kind).handle;
}

/* Describes a matrix of [rows, heads * head_size]; graph_tensor then makes it. */
static tensor by_token(const builder *self, ragged_kind kind, int slot) {
    const attention_shape *shape = self->shape;
    bool keys = kind >= RAGGED_K;
    int64_t stride = shape->strides[kind];
    return (tensor){
        BF16,
        {shape->count, keys ? shape->kv_heads : shape->heads, shape->length, shape->head_size},
        {(keys ? shape->key_spacing : shape->query_spacing) * stride, shape->head_size, stride, 1},
        slot,
        .offsets = offsets(self, kind)};
}

static tensor matrix(const builder *self, ragged_kind kind, int slot) {
    return graph_tensor(self->graph, by_token(self, kind, slot));
}

static tensor swap_axes(tensor x) {
    tensor swapped = x;
    swapped.extents[ROWS] = x.extents[COLUMNS];
    swapped.extents[COLUMNS] = x.extents[ROWS];
    swapped.strides[ROWS] = x.strides[COLUMNS];
    swapped.strides[COLUMNS] = x.strides[ROWS];
    return swapped;
}

static tensor transposed_matrix(const builder *self, ragged_kind kind, int slot) {
    return graph_tensor(self->graph, swap_axes(by_token(self, kind, slot)));
}

static tensor statistics(const builder *self, int slot, cudnnBackendDescriptor_t starts) {
    const attention_shape *shape = self->shape;
    if (shape->layout != RAGGED)
        return packed(self, F32, 1, slot);
    return graph_tensor(self->graph, (tensor){F32,
                                              {shape->count, shape->heads, shape->length, 1},
                                              {shape->length * shape->heads, 1, shape->heads, 1},
                                              slot,
                                              .offsets = starts});
}

/* ---- Operations ---- */

static tensor apply_into(const builder *self, cudnnPointwiseMode_t mode, tensor x, tensor b,
                         tensor out) {
    return graph_pointwise(self->graph, (pointwise){mode, x, b}, out);
}

static const tensor none = {0};

/* On a square of scores. */
static tensor apply(const builder *self, cudnnPointwiseMode_t mode, tensor x, tensor b) {
    return apply_into(self, mode, x, b, square(self, F32));
}

static tensor transpose(const builder *self, tensor x) {
    tensor out = swap_axes(x);
    out.type = BF16;
    out.slot = VIRTUAL;
    return graph_reshape(self->graph, x, graph_tensor(self->graph, out));
}

/* [query, any] by [any, key]. */
static tensor pair_up(const builder *self, tensor queries, tensor keys) {
    overrides sizes = {.m = self->query_lengths.handle, .n = self->key_lengths.handle};
    return graph_matmul(self->graph, queries, keys, sizes, square(self, F32));
}

/* [query, key] by [key, any]. */
static tensor sum_over_keys(const builder *self, tensor weights, tensor values, tensor out) {
    overrides sizes = {.m = self->query_lengths.handle, .k = self->key_lengths.handle};
    return graph_matmul(self->graph, weights, values, sizes, out);
}

static tensor index_of(const builder *self, tensor x, int64_t axis, cudnnDataType_t arithmetic,
                       cudnnDataType_t type) {
    pointwise index = {CUDNN_POINTWISE_GEN_INDEX, x, .arithmetic = arithmetic, .axis = axis};
    return graph_pointwise(self->graph, index, square(self, type));
}

static tensor test(const builder *self, cudnnPointwiseMode_t mode, tensor a, tensor b) {
    return graph_pointwise(self->graph, (pointwise){mode, a, b, .arithmetic = CUDNN_DATA_BOOLEAN},
                           square(self, CUDNN_DATA_BOOLEAN));
}

static tensor mask_unless(const builder *self, tensor scores, tensor seen) {
    pointwise choice = {CUDNN_POINTWISE_BINARY_SELECT, scores, scalar(self, SLOT_MASKED), seen};
    return graph_pointwise(self->graph, choice, square(self, F32));
}

static tensor mask_padding(const builder *self, tensor scores) {
    if (self->shape->layout == DENSE)
        return scores;
    tensor query = index_of(self, scores, ROWS, CUDNN_DATA_INT32, CUDNN_DATA_INT32);
    tensor key = index_of(self, scores, COLUMNS, CUDNN_DATA_INT32, CUDNN_DATA_INT32);
    tensor real_query = test(self, CUDNN_POINTWISE_CMP_LT, query, self->query_lengths);
    tensor real_key = test(self, CUDNN_POINTWISE_CMP_LT, key, self->key_lengths);
    return mask_unless(self, scores, test(self, CUDNN_POINTWISE_LOGICAL_AND, real_query, real_key));
}

static tensor mask_distance(const builder *self, tensor scores) {
    if (!self->shape->causal)
        return scores;
    tensor query = index_of(self, scores, ROWS, F32, CUDNN_DATA_INT32);
    tensor key = index_of(self, scores, COLUMNS, F32, CUDNN_DATA_INT32);
    scores = mask_unless(self, scores, test(self, CUDNN_POINTWISE_CMP_GE, query, key));
    if (!self->shape->windowed)
        return scores;
    query = index_of(self, scores, ROWS, F32, F32);
    key = index_of(self, scores, COLUMNS, F32, F32);
    tensor reach = apply(self, CUDNN_POINTWISE_ADD, key, scalar(self, SLOT_WINDOW));
    return mask_unless(self, scores, test(self, CUDNN_POINTWISE_CMP_GT, reach, query));
}

/* ---- The graphs ---- */

static void forward(const builder *self) {
    tensor q = matrix(self, RAGGED_Q, SLOT_Q), k = transposed_matrix(self, RAGGED_K, SLOT_K);
    tensor scores = pair_up(self, q, k);
    scores = apply(self, CUDNN_POINTWISE_MUL, scores, scalar(self, SLOT_SCALE));
    scores = mask_distance(self, mask_padding(self, scores));

    tensor most = graph_reduce(self->graph, CUDNN_REDUCE_TENSOR_MAX, scores, column(self));
    tensor powers =
        apply(self, CUDNN_POINTWISE_EXP, apply(self, CUDNN_POINTWISE_SUB, scores, most), none);
    tensor sum = graph_reduce(self->graph, CUDNN_REDUCE_TENSOR_ADD, powers, column(self));
    tensor logarithm = apply_into(self, CUDNN_POINTWISE_LOG, sum, none, column(self));
    apply_into(self, CUDNN_POINTWISE_ADD, most, logarithm,
               statistics(self, SLOT_STATISTICS, offsets(self, RAGGED_STATISTICS)));

    tensor weights = apply_into(self, CUDNN_POINTWISE_DIV, powers, sum, square(self, BF16));
    tensor v = matrix(self, RAGGED_V, SLOT_V);
    sum_over_keys(self, weights, v, matrix(self, RAGGED_OUT, SLOT_OUT));
}

/* d_k or d_v = weights^T by_query, for each query head, and then summed over each group. A ragged
 * graph needs real memory between the two; cuDNN scales the result's offsets by the group for it.
 */
static void key_gradient(const builder *self, tensor weights, tensor by_query, int slot,
                         int heads_slot) {
    const attention_shape *shape = self->shape;
    int64_t group = shape->heads / shape->kv_heads;
    tensor result = matrix(self, RAGGED_D_KV, slot), each_head = result;
    if (group > 1 && shape->layout == RAGGED) {
        each_head.extents[1] = shape->heads;
        each_head.strides[0] *= group;
        each_head.strides[ROWS] *= group;
        each_head.slot = heads_slot;
        each_head = graph_tensor(self->graph, each_head);
    } else if (group > 1) {
        each_head = packed(self, BF16, shape->head_size, VIRTUAL);
    }
    overrides sizes = {.m = self->key_lengths.handle, .k = self->query_lengths.handle};
    graph_matmul(self->graph, transpose(self, weights), by_query, sizes, each_head);
    if (group > 1)
        graph_reduce(self->graph, CUDNN_REDUCE_TENSOR_ADD, each_head, result);
}

/* By way of an F32 sum, cuDNN adds with atomics. Written directly, it keeps all of d_scores in its
 * workspace and gives the same bits on every run. */
static void query_gradient(const builder *self, tensor d_scores, tensor k) {
    tensor d_q = matrix(self, RAGGED_D_Q, SLOT_D_Q), sum = d_q;
    if (self->shape->deterministic) {
        sum_over_keys(self, d_scores, k, d_q);
        return;
    }
    sum.type = F32;
    sum.slot = SLOT_D_Q_SUM;
    sum = self->shape->layout == RAGGED ? graph_tensor(self->graph, sum)
                                        : packed(self, F32, self->shape->head_size, SLOT_D_Q_SUM);
    apply_into(self, CUDNN_POINTWISE_IDENTITY, sum_over_keys(self, d_scores, k, sum), none, d_q);
}

static void backward(const builder *self) {
    cudnnBackendDescriptor_t starts = offsets(self, RAGGED_STATISTICS);
    tensor q = matrix(self, RAGGED_Q, SLOT_Q), k = transposed_matrix(self, RAGGED_K, SLOT_K);
    tensor v = transposed_matrix(self, RAGGED_V, SLOT_V), scale = scalar(self, SLOT_SCALE);
    tensor out = matrix(self, RAGGED_OUT, SLOT_OUT), d_out = matrix(self, RAGGED_D_OUT, SLOT_D_OUT);

    tensor products = apply_into(self, CUDNN_POINTWISE_MUL, d_out, out,
                                 packed(self, F32, self->shape->head_size, VIRTUAL));
    tensor row_terms = graph_reduce(self->graph, CUDNN_REDUCE_TENSOR_ADD, products, column(self));
    row_terms = apply_into(self, CUDNN_POINTWISE_MUL, row_terms, scalar(self, SLOT_ONE),
                           statistics(self, SLOT_ROW_TERMS, starts));

    tensor scores =
        mask_padding(self, apply(self, CUDNN_POINTWISE_MUL, pair_up(self, q, k), scale));
    scores = apply(self, CUDNN_POINTWISE_SUB, scores, statistics(self, SLOT_STATISTICS, starts));
    tensor weights = apply(self, CUDNN_POINTWISE_EXP, mask_distance(self, scores), none);
    key_gradient(self, weights, d_out, SLOT_D_V, SLOT_D_V_HEADS);

    tensor d_scores = apply(self, CUDNN_POINTWISE_SUB, pair_up(self, d_out, v), row_terms);
    d_scores = apply(self, CUDNN_POINTWISE_MUL, d_scores, weights);
    d_scores = apply(self, CUDNN_POINTWISE_MUL, d_scores, scale);
    key_gradient(self, d_scores, q, SLOT_D_K, SLOT_D_K_HEADS);
    query_gradient(self, d_scores, transpose(self, k));
}

graph *attention_graph(const attention_shape *shape) {
    builder self = {graph_create(), shape};
    if (shape->layout != DENSE) {
        self.query_lengths = table(&self, CUDNN_DATA_INT32, shape->count, SLOT_QUERY_LENGTHS);
        self.key_lengths = table(&self, CUDNN_DATA_INT32, shape->count, SLOT_KEY_LENGTHS);
    }
    if (shape->backward)
        backward(&self);
    else
        forward(&self);
    return self.graph;
}
