/* Runs the template on a chat, and follows each of the chat's strings into the text. */
#include "lib/chat/internal.h"

/* Templates disagree on how a call comes, so these are tried in turn. With neither bit, a call's
 * content is as given, and arguments that came as a string are parsed. */
enum { OTHER_CONTENT = 1, ARGUMENTS_AS_GIVEN = 2, FORMS = 4 };

static void parse_arguments(transcript *self, json_t *function) {
    const json_t *given = json_object_get(function, "arguments");
    const char *text = json_string_value(given);
    if (!text)
        return;
    int64_t length = (int64_t)json_string_length(given);
    json_auto_t *parsed =
        is_blank(text, length) ? json_object() : json_loadb(text, length, JSON_ALLOW_NUL, NULL);
    if (!json_is_object(parsed)) {
        self->unparsed_arguments = true;
        return;
    }
    json_object_set(function, "arguments", parsed);
    follow_value(self, parsed, (chat_field){FIELD_MISPRINT, -1});
}

/* A copy of a message that has calls, in one of the forms. */
static json_t *in_form(transcript *self, json_t *original, int form) {
    json_t *message = json_copy(original), *content = json_object_get(message, "content");
    if ((form & OTHER_CONTENT) && json_string_length(content) == 0)
        json_object_set_new(message, "content",
                            json_is_null(content) ? json_string("") : json_null());
    if (json_is_null(json_object_get(message, "content")))
        follow_value(self, json_null(), (chat_field){FIELD_MISPRINT, -1});
    json_t *calls = json_deep_copy(json_object_get(message, "tool_calls"));
    for (size_t i = 0; !(form & ARGUMENTS_AS_GIVEN) && i < json_array_size(calls); i++)
        parse_arguments(self, chat_call_function(json_array_get(calls, i)));
    json_object_set_new(message, "tool_calls", calls);
    return message;
}

static void take_span(transcript *self, jinja_span span) {
    if (span.source == JINJA_GENERATED) {
        CT_APPEND(self->generated, self->generated_count, span.bytes);
        return;
    }
    const chat_field *field = &self->fields[span.source];
    if (field->kind == FIELD_MISPRINT) {
        self->misprinted = true;
        return;
    }
    CT_APPEND(self->passages, self->passage_count, (chat_passage){span, field});
}

static ct_status make_in_form(const chat_template *chat, const chat_input *input, int form,
                              transcript *self) {
    *self = (transcript){.chat = chat, .input = *input, .values = json_array()};
    self->fields = ct_grow(NULL, 0, sizeof *self->fields);
    self->input.messages = json_copy(input->messages);
    follow_tools(self);
    for (size_t i = 0; i < json_array_size(input->messages); i++) {
        json_t *message = json_array_get(input->messages, i);
        if (chat_has_calls(message))
            json_array_set_new(self->input.messages, i, in_form(self, message, form));
        follow_message(self, (int64_t)i);
    }
    jinja_trace trace = {self->values};
    ct_status status = chat_print(chat, &self->input, false, &trace, &self->text);
    for (int64_t i = 0; status == CT_OK && i < trace.count; i++)
        take_span(self, trace.spans[i]);
    free(trace.spans);
    mark_repeats(self);
    gap last = transcript_gap(self, self->passage_count - 1, self->passage_count);
    self->footer =
        last.after && trace.loop_end >= last.bytes.first ? trace.loop_end : self->text.length;
    return status;
}

/* 0 for a text with nothing wrong in its calls. */
static int flaws_of(const transcript *self) {
    chat_sample sample = {0};
    report_omissions(self, &sample);
    return self->misprinted + 2 * ((sample.findings & CHAT_LOST_CALL) != 0);
}

ct_status transcript_make(const chat_template *chat, const chat_input *input, transcript *made) {
    ct_status status = make_in_form(chat, input, 0, made);
    bool calls = false, unparsed = made->unparsed_arguments;
    for (size_t i = 0; i < json_array_size(input->messages); i++)
        calls |= chat_has_calls(json_array_get(input->messages, i));
    CT_SCOPED char *fault = status == CT_OK ? NULL : ct_format("%s", ct_error());
    for (int form = 1; calls && form < FORMS && (status != CT_OK || flaws_of(made) > 0); form++) {
        transcript other;
        if (make_in_form(chat, input, form, &other) == CT_OK &&
            (status != CT_OK || flaws_of(&other) < flaws_of(made))) {
            transcript_free(made);
            *made = other;
            status = CT_OK;
        } else {
            transcript_free(&other);
        }
    }
    made->unparsed_arguments = unparsed;
    return status == CT_OK ? CT_OK : ct_fail(status, "%s", fault);
}

void transcript_free(transcript *self) {
    json_decref(self->input.messages);
    json_decref(self->values);
    free(self->text.bytes);
    free(self->fields);
    free(self->passages);
    free(self->generated);
}

gap transcript_gap(const transcript *self, int64_t before, int64_t next) {
    const chat_passage *left = before >= 0 ? &self->passages[before] : NULL;
    const chat_passage *right = next < self->passage_count ? &self->passages[next] : NULL;
    int64_t start = left ? range_end(left->span.bytes) : 0;
    int64_t end = right ? right->span.bytes.first : self->text.length;
    int64_t first = left ? left->field->message + 1 : 0;
    int64_t last = right ? right->field->message : (int64_t)json_array_size(self->input.messages);
    return (gap){.after = left ? &left->span : NULL,
                 .bytes = {start, ct_max(0, end - start)},
                 .messages = ct_max(0, last - first)};
}

ct_range transcript_find_stop(const transcript *self, int64_t start, int64_t end) {
    const char *text = self->text.bytes;
    ct_range first = {0};
    for (size_t i = 0; i < json_array_size(self->chat->stops) && start < end; i++) {
        const json_t *stop = json_array_get(self->chat->stops, i);
        const char *found =
            memmem(text + start, end - start, json_string_value(stop), json_string_length(stop));
        if (found) {
            first = (ct_range){found - text, (int64_t)json_string_length(stop)};
            end = range_end(first);
        }
    }
    return first;
}
