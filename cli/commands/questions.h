/* Multiple-choice questions for `ctrain eval --choices`: reading them, and making their tokens. */
#ifndef CLI_COMMANDS_QUESTIONS_H
#define CLI_COMMANDS_QUESTIONS_H

#include "lib/common/buffer.h"

#include <jansson.h>

typedef struct question {
    char *place; /* in its file, for messages */
    json_t *context, *choices;
    int32_t answer;
} question;

/* Starts zeroed. */
typedef struct questions {
    question *all;
    int64_t count;
} questions;

ct_status questions_read(const char *url, questions *read);
void questions_free(questions *read);

/* Appends, for each choice of each question: the number of its tokens, how many of the last are
 * scored, and the tokens. Those are the context's and the choice's, and at most `sequence` + 1.
 * The first of the `count` URLs that has a tokenizer is used; any may be NULL. */
ct_status questions_encode(const questions *read, const char *const *tokenizers, int count,
                           int64_t sequence, token_list *encoded);

#endif
