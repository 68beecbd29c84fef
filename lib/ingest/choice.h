/* Which tokenizer a data plugin uses, and what it hands on with the trained model. */
#ifndef LIB_INGEST_CHOICE_H
#define LIB_INGEST_CHOICE_H

#include "lib/tokenizer/tokenizer.h"

#include <ctrain/data.h>

/* The one that the option `tokenizer` names, else the model's; NULL if neither has one. */
ct_status tokenizer_choose(const ct_options *options, const ct_data_setup *setup,
                           text_tokenizer **tokenizer);

/* A folder with the tokenizer under the usual file names, and with `chat_template` unless that is
 * NULL: its own folder where that will do, else a new one in the output. The caller frees it. */
ct_status tokenizer_publish(const text_tokenizer *tokenizer, const char *chat_template,
                            const ct_data_setup *setup, char **folder);

#endif
