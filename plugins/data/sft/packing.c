/* A line of tokens may be several samples, which must not see each other. TRL lists their lengths,
 * LLaMA-Factory and Axolotl number them in the attention mask, and transformers restarts their
 * positions. */
#include "plugins/data/sft/lines.h"

#include <inttypes.h>

typedef struct packed_line {
    const json_t *attention; /* or NULL */
    int64_t count;           /* of tokens, with padding */
    bool *starts;            /* whether a sample starts at each */
} packed_line;

static bool is_padding(const packed_line *line, int64_t index) {
    return line->attention && !mask_is_set(line->attention, index);
}

/* The sum of positive integers, or -1 if there is anything else. */
static int64_t sum_of(const json_t *lengths) {
    int64_t sum = 0;
    for (size_t i = 0; i < json_array_size(lengths); i++) {
        const json_t *length = json_array_get(lengths, i);
        if (!is_int32(length) || json_number_value(length) <= 0)
            return -1;
        sum += (int64_t)json_number_value(length);
    }
    return sum;
}

/* The lengths may count the padding, or not. Returns whether they fit either way. */
static bool split_by_lengths(packed_line *line, const json_t *lengths) {
    int64_t sum = sum_of(lengths), unpadded = 0;
    for (int64_t i = 0; i < line->count; i++)
        unpadded += !is_padding(line, i);
    if (sum != line->count && sum != unpadded)
        return false;
    int64_t left = 0;
    size_t next = 0;
    for (int64_t i = 0; i < line->count; i++) {
        if (sum != line->count && is_padding(line, i))
            continue;
        if (left == 0) {
            line->starts[i] = true;
            left = (int64_t)json_number_value(json_array_get(lengths, next++));
        }
        left--;
    }
    return true;
}

static void split_by_attention(packed_line *line) {
    double last = 0;
    for (int64_t i = 0; i < line->count; i++) {
        double number = json_number_value(json_array_get(line->attention, i));
        line->starts[i] |= number != 0 && last != 0 && number != last;
        last = number != 0 ? number : last;
    }
}

/* Returns whether the positions only count up by one and start again. */
static bool split_by_positions(packed_line *line, const json_t *positions) {
    if ((int64_t)json_array_size(positions) != line->count)
        return false;
    bool regular = true;
    double last = -1;
    for (int64_t i = 0; i < line->count; i++) {
        const json_t *item = json_array_get(positions, i);
        if (is_padding(line, i))
            continue;
        if (!json_is_number(item))
            return false;
        double position = json_number_value(item);
        line->starts[i] |= position == 0 || position < last;
        regular &= last < 0 || line->starts[i] || position == last + 1;
        last = position;
    }
    return regular;
}

static void list_lengths(const packed_line *line, token_list *lengths) {
    bool starting = true;
    for (int64_t i = 0; i < line->count; i++) {
        starting |= line->starts[i];
        if (is_padding(line, i))
            continue;
        if (starting)
            token_list_add(lengths, 0);
        lengths->ids[lengths->count - 1]++;
        starting = false;
    }
}

ct_status packing_read(const json_t *object, chat_sample *sample, token_list *lengths) {
    const json_t *attention = json_object_get(object, "attention_mask");
    CT_SCOPED bool *starts = ct_allocate(sample->ids.count, sizeof *starts);
    packed_line line = {.attention = json_is_array(attention) ? attention : NULL,
                        .count = sample->ids.count,
                        .starts = starts};
    const json_t *listed = json_object_get(object, "seq_lengths");
    if (has_substance(listed) && !split_by_lengths(&line, listed)) {
        if (json_array_size(listed) > 1)
            return ct_fail(CT_INVALID,
                           "\"seq_lengths\" must be positive, and add up to the line's %" PRId64
                           " tokens",
                           line.count);
        chat_sample_report(sample, LINE_UNCLEAR_PACKING, "seq_lengths");
    }
    split_by_attention(&line);
    const json_t *positions = json_object_get(object, "position_ids");
    if (has_substance(positions) && !split_by_positions(&line, positions))
        chat_sample_report(sample, LINE_UNCLEAR_PACKING, "position_ids");
    list_lengths(&line, lengths);
    return CT_OK;
}
