/* What a line of fine-tuning data may hold: a chat, plain text, or tokens. */
#ifndef LIB_SAMPLES_LINES_H
#define LIB_SAMPLES_LINES_H

#include "lib/samples/findings.h"

/* Start one with only `chat` and `sample`, and free it even after a failure. It borrows from the
 * line's object. */
typedef struct chat_line {
    const chat_template *chat; /* or NULL */
    chat_sample *sample;       /* takes the findings */
    chat_input input;
    chat_scoring scoring;
    bool wrapped_tools;
} chat_line;

/* The key of the line's chat, if it is one of the usual; or NULL. */
const char *chat_line_key(const json_t *line);
/* Gives the chat at `key` transformers' form. */
ct_status chat_line_read(json_t *object, const char *key, chat_line *line);
void chat_line_free(chat_line *line);
/* transformers' name for the role of a message in any form, or NULL if it is unknown. */
const char *message_role(const json_t *message);

static inline bool has_field(const json_t *object, const char *key) {
    return json_object_get(object, key) && !json_is_null(json_object_get(object, key));
}

/* A string, array or object that is not empty. */
static inline bool has_substance(const json_t *value) {
    return json_string_length(value) || json_array_size(value) || json_object_size(value);
}

/* Tables turn a column of integers into reals if it has a gap, so 6.0 counts. */
static inline bool is_int32(const json_t *number) {
    double value = json_number_value(number);
    return json_is_number(number) && value >= INT32_MIN && value <= INT32_MAX &&
           value == (int32_t)value;
}

static inline bool line_is_pair(const json_t *line) {
    return (has_field(line, "chosen") && has_field(line, "rejected")) ||
           (has_field(line, "chosen_ids") && has_field(line, "rejected_ids"));
}

/* ---- values.c ---- */

/* Borrows a string from the object, which gains an empty one if it lacks the column. */
ct_status text_column_read(json_t *object, const char *key, json_t **text);
/* Appends at least one token. */
ct_status token_column_read(const json_t *object, const char *key, token_list *list);
/* Whether it is text that starts a list of messages, in JSON or in Python's notation. */
bool quotes_messages(const json_t *value);
/* The same for a list that has a reply. */
bool quotes_reply(const json_t *value);

/* ---- alpaca.c ---- */

void message_add(json_t *messages, const char *role, json_t *content);
/* Moves the history, the instruction and the input into `messages`, of which the last is then the
 * user's. Columns that look meant as one of those are reported as `if_unused`. */
ct_status alpaca_read_prompt(json_t *object, json_t *messages, chat_sample *sample,
                             uint64_t if_unused);

/* ---- plain.c ---- */

typedef struct plain_encoder {
    const text_tokenizer *tokenizer;
    token_encoder *encoder;
} plain_encoder;

/* Fills an empty list with the tokens of the two strings and the end token. The first
 * `*prompt_count` of them are the prompt's. */
ct_status plain_encode(const plain_encoder *with, const json_t *prompt, const json_t *completion,
                       token_list *tokens, int64_t *prompt_count);
/* Reports, as `finding`, the columns that only a chat has a place for. */
void plain_report_unused(const json_t *object, chat_sample *sample, uint64_t finding);

/* ---- unused.c ---- */

/* Reports the fields of a line that look meant for the chat, and do not reach it. */
void unused_fields_report(const chat_line *line, json_t *object);
/* Reports, as `finding`, the columns beside a "prompt" that look meant for it. */
void unused_inputs_report(json_t *object, chat_sample *sample, uint64_t finding);

/* ---- calls.c. Failures that concern a message lack a subject: "needs ...". ---- */

/* Tables give every object every column, and templates take a key's presence for a value. */
void drop_nulls(json_t *object);
/* Replaces a string at `key` that holds JSON with what it holds, or removes an empty one. Returns
 * whether it did. */
bool unquote(json_t *object, const char *key);
ct_status calls_settle(const chat_line *line, json_t *message);
ct_status tools_read(json_t *object, json_t **tools);

/* ---- factory.c: tools and calls as LLaMA-Factory's files hold them ---- */

/* {"type": "function", "function": bare}, as a new reference. */
json_t *as_function(json_t *bare);
/* These two move calls from the content into "tool_calls": all of a "function_call" message's, and
 * the parts of type "tool_call". Their failures lack a subject too. */
ct_status calls_from_text(json_t *message);
ct_status calls_from_parts(json_t *message);
/* Gives a string of bare functions in "tools" the form that templates expect. Returns whether
 * there were any. */
bool tools_wrap(json_t *object);

/* ---- marks.c ---- */

/* What the marks say of one message. */
typedef struct verdict {
    bool scored;  /* by its role, or by a mark on the whole of it */
    bool decided; /* by such a mark, which those on its parts cannot overrule */
    bool wanted;  /* a part of it is marked to be scored */
} verdict;

/* Leaves `*scored` as it is if the object has no such mark. */
ct_status mark_read(const json_t *object, const char *key, bool *scored, chat_sample *sample);
/* The same for the marks that a message or a part of it may have. Sets `*given` if it has any. */
ct_status marks_read(const json_t *object, bool *scored, bool *given, chat_sample *sample);
void mark_skip(chat_line *line, const json_t *string, int64_t start, int64_t end);
/* Whether the line is blank, or its marks say to leave it out. */
bool line_is_dropped(json_t *object, chat_sample *sample);
/* Before the message's parts are joined. */
ct_status verdict_begin(const chat_line *line, const json_t *message, bool unmask, verdict *marks);
/* After that. */
ct_status verdict_finish(chat_line *line, json_t *message, verdict marks, bool *scored);

/* ---- parts.c ---- */

/* Makes one string of a content, or a reasoning, that is a list of parts. */
ct_status parts_join(chat_line *line, json_t *message, verdict *marks);

#endif
