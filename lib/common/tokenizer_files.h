/* The files that make up a tokenizer in a Hugging Face folder. The first is the one that is read.
 */
#ifndef LIB_COMMON_TOKENIZER_FILES_H
#define LIB_COMMON_TOKENIZER_FILES_H

#define TOKENIZER_FILE_NAMES \
    "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", TOKENIZER_SIDE_FILE_NAMES
/* Those of older versions and other libraries, which are only ever copied. */
#define TOKENIZER_SIDE_FILE_NAMES \
    "special_tokens_map.json", "added_tokens.json", "tokenizer.model", "vocab.json", "merges.txt"

/* The folder beside them that has a NAME.jinja for each chat template but the default. */
#define TOKENIZER_TEMPLATES_FOLDER "additional_chat_templates"

/* A multimodal release's processor may have the template here, and its tokenizer none. */
#define TOKENIZER_PROCESSOR_TEMPLATE "chat_template.json"

/* Tokens that end a text, and then those that end a turn. The first that a tokenizer has stands in
 * for an eos_token that it does not name. */
#define TOKENIZER_KNOWN_STOPS                                                              \
    "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[EOS]", "<|im_end|>", \
        "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"

#endif
