/* Hugging Face's tokenizer.json, for byte-level and byte-fallback BPE. A tokenizer never changes
 * once it is open, so threads may share it. Link lib/tokenizer/libtokenizer.la. */
#ifndef LIB_TOKENIZER_H
#define LIB_TOKENIZER_H

#include "lib/common/buffer.h"

#include <jansson.h>

#define NO_TOKEN (-1)

typedef struct text_tokenizer text_tokenizer;

/* `url` is a tokenizer.json, or a folder with one, on any storage; the configuration files beside
 * it are read too. CT_NOT_FOUND if there is none, CT_INVALID if it needs what is not built here. */
ct_status tokenizer_open(const char *url, text_tokenizer **tokenizer);
/* Arrays of texts, or NULL. Generated text shows the ordinary ones, and hides the special ones. */
typedef struct extra_tokens {
    json_t *special, *ordinary;
} extra_tokens;
/* The same, with further tokens, the special ones first. As in transformers, each takes its number
 * in the vocabulary, else the next free one. An added token stays as it is. */
ct_status tokenizer_open_extended(const char *url, const extra_tokens *extra,
                                  text_tokenizer **tokenizer);
void tokenizer_close(text_tokenizer *tokenizer); /* takes NULL */

int64_t tokenizer_size(const text_tokenizer *tokenizer); /* one more than the largest token */
/* The same without the tokens that only its configuration has, which models often lack. Extra
 * tokens count. */
int64_t tokenizer_least_size(const text_tokenizer *tokenizer);
/* Also without the last special tokens, after the extra ones and the end of a text. */
int64_t tokenizer_text_size(const text_tokenizer *tokenizer);
int64_t tokenizer_extra_size(const text_tokenizer *tokenizer); /* of those alone, or 0 */
int32_t tokenizer_find(const text_tokenizer *tokenizer, const char *text);   /* or NO_TOKEN */
bool tokenizer_has_extra(const text_tokenizer *tokenizer, const char *text); /* a special one */
/* The configured eos_token, else a well-known one among the added tokens, else NO_TOKEN. */
int32_t tokenizer_eos(const text_tokenizer *tokenizer);
/* Whether generation ends at this token: an end of text, or of a chat's turn. */
bool tokenizer_stops(const text_tokenizer *tokenizer, int32_t token);

const char *tokenizer_file(const text_tokenizer *tokenizer);
const char *tokenizer_folder(const text_tokenizer *tokenizer);
/* tokenizer_config.json with special_tokens_map.json, and chat_template.jinja as "chat_template".
 * Special tokens such as "bos_token" are plain strings. */
const json_t *tokenizer_config(const text_tokenizer *tokenizer);
/* The texts that transformers gives a chat template, by name: every "..._token" of that
 * configuration, and those in its extra_special_tokens. The caller releases the object. */
json_t *tokenizer_named_tokens(const text_tokenizer *tokenizer);
/* The source of a chat template, or NULL. They come from chat_template.jinja, which is "default",
 * and additional_chat_templates/NAME.jinja; and, without chat_template.jinja, from
 * tokenizer_config.json, whose one unnamed template is "default" too. With none of those,
 * a processor's chat_template.json has the default. */
const char *tokenizer_named_template(const text_tokenizer *tokenizer, const char *name);
/* The generation_config.json beside it, or NULL. */
const json_t *tokenizer_generation(const text_tokenizer *tokenizer);
/* Of tokenizer.json, and of any tokens that the configuration adds or changes. */
uint64_t tokenizer_fingerprint(const text_tokenizer *tokenizer);

typedef enum tokenizer_likeness {
    TOKENIZERS_SAME,         /* in fingerprint and end token */
    TOKENIZERS_ALIKE,        /* the files differ, but in none of the ways below */
    TOKENIZERS_NUMBER_APART, /* a number has other texts in the two tokenizer.json files */
    TOKENIZERS_ADD_APART,    /* other added tokens */
    TOKENIZERS_END_APART,    /* another end token */
    TOKENIZERS_SPLIT_APART,  /* another pipeline, or other flags on an added token */
} tokenizer_likeness;

/* Of several differences, gives the first in that list. */
tokenizer_likeness tokenizer_compare(const text_tokenizer *a, const text_tokenizer *b);

/* A tokenizer_config.json with every special token and every template. If `chat_template` is not
 * NULL, transformers will choose it for every chat. The caller releases it. */
json_t *tokenizer_config_to_save(const text_tokenizer *tokenizer, const char *chat_template);
/* A tokenizer.json that has the extra tokens, or NULL if its own file has them all. */
const char *tokenizer_extended_json(const text_tokenizer *tokenizer);
/* Whether its files as they are lack a token, or leave its BOS or end token to be worked out. */
bool tokenizer_needs_saving(const text_tokenizer *tokenizer);

/* ---- Encoding. Text that is not UTF-8 is CT_INVALID. ---- */

enum {
    /* What the post-processor puts before and after a text: BOS, as a rule. */
    ENCODE_PREFIX = 1,
    ENCODE_SUFFIX = 2,
    ENCODE_SPECIAL = ENCODE_PREFIX | ENCODE_SUFFIX, /* transformers' add_special_tokens */
    ENCODE_CONTINUES = 4,                           /* the text follows a tokenizer_cut */
};

/* Whether ENCODE_PREFIX starts a text with this token, and whether ENCODE_SUFFIX ends it so. */
bool tokenizer_prepends(const text_tokenizer *tokenizer, int32_t token);
bool tokenizer_appends(const text_tokenizer *tokenizer, int32_t token);

/* Appends to `tokens`. */
ct_status tokenizer_encode(const text_tokenizer *tokenizer, const char *text, int64_t length,
                           int flags, token_list *tokens);

/* The same for one thread with much text: an encoder remembers the words that it has seen. */
typedef struct token_encoder token_encoder;
token_encoder *token_encoder_create(const text_tokenizer *tokenizer);
void token_encoder_destroy(token_encoder *encoder); /* takes NULL */
ct_status token_encoder_run(token_encoder *encoder, const char *text, int64_t length, int flags,
                            token_list *tokens);
/* With no flags. Turns each of the rising byte offsets in `marks` into the place in `tokens` of the
 * first token that reaches past it. */
ct_status token_encoder_locate(token_encoder *encoder, const char *text, int64_t length,
                               int64_t *marks, int64_t mark_count, token_list *tokens);

/* A place late in `text` at which its two parts encode as the whole does, or 0 if none is found. */
int64_t tokenizer_cut(const text_tokenizer *tokenizer, const char *text, int64_t length);

/* ---- Decoding, a token at a time. Start with {.tokenizer = ...}. ---- */

typedef struct token_decoder {
    const text_tokenizer *tokenizer;
    bool skip_special;
    bool started; /* set it to keep the first space, when the tokens continue a prompt */
    char held[4]; /* the start of a character that the next token may finish */
    int held_count;
} token_decoder;

/* Appends whole UTF-8 characters to `text`, which then has `bytes`. An unknown token adds none. */
void token_decoder_add(token_decoder *decoder, int32_t token, text_buffer *text);
void token_decoder_finish(token_decoder *decoder, text_buffer *text);

#endif
