/* Runs the template on the first few messages of a chat, to learn where a turn starts or ends. */
#include "lib/chat/internal.h"

#include <ctype.h>
#include <inttypes.h>

#define SAMPLE_WORDS "Sample words"

static void add_sample(json_t *messages, const char *role, const char *content) {
    json_array_append_new(messages, json_pack("{ssss}", "role", role, "content", content));
}

/* A reply's name may be part of its header. */
static void add_sample_reply(json_t *messages, const json_t *real) {
    json_array_append_new(messages, json_pack("{sssssO*}", "role", "assistant", "content",
                                              SAMPLE_WORDS, "name", json_object_get(real, "name")));
}

static json_t *trial_messages(const transcript *whole, int64_t count, trial_ending end) {
    json_t *messages = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append(messages, transcript_message(whole, i));
    if (end == ENDS_BEFORE_QUESTION)
        add_sample(messages, "user", SAMPLE_WORDS);
    if (end == ENDS_BEFORE_LAST_REPLY || end == ENDS_BEFORE_EARLIER_REPLY)
        add_sample_reply(messages, transcript_message(whole, count));
    if (end == ENDS_BEFORE_EARLIER_REPLY) {
        add_sample(messages, "user", "Sample question");
        add_sample(messages, "assistant", "Sample answer");
    }
    return messages;
}

/* What the first `count` messages print after the passage `after`; null if they never print it. */
static json_t *run_trial(const transcript *whole, int64_t count, trial_ending end,
                         const jinja_span *after) {
    json_auto_t *messages = trial_messages(whole, count, end);
    chat_input input = whole->input;
    input.messages = messages;
    jinja_trace trace = {whole->values};
    text_buffer text = {0};
    ct_status status = chat_print(whole->chat, &input, end == ENDS_IN_PROMPT, &trace, &text);
    CT_SCOPED char *printed = text.bytes;
    CT_SCOPED jinja_span *spans = trace.spans;
    const char *start = after ? NULL : printed;
    for (int64_t i = 0; after && i < trace.count; i++)
        if (spans[i].source == after->source)
            start = printed + range_end(spans[i].bytes);
    if (status != CT_OK || !start)
        return json_null();
    const char *stop = printed + text.length;
    if ((int64_t)json_array_size(messages) > count)
        stop = strstr(start, SAMPLE_WORDS);
    else if (end == ENDS_BEFORE_FOOTER && printed + trace.loop_end >= start)
        stop = printed + trace.loop_end;
    return stop ? json_stringn_nocheck(start, stop - start) : json_null();
}

/* A long chat repeats the same few gaps, so one trial serves all that have the same text. But a gap
 * with whole messages in it has several turns, which only `count` tells apart. */
const char *trial_text(const transcript *whole, json_t *trials, int64_t count, trial_ending end,
                       gap where) {
    CT_SCOPED char *key = ct_format("%d %" PRId64 " %.*s", end, where.messages > 0 ? count : -1,
                                    (int)where.bytes.count, whole->text.bytes + where.bytes.first);
    if (!json_object_get(trials, key))
        json_object_set_new_nocheck(trials, key, run_trial(whole, count, end, where.after));
    return json_string_value(json_object_get(trials, key));
}

agreement trial_compare(const char *trial, const char *text) {
    int64_t at = 0, marked = 0;
    while (*trial) {
        if (*trial == text[at]) {
            at++;
            if (strchr("\n>]:", *trial++))
                marked = at;
        } else if (isspace((uint8_t)*trial)) {
            trial++;
        } else if (isspace((uint8_t)text[at])) {
            at++;
        } else {
            return (agreement){marked, false};
        }
    }
    return (agreement){at, true};
}
