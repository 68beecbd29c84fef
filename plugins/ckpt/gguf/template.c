/* The chat templates. llama.cpp runs their Jinja itself. */
#include "plugins/ckpt/gguf/tokenizer.h"

/* A configuration has one template, or a list of names and templates, or an object of them. */
static const char *named_template(const json_t *config, const char *name) {
    const json_t *given = json_object_get(config, "chat_template");
    const json_t *found = strcmp(name, "default") == 0 && json_is_string(given)
                              ? given
                              : json_object_get(given, name);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *entry = json_array_get(given, i);
        if (!strcmp(json_span(json_object_get(entry, "name")).text, name))
            found = json_object_get(entry, "template");
    }
    return json_string_value(found);
}

/* llama.cpp gives a template bos_token, even if the tokenizer has none, and eos_token, but no other
 * token. So the template starts by setting those that it would otherwise get wrong. */
static void add_missing_tokens(text_buffer *source, const gguf_tokenizer *tokenizer,
                               const jinja_template *parsed) {
    json_auto_t *tokens = tokenizer_named_tokens(tokenizer->parsed);
    json_auto_t *inputs = jinja_inputs(parsed);
    json_object_del(tokens, "eos_token");
    if (json_object_del(tokens, "bos_token") != 0)
        json_object_set_new(tokens, "bos_token", json_string(""));
    const char *name;
    json_t *text;
    json_object_foreach (tokens, name, text) {
        if (!json_object_get(inputs, name) || !json_is_string(text))
            continue;
        CT_SCOPED char *literal = json_dumps(text, JSON_ENCODE_ANY);
        CT_SCOPED char *line = ct_format("{%% set %s = %s %%}\n", name, literal);
        text_add(source, line);
    }
}

/* One that we cannot parse goes in as it is; `*parsed` is then NULL. */
static void put_template(gguf_export *export, const gguf_tokenizer *tokenizer, const char *key,
                         const char *source, jinja_template **parsed) {
    text_buffer whole = {0};
    if (jinja_parse(source, parsed) == CT_OK)
        add_missing_tokens(&whole, tokenizer, *parsed);
    else
        *parsed = NULL;
    text_add(&whole, source);
    gguf_put_string(&export->header, key, whole.bytes);
    free(whole.bytes);
}

void gguf_put_templates(gguf_export *export, gguf_tokenizer *tokenizer) {
    const json_t *config = tokenizer->parsed->config;
    const char *usual = named_template(config, "default");
    const char *for_tools = named_template(config, "tool_use");
    tokenizer->has_template = usual || for_tools;
    if (tokenizer->has_template)
        put_template(export, tokenizer, "tokenizer.chat_template", usual ? usual : for_tools,
                     &tokenizer->template);
    if (usual && for_tools) {
        jinja_template *parsed;
        put_template(export, tokenizer, "tokenizer.chat_template.tool_use", for_tools, &parsed);
        jinja_free(parsed);
    }
}

char *gguf_prompt(const gguf_tokenizer *tokenizer, const char *const *messages) {
    if (!tokenizer->template)
        return NULL;
    json_t *list = json_array();
    for (; *messages; messages += 2)
        json_array_append_new(list,
                              json_pack("{ss ss}", "role", messages[0], "content", messages[1]));
    json_auto_t *variables = tokenizer_named_tokens(tokenizer->parsed);
    json_object_update_new(variables, json_pack("{so sb sn sn}", "messages", list,
                                                "add_generation_prompt", 1, "tools", "documents"));
    text_buffer text = {0};
    if (jinja_render(tokenizer->template, variables, NULL, &text) == CT_OK)
        return text.bytes;
    free(text.bytes);
    return NULL;
}
