/* An empty message leaves no passage to show where its turn is. So the chat is printed again with a
 * placeholder in each. If nothing else changes, the replies of that text are those of the real one.
 */
#include "lib/chat/internal.h"

#define PLACEHOLDER "Placeholder"

static bool is_empty(const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    return json_is_string(content) && !chat_has_calls(message) &&
           is_blank(json_string_value(content), (int64_t)json_string_length(content));
}

/* NULL if no message needs a placeholder. Those before the first reply never do. */
static json_t *filled_messages(const transcript *whole) {
    json_t *messages = NULL;
    int64_t count = (int64_t)json_array_size(whole->input.messages);
    CT_SCOPED bool *printed = ct_allocate(count + 1, sizeof *printed);
    for (int64_t i = 0; i < whole->passage_count; i++)
        if (whole->passages[i].field->message >= 0)
            printed[whole->passages[i].field->message] = true;
    bool replied = false;
    for (int64_t i = 0; i < count; i++) {
        json_t *message = transcript_message(whole, i);
        replied |= chat_has_role(message, "assistant");
        if (!replied || printed[i] || !is_empty(message))
            continue;
        if (!messages)
            messages = json_copy(whole->input.messages);
        message = json_copy(message);
        json_object_set_new(message, "content", json_string(PLACEHOLDER));
        json_array_set_new(messages, i, message);
    }
    return messages;
}

/* For each offset in the filled text, the one in the real text; or NULL if the texts differ in more
 * than the placeholders. The caller frees it. */
static int64_t *match_texts(const transcript *whole, const transcript *filled) {
    const text_buffer *text = &filled->text;
    CT_SCOPED bool *added = ct_allocate(text->length + 1, sizeof *added);
    for (int64_t i = 0; i < filled->passage_count; i++) {
        const chat_passage *passage = &filled->passages[i];
        int64_t message = passage->field->message;
        if (passage->field->kind == FIELD_CONTENT &&
            transcript_message(filled, message) != transcript_message(whole, message) &&
            is_empty(transcript_message(whole, message)))
            memset(added + passage->span.bytes.first, true, passage->span.bytes.count);
    }
    int64_t *offsets = ct_allocate(text->length + 1, sizeof *offsets), real = 0;
    bool same = true;
    for (int64_t at = 0; same && at < text->length; at++) {
        if (!added[at])
            same = real < whole->text.length && text->bytes[at] == whole->text.bytes[real++];
        offsets[at + 1] = real;
    }
    if (same && real == whole->text.length)
        return offsets;
    free(offsets);
    return NULL;
}

static ct_status find_through(const transcript *filled, const int64_t *offsets,
                              reply_parts *found) {
    CT_TRY(find_replies(filled, found));
    int64_t kept = 0;
    for (int64_t i = 0; i < found->count; i++) {
        reply_part part = found->parts[i];
        int64_t start = offsets[part.bytes.first], end = offsets[range_end(part.bytes)];
        if (end > start)
            found->parts[kept++] = (reply_part){part.message, {start, end - start}};
    }
    found->count = kept;
    return CT_OK;
}

ct_status find_replies_with_placeholders(const transcript *whole, reply_parts *found) {
    json_auto_t *messages = filled_messages(whole);
    if (!messages)
        return find_replies(whole, found);
    chat_input input = whole->input;
    input.messages = messages;
    transcript filled;
    CT_SCOPED int64_t *offsets =
        transcript_make(whole->chat, &input, &filled) == CT_OK ? match_texts(whole, &filled) : NULL;
    ct_status status = offsets ? find_through(&filled, offsets, found) : find_replies(whole, found);
    transcript_free(&filled);
    return status;
}
