/* A tokenizer's chat templates, by name. */
#include "lib/common/python_json.h"
#include "lib/common/tokenizer_files.h"
#include "lib/tokenizer/parts.h"

#include <ctrain/storage.h>

static ct_status add_file(text_tokenizer *tokenizer, const char *name, const char *url) {
    CT_SCOPED char *source = NULL;
    CT_TRY(ct_storage_read(url, &source, NULL));
    if (json_object_set_new(tokenizer->templates, name, json_string(source)) != 0)
        return ct_fail(CT_INVALID, "%s is not UTF-8", url);
    return CT_OK;
}

static ct_status add_listed_file(void *context, const char *file, int64_t bytes) {
    text_tokenizer *tokenizer = context;
    const char *extension = strrchr(file, '.');
    if (bytes < 0 || !extension || strcmp(extension, ".jinja") != 0)
        return CT_OK;
    CT_SCOPED char *name = ct_format("%.*s", (int)(extension - file), file);
    CT_SCOPED char *url =
        ct_format("%s/" TOKENIZER_TEMPLATES_FOLDER "/%s", tokenizer->folder, file);
    return add_file(tokenizer, name, url);
}

/* A configuration has one template, or a list of names and templates, or an object of them. */
static json_t *configured_templates(json_t *given) {
    json_t *templates = json_object();
    if (json_is_string(given))
        json_object_set(templates, "default", given);
    json_object_update(templates, given);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *entry = json_array_get(given, i);
        json_object_set(templates, json_string_value(json_object_get(entry, "name")),
                        json_object_get(entry, "template"));
    }
    return templates;
}

static ct_status add_processors_template(text_tokenizer *tokenizer) {
    CT_SCOPED char *url = ct_format("%s/" TOKENIZER_PROCESSOR_TEMPLATE, tokenizer->folder);
    CT_SCOPED char *text = NULL;
    ct_status status = ct_storage_read(url, &text, NULL);
    if (status != CT_OK)
        return status == CT_NOT_FOUND ? CT_OK : status;
    CT_SCOPED char *standard = python_json_standardize(text);
    json_auto_t *file = json_loads(standard, 0, NULL);
    json_t *source = json_object_get(file, "chat_template");
    if (!json_is_string(source))
        return ct_fail(CT_INVALID, "%s is not a JSON object with a \"chat_template\"", url);
    json_object_set(tokenizer->templates, "default", source);
    json_object_set(tokenizer->config, "chat_template", source);
    return CT_OK;
}

ct_status templates_load(text_tokenizer *tokenizer) {
    tokenizer->templates = json_object();
    CT_SCOPED char *file = ct_format("%s/chat_template.jinja", tokenizer->folder);
    CT_SCOPED char *folder = ct_format("%s/" TOKENIZER_TEMPLATES_FOLDER, tokenizer->folder);
    ct_status status = add_file(tokenizer, "default", file);
    if (status == CT_OK)
        json_object_set(tokenizer->config, "chat_template",
                        json_object_get(tokenizer->templates, "default"));
    if (status == CT_OK || status == CT_NOT_FOUND)
        status = ct_storage_list(folder, add_listed_file, tokenizer);
    if (status != CT_OK && status != CT_NOT_FOUND)
        return status;
    json_auto_t *configured =
        configured_templates(json_object_get(tokenizer->config, "chat_template"));
    json_object_update_missing(tokenizer->templates, configured);
    return json_object_size(tokenizer->templates) ? CT_OK : add_processors_template(tokenizer);
}

const char *tokenizer_named_template(const text_tokenizer *tokenizer, const char *name) {
    return json_string_value(json_object_get(tokenizer->templates, name));
}

/* transformers takes "tool_use" over "default" for a chat with tools. */
json_t *templates_to_save(const text_tokenizer *tokenizer, const char *chat_template) {
    json_auto_t *templates = json_copy(tokenizer->templates);
    if (chat_template) {
        json_object_set_new(templates, "default", json_string(chat_template));
        json_object_del(templates, "tool_use");
    }
    if (json_object_size(templates) <= 1 && json_object_get(templates, "default"))
        return json_incref(json_object_get(templates, "default"));
    json_t *list = json_array(), *source;
    const char *name;
    json_object_foreach (templates, name, source) {
        json_array_append_new(list, json_pack("{ss sO}", "name", name, "template", source));
    }
    return list;
}
