/* Writing chats, and seeing what the sft plugin makes of them. */
#ifndef TESTS_DATA_CHATS_H
#define TESTS_DATA_CHATS_H

#include "core/base/message.h"
#include "lib/chat/chat.h"
#include "tests/support/data.h"

#define MESSAGE(role, content) "{'role': '" role "', 'content': '" content "'}"
#define CHAT(messages) "{'messages': [" messages "]}\n"
#define EXCHANGE MESSAGE("user", "hi") ", " MESSAGE("assistant", "hello")

/* JSON within a string. */
#define Q(text) "\\'" text "\\'"
#define QUOTED_MESSAGE(role, content) \
    "{" Q("role") ": " Q(role) ", " Q("content") ": " Q(content) "}"

static char warning[1024]; /* the last */

static inline void hear(bool is_warning, const char *text) {
    if (is_warning)
        snprintf(warning, sizeof warning, "%s", text);
}

/* Writes a.jsonl, with double quotes for single ones. */
static inline void write_json(const char *text) {
    char *copy = (char *)test_format("%s", text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    test_write("a.jsonl", copy);
    ct_messages_to((ct_message_sink){hear});
}

static inline const char *folder_of(const char *family) {
    return test_source(test_format("tests/tokenizers/%s", family));
}

static inline ct_status open_chats(const char *family, const char *const *settings) {
    return data_open((test_data){"sft", settings, 200, .model = family ? folder_of(family) : NULL});
}

/* A sample as text, with braces around what is scored. */
static inline const char *shown(int64_t index) {
    text_tokenizer *tokenizer;
    assert_ok(tokenizer_open(data_info.tokenizer, &tokenizer));
    char *input = (char *)data_sample(index), *target = strchr(input, '>') + 1;
    token_decoder decoder = {tokenizer};
    text_buffer text = {0};
    for (bool scored = false; *target;) {
        token_decoder_add(&decoder, (int32_t)strtol(input, &input, 10), &text);
        bool next = target[1] != '-';
        text_add(&text, next == scored ? "" : next ? "{" : "}");
        if ((scored = next))
            ck_assert_int_eq(strtol(target, &target, 10), strtol(input, NULL, 10));
        else
            target += 2;
    }
    CT_SCOPED char *bytes = text.bytes;
    tokenizer_close(tokenizer);
    return test_format("%s", bytes);
}

#endif
