/* Loops over attention's tiles, which stay in cache and are bound by arithmetic; and the table.
 * The products are too small for a BLAS call to pay for its packing. */
#ifndef CPU_SIMD_TILES_H
#define CPU_SIMD_TILES_H

#include "simd_rows.h"

/* As many sums as fit in half of the registers. */
enum { TILE_VECTORS = LANES == 16 ? 4 : 2 };

KERNEL
void load_tile(float *tile, ct_matrix from, float scale) {
    enum { ROWS_AHEAD = 12 }; /* rows lie too far apart for the processor to foresee */
    int64_t width = ct_round_up(from.columns, WIDEST_LANES);
    if (from.columns < width || from.rows % WIDEST_LANES)
        span_zero(span_floats(tile), ct_round_up(from.rows, WIDEST_LANES) * width);
    for (int64_t row = 0; row < from.rows; row++) {
        span line = span_at(from, row, 0);
        span later = span_at(from, ct_min(row + ROWS_AHEAD, from.rows - 1), 0);
        for (int64_t i = 0; i < from.columns; i += LANES) {
            __builtin_prefetch(span_from(later, i).data);
            put(tile + row * width + i, scale * load(line, i, from.columns));
        }
    }
}

/* In squares of four, which any processor can shuffle. */
KERNEL
void transpose(float *to, const float *tile, int64_t rows, int64_t width) {
    typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
    for (int64_t row = 0; row < ct_round_up(rows, WIDEST_LANES); row += 4)
        for (int64_t column = 0; column < width; column += 4) {
            const float *from = tile + row * width + column;
            four a = *(const four *)from, b = *(const four *)(from + width);
            four c = *(const four *)(from + 2 * width), d = *(const four *)(from + 3 * width);
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++)
                *(four *)(to + (column + i) * BLOCK + row) = (four){a[i], b[i], c[i], d[i]};
        }
}

/* TILE_ROWS rows by `vectors` vectors of the product, summed in registers. */
INLINE void multiply_patch(const tile_product *product, int64_t row, int64_t column, int vectors) {
    const float *a = product->a + row * product->a_row_step, *b = product->b + column;
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    for (int64_t d = 0; d < product->depth; d++) {
#pragma GCC unroll 4
        for (int r = 0; r < TILE_ROWS; r++) {
            float factor = a[r * product->a_row_step + d * product->a_depth_step];
#pragma GCC unroll 4
            for (int64_t v = 0; v < vectors; v++)
                sums[r][v] += factor * get(b + d * product->b_stride + v * LANES);
        }
    }
#pragma GCC unroll 4
    for (int r = 0; r < TILE_ROWS; r++) {
        if (row + r >= product->rows)
            break;
        float *out = product->out + (row + r) * product->out_stride + column;
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            put(out + v * LANES, product->add ? get(out + v * LANES) + sums[r][v] : sums[r][v]);
    }
}

KERNEL
void multiply(const tile_product *given) {
    const tile_product product = *given;
    const int64_t patch = (int64_t)TILE_VECTORS * LANES;
    int64_t column = 0;
    for (; column + patch <= product.columns; column += patch)
        for (int64_t row = 0; row < product.rows; row += TILE_ROWS)
            multiply_patch(&product, row, column, TILE_VECTORS);
    for (; column < product.columns; column += LANES)
        for (int64_t row = 0; row < product.rows; row += TILE_ROWS)
            multiply_patch(&product, row, column, 1);
}

KERNEL
void mask(const score_tile *given) {
    const score_tile tile = *given;
    int64_t least = -tile.distance, most = tile.window - 1 - tile.distance; /* of query - key */
    if (least <= 1 - tile.keys && most >= tile.queries - 1)
        return;
    int32_t low = (int32_t)ct_max(least, -BLOCK), high = (int32_t)ct_min(most, BLOCK);
    for (int64_t key = 0; key < tile.keys; key++)
        for (int64_t query = 0; query < tile.queries; query += LANES) {
            integers ahead = lane_numbers() + (int32_t)(query - key);
            float *scores = tile.scores + key * BLOCK + query;
            put(scores, choose((ahead >= low) & (ahead <= high), get(scores), splat(-INFINITY)));
        }
}

/* What to subtract from scores: a query that has seen no key has -inf, which would give NaN. */
INLINE vector finite_offset(vector peak) { return choose(peak == -INFINITY, splat(0), peak); }

KERNEL
void weigh(const score_tile *given, float *peak, float *total, float *rescale) {
    const score_tile tile = *given;
    for (int64_t query = 0; query < tile.queries; query += LANES) {
        float *scores = tile.scores + query;
        vector before = get(peak + query), after = before, sum = {0};
        for (int64_t key = 0; key < tile.keys; key++)
            after = maximum(get(scores + key * BLOCK), after);
        vector offset = finite_offset(after), factor = exponential(before - offset);
        for (int64_t key = 0; key < tile.keys; key++) {
            vector weight = exponential(get(scores + key * BLOCK) - offset);
            put(scores + key * BLOCK, weight);
            sum += weight;
        }
        put(peak + query, after);
        put(total + query, get(total + query) * factor + sum);
        put(rescale + query, factor);
    }
}

KERNEL
void weigh_backward(const score_tile *given, float *gradient, const float *normalizer,
                    const float *row_term) {
    const score_tile tile = *given;
    for (int64_t query = 0; query < tile.queries; query += LANES) {
        vector offset = finite_offset(get(normalizer + query)), term = get(row_term + query);
        for (int64_t at = query; at < tile.keys * BLOCK; at += BLOCK) {
            vector probability = exponential(get(tile.scores + at) - offset);
            put(tile.scores + at, probability);
            put(gradient + at, probability * (get(gradient + at) - term));
        }
    }
}

static const simd_ops table_of_loops = {
    .name = NAME,
    .lanes = LANES,
    .combine = combine,
    .largest = largest_magnitude,
    .dot = dot,
    .sum_squares = sum_squares,
    .normalize = normalize,
    .normalize_backward = normalize_backward,
    .rotate = rotate,
    .swiglu = swiglu,
    .swiglu_backward = swiglu_backward,
    .gate = apply_gate,
    .gate_backward = gate_backward,
    .add_product = add_product,
    .log_sum_exp = log_sum_exp,
    .softmax = softmax,
    .adamw = adamw,
    .blend = blend,
    .unpack_nf4 = unpack_nf4,
    .load_tile = load_tile,
    .transpose = transpose,
    .multiply = multiply,
    .mask = mask,
    .weigh = weigh,
    .weigh_backward = weigh_backward,
};

#endif
