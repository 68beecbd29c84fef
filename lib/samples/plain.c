/* Lines that get no chat template: a text, or a prompt and a completion that are strings. They are
 * read as TRL reads them. */
#include "lib/samples/lines.h"

static bool ends_with(const text_buffer *text, const char *end) {
    int64_t length = (int64_t)strlen(end);
    return text->length >= length && memcmp(text->bytes + text->length - length, end, length) == 0;
}

/* Text that has been through a template may bring its own BOS. */
static ct_status encode(const plain_encoder *with, const char *text, int64_t length,
                        token_list *tokens) {
    CT_TRY(token_encoder_run(with->encoder, text, length, ENCODE_PREFIX, tokens));
    if (tokens->count > 1 && tokens->ids[0] == tokens->ids[1] &&
        tokenizer_prepends(with->tokenizer, tokens->ids[0]))
        memmove(tokens->ids, tokens->ids + 1, --tokens->count * sizeof *tokens->ids);
    return CT_OK;
}

static ct_status encode_whole(const plain_encoder *with, const json_t *prompt,
                              const json_t *completion, token_list *tokens) {
    const json_t *config = tokenizer_config(with->tokenizer);
    const char *eos = json_string_value(json_object_get(config, "eos_token"));
    if (!eos)
        return ct_fail(CT_INVALID,
                       "%s has no known token to end a text with; name one as the eos_token of "
                       "its tokenizer_config.json, or set [data] added_tokens = <|endoftext|>",
                       tokenizer_file(with->tokenizer));
    text_buffer text = {0};
    text_append(&text, json_string_value(prompt), (int64_t)json_string_length(prompt));
    text_append(&text, json_string_value(completion), (int64_t)json_string_length(completion));
    if (!has_substance(completion) || !ends_with(&text, eos))
        text_add(&text, eos);
    CT_SCOPED char *bytes = text.bytes;
    return encode(with, bytes, text.length, tokens);
}

/* A token that joins the prompt's end to the completion's start is the completion's. */
static ct_status count_prompt_tokens(const plain_encoder *with, const json_t *prompt,
                                     const token_list *whole, int64_t *count) {
    token_list alone = {0};
    ct_status status =
        encode(with, json_string_value(prompt), (int64_t)json_string_length(prompt), &alone);
    *count = token_lists_share(&alone, whole);
    free(alone.ids);
    return status;
}

ct_status plain_encode(const plain_encoder *with, const json_t *prompt, const json_t *completion,
                       token_list *tokens, int64_t *prompt_count) {
    CT_TRY(encode_whole(with, prompt, completion, tokens));
    return count_prompt_tokens(with, prompt, tokens, prompt_count);
}

void plain_report_unused(const json_t *object, chat_sample *sample, uint64_t finding) {
    static const char *const meant_for_chats[] = {"system", "system_prompt", "tools", "history"};
    for (int i = 0; i < CT_COUNT(meant_for_chats); i++)
        if (has_substance(json_object_get(object, meant_for_chats[i])))
            chat_sample_report(sample, finding, meant_for_chats[i]);
}
