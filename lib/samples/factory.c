/* Tools and calls as LLaMA-Factory's files hold them: JSON within strings. */
#include "lib/samples/lines.h"

#define CALL_FORM "{\"name\": ..., \"arguments\": {...}}"

json_t *as_function(json_t *bare) {
    return json_pack("{sssO}", "type", "function", "function", bare);
}

static bool add_call(json_t *message, json_t *call) {
    if (!json_is_string(json_object_get(call, "name")) || !has_field(call, "arguments"))
        return false;
    if (!chat_has_calls(message))
        json_object_set_new(message, "tool_calls", json_array());
    json_array_append_new(json_object_get(message, "tool_calls"), as_function(call));
    return true;
}

/* The text is one call, or a list of them. */
static bool add_calls(json_t *message, const char *text) {
    json_auto_t *given = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    if (json_array_size(given) == 0)
        return add_call(message, given);
    for (size_t i = 0; i < json_array_size(given); i++)
        if (!add_call(message, json_array_get(given, i)))
            return false;
    return true;
}

/* Reasoning may come first, and stays as the content. */
ct_status calls_from_text(json_t *message) {
    const char *text = json_string_value(json_object_get(message, "content"));
    const char *thought_end =
        text && text[strspn(text, " \t\r\n")] == '<' ? strstr(text, "</think>") : NULL;
    const char *calls = thought_end ? thought_end + strlen("</think>") : text;
    if (thought_end)
        calls += strspn(calls, " \t\r\n");
    if (!add_calls(message, calls))
        return ct_fail(CT_INVALID, "is a function_call, so its text must be the JSON " CALL_FORM
                                   ", or a list of those");
    json_object_set_new(message, "content", json_stringn(text, calls - text));
    json_object_del(message, "value");
    return CT_OK;
}

ct_status calls_from_parts(json_t *message) {
    json_t *parts = json_object_get(message, "content");
    for (size_t i = 0; i < json_array_size(parts);) {
        const json_t *part = json_array_get(parts, i);
        const char *type = json_string_value(json_object_get(part, "type"));
        const char *value = json_string_value(json_object_get(part, "value"));
        if (!type || strcmp(type, "tool_call") != 0 || !value)
            i++;
        else if (add_calls(message, value))
            json_array_remove(parts, i);
        else
            return ct_fail(CT_INVALID, "needs the JSON " CALL_FORM " as a tool_call's \"value\"");
    }
    return CT_OK;
}

bool tools_wrap(json_t *object) {
    const char *text = json_string_value(json_object_get(object, "tools"));
    json_auto_t *tools = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    bool had_bare = false;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        if (!json_object_get(tool, "name") || json_object_get(tool, "type"))
            continue;
        json_array_set_new(tools, i, as_function(tool));
        had_bare = true;
    }
    if (!had_bare)
        return false;
    /* It stays a string, in which a null is meant, and is no table's filling. */
    CT_SCOPED char *wrapped = json_dumps(tools, 0);
    json_object_set_new(object, "tools", json_string(wrapped));
    return true;
}
