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

/* Whether the template has this name, or a string that is just this. */
bool jinja_mentions(const jinja_template *parsed, const char *name);
/* The variables that it may read before it sets them, as an object's keys. The caller releases it.
 */
json_t *jinja_inputs(const jinja_template *parsed);

enum { JINJA_GENERATED = -1 };

/* Output that came from a traced value. It is a copy if the two counts are equal, and otherwise a
 * rewriting, such as tojson's. */
typedef struct jinja_span {
    int64_t source; /* its index, or JINJA_GENERATED for what a generation block wrote */
    ct_range from;  /* bytes of the source */
    ct_range bytes; /* of the output */
} jinja_span;

/* Follows values within the variables into the output. A string is followed through whatever the
 * template does to it, and a number to where it is printed; any other value only to where it is
 * printed as Python's str() has it. */
typedef struct jinja_trace {
    const json_t *sources; /* an array of those values */
    jinja_span *spans;     /* in the order of their ends; the caller frees them */
    int64_t count;
    int64_t loop_end; /* in the output, of the last loop that wrote a span straight to it; or 0 */
} jinja_trace;

/* Appends to `output`. Threads may share the template. `trace` may be NULL. */
ct_status jinja_render(const jinja_template *parsed, json_t *variables, jinja_trace *trace,
                       text_buffer *output);

/* `text` without the white space at its end, as Python counts it. */
int64_t jinja_trimmed_length(const char *text, int64_t length);

#endif
