/* Fields beside a chat that look meant for it, and do not reach it. */
#include "lib/samples/lines.h"

static bool is_ungiven_variable(const chat_line *line, const char *key, const json_t *value) {
    static const char *const handled[] = {"messages", "tools", "functions", "system",
                                          "add_generation_prompt"};
    bool empty = !has_substance(value) && !json_is_boolean(value) && !json_is_number(value);
    return !empty && line->chat && chat_template_takes(line->chat, key) &&
           value != line->input.messages && !chat_is_among(key, handled, CT_COUNT(handled));
}

/* Data sets often repeat a part of the chat in such a field, so each counts only if the chat lacks
 * that part. */
static bool is_missed(const chat_line *line, const char *key) {
    const json_t *messages = line->input.messages;
    if (strcmp(key, "system_prompt") == 0)
        return !chat_has_role(json_array_get(messages, 0), "system");
    if (strcmp(key, "chosen") == 0)
        return !chat_has_role(json_array_get(messages, json_array_size(messages) - 1), "assistant");
    if (strcmp(key, "functions") == 0)
        return !line->input.tools;
    return strcmp(key, "documents") == 0;
}

void unused_fields_report(const chat_line *line, json_t *object) {
    static const char *const media[] = {"image", "images", "videos", "audios"};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (json_object_get(line->input.arguments, key))
            continue;
        if (is_ungiven_variable(line, key, value))
            chat_sample_report(line->sample, LINE_UNGIVEN_VARIABLE, key);
        else if (has_substance(value) && chat_is_among(key, media, CT_COUNT(media)))
            line->sample->findings |= LINE_MEDIA;
        else if (has_substance(value) && is_missed(line, key))
            chat_sample_report(line->sample, LINE_UNUSED_FIELD, key);
    }
}

void unused_inputs_report(json_t *object, chat_sample *sample, uint64_t finding) {
    static const char *const inputs[] = {"input", "context", "instruction"};
    const char *prompt = json_string_value(json_object_get(object, "prompt")), *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        /* The prompt was often made from it. */
        if (!has_substance(value) ||
            (prompt && json_is_string(value) && strstr(prompt, json_string_value(value))))
            continue;
        for (int i = 0; i < CT_COUNT(inputs); i++)
            if (strcasecmp(key, inputs[i]) == 0)
                chat_sample_report(sample, finding, key);
    }
}
