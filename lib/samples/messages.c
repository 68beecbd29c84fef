/* The forms that chats come in: transformers', OpenAI's and ShareGPT's. */
#include "lib/samples/lines.h"

/* A misspelt role would leave its replies unscored, so only these pass. */
static const char *const roles[][2] = {
    {"user", "user"},           {"human", "user"},
    {"assistant", "assistant"}, {"gpt", "assistant"},
    {"chatgpt", "assistant"},   {"bot", "assistant"},
    {"model", "assistant"},     {"system", "system"},
    {"developer", "developer"}, {"tool", "tool"},
    {"observation", "tool"},    {"ipython", "ipython"},
    {"function", "function"},   {"function_call", "assistant"},
};

static json_t *either(const json_t *object, const char *key, const char *other) {
    json_t *value = json_object_get(object, key);
    return value ? value : json_object_get(object, other);
}

const char *message_role(const json_t *message) {
    const char *given =
        json_string_value(json_object_get(message, has_field(message, "role") ? "role" : "from"));
    for (int i = 0; given && i < CT_COUNT(roles); i++)
        if (strcasecmp(given, roles[i][0]) == 0)
            return roles[i][1];
    return NULL;
}

static ct_status settle_role(json_t *message) {
    const char *role = message_role(message);
    if (role) {
        json_object_set_new(message, "role", json_string(role));
        return CT_OK;
    }
    const json_t *given = either(message, "role", "from");
    if (!given)
        return ct_fail(CT_INVALID, "has no \"role\"");
    CT_SCOPED char *shown = json_dumps(given, JSON_ENCODE_ANY);
    return ct_fail(CT_INVALID, "has the role %.60s; use system, user, assistant or tool", shown);
}

/* Beside a call, the content may be null or absent. OLMo's calls are text in "function_calls". */
static ct_status settle_content(json_t *message, bool was_null) {
    json_t *content = either(message, "content", "value");
    bool calls = chat_has_calls(message);
    if (json_is_string(content) || json_is_array(content))
        json_object_set(message, "content", content);
    else if (!content && (calls || either(message, "function_call", "function_calls")))
        json_object_set_new(message, "content", was_null && calls ? json_null() : json_string(""));
    else
        return ct_fail(CT_INVALID, "needs a string as its \"content\"");
    return CT_OK;
}

static ct_status settle(chat_line *line, json_t *message, bool unmask, bool *scored) {
    if (!json_is_object(message))
        return ct_fail(CT_INVALID, "is not an object with a \"role\" and \"content\"");
    bool was_null = json_is_null(json_object_get(message, "content"));
    drop_nulls(message);
    const char *role = json_string_value(either(message, "role", "from"));
    bool is_call = role && strcasecmp(role, "function_call") == 0;
    CT_TRY(settle_role(message));
    CT_TRY(calls_settle(line, message));
    CT_TRY(settle_content(message, was_null));
    CT_TRY(is_call ? calls_from_text(message) : calls_from_parts(message));
    verdict marks;
    CT_TRY(verdict_begin(line, message, unmask, &marks));
    CT_TRY(parts_join(line, message, &marks));
    return verdict_finish(line, message, marks, scored);
}

/* ShareGPT keeps the system prompt beside the chat. Returns whether it became a message. */
static bool adopt_system(chat_line *line, json_t *system) {
    if (!has_substance(system))
        return false;
    json_auto_t *message = json_pack("{sssO}", "role", "system", "content", system);
    chat_line apart = {.sample = line->sample}; /* as its marks count for nothing */
    ct_status status = parts_join(&apart, message, &(verdict){0});
    chat_line_free(&apart);
    const json_t *content = json_object_get(message, "content");
    const json_t *first = json_array_get(line->input.messages, 0);
    if (status != CT_OK || !json_is_string(content))
        chat_sample_report(line->sample, LINE_UNUSED_FIELD, "system");
    else if (!chat_has_role(first, "system"))
        return json_array_insert(line->input.messages, 0, message) == 0;
    else if (!json_equal(content, json_object_get(first, "content")))
        line->sample->findings |= LINE_SECOND_SYSTEM;
    return false;
}

static ct_status read_messages(chat_line *line, const json_t *object) {
    json_t *messages = line->input.messages;
    bool unmask = false;
    if (mark_read(object, "unmask", &unmask, line->sample) != CT_OK)
        return ct_fail(CT_INVALID, "the line %s", ct_error());
    size_t count = json_array_size(messages);
    bool *scored = line->scoring.messages = ct_allocate((int64_t)count + 1, sizeof *scored);
    for (size_t i = 0; i < count; i++)
        if (settle(line, json_array_get(messages, i), unmask, &scored[i]) != CT_OK)
            return ct_fail(CT_INVALID, "message %zu %s", i + 1, ct_error());
    if (adopt_system(line, json_object_get(object, "system"))) {
        memmove(scored + 1, scored, count * sizeof *scored);
        scored[0] = false;
    }
    return CT_OK;
}

static ct_status read_arguments(chat_line *line, json_t *object) {
    bool quoted = unquote(object, "chat_template_kwargs");
    json_t *arguments = json_object_get(object, "chat_template_kwargs");
    if (!quoted)
        drop_nulls(arguments);
    /* transformers takes the tools as an argument too. */
    if (has_field(arguments, "tools") && !has_substance(json_object_get(object, "tools"))) {
        json_object_set(object, "tools", json_object_get(arguments, "tools"));
        json_object_del(arguments, "tools");
    }
    if (json_is_false(json_object_get(arguments, "add_generation_prompt")))
        json_object_del(arguments, "add_generation_prompt");
    if (arguments && chat_check_arguments(arguments) != CT_OK)
        return ct_fail(CT_INVALID, "\"chat_template_kwargs\" %s", ct_error());
    line->input.arguments = arguments;
    return CT_OK;
}

/* ShareGPT's keys, or LLaMA-Factory's role for a call. */
static bool is_from_factory(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (has_field(message, "from") || chat_has_role(message, "function_call"))
            return true;
    }
    return false;
}

const char *chat_line_key(const json_t *line) {
    static const char *const usual[] = {"messages", "conversations", "conversation"};
    for (int i = 0; i < CT_COUNT(usual); i++)
        if (has_substance(json_object_get(line, usual[i])))
            return usual[i];
    for (int i = 0; i < CT_COUNT(usual); i++)
        if (json_object_get(line, usual[i]))
            return usual[i];
    return NULL;
}

/* A CSV file holds a chat as JSON within a string. */
ct_status chat_line_read(json_t *object, const char *key, chat_line *line) {
    unquote(object, key);
    line->input.messages = json_object_get(object, key);
    if (json_array_size(line->input.messages) == 0)
        return ct_fail(CT_INVALID, "\"%s\" must be a JSON array of at least one message", key);
    drop_nulls(object);
    line->wrapped_tools = is_from_factory(line->input.messages) && tools_wrap(object);
    CT_TRY(read_messages(line, object));
    CT_TRY(read_arguments(line, object));
    CT_TRY(tools_read(object, &line->input.tools));
    unused_fields_report(line, object);
    return CT_OK;
}

void chat_line_free(chat_line *line) {
    free(line->scoring.messages);
    free(line->scoring.skipped);
}
