/* A sample as text, with its scored tokens between marks. */
#ifndef CLI_COMMANDS_MARKED_TEXT_H
#define CLI_COMMANDS_MARKED_TEXT_H

#include <ctrain/data.h>

#define MARK_OPEN "⟦"
#define MARK_CLOSE "⟧"
#define MARK_RESTART "‖"

struct text_tokenizer;

/* Leaves `*tokenizer` NULL if `url` is NULL or has none, or if this build reads no tokenizers. */
ct_status marked_text_open_tokenizer(const char *url, struct text_tokenizer **tokenizer);
void marked_text_close_tokenizer(struct text_tokenizer *tokenizer);

/* UTF-8, for the caller to free. With no tokenizer, the tokens are bytes if they all can be, and
 * are otherwise shown as numbers. */
char *marked_text(const struct text_tokenizer *tokenizer, const ct_sample *sample, int64_t length);

#endif
