/* The embedding's lookup, and its gradient. */
#include "cpu.h"

#include <stdlib.h>

/* The table's row for row `row` of x, or -1. */
static int64_t table_row(const ct_embed_args *args, int64_t row) {
    int64_t entry = args->tokens[row] - args->first_token;
    return args->tokens[row] >= 0 && entry >= 0 && entry < args->table.rows ? entry : -1;
}

static void look_up(cpu_worker *worker, const void *job, int64_t row) {
    const ct_embed_args *args = job;
    int64_t entry = table_row(args, row), width = args->x.columns;
    span x = span_at(args->x, row, 0);
    if (entry >= 0)
        worker->simd->combine(x, span_at(args->table, entry, 0), args->scale, NO_SPAN, width);
    else
        span_zero(x, width);
}

ct_status cpu_embed(void *self, void *stream, const ct_embed_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    cpu_for(self, args->x.rows, args->x.rows * args->x.columns, look_up, args);
    return CT_OK;
}

typedef struct token_use {
    int64_t entry, row;
} token_use;

typedef struct gradient_job {
    const ct_embed_args *args;
    token_use *uses; /* sorted */
    int64_t count;
} gradient_job;

int64_t cpu_embed_workspace(int64_t rows) { return rows * (int64_t)sizeof(token_use); }

static int by_entry_then_row(const void *left, const void *right) {
    const token_use *a = left, *b = right;
    int64_t difference = a->entry != b->entry ? a->entry - b->entry : a->row - b->row;
    return (difference > 0) - (difference < 0);
}

/* A token's first use sums all of them, in order and in fp32, so a BF16 gradient rounds once. */
static void gather_uses(cpu_worker *worker, const void *argument, int64_t first) {
    const gradient_job *job = argument;
    const ct_embed_args *args = job->args;
    int64_t entry = job->uses[first].entry;
    if (first > 0 && job->uses[first - 1].entry == entry)
        return;
    span sum = span_floats(worker->scratch);
    for (int64_t column = 0; column < args->x.columns; column += SCRATCH_FLOATS) {
        int64_t count = ct_min(SCRATCH_FLOATS, args->x.columns - column);
        for (int64_t use = first; use < job->count && job->uses[use].entry == entry; use++)
            worker->simd->combine(sum, span_at(args->x, job->uses[use].row, column), 1,
                                  use == first ? NO_SPAN : sum, count);
        span gradient = span_at(args->table, entry, column);
        worker->simd->combine(gradient, sum, args->scale, gradient, count);
    }
}

ct_status cpu_embed_backward(void *self, void *stream, const ct_embed_args *args) {
    (void)stream;
    cpu_device *device = self;
    CT_TRY(cpu_status(device));
    CT_TRY(cpu_reserve(device, cpu_embed_workspace(args->x.rows)));
    gradient_job job = {args, device->workspace, 0};
    for (int64_t row = 0; row < args->x.rows; row++)
        if (table_row(args, row) >= 0 && args->tokens[row] != args->frozen_token)
            job.uses[job.count++] = (token_use){table_row(args, row), row};
    qsort(job.uses, (size_t)job.count, sizeof(token_use), by_entry_then_row);
    cpu_for(device, job.count, job.count * args->x.columns, gather_uses, &job);
    return CT_OK;
}
