/* Chats as the text and tokens that a model expects. Messages are JSON, as transformers takes them:
 * [{"role": "user", "content": "..."}, ...]. Threads may share a template. Link $(CHAT_LIBS). */
#ifndef LIB_CHAT_H
#define LIB_CHAT_H

#include "lib/tokenizer/tokenizer.h"

typedef struct chat_template chat_template;

/* `source` is Jinja, and `origin` names it in messages. With NULL for both, it is the tokenizer's
 * own template, else the built-in one for its special tokens, else CT_NOT_FOUND; chats with tools
 * then get the tokenizer's "tool_use" template, if it has one. That also serves where there is no
 * other. The tokenizer must outlast it. */
ct_status chat_template_open(const text_tokenizer *tokenizer, const char *source,
                             const char *origin, chat_template **chat);
void chat_template_close(chat_template *chat); /* takes NULL */

/* Appends the chat to `text`. With `prompt`, it ends where the assistant's next reply starts. */
ct_status chat_render(const chat_template *chat, json_t *messages, bool prompt, text_buffer *text);
/* Appends the tokens to generate a reply from. Generate until tokenizer_stops(). */
ct_status chat_encode_prompt(const chat_template *chat, json_t *messages, token_list *tokens);

/* ---- For training ---- */

typedef struct chat_input {
    json_t *messages;
    json_t *tools;     /* an array, or NULL */
    json_t *arguments; /* further variables of the template, or NULL */
} chat_input;

/* Part of a message's content or reasoning. */
typedef struct chat_excerpt {
    const json_t *string;
    ct_range bytes;
} chat_excerpt;

/* A reply is scored on all that the model would generate for it, with the stop token. Any other
 * message is scored on its own words. */
typedef struct chat_scoring {
    bool *messages; /* whether to score each */
    chat_excerpt *skipped;
    int64_t skipped_count;
} chat_scoring;

/* What a user should hear about a chat. A lost part is one that never reaches the text. */
typedef enum chat_finding {
    CHAT_LOST_SYSTEM = 1 << 0,
    CHAT_LOST_DEVELOPER = 1 << 1,
    CHAT_LOST_USER = 1 << 2,
    CHAT_LOST_REPLY = 1 << 3,
    CHAT_LOST_REASONING = 1 << 4, /* of the last reply */
    CHAT_LOST_TOOL = 1 << 5,
    CHAT_LOST_CALL = 1 << 6,
    CHAT_LOST_RESULT = 1 << 7,
    CHAT_UNPARSED_CALL = 1 << 8,   /* its arguments are a string that holds no JSON object */
    CHAT_UNREAD_ARGUMENT = 1 << 9, /* of the template */
    CHAT_LOST_FIELD = 1 << 10,     /* any other field of a message; it comes with its key */
} chat_finding;

/* A field that a finding is about. */
typedef struct chat_key {
    uint64_t finding;
    char name[60]; /* cut to fit */
} chat_key;

enum { CHAT_MOST_KEYS = 16 };

/* Start one as {0}, use it for many chats, and free its two lists. */
typedef struct chat_sample {
    token_list ids, labels; /* a label is the token itself, or CT_NO_TARGET */
    uint64_t findings;
    chat_key keys[CHAT_MOST_KEYS];
    int key_count;
} chat_sample;

/* Adds a finding, and its key if that is new and there is room. */
void chat_sample_report(chat_sample *sample, uint64_t finding, const char *key);

/* Replaces the sample's tokens and labels, and adds to its findings. */
ct_status chat_encode(const chat_template *chat, token_encoder *encoder, const chat_input *input,
                      const chat_scoring *scoring, chat_sample *sample);
/* For a chat whose first `prompt_count` messages are a prompt. Replaces the sample's tokens, gives
 * it no labels, and adds to its findings. Appends to `prompt` the tokens that a reply would be
 * generated from, which with some templates are not how the sample starts. */
ct_status chat_encode_with_prompt(const chat_template *chat, token_encoder *encoder,
                                  const chat_input *input, size_t prompt_count, chat_sample *sample,
                                  token_list *prompt);

/* The messages of these two lack a subject: "must be a JSON object". */
ct_status chat_check_arguments(const json_t *arguments);
/* Gives the template arguments for every chat. Call it at most once. */
ct_status chat_template_set_arguments(chat_template *chat, json_t *arguments);
bool chat_template_reads(const chat_template *chat, const char *name);
/* The same for a variable alone, and not a field or a string of that name. */
bool chat_template_takes(const chat_template *chat, const char *name);
/* All that it knows of the tokenizer: stop tokens and named tokens. The caller frees the text. */
char *chat_template_tokens(const chat_template *chat);
/* One source that does all that this template does, with those arguments as its defaults. The
 * caller frees it. */
char *chat_template_source(const chat_template *chat);
const char *chat_template_origin(const chat_template *chat);

/* ---- Messages ---- */

enum { CHAT_REASONING_KEYS = 3 };
extern const char *const chat_reasoning_keys[CHAT_REASONING_KEYS];

static inline bool chat_is_among(const char *text, const char *const *words, int count) {
    for (int i = 0; text && i < count; i++)
        if (strcmp(text, words[i]) == 0)
            return true;
    return false;
}

static inline bool chat_has_role(const json_t *message, const char *role) {
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && strcmp(own, role) == 0;
}

static inline bool chat_has_calls(const json_t *message) {
    return json_array_size(json_object_get(message, "tool_calls")) > 0;
}

/* The object with a call's name and arguments. */
static inline json_t *chat_call_function(json_t *call) {
    json_t *function = json_object_get(call, "function");
    return json_is_object(function) ? function : call;
}

/* ---- Templates for tokenizers that have none ---- */

#define CHAT_BUILT_INS "chatml, llama3, mistral, granite"
/* The source of one of those, named in any letter case; or NULL. */
const char *chat_built_in(const char *name);
/* The name of the one whose markers are tokens of this tokenizer, or NULL. Extra tokens come first.
 */
const char *chat_built_in_for(const text_tokenizer *tokenizer);

typedef struct chat_markers {
    const char *system_start, *system_end, *user_start, *user_end, *assistant_start, *assistant_end;
    bool bos; /* the chat starts with the bos_token */
} chat_markers;

/* The source of a template that puts these around each role's messages. NULL starts leave a role
 * out, and a NULL assistant_end is the end-of-text token. The caller frees it. */
char *chat_markers_source(const chat_markers *markers);

#endif
