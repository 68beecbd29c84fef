/* The recurrence's backward pass, in delta_chunk.h's terms. It goes forward once, to find each
 * chunk's U and the state before it, and then back through the chunks with the state's gradient. */
#include "delta_chunk.h"

typedef struct gradients {
    tile state; /* of the state after the chunk, and then of the one before it */
    tile out, q, k;
    tile given;  /* of beta E */
    tile errors; /* which is also v's */
    float b[CHUNK], log_decay[CHUNK];
} gradients;

static float dot_rows(const chunk *c, tile a, tile b, int64_t row) {
    return c->scan.simd->dot(line(a, row), line(b, row), a.columns);
}

/* Solves x = given + pulls^T x in place, from the last row back. */
static void substitute_back(const chunk *c, tile x) {
    const simd_ops *simd = c->scan.simd;
    for (int64_t first = (x.rows - 1) / TILE_ROWS * TILE_ROWS; first >= 0; first -= TILE_ROWS) {
        int64_t end = ct_min(first + TILE_ROWS, x.rows);
        tile below = some_rows(c->pulls, end, x.rows - end);
        below.data += first;
        multiply(simd, some_rows(x, first, end - first), below, some_rows(x, end, x.rows - end),
                 ADD | TRANSPOSE_A);
        for (int64_t j = end - 2; j >= first; j--)
            for (int64_t i = j + 1; i < end; i++)
                simd->combine(line(x, j), line(x, i), row_of(c->pulls, i)[j], line(x, j),
                              x.columns);
    }
}

/* A row of U is proportional to its beta, whose slope along b is beta (1 - beta). */
static void through_updates(chunk *c, tile scores, gradients *d) {
    d->given = product(c, scaled(c, as_matrix(c->k), c->until), d->state);
    add_triangle_times(c->scan.simd, d->given, scores, d->out, ADD | TRANSPOSE_A);
    substitute_back(c, d->given);
    d->errors = scaled(c, as_matrix(d->given), c->beta);
    for (int64_t i = 0; i < c->rows.count; i++)
        d->b[i] = (1 - c->beta[i]) * dot_rows(c, d->given, c->updates, i);
}

/* The terms that have the state before the chunk or after it. Row i's decay is a factor of `since`
 * from i on, and of `until` before i. */
static void through_states(chunk *c, gradients *d) {
    const simd_ops *simd = c->scan.simd;
    tile state = c->scan.state, state_transposed = transposed(c, state);
    int64_t last = c->rows.count - 1;
    d->q = product(c, scaled(c, as_matrix(d->out), c->since), state_transposed);
    d->k = product(c, scaled(c, as_matrix(c->updates), c->until), transposed(c, d->state));
    tile recalled = product(c, d->errors, state_transposed);
    float sum = 0;
    for (int64_t i = 0; i <= last; i++) {
        d->log_decay[i] = sum;
        sum += dot_rows(c, d->k, c->k, i);
    }
    sum = 0;
    for (int64_t row = 0; row < state.rows; row++)
        sum += c->since[last] * dot_rows(c, state, d->state, row);
    for (int64_t i = last; i >= 0; i--) {
        sum += dot_rows(c, d->q, c->q, i) - dot_rows(c, recalled, c->k_since, i);
        d->log_decay[i] += sum;
        simd->combine(line(d->k, i), line(recalled, i), -c->since[i], line(d->k, i), d->k.columns);
    }
}

/* The terms within the chunk. Row m's decay is a factor of each D[i, j] with j < m <= i. */
static void through_pairs(chunk *c, tile scores, gradients *d) {
    const simd_ops *simd = c->scan.simd;
    tile updates_transposed = transposed(c, c->updates);
    tile d_scores = lower_product(c, d->out, updates_transposed);
    tile d_pulls = lower_product(c, d->given, updates_transposed);
    tile d_qk = chunk_tile(c, c->rows.count), d_kk = chunk_tile(c, c->rows.count);
    float from_below[CHUNK] = {0};
    clear(d_qk);
    clear(d_kk);
    for (int64_t i = c->rows.count - 1; i >= 0; i--) {
        simd->add_product(from_below, line(d_scores, i), line(scores, i), i);
        simd->add_product(from_below, line(d_pulls, i), line(c->pulls, i), i);
        simd->add_product(row_of(d_qk, i), line(d_scores, i), line(c->decays, i), i + 1);
        for (int64_t j = 0; j < i; j++) {
            d->log_decay[i] += from_below[j];
            row_of(d_kk, i)[j] = row_of(d_kk, j)[i] =
                -c->beta[i] * row_of(d_pulls, i)[j] * row_of(c->decays, i)[j];
        }
    }
    add_triangle_times(simd, d->q, d_qk, c->k, ADD);
    add_triangle_times(simd, d->k, d_qk, c->q, ADD | TRANSPOSE_A);
    multiply(simd, d->k, d_kk, c->k, ADD);
}

