#include "lib/ingest/saving.h"

#include "lib/common/text.h"
#include "lib/common/tokenizer_files.h"
#include "lib/dataset/paths.h"

#include <ctrain/storage.h>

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

bool tokenizer_folder_will_do(const text_tokenizer *tokenizer, const chat_habits *chat) {
    CT_SCOPED char *usual = ct_format("%s/tokenizer.json", tokenizer_folder(tokenizer));
    json_auto_t *changed = with_stop(tokenizer, chat ? chat->stop : NO_TOKEN);
    return (!chat || chat->own) && !changed && !tokenizer_needs_saving(tokenizer) &&
           strcmp(usual, tokenizer_file(tokenizer)) == 0;
}

/* One spelling for a file. The caller frees it. */
static char *place_of(const char *url) {
    CT_SCOPED char *path = NULL;
    return path_canonical(ct_storage_local_path(url, &path) == CT_OK ? path : url);
}

bool tokenizer_came_from(const text_tokenizer *tokenizer, const char *url) {
    const char *file = tokenizer_file(tokenizer);
    CT_SCOPED char *inside = ct_format("%s/%s", url, text_base_name(file));
    CT_SCOPED char *own = place_of(file);
    CT_SCOPED char *as_file = place_of(url);
    CT_SCOPED char *as_folder = place_of(inside);
    return strcmp(own, as_file) == 0 || strcmp(own, as_folder) == 0;
}

typedef struct update {
    const char *folder;
    bool writes, removes; /* what it may do */
    bool differed;        /* a file was not as it should be */
} update;

static ct_status drop(update *u, const char *url) {
    u->differed = true;
    return u->removes ? ct_storage_remove(url) : CT_OK;
}

/* A file that is already right is left alone, so that a run with nothing to do needs no room. With
 * no `data`, there should be no such file. */
static ct_status update_file(update *u, const char *name, const char *data, int64_t bytes) {
    CT_SCOPED char *url = ct_format("%s/%s", u->folder, name);
    CT_SCOPED char *old = NULL;
    int64_t old_bytes;
    ct_status status = ct_storage_read(url, &old, &old_bytes);
    if (!data)
        return status == CT_NOT_FOUND ? CT_OK : drop(u, url);
    if (status == CT_OK && old_bytes == bytes && memcmp(old, data, bytes) == 0)
        return CT_OK;
    u->differed = true;
    return u->writes ? ct_storage_write(url, data, bytes) : CT_OK;
}

static ct_status update_json(update *u, const char *name, const json_t *json) {
    CT_SCOPED char *text = json_dumps(json, JSON_INDENT(2));
    return update_file(u, name, text, text ? (int64_t)strlen(text) : 0);
}

static ct_status update_copy(update *u, const char *name, const char *original) {
    CT_SCOPED char *data = NULL;
    int64_t bytes = 0;
    ct_status status = ct_storage_read(original, &data, &bytes);
    if (status != CT_OK && status != CT_NOT_FOUND)
        return status;
    return update_file(u, name, status == CT_OK ? data : NULL, bytes);
}

static ct_status ignore_entry(void *context, const char *name, int64_t bytes) {
    (void)context, (void)name, (void)bytes;
    return CT_OK;
}

/* All templates are saved in tokenizer_config.json, which files of templates would overrule. */
static ct_status drop_template_files(update *u) {
    CT_TRY(update_file(u, "chat_template.jinja", NULL, 0));
    CT_SCOPED char *url = ct_format("%s/" TOKENIZER_TEMPLATES_FOLDER, u->folder);
    ct_status status = ct_storage_list(url, ignore_entry, NULL);
    if (status == CT_OK)
        return drop(u, url);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status update_folder(update *u, const text_tokenizer *tokenizer,
                               const chat_habits *chat) {
    static const char *const copied[] = {TOKENIZER_SIDE_FILE_NAMES};
    json_auto_t *changed = with_stop(tokenizer, chat ? chat->stop : NO_TOKEN);
    json_auto_t *config =
        tokenizer_config_to_save(tokenizer, chat && !chat->own ? chat->source : NULL);
    const char *extended = tokenizer_extended_json(tokenizer);
    CT_TRY(extended ? update_file(u, "tokenizer.json", extended, (int64_t)strlen(extended))
                    : update_copy(u, "tokenizer.json", tokenizer_file(tokenizer)));
    for (int i = 0; i < CT_COUNT(copied); i++) {
        CT_SCOPED char *original = ct_format("%s/%s", tokenizer_folder(tokenizer), copied[i]);
        CT_TRY(update_copy(u, copied[i], original));
    }
    CT_TRY(update_json(u, "generation_config.json",
                       changed ? changed : tokenizer_generation(tokenizer)));
    CT_TRY(update_json(u, "tokenizer_config.json", config));
    return drop_template_files(u);
}

ct_status tokenizer_save(const text_tokenizer *tokenizer, const chat_habits *chat,
                         const char *folder) {
    update u = {
        .folder = folder, .writes = true, .removes = !tokenizer_came_from(tokenizer, folder)};
    return update_folder(&u, tokenizer, chat);
}

ct_status tokenizer_is_saved(const text_tokenizer *tokenizer, const chat_habits *chat,
                             const char *folder, bool *saved) {
    update u = {.folder = folder};
    CT_TRY(update_folder(&u, tokenizer, chat));
    *saved = !u.differed;
    return CT_OK;
}
