#include "core/base/text.h"

#include <ctrain/storage.h>

#include <stdlib.h>
#include <string.h>

char **ct_split_list(const char *list) {
    CT_SCOPED char *copy = ct_format("%s", list ? list : "");
    char **items = NULL, *rest;
    int count = 0;
    for (char *item = strtok_r(copy, ", \t", &rest); item; item = strtok_r(NULL, ", \t", &rest))
        CT_APPEND(items, count, ct_format("%s", item));
    CT_APPEND(items, count, NULL);
    return items;
}

char *ct_first_other_line(const char *text, const char *other) {
    CT_SCOPED char *other_lines = ct_format("\n%s\n", other);
    while (*text) {
        int length = (int)strcspn(text, "\n");
        CT_SCOPED char *line = ct_format("\n%.*s\n", length, text);
        if (length && !strstr(other_lines, line))
            return ct_format("%.*s", length, text);
        text += length;
        text += strspn(text, "\n");
    }
    return NULL;
}

size_t ct_url_scheme_length(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789+-");
    return strncmp(text + length, "://", 3) ? 0 : length;
}

bool ct_is_url(const char *text) { return ct_url_scheme_length(text) > 0; }
