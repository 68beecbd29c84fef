/* The inner loops. They are written once, in simd_rows.h and simd_tiles.h, and compiled for each
 * instruction set; the device picks one table when it opens. */
#ifndef CPU_SIMD_H
#define CPU_SIMD_H

#include <ctrain/kernels.h>

#include <string.h>

enum {
    WIDEST_LANES = 16, /* tiles are padded to this many columns */
    TILE_ROWS = 4,     /* and to this many rows */
    BLOCK = 64,        /* queries and keys in a tile of attention scores */
};

/* Consecutive F32 or BF16 elements; absent when `data` is NULL. */
typedef struct span {
    void *data;
    bool bf16;
} span;

static inline span span_of(const void *data, ct_dtype dtype) {
    return (span){(void *)data, dtype == CT_BF16};
}

static inline span span_floats(const float *data) { return span_of(data, CT_F32); }

static inline span span_from(span x, int64_t first) {
    if (x.data)
        x.data = (char *)x.data + first * (x.bf16 ? 2 : 4);
    return x;
}

static inline span span_at(ct_matrix matrix, int64_t row, int64_t column) {
    return span_from(span_of(matrix.data, matrix.dtype), row * matrix.stride + column);
}

static inline void span_zero(span x, int64_t count) {
    if (x.data)
        memset(x.data, 0, (size_t)count * (x.bf16 ? 2 : 4));
}

static inline float span_first(span x) {
    float value;
    ct_convert(&value, CT_F32, x.data, x.bf16 ? CT_BF16 : CT_F32, 1);
    return value;
}

static inline void span_set_first(span x, float value) {
    ct_convert(x.data, x.bf16 ? CT_BF16 : CT_F32, &value, CT_F32, 1);
}

#define NO_SPAN ((span){0})

/* One run of RMSNorm's backward pass. */
typedef struct norm_gradient_run {
    span x, weight, d_out, d_residual, d_x;
    float inverse_rms, weight_offset;
    float *d_weight;
} norm_gradient_run;

/* One run of out = activation(gate) * x, or of its backward pass. An absent x is all ones. */
typedef struct gate_run {
    ct_activation activation;
    span gate, x, out, d_out, d_gate, d_x;
} gate_run;

/* Where a run's bits for stochastic rounding come from. */
typedef struct noise_source {
    uint32_t first_index, keys[2];
} noise_source;

/* A run of AdamW, with the step's constants folded. */
typedef struct adamw_run {
    span master, first_moment, second_moment, gradient, rounded;
    float gradient_scale, beta1, beta2, rest1, rest2; /* rest = 1 - beta */
    float shrink, step_size, inverse_correction, epsilon;
    noise_source noise;
} adamw_run;

/* A run of out = y + (growth * y + scale * map(x) / (sqrt(variance) + epsilon)). */
typedef struct blend_run {
    span x, y, variance, out, rounded;
    float scale, growth, epsilon;
    ct_blend_map map;
    bool stochastic;
    noise_source noise;
} blend_run;

/* out [rows, columns] = A [rows, depth] * b [depth, columns], where A(r, d) is
 * a[r * a_row_step + d * a_depth_step]. Columns are padded as above, and so are A's rows; the
 * padding of out's rows is left alone. */
typedef struct tile_product {
    float *out;
    const float *a, *b;
    int64_t rows, columns, depth;
    int64_t out_stride, a_row_step, a_depth_step, b_stride;
    bool add;
} tile_product;

/* Scores with a row for each key and a column for each query, so that softmax never sums across
 * lanes. The stride is BLOCK. Query q sees key k when 0 <= distance + q - k < window. */
typedef struct score_tile {
    float *scores;
    int64_t keys, queries;
    int64_t distance, window;
} score_tile;

/* Those that return a float and write a span return the largest magnitude written. */
typedef struct simd_ops {
    const char *name;
    int lanes;

    void (*combine)(span out, span x, float scale, span addend, int64_t count);
    float (*largest)(span x, int64_t count);
    float (*dot)(span x, span y, int64_t count);
    double (*sum_squares)(span x, int64_t count);
    float (*normalize)(span out, span x, span weight, float weight_offset, float inverse_rms,
                       int64_t count);
    void (*normalize_backward)(const norm_gradient_run *run, int64_t count);
    void (*rotate)(span x, const float *table, float sign, int64_t half);
    float (*swiglu)(span gate, span up, span out, int64_t count);
    float (*swiglu_backward)(span gate, span up, span d_out, int64_t count);
    void (*gate)(const gate_run *run, int64_t count);
    void (*gate_backward)(const gate_run *run, int64_t count);
    void (*add_product)(float *sum, span x, span y, int64_t count);
    float (*log_sum_exp)(span x, int64_t count);
    void (*softmax)(span x, float log_sum_exp, float scale, int64_t count);
    void (*adamw)(const adamw_run *run, int64_t count);
    void (*blend)(const blend_run *run, int64_t count);
    void (*unpack_nf4)(span out, const ct_nf4_run *runs, int64_t run_count);

    /* tile = scale * from, with zeros to pad both ways to WIDEST_LANES. */
    void (*load_tile)(float *tile, ct_matrix from, float scale);
    /* Turns a padded tile, so that its rows become columns with a stride of BLOCK. */
    void (*transpose)(float *to, const float *tile, int64_t rows, int64_t width);
    void (*multiply)(const tile_product *product);
    /* Sets the scores of keys that a query does not see to -inf. */
    void (*mask)(const score_tile *tile);
    /* One step of the online softmax: scores become weights relative to the new `peak`, `total` is
     * brought up to date, and `rescale` is what earlier results must be multiplied by. */
    void (*weigh)(const score_tile *tile, float *peak, float *total, float *rescale);
    /* Scores become probabilities, and `gradient` goes from theirs to the scores'. */
    void (*weigh_backward)(const score_tile *tile, float *gradient, const float *log_sum_exp,
                           const float *row_term);
} simd_ops;

/* Each is NULL where this processor cannot run it. */
const simd_ops *simd_avx512(void);
const simd_ops *simd_avx2(void);
const simd_ops *simd_baseline(void);

#endif
