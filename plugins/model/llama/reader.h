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
    const family *family;
    json_t *whole, *top; /* the file, and its text model; the same, but in a multimodal release */
    json_t *rope, *local_rope;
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

/* Refuses the key if it is there, with another value than this one. */
void config_refuse_unless(reader *r, const char *key, double neutral, const char *reason);
/* The same for a text, which may also be spelt as `alias` unless that is NULL. */
void config_refuse_unless_text(reader *r, const char *key, const char *text, const char *alias);
/* For a key that the family lacks. A file may have it, as transformers ignores it. */
void config_refuse_in_ini(reader *r, const char *key);
/* The INI gives a list as text, with or without its brackets. Returns the key's value, or NULL. */
const json_t *config_list(reader *r, const char *key);
json_t *config_json_of(const char *key, double value); /* of the key's type; a new reference */

/* ---- The groups of keys. Those that take a shape need its sizes. ---- */

/* Gathers RoPE's keys, under their old or new names, in one object. */
void gather_rope(reader *r);
void read_rope(reader *r, llama_shape *s);
void read_layers(reader *r, llama_shape *s);
void read_mixture(reader *r, llama_shape *s);

#endif
