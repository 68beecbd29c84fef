/* Lines that are a prompt and its answer, or one text: Alpaca's, and TRL's. */
#include "plugins/data/sft/lines.h"

ct_status alpaca_to_chat(json_t *object, chat_sample *sample) {
    json_auto_t *messages = json_array();
    json_t *output;
    CT_TRY(alpaca_read_prompt(object, messages, sample, LINE_UNUSED_COLUMN));
    CT_TRY(text_column_read(object, "output", &output));
    const json_t *question = json_array_get(messages, json_array_size(messages) - 1);
    if (!has_substance(json_object_get(question, "content")) || !has_substance(output))
        sample->findings |= LINE_EMPTY_HALF;
    message_add(messages, "assistant", output);
    json_object_del(object, "output");
    json_object_set(object, "messages", messages);
    return CT_OK;
}

bool completion_has_messages(const json_t *object) {
    const json_t *prompt = json_object_get(object, "prompt");
    const json_t *completion = json_object_get(object, "completion");
    return json_is_array(prompt) || json_is_array(completion) || quotes_messages(prompt) ||
           quotes_reply(completion);
}

ct_status completion_to_chat(json_t *object, size_t *completion_count) {
    unquote(object, "prompt");
    unquote(object, "completion");
    json_t *prompt = json_object_get(object, "prompt");
    json_t *completion = json_object_get(object, "completion");
    *completion_count = json_array_size(completion);
    if (!json_is_array(prompt) || *completion_count == 0)
        return ct_fail(CT_INVALID, "the prompt and the completion must both be strings, or both "
                                   "be JSON arrays of messages");
    json_t *messages = json_copy(prompt);
    json_array_extend(messages, completion);
    json_object_set_new(object, "messages", messages);
    json_object_del(object, "prompt");
    json_object_del(object, "completion");
    return CT_OK;
}

ct_status plain_line_read(const plain_encoder *with, json_t *object, bool has_prompt,
                          chat_sample *sample) {
    json_auto_t *nothing = json_string("");
    json_t *prompt = nothing, *completion;
    if (has_prompt)
        CT_TRY(text_column_read(object, "prompt", &prompt));
    CT_TRY(text_column_read(object, has_prompt ? "completion" : "text", &completion));
    plain_report_unused(object, sample, LINE_UNUSED_COLUMN);
    if (!has_substance(prompt) && !has_substance(completion))
        return CT_OK;
    if (!has_substance(completion))
        sample->findings |= LINE_EMPTY_HALF;
    int64_t unscored = 0;
    CT_TRY(plain_encode(with, prompt, completion, &sample->ids, &unscored));
    for (int64_t i = 0; i < sample->ids.count; i++)
        token_list_add(&sample->labels, i < unscored ? CT_NO_TARGET : sample->ids.ids[i]);
    return CT_OK;
}
