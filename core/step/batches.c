#include "core/step/batches.h"

#include <stdlib.h>
#include <string.h>

enum {
    TOKENS,
    TARGETS,
    POSITIONS,
    /* A ct_scored_rows, for data that does not score every position. */
    SCORED_ROWS,
    SCORED_TARGETS,
    SCORED_PLACES,
    /* The rest of one, for an objective that judges samples. The last two are floats. */
    JUDGED,
    LOSSES,
    WEIGHTS,
    ALL_COLUMNS
};

struct ct_batches {
    const ct_layout *layout;
    void *device, *host; /* int32 [micro-batch, column, token_rows] */
    int64_t bytes;
    int columns;
    ct_batch *batches;
    ct_scored_rows *scored; /* for each */
    int32_t count, selected;
    ct_stream *inputs; /* for the copy to a device with memory of its own */
    ct_span *spans;    /* where `map_tokens` works */
};

ct_batches *ct_batches_reserve(ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    ct_batches *all = ct_allocate(1, sizeof *all);
    all->layout = layout;
    all->columns = ct_spec_has_unscored(layout->spec) ? JUDGED : SCORED_ROWS;
    if (layout->spec->objective.judge)
        all->columns = ALL_COLUMNS;
    all->bytes =
        (int64_t)plan->micro_batches * all->columns * plan->token_rows * (int64_t)sizeof(int32_t);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, all->bytes, &all->device);
    return all;
}

ct_status ct_batches_start(ct_batches *batches) {
    const ct_plan *plan = &batches->layout->plan;
    batches->batches = ct_allocate(plan->micro_batches, sizeof *batches->batches);
    batches->scored = ct_allocate(plan->micro_batches, sizeof *batches->scored);
    batches->spans =
        ct_allocate(2 * ct_max(plan->token_rows, batches->layout->batch_tokens), sizeof(ct_span));
    if (!ct_device_describe(plan->device)->host_memory)
        CT_TRY(ct_stream_create(plan->device, "inputs", &batches->inputs));
    return ct_device_allocate(plan->device, batches->bytes, true, &batches->host);
}

static void clear(ct_batches *all) {
    for (int32_t m = 0; m < all->count; m++) {
        free(all->batches[m].spans);
        free((void *)all->batches[m].segments);
    }
    all->count = 0;
}

void ct_batches_close(ct_batches *batches) {
    if (!batches)
        return;
    clear(batches);
    ct_device_release(batches->layout->plan.device, batches->host, true);
    free(batches->batches);
    free(batches->scored);
    free(batches->spans);
    free(batches);
}

/* Lets the wrappers choose this rank's spans, and keeps those that are not empty. */
static ct_status map(ct_batches *all, const ct_packed *packed, ct_batch *batch) {
    const ct_plan *plan = &all->layout->plan;
    ct_batch mapped = {sizeof mapped, packed->documents, packed->document_count, all->spans,
                       packed->document_count};
    for (int32_t d = 0; d < packed->document_count; d++)
        mapped.spans[d] = (ct_span){d, 0, packed->documents[d]};
    CT_TRY(ct_chain_map_tokens(&all->layout->chain, &mapped));

    ct_span *spans = ct_allocate(mapped.span_count, sizeof *spans);
    ct_segment *segments = ct_allocate(mapped.span_count, sizeof *segments);
    int32_t count = 0, row = 0;
    for (int32_t i = 0; i < mapped.span_count; i++) {
        ct_span span = mapped.spans[i];
        if (!span.count)
            continue;
        spans[count] = span;
        segments[count++] =
            (ct_segment){row, span.count, span.position, row, span.count, span.position};
        row += span.count;
    }
    int64_t rows = ct_round_up(ct_max(1, ct_max(row, mapped.token_rows)), plan->row_multiple);
    *batch = (ct_batch){.size = sizeof *batch,
                        .documents = packed->documents,
                        .document_count = packed->document_count,
                        .spans = spans,
                        .span_count = count,
                        .token_rows = rows,
                        .residual_rows = rows / plan->residual_parts,
                        .segments = segments,
                        .segment_count = count};
    all->count++;
    if (rows > plan->token_rows)
        return ct_fail(CT_FAILED, "a strategy gave this rank %lld rows, and planned for %lld",
                       (long long)rows, (long long)plan->token_rows);
    return CT_OK;
}

