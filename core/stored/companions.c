#include "core/stored/companions.h"

#include "core/stored/files.h"
#include "core/stored/tokenizer.h"
#include "lib/common/python_json.h"
#include "lib/common/tokenizer_files.h"

#include <stdlib.h>
#include <string.h>

static const char *const tokenizer_names[] = {TOKENIZER_FILE_NAMES};
static const char generation_name[] = "generation_config.json";
static const char config_name[] = "tokenizer_config.json";

ct_companion *ct_companion_find(const ct_companions *all, const char *name) {
    for (int i = 0; i < all->count; i++)
        if (!strcmp(all->files[i].name, name))
            return &all->files[i];
    return NULL;
}

json_t *ct_companion_parse(const ct_companions *all, const char *name) {
    const ct_companion *file = ct_companion_find(all, name);
    CT_SCOPED char *standard = python_json_standardize(file ? file->data : "");
    return json_loads(standard, JSON_ALLOW_NUL, NULL);
}

static void remove_companion(ct_companions *all, const char *name) {
    ct_companion *file = ct_companion_find(all, name);
    if (!file)
        return;
    free(file->data);
    *file = all->files[--all->count];
}

void ct_companion_put(ct_companions *all, const char *name, const json_t *json) {
    CT_SCOPED char *body = json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    char *text = ct_format("%s\n", body);
    remove_companion(all, name);
    CT_APPEND(all->files, all->count, (ct_companion){name, text, (int64_t)strlen(text)});
}

static ct_status add_companion(ct_companions *all, const char *name, const char *url) {
    ct_companion file = {name};
    CT_TRY(ct_storage_read(url, &file.data, &file.bytes));
    CT_APPEND(all->files, all->count, file);
    return CT_OK;
}

/* If the folder has it, and it was not found before. */
static ct_status add_if_new(ct_companions *all, const ct_source_files *folder, const char *name) {
    if (!ct_files_have(folder, name) || ct_companion_find(all, name))
        return CT_OK;
    CT_SCOPED char *url = ct_format("%s/%s", folder->url, name);
    return add_companion(all, name, url);
}

/* ---- Named chat templates ---- */

static ct_status append_template(json_t *list, const char *name, const char *source,
                                 const char *url) {
    if (json_array_append_new(list, json_pack("{ss ss}", "name", name, "template", source)) != 0)
        return ct_fail(CT_INVALID, "%s is not UTF-8", url);
    return CT_OK;
}

static ct_status append_template_file(json_t *list, const char *folder, const ct_file *file) {
    const char *extension = strrchr(file->name, '.');
    if (file->bytes < 0 || !extension || strcmp(extension, ".jinja") != 0)
        return CT_OK;
    CT_SCOPED char *name = ct_format("%.*s", (int)(extension - file->name), file->name);
    CT_SCOPED char *url = ct_format("%s/%s", folder, file->name);
    CT_SCOPED char *source = NULL;
    CT_TRY(ct_storage_read(url, &source, NULL));
    return append_template(list, name, source, url);
}

/* Those that `config` or chat_template.jinja has, as a list. Of two with one name, the later
 * counts. */
static ct_status list_templates(const ct_companions *all, const json_t *config, const char *url,
                                json_t *list) {
    const ct_companion *file = ct_companion_find(all, "chat_template.jinja");
    json_t *configured = json_object_get(config, "chat_template"), *source;
    if (file || json_is_string(configured))
        return append_template(list, "default", file ? file->data : json_string_value(configured),
                               url);
    json_array_extend(list, configured);
    const char *name;
    json_object_foreach (configured, name, source) {
        CT_TRY(append_template(list, name, json_string_value(source), url));
    }
    return CT_OK;
}

/* A checkpoint has no folders, so these templates go into tokenizer_config.json. The default goes
 * with them, as transformers would let its file hide them. */
static ct_status gather_templates(ct_companions *all, const char *url) {
    json_auto_t *config = ct_companion_parse(all, config_name);
    json_auto_t *list = json_array();
    CT_TRY(list_templates(all, config, url, list));
    CT_SCOPED char *folder = ct_format("%s/" TOKENIZER_TEMPLATES_FOLDER, url);
    ct_source_files files;
    ct_status status = ct_files_list(folder, &files);
    for (int32_t i = 0; i < files.count && status == CT_OK; i++)
        status = append_template_file(list, folder, &files.files[i]);
    ct_files_free(&files);
    if (status != CT_OK || json_array_size(list) == 0)
        return status;
    if (!config)
        config = json_object();
    json_object_set(config, "chat_template", list);
    ct_companion_put(all, config_name, config);
    remove_companion(all, "chat_template.jinja");
    return CT_OK;
}

/* ---- Reading ---- */

static ct_status add_from_folder(ct_companions *all, const char *url, bool with_tokenizer) {
    ct_source_files folder;
    ct_status status = ct_files_list(url, &folder);
    if (with_tokenizer)
        for (int i = 0; i < CT_COUNT(tokenizer_names) && status == CT_OK; i++)
            status = add_if_new(all, &folder, tokenizer_names[i]);
    if (status == CT_OK && with_tokenizer && ct_files_have(&folder, TOKENIZER_TEMPLATES_FOLDER))
        status = gather_templates(all, folder.url);
    if (status == CT_OK)
        status = add_if_new(all, &folder, generation_name);
    ct_files_free(&folder);
    return status;
}

