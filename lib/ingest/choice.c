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

/* transformers generates until a token that generation_config.json lists. Returns the tokenizer's
 * with `stop` added, or NULL if that is listed already or is NO_TOKEN. */
static json_t *with_stop(const text_tokenizer *tokenizer, int32_t stop) {
    if (stop == NO_TOKEN)
        return NULL;
    const json_t *old = tokenizer_generation(tokenizer);
    json_auto_t *stops = json_array();
    json_t *listed = json_object_get(old, "eos_token_id");
    if (json_is_integer(listed))
        json_array_append(stops, listed);
    else if (json_array_extend(stops, listed) != 0 && tokenizer_eos(tokenizer) != NO_TOKEN)
        json_array_append_new(stops, json_integer(tokenizer_eos(tokenizer)));
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_integer_value(json_array_get(stops, i)) == stop)
            return NULL;
    json_array_append_new(stops, json_integer(stop));
    json_t *config = old ? json_deep_copy(old) : json_object();
    json_object_set(config, "eos_token_id", stops);
    return config;
}

ct_status tokenizer_publish(const text_tokenizer *tokenizer, const chat_habits *chat,
                            const ct_data_setup *setup, char **folder) {
    CT_SCOPED char *usual = ct_format("%s/tokenizer.json", tokenizer_folder(tokenizer));
    json_auto_t *changed = with_stop(tokenizer, chat ? chat->stop : NO_TOKEN);
    if ((!chat || chat->own) && !changed && strcmp(usual, tokenizer_file(tokenizer)) == 0) {
        *folder = ct_format("%s", tokenizer_folder(tokenizer));
        return CT_OK;
    }
    *folder = ct_format("%s/tokenizer", setup->output);
    CT_SCOPED char *text = NULL;
    CT_SCOPED char *settings =
        json_dumps(changed ? changed : tokenizer_generation(tokenizer), JSON_INDENT(2));
    CT_SCOPED char *settings_url = ct_format("%s/generation_config.json", *folder);
    CT_TRY(ct_storage_read(tokenizer_file(tokenizer), &text, NULL));
    CT_TRY(write_text(*folder, "tokenizer.json", text));
    CT_TRY(settings ? ct_storage_write(settings_url, settings, (int64_t)strlen(settings))
                    : ct_storage_remove(settings_url));
    return write_config(tokenizer, chat ? chat->source : NULL, *folder);
}
