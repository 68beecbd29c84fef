#include "lib/ingest/choice.h"

#include "lib/common/tokenizer_files.h"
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

/* A file that is already right is left alone, so that a run with nothing to do needs no room. With
 * no `data`, the file is removed. */
static ct_status update_file(const char *folder, const char *name, const char *data,
                             int64_t bytes) {
    CT_SCOPED char *url = ct_format("%s/%s", folder, name);
    CT_SCOPED char *old = NULL;
    int64_t old_bytes;
    ct_status status = ct_storage_read(url, &old, &old_bytes);
    if (!data)
        return status == CT_NOT_FOUND ? CT_OK : ct_storage_remove(url);
    if (status == CT_OK && old_bytes == bytes && memcmp(old, data, bytes) == 0)
        return CT_OK;
    return ct_storage_write(url, data, bytes);
}

static ct_status update_json(const char *folder, const char *name, const json_t *json) {
    CT_SCOPED char *text = json_dumps(json, JSON_INDENT(2));
    return update_file(folder, name, text, text ? (int64_t)strlen(text) : 0);
}

static ct_status update_copy(const char *folder, const char *name, const char *original) {
    CT_SCOPED char *data = NULL;
    int64_t bytes = 0;
    ct_status status = ct_storage_read(original, &data, &bytes);
    if (status != CT_OK && status != CT_NOT_FOUND)
        return status;
    return update_file(folder, name, status == CT_OK ? data : NULL, bytes);
}

static bool lists(const json_t *stops, int32_t token) {
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_integer_value(json_array_get(stops, i)) == token)
            return true;
    return false;
}

/* transformers generates until a token that generation_config.json lists. Returns the tokenizer's
 * with `stop` added, or NULL if that needs no change. */
static json_t *with_stop(const text_tokenizer *tokenizer, int32_t stop) {
    const json_t *old = tokenizer_generation(tokenizer);
    json_t *listed = json_object_get(old, "eos_token_id");
    json_auto_t *stops = json_array();
    if (json_is_integer(listed))
        json_array_append(stops, listed);
    json_array_extend(stops, listed);
    bool implied = json_array_size(stops) == 0 && tokenizer_eos(tokenizer) != NO_TOKEN;
    if (implied)
        json_array_append_new(stops, json_integer(tokenizer_eos(tokenizer)));
    if (stop != NO_TOKEN && !lists(stops, stop))
        json_array_append_new(stops, json_integer(stop));
    else if (!implied || !tokenizer_needs_saving(tokenizer))
        return NULL;
    json_t *config = old ? json_deep_copy(old) : json_object();
    json_object_set(config, "eos_token_id", stops);
    return config;
}

ct_status tokenizer_save(const text_tokenizer *tokenizer, const chat_habits *chat,
                         const char *folder) {
    static const char *const copied[] = {TOKENIZER_SIDE_FILE_NAMES};
    json_auto_t *changed = with_stop(tokenizer, chat ? chat->stop : NO_TOKEN);
    json_auto_t *config =
        tokenizer_config_to_save(tokenizer, chat && !chat->own ? chat->source : NULL);
    CT_TRY(update_copy(folder, "tokenizer.json", tokenizer_file(tokenizer)));
    for (int i = 0; i < CT_COUNT(copied); i++) {
        CT_SCOPED char *original = ct_format("%s/%s", tokenizer_folder(tokenizer), copied[i]);
        CT_TRY(update_copy(folder, copied[i], original));
    }
    CT_TRY(update_json(folder, "generation_config.json",
                       changed ? changed : tokenizer_generation(tokenizer)));
    return update_json(folder, "tokenizer_config.json", config);
}

ct_status tokenizer_publish(const text_tokenizer *tokenizer, const chat_habits *chat,
                            const ct_data_setup *setup, char **folder) {
    CT_SCOPED char *usual = ct_format("%s/tokenizer.json", tokenizer_folder(tokenizer));
    json_auto_t *changed = with_stop(tokenizer, chat ? chat->stop : NO_TOKEN);
    if ((!chat || chat->own) && !changed && !tokenizer_needs_saving(tokenizer) &&
        strcmp(usual, tokenizer_file(tokenizer)) == 0) {
        *folder = ct_format("%s", tokenizer_folder(tokenizer));
        return CT_OK;
    }
    *folder = ct_format("%s/tokenizer", setup->output);
    return tokenizer_save(tokenizer, chat, *folder);
}
