/* A template says what a chat looks like, but seldom which part is a reply. That part is what the
 * template prints while its loop is at the message, less the header that would prompt for it. */
#include "lib/chat/chat.h"

#include "lib/jinja/jinja.h"

struct chat_template {
    const text_tokenizer *tokenizer;
    jinja_template *parsed;
    char *source, *origin;
    json_t *special_tokens; /* "bos_token" and the like */
    char *header;           /* of a reply */
};

typedef struct turn {
    ct_range printed;
    ct_range generated; /* what the template itself marks, if anything */
} turn;

typedef struct turn_finder {
    const json_t *messages;
    turn *turns;
    int64_t next;       /* follows the message seen last */
    ct_range generated; /* marked since then */
} turn_finder;

static int64_t range_end(ct_range range) { return range.first + range.count; }

static bool is_reply(const json_t *message) {
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, "assistant") == 0;
}

/* Which message a loop's item is, or -1. A template that loops over its own copies of the messages
 * keeps the replies in order. */
static int64_t message_index(const turn_finder *finder, const json_t *item) {
    int64_t count = (int64_t)json_array_size(finder->messages);
    for (int64_t i = 0; i < count; i++)
        if (json_array_get(finder->messages, (finder->next + i) % count) == item)
            return (finder->next + i) % count;
    for (int64_t i = finder->next; i < count && is_reply(item); i++)
        if (is_reply(json_array_get(finder->messages, i)))
            return i;
    return -1;
}

static void saw(void *context, const json_t *item, ct_range bytes) {
    turn_finder *finder = context;
    if (!item) {
        int64_t first = finder->generated.count > 0 ? finder->generated.first : bytes.first;
        finder->generated = (ct_range){first, range_end(bytes) - first};
    }
    int64_t index = json_is_object(item) && bytes.count > 0 ? message_index(finder, item) : -1;
    if (index < 0)
        return;
    finder->turns[index] = (turn){bytes, ct_range_overlap(finder->generated, bytes)};
    finder->generated = (ct_range){0};
    finder->next = index + 1;
}

/* `turns` may be NULL. */
static ct_status render(const chat_template *chat, json_t *messages, json_t *tools, bool prompt,
                        turn *turns, text_buffer *text) {
    json_auto_t *variables = json_pack("{sOsO?snsb}", "messages", messages, "tools", tools,
                                       "documents", "add_generation_prompt", prompt);
    json_object_update_missing(variables, chat->special_tokens);
    jinja_observer observer = {saw, &(turn_finder){messages, turns}};
    if (jinja_render(chat->parsed, variables, turns ? &observer : NULL, text) != CT_OK)
        return ct_fail(CT_INVALID, "the chat template of %s stops at its %s", chat->origin,
                       ct_error());
    return CT_OK;
}

ct_status chat_render(const chat_template *chat, json_t *messages, bool prompt, text_buffer *text) {
    return render(chat, messages, NULL, prompt, NULL, text);
}

ct_status chat_encode_prompt(const chat_template *chat, json_t *messages, token_list *tokens) {
    text_buffer text = {0};
    ct_status status = chat_render(chat, messages, true, &text);
    if (status == CT_OK)
        status = tokenizer_encode(chat->tokenizer, text.bytes, text.length, 0, tokens);
    free(text.bytes);
    return status;
}

static int64_t shared_length(const char *a, const char *b) {
    int64_t length = 0;
    while (a[length] && a[length] == b[length])
        length++;
    return length;
}

/* A prompt may go further than a turn's header does, into an empty <think> block for example. Then
 * what they share counts, as far as a marker or a line ends. */
static int64_t header_length(const char *header, const char *printed, int64_t length) {
    const char *whole = memmem(printed, length, header, strlen(header));
    if (whole)
        return whole - printed + (int64_t)strlen(header);
    int64_t shared = ct_min(length, shared_length(header, printed)), marked = shared;
    while (marked > 0 && !strchr("\n>]:", printed[marked - 1]))
        marked--;
    return marked;
}

static ct_range reply_bytes(const chat_template *chat, const char *text, const turn *found) {
    if (found->generated.count > 0)
        return found->generated;
    const char *printed = text + found->printed.first;
    int64_t start = header_length(chat->header, printed, found->printed.count);
    return (ct_range){found->printed.first + start,
                      jinja_trimmed_length(printed + start, found->printed.count - start)};
}

/* Fills two byte offsets for each message. */
static ct_status mark_replies(const chat_template *chat, const json_t *messages, const char *text,
                              const turn *turns, int64_t *marks) {
    int64_t end = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        ct_range reply = {end, 0};
        if (json_array_size(json_object_get(json_array_get(messages, i), "tool_calls")) > 0 &&
            !strstr(chat->source, "tool_calls"))
            return ct_fail(CT_INVALID,
                           "message %zu has tool_calls, which the chat template of %s would leave "
                           "out; set [data] chat_template to one that prints them",
                           i + 1, chat->origin);
        if (is_reply(json_array_get(messages, i))) {
            if (turns[i].printed.count == 0 || turns[i].printed.first < end)
                return ct_fail(CT_INVALID,
                               "cannot tell where the chat template of %s puts message %zu; set "
                               "[data] chat_template, or give role markers",
                               chat->origin, i + 1);
            reply = reply_bytes(chat, text, &turns[i]);
        }
        marks[2 * i] = reply.first;
        marks[2 * i + 1] = end = range_end(reply);
    }
    return CT_OK;
}

