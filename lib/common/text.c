#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

int text_mark_length(const char *text) {
    return text_starts_with(text, UTF8_BYTE_ORDER_MARK) ? (int)strlen(UTF8_BYTE_ORDER_MARK) : 0;
}

char *text_make_printable(char *text, char replacement) {
    for (char *c = text; *c; c++)
        if (text_is_control(*c))
            *c = replacement;
    return text;
}

bool text_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool text_ends_with(const char *text, const char *end) {
    size_t length = strlen(text), wanted = strlen(end);
    return length >= wanted && strcmp(text + length - wanted, end) == 0;
}

bool text_ends_with_any_case(const char *text, const char *end) {
    size_t length = strlen(text), wanted = strlen(end);
    return length >= wanted && strcasecmp(text + length - wanted, end) == 0;
}

char *text_copy(const char *text) { return text ? ct_format("%s", text) : NULL; }

void text_list_free(char **texts) {
    for (char **text = texts; text && *text; text++)
        free(*text);
    free(texts);
}

const char *text_from_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *text_without_slashes(const char *path) {
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return ct_format("%.*s", length, path);
}

const char *text_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
