/* A chat as tokens and labels. */
#include "lib/chat/internal.h"
#include "lib/common/utf8.h"

#include <ctrain/data.h>

typedef enum stretch_kind { STRETCH_REPLY, STRETCH_WORDS, STRETCH_SKIPPED } stretch_kind;

/* Part of the text to score, or not to. Later ones override earlier ones. */
typedef struct stretch {
    stretch_kind kind;
    ct_range bytes;
} stretch;

typedef struct stretch_list {
    stretch *items;
    int64_t count;
} stretch_list;

static ct_status add_replies(const transcript *whole, const chat_scoring *scoring,
                             stretch_list *list) {
    reply_parts found = {0};
    ct_status status = find_replies_with_placeholders(whole, &found);
    for (int64_t i = 0; i < found.count; i++)
        if (scoring->messages[found.parts[i].message])
            CT_APPEND(list->items, list->count, (stretch){STRETCH_REPLY, found.parts[i].bytes});
    free(found.parts);
    return status;
}

static void add_other_messages(const transcript *whole, const chat_scoring *scoring,
                               stretch_list *list) {
    for (int64_t i = 0; i < whole->passage_count; i++) {
        const chat_passage *passage = &whole->passages[i];
        int64_t message = passage->field->message;
        if (message >= 0 && scoring->messages[message] && !passage->repeat &&
            passage->field->kind != FIELD_OTHER &&
            !chat_has_role(transcript_message(whole, message), "assistant"))
            CT_APPEND(list->items, list->count, (stretch){STRETCH_WORDS, passage->span.bytes});
    }
}

/* Text that the template rewrote is skipped as a whole. */
static void add_skipped(const transcript *whole, const chat_excerpt *excerpt, stretch_list *list) {
    for (int64_t i = 0; i < whole->passage_count; i++) {
        jinja_span span = whole->passages[i].span;
        ct_range shared = ct_range_overlap(span.from, excerpt->bytes);
        if (json_array_get(whole->values, span.source) != excerpt->string || shared.count == 0)
            continue;
        if (span.from.count == span.bytes.count)
            span.bytes =
                (ct_range){span.bytes.first + shared.first - span.from.first, shared.count};
        CT_APPEND(list->items, list->count, (stretch){STRETCH_SKIPPED, span.bytes});
    }
}

