#include "lib/tokenizer/parts.h"
#include "lib/tokenizer/unicode_tables.h"

#include <utf8proc.h>

/* Old characters of each category, with three and with four bytes. */
static const int32_t stand_ins[][2] = {
    [LU] = {0x2C00, 0x10400}, [LL] = {0x2C30, 0x10428}, [LM] = {0x1D2C, 0x16B40},
    [LO] = {0x1200, 0x10000}, [MN] = {0x20D0, 0x101FD}, [MC] = {0x0903, 0x11000},
    [ND] = {0x0966, 0x104A0}, [NO] = {0x2460, 0x10107}, [P] = {0x2016, 0x10100},
    [S] = {0x2600, 0x1F600},  [CF] = {0x200B, 0xE0001},
};

static const point_range *find_range(const point_range *ranges, int count, int32_t point) {
    int low = 0, high = count - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (ranges[middle].last < point)
            low = middle + 1;
        else
            high = middle;
    }
    return ranges[low].first <= point && point <= ranges[low].last ? &ranges[low] : NULL;
}

static bool is_common_ideograph(int32_t point) { return point >= 0x4E00 && point <= 0x9FFF; }

static const point_range *find_recent(int32_t point) {
    return is_common_ideograph(point)
               ? NULL
               : find_range(recent_characters, CT_COUNT(recent_characters), point);
}

span unicode_for_matching(span text, text_buffer *buffer) {
    span seen = text;
    for (int64_t at = 0; at < text.length; at++) {
        if ((uint8_t)text.text[at] < 0xE0)
            continue;
        const point_range *recent = find_recent(utf8_point(text.text + at));
        if (!recent)
            continue;
        if (seen.text == text.text) {
            buffer->length = 0;
            text_append(buffer, text.text, text.length);
            seen.text = buffer->bytes;
        }
        utf8proc_encode_char(stand_ins[recent->category][utf8_width(text.text[at]) == 4],
                             (uint8_t *)buffer->bytes + at);
    }
    return seen;
}

bool unicode_is_space(int32_t point) {
    utf8proc_category_t kind = utf8proc_category(point);
    return (point >= '\t' && point <= '\r') || point == 0x85 ||
           (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_word(int32_t point) {
    utf8proc_category_t kind = utf8proc_category(point);
    const point_range *recent = find_recent(point);
    bool joiner = point == 0x200C || point == 0x200D;
    return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) ||
           kind == UTF8PROC_CATEGORY_PC || joiner || (recent && recent->category <= ND);
}

/* ---- NFC. utf8proc sorts marks in quadratic time, so only its other two steps are used. ---- */

enum { LONGEST_DECOMPOSITION = 4, FIRST_MARK = 0x300 };

static bool is_inert(int32_t point) {
    return point >= FIRST_MARK &&
           (find_recent(point) || find_range(inert_in_nfc, CT_COUNT(inert_in_nfc), point));
}

/* Whether NFC may change this character, or join it to the one before. */
static bool is_active(const char *text) {
    int32_t point = utf8_point(text);
    return point >= FIRST_MARK && !is_common_ideograph(point) && !is_inert(point);
}

static int mark_class(int32_t point) { return utf8proc_get_property(point)->combining_class; }

/* A stable counting sort, by class. */
static void sort_marks(int32_t *marks, int64_t count) {
    int64_t next[257] = {0};
    CT_SCOPED int32_t *sorted = ct_allocate(count, sizeof *sorted);
    for (int64_t i = 0; i < count; i++)
        next[mark_class(marks[i]) + 1]++;
    for (int i = 1; i < CT_COUNT(next); i++)
        next[i] += next[i - 1];
    for (int64_t i = 0; i < count; i++)
        sorted[next[mark_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
}

static void order_marks(int32_t *points, int64_t count) {
    for (int64_t start = 0, end; start < count; start = end + 1) {
        bool ordered = true;
        for (end = start; end < count && mark_class(points[end]) > 0; end++)
            ordered &= end == start || mark_class(points[end - 1]) <= mark_class(points[end]);
        if (!ordered)
            sort_marks(points + start, end - start);
    }
}

static void append_composed(text_buffer *buffer, span run, token_list *points) {
    const utf8proc_option_t options = UTF8PROC_COMPOSE | UTF8PROC_STABLE;
    points->count = 0;
    for (int64_t at = 0; at < run.length; at += utf8_width(run.text[at])) {
        int32_t *room = token_list_reserve(points, LONGEST_DECOMPOSITION);
        points->count += utf8proc_decompose_char(utf8_point(run.text + at), room,
                                                 LONGEST_DECOMPOSITION, options, NULL);
    }
    order_marks(points->ids, points->count);
    int64_t count = utf8proc_normalize_utf32(points->ids, points->count, options);
    for (int64_t i = 0; i < count; i++)
        buffer->length += utf8proc_encode_char(points->ids[i], (uint8_t *)text_reserve(buffer, 4));
}

span unicode_nfc(span text, text_buffer *buffer) {
    token_list points = {0};
    int64_t copied = 0;
    buffer->length = 0;
    for (int64_t at = 0; at < text.length;) {
        if (!is_active(text.text + at)) {
            at += utf8_width(text.text[at]);
            continue;
        }
        int64_t start = at > 0 ? utf8_before(text.text, at) : 0;
        if (is_inert(utf8_point(text.text + start)))
            start = at;
        while (at < text.length && is_active(text.text + at))
            at += utf8_width(text.text[at]);
        text_append(buffer, text.text + copied, start - copied);
        append_composed(buffer, span_part(text, start, at), &points);
        copied = at;
    }
    free(points.ids);
    if (copied == 0)
        return text;
    text_append(buffer, text.text + copied, text.length - copied);
    return (span){buffer->bytes, buffer->length};
}