/* Some templates print the stop token only after the message's turn. */
static ct_range with_stop_token(const chat_template *chat, const token_list *tokens,
                                ct_range reply) {
    int64_t end = range_end(reply);
    bool stopped = reply.count > 0 && tokenizer_stops(chat->tokenizer, tokens->ids[end - 1]);
    reply.count +=
        !stopped && end < tokens->count && tokenizer_stops(chat->tokenizer, tokens->ids[end]);
    return reply;
}

ct_status chat_encode(const chat_template *chat, token_encoder *encoder, json_t *messages,
                      json_t *tools, token_list *tokens, ct_range *replies) {
    int64_t count = (int64_t)json_array_size(messages);
    CT_SCOPED turn *turns = ct_allocate(count + 1, sizeof *turns);
    CT_SCOPED int64_t *marks = ct_allocate(2 * count + 1, sizeof *marks);
    text_buffer text = {0};
    ct_status status = render(chat, messages, tools, false, turns, &text);
    if (status == CT_OK)
        status = mark_replies(chat, messages, text.bytes, turns, marks);
    if (status == CT_OK)
        status = token_encoder_locate(encoder, text.bytes, text.length, marks, 2 * count, tokens);
    free(text.bytes);
    for (int64_t i = 0; status == CT_OK && i < count; i++) {
        replies[i] = (ct_range){marks[2 * i], ct_max(0, marks[2 * i + 1] - marks[2 * i])};
        if (is_reply(json_array_get(messages, i)))
            replies[i] = with_stop_token(chat, tokens, replies[i]);
    }
    return status;
}

#define SAMPLE_REPLY "Sample reply"

/* What the generation prompt has of a reply's turn; if nothing, what the turn prints before the
 * reply. */
static ct_status find_header(chat_template *chat, text_buffer *prompt, text_buffer *whole) {
    json_auto_t *messages = json_pack("[{ssss}]", "role", "user", "content", "Sample question");
    turn turns[2] = {0};
    CT_TRY(chat_render(chat, messages, true, prompt));
    json_array_append_new(messages,
                          json_pack("{ssss}", "role", "assistant", "content", SAMPLE_REPLY));
    CT_TRY(render(chat, messages, NULL, false, turns, whole));
    const char *reply = strstr(whole->bytes, SAMPLE_REPLY);
    if (!reply)
        return ct_fail(CT_INVALID, "the chat template of %s leaves out a reply's text",
                       chat->origin);
    int64_t start = turns[1].printed.first;
    if (prompt->length > start && shared_length(prompt->bytes, whole->bytes) > start)
        chat->header = ct_format("%s", prompt->bytes + start);
    else
        chat->header =
            ct_format("%.*s", (int)ct_max(0, reply - whole->bytes - start), whole->bytes + start);
    return CT_OK;
}

static json_t *special_tokens_of(const text_tokenizer *tokenizer) {
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "pad_token",
                                        "sep_token", "cls_token", "mask_token"};
    json_t *specials = json_object();
    for (int i = 0; i < CT_COUNT(names); i++) {
        json_t *text = json_object_get(tokenizer_config(tokenizer), names[i]);
        if (json_is_string(text))
            json_object_set(specials, names[i], text);
    }
    return specials;
}

/* A configuration has one template, or a list of named ones. */
static const char *own_source(const text_tokenizer *tokenizer) {
    const json_t *own = json_object_get(tokenizer_config(tokenizer), "chat_template");
    for (size_t i = 0; i < json_array_size(own); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(own, i), "name"));
        if (name && strcmp(name, "default") == 0)
            return json_string_value(json_object_get(json_array_get(own, i), "template"));
    }
    return json_string_value(own);
}

static ct_status prepare(chat_template *chat) {
    if (jinja_parse(chat->source, &chat->parsed) != CT_OK)
        return ct_fail(CT_INVALID, "cannot read the chat template of %s at its %s", chat->origin,
                       ct_error());
    text_buffer prompt = {0}, whole = {0};
    ct_status status = find_header(chat, &prompt, &whole);
    free(prompt.bytes);
    free(whole.bytes);
    return status;
}

ct_status chat_template_open(const text_tokenizer *tokenizer, const char *source,
                             const char *origin, chat_template **chat) {
    *chat = NULL;
    if (!source) {
        source = own_source(tokenizer);
        origin = source ? tokenizer_folder(tokenizer) : chat_built_in_for(tokenizer);
        if (!origin)
            return ct_fail(CT_NOT_FOUND, "%s has no chat template", tokenizer_folder(tokenizer));
        source = source ? source : chat_built_in(origin);
    }
    chat_template *made = ct_allocate(1, sizeof *made);
    *made = (chat_template){.tokenizer = tokenizer,
                            .source = ct_format("%s", source),
                            .origin = ct_format("%s", origin),
                            .special_tokens = special_tokens_of(tokenizer)};
    ct_status status = prepare(made);
    if (status == CT_OK)
        *chat = made;
    else
        chat_template_close(made);
    return status;
}

void chat_template_close(chat_template *chat) {
    if (!chat)
        return;
    jinja_free(chat->parsed);
    json_decref(chat->special_tokens);
    free(chat->source);
    free(chat->origin);
    free(chat->header);
    free(chat);
}

const char *chat_template_source(const chat_template *chat) { return chat->source; }
const char *chat_template_origin(const chat_template *chat) { return chat->origin; }
