/* The delta rule's recurrence, a chunk of rows at a time, which makes it products of small
 * matrices.
 *
 * Row i adds k_i u_i^T to the state. With S the state before the chunk, D[i, j] the decay from row
 * j to row i, and `since` and `until` the decays from the chunk's start and to its end:
 *
 *     E = V - since K S                           what S gets wrong
 *     U = beta (E - overlaps U)                   overlaps = D * K K^T, below the diagonal
 *     out = since Q S + scores U                  scores = D * Q K^T, on it and below
 *     next S = since[last] S + (until K)^T U
 *
 * U is found row by row. Decays are products of factors up to 1, so nothing overflows. */
#ifndef CPU_DELTA_CHUNK_H
#define CPU_DELTA_CHUNK_H

#include "delta.h"

/* ---- Tiles: matrices in a thread's scratch, padded as a tile_product needs ---- */

typedef struct tile {
    float *data;
    int64_t rows, columns, stride;
} tile;

static inline tile new_tile(float **scratch, int64_t rows, int64_t columns) {
    tile made = {*scratch, rows, columns, ct_round_up(columns, WIDEST_LANES)};
    *scratch += ct_round_up(rows, TILE_ROWS) * made.stride;
    return made;
}

static inline float *row_of(tile t, int64_t row) { return t.data + row * t.stride; }
static inline span line(tile t, int64_t row) { return span_floats(row_of(t, row)); }
static inline ct_matrix as_matrix(tile t) {
    return (ct_matrix){t.data, t.rows, t.columns, t.stride, CT_F32};
}

static inline void clear(tile t) { span_zero(line(t, 0), t.rows * t.stride); }

typedef enum form { SET = 0, ADD = 1, TRANSPOSE_A = 2 } form;

static inline void multiply(const simd_ops *simd, tile out, tile a, tile b, unsigned how) {
    simd->multiply(&(tile_product){.out = out.data,
                                   .a = a.data,
                                   .b = b.data,
                                   .rows = out.rows,
                                   .columns = out.columns,
                                   .depth = b.rows,
                                   .out_stride = out.stride,
                                   .a_row_step = how & TRANSPOSE_A ? 1 : a.stride,
                                   .a_depth_step = how & TRANSPOSE_A ? a.stride : 1,
                                   .b_stride = b.stride,
                                   .add = how & ADD});
}

/* Row i of `to` = factors[i] * that of `from`; with no factors, a copy. */
static inline void scale_rows(const simd_ops *simd, ct_matrix to, ct_matrix from,
                              const float *factors) {
    for (int64_t i = 0; i < to.rows; i++)
        simd->combine(span_at(to, i, 0), span_at(from, i, 0), factors ? factors[i] : 1, NO_SPAN,
                      to.columns);
}

static inline tile some_rows(tile t, int64_t first, int64_t count) {
    return (tile){row_of(t, first), count, t.columns, t.stride};
}

/* The next two leave out most of the work on a square's upper triangle, by bands of rows. */
enum { BAND = WIDEST_LANES };

/* out = a b, on the diagonal and below. The rest of `out` is undefined. */
static inline void multiply_into_triangle(const simd_ops *simd, tile out, tile a, tile b) {
    for (int64_t first = 0; first < out.rows; first += BAND) {
        int64_t count = ct_min(BAND, out.rows - first);
        tile band = some_rows(out, first, count);
        band.columns = first + count;
        multiply(simd, band, some_rows(a, first, count), b, SET);
    }
}

/* out += a b, where `a` has zeros above its diagonal. */
static inline void add_triangle_times(const simd_ops *simd, tile out, tile a, tile b,
                                      unsigned how) {
    for (int64_t first = 0; first < out.rows; first += BAND) {
        int64_t count = ct_min(BAND, out.rows - first), below = out.rows - first;
        tile from_diagonal = {row_of(a, first) + first, below, count, a.stride};
        if (how & TRANSPOSE_A)
            multiply(simd, some_rows(out, first, count), from_diagonal, some_rows(b, first, below),
                     ADD | TRANSPOSE_A);
        else
            multiply(simd, some_rows(out, first, count), some_rows(a, first, count),
                     some_rows(b, 0, first + count), ADD);
    }
}

/* ---- One value head of one run ---- */

typedef struct scan {
    const simd_ops *simd;
    const delta_job *job;
    int64_t head;
    ct_range run;
    tile state;
    float *scratch; /* what is still free */
} scan;

