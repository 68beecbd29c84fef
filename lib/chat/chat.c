/* Choosing a template, and running it. */
#include "lib/chat/internal.h"

ct_status chat_print(const chat_template *chat, const chat_input *input, bool prompt,
                     jinja_trace *trace, text_buffer *text) {
    json_auto_t *variables = json_pack("{sn}", "documents");
    json_object_update(variables, chat->defaults);
    json_object_update(variables, input->arguments);
    json_object_set(variables, "messages", input->messages);
    json_object_set(variables, "tools", input->tools ? input->tools : json_null());
    json_object_set(variables, "add_generation_prompt", json_boolean(prompt));
    if (jinja_render(chat->parsed, variables, trace, text) != CT_OK)
        return ct_fail(CT_INVALID, "the chat template of %s stops at its %s", chat->origin,
                       ct_error());
    return CT_OK;
}

ct_status chat_render(const chat_template *chat, json_t *messages, bool prompt, text_buffer *text) {
    return chat_print(chat, &(chat_input){.messages = messages}, prompt, NULL, text);
}

ct_status chat_encode_prompt(const chat_template *chat, json_t *messages, token_list *tokens) {
    text_buffer text = {0};
    ct_status status = chat_render(chat, messages, true, &text);
    if (status == CT_OK)
        status = tokenizer_encode(chat->tokenizer, text.bytes, text.length, 0, tokens);
    free(text.bytes);
    return status;
}

/* A stop token of one byte is left out, as its text is also part of other tokens. */
static json_t *stop_texts_of(const text_tokenizer *tokenizer) {
    json_t *texts = json_array();
    for (int32_t token = 0; token < tokenizer_size(tokenizer); token++) {
        if (!tokenizer_stops(tokenizer, token))
            continue;
        text_buffer text = {0};
        token_decoder_add(&(token_decoder){.tokenizer = tokenizer, .started = true}, token, &text);
        if (text.length > 1)
            json_array_append_new(texts, json_stringn(text.bytes, text.length));
        free(text.bytes);
    }
    return texts;
}

static ct_status open_source(const text_tokenizer *tokenizer, const char *source,
                             const char *origin, chat_template **chat) {
    jinja_template *parsed;
    if (jinja_parse(source, &parsed) != CT_OK)
        return ct_fail(CT_INVALID, "cannot read the chat template of %s at its %s", origin,
                       ct_error());
    *chat = ct_allocate(1, sizeof **chat);
    **chat = (chat_template){.tokenizer = tokenizer,
                             .parsed = parsed,
                             .source = ct_format("%s", source),
                             .origin = ct_format("%s", origin),
                             .has_prompt = jinja_mentions(parsed, "add_generation_prompt"),
                             .inputs = jinja_inputs(parsed),
                             .defaults = tokenizer_named_tokens(tokenizer),
                             .stops = stop_texts_of(tokenizer)};
    return CT_OK;
}

static ct_status open_tool_use(const text_tokenizer *tokenizer, chat_template **chat) {
    const char *source = tokenizer_named_template(tokenizer, "tool_use");
    const char *folder = tokenizer_folder(tokenizer);
    if (!source && json_object_get(tokenizer_config(tokenizer), "chat_template"))
        return ct_fail(CT_NOT_FOUND, "%s has no chat template named default or tool_use", folder);
    if (!source)
        return ct_fail(CT_NOT_FOUND, "%s has no chat template", folder);
    CT_SCOPED char *origin = ct_format("%s (tool_use)", folder);
    return open_source(tokenizer, source, origin, chat);
}

ct_status chat_template_open(const text_tokenizer *tokenizer, const char *source,
                             const char *origin, chat_template **chat) {
    *chat = NULL;
    if (source)
        return open_source(tokenizer, source, origin, chat);
    source = tokenizer_named_template(tokenizer, "default");
    origin = source ? tokenizer_folder(tokenizer) : chat_built_in_for(tokenizer);
    if (!origin)
        return open_tool_use(tokenizer, chat);
    CT_TRY(open_source(tokenizer, source ? source : chat_built_in(origin), origin, chat));
    /* A fault in this one matters only once a chat has tools. */
    if (open_tool_use(tokenizer, &(*chat)->tool_use) == CT_INVALID)
        (*chat)->tool_use_fault = ct_format("%s", ct_error());
    return CT_OK;
}

void chat_template_close(chat_template *chat) {
    if (!chat)
        return;
    chat_template_close(chat->tool_use);
    jinja_free(chat->parsed);
    json_decref(chat->inputs);
    json_decref(chat->defaults);
    json_decref(chat->arguments);
    json_decref(chat->stops);
    free(chat->source);
    free(chat->origin);
    free(chat->tool_use_fault);
    free(chat);
}

bool chat_template_reads(const chat_template *chat, const char *name) {
    return jinja_mentions(chat->parsed, name) ||
           (chat->tool_use && jinja_mentions(chat->tool_use->parsed, name));
}

bool chat_template_takes(const chat_template *chat, const char *name) {
    return json_object_get(chat->inputs, name) ||
           (chat->tool_use && json_object_get(chat->tool_use->inputs, name));
}

char *chat_template_tokens(const chat_template *chat) {
    json_auto_t *stops = json_array();
    for (int32_t token = 0; token < tokenizer_size(chat->tokenizer); token++)
        if (tokenizer_stops(chat->tokenizer, token))
            json_array_append_new(stops, json_integer(token));
    json_auto_t *both = json_pack("[OO]", stops, chat->defaults);
    return json_dumps(both, JSON_SORT_KEYS);
}

const char *chat_template_origin(const chat_template *chat) { return chat->origin; }
