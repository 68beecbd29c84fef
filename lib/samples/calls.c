/* Tools and their calls, as OpenAI's files and as tables hold them. */
#include "lib/samples/lines.h"

void drop_nulls(json_t *object) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value) {
        if (json_is_null(value))
            json_object_del(object, key);
    }
}

/* At any depth. Returns whether there were any. A null in a list holds a place, and stays. */
static bool drop_all_nulls(json_t *value) {
    size_t members = json_object_size(value);
    drop_nulls(value);
    bool dropped = json_object_size(value) < members;
    for (size_t i = 0; i < json_array_size(value); i++)
        dropped |= drop_all_nulls(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        dropped |= drop_all_nulls(json_object_iter_value(at));
    return dropped;
}

bool unquote(json_t *object, const char *key) {
    const json_t *given = json_object_get(object, key);
    if (!json_is_string(given))
        return false;
    if (json_string_length(given) == 0)
        return json_object_del(object, key) == 0;
    json_t *held = json_loadb(json_string_value(given), json_string_length(given),
                              JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (json_is_null(held))
        return json_object_del(object, key) == 0;
    return held && json_object_set_new(object, key, held) == 0;
}

/* OpenAI's older form. A template that knows only that form gets it as it is. */
static void adopt_function_call(const chat_template *chat, json_t *message) {
    if (!json_object_get(message, "function_call") || chat_has_calls(message))
        return;
    if (chat && chat_template_reads(chat, "function_call") &&
        !chat_template_reads(chat, "tool_calls"))
        return;
    unquote(message, "function_call");
    json_t *lone = json_object_get(message, "function_call");
    if (!json_is_object(lone))
        return;
    json_object_set_new(message, "tool_calls", json_pack("[o]", as_function(lone)));
    json_object_del(message, "function_call");
}

ct_status calls_settle(const chat_line *line, json_t *message) {
    bool quoted =
        unquote(message, "tool_calls") || json_is_string(json_object_get(message, "function_call"));
    adopt_function_call(line->chat, message);
    const json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_array(calls))
        return ct_fail(CT_INVALID, "needs an array as its \"tool_calls\"");
    for (size_t i = 0; !quoted && i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        if (drop_all_nulls(json_object_get(chat_call_function(call), "arguments")))
            line->sample->findings |= LINE_NULL_ARGUMENTS;
        drop_all_nulls(call);
    }
    if (json_array_size(calls) == 0)
        json_object_del(message, "tool_calls");
    return CT_OK;
}

/* A schema's only nulls of its own are values: "default": null. Any other shows a table's work. */
static bool has_filling(json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (has_filling(json_array_get(value, i)))
            return true;
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        bool own = strcmp(key, "default") == 0 || strcmp(key, "const") == 0;
        if (json_is_null(member) ? !own : has_filling(member))
            return true;
    }
    return false;
}

/* OpenAI's older form lists bare functions. */
static void adopt_functions(json_t *object) {
    unquote(object, "functions");
    const json_t *functions = json_object_get(object, "functions");
    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(functions); i++) {
        json_t *function = chat_call_function(json_array_get(functions, i));
        json_array_append_new(tools, as_function(function));
    }
    json_object_set_new(object, "tools", tools);
}

ct_status tools_read(json_t *object, json_t **tools) {
    /* LLaMA-Factory's files hold the tools as JSON within a string. */
    bool quoted = unquote(object, "tools");
    if (!json_object_get(object, "tools"))
        adopt_functions(object);
    json_t *given = json_object_get(object, "tools");
    if ((quoted || json_is_string(given) || json_is_object(given)) && !json_is_array(given))
        return ct_fail(CT_INVALID, "\"tools\" must be an array, or a string that holds one");
    if (!quoted && has_filling(given))
        drop_all_nulls(given);
    *tools = json_array_size(given) > 0 ? given : NULL;
    return CT_OK;
}