/* A chunk's tiles go in the scan's scratch, so each chunk has a copy of the scan. */
typedef struct chunk {
    scan scan;
    ct_range rows;
    float beta[CHUNK], log_decay[CHUNK], since[CHUNK], until[CHUNK];
    float decay_slope[CHUNK]; /* of log_decay along a */
    tile q, k, k_transposed, k_since;
    tile decays, pulls; /* pulls = -beta overlaps */
    tile updates;       /* U */
} chunk;

static inline tile chunk_tile(chunk *c, int64_t columns) {
    return new_tile(&c->scan.scratch, c->rows.count, columns);
}

static inline tile scaled(chunk *c, ct_matrix from, const float *factors) {
    tile made = new_tile(&c->scan.scratch, from.rows, from.columns);
    scale_rows(c->scan.simd, as_matrix(made), from, factors);
    return made;
}

static inline tile transposed(chunk *c, tile from) {
    enum { STRIP = 8 }; /* so that the rows being read stay in the nearest cache */
    tile made = new_tile(&c->scan.scratch, from.columns, from.rows);
    for (int64_t first = 0; first < from.rows; first += STRIP)
        for (int64_t column = 0; column < from.columns; column++)
            for (int64_t row = first; row < ct_min(first + STRIP, from.rows); row++)
                row_of(made, column)[row] = row_of(from, row)[column];
    return made;
}

static inline tile product(chunk *c, tile a, tile b) {
    tile made = chunk_tile(c, b.columns);
    multiply(c->scan.simd, made, a, b, SET);
    return made;
}

static inline tile lower_product(chunk *c, tile a, tile b) {
    tile made = chunk_tile(c, b.columns);
    multiply_into_triangle(c->scan.simd, made, a, b);
    return made;
}

/* The chunk's rows, and this head's columns, of a matrix that is shaped like v. */
static inline ct_matrix own_values(const chunk *c, ct_matrix all) {
    int64_t size = c->scan.job->shape.value_size;
    return ct_matrix_columns(ct_matrix_rows(all, c->rows.first, c->rows.count), c->scan.head * size,
                             size);
}

/* The same for one input, in a matrix of all the channels. */
static inline ct_matrix own_channels(const chunk *c, const float *all, ct_delta_input input) {
    const delta_job *job = c->scan.job;
    ct_delta_shape shape = job->shape;
    ct_matrix part =
        ct_matrix_of(all + job->first_channel[input], job->rows, job->channels, CT_F32);
    if (input == CT_DELTA_V)
        return own_values(c, part);
    int64_t key_head = c->scan.head / (shape.value_heads / shape.key_heads);
    return ct_matrix_columns(ct_matrix_rows(part, c->rows.first, c->rows.count),
                             key_head * shape.key_size, shape.key_size);
}

/* D * x K^T, on the diagonal and below. */
static inline tile decayed_products(chunk *c, tile x) {
    tile plain = lower_product(c, x, c->k_transposed), made = chunk_tile(c, c->rows.count);
    clear(made);
    for (int64_t i = 0; i < made.rows; i++)
        c->scan.simd->add_product(row_of(made, i), line(plain, i), line(c->decays, i), i + 1);
    return made;
}

static inline void decay_whole(const chunk *c, tile state) {
    for (int64_t i = 0; i < state.rows; i++)
        c->scan.simd->combine(line(state, i), line(state, i), c->since[c->rows.count - 1], NO_SPAN,
                              state.columns);
}

/* The scan of the first value head of key head `index`, counted over all runs. */
static inline scan start_scan(cpu_worker *worker, const delta_job *job, int64_t index) {
    ct_delta_shape shape = job->shape;
    scan s = {.simd = worker->simd,
              .job = job,
              .head = index % shape.key_heads * (shape.value_heads / shape.key_heads),
              .run = job->args->runs[index / shape.key_heads],
              .scratch = worker->scratch};
    s.state = new_tile(&s.scratch, shape.key_size, shape.value_size);
    return s;
}

/* This head's, in an array of states. */
static inline ct_matrix stored_state(const scan *s, const float *all, int64_t index) {
    int64_t place = index * s->job->shape.value_heads + s->head;
    return ct_matrix_of(all + place * s->state.rows * s->state.columns, s->state.rows,
                        s->state.columns, CT_F32);
}

/* Sets up the chunk that starts `offset` rows into the run, all but its U. */
void chunk_load(chunk *c, const scan *s, int64_t offset);
void chunk_solve(chunk *c); /* finds U, from the scan's state */
void chunk_advance_state(chunk *c);

#endif
