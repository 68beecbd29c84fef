/* The forms that chats come in: transformers', OpenAI's and ShareGPT's. */
#include "plugins/data/sft/rules.h"

/* A misspelt role would leave its replies unscored, so only these pass. */
static const char *const roles[][2] = {
    {"user", "user"},         {"human", "user"},        {"assistant", "assistant"},
    {"gpt", "assistant"},     {"chatgpt", "assistant"}, {"bot", "assistant"},
    {"model", "assistant"},   {"system", "system"},     {"developer", "developer"},
    {"tool", "tool"},         {"observation", "tool"},  {"ipython", "ipython"},
    {"function", "function"},
};

static json_t *either(const json_t *object, const char *key, const char *other) {
    json_t *value = json_object_get(object, key);
    return value ? value : json_object_get(object, other);
}

static ct_status settle_role(json_t *message) {
    const json_t *given = either(message, "role", "from");
    for (int i = 0; json_is_string(given) && i < CT_COUNT(roles); i++) {
        if (strcasecmp(json_string_value(given), roles[i][0]) == 0) {
            json_object_set_new(message, "role", json_string(roles[i][1]));
            return CT_OK;
        }
    }
    if (!given)
        return ct_fail(CT_INVALID, "has no \"role\"");
    CT_SCOPED char *shown = json_dumps(given, JSON_ENCODE_ANY);
    return ct_fail(CT_INVALID, "has the role %.60s; use system, user, assistant or tool", shown);
}

static ct_status join_parts(json_t *message, const json_t *parts) {
    text_buffer text = {0};
    text_add(&text, "");
    size_t done = 0;
    for (const json_t *part;
         json_is_string(part = json_object_get(json_array_get(parts, done), "text")); done++)
        text_append(&text, json_string_value(part), (int64_t)json_string_length(part));
    CT_SCOPED char *joined = text.bytes;
    if (done < json_array_size(parts))
        return ct_fail(CT_INVALID, "has content that is not text, in part %zu", done + 1);
    json_object_set_new(message, "content", json_stringn(joined, text.length));
    return CT_OK;
}

static ct_status settle_content(json_t *message) {
    json_t *content = either(message, "content", "value");
    if (json_is_array(content))
        return join_parts(message, content);
    if (json_is_string(content))
        json_object_set(message, "content", content);
    else if (!content && json_object_get(message, "tool_calls"))
        json_object_set_new(message, "content", json_string(""));
    else
        return ct_fail(CT_INVALID, "needs a string as its \"content\"");
    return CT_OK;
}

/* Tables give every message every column, and templates take a key's presence for a value. */
static void drop_nulls(json_t *message) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value) {
        if (json_is_null(value))
            json_object_del(message, key);
    }
}

static ct_status settle(json_t *message) {
    if (!json_is_object(message))
        return ct_fail(CT_INVALID, "is not an object with a \"role\" and \"content\"");
    drop_nulls(message);
    CT_TRY(settle_role(message));
    return settle_content(message);
}

ct_status messages_read(const json_t *object, const char *field, json_t **messages) {
    static const char *const usual[] = {"messages", "conversations", "conversation"};
    for (int i = 0; !field && i < CT_COUNT(usual); i++)
        if (json_object_get(object, usual[i]))
            field = usual[i];
    *messages = field ? json_object_get(object, field) : NULL;
    if (!*messages)
        return CT_NOT_FOUND;
    if (json_array_size(*messages) == 0)
        return ct_fail(CT_INVALID, "\"%s\" must be an array of at least one message", field);
    for (size_t i = 0; i < json_array_size(*messages); i++)
        if (settle(json_array_get(*messages, i)) != CT_OK)
            return ct_fail(CT_INVALID, "message %zu %s", i + 1, ct_error());
    /* ShareGPT keeps the system prompt beside the chat. */
    json_t *system = json_object_get(object, "system");
    const json_t *first = json_array_get(*messages, 0);
    if (json_string_length(system) > 0 &&
        strcmp(json_string_value(json_object_get(first, "role")), "system") != 0)
        json_array_insert_new(*messages, 0,
                              json_pack("{sssO}", "role", "system", "content", system));
    return CT_OK;
}
