/* How a JSON object becomes a sample. */
#ifndef SFT_RULES_H
#define SFT_RULES_H

#include "lib/chat/chat.h"

#include <ctrain/data.h>

typedef enum chat_loss { LOSS_REPLIES, LOSS_LAST_REPLY, LOSS_ALL } chat_loss;

typedef struct sample_rules {
    int64_t vocabulary;
    const char *field; /* that holds the messages, or NULL for the usual ones */
    chat_loss loss;
    /* Lines of input_ids need neither. For chats, `no_chat` then says what is wrong. */
    text_tokenizer *tokenizer;
    chat_template *chat;
    char *no_chat;
    bool dated;             /* the template can print today's date */
    char *tokenizer_folder; /* to save with the model, or NULL */
    char *summary;          /* with `details`, all that decides the samples */
    char *details;          /* the template's tokens, and a chat as it prints it today */
} sample_rules;

/* Close the rules even after a failure. */
ct_status sample_rules_open(const ct_options *options, const ct_data_setup *setup,
                            sample_rules *rules);
void sample_rules_close(sample_rules *rules);

#endif
