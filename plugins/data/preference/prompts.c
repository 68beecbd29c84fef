/* A line's prompt and its two replies, whichever format it has. */
#include "lib/common/utf8.h"
#include "plugins/data/preference/pair.h"

bool starts_with_prompt(const json_t *messages) {
    const char *role = message_role(json_array_get(messages, 0));
    return chat_is_among(role, (const char *const[]){"user", "system", "developer"}, 3);
}

static json_t *slice_messages(const json_t *messages, size_t start, size_t end) {
    json_t *slice = json_array();
    for (size_t i = start; i < end; i++)
        json_array_append(slice, json_array_get(messages, i));
    return slice;
}

/* As in TRL's extract_prompt, the prompt is what both start with, short of either's last message.
 */
static void split_chats(json_t *const whole[SIDES], pair_parts *parts) {
    size_t most = json_array_size(whole[CHOSEN]) - 1, count = 0;
    while (count < most && count + 1 < json_array_size(whole[REJECTED]) &&
           json_equal(json_array_get(whole[CHOSEN], count), json_array_get(whole[REJECTED], count)))
        count++;
    parts->prompt = slice_messages(whole[CHOSEN], 0, count);
    for (int side = 0; side < SIDES; side++)
        parts->replies[side] = slice_messages(whole[side], count, json_array_size(whole[side]));
}

/* The same by characters. A space before the first difference goes with the replies. */
static void split_texts(json_t *const whole[SIDES], pair_parts *parts) {
    const char *chosen = json_string_value(whole[CHOSEN]);
    const char *rejected = json_string_value(whole[REJECTED]);
    int64_t shorter = ct_min((int64_t)json_string_length(whole[CHOSEN]),
                             (int64_t)json_string_length(whole[REJECTED]));
    int64_t length = 0;
    while (length < shorter && chosen[length] == rejected[length])
        length++;
    bool differ = length < shorter;
    if (!differ)
        length--;
    while (utf8_continues(chosen[length]))
        length--;
    if (differ && length > 0 && chosen[length - 1] == ' ')
        length--;
    parts->prompt = json_stringn(chosen, length);
    for (int side = 0; side < SIDES; side++)
        parts->replies[side] = json_stringn(json_string_value(whole[side]) + length,
                                            json_string_length(whole[side]) - length);
}

static ct_status read_implicit(json_t *const whole[SIDES], pair_parts *parts) {
    if (json_is_array(whole[CHOSEN]) != json_is_array(whole[REJECTED]))
        return ct_fail(CT_INVALID, "with no prompt, \"chosen\" and \"rejected\" must both be "
                                   "strings, or both be JSON arrays of messages");
    if (json_is_array(whole[CHOSEN]))
        split_chats(whole, parts);
    else
        split_texts(whole, parts);
    return CT_OK;
}

/* Borrows a string or a list from the line. */
static ct_status read_column(json_t *line, const char *key, json_t **value) {
    *value = json_object_get(line, key);
    if (json_is_array(*value) || text_column_read(line, key, value) == CT_OK)
        return CT_OK;
    return ct_fail(CT_INVALID, "\"%s\" must be a string, or a JSON array of messages", key);
}

static ct_status read_chat(json_t *line, json_t **prompt) {
    const char *key = chat_line_key(line);
    unquote(line, key);
    json_t *messages = json_object_get(line, key);
    if (has_field(line, key) && !json_is_array(messages))
        return ct_fail(CT_INVALID, "\"%s\" must be a JSON array of messages", key);
    *prompt = json_is_array(messages) ? json_incref(messages) : json_array();
    json_object_del(line, key);
    return CT_OK;
}

static ct_status read_alpaca(json_t *line, chat_sample *sample, json_t **prompt) {
    *prompt = json_array();
    return alpaca_read_prompt(line, *prompt, sample, PAIR_UNUSED_COLUMN);
}

/* Earlier turns beside a "prompt" do not reach the model. */
static void report_unused_turns(const json_t *line, const json_t *prompt, chat_sample *sample) {
    const char *keys[] = {chat_line_key(line), "history"};
    for (int i = 0; i < CT_COUNT(keys); i++) {
        const json_t *turns = keys[i] ? json_object_get(line, keys[i]) : NULL;
        if (has_substance(turns) && !json_equal(turns, prompt))
            chat_sample_report(sample, PAIR_UNUSED_COLUMN, keys[i]);
    }
}

static ct_status read_prompt(json_t *line, pair_format format, chat_sample *sample,
                             json_t **prompt) {
    if (format == FORMAT_MESSAGES)
        return read_chat(line, prompt);
    if (format == FORMAT_ALPACA)
        return read_alpaca(line, sample, prompt);
    json_t *given;
    CT_TRY(read_column(line, "prompt", &given));
    unused_inputs_report(line, sample, PAIR_UNUSED_COLUMN);
    report_unused_turns(line, given, sample);
    *prompt = json_incref(given);
    return CT_OK;
}

static void make_messages(json_t **part, const char *role) {
    if (json_is_array(*part))
        return;
    json_auto_t *text = *part;
    *part = json_array();
    message_add(*part, role, text);
}

/* If any of the three is a list of messages, a string among them is one message. */
static void make_alike(pair_parts *parts) {
    if (json_is_string(parts->prompt) && json_is_string(parts->replies[CHOSEN]) &&
        json_is_string(parts->replies[REJECTED]))
        return;
    make_messages(&parts->prompt, "user");
    for (int side = 0; side < SIDES; side++)
        make_messages(&parts->replies[side], "assistant");
}

ct_status pair_parts_read(json_t *line, pair_format format, chat_sample *sample,
                          pair_parts *parts) {
    json_t *replies[SIDES];
    for (int side = 0; side < SIDES; side++)
        CT_TRY(read_column(line, reply_keys[side], &replies[side]));
    /* Beside two whole chats, a string only repeats their prompt, as in UltraFeedback. */
    bool repeated = format == FORMAT_PROMPT &&
                    json_array_size(json_object_get(line, "prompt")) == 0 &&
                    starts_with_prompt(replies[CHOSEN]);
    if (format == FORMAT_IMPLICIT || repeated) {
        CT_TRY(read_implicit(replies, parts));
    } else {
        CT_TRY(read_prompt(line, format, sample, &parts->prompt));
        for (int side = 0; side < SIDES; side++)
            parts->replies[side] = json_incref(replies[side]);
        make_alike(parts);
    }
    json_object_del(line, "prompt");
    for (int side = 0; side < SIDES; side++)
        json_object_del(line, reply_keys[side]);
    return CT_OK;
}

void pair_parts_free(pair_parts *parts) {
    json_decref(parts->prompt);
    for (int side = 0; side < SIDES; side++)
        json_decref(parts->replies[side]);
}
