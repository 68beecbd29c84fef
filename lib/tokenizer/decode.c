#include "lib/tokenizer/parts.h"

#include <ctype.h>

/* The byte that "<0x0A>" stands for, or -1. */
static int fallback_byte(span text) {
    if (text.length != 6 || !span_starts_with(text, span_of("<0x")) || text.text[5] != '>' ||
        !isxdigit((uint8_t)text.text[3]) || !isxdigit((uint8_t)text.text[4]))
        return -1;
    return (int)strtol(text.text + 3, NULL, 16);
}

static void append_token(const text_tokenizer *tokenizer, int32_t token, text_buffer *bytes) {
    span text = bpe_text(&tokenizer->model, token);
    int byte = tokenizer->decoding.byte_fallback ? fallback_byte(text) : -1;
    text_buffer spaced = {0};
    if (byte >= 0)
        text = (span){memset(text_reserve(&spaced, 1), byte, 1), 1};
    else if (tokenizer->decoding.space)
        text = replace_all(text, span_of(tokenizer->decoding.space), span_of(" "), &spaced);
    text_append(bytes, text.text, text.length);
    free(spaced.bytes);
}

void token_decoder_add(token_decoder *decoder, int32_t token, text_buffer *text) {
    const text_tokenizer *tokenizer = decoder->tokenizer;
    text_add(text, "");
    if (token < 0 || token >= tokenizer->model.size ||
        (decoder->skip_special && tokenizer->model.entries[token].special))
        return;
    text_buffer bytes = {0};
    text_append(&bytes, decoder->held, decoder->held_count);
    append_token(tokenizer, token, &bytes);
    int skipped = !decoder->started && tokenizer->decoding.strip_first_space && *bytes.bytes == ' ';
    decoder->started |= bytes.length > 0;
    decoder->held_count = utf8_unfinished(bytes.bytes, bytes.length);
    int64_t whole = bytes.length - decoder->held_count;
    memcpy(decoder->held, bytes.bytes + whole, decoder->held_count);
    utf8_append_repaired(text, bytes.bytes + skipped, whole - skipped);
    free(bytes.bytes);
}

void token_decoder_finish(token_decoder *decoder, text_buffer *text) {
    utf8_append_repaired(text, decoder->held, decoder->held_count);
    decoder->held_count = 0;
}
