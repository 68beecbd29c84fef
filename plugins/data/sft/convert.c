/* From a line to its samples. */
#include "lib/dataset/changes.h"
#include "plugins/data/sft/lines.h"

static const sft_settings *settings_of(const sample_rules *rules) { return rules->settings; }

static int64_t count_scored(const int32_t *labels, int64_t length) {
    int64_t scored = 0;
    for (int64_t i = 1; i < length; i++)
        scored += labels[i] != CT_NO_TARGET;
    return scored;
}

int32_t sample_scored(const sample_header *sample, int64_t length) {
    return (int32_t)count_scored(sample_labels(sample), length);
}

static void keep_last_reply(chat_line *line) {
    bool found = false;
    for (size_t i = json_array_size(line->input.messages); i-- > 0;) {
        bool *scored = &line->scoring.messages[i];
        *scored = *scored && !found &&
                  chat_has_role(json_array_get(line->input.messages, i), "assistant");
        found |= *scored;
    }
}

static bool has_lesson(const chat_line *line) {
    for (size_t i = 0; i < json_array_size(line->input.messages); i++)
        if (line->scoring.messages[i] ||
            chat_has_role(json_array_get(line->input.messages, i), "assistant"))
            return true;
    return false;
}

/* Applies loss = all, and drops a sample that teaches nothing. */
static void settle_labels(const sample_rules *rules, chat_sample *sample, uint64_t if_dropped) {
    for (int64_t i = 0; settings_of(rules)->loss == LOSS_ALL && i < sample->ids.count; i++)
        sample->labels.ids[i] = sample->ids.ids[i];
    if (count_scored(sample->labels.ids, sample->labels.count) == 0) {
        sample->findings |= if_dropped;
        sample->ids.count = 0;
    }
}

/* Only the last `lesson_count` messages may be scored. */
static ct_status encode_chat(sample_worker *worker, chat_line *line, size_t lesson_count) {
    const sample_rules *rules = worker->rules;
    if (!rules->chat)
        return ct_fail(CT_INVALID, "%s", rules->no_chat);
    if (!has_lesson(line))
        return ct_fail(CT_INVALID, "the chat has no assistant message to learn from; remove it");
    for (size_t i = 0, count = json_array_size(line->input.messages); i < count; i++)
        line->scoring.messages[i] &= count - i <= lesson_count;
    if (settings_of(rules)->loss == LOSS_LAST_REPLY)
        keep_last_reply(line);
    CT_TRY(
        chat_encode(rules->chat, worker->encoder, &line->input, &line->scoring, &worker->sample));
    settle_labels(rules, &worker->sample, LINE_UNSCORED);
    return CT_OK;
}

static ct_status read_chat(sample_worker *worker, json_t *object, line_format format) {
    const char *key = "messages";
    size_t lesson_count = SIZE_MAX;
    if (format == FORMAT_ALPACA)
        CT_TRY(alpaca_to_chat(object, &worker->sample));
    else if (format == FORMAT_COMPLETION)
        CT_TRY(completion_to_chat(object, &lesson_count));
    else
        key = format_chat_key(&settings_of(worker->rules)->formats, object);
    chat_line line = {.chat = worker->rules->chat, .sample = &worker->sample};
    ct_status status = chat_line_read(object, key, &line);
    if (status == CT_OK && !has_lesson(&line) && line_is_pair(object))
        status = format_refuse_pair();
    if (status == CT_OK)
        status = encode_chat(worker, &line, lesson_count);
    if (status == CT_OK)
        worker->changes = chat_line_changes(&line, object);
    chat_line_free(&line);
    return status;
}

static ct_status read_plain(sample_worker *worker, json_t *object, line_format format) {
    const sample_rules *rules = worker->rules;
    if (!rules->tokenizer)
        return ct_fail(CT_INVALID, "%s", rules->no_chat);
    plain_encoder with = {.tokenizer = rules->tokenizer, .encoder = worker->encoder};
    CT_TRY(plain_line_read(&with, object, format == FORMAT_COMPLETION, &worker->sample));
    settle_labels(rules, &worker->sample, LINE_EMPTY);
    return CT_OK;
}

static void add_sample(const chat_sample *from, ct_range part, token_list *output) {
    const int32_t *labels = from->labels.ids + part.first;
    token_list_add(output, (int32_t)part.count);
    token_list_add(output, (int32_t)count_scored(labels, part.count));
    token_list_append(output, from->ids.ids + part.first, part.count);
    token_list_append(output, labels, part.count);
}

/* A lone token teaches nothing. In a packed line it is padding, whose positions are all 0. */
static void add_packed(const chat_sample *from, const token_list *lengths, token_list *output) {
    int64_t done = 0;
    for (int64_t i = 0; i < lengths->count; done += lengths->ids[i++])
        if (i == 0 || lengths->ids[i] > 1)
            add_sample(from, (ct_range){done, lengths->ids[i]}, output);
}

static ct_status convert_tokens(sample_worker *worker, json_t *object, token_list *output) {
    token_list lengths = {0};
    ct_status status = token_line_read(object, &worker->sample, &lengths);
    if (status == CT_OK)
        status = sample_check_vocabulary(worker);
    if (status == CT_OK)
        add_packed(&worker->sample, &lengths, output);
    worker->changes = token_line_changes(object) | (lengths.count > 1 ? CHANGE_LINES : 0);
    free(lengths.ids);
    return status;
}

static ct_status convert_words(sample_worker *worker, json_t *object, line_format format,
                               token_list *output) {
    chat_sample *sample = &worker->sample;
    if (format == FORMAT_COMPLETION)
        unused_inputs_report(object, sample, LINE_UNUSED_COLUMN);
    if (format == FORMAT_TEXT || (format == FORMAT_COMPLETION && !completion_has_messages(object)))
        CT_TRY(read_plain(worker, object, format));
    else
        CT_TRY(read_chat(worker, object, format));
    CT_TRY(sample_check_vocabulary(worker));
    if (sample->ids.count > 0)
        add_sample(sample, (ct_range){0, sample->ids.count}, output);
    return CT_OK;
}

ct_status sft_convert(sample_worker *worker, json_t *given, token_list *output) {
    const format_rules *formats = &settings_of(worker->rules)->formats;
    chat_sample *sample = &worker->sample;
    json_auto_t *object = columns_rename(formats->columns, given);
    if (line_is_dropped(object, sample))
        return CT_OK;
    line_format format;
    CT_TRY(format_find(formats, object, given, sample, &format));
    if (sample->findings & LINE_NULL_COLUMN)
        return CT_OK;
    if (format == FORMAT_TOKENS)
        CT_TRY(convert_tokens(worker, object, output));
    else
        CT_TRY(convert_words(worker, object, format, output));
    columns_report(formats->columns, given, sample);
    return CT_OK;
}
