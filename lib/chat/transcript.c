/* Runs the template on a chat, and follows each of the chat's strings into the text. */
#include "lib/chat/internal.h"

const char *const chat_reasoning_keys[CHAT_REASONING_KEYS] = {"reasoning_content", "thinking",
                                                              "reasoning"};

/* Templates disagree on how a call comes, so these are tried in turn. With neither bit, a call's
 * content is as given, and arguments that came as a string are parsed. */
enum { OTHER_CONTENT = 1, ARGUMENTS_AS_GIVEN = 2, FORMS = 4 };

static void follow(transcript *self, json_t *value, chat_field field) {
    json_array_append(self->values, value);
    CT_APPEND(self->fields, self->field_count, field);
}

static void follow_strings(transcript *self, json_t *value, chat_field field) {
    if (json_is_string(value))
        follow(self, value, field);
    for (size_t i = 0; i < json_array_size(value); i++)
        follow_strings(self, json_array_get(value, i), field);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        follow_strings(self, json_object_iter_value(at), field);
}

static void follow_message(transcript *self, int64_t index) {
    const json_t *message = transcript_message(self, index);
    follow_strings(self, json_object_get(message, "content"), (chat_field){FIELD_CONTENT, index});
    for (int i = 0; i < CHAT_REASONING_KEYS; i++)
        follow_strings(self, json_object_get(message, chat_reasoning_keys[i]),
                       (chat_field){FIELD_REASONING, index});
    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = chat_call_function(call);
        chat_field field = {FIELD_CALL, index, (int64_t)i};
        follow_strings(self, json_object_get(call, "id"), field);
        follow_strings(self, json_object_get(function, "name"), field);
        follow_strings(self, json_object_get(function, "arguments"), field);
    }
    follow_strings(self, json_object_get(message, "tool_responses"),
                   (chat_field){FIELD_RESULT, index});
}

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
    follow(self, parsed, (chat_field){FIELD_MISPRINT, -1});
}

/* A copy of a message that has calls, in one of the forms. */
static json_t *in_form(transcript *self, json_t *original, int form) {
    json_t *message = json_copy(original), *content = json_object_get(message, "content");
    if ((form & OTHER_CONTENT) && json_string_length(content) == 0)
        json_object_set_new(message, "content",
                            json_is_null(content) ? json_string("") : json_null());
    if (json_is_null(json_object_get(message, "content")))
        follow(self, json_null(), (chat_field){FIELD_MISPRINT, -1});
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
    chat_field *field = &self->fields[span.source];
    if (field->kind == FIELD_MISPRINT) {
        self->misprinted = true;
        return;
    }
    CT_APPEND(self->passages, self->passage_count,
              (chat_passage){span, field, .repeat = range_end(span.from) <= field->printed});
    field->printed = ct_max(field->printed, range_end(span.from));
}

static ct_status make_in_form(const chat_template *chat, const chat_input *input, int form,
                              transcript *self) {
    *self = (transcript){.chat = chat, .input = *input, .values = json_array()};
    self->fields = ct_grow(NULL, 0, sizeof *self->fields);
    self->input.messages = json_copy(input->messages);
    for (size_t i = 0; i < json_array_size(input->tools); i++)
        follow_strings(self, json_array_get(input->tools, i),
                       (chat_field){FIELD_TOOL, -1, (int64_t)i});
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
    return status;
}

/* 0 for a text with nothing wrong in its calls. */
static int flaws_of(const transcript *self) {
    return self->misprinted + 2 * ((find_omissions(self) & CHAT_LOST_CALL) != 0);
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
