/* The part of Jinja that chat templates use, set up as transformers sets it up: trim_blocks,
 * lstrip_blocks, loop controls, {% generation %}, tojson, raise_exception and strftime_now.
 * Templates arrive with downloaded models, so they reach nothing but their variables, and their
 * depth, time and memory are bounded. What is not built here is refused by name. */
#ifndef LIB_JINJA_H
#define LIB_JINJA_H

#include "lib/common/buffer.h"

#include <jansson.h>

typedef struct jinja_template jinja_template;

/* Messages start with "line N". The template's clock stops now, or at SOURCE_DATE_EPOCH. */
ct_status jinja_parse(const char *source, jinja_template **parsed);
void jinja_free(jinja_template *parsed); /* takes NULL */

/* Hears which bytes of the output each pass of a loop wrote, with the pass's item, and which each
 * generation block wrote, with NULL. Inner parts come before those around them. */
typedef struct jinja_observer {
    void (*saw)(void *context, const json_t *item, ct_range bytes);
    void *context;
} jinja_observer;

/* Appends to `output`. Threads may share the template. `observer` may be NULL. */
ct_status jinja_render(const jinja_template *parsed, json_t *variables,
                       const jinja_observer *observer, text_buffer *output);

/* `text` without the white space at its end, as Python counts it. */
int64_t jinja_trimmed_length(const char *text, int64_t length);

#endif
