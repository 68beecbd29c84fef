#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

int text_mark_length(const char *text) {
    int length = (int)strlen(UTF8_BYTE_ORDER_MARK);
    return strncmp(text, UTF8_BYTE_ORDER_MARK, length) == 0 ? length : 0;
}

char *text_make_printable(char *text, char replacement) {
    for (char *c = text; *c; c++)
        if (text_is_control(*c))
            *c = replacement;
    return text;
}

char *text_copy(const char *text) { return text ? ct_format("%s", text) : NULL; }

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