static void write_rows(const ct_packed *packed, const ct_batch *batch, int32_t *const *columns) {
    CT_SCOPED int64_t *starts = ct_allocate(packed->document_count + 1, sizeof *starts);
    for (int32_t d = 0; d < packed->document_count; d++)
        starts[d + 1] = starts[d] + packed->documents[d];
    int64_t row = 0;
    for (int32_t i = 0; i < batch->span_count; i++) {
        ct_span span = batch->spans[i];
        for (int32_t position = span.position; position < span.position + span.count; position++) {
            columns[TOKENS][row] = packed->inputs[starts[span.document] + position];
            columns[TARGETS][row] = packed->targets[starts[span.document] + position];
            columns[POSITIONS][row++] = position;
        }
    }
    for (; row < batch->token_rows; row++) {
        columns[TOKENS][row] = columns[TARGETS][row] = CT_NO_TARGET;
        columns[POSITIONS][row] = 0;
    }
}

/* Returns how many rows the list has, with those that pad it to `multiple`. */
static int64_t list_scored_rows(int64_t rows, int64_t multiple, int32_t *const *columns) {
    int32_t count = 0;
    for (int32_t row = 0; row < rows; row++) {
        int32_t target = columns[TARGETS][row];
        columns[SCORED_ROWS][row] = columns[SCORED_TARGETS][row] = CT_NO_TARGET;
        columns[SCORED_PLACES][row] = target < 0 ? CT_NO_TARGET : count;
        if (target < 0)
            continue;
        columns[SCORED_ROWS][count] = row;
        columns[SCORED_TARGETS][count++] = target;
    }
    return ct_round_up(count, multiple);
}

static void list_judged_rows(const ct_packed *packed, const ct_batch *batch,
                             int32_t *const *columns) {
    int64_t row = 0, count = 0;
    for (const ct_span *span = batch->spans; span < batch->spans + batch->span_count; span++)
        for (int32_t i = 0; i < span->count; i++, row++)
            if (columns[TARGETS][row] >= 0)
                columns[JUDGED][count++] = packed->judged[span->document];
    while (count < batch->token_rows)
        columns[JUDGED][count++] = -1;
}

/* Fills micro-batch m's columns, which start at element `first`. */
static void write_columns(ct_batches *all, int32_t m, const ct_packed *packed, int64_t first) {
    ct_batch *batch = &all->batches[m];
    int32_t *host[ALL_COLUMNS], *device[ALL_COLUMNS];
    for (int c = 0; c < ALL_COLUMNS; c++) {
        /* Columns that are not kept are never used. */
        int64_t start = first + ct_min(c, all->columns) * batch->token_rows;
        host[c] = (int32_t *)all->host + start;
        device[c] = (int32_t *)all->device + start;
    }
    batch->tokens = device[TOKENS];
    batch->targets = device[TARGETS];
    batch->positions = device[POSITIONS];
    write_rows(packed, batch, host);
    all->scored[m] = (ct_scored_rows){.batch = batch,
                                      .count = batch->token_rows,
                                      .rows = device[SCORED_ROWS],
                                      .targets = device[SCORED_TARGETS],
                                      .places = device[SCORED_PLACES]};
    ct_scored_rows *scored = &all->scored[m];
    if (all->columns > SCORED_ROWS)
        scored->count = list_scored_rows(batch->token_rows, all->layout->plan.row_multiple, host);
    if (all->columns <= JUDGED)
        return;
    list_judged_rows(packed, batch, host);
    scored->judged = host[JUDGED];
    scored->losses = (float *)device[LOSSES];
    scored->weights = (float *)device[WEIGHTS];
    scored->on_host = (float *)host[WEIGHTS];
}

ct_status ct_batches_fill(ct_batches *batches, const ct_step_data *data, int32_t count) {
    static const ct_packed empty;
    const ct_plan *plan = &batches->layout->plan;
    int64_t used = 0;
    clear(batches);
    for (int32_t m = 0; m < count; m++) {
        const ct_packed *packed = m < data->micro_batch_count ? &data->micro_batches[m] : &empty;
        ct_batch *batch = &batches->batches[m];
        CT_TRY(map(batches, packed, batch));
        write_columns(batches, m, packed, used);
        used += batches->columns * batch->token_rows;
    }
    /* The host has waited for the last step's totals, so nothing reads the old tokens any more, and
     * the copy can run beside that step's optimizer. */
    CT_TRY(ct_copy(batches->inputs ? batches->inputs : plan->stream, batches->device, batches->host,
                   used * (int64_t)sizeof(int32_t)));
    return batches->inputs ? ct_stream_follow(plan->stream, batches->inputs) : CT_OK;
}

const ct_batch *ct_batches_get(const ct_batches *batches, int32_t index) {
    return &batches->batches[index];
}

void ct_batches_select(ct_batches *batches, int32_t index) { batches->selected = index; }

const ct_scored_rows *ct_batches_scored(const ct_batches *batches) {
    return batches->selected < batches->count ? &batches->scored[batches->selected] : NULL;
}
