/* The files that make up a tokenizer in a Hugging Face folder. The first is the one that is read.
 */
#ifndef LIB_COMMON_TOKENIZER_FILES_H
#define LIB_COMMON_TOKENIZER_FILES_H

#define TOKENIZER_FILE_NAMES                                                                   \
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", \
        "chat_template.jinja", "tokenizer.model", "vocab.json", "merges.txt"

/* The folder beside them that has a NAME.jinja for each chat template but the default. */
#define TOKENIZER_TEMPLATES_FOLDER "additional_chat_templates"

#endif