/* A file of any name stands for tokenizer.json, and brings the others from beside it. */
static ct_status add_tokenizer(ct_companions *all, const char *tokenizer) {
    ct_status status = add_from_folder(all, tokenizer, true);
    if (status != CT_NOT_FOUND)
        return status;
    CT_TRY(add_companion(all, tokenizer_names[0], tokenizer));
    const char *slash = strrchr(tokenizer, '/');
    CT_SCOPED char *folder = ct_format("%.*s", slash ? (int)(slash - tokenizer) : 0, tokenizer);
    return *folder ? add_from_folder(all, folder, true) : CT_OK;
}

/* The files that give tokens their numbers, if the folder has them. */
static ct_status add_numbering(ct_companions *all, const char *folder) {
    static const char *const names[] = {"tokenizer.json", config_name, "added_tokens.json"};
    for (int i = 0; i < CT_COUNT(names); i++) {
        CT_SCOPED char *url = ct_format("%s/%s", folder, names[i]);
        ct_status status = add_companion(all, names[i], url);
        if (status != CT_OK && status != CT_NOT_FOUND)
            return status;
    }
    return CT_OK;
}

static ct_status compare_with_model(const ct_companions *all, const char *tokenizer,
                                    const char *model) {
    if (!ct_companion_find(all, tokenizer_names[0]) || !strcmp(tokenizer, model))
        return CT_OK;
    ct_companions theirs = {0};
    ct_status status = add_numbering(&theirs, model);
    if (status == CT_OK && ct_companion_find(&theirs, tokenizer_names[0]) &&
        !ct_tokenizers_agree(all, &theirs))
        ct_warn("the data's tokenizer, %s, is not the model's, in %s: they number their tokens "
                "differently; unless the model is to learn a new one, tokenize with the model's",
                tokenizer, model);
    ct_companions_free(&theirs);
    return status;
}

static ct_status read_tokenizer(const char *tokenizer, const char *model,
                                ct_companions *companions) {
    *companions = (ct_companions){.made_the_data = tokenizer != NULL};
    if (tokenizer)
        CT_TRY(add_tokenizer(companions, tokenizer));
    else if (model)
        CT_TRY(add_from_folder(companions, model, true));
    ct_tokenizer_find_ends(companions);
    if (!tokenizer)
        return CT_OK;
    /* The generation settings name stop tokens, so those beside the tokenizer come first. */
    bool borrows_generation = model && !ct_companion_find(companions, generation_name);
    if (borrows_generation)
        CT_TRY(add_from_folder(companions, model, false));
    ct_tokenizer_pin(companions, borrows_generation);
    return model ? compare_with_model(companions, tokenizer, model) : CT_OK;
}

/* A processor prefers its own chat_template.json to the tokenizer's template, so the two are made
 * the same. The tokenizer's is the one that counts, if it has one. */
static ct_status align_templates(ct_companions *all, const char *url) {
    json_auto_t *processors = ct_companion_parse(all, TOKENIZER_PROCESSOR_TEMPLATE);
    json_auto_t *config = ct_companion_parse(all, config_name);
    json_auto_t *list = json_array();
    if (!processors || !config)
        return CT_OK;
    CT_TRY(list_templates(all, config, url, list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const char *name = json_string_value(json_object_get(entry, "name"));
        if (name && !strcmp(name, "default"))
            json_object_set(processors, "chat_template", json_object_get(entry, "template"));
    }
    ct_companion_put(all, TOKENIZER_PROCESSOR_TEMPLATE, processors);
    if (json_array_size(list) == 0 &&
        json_object_set(config, "chat_template", json_object_get(processors, "chat_template")) == 0)
        ct_companion_put(all, config_name, config);
    return CT_OK;
}

/* The files of a multimodal release's processor. */
static ct_status add_processor(ct_companions *all, const char *model) {
    static const char *const names[] = {"preprocessor_config.json", "processor_config.json",
                                        "video_preprocessor_config.json",
                                        TOKENIZER_PROCESSOR_TEMPLATE};
    ct_source_files folder;
    ct_status status = ct_files_list(model, &folder);
    for (int i = 0; i < CT_COUNT(names) && status == CT_OK; i++)
        status = add_if_new(all, &folder, names[i]);
    if (status == CT_OK)
        status = align_templates(all, model);
    ct_files_free(&folder);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

ct_status ct_companions_read(const char *tokenizer, const char *model, ct_companions *companions) {
    CT_TRY(read_tokenizer(tokenizer, model, companions));
    return model ? add_processor(companions, model) : CT_OK;
}

void ct_companions_free(ct_companions *companions) {
    for (int i = 0; i < companions->count; i++)
        free(companions->files[i].data);
    free(companions->files);
    json_decref(companions->added);
    json_decref(companions->bos);
    json_decref(companions->eos);
    *companions = (ct_companions){0};
}
