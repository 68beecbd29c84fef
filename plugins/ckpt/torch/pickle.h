/* A pickle reader that executes nothing. Where Python would import a name or call it, this only
 * records that the pickle asked for it. */
#ifndef PLUGINS_CKPT_PICKLE_H
#define PLUGINS_CKPT_PICKLE_H

#include <ctrain/base.h>

typedef enum pickle_kind {
    PICKLE_OTHER,    /* None, floats, bytes, very long integers: nothing that we need */
    PICKLE_INTEGER,  /* booleans too */
    PICKLE_TEXT,     /* `text` */
    PICKLE_SEQUENCE, /* a tuple, list or set: `items` */
    PICKLE_MAPPING,  /* `items` alternate keys and values */
    PICKLE_GLOBAL,   /* `text` is "module.name" */
    PICKLE_CALL,     /* of `target` with `arguments`; `items` as for a mapping, if it was filled */
    PICKLE_PERSISTENT, /* a reference to outside data, whose id is `target` */
} pickle_kind;

/* Values may be shared and may form cycles, so walk them only to a fixed depth. */
typedef struct pickle_value {
    pickle_kind kind;
    int64_t integer;
    char *text;
    const struct pickle_value *target, *arguments;
    struct pickle_value **items;
    int64_t count;
} pickle_value;

typedef struct pickle {
    const pickle_value *root;
    pickle_value **values; /* all of them, to free */
    int64_t count;
} pickle;

/* Free the result even after a failure. */
ct_status pickle_parse(const void *data, int64_t bytes, pickle *result);
void pickle_free(pickle *parsed);

/* These take NULL or a value of the wrong kind, and then give NULL, 0 or false. */
const pickle_value *pickle_item(const pickle_value *sequence, int64_t index);
int64_t pickle_pair_count(const pickle_value *mapping);
const pickle_value *pickle_get(const pickle_value *mapping, const char *key);
const char *pickle_text(const pickle_value *value);
const char *pickle_global(const pickle_value *value);
bool pickle_count(const pickle_value *value, int64_t *count); /* an integer that is not negative */

#endif
