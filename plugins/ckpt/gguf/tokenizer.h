/* The tokenizer's side of an export. llama.cpp takes only the tokens and merges from the file and
 * has the rest built in, so each part here either finds its equal there or refuses. */
#ifndef GGUF_TOKENIZER_H
#define GGUF_TOKENIZER_H

#include "lib/jinja/jinja.h"
#include "lib/tokenizer/parts.h"
#include "plugins/ckpt/gguf/gguf.h"

/* Each part is filled by the function below that names it, in their order. */
typedef struct gguf_tokenizer {
    json_t *json;           /* tokenizer.json, with the tokens that the files beside it add */
    text_tokenizer *parsed; /* only its model, pipeline, config and generation */
    int64_t size;           /* the model's vocabulary */

    bool has_template;
    jinja_template *template; /* NULL also if we cannot parse it */

    json_t *texts;   /* of the tokens, by number */
    json_t *numbers; /* the reverse */
    int32_t *types;

    const char *added_bos; /* what llama.cpp puts before every prompt; or NULL */
    token_list stops;
} gguf_tokenizer;

/* llama.cpp's numbers for them. */
enum {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN = 2,
    TOKEN_CONTROL = 3,
    TOKEN_ADDED = 4,
    TOKEN_UNUSED = 5,
    TOKEN_BYTE = 6,
};

static inline const char *gguf_token_text(const gguf_tokenizer *tokenizer, int32_t token) {
    return json_string_value(json_array_get(tokenizer->texts, token));
}

/* template.c: the chat templates; `has_template` and `template`. */
void gguf_put_templates(gguf_export *export, gguf_tokenizer *tokenizer);
/* The prompt for a reply to these messages, each a role and a text, up to a NULL. NULL if there is
 * no template, or it refuses them. The caller frees it. */
char *gguf_prompt(const gguf_tokenizer *tokenizer, const char *const *messages);

/* pipeline.c: the kind of tokenizer, and how it splits text. */
ct_status gguf_put_pipeline(gguf_export *export, const gguf_tokenizer *tokenizer);
/* vocabulary.c: the tokens and merges; `texts`, `numbers` and `types`. */
ct_status gguf_put_vocabulary(gguf_export *export, gguf_tokenizer *tokenizer);
/* spaces.c: the added tokens that take the white space beside them. */
ct_status gguf_put_stripping(gguf_export *export, const gguf_tokenizer *tokenizer);
/* ends.c: the tokens that start and stop a text; `added_bos` and `stops`. */
ct_status gguf_put_ends(gguf_export *export, gguf_tokenizer *tokenizer);
/* modelfile.c: the lines after FROM. */
void gguf_put_modelfile(gguf_export *export, const gguf_tokenizer *tokenizer);

#endif
