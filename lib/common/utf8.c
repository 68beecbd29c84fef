#include "lib/common/utf8.h"

/* How many bytes at `text` fit the start of one character; 0 if not even the first does. */
static int fitting_bytes(const char *text, int64_t length) {
    uint8_t first = text[0];
    if (first < 0x80)
        return 1;
    if (first < 0xC2 || first > 0xF4)
        return 0;
    /* The second byte's range rules out long forms, surrogates and what lies past U+10FFFF. */
    uint8_t low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    uint8_t high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    if (length < 2 || (uint8_t)text[1] < low || (uint8_t)text[1] > high)
        return 1;
    int fitting = 2;
    while (fitting < utf8_width(text[0]) && fitting < length && utf8_continues(text[fitting]))
        fitting++;
    return fitting;
}

int64_t utf8_valid_length(const char *text, int64_t length) {
    int64_t valid = 0;
    while (valid < length) {
        uint64_t eight = UINT64_MAX;
        if (valid + 8 <= length)
            memcpy(&eight, text + valid, 8);
        if (!(eight & UINT64_C(0x8080808080808080)))
            valid += 8;
        else if (fitting_bytes(text + valid, length - valid) == utf8_width(text[valid]))
            valid += utf8_width(text[valid]);
        else
            break;
    }
    return valid;
}

int utf8_unfinished(const char *text, int64_t length) {
    if (length == 0)
        return 0;
    int64_t start = utf8_before(text, length), left = length - start;
    return left < utf8_width(text[start]) && fitting_bytes(text + start, left) == left ? (int)left
                                                                                       : 0;
}

void utf8_append_repaired(text_buffer *to, const char *text, int64_t length) {
    for (;;) {
        int64_t done = utf8_valid_length(text, length);
        text_append(to, text, done);
        if (done == length)
            return;
        text_add(to, UTF8_REPLACEMENT);
        done += ct_max(1, fitting_bytes(text + done, length - done));
        text += done;
        length -= done;
    }
}
