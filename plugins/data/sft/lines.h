/* The two kinds of line: a chat, and tokens. */
#ifndef SFT_LINES_H
#define SFT_LINES_H

#include "plugins/data/sft/findings.h"

/* Start one as {0}, and free it even after a failure. It borrows from the line's object. */
typedef struct chat_line {
    chat_input input;
    chat_scoring scoring;
    uint32_t findings;
} chat_line;

/* Finds the object's chat, and gives it transformers' form. CT_NOT_FOUND if there is none. */
ct_status chat_line_read(json_t *object, const char *field, chat_line *line);
void chat_line_free(chat_line *line);

/* Fills `sample` from "input_ids", with its labels or masks. */
ct_status token_line_read(const json_t *object, chat_sample *sample);

/* ---- calls.c. Failures that concern a message lack a subject: "needs ...". ---- */

/* Tables give every object every column, and templates take a key's presence for a value. */
void drop_nulls(json_t *object);
/* Replaces a string at `key` that holds JSON with what it holds, or removes an empty one. Returns
 * whether it did. */
bool unquote(json_t *object, const char *key);
ct_status calls_settle(json_t *message, uint32_t *findings);
ct_status tools_read(json_t *object, json_t **tools);

/* ---- marks.c ---- */

/* Leaves `*scored` as it is if the object has no such mark. */
ct_status mark_read(const json_t *object, const char *key, bool *scored, uint32_t *findings);
void mark_skip(chat_line *line, const json_t *string, int64_t start, int64_t end);
ct_status marks_read(chat_line *line, const json_t *message, bool unmask, bool *scored);

#endif
