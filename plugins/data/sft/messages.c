/* The forms that chats come in: transformers', OpenAI's and ShareGPT's. */
#include "plugins/data/sft/lines.h"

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

/* Makes one string of the parts at `key`. Axolotl marks those that are not to be scored. */
static ct_status join_parts(chat_line *line, json_t *message, const char *key) {
    const json_t *parts = json_object_get(message, key);
    json_auto_t *joined = json_string("");
    text_buffer text = {0};
    text_add(&text, "");
    ct_status status = CT_OK;
    for (size_t i = 0; status == CT_OK && i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *words = json_object_get(part, "text");
        bool scored = true;
        if (!json_is_string(words)) {
            status = ct_fail(CT_INVALID, "has %s that is not text, in part %zu", key, i + 1);
            break;
        }
        status = mark_read(part, "weight", &scored, &line->findings);
        if (status == CT_OK)
            status = mark_read(part, "train", &scored, &line->findings);
        int64_t start = text.length;
        text_append(&text, json_string_value(words), (int64_t)json_string_length(words));
        if (!scored)
            mark_skip(line, joined, start, text.length);
    }
    json_string_setn(joined, text.bytes, text.length);
    json_object_set(message, key, joined);
    free(text.bytes);
    return status;
}

/* Beside a call, the content may be null or absent. */
static ct_status settle_content(chat_line *line, json_t *message, bool was_null) {
    json_t *content = either(message, "content", "value");
    if (json_is_string(content) || json_is_array(content))
        json_object_set(message, "content", content);
    else if (!content && chat_has_calls(message))
        json_object_set_new(message, "content", was_null ? json_null() : json_string(""));
    else
        return ct_fail(CT_INVALID, "needs a string as its \"content\"");
    if (json_is_array(content))
        CT_TRY(join_parts(line, message, "content"));
    if (json_is_array(json_object_get(message, "reasoning_content")))
        CT_TRY(join_parts(line, message, "reasoning_content"));
    return CT_OK;
}

static ct_status settle(chat_line *line, json_t *message) {
    if (!json_is_object(message))
        return ct_fail(CT_INVALID, "is not an object with a \"role\" and \"content\"");
    bool was_null = json_is_null(json_object_get(message, "content"));
    drop_nulls(message);
    CT_TRY(settle_role(message));
    CT_TRY(calls_settle(message, &line->findings));
    return settle_content(line, message, was_null);
}

/* ShareGPT keeps the system prompt beside the chat. Returns whether it became a message. */
static bool adopt_system(chat_line *line, json_t *system) {
    const json_t *first = json_array_get(line->input.messages, 0);
    if (json_string_length(system) == 0)
        return false;
    if (!chat_has_role(first, "system"))
        return json_array_insert_new(line->input.messages, 0,
                                     json_pack("{sssO}", "role", "system", "content", system)) == 0;
    if (!json_equal(system, json_object_get(first, "content")))
        line->findings |= LINE_SECOND_SYSTEM;
    return false;
}

static ct_status read_messages(chat_line *line, const json_t *object) {
    json_t *messages = line->input.messages;
    bool unmask = false;
    if (mark_read(object, "unmask", &unmask, &line->findings) != CT_OK)
        return ct_fail(CT_INVALID, "the line %s", ct_error());
    size_t count = json_array_size(messages);
    bool *scored = line->scoring.messages = ct_allocate((int64_t)count + 1, sizeof *scored);
    for (size_t i = 0; i < count; i++) {
        json_t *message = json_array_get(messages, i);
        if (settle(line, message) != CT_OK ||
            marks_read(line, message, unmask, &scored[i]) != CT_OK)
            return ct_fail(CT_INVALID, "message %zu %s", i + 1, ct_error());
    }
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
    if (arguments && chat_check_arguments(arguments) != CT_OK)
        return ct_fail(CT_INVALID, "\"chat_template_kwargs\" %s", ct_error());
    line->input.arguments = arguments;
    return CT_OK;
}

ct_status chat_line_read(json_t *object, const char *field, chat_line *line) {
    static const char *const usual[] = {"messages", "conversations", "conversation"};
    static const char *const media[] = {"image", "images", "videos", "audios"};
    for (int i = 0; !field && i < CT_COUNT(usual); i++)
        if (json_object_get(object, usual[i]) && !json_is_null(json_object_get(object, usual[i])))
            field = usual[i];
    line->input.messages = field ? json_object_get(object, field) : NULL;
    if (!line->input.messages)
        return CT_NOT_FOUND;
    if (json_array_size(line->input.messages) == 0)
        return ct_fail(CT_INVALID, "\"%s\" must be an array of at least one message", field);
    drop_nulls(object);
    for (int i = 0; i < CT_COUNT(media); i++) {
        const json_t *given = json_object_get(object, media[i]);
        if (json_array_size(given) || json_object_size(given) || json_string_length(given))
            line->findings |= LINE_MEDIA;
    }
    CT_TRY(read_messages(line, object));
    CT_TRY(tools_read(object, &line->input.tools));
    return read_arguments(line, object);
}

void chat_line_free(chat_line *line) {
    free(line->scoring.messages);
    free(line->scoring.skipped);
}
