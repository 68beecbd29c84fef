/* Chats as the text and tokens that a model expects. Messages are JSON, as transformers takes them:
 * [{"role": "user", "content": "..."}, ...]. Threads may share a template. Link $(CHAT_LIBS). */
#ifndef LIB_CHAT_H
#define LIB_CHAT_H

#include "lib/tokenizer/tokenizer.h"

typedef struct chat_template chat_template;

/* `source` is Jinja, and `origin` names it in messages. With NULL for both, it is the tokenizer's
 * own template, else the built-in one for its special tokens, else CT_NOT_FOUND. The tokenizer
 * must outlast the template. */
ct_status chat_template_open(const text_tokenizer *tokenizer, const char *source,
                             const char *origin, chat_template **chat);
void chat_template_close(chat_template *chat); /* takes NULL */

/* Appends the chat to `text`. With `prompt`, it ends where the assistant's next reply starts. */
ct_status chat_render(const chat_template *chat, json_t *messages, bool prompt, text_buffer *text);
/* Appends the tokens to generate a reply from. Generate until tokenizer_stops(). */
ct_status chat_encode_prompt(const chat_template *chat, json_t *messages, token_list *tokens);

/* ---- For training ---- */

/* Appends a whole chat's tokens. `replies` has one range for each message: the tokens that the
 * model would generate for an assistant's, with the stop token; empty for any other. `tools` may be
 * NULL. */
ct_status chat_encode(const chat_template *chat, token_encoder *encoder, json_t *messages,
                      json_t *tools, token_list *tokens, ct_range *replies);

const char *chat_template_source(const chat_template *chat);
const char *chat_template_origin(const chat_template *chat);

#define CHAT_BUILT_INS "chatml, llama3, mistral, granite"
/* The source of one of those, named in any letter case; or NULL. */
const char *chat_built_in(const char *name);
/* The name of the one whose markers are tokens of this tokenizer, or NULL. */
const char *chat_built_in_for(const text_tokenizer *tokenizer);

typedef struct chat_markers {
    const char *system_start, *system_end, *user_start, *user_end, *assistant_start, *assistant_end;
    bool bos; /* the chat starts with the bos_token */
} chat_markers;

/* The source of a template that puts these around each role's messages. NULL starts leave a role
 * out, and a NULL assistant_end is the end-of-text token. The caller frees it. */
char *chat_markers_source(const chat_markers *markers);

#endif
