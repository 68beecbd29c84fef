/* Makes the files beside a model agree with its tokenizer, so that transformers prompts the model
 * as it was trained. */
#ifndef CORE_STORED_TOKENIZER_H
#define CORE_STORED_TOKENIZER_H

#include "core/stored/companions.h"

/* Fills `added`, `bos` and `eos`. */
void ct_tokenizer_find_ends(ct_companions *all);

/* Has AutoTokenizer follow tokenizer.json, and generation stop at the end token. The generation
 * settings are `borrowed` if they did not come with this tokenizer. */
void ct_tokenizer_pin(ct_companions *all, bool borrowed);

/* Makes `key` of a model's configuration name `token`, unless that is NULL. Other tokens that it
 * lists stay if they are added tokens, and otherwise belonged to another tokenizer. */
void ct_tokenizer_name_token(const ct_companions *all, json_t *config, const char *key,
                             json_t *token);

/* Warns if transformers overrules the tokenizer's class for a model of this configuration. */
void ct_tokenizer_warn_if_overruled(const ct_companions *all, const json_t *config);

/* A token that generation is to stop at, and that the model in `folder`, whose config.json names
 * these stops, does not; for the caller to free. NULL if there is none. */
char *ct_tokenizer_new_stop(const ct_companions *all, const char *folder, json_t *configured_stops);

/* Whether two tokenizers number their tokens alike. Either may have added more. Both must have a
 * tokenizer.json. */
bool ct_tokenizers_agree(const ct_companions *first, const ct_companions *second);

#endif