static int by_offset(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static int64_t index_of(int64_t offset, const int64_t *offsets, int64_t count) {
    return (const int64_t *)bsearch(&offset, offsets, count, sizeof *offsets, by_offset) - offsets;
}

/* A generation block may leave the stop token outside. */
static int64_t past_stop_token(const text_tokenizer *tokenizer, const token_list *tokens,
                               int64_t end) {
    bool stopped = end > 0 && tokenizer_stops(tokenizer, tokens->ids[end - 1]);
    return end + (!stopped && end < tokens->count && tokenizer_stops(tokenizer, tokens->ids[end]));
}

static ct_status label(const transcript *whole, token_encoder *encoder, const stretch_list *list,
                       chat_sample *sample) {
    int64_t count = 2 * list->count;
    CT_SCOPED int64_t *offsets = ct_allocate(count + 1, sizeof *offsets);
    CT_SCOPED int64_t *places = ct_allocate(count + 1, sizeof *places);
    for (int64_t i = 0; i < list->count; i++) {
        offsets[2 * i] = list->items[i].bytes.first;
        offsets[2 * i + 1] = range_end(list->items[i].bytes);
    }
    qsort(offsets, count, sizeof *offsets, by_offset);
    /* A change of case can move the characters within a span. */
    for (int64_t i = 0; i < count; i++)
        for (places[i] = offsets[i]; utf8_continues(whole->text.bytes[places[i]]);)
            places[i]--;
    token_list *tokens = &sample->ids;
    CT_TRY(token_encoder_locate(encoder, whole->text.bytes, whole->text.length, places, count,
                                tokens));
    for (int64_t i = 0; i < tokens->count; i++)
        token_list_add(&sample->labels, CT_NO_TARGET);
    for (int64_t i = 0; i < list->count; i++) {
        const stretch *one = &list->items[i];
        int64_t end = places[index_of(range_end(one->bytes), offsets, count)];
        if (one->kind == STRETCH_REPLY)
            end = past_stop_token(whole->chat->tokenizer, tokens, end);
        for (int64_t at = places[index_of(one->bytes.first, offsets, count)]; at < end; at++)
            sample->labels.ids[at] = one->kind == STRETCH_SKIPPED ? CT_NO_TARGET : tokens->ids[at];
    }
    return CT_OK;
}

static ct_status refuse_ignored_calls(const transcript *whole) {
    for (size_t i = 0; i < json_array_size(whole->input.messages); i++)
        if (chat_has_calls(transcript_message(whole, (int64_t)i)) &&
            !strstr(whole->chat->source, "tool_calls"))
            return ct_fail(CT_INVALID,
                           "message %zu has tool_calls, which the chat template of %s would leave "
                           "out; set [data] chat_template to one that prints them",
                           i + 1, whole->chat->origin);
    return CT_OK;
}

void chat_sample_report(chat_sample *sample, uint64_t finding, const char *key) {
    sample->findings |= finding;
    if (!key || sample->key_count == CHAT_MOST_KEYS)
        return;
    chat_key added = {finding};
    int64_t length = (int64_t)strnlen(key, sizeof added.name - 1);
    memcpy(added.name, key, utf8_valid_length(key, length));
    for (int i = 0; i < sample->key_count; i++)
        if (sample->keys[i].finding == finding && strcmp(sample->keys[i].name, added.name) == 0)
            return;
    sample->keys[sample->key_count++] = added;
}

static void review(const transcript *whole, chat_sample *sample) {
    report_omissions(whole, sample);
    if (whole->unparsed_arguments)
        sample->findings |= CHAT_UNPARSED_CALL;
    json_t *arguments = whole->input.arguments;
    for (void *at = json_object_iter(arguments); at; at = json_object_iter_next(arguments, at))
        if (!jinja_mentions(whole->chat->parsed, json_object_iter_key(at)))
            chat_sample_report(sample, CHAT_UNREAD_ARGUMENT, json_object_iter_key(at));
}

/* Empties the sample, and adds to its findings. Free the transcript even after a failure. */
static ct_status transcribe(const chat_template *chat, const chat_input *input, chat_sample *sample,
                            transcript *whole) {
    *whole = (transcript){0};
    sample->ids.count = sample->labels.count = 0;
    if (input->tools && chat->tool_use_fault)
        return ct_fail(CT_INVALID, "%s", chat->tool_use_fault);
    CT_TRY(transcript_make(input->tools && chat->tool_use ? chat->tool_use : chat, input, whole));
    CT_TRY(refuse_ignored_calls(whole));
    review(whole, sample);
    return CT_OK;
}

static ct_status encode(const transcript *whole, token_encoder *encoder,
                        const chat_scoring *scoring, chat_sample *sample) {
    stretch_list list = {0};
    ct_status status = add_replies(whole, scoring, &list);
    add_other_messages(whole, scoring, &list);
    for (int64_t i = 0; i < scoring->skipped_count; i++)
        add_skipped(whole, &scoring->skipped[i], &list);
    if (status == CT_OK)
        status = label(whole, encoder, &list, sample);
    free(list.items);
    return status;
}

ct_status chat_encode(const chat_template *chat, token_encoder *encoder, const chat_input *input,
                      const chat_scoring *scoring, chat_sample *sample) {
    transcript whole;
    ct_status status = transcribe(chat, input, sample, &whole);
    if (status == CT_OK)
        status = encode(&whole, encoder, scoring, sample);
    transcript_free(&whole);
    return status;
}

/* The transcript's own messages have their calls in the form that the template prints. */
static ct_status encode_prompt(const transcript *whole, token_encoder *encoder, size_t count,
                               token_list *tokens) {
    json_auto_t *messages = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(messages, transcript_message(whole, (int64_t)i));
    chat_input input = whole->input;
    input.messages = messages;
    text_buffer text = {0};
    ct_status status = chat_print(whole->chat, &input, true, NULL, &text);
    if (status == CT_OK)
        status = token_encoder_run(encoder, text.bytes, text.length, 0, tokens);
    free(text.bytes);
    return status;
}

ct_status chat_encode_with_prompt(const chat_template *chat, token_encoder *encoder,
                                  const chat_input *input, size_t prompt_count, chat_sample *sample,
                                  token_list *prompt) {
    transcript whole;
    ct_status status = transcribe(chat, input, sample, &whole);
    if (status == CT_OK)
        status = token_encoder_run(encoder, whole.text.bytes, whole.text.length, 0, &sample->ids);
    if (status == CT_OK)
        status = encode_prompt(&whole, encoder, prompt_count, prompt);
    transcript_free(&whole);
    return status;
}
