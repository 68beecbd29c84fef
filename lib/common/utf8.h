#ifndef LIB_COMMON_UTF8_H
#define LIB_COMMON_UTF8_H

#include "lib/common/buffer.h"

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

static inline bool utf8_continues(char byte) { return (byte & 0xC0) == 0x80; }

/* The length of the character that starts with `byte`. */
static inline int utf8_width(char byte) {
    return (uint8_t)byte < 0x80 ? 1 : (uint8_t)byte < 0xE0 ? 2 : (uint8_t)byte < 0xF0 ? 3 : 4;
}

/* The character at the start of valid text. */
static inline int32_t utf8_point(const char *text) {
    int width = utf8_width(text[0]);
    int32_t point = width == 1 ? text[0] : text[0] & (0xFF >> (width + 1));
    for (int i = 1; i < width; i++)
        point = point << 6 | (text[i] & 0x3F);
    return point;
}

/* Where the character that ends at `end` starts. */
static inline int64_t utf8_before(const char *text, int64_t end) {
    do
        end--;
    while (end > 0 && utf8_continues(text[end]));
    return end;
}

/* The length of the longest start of `text` that is valid. */
int64_t utf8_valid_length(const char *text, int64_t length);
/* How many bytes at the end are the start of a character that more bytes could finish. */
int utf8_unfinished(const char *text, int64_t length);
/* Appends `text`, with U+FFFD for each broken sequence. */
void utf8_append_repaired(text_buffer *to, const char *text, int64_t length);

#endif
