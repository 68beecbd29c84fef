/* A message's content or reasoning that comes as a list of parts. */
#include "lib/samples/lines.h"

static bool is_reasoning(const json_t *part) {
    const char *type = json_string_value(json_object_get(part, "type"));
    return chat_is_among(type, chat_reasoning_keys, CHAT_REASONING_KEYS);
}

/* A part of reasoning may hold its text under the name of its type. LLaMA-Factory's parts have a
 * "value", which for other types is a file's name. */
static const json_t *words_of(const json_t *part) {
    const char *type = json_string_value(json_object_get(part, "type"));
    if (json_is_string(part))
        return part;
    if (has_field(part, "text"))
        return json_object_get(part, "text");
    if (is_reasoning(part) && has_field(part, type))
        return json_object_get(part, type);
    bool is_text = is_reasoning(part) || (type && strcmp(type, "text") == 0);
    return is_text ? json_object_get(part, "value") : NULL;
}

/* Where the message has its reasoning, or else where the template looks for it. */
static const char *reasoning_key(const chat_line *line, const json_t *message) {
    for (int i = 0; i < CHAT_REASONING_KEYS; i++)
        if (json_object_get(message, chat_reasoning_keys[i]))
            return chat_reasoning_keys[i];
    for (int i = 0; line->chat && i < CHAT_REASONING_KEYS; i++)
        if (chat_template_reads(line->chat, chat_reasoning_keys[i]))
            return chat_reasoning_keys[i];
    return chat_reasoning_keys[0];
}

/* Moves such parts out of the content. Returns the key that they went to, or NULL. */
static const char *move_reasoning(const chat_line *line, json_t *message) {
    const json_t *parts = json_object_get(message, "content");
    json_auto_t *answer = json_array();
    json_auto_t *thoughts = json_array();
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        json_array_append(is_reasoning(part) ? thoughts : answer, part);
    }
    if (json_array_size(thoughts) == 0)
        return NULL;
    const char *key = reasoning_key(line, message);
    json_t *own = json_object_get(message, key), *all = json_array();
    if (json_is_array(own))
        json_array_extend(all, own);
    else if (json_is_string(own) && !json_equal(own, words_of(json_array_get(thoughts, 0))))
        json_array_append(all, own);
    json_array_extend(all, thoughts);
    json_object_set_new(message, key, all);
    json_object_set(message, "content", answer);
    return key;
}

/* A part with no mark of its own is scored if its message is. */
static ct_status add_part(chat_line *line, const json_t *part, const json_t *joined,
                          text_buffer *text, verdict *marks) {
    bool scored = marks->scored, marked = has_field(part, "weight");
    CT_TRY(mark_read(part, "weight", &scored, line->sample));
    CT_TRY(marks_read(part, &scored, &marked, line->sample));
    marks->wanted |= marked && scored;
    const json_t *words = words_of(part);
    int64_t start = text->length;
    text_append(text, json_string_value(words), (int64_t)json_string_length(words));
    if (!scored)
        mark_skip(line, joined, start, text->length);
    return CT_OK;
}

static ct_status join(chat_line *line, json_t *message, const char *key, verdict *marks) {
    const json_t *parts = json_object_get(message, key);
    if (!json_is_array(parts))
        return CT_OK;
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!json_is_string(words_of(json_array_get(parts, i))))
            return ct_fail(CT_INVALID, "has %s that is not text, in part %zu", key, i + 1);
    json_t *joined = json_string("");
    text_buffer text = {0};
    text_add(&text, "");
    ct_status status = CT_OK;
    for (size_t i = 0; status == CT_OK && i < json_array_size(parts); i++)
        status = add_part(line, json_array_get(parts, i), joined, &text, marks);
    json_string_setn(joined, text.bytes, text.length);
    json_object_set_new(message, key, joined);
    free(text.bytes);
    return status;
}

ct_status parts_join(chat_line *line, json_t *message, verdict *marks) {
    bool listed = json_is_array(json_object_get(message, "content"));
    const char *moved_to = listed ? move_reasoning(line, message) : NULL;
    /* Details decide for the parts that have no mark, whatever the role. */
    verdict of_parts = {.scored = marks->scored || has_field(message, "train_detail") ||
                                  has_field(message, "training_detail")};
    CT_TRY(join(line, message, "content", &of_parts));
    CT_TRY(join(line, message, moved_to ? moved_to : "reasoning_content", &of_parts));
    marks->wanted = of_parts.wanted;
    return CT_OK;
}
