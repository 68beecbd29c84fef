#include "fused_shape.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_DENSE = 4096, /* segments in one run */
    /* A ragged plan has 8, 16, 32, 64 or 128 places. Each costs seconds to make, but once, and a
     * job's batches seldom need more than two or three; an empty place costs time in every run. */
    FEWEST_RAGGED = 8,
    MOST_PADDED_ROWS = 8192, /* enough to fill a card */
};

/* A deterministic run takes as many segments and heads as fit the first limit, and one group of
 * heads may reach the second. */
#define SCORES_BYTES ((int64_t)1 << 30)
#define MOST_SCORES_BYTES ((int64_t)4 << 30)

static int64_t largest_divisor(int64_t number, int64_t most) {
    int64_t divisor = ct_max(1, ct_min(number, most));
    while (number % divisor)
        divisor--;
    return divisor;
}

static int64_t doubled_to(int64_t start, int64_t least) {
    while (start < least)
        start *= 2;
    return start;
}

int64_t place_length(int64_t longest, int64_t sequence) {
    int64_t length = doubled_to(TILE, longest), enough = ct_round_up(sequence, TILE);
    return longest <= enough ? ct_min(length, enough) : length;
}

/* Each length has one count for each power of two of rows, and so few plans. Only a call's last run
 * has empty places, and runs of about half its rows keep those few. */
int64_t padded_count(int64_t length, int64_t rows) {
    return ct_max(1, ct_min(doubled_to(1, rows) / 2, MOST_PADDED_ROWS) / length);
}

int64_t scores_bytes(const attention_shape *shape) {
    int64_t length = ct_round_up(shape->length, TILE);
    return 2 * shape->count * shape->heads * length * length;
}

bool cap_scores(attention_shape *shape) {
    int64_t group = shape->heads / shape->kv_heads;
    int64_t group_bytes = scores_bytes(shape) / shape->count / shape->kv_heads;
    int64_t groups = SCORES_BYTES / group_bytes;
    shape->count = ct_max(1, ct_min(shape->count, groups / shape->kv_heads));
    shape->kv_heads = largest_divisor(shape->kv_heads, groups);
    shape->heads = group * shape->kv_heads;
    return group_bytes <= MOST_SCORES_BYTES;
}

/* What is staged is contiguous. */
static void set_strides(attention_shape *shape, const ct_attention_args *args) {
    int64_t *strides = shape->strides;
    int64_t queries = shape->heads * shape->head_size, keys = shape->kv_heads * shape->head_size;
    bool padded = shape->layout == PADDED;
    strides[RAGGED_Q] = padded ? queries : args->q.stride;
    strides[RAGGED_K] = padded ? keys : args->k.stride;
    strides[RAGGED_V] = padded ? keys : args->v.stride;
    strides[RAGGED_STATISTICS] = shape->heads;
    if (!shape->backward) {
        strides[RAGGED_OUT] = shape->staged ? queries : args->out.stride;
        return;
    }
    strides[RAGGED_OUT] = padded ? queries : args->out.stride;
    strides[RAGGED_D_OUT] = padded ? queries : args->d_out.stride;
    strides[RAGGED_D_Q] = shape->staged ? queries : args->d_q.stride;
    strides[RAGGED_D_KV] = shape->staged ? keys : args->d_k.stride;
}

/* Of a padded segment. */
static int32_t rows_needed(const ct_segment *segment) {
    return (int32_t)ct_max(segment->query_position + segment->query_count, segment->key_count);
}

/* Sets the count and the length for a run that starts with the segment `first`. */
static void set_places(attention_shape *shape, const fused_request *request,
                       const ct_segment *first) {
    const attention_job *job = request->job;
    int64_t segments = job->args.segment_count, rows = job->args.q.rows;
    if (shape->layout == DENSE) {
        shape->count = ct_min(segments, MOST_DENSE);
        shape->length = first->query_count;
    } else if (shape->layout == RAGGED) {
        int64_t longest = ct_max(job->longest_query, job->longest_key);
        shape->count = doubled_to(FEWEST_RAGGED, ct_min(segments, MOST_RAGGED));
        shape->length =
            place_length(ct_max(longest, ct_min(request->sequence, rows)), request->sequence);
    } else {
        shape->length = place_length(rows_needed(first), request->sequence);
        shape->count = padded_count(shape->length, rows);
    }
    shape->query_spacing = shape->key_spacing = shape->length;
}

static bool choose_shape(const fused_request *request, const fused_form *form,
                         const ct_segment *first, attention_shape *shape) {
    const ct_attention_args *args = &request->job->args;
    *shape = (attention_shape){
        .heads = request->job->heads,
        .kv_heads = request->job->kv_heads,
        .head_size = form->head_size,
        .layout = form->layout,
        .backward = form->backward,
        .causal = form->mask != UNMASKED,
        .windowed = form->windowed,
        .deterministic = form->deterministic,
        /* A ragged graph may write between its segments, where other jobs' rows lie. */
        .staged = form->accumulates || form->layout != DENSE ||
                  (form->backward && args->d_k.stride != args->d_v.stride),
    };
    set_places(shape, request, first);
    if (shape->deterministic && !cap_scores(shape))
        return false;
    if (shape->layout == DENSE && args->segment_count > 1) {
        shape->count = largest_divisor(args->segment_count, shape->count);
        shape->query_spacing = args->segments[1].query_row - args->segments[0].query_row;
        shape->key_spacing = args->segments[1].key_row - args->segments[0].key_row;
    }
    set_strides(shape, args);
    return true;
}

static int longest_first(const void *a, const void *b) {
    const ct_segment *one = a, *other = b;
    int longer = rows_needed(other) - rows_needed(one);
    return longer ? longer : one->query_row - other->query_row;
}

/* A run's length suits its first segment, and the next longest fill its other places. */
static void sort_for_padding(ct_segment *segments, int32_t count, int32_t window) {
    for (ct_segment *one = segments; one < segments + count; one++) {
        one->query_position = lead_of(one, window);
        one->key_position = 0;
    }
    qsort(segments, (size_t)count, sizeof *segments, longest_first);
}

fused_schedule schedule_runs(const fused_request *request, const fused_form *form) {
    const ct_attention_args *args = &request->job->args;
    fused_schedule schedule = {.segments = ct_allocate(args->segment_count, sizeof(ct_segment))};
    memcpy(schedule.segments, args->segments, (size_t)args->segment_count * sizeof(ct_segment));
    if (form->layout == PADDED)
        sort_for_padding(schedule.segments, args->segment_count, args->window);
    for (int32_t first = 0; first < args->segment_count;) {
        fused_run run = {.first = first};
        if (!choose_shape(request, form, &schedule.segments[first], &run.shape)) {
            schedule.run_count = 0;
            break;
        }
        run.count = (int32_t)ct_min(run.shape.count, args->segment_count - first);
        CT_APPEND(schedule.runs, schedule.run_count, run);
        first += run.count;
    }
    return schedule;
}

void free_schedule(fused_schedule *schedule) {
    free(schedule->segments);
    free(schedule->runs);
}
