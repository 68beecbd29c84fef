#include "lib/common/python_json.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <errno.h>

/* With both quotes. */
static int64_t string_length(const char *text) {
    int64_t length = 1;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == '"');
}

static bool is_not_finite(const char *word) {
    return !strcmp(word, "NaN") || !strcmp(word, "Infinity") || !strcmp(word, "-Infinity");
}

static bool is_huge_integer(const char *word) {
    char *end;
    errno = 0;
    long long value = strtoll(word, &end, 10);
    return value != 0 && errno == ERANGE && !*end;
}

static void add_word(text_buffer *standard, const char *word) {
    CT_SCOPED char *spelling = is_not_finite(word)
                                   ? ct_format("{\"__float__\": \"%s\"}", word)
                                   : ct_format("%s%s", word, is_huge_integer(word) ? ".0" : "");
    text_add(standard, spelling);
}

char *python_json_standardize(const char *text) {
    text_buffer standard = {0};
    text_add(&standard, "");
    text += text_mark_length(text);
    while (*text) {
        int64_t length = (int64_t)strcspn(text, "\"{}[],: \t\r\n");
        if (length > 0) {
            CT_SCOPED char *word = ct_format("%.*s", (int)length, text);
            add_word(&standard, word);
        } else {
            length = *text == '"' ? string_length(text) : 1;
            text_append(&standard, text, length);
        }
        text += length;
    }
    return standard.bytes;
}
