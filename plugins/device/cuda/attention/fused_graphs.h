/* The two graphs that cuDNN recognises as its fused attention kernels. */
#ifndef CUDA_FUSED_GRAPHS_H
#define CUDA_FUSED_GRAPHS_H

#include "plugins/device/cuda/kernels/launch_attention.h"

typedef struct graph graph;

/* All that a graph depends on. It has no padding, and is compared as bytes. */
typedef struct attention_shape {
    int64_t count, length; /* of segments; unless dense, the most */
    int64_t heads, kv_heads, head_size;
    int64_t query_spacing, key_spacing; /* rows from one segment's start to the next's */
    int64_t strides[RAGGED_KINDS];      /* elements from one row to the next */
    fused_layout layout;
    int32_t backward, causal, windowed, deterministic;
    int32_t staged; /* results go to scratch first */
} attention_shape;

/* The places in graph_run's pointers. */
enum {
    SLOT_Q,
    SLOT_K,
    SLOT_V,
    SLOT_OUT,
    SLOT_D_OUT,
    SLOT_D_Q,
    SLOT_D_K,
    SLOT_D_V,
    SLOT_STATISTICS, /* as in `staging` */
    /* Scratch for the backward pass. */
    SLOT_ROW_TERMS, /* like the statistics */
    SLOT_D_Q_SUM,   /* F32, [rows, heads * head_size]; unless deterministic */
    SLOT_D_K_HEADS, /* for ragged, grouped heads: before the sum over each group */
    SLOT_D_V_HEADS,
    /* Floats on the host. */
    SLOT_SCALE,
    SLOT_ONE,
    SLOT_MASKED, /* -inf */
    SLOT_WINDOW,
    /* As in segment_tables. */
    SLOT_QUERY_LENGTHS,
    SLOT_KEY_LENGTHS,
    SLOT_OFFSETS,
    SLOTS = SLOT_OFFSETS + RAGGED_KINDS
};

static inline bool has_key_rows(int slot) {
    return slot == SLOT_K || slot == SLOT_V || slot == SLOT_D_K || slot == SLOT_D_V;
}

/* Still to be compiled. */
graph *attention_graph(const attention_shape *shape);

#endif
