/* The recurrence's forward pass, in delta_chunk.h's terms. */
#include "delta_chunk.h"

#include <math.h>

/* A decay below this counts as 0, which keeps subnormal numbers out of the products. */
static const float NEGLIGIBLE = 1e-15F;

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
static float unless_negligible(float decay) { return decay < NEGLIGIBLE ? 0 : decay; }

static void find_decays(chunk *c) {
    const ct_delta_operands *given = &c->scan.job->args->operands;
    int64_t head = c->scan.head, count = c->rows.count;
    float rate = expf(span_first(span_at(given->a_log, 0, head)));
    float bias = span_first(span_at(given->dt_bias, 0, head));
    c->decays = chunk_tile(c, count);
    clear(c->decays);
    for (int64_t i = 0; i < count; i++) {
        float a = span_first(span_at(given->inputs[CT_DELTA_A], c->rows.first + i, head)) + bias;
        c->beta[i] =
            sigmoid(span_first(span_at(given->inputs[CT_DELTA_B], c->rows.first + i, head)));
        c->log_decay[i] = -rate * (fmaxf(a, 0) + log1pf(expf(-fabsf(a))));
        c->decay_slope[i] = -rate * sigmoid(a);
        float step = unless_negligible(expf(c->log_decay[i])), *decays = row_of(c->decays, i);
        for (int64_t j = 0; j < i; j++)
            decays[j] = unless_negligible(step * row_of(c->decays, i - 1)[j]);
        decays[i] = 1;
        c->since[i] = unless_negligible(i ? step * c->since[i - 1] : step);
    }
    memcpy(c->until, row_of(c->decays, count - 1), (size_t)count * sizeof(float));
}

/* Solves x = given + pulls x in place, from the first row on. */
static void substitute(const chunk *c, tile x) {
    const simd_ops *simd = c->scan.simd;
    for (int64_t first = 0; first < x.rows; first += TILE_ROWS) {
        int64_t count = ct_min(TILE_ROWS, x.rows - first);
        multiply(simd, some_rows(x, first, count), some_rows(c->pulls, first, count),
                 some_rows(x, 0, first), ADD);
        for (int64_t i = first + 1; i < first + count; i++)
            for (int64_t j = first; j < i; j++)
                simd->combine(line(x, i), line(x, j), row_of(c->pulls, i)[j], line(x, i),
                              x.columns);
    }
}

void chunk_load(chunk *c, const scan *s, int64_t offset) {
    const float *prepared = s->job->prepared;
    *c = (chunk){*s, {s->run.first + offset, ct_min(CHUNK, s->run.count - offset)}};
    find_decays(c);
    c->q = scaled(c, own_channels(c, prepared, CT_DELTA_Q), NULL);
    c->k = scaled(c, own_channels(c, prepared, CT_DELTA_K), NULL);
    c->k_transposed = transposed(c, c->k);
    c->k_since = scaled(c, as_matrix(c->k), c->since);
    c->pulls = decayed_products(c, c->k);
    for (int64_t i = 0; i < c->rows.count; i++)
        s->simd->combine(line(c->pulls, i), line(c->pulls, i), -c->beta[i], NO_SPAN,
                         c->pulls.stride);
}

void chunk_solve(chunk *c) {
    const simd_ops *simd = c->scan.simd;
    ct_matrix v = own_channels(c, c->scan.job->prepared, CT_DELTA_V);
    c->updates = product(c, c->k_since, c->scan.state);
    for (int64_t i = 0; i < c->rows.count; i++) {
        span u = line(c->updates, i);
        simd->combine(u, u, -1, span_at(v, i, 0), v.columns);
        simd->combine(u, u, c->beta[i], NO_SPAN, v.columns);
    }
    substitute(c, c->updates);
}

void chunk_advance_state(chunk *c) {
    decay_whole(c, c->scan.state);
    multiply(c->scan.simd, c->scan.state, scaled(c, as_matrix(c->k), c->until), c->updates,
             ADD | TRANSPOSE_A);
}

static void scan_head(const scan *s) {
    const ct_delta_args *args = s->job->args;
    clear(s->state);
    if (args->state)
        scale_rows(s->simd, as_matrix(s->state), stored_state(s, args->state, 0), NULL);
    for (int64_t offset = 0; offset < s->run.count; offset += CHUNK) {
        chunk c;
        chunk_load(&c, s, offset);
        chunk_solve(&c);
        tile out = product(&c, scaled(&c, as_matrix(c.q), c.since), s->state);
        add_triangle_times(s->simd, out, decayed_products(&c, c.q), c.updates, ADD);
        scale_rows(s->simd, own_values(&c, args->out), as_matrix(out), NULL);
        if (args->state || offset + CHUNK < s->run.count)
            chunk_advance_state(&c);
    }
    if (args->state)
        scale_rows(s->simd, stored_state(s, args->state, 0), as_matrix(s->state), NULL);
}

void delta_scan(cpu_worker *worker, const void *argument, int64_t index) {
    const delta_job *job = argument;
    scan s = start_scan(worker, job, index);
    for (int32_t i = 0; i < job->shape.value_heads / job->shape.key_heads; i++, s.head++)
        scan_head(&s);
}
