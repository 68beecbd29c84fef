/* How a JSON object becomes a sample. */
#ifndef LIB_SAMPLES_RULES_H
#define LIB_SAMPLES_RULES_H

#include "lib/samples/columns.h"

#include <ctrain/data.h>
#include <stdatomic.h>

/* What a plugin brings: how it reads a line, and what it makes of seq_len. See kind.h. */
typedef struct sample_kind sample_kind;

typedef struct sample_rules {
    const sample_kind *kind;
    /* The kind sets these three. */
    void *settings;
    json_t *columns;        /* as columns_read() gives them; they belong to the settings */
    char *settings_summary; /* for the cache's key */

    int64_t vocabulary;
    /* Or NULL. Is set when a line is refused for a token that the tokenizer has. */
    atomic_bool *met_larger_token;
    /* Lines of tokens need neither. For other lines, `no_chat` then says what is wrong. */
    text_tokenizer *tokenizer;
    chat_template *chat;
    char *no_chat;
    bool own_template; /* it is the tokenizer's, with no arguments */
    bool dated;        /* the template can print today's date */
    char *summary;     /* with `details`, all that decides the samples */
    char *details;     /* the template's tokens, and a chat as it prints it today */
} sample_rules;

/* Close the rules even after a failure. */
ct_status sample_rules_open(const sample_kind *kind, const ct_options *options,
                            const ct_data_setup *setup, sample_rules *rules);
void sample_rules_close(sample_rules *rules);
/* The tokenizer and template to save with the model, as tokenizer_publish() gives them. Leaves
 * `*folder` as it is if there is no tokenizer. */
ct_status sample_rules_publish(const sample_rules *rules, const ct_data_setup *setup,
                               char **folder);

#endif
