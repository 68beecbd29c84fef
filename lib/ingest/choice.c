#include "lib/ingest/choice.h"

#include "lib/dataset/selection.h"

#include <ctrain/storage.h>

ct_status tokenizer_choose(const ct_options *options, const ct_data_setup *setup,
                           text_tokenizer **tokenizer) {
    const char *given = ct_option_text(options, "tokenizer");
    *tokenizer = NULL;
    if (given)
        return selection_blame(options, "tokenizer", tokenizer_open(given, tokenizer));
    ct_status status = setup->model ? tokenizer_open(setup->model, tokenizer) : CT_OK;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status write_text(const char *folder, const char *name, const char *text) {
    CT_SCOPED char *url = ct_format("%s/%s", folder, name);
    return ct_storage_write(url, text, (int64_t)strlen(text));
}

static ct_status write_config(const text_tokenizer *tokenizer, const char *chat_template,
                              const char *folder) {
    json_auto_t *config = json_deep_copy(tokenizer_config(tokenizer));
    if (chat_template)
        json_object_set_new(config, "chat_template", json_string(chat_template));
    if (!json_object_get(config, "tokenizer_class"))
        json_object_set_new(config, "tokenizer_class", json_string("PreTrainedTokenizerFast"));
    CT_SCOPED char *text = json_dumps(config, JSON_INDENT(2));
    return write_text(folder, "tokenizer_config.json", text);
}

ct_status tokenizer_publish(const text_tokenizer *tokenizer, const char *chat_template,
                            const ct_data_setup *setup, char **folder) {
    CT_SCOPED char *usual = ct_format("%s/tokenizer.json", tokenizer_folder(tokenizer));
    if (!chat_template && strcmp(usual, tokenizer_file(tokenizer)) == 0) {
        *folder = ct_format("%s", tokenizer_folder(tokenizer));
        return CT_OK;
    }
    *folder = ct_format("%s/tokenizer", setup->output);
    CT_SCOPED char *text = NULL;
    CT_TRY(ct_storage_read(tokenizer_file(tokenizer), &text, NULL));
    CT_TRY(write_text(*folder, "tokenizer.json", text));
    return write_config(tokenizer, chat_template, *folder);
}
