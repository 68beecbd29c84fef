#include "fused_sample.h"

/* Above 512, which gives a padded run two places of two tiles each. */
enum { ROWS = 576 };

/* Either it hides part of every segment, or there is none. */
static int window_of(const fused_form *form) {
    if (form->mask == WINDOW_CUT)
        return 200;
    return form->windowed ? 70 : 0;
}

/* It has `length` keys, and its queries with their lead need at most ten rows more. */
static ct_segment segment_at(const fused_form *form, int32_t row, int32_t length) {
    ct_segment segment = {
        .query_row = row, .query_count = length, .key_row = row, .key_count = length};
    if (form->mask == UNMASKED) {
        segment.query_position = length;
        segment.query_count -= form->layout == DENSE ? 0 : 21;
    } else if (form->mask == SHIFTED) {
        segment.query_position = 21;
        segment.query_count -= 21;
    } else if (form->mask == WINDOW_CUT) {
        segment.query_position = window_of(form) - 10;
        segment.query_count -= 21;
    }
    return segment;
}

attention_case sample_of(const fused_form *form) {
    /* Three leave the second padded run, and the ragged one, with empty places. */
    int32_t lengths[] = {190, 171, 131};
    attention_case sample = {.query_rows = ROWS,
                             .key_rows = ROWS,
                             .heads = form->grouped ? 4 : 2,
                             .kv_heads = 2,
                             .head_size = form->head_size,
                             .window = window_of(form),
                             .segment_count = CT_COUNT(lengths)};
    if (form->layout == DENSE) {
        sample.segment_count = 2;
        lengths[0] = lengths[1] = form->partial_tile ? TILE + TILE / 2 : 2 * TILE;
    }
    /* Context parallelism, which accumulates, leaves rows between its segments. */
    int32_t row = 0, gap = form->accumulates ? 24 : 0;
    for (int i = 0; i < sample.segment_count; i++) {
        sample.segments[i] = segment_at(form, row, lengths[i]);
        row += lengths[i] + gap;
    }
    return sample;
}
