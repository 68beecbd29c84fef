/* From a line to the tokens of its pair. As in TRL, the prompt is tokenized with each reply, and
 * everything is scored from the first token at which either differs from the prompt alone. */
#include "plugins/data/preference/pair.h"

#define DROPPED (PAIR_NO_REPLY | PAIR_NO_PROMPT)

/* Each document is the prompt and one reply. */
typedef struct encoded_pair {
    token_list documents[SIDES];
    int64_t prompt_length;
} encoded_pair;

static void report_no_reply(sample_worker *worker, const char *key) {
    chat_sample_report(&worker->sample, PAIR_NO_REPLY, columns_name(worker->rules->columns, key));
}

/* Takes the worker's tokens as one side's, of which the first `prompt_length` are the prompt's. */
static ct_status keep_document(sample_worker *worker, int side, int64_t prompt_length,
                               encoded_pair *pair) {
    token_list *tokens = &worker->sample.ids;
    CT_TRY(sample_check_vocabulary(worker));
    token_list_append(&pair->documents[side], tokens->ids, tokens->count);
    pair->prompt_length = ct_min(pair->prompt_length, prompt_length);
    tokens->count = 0;
    return CT_OK;
}

/* ---- Tokens ---- */

static bool is_empty(const json_t *value) {
    bool has_size = json_is_string(value) || json_is_array(value) || json_is_object(value);
    return !value || json_is_null(value) || (has_size && !has_substance(value));
}

static ct_status encode_ids(sample_worker *worker, const json_t *line, int side,
                            encoded_pair *pair) {
    token_list *tokens = &worker->sample.ids;
    CT_TRY(token_column_read(line, "prompt_ids", tokens));
    int64_t prompt_length = tokens->count;
    CT_TRY(token_column_read(line, reply_id_keys[side], tokens));
    if (keep_document(worker, side, prompt_length, pair) != CT_OK)
        return ct_fail_in(CT_INVALID, "in the prompt and the %s reply", reply_keys[side]);
    return CT_OK;
}

static ct_status read_ids(sample_worker *worker, json_t *line, encoded_pair *pair) {
    /* A CSV file holds lists as JSON within strings. */
    unquote(line, "prompt_ids");
    if (is_empty(json_object_get(line, "prompt_ids")))
        worker->sample.findings |= PAIR_NO_PROMPT;
    for (int side = 0; side < SIDES; side++) {
        unquote(line, reply_id_keys[side]);
        if (is_empty(json_object_get(line, reply_id_keys[side])))
            report_no_reply(worker, reply_id_keys[side]);
    }
    for (int side = 0; side < SIDES && !(worker->sample.findings & DROPPED); side++)
        CT_TRY(encode_ids(worker, line, side, pair));
    return CT_OK;
}

/* ---- Strings, which get no template ---- */

static ct_status encode_text(sample_worker *worker, const json_t *line, const pair_parts *parts,
                             int side, encoded_pair *pair) {
    const sample_rules *rules = worker->rules;
    if (!rules->tokenizer)
        return ct_fail(CT_INVALID, "%s", rules->no_chat);
    plain_report_unused(line, &worker->sample, PAIR_UNUSED_COLUMN);
    plain_encoder with = {.tokenizer = rules->tokenizer, .encoder = worker->encoder};
    int64_t prompt_length;
    CT_TRY(plain_encode(&with, parts->prompt, parts->replies[side], &worker->sample.ids,
                        &prompt_length));
    return keep_document(worker, side, prompt_length, pair);
}

/* ---- Chats ---- */

static bool says_something(const json_t *message) {
    static const char *const keys[] = {"content", "tool_calls", "function_call", "function_calls"};
    bool says = false;
    for (int i = 0; i < CT_COUNT(keys); i++)
        says |= has_substance(json_object_get(message, keys[i]));
    for (int i = 0; i < CHAT_REASONING_KEYS; i++)
        says |= has_substance(json_object_get(message, chat_reasoning_keys[i]));
    return says;
}

/* The reply is the messages from `prompt_count` on. */
static void review_chat(sample_worker *worker, const chat_line *chat, size_t prompt_count,
                        int side) {
    bool asks = false, answers = false, marked = chat->scoring.skipped_count > 0;
    for (size_t i = 0; i < json_array_size(chat->input.messages); i++) {
        const json_t *message = json_array_get(chat->input.messages, i);
        if (i < prompt_count) {
            asks |= says_something(message);
        } else if (chat_has_role(message, "assistant")) {
            answers |= says_something(message);
            marked |= !chat->scoring.messages[i];
        }
    }
    if (!answers)
        report_no_reply(worker, reply_keys[side]);
    else if (!asks)
        worker->sample.findings |= PAIR_NO_PROMPT;
    else if (marked)
        worker->sample.findings |= PAIR_MARKS;
}

