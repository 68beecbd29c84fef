#include "s3.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *entity;
    char character;
} entities[] = {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}, {"&apos;", '\''}};

char *xml_next(const char **cursor, const char *name) {
    CT_SCOPED char *opening = ct_format("<%s>", name);
    CT_SCOPED char *closing = ct_format("</%s>", name);
    const char *start = *cursor ? strstr(*cursor, opening) : NULL;
    const char *end = start ? strstr(start, closing) : NULL;
    if (!end)
        return NULL;
    start += strlen(opening);
    *cursor = end + strlen(closing);
    char *markup = ct_allocate(end - start + 1, 1);
    memcpy(markup, start, end - start);
    return markup;
}

static char *put_utf8(char *to, unsigned long code) {
    static const unsigned char leading[] = {0x00, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leading[following] | code >> (6 * following));
    while (following-- > 0)
        *to++ = (char)(0x80 | (code >> (6 * following) & 0x3F));
    return to;
}

/* Returns the character that the entity at `*text` stands for and moves past it, or returns 0. */
static unsigned long take_entity(char **text) {
    for (int i = 0; i < CT_COUNT(entities); i++)
        if (strncmp(*text, entities[i].entity, strlen(entities[i].entity)) == 0) {
            *text += strlen(entities[i].entity);
            return entities[i].character;
        }
    if (strncmp(*text, "&#", 2) != 0)
        return 0;
    char *end;
    bool hexadecimal = (*text)[2] == 'x';
    unsigned long code = strtoul(*text + 2 + hexadecimal, &end, hexadecimal ? 16 : 10);
    if (*end != ';' || code == 0 || code > 0x10FFFF)
        return 0;
    *text = end + 1;
    return code;
}

char *xml_text(const char *markup, const char *name) {
    char *text = xml_next(&markup, name), *to = text;
    if (!text)
        return NULL;
    for (char *from = text; *from;) { /* in place: no entity is shorter than its character */
        unsigned long code = *from == '&' ? take_entity(&from) : 0;
        if (code)
            to = put_utf8(to, code);
        else
            *to++ = *from++;
    }
    *to = '\0';
    return text;
}

char *xml_escape(const char *text) {
    char *escaped = ct_allocate((int64_t)strlen(text) + 1, sizeof "&quot;"), *end = escaped;
    for (; *text; text++) {
        int i = 0;
        while (i < CT_COUNT(entities) && entities[i].character != *text)
            i++;
        if (i < CT_COUNT(entities))
            end = stpcpy(end, entities[i].entity);
        else
            *end++ = *text;
    }
    return escaped;
}
