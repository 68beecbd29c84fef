/* Alpaca's columns as the start of a chat, as LLaMA-Factory reads them. */
#include "lib/samples/lines.h"

void message_add(json_t *messages, const char *role, json_t *content) {
    json_array_append_new(messages, json_pack("{sssO}", "role", role, "content", content));
}

static ct_status add_history(json_t *messages, json_t *object) {
    unquote(object, "history");
    const json_t *history = json_object_get(object, "history");
    bool valid = json_is_array(history) || !has_field(object, "history");
    for (size_t i = 0; valid && i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        valid = json_array_size(pair) == 2 && json_is_string(question) && json_is_string(answer);
        if (valid) {
            message_add(messages, "user", question);
            message_add(messages, "assistant", answer);
        }
    }
    return valid ? CT_OK
                 : ct_fail(CT_INVALID, "the history must be JSON pairs of strings, such as "
                                       "[[\"Hi\", \"Hello!\"]]");
}

static json_t *join_lines(const json_t *first, const json_t *second) {
    text_buffer text = {0};
    text_append(&text, json_string_value(first), (int64_t)json_string_length(first));
    text_add(&text, has_substance(first) && has_substance(second) ? "\n" : "");
    text_append(&text, json_string_value(second), (int64_t)json_string_length(second));
    CT_SCOPED char *bytes = text.bytes;
    return json_stringn(bytes, text.length);
}

/* Columns that seem meant as an optional one, and differ from it. "context" is Dolly's input. */
static void report_lookalikes(json_t *object, chat_sample *sample, uint64_t finding) {
    static const char *const names[][2] = {
        {"input", "input"}, {"context", "input"}, {"system", "system"}, {"history", "history"}};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        for (int i = 0; has_substance(value) && i < CT_COUNT(names); i++)
            if (strcasecmp(key, names[i][0]) == 0 &&
                !json_equal(value, json_object_get(object, names[i][1])))
                chat_sample_report(sample, finding, key);
    }
}

ct_status alpaca_read_prompt(json_t *object, json_t *messages, chat_sample *sample,
                             uint64_t if_unused) {
    static const char *const used[] = {"instruction", "input", "history"};
    json_t *instruction, *input;
    CT_TRY(text_column_read(object, "instruction", &instruction));
    CT_TRY(text_column_read(object, "input", &input));
    CT_TRY(add_history(messages, object));
    json_auto_t *question = join_lines(instruction, input);
    message_add(messages, "user", question);
    report_lookalikes(object, sample, if_unused);
    for (int i = 0; i < CT_COUNT(used); i++)
        json_object_del(object, used[i]);
    tools_wrap(object);
    return CT_OK;
}
