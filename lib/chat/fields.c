/* Which of a chat's values are followed into its text, and as what. */
#include "lib/chat/internal.h"

const char *const chat_reasoning_keys[CHAT_REASONING_KEYS] = {"reasoning_content", "thinking",
                                                              "reasoning"};

void follow_value(transcript *self, json_t *value, chat_field field) {
    json_array_append(self->values, value);
    CT_APPEND(self->fields, self->field_count, field);
}

/* At any depth. Numbers count only as arguments, and a schema's types say too little to count. */
static void follow_within(transcript *self, json_t *value, chat_field field) {
    if (json_is_string(value) || (json_is_number(value) && field.kind == FIELD_CALL_ARGUMENTS))
        follow_value(self, value, field);
    for (size_t i = 0; i < json_array_size(value); i++)
        follow_within(self, json_array_get(value, i), field);
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        if (field.kind != FIELD_TOOL_DETAILS || strcmp(key, "type") != 0)
            follow_within(self, member, field);
    }
}

/* What a tool or a call holds besides the labels that name it. */
static void follow_body(transcript *self, json_t *function, chat_field field) {
    static const char *const labels[] = {"name", "id", "type", "index"};
    if (!json_is_object(function))
        follow_within(self, function, field);
    const char *key;
    json_t *member;
    json_object_foreach (function, key, member) {
        if (!chat_is_among(key, labels, CT_COUNT(labels)))
            follow_within(self, member, field);
    }
}

void follow_tools(transcript *self) {
    for (int64_t i = 0; i < (int64_t)json_array_size(self->input.tools); i++) {
        json_t *function = chat_call_function(json_array_get(self->input.tools, i));
        follow_within(self, json_object_get(function, "name"),
                      (chat_field){FIELD_TOOL_NAME, -1, i});
        follow_body(self, function, (chat_field){FIELD_TOOL_DETAILS, -1, i});
    }
}

static void follow_call(transcript *self, json_t *call, int64_t message, int64_t item) {
    json_t *function = chat_call_function(call), *id = json_object_get(call, "id");
    json_t *name = json_object_get(function, "name");
    json_t *arguments = json_object_get(function, "arguments");
    /* Some templates print only the id, and expect it to be like functions.NAME:0. */
    bool id_has_name = json_is_string(id) && json_is_string(name) &&
                       strstr(json_string_value(id), json_string_value(name));
    follow_within(self, id,
                  (chat_field){id_has_name ? FIELD_CALL_NAME : FIELD_CALL_ID, message, item});
    follow_within(self, name, (chat_field){FIELD_CALL_NAME, message, item});
    chat_field field = {FIELD_CALL_ARGUMENTS, message, item};
    if (arguments)
        follow_within(self, arguments, field);
    else
        follow_body(self, function, field);
}

static void follow_other_fields(transcript *self, json_t *message, int64_t index) {
    /* Those followed already, those that belong to a turn's header, and marks. */
    static const char *const known[] = {
        "content", "value", "tool_calls",   "tool_responses", "role",  "from",     "name",
        "id",      "type",  "tool_call_id", "weight",         "train", "training", "loss_weight"};
    const char *key;
    json_t *value;
    int64_t item = 0;
    json_object_foreach (message, key, value) {
        if (!chat_is_among(key, known, CT_COUNT(known)) &&
            !chat_is_among(key, chat_reasoning_keys, CHAT_REASONING_KEYS))
            follow_within(self, value, (chat_field){FIELD_OTHER, index, item++, key});
    }
}

void follow_message(transcript *self, int64_t index) {
    json_t *message = transcript_message(self, index);
    follow_within(self, json_object_get(message, "content"), (chat_field){FIELD_CONTENT, index});
    for (int i = 0; i < CHAT_REASONING_KEYS; i++)
        follow_within(self, json_object_get(message, chat_reasoning_keys[i]),
                      (chat_field){FIELD_REASONING, index});
    const json_t *calls = json_object_get(message, "tool_calls");
    for (int64_t i = 0; i < (int64_t)json_array_size(calls); i++)
        follow_call(self, json_array_get(calls, i), index, i);
    follow_within(self, json_object_get(message, "tool_responses"),
                  (chat_field){FIELD_RESULT, index});
    follow_other_fields(self, message, index);
}