static void retreat_state(chunk *c, const gradients *d) {
    const simd_ops *simd = c->scan.simd;
    float negated[CHUNK] = {0};
    for (int64_t i = 0; i < c->rows.count; i++)
        negated[i] = -c->since[i];
    decay_whole(c, d->state);
    multiply(simd, d->state, scaled(c, as_matrix(c->q), c->since), d->out, ADD | TRANSPOSE_A);
    multiply(simd, d->state, scaled(c, as_matrix(c->k), negated), d->errors, ADD | TRANSPOSE_A);
}

/* The value heads that share a key head add up its gradients. */
static void store(const chunk *c, const gradients *d) {
    const delta_job *job = c->scan.job;
    const ct_matrix *d_inputs = job->args->gradients.inputs;
    int64_t head = c->scan.head, heads = job->shape.value_heads;
    bool adds = head % (heads / job->shape.key_heads) > 0;
    const tile found[] = {d->q, d->k, d->errors};
    for (int64_t i = 0, row = c->rows.first; i < c->rows.count; i++, row++) {
        for (int input = 0; input < CT_DELTA_CONVOLVED; input++) {
            span to = span_at(own_channels(c, job->d_prepared, input), i, 0);
            c->scan.simd->combine(to, line(found[input], i), 1,
                                  adds && input != CT_DELTA_V ? to : NO_SPAN, found[input].columns);
        }
        float d_a = d->log_decay[i] * c->decay_slope[i];
        span_set_first(span_at(d_inputs[CT_DELTA_B], row, head), d->b[i]);
        span_set_first(span_at(d_inputs[CT_DELTA_A], row, head), d_a);
        job->d_decays[2 * row * heads + head] = d->log_decay[i] * c->log_decay[i];
        job->d_decays[(2 * row + 1) * heads + head] = d_a;
    }
}

/* Only chunks after a run's first have one. They start at least CHUNK rows apart, in any runs. */
static ct_matrix state_before(const scan *s, int64_t offset) {
    return stored_state(s, s->job->states, (s->run.first + offset) / CHUNK);
}

/* U waits where v's gradient will go. */
static ct_matrix kept_updates(const chunk *c) {
    return own_channels(c, c->scan.job->d_prepared, CT_DELTA_V);
}

static void go_forward(const scan *s) {
    clear(s->state);
    for (int64_t offset = 0; offset < s->run.count; offset += CHUNK) {
        chunk c;
        chunk_load(&c, s, offset);
        chunk_solve(&c);
        scale_rows(s->simd, kept_updates(&c), as_matrix(c.updates), NULL);
        if (offset + CHUNK >= s->run.count)
            break;
        chunk_advance_state(&c);
        scale_rows(s->simd, state_before(s, offset + CHUNK), as_matrix(s->state), NULL);
    }
}

static void go_back(const scan *s, tile d_state) {
    clear(d_state);
    for (int64_t offset = ct_round_up(s->run.count, CHUNK) - CHUNK; offset >= 0; offset -= CHUNK) {
        if (offset)
            scale_rows(s->simd, as_matrix(s->state), state_before(s, offset), NULL);
        else
            clear(s->state);
        chunk c;
        chunk_load(&c, s, offset);
        c.updates = scaled(&c, kept_updates(&c), NULL);
        tile scores = decayed_products(&c, c.q);
        gradients d = {d_state, scaled(&c, own_values(&c, s->job->args->d_out), NULL)};
        through_updates(&c, scores, &d);
        through_states(&c, &d);
        through_pairs(&c, scores, &d);
        store(&c, &d);
        if (offset)
            retreat_state(&c, &d);
    }
}

void delta_scan_backward(cpu_worker *worker, const void *argument, int64_t index) {
    const delta_job *job = argument;
    scan s = start_scan(worker, job, index);
    tile d_state = new_tile(&s.scratch, s.state.rows, s.state.columns);
    for (int32_t i = 0; i < job->shape.value_heads / job->shape.key_heads; i++, s.head++) {
        go_forward(&s);
        go_back(&s, d_state);
    }
}
