/* What the files of this library share. */
#ifndef LIB_CHAT_INTERNAL_H
#define LIB_CHAT_INTERNAL_H

#include "lib/chat/chat.h"
#include "lib/jinja/jinja.h"

struct chat_template {
    const text_tokenizer *tokenizer;
    jinja_template *parsed;
    char *source, *origin;
    bool has_prompt;         /* it reads add_generation_prompt */
    json_t *defaults;        /* "bos_token" and the like, and the arguments for every chat */
    json_t *arguments;       /* those alone, or NULL */
    json_t *stops;           /* the texts of the stop tokens */
    chat_template *tool_use; /* for chats with tools, or NULL */
    char *tool_use_fault;    /* why that one cannot be read, or NULL */
};

/* `trace` may be NULL. */
ct_status chat_print(const chat_template *chat, const chat_input *input, bool prompt,
                     jinja_trace *trace, text_buffer *text);

static inline int64_t range_end(ct_range range) { return range.first + range.count; }

static inline bool is_blank(const char *text, int64_t length) {
    return jinja_trimmed_length(text, length) == 0;
}

/* ---- transcript.c: a chat's text, and where each of its strings went ---- */

typedef enum field_kind {
    FIELD_CONTENT,
    FIELD_REASONING,
    FIELD_CALL,
    FIELD_RESULT, /* a tool's, within the assistant's message */
    FIELD_TOOL,
    FIELD_MISPRINT, /* a null or a mapping that must not come out in Python's notation */
} field_kind;

/* What a traced value is part of. */
typedef struct chat_field {
    field_kind kind;
    int64_t message; /* -1 for none */
    int64_t item;    /* which call or tool */
    int64_t printed; /* how far into the value the text has got; 0 if it is left out */
} chat_field;

/* Text that came from a field. */
typedef struct chat_passage {
    jinja_span span;
    const chat_field *field;
    bool repeat; /* these bytes of the field were printed before */
} chat_passage;

typedef struct transcript {
    const chat_template *chat;
    chat_input input; /* with messages of its own */
    text_buffer text;
    json_t *values;
    chat_field *fields; /* one for each value, message after message */
    int64_t field_count;
    chat_passage *passages; /* in the text's order */
    int64_t passage_count;
    ct_range *generated; /* what generation blocks wrote */
    int64_t generated_count;
    bool misprinted, unparsed_arguments;
} transcript;

/* Free the transcript even after a failure. */
ct_status transcript_make(const chat_template *chat, const chat_input *input, transcript *made);
void transcript_free(transcript *self);

static inline json_t *transcript_message(const transcript *self, int64_t index) {
    return json_array_get(self->input.messages, index);
}

static inline bool transcript_has_text(const transcript *self, int64_t field) {
    const json_t *value = json_array_get(self->values, field);
    return !is_blank(json_string_value(value), (int64_t)json_string_length(value));
}

/* ---- omissions.c ---- */

uint32_t find_omissions(const transcript *self); /* chat_finding bits */

/* ---- replies.c ---- */

typedef struct reply_part {
    int64_t message;
    ct_range bytes;
} reply_part;

typedef struct reply_parts {
    reply_part *parts;
    int64_t count;
} reply_parts;

/* The text that the model would generate. A reply has several parts if a tool's result interrupts
 * it, and none if the template leaves it out. The caller frees `found->parts`. */
ct_status find_replies(const transcript *whole, reply_parts *found);

#endif