static ct_status encode_messages(sample_worker *worker, const chat_line *chat, size_t reply_count,
                                 int side, encoded_pair *pair) {
    chat_sample *sample = &worker->sample;
    size_t prompt_count = json_array_size(chat->input.messages) - reply_count;
    review_chat(worker, chat, prompt_count, side);
    if (sample->findings & DROPPED)
        return CT_OK;
    token_list prompt = {0};
    ct_status status = chat_encode_with_prompt(chat->chat, worker->encoder, &chat->input,
                                               prompt_count, sample, &prompt);
    int64_t prompt_length = token_lists_share(&prompt, &sample->ids);
    if (prompt_length < prompt.count)
        sample->findings |= PAIR_OTHER_PROMPT;
    free(prompt.ids);
    CT_TRY(status);
    return keep_document(worker, side, prompt_length, pair);
}

/* Tables give an empty message a null as its content. */
static void fill_null_content(json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        bool is_null = json_is_null(json_object_get(message, "content")) ||
                       json_is_null(json_object_get(message, "value"));
        if (is_null && !says_something(message) && !has_field(message, "value"))
            json_object_set_new(message, "content", json_string(""));
    }
}

static ct_status encode_chat(sample_worker *worker, const json_t *line, const pair_parts *parts,
                             int side, encoded_pair *pair) {
    const sample_rules *rules = worker->rules;
    if (!rules->chat)
        return ct_fail(CT_INVALID, "%s", rules->no_chat);
    /* Reading a chat changes it, so each side has a copy of the line and the prompt. */
    json_auto_t *copy = json_deep_copy(line);
    json_t *messages = json_deep_copy(parts->prompt);
    fill_null_content(parts->replies[side]);
    json_array_extend(messages, parts->replies[side]);
    json_object_set_new(copy, "messages", messages);
    chat_line chat = {.chat = rules->chat, .sample = &worker->sample};
    ct_status status = chat_line_read(copy, "messages", &chat);
    if (status == CT_OK)
        status = encode_messages(worker, &chat, json_array_size(parts->replies[side]), side, pair);
    chat_line_free(&chat);
    if (status != CT_OK)
        return ct_fail_in(status, "in the prompt and the %s reply", reply_keys[side]);
    if (starts_with_prompt(parts->replies[side]) && !(worker->sample.findings & DROPPED))
        worker->sample.findings |= PAIR_SCORED_QUESTION;
    return CT_OK;
}

/* ---- Any line ---- */

static ct_status encode_parts(sample_worker *worker, const json_t *line, const pair_parts *parts,
                              encoded_pair *pair) {
    if (json_is_string(parts->prompt) && !has_substance(parts->prompt)) {
        worker->sample.findings |= PAIR_NO_PROMPT;
        return CT_OK;
    }
    for (int side = 0; side < SIDES; side++) {
        if (json_is_string(parts->prompt))
            CT_TRY(encode_text(worker, line, parts, side, pair));
        else
            CT_TRY(encode_chat(worker, line, parts, side, pair));
    }
    return CT_OK;
}

static ct_status read_words(sample_worker *worker, json_t *line, pair_format format,
                            encoded_pair *pair) {
    for (int side = 0; side < SIDES; side++)
        if (is_empty(json_object_get(line, reply_keys[side])))
            report_no_reply(worker, reply_keys[side]);
    if (worker->sample.findings & DROPPED)
        return CT_OK;
    pair_parts parts = {0};
    ct_status status = pair_parts_read(line, format, &worker->sample, &parts);
    if (status == CT_OK)
        status = encode_parts(worker, line, &parts, pair);
    pair_parts_free(&parts);
    return status;
}

/* A prompt's only token may merge with a reply's first, and a template may leave a reply out. */
static void add_pair(sample_worker *worker, const encoded_pair *pair, token_list *output) {
    const token_list *documents = pair->documents;
    int64_t shared = token_lists_share(&documents[CHOSEN], &documents[REJECTED]);
    int64_t prompt_length = ct_min(pair->prompt_length, shared);
    if (prompt_length == 0)
        worker->sample.findings |= PAIR_NO_PROMPT;
    for (int side = 0; side < SIDES; side++)
        if (documents[side].count == prompt_length)
            report_no_reply(worker, reply_keys[side]);
    if (worker->sample.findings & DROPPED)
        return;
    if (shared == documents[CHOSEN].count && shared == documents[REJECTED].count)
        worker->sample.findings |= PAIR_EQUAL_REPLIES;
    pair_store(documents, prompt_length, output);
}

ct_status pair_convert(sample_worker *worker, json_t *given, token_list *output) {
    json_t *columns = worker->rules->columns;
    json_auto_t *line = columns_rename(columns, given);
    if (line_is_dropped(line, &worker->sample))
        return CT_OK;
    pair_format format;
    CT_TRY(pair_format_find(worker->rules, line, given, &format));
    columns_report(columns, given, &worker->sample);
    encoded_pair pair = {.prompt_length = INT64_MAX};
    ct_status status = format == FORMAT_IDS ? read_ids(worker, line, &pair)
                                            : read_words(worker, line, format, &pair);
    if (status == CT_OK && !(worker->sample.findings & DROPPED))
        add_pair(worker, &pair, output);
    for (int side = 0; side < SIDES; side++)
        free(pair.documents[side].ids);
    return status;
}
