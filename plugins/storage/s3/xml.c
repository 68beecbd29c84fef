/* The server's XML answers, read by expat into an array of elements in document order. */
#include "s3.h"

#include <expat.h>

typedef struct builder {
    xml_element *elements;
    int64_t count, capacity;
    int64_t open; /* the index of the innermost element whose end tag is still to come */
} builder;

static void start_element(void *context, const char *name, const char **attributes) {
    (void)attributes;
    builder *b = context;
    const char *colon = strchr(name, ':');
    b->elements = buffer_fit(b->elements, b->count, b->count, &b->capacity, sizeof *b->elements);
    b->elements[b->count] =
        (xml_element){.name = ct_format("%s", colon ? colon + 1 : name), .parent = b->open};
    b->open = b->count++;
}

static void leave_element(builder *b) {
    xml_element *element = &b->elements[b->open];
    element->descendants = b->count - b->open - 1;
    b->open = element->parent;
}

static void end_element(void *context, const char *name) {
    (void)name;
    builder *b = context;
    b->elements[b->open].complete = true;
    leave_element(b);
}

static void add_text(void *context, const char *text, int length) {
    builder *b = context;
    text_append(&b->elements[b->open].text, text, length);
}

xml_element *xml_parse(const http_response *response) {
    builder b = {.open = -1};
    start_element(&b, "", NULL); /* the document */
    XML_Parser parser = XML_ParserCreate(NULL);
    if (parser) {
        XML_SetUserData(parser, &b);
        XML_SetElementHandler(parser, start_element, end_element);
        XML_SetCharacterDataHandler(parser, add_text);
        /* S3 keeps a slow answer's connection alive with white space, even before "<?xml". */
        size_t blank = strspn(response->body, " \t\r\n");
        XML_Parse(parser, response->body + blank, (int)(response->body_bytes - blank), true);
        XML_ParserFree(parser);
    }
    while (b.open >= 0)
        leave_element(&b);
    return b.elements;
}

void xml_release(xml_element **document) {
    for (int64_t i = 0; i <= (*document)->descendants; i++) {
        free((*document)[i].name);
        free((*document)[i].text.bytes);
    }
    free(*document);
}

const xml_element *xml_next(const xml_element *within, const xml_element *after, const char *name) {
    for (const xml_element *at = after + 1; at <= within + within->descendants; at++)
        if (strcmp(at->name, name) == 0)
            return at;
    return NULL;
}

const xml_element *xml_first(const xml_element *within, const char *name) {
    return xml_next(within, within, name);
}

const char *xml_text(const xml_element *within, const char *name) {
    const xml_element *element = xml_first(within, name);
    if (!element || !element->complete)
        return NULL;
    return element->text.bytes ? element->text.bytes : "";
}

bool xml_has_complete(const xml_element *within, const char *name) {
    return xml_text(within, name) != NULL;
}

char *xml_escape(const char *text) {
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&apos;"};
    text_buffer escaped = {0};
    text_add(&escaped, "");
    for (; *text; text++) {
        if (entities[(uint8_t)*text])
            text_add(&escaped, entities[(uint8_t)*text]);
        else
            text_append(&escaped, text, 1);
    }
    return escaped.bytes;
}
