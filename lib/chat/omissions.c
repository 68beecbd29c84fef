/* Which parts of a chat never reach its text. */
#include "lib/chat/internal.h"

static int64_t last_reply(const transcript *self) {
    int64_t index = (int64_t)json_array_size(self->input.messages) - 1;
    while (index >= 0 && !chat_has_role(transcript_message(self, index), "assistant"))
        index--;
    return index;
}

static uint32_t finding_for_content(const json_t *message) {
    if (chat_has_role(message, "assistant"))
        return CHAT_LOST_REPLY;
    if (chat_has_role(message, "user"))
        return CHAT_LOST_USER;
    if (chat_has_role(message, "system"))
        return CHAT_LOST_SYSTEM;
    return chat_has_role(message, "developer") ? CHAT_LOST_DEVELOPER : CHAT_LOST_RESULT;
}

/* Templates drop the reasoning of earlier replies by design. */
static uint32_t finding_for(const transcript *self, const chat_field *field) {
    switch (field->kind) {
    case FIELD_CONTENT:
        return finding_for_content(transcript_message(self, field->message));
    case FIELD_REASONING:
        return field->message == last_reply(self) ? CHAT_LOST_REASONING : 0;
    case FIELD_CALL_NAME:
    case FIELD_CALL_ARGUMENTS:
        return CHAT_LOST_CALL;
    case FIELD_RESULT:
        return CHAT_LOST_RESULT;
    case FIELD_TOOL_NAME:
    case FIELD_TOOL_DETAILS:
        return CHAT_LOST_TOOL;
    case FIELD_OTHER:
        return CHAT_LOST_FIELD;
    default:
        return 0;
    }
}

/* Reasoning may also open the content, as <think>...</think>. */
static bool loses_inline_reasoning(const transcript *self, int64_t reply) {
    const json_t *content = json_object_get(transcript_message(self, reply), "content");
    const char *text = json_string_value(content);
    const char *end = text ? strstr(text, "</think>") : NULL;
    if (!end)
        return false;
    const char *opening = memmem(text, end - text, "<think>", strlen("<think>"));
    int64_t start = opening ? opening - text + (int64_t)strlen("<think>") : 0;
    ct_range reasoning = {start, jinja_trimmed_length(text + start, end - text - start)};
    for (int64_t i = 0; i < self->passage_count; i++) {
        const jinja_span *span = &self->passages[i].span;
        if (json_array_get(self->values, span->source) == content &&
            ct_range_overlap(span->from, reasoning).count > 0)
            return false;
    }
    return reasoning.count > 0;
}

static bool same_part(const chat_field *a, const chat_field *b) {
    return a->kind == b->kind && a->message == b->message && a->item == b->item;
}

/* A part, such as one call's arguments, is lost if it has text and none of its strings is printed.
 */
void report_omissions(const transcript *self, chat_sample *sample) {
    if (loses_inline_reasoning(self, last_reply(self)))
        sample->findings |= CHAT_LOST_REASONING;
    for (int64_t next = 0; next < self->field_count;) {
        const chat_field *first = &self->fields[next];
        bool has_text = false, printed = false;
        for (; next < self->field_count && same_part(first, &self->fields[next]); next++) {
            has_text |= transcript_has_text(self, next);
            printed |= self->fields[next].printed > 0;
        }
        if (has_text && !printed)
            chat_sample_report(sample, finding_for(self, first), first->key);
    }
}
