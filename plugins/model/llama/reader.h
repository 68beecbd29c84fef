/* Reads the keys of a config.json, and writes each default into it as that is used. */
#ifndef LLAMA_READER_H
#define LLAMA_READER_H

#include "plugins/model/llama/shape.h"

#include <jansson.h>
#include <stdio.h>

/* The first failure sticks, so that reading can go on in a straight line. */
typedef struct reader {
    const ct_options *options;
    const char *origin;
    json_t *top, *rope;
    FILE *identity;
    ct_status status;
} reader;

json_t *config_home_of(const reader *r, const char *key); /* the object that holds it */
bool config_has(const reader *r, const char *key);
bool config_text_is(const reader *r, const char *key, const char *text);
void config_refuse(reader *r, const char *key, const char *reason);
/* A number or a flag. A `fallback` of NAN makes it required. */
double config_number(reader *r, const char *key, double fallback);
/* The same, for a key that decides the model's function. */
double config_deciding(reader *r, const char *key, double fallback);
/* A key that only some families have. The others ignore it in a file, as transformers does. */
double config_family_key(reader *r, bool applies, const char *key, double fallback, double other);

/* ---- mixture.c ---- */

typedef enum mixture { DENSE, LIKE_MIXTRAL, LIKE_QWEN, LIKE_GRANITE } mixture;

/* Once the shape has its sizes. */
void read_mixture(reader *r, mixture kind, llama_shape *s);

#endif
