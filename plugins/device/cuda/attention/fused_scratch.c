#include "fused_scratch.h"

#include "fused.h"
#include "fused_shape.h"

static void *take(scratch_layout *layout, void *memory, int64_t bytes) {
    void *place = memory ? (char *)memory + layout->bytes : NULL;
    layout->bytes += ct_round_up(bytes, 256);
    return place;
}

static void lay_out_tables(scratch_layout *layout, const attention_shape *shape, void *memory) {
    segment_tables *tables = &layout->tables;
    for (int kind = 0; kind < RAGGED_KINDS && shape->layout == RAGGED; kind++) {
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
    if (shape->layout == PADDED)
        query_rows = key_rows = shape->count * shape->length;
    /* In elements, with room for a last tile. */
    int64_t statistics = (query_rows + TILE) * shape->heads;
    int64_t queries = statistics * shape->head_size;
    int64_t one_key_head = (key_rows + TILE) * shape->head_size;

    scratch_layout layout = {0};
    void **slots = layout.slots;
    layout.segments = take(&layout, memory, shape->count * (int64_t)sizeof(ct_segment));
    slots[SLOT_STATISTICS] = take(&layout, memory, 4 * statistics);
    if (shape->layout != DENSE)
        lay_out_tables(&layout, shape, memory);
    int first_result = shape->backward ? SLOT_D_Q : SLOT_OUT;
    int end = shape->backward ? SLOT_D_V + 1 : SLOT_OUT + 1;
    for (int slot = shape->layout == PADDED ? 0 : first_result; slot < end && shape->staged; slot++)
        slots[slot] = take(&layout, memory,
                           2 * (has_key_rows(slot) ? one_key_head * shape->kv_heads : queries));
    if (shape->backward) {
        slots[SLOT_ROW_TERMS] = take(&layout, memory, 4 * statistics);
        if (!shape->deterministic)
            slots[SLOT_D_Q_SUM] = take(&layout, memory, 4 * queries);
        /* Declared as BF16, but NVIDIA's own front end gives these four bytes an element. */
        for (int i = 0; i < 2 && shape->layout == RAGGED && shape->heads != shape->kv_heads; i++)
            slots[SLOT_D_K_HEADS + i] = take(&layout, memory, 4 * one_key_head * shape->heads);
    }
    layout.workspace = take(&layout, memory, 0);
    return layout;
}

/* ---- The plan: the most that any card, and any batch of the workload, can need ---- */

/* A bound on what cuDNN asks for, which tests/device/cuda_engines_test.c holds against the library.
 */
static int64_t workspace_bound(const attention_shape *shape) {
    int64_t bytes = 1 << 20;
    if (!shape->backward || shape->layout == RAGGED)
        return bytes;
    int64_t queries =
        shape->count * ct_round_up(shape->length, TILE) * shape->heads * shape->head_size;
    if (shape->heads !=
        shape->kv_heads) /* each head's d_k and d_v, before the sum over its group */
        bytes += 4 * queries;
    /* The engine for sm_8x and sm_120 has an F32 sum of d_q besides the one that it is given. */
    return bytes + (shape->deterministic ? scores_bytes(shape) : 4 * queries);
}

static int64_t pass_bytes(const ct_workload *workload, bool backward, fused_layout layout,
                          int64_t count, int64_t length) {
    attention_shape shape = {.count = count,
                             .length = length,
                             .heads = workload->heads,
                             .kv_heads = workload->kv_heads,
                             .head_size = workload->head_size,
                             .layout = layout,
                             .backward = backward,
                             .deterministic = backward && workload->deterministic,
                             .staged = true};
    if (shape.deterministic && (layout == RAGGED || !cap_scores(&shape)))
        return 0; /* never run */
    return lay_out_scratch(&shape, workload->rows, workload->rows, NULL).bytes +
           workspace_bound(&shape);
}

static int64_t bytes_for(const ct_workload *workload, fused_layout layout, int64_t count,
                         int64_t length) {
    return ct_max(pass_bytes(workload, false, layout, count, length),
                  pass_bytes(workload, may_train(workload), layout, count, length));
}

int64_t fused_scratch_bytes(const ct_workload *workload) {
    int64_t rows = workload->rows, sequence = workload->sequence, longest = ct_min(sequence, rows);
    if (workload->dtype != CT_BF16 || !workload->heads || !workload->kv_heads || longest < 1)
        return 0;
    int64_t most = bytes_for(workload, RAGGED, MOST_RAGGED, place_length(longest, sequence));
    for (int64_t length = ct_min(sequence, SHORTEST); length <= longest; length++)
        if (sequence % length == 0)
            most = ct_max(most, bytes_for(workload, DENSE, rows / length, length));
    for (int64_t length = 0; length < longest;) {
        length = place_length(length + 1, sequence);
        most = ct_max(most, bytes_for(workload, PADDED, padded_count(length, rows), length));
    }
    return most;
}
