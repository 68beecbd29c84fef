/* Throughout, query i is ahead + i - j positions past key j. */
#include "masks.h"

static int64_t ahead_of(const ct_segment *segment) {
    return (int64_t)segment->query_position - segment->key_position;
}

ct_segment visible_part(ct_segment segment, int32_t window) {
    int64_t ahead = ahead_of(&segment), reach = window ? window : (int64_t)1 << 40;
    int64_t first_query = ct_max(0, -ahead), first_key = ct_max(0, ahead - reach + 1);
    int64_t end_query = ct_min(segment.query_count, segment.key_count - 1 - ahead + reach);
    int64_t end_key = ct_min(segment.key_count, segment.query_count + ahead);
    if (first_query >= end_query || first_key >= end_key)
        return (ct_segment){.query_row = segment.query_row, .key_row = segment.key_row};
    return (ct_segment){.query_row = (int32_t)(segment.query_row + first_query),
                        .query_count = (int32_t)(end_query - first_query),
                        .query_position = (int32_t)(segment.query_position + first_query),
                        .key_row = (int32_t)(segment.key_row + first_key),
                        .key_count = (int32_t)(end_key - first_key),
                        .key_position = (int32_t)(segment.key_position + first_key)};
}

attention_mask mask_of(const ct_segment *segment, int32_t window) {
    int64_t ahead = ahead_of(segment);
    int64_t nearest = ahead - (segment->key_count - 1), farthest = ahead + segment->query_count - 1;
    if (!segment->query_count)
        return NOTHING_SEEN;
    if (ahead == 0 && segment->query_count == segment->key_count)
        return CAUSAL;
    if (nearest < 0)
        return SHIFTED;
    return window && farthest >= window ? WINDOW_CUT : UNMASKED;
}

int32_t lead_of(const ct_segment *segment, int32_t window) {
    int64_t ahead = ahead_of(segment);
    attention_mask mask = mask_of(segment, window);
    if (mask != WINDOW_CUT)
        return mask == SHIFTED ? (int32_t)ahead : 0;
    /* The last query comes first, and must see as many keys as the window leaves it. */
    int64_t hidden_from_last = ahead + segment->query_count - window;
    return (int32_t)(segment->key_count - hidden_from_last - 1);
}

attention_job job_of(const ct_attention_args *args, attention_mask wanted, ct_segment *chosen) {
    attention_job job = {.args = *args,
                         .heads = (int32_t)(args->q.columns / args->head_size),
                         .kv_heads = (int32_t)(args->k.columns / args->head_size)};
    job.statistics_stride = job.heads;
    job.args.segments = chosen;
    job.args.segment_count = 0;
    for (int32_t i = 0; i < args->segment_count; i++) {
        const ct_segment *segment = &args->segments[i];
        if (mask_of(segment, args->window) != wanted)
            continue;
        chosen[job.args.segment_count++] = *segment;
        job.longest_query = (int32_t)ct_max(job.longest_query, segment->query_count);
        job.longest_key = (int32_t)ct_max(job.longest_key, segment->key_count);
    }
    return job;
}
