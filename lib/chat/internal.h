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
    json_t *inputs;          /* the variables that it reads, as keys */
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
    FIELD_CALL_NAME,
    FIELD_CALL_ARGUMENTS,
    FIELD_CALL_ID,
    FIELD_RESULT, /* a tool's, within the assistant's message */
    FIELD_TOOL_NAME,
    FIELD_TOOL_DETAILS, /* its description and parameters */
    FIELD_OTHER,        /* of a message */
    FIELD_MISPRINT,     /* a null or a mapping that must not come out in Python's notation */
} field_kind;

/* What a traced value is part of. */
typedef struct chat_field {
    field_kind kind;
    int64_t message; /* -1 for none */
    int64_t item;    /* which call or tool */
    const char *key; /* of a FIELD_OTHER */
    int64_t printed; /* how far into the value the text has got; 0 if it is left out */
} chat_field;

/* Text that came from a field. */
typedef struct chat_passage {
    jinja_span span;
    const chat_field *field;
    bool repeat; /* a further copy of these bytes of the field */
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
    int64_t footer; /* where the text after the loop over the messages starts, if that is known;
                       else the text's end */
    bool misprinted, unparsed_arguments;
} transcript;

/* Free the transcript even after a failure. */
ct_status transcript_make(const chat_template *chat, const chat_input *input, transcript *made);
void transcript_free(transcript *self);
/* The first stop token between two offsets; its count is 0 if there is none. */
ct_range transcript_find_stop(const transcript *self, int64_t start, int64_t end);

static inline json_t *transcript_message(const transcript *self, int64_t index) {
    return json_array_get(self->input.messages, index);
}

static inline bool transcript_has_text(const transcript *self, int64_t field) {
    const json_t *value = json_array_get(self->values, field);
    return json_is_number(value) ||
           !is_blank(json_string_value(value), (int64_t)json_string_length(value));
}

/* The template's text between two passages, or an end of the chat. */
typedef struct gap {
    const jinja_span *after; /* NULL at the chat's start */
    ct_range bytes;
    int64_t messages; /* that lie wholly within it, having no passage */
} gap;

/* `before` may be -1, and `next` the number of passages. */
gap transcript_gap(const transcript *self, int64_t before, int64_t next);

/* ---- fields.c: which values a transcript follows ---- */

void follow_value(transcript *self, json_t *value, chat_field field);
void follow_tools(transcript *self);
void follow_message(transcript *self, int64_t index);

/* ---- copies.c ---- */

/* Sets each passage's `repeat`, and each field's `printed`. */
void mark_repeats(transcript *self);

/* ---- omissions.c ---- */

void report_omissions(const transcript *self, chat_sample *sample);

/* ---- trials.c: what the template prints for the first few messages of a chat ---- */

/* What follows those messages. */
typedef enum trial_ending {
    ENDS_THERE,
    ENDS_BEFORE_FOOTER, /* the same, without what is printed after the loop over the messages */
    ENDS_IN_PROMPT,
    ENDS_BEFORE_QUESTION,      /* a sample question follows, and the text is cut before its words */
    ENDS_BEFORE_LAST_REPLY,    /* the same with a sample reply */
    ENDS_BEFORE_EARLIER_REPLY, /* the same, with a further exchange after that reply */
} trial_ending;

/* What the first `count` messages print from where the gap starts, or NULL if they cannot be
 * printed. The text belongs to `trials`, an object that remembers them for one transcript. */
const char *trial_text(const transcript *whole, json_t *trials, int64_t count, trial_ending end,
                       gap where);

typedef struct agreement {
    int64_t length; /* of the text */
    bool complete;
} agreement;

/* How far `text` goes as `trial` does, white space aside. A prompt may go further than a turn's
 * header, into an empty <think> block for example. Then what they share counts, as far as a marker
 * or a line ends. */
agreement trial_compare(const char *trial, const char *text);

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

/* ---- placeholders.c ---- */

/* The same, and surer where messages are empty. */
ct_status find_replies_with_placeholders(const transcript *whole, reply_parts *found);

#endif
