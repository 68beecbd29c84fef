/* Reads the tokenizer from the save's side files, which lie in memory and have no URL. */
#include "plugins/ckpt/gguf/tokenizer.h"

#include "lib/common/python_json.h"
#include "lib/common/text.h"

static const char *side_file(const ct_save *save, const char *name) {
    for (int64_t i = 0; i < save->side_file_count; i++)
        if (!strcmp(save->side_files[i].name, name))
            return save->side_files[i].data;
    return NULL;
}

static ct_status parse(const char *name, const char *text, json_t **json) {
    json_error_t error;
    *json = json_loads(text + text_mark_length(text), JSON_ALLOW_NUL, &error);
    if (!*json)
        return ct_fail(CT_INVALID, "%s:%d: not valid JSON: %s", name, error.line, error.text);
    return json_is_object(*json) ? CT_OK : ct_fail(CT_INVALID, "%s is not a JSON object", name);
}

/* Leaves `*json` NULL if there is no such file. */
static ct_status read_config(const ct_save *save, const char *name, json_t **json) {
    const char *text = side_file(save, name);
    CT_SCOPED char *standard = text ? python_json_standardize(text) : NULL;
    return text ? parse(name, standard, json) : CT_OK;
}

/* Neither Jansson nor llama.cpp takes a token with a NUL, which Mistral's vocabulary has. */
static ct_status read_main_file(const ct_save *save, json_t **json) {
    const char *text = side_file(save, "tokenizer.json");
    if (!text)
        return ct_fail(CT_INVALID, "the file must hold a tokenizer, and neither the data nor the "
                                   "model has a tokenizer.json");
    CT_SCOPED char *copy = text_copy(text);
    for (char *at = strchr(copy, '\\'); at && at[1]; at = strchr(at + 2, '\\'))
        if (!strncmp(at, "\\u0000", strlen(NUL_STAND_IN_ESCAPE)))
            memcpy(at, NUL_STAND_IN_ESCAPE, sizeof NUL_STAND_IN_ESCAPE - 1);
    return parse("tokenizer.json", copy, json);
}

static ct_status read_files(const ct_save *save, gguf_tokenizer *tokenizer) {
    text_tokenizer *parsed = tokenizer->parsed;
    json_auto_t *specials = NULL, *added = NULL;
    CT_TRY(read_main_file(save, &tokenizer->json));
    CT_TRY(read_config(save, "tokenizer_config.json", &parsed->stored_config));
    CT_TRY(read_config(save, "generation_config.json", &parsed->generation));
    CT_TRY(read_config(save, "special_tokens_map.json", &specials));
    CT_TRY(read_config(save, "added_tokens.json", &added));
    parsed->config = json_object();
    config_apply(parsed, specials, added, tokenizer->json);
    const char *template = side_file(save, "chat_template.jinja");
    if (template &&
        json_object_set_new(parsed->config, "chat_template", json_string(template)) != 0)
        return ct_fail(CT_INVALID, "chat_template.jinja is not UTF-8");

    const json_t *model = json_object_get(tokenizer->json, "model");
    if (bpe_check_supported(model) != CT_OK || pipeline_load(parsed, tokenizer->json) != CT_OK ||
        bpe_load(&parsed->model, model) != CT_OK)
        return ct_fail_in(CT_INVALID, "tokenizer.json");
    return CT_OK;
}

static ct_status describe(gguf_export *export, gguf_tokenizer *tokenizer) {
    CT_TRY(read_files(export->save, tokenizer));
    gguf_put_templates(export, tokenizer);
    CT_TRY(gguf_put_pipeline(export, tokenizer));
    CT_TRY(gguf_put_vocabulary(export, tokenizer));
    CT_TRY(gguf_put_stripping(export, tokenizer));
    CT_TRY(gguf_put_ends(export, tokenizer));
    gguf_put_modelfile(export, tokenizer);
    return CT_OK;
}

ct_status gguf_describe_tokenizer(gguf_export *export) {
    gguf_tokenizer tokenizer = {.parsed = ct_allocate(1, sizeof *tokenizer.parsed),
                                .size = export->save->plan->vocabulary};
    ct_status status = describe(export, &tokenizer);
    json_decref(tokenizer.json);
    tokenizer_close(tokenizer.parsed);
    jinja_free(tokenizer.template);
    json_decref(tokenizer.texts);
    json_decref(tokenizer.numbers);
    free(tokenizer.types);
    free(tokenizer.stops.ids);
    return status;
}
